use nervure_kernels::walk::Walk;
use nervure_tensor::{Span, dense_strides};
use proptest::prelude::*;

use crate::support::{offsets, seeded, shape, strides};

fn check(shape: &[usize], a: &[isize], b: &[isize]) {
    let walk = Walk::new(shape, [a, b]);
    let expected: Vec<[usize; 2]> =
        offsets(shape, a).into_iter().zip(offsets(shape, b)).map(Into::into).collect();
    assert_eq!(walk.offsets().collect::<Vec<_>>(), expected);
    assert_eq!(walk.runs().count() * walk.run_len(), expected.len());
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn walks_are_row_major_and_spans_are_tight(
        (shape, [a, b]) in shape().prop_flat_map(|shape| {
            (Just(shape.clone()), [(); 2].map(|()| strides(&shape, true)))
        }),
    ) {
        check(&shape, &a, &b);
        let offsets = offsets(&shape, &a);
        assert_eq!(offsets.iter().min().unwrap_or(&0), &0);
        assert_eq!(offsets.iter().max().map_or(0, |last| last + 1), Span::of(&shape, &a).len);
    }

    #[test]
    fn a_dense_operand_is_one_run(shape in shape()) {
        let (strides, elements) = (dense_strides(&shape), shape.iter().product::<usize>());
        let walk = Walk::new(&shape, [&strides]);
        assert!(walk.offsets().eq((0..elements).map(|i| [i])));
        assert!(elements == 0 || walk.is_one_run() && walk.run_strides() == [1]);
    }
}

/// Tiling splits each axis in two, so a walk can have more axes than any tensor.
#[test]
fn any_number_of_axes_is_walked() {
    let shape = [2; 15];
    let reversed: Vec<isize> = dense_strides(&shape).into_iter().rev().collect();
    check(&shape, &dense_strides(&shape), &reversed);
}
