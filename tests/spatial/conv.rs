use nervure::Tensor;
use nervure::graph::Attributes;
use nervure_tensor::RandomKey;
use proptest::prelude::*;

use crate::geometry::{Axis, Geometry, channels, geometry, wide_geometry};
use crate::harness::{floats, run};
use crate::support::{assert_same, key, seeded};

fn check(geometry: &Geometry, batch: usize, sizes: (usize, usize, usize), key: RandomKey) {
    let (groups, channels, columns) = sizes;
    let (name, filters) = match geometry.is_transposed {
        true => ("ConvTranspose", geometry.filters(groups * channels, columns)),
        false => ("Conv", geometry.filters(groups * columns, channels)),
    };
    let inputs = [
        floats(key, &geometry.input(batch, groups * channels)),
        floats(key.with(1), &filters),
        floats(key.with(2), &[groups * columns]),
    ];
    let [x, w, bias] = inputs.each_ref().map(|input| input.as_slice::<f32>().unwrap());
    let sum = |(channel, pairs): (usize, Vec<(usize, usize)>)| {
        pairs.iter().fold(0.0, |sum, &(i, j)| libm::fmaf(x[i], w[j], sum)) + bias[channel]
    };
    let expected: Vec<_> = geometry.products(batch, sizes).into_iter().map(sum).collect();
    let actual = run(name, &geometry.attributes().with("group", groups as i64), &inputs);
    assert_same(actual.as_slice().unwrap(), &expected, name);
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn each_result_sums_its_products_in_order(
        geometry in prop_oneof![geometry(false), geometry(true)],
        batch in 1..3usize,
        sizes in channels(),
        key in key(),
    ) {
        check(&geometry, batch, sizes, key);
    }
}

proptest! {
    #![proptest_config(seeded(30))]

    #[test]
    fn depthwise_rows_give_the_same_bits(
        (width, kernel, stride) in (5..40usize, prop::sample::select(&[3usize, 5][..]), 1..3usize),
        (pads, channels, has_rows) in ([0..4usize, 0..4usize], 2..40usize, any::<bool>()),
        key in key(),
    ) {
        let down = Axis { input: 5, kernel: 3, stride, dilation: 2, pads: [2, 1] };
        let axes = has_rows.then_some(down).into_iter().chain([Axis { input: width, kernel, stride, dilation: 1, pads }]);
        check(&Geometry { axes: axes.collect(), is_transposed: false }, 2, (channels, 1, 1), key);
    }

    #[test]
    fn several_pixels_in_a_vector_give_the_same_bits(
        mut geometry in wide_geometry(6), channels in 2..5usize, key in key(),
    ) {
        geometry.axes.iter_mut().for_each(|axis| axis.stride = 1);
        check(&geometry, 2, (channels, 1, 1), key);
    }

    #[test]
    fn copied_padding_gives_the_same_bits(
        (input, kernel, pads) in (20..70usize, 9..28usize, [4..20usize, 4..20usize]),
        (sizes, is_column) in ((1..3usize, 2..5usize, 1..4usize), any::<bool>()),
        key in key(),
    ) {
        let column = is_column.then_some(Axis { input: 1, kernel: 1, stride: 1, dilation: 1, pads: [0; 2] });
        let axes = [Axis { input, kernel, stride: 1, dilation: 1, pads }].into_iter().chain(column);
        check(&Geometry { axes: axes.collect(), is_transposed: false }, 2, sizes, key);
    }

    #[test]
    fn phases_that_share_loads_give_the_same_bits(
        (input, stride, taps, extra) in (30..900usize, 2..7usize, 3..5usize, 0..2usize),
        (sizes, pad) in ((1..3usize, 3..20usize, 1..3usize), 0..3usize),
        key in key(),
    ) {
        let axis = Axis { input: input / sizes.1 + 24, kernel: stride * taps + extra, stride, dilation: 1, pads: [pad, 0] };
        check(&Geometry { axes: vec![axis], is_transposed: true }, 2, sizes, key);
    }

    #[test]
    fn a_lane_for_each_pixel_gives_the_same_bits(
        (width, kernel, dilation) in (30..70usize, 8..12usize, 1..3usize),
        sizes in (1..3usize, 2..5usize, 1..9usize),
        is_transposed: bool,
        key in key(),
    ) {
        let (down, stride) = (Axis { input: 3, kernel: 4, stride: 2, dilation: 1, pads: [2, 1] }, 1 + usize::from(is_transposed));
        let across = Axis { input: width, kernel, stride, dilation, pads: [3, 1] };
        check(&Geometry { axes: vec![down, across], is_transposed }, 2, sizes, key);
    }
}

#[test]
fn weights_larger_than_a_block_are_all_used() {
    let axis = Axis { input: 5, kernel: 3, stride: 1, dilation: 1, pads: [1, 1] };
    check(&Geometry { axes: vec![axis], is_transposed: false }, 1, (2, 600, 40), RandomKey::new(0));
}

#[test]
fn no_channels_leave_the_bias() {
    let bias = Tensor::from_vec(&[2], vec![1.0f32, 2.0]).unwrap();
    let inputs =
        [floats(RandomKey::new(0), &[1, 0, 3]), floats(RandomKey::new(0), &[2, 0, 2]), bias];
    assert_eq!(
        run("Conv", &Attributes::new(), &inputs).as_slice::<f32>().unwrap(),
        [1.0, 1.0, 2.0, 2.0]
    );
}
