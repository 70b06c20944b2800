use nervure::graph::Builder;
use nervure::{DType, Options, Tensor};
use nervure_tests::tensor;
use proptest::prelude::*;

use crate::geometry::{Axis, Geometry, Tap, geometry, indices, wide_geometry};
use crate::harness::{floats, run};
use crate::late_lists::run_with_late_lists;
use crate::support::{assert_same, key, seeded, spiked};

proptest! {
    #![proptest_config(seeded(80))]

    #[test]
    fn a_maximum_is_the_first_largest_or_nan(
        (geometry, channels) in prop_oneof![(geometry(false), 1..40usize), (wide_geometry(9), 1..7usize)],
        key in key(),
    ) {
        let (shape, windows) = (geometry.input(2, channels), geometry.windows());
        let image = spiked(key, shape.iter().product(), 1.0, 0.1);
        let larger = |a: f32, b: f32| if b > a || b.is_nan() { b } else { a };
        let expected = image.chunks(shape[2..].iter().product()).flat_map(|plane| {
            let values = |window: &Vec<Tap>| window.iter().map(|tap| plane[tap.pixel]).fold(f32::NEG_INFINITY, larger);
            windows.iter().map(values).collect::<Vec<_>>()
        });
        let expected: Vec<_> = expected.collect();
        let actual = run("MaxPool", &geometry.attributes(), &[Tensor::from_vec(&shape, image)?]);
        assert_same(actual.as_slice()?, &expected, "MaxPool");
    }

    #[test]
    fn an_index_names_the_first_largest(
        geometry in geometry(false), is_column_major: bool, key in key(),
    ) {
        let (shape, windows) = (geometry.input(2, 3), geometry.windows());
        // Few values, so that windows have ties.
        let values = floats(key, &shape).as_slice::<f32>()?.iter().map(|x| (x * 3.0) as i8).collect();
        let (image, pixels) = (Tensor::from_vec(&shape, values)?, indices(&shape[2..]));
        let counted = |pixel: usize| match is_column_major {
            true => pixels[pixel].iter().zip(&shape[2..]).rev().fold(0, |at, (coordinate, size)| at * size + coordinate),
            false => pixel,
        };
        let mut expected = Vec::new();
        for (number, plane) in image.as_slice::<i8>()?.chunks(pixels.len()).enumerate() {
            expected.extend(windows.iter().map(|window| {
                let first = window.iter().rev().max_by_key(|tap| plane[tap.pixel]);
                first.map_or(-1, |tap| (number * pixels.len() + counted(tap.pixel)) as i64)
            }));
        }
        let mut g = Builder::new("indices");
        let (x, attributes) = (g.input("x", DType::I8, shape.clone())?, geometry.attributes());
        let results = g.op_with_outputs("MaxPool", attributes.with("storage_order", is_column_major), [x], 2)?;
        g.output("indices", results[1])?;
        let mut session = Options::new().compile(g.finish())?.session();
        prop_assert_eq!(session.run(&image)?[0].as_slice::<i64>()?, expected);
    }

    #[test]
    fn windows_are_added_back_tap_by_tap(geometry in geometry(false), key in key()) {
        let (shape, kernel, windows) = (geometry.input(1, 2), geometry.filters(1, 1), geometry.windows());
        let (pixels, taps) = (shape[2..].iter().product::<usize>(), kernel.iter().product::<usize>());
        let (columns, mut expected) = (floats(key, &[1, 2 * taps, windows.len()]), vec![0f32; 2 * pixels]);
        for (line, values) in columns.as_slice::<f32>()?.chunks(windows.len()).enumerate() {
            for (window, value) in windows.iter().zip(values) {
                for Tap { pixel, .. } in window.iter().filter(|tap| tap.weight == line % taps) {
                    expected[line / taps * pixels + pixel] += value;
                }
            }
        }
        let [sizes, kernel] = [&shape[2..], &kernel[2..]]
            .map(|sizes| tensor(&[sizes.len()], &Vec::from_iter(sizes.iter().map(|&size| size as i64))));
        let (attributes, inputs) = (geometry.attributes(), [columns, sizes, kernel]);
        assert_same(run("Col2Im", &attributes, &inputs).as_slice()?, &expected, "planned");
        assert_same(run_with_late_lists("Col2Im", &attributes, &inputs)?.as_slice()?, &expected, "late_lists");
    }

    #[test]
    fn a_mean_sums_in_order(
        (geometry, channels) in prop_oneof![(geometry(false), 1..40usize), (wide_geometry(4), 1..7usize)],
        counts_padding: bool,
        key in key(),
    ) {
        let (image, windows) = (floats(key, &geometry.input(2, channels)), geometry.windows());
        let taps: usize = geometry.filters(1, 1).iter().product();
        let mut expected = Vec::new();
        for plane in image.as_slice::<f32>()?.chunks(image.shape()[2..].iter().product()) {
            expected.extend(windows.iter().map(|window| {
                let count = if counts_padding { taps } else { window.len().max(1) };
                window.iter().fold(0.0, |sum, tap| sum + plane[tap.pixel]) / count as f32
            }));
        }
        let attributes = geometry.attributes().with("count_include_pad", counts_padding);
        assert_same(run("AveragePool", &attributes, &[image]).as_slice()?, &expected, "AveragePool");
    }

    #[test]
    fn a_large_window_is_averaged_an_axis_at_a_time(
        (kernel, pads) in (5..10usize, [0..5usize, 0..5usize]), channels in 1..7usize, counts_padding: bool, key in key(),
    ) {
        let axes = [11, 21].map(|input| Axis { input, kernel, stride: 1, dilation: 1, pads });
        let geometry = Geometry { axes: axes.into(), is_transposed: false };
        let (image, windows) = (floats(key, &geometry.input(1, channels)), geometry.windows());
        let attributes = geometry.attributes().with("count_include_pad", counts_padding);
        let actual = run("AveragePool", &attributes, std::slice::from_ref(&image));
        for (plane, means) in image.as_slice::<f32>()?.chunks(11 * 21).zip(actual.as_slice::<f32>()?.chunks(windows.len())) {
            for (window, &mean) in windows.iter().zip(means) {
                let count = if counts_padding { kernel * kernel } else { window.len() };
                let exact = window.iter().map(|tap| f64::from(plane[tap.pixel])).sum::<f64>() / count as f64;
                prop_assert!((f64::from(mean) - exact).abs() < 3e-7, "{mean} isn't {exact}");
            }
        }
    }
}
