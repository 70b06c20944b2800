use nervure::Tensor;
use proptest::prelude::*;

use crate::geometry::geometry;
use crate::harness::{floats, run};
use crate::support::{assert_same, key, seeded, spiked};

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_maximum_is_the_first_largest_or_nan(
        geometry in geometry(false), channels in 1..40usize, key in key(),
    ) {
        let (shape, windows) = (geometry.input(2, channels), geometry.windows());
        let image = spiked(key, shape.iter().product(), 1.0, 0.1);
        let larger = |a: f32, b: f32| if b > a || b.is_nan() { b } else { a };
        let expected = image.chunks(shape[2..].iter().product()).flat_map(|plane| {
            let values = |window: &Vec<(usize, usize)>| window.iter().map(|tap| plane[tap.0]).fold(f32::NEG_INFINITY, larger);
            windows.iter().map(values).collect::<Vec<_>>()
        });
        let expected: Vec<_> = expected.collect();
        let actual = run("MaxPool", &geometry.attributes(), &[Tensor::from_vec(&shape, image)?]);
        assert_same(actual.as_slice()?, &expected, "MaxPool");
    }

    #[test]
    fn a_mean_sums_in_order(
        geometry in geometry(false), channels in 1..40usize, counts_padding: bool, key in key(),
    ) {
        let (image, windows) = (floats(key, &geometry.input(2, channels)), geometry.windows());
        let taps: usize = geometry.filters(1, 1).iter().product();
        let mut expected = Vec::new();
        for plane in image.as_slice::<f32>()?.chunks(image.shape()[2..].iter().product()) {
            expected.extend(windows.iter().map(|window| {
                let count = if counts_padding { taps } else { window.len().max(1) };
                window.iter().fold(0.0, |sum, tap| sum + plane[tap.0]) / count as f32
            }));
        }
        let attributes = geometry.attributes().with("count_include_pad", counts_padding);
        assert_same(run("AveragePool", &attributes, &[image]).as_slice()?, &expected, "AveragePool");
    }
}
