use nervure::Tensor;
use nervure::graph::Attributes;
use nervure_kernels::spatial::{Border, Filter, Footprint, sample};
use proptest::prelude::*;
use proptest::sample::select;

use crate::harness::{floats, run};
use crate::support::{assert_same, key, seeded, values};

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn vectors_sample_as_one_element_at_a_time_does(
        sizes in prop_oneof![3 => prop::collection::vec(1..12usize, 2), 1 => prop::collection::vec(1..5usize, 1..4)],
        (channels, points, aligns) in (1..36usize, 1..50usize, any::<bool>()),
        (mode, filter) in select(&[("linear", Filter::Linear), ("linear", Filter::Linear), ("nearest", Filter::Nearest), ("cubic", Filter::Cubic)][..]),
        padding in select(&["zeros", "border", "reflection"][..]),
        key in key(),
    ) {
        let border = match padding {
            "zeros" => Border::Zeros,
            "border" => Border::Edge,
            _ if aligns => Border::MirrorAtCentres,
            _ => Border::MirrorAtEdges,
        };
        let (axes, image) = (sizes.len(), floats(key, &[&[2, channels], &sizes[..]].concat()));
        let grid = values(key.with(1), 2 * points * axes, 1.2);
        let footprint = |(&size, &x): (&usize, &f32)| {
            let x = if aligns { (x + 1.0) / 2.0 * (size as f32 - 1.0) } else { ((x + 1.0) * size as f32 - 1.0) / 2.0 };
            Footprint::new(filter, border, size, x)
        };
        let mut expected = Vec::new();
        for plane in 0..2 * channels {
            for point in grid.chunks(axes).skip(plane / channels * points).take(points) {
                let footprints = Vec::from_iter(sizes.iter().zip(point.iter().rev()).map(footprint));
                expected.push(sample(image.as_slice()?, plane, &footprints));
            }
        }
        let grid = Tensor::from_vec(&[&[2, points][..], &vec![1; axes - 1], &[axes]].concat(), grid)?;
        let attributes = Attributes::new().with("mode", mode).with("padding_mode", padding).with("align_corners", aligns);
        assert_same(run("GridSample", &attributes, &[image, grid]).as_slice()?, &expected, mode);
    }
}
