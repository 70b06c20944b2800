use nervure::Tensor;
use nervure::graph::Attributes;
use proptest::prelude::*;

use crate::geometry::indices;
use crate::harness::{floats, run};
use crate::late_lists::run_with_late_lists;
use crate::support::{key, seeded};

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn linear_resizing_blends_the_four_pixels_around_a_point(
        channels in 1..20usize,
        old in [1..9usize, 1..9usize],
        scales in prop::array::uniform2(1.0f32..3.0),
        key in key(),
    ) {
        let image = floats(key, &[1, channels, old[0], old[1]]);
        let all_scales = Tensor::from_vec(&[4], vec![1.0, 1.0, scales[0], scales[1]])?;
        let inputs = [image.clone(), Tensor::default(), all_scales];
        let actual = run("Resize", &Attributes::new().with("mode", "linear"), &inputs);
        // Scales that don't change the shape change nothing.
        let scales = if actual.shape() == image.shape() { [1.0; 2] } else { scales };
        for (index, actual) in indices(&actual.shape()[1..]).into_iter().zip(actual.as_slice::<f32>()?) {
            let [y, x] = [0, 1].map(|axis| {
                ((index[axis + 1] as f32 + 0.5) / scales[axis] - 0.5).clamp(0.0, old[axis] as f32 - 1.0)
            });
            let near = |point: f32, pixel: usize| (1.0 - (point - pixel as f32).abs()).max(0.0);
            let plane = &image.as_slice::<f32>()?[index[0] * old[0] * old[1]..];
            let terms = indices(&old).into_iter().zip(plane);
            let expected: f32 = terms.map(|(at, value)| near(y, at[0]) * near(x, at[1]) * value).sum();
            prop_assert!((actual - expected).abs() < 1e-5, "{actual} isn't {expected} at {index:?}");
        }
    }

    /// `run` compares shuffles along planes with plain code, and with vectors of channels.
    #[test]
    fn long_lines_give_the_same_bits_in_any_layout(
        mode in prop::sample::select(&["nearest", "linear", "cubic"][..]),
        (old, new) in (16..150usize, 16..150i64),
        (is_bytes, antialias) in any::<(bool, bool)>(),
        key in key(),
    ) {
        let mut image = floats(key, &[1, 3, 25, old]);
        if is_bytes {
            image = Tensor::from_vec(image.shape(), image.as_slice::<f32>()?.iter().map(|x| (x * 120.0) as i8).collect())?;
        }
        let inputs = [image, Tensor::default(), Tensor::default(), Tensor::from_vec(&[4], vec![1, 3, 25, new])?];
        run("Resize", &Attributes::new().with("mode", mode).with("antialias", i64::from(antialias)), &inputs);
    }

    #[test]
    fn sizes_that_depend_on_data_give_the_same_bits(
        mode in prop::sample::select(&["nearest", "linear", "cubic"][..]),
        mapping in prop::sample::select(&["half_pixel", "align_corners", "asymmetric"][..]),
        axes in prop::collection::vec((1..9usize, 0..14i64), 1..5),
        (antialias, by_scales) in any::<(bool, bool)>(),
        key in key(),
    ) {
        let (old, new): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        let mut inputs = vec![floats(key, &old), Tensor::default(), Tensor::default()];
        match by_scales {
            true => inputs[2] = Tensor::from_vec(&[new.len()], new.iter().map(|&n| n as f32 / 6.0 + 0.5).collect())?,
            false => inputs.push(Tensor::from_vec(&[new.len()], new)?),
        }
        let attributes = Attributes::new()
            .with("mode", mode)
            .with("coordinate_transformation_mode", mapping)
            .with("antialias", i64::from(antialias));
        prop_assert_eq!(run_with_late_lists("Resize", &attributes, &inputs)?, run("Resize", &attributes, &inputs));
    }
}
