use nervure::Tensor;
use nervure::graph::Attributes;
use proptest::prelude::*;

use crate::geometry::indices;
use crate::harness::run;
use crate::late_lists::run_with_late_lists;
use crate::support::seeded;

/// Where a position outside an axis reads, found a step at a time.
fn source(mode: &str, size: i64, mut at: i64) -> Option<i64> {
    while !(0..size).contains(&at) {
        at = match mode {
            "constant" => return None,
            "wrap" => at - at.signum() * size,
            "reflect" if size > 1 => {
                if at < 0 {
                    -at
                } else {
                    2 * (size - 1) - at
                }
            }
            _ => at.clamp(0, size - 1),
        };
    }
    Some(at)
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn cropping_comes_first_and_padding_may_exceed_the_axis(
        mode in prop::sample::select(&["constant", "reflect", "edge", "wrap"][..]),
        axes in prop::collection::vec((1..5i64, -2..7i64, -2..7i64), 1..4),
    ) {
        let crop = |amount: i64| (-amount).max(0);
        let shape: Vec<_> = axes.iter().map(|&(kept, a, b)| (kept + crop(a) + crop(b)) as usize).collect();
        let padded: Vec<_> = axes.iter().map(|&(kept, a, b)| (kept + a.max(0) + b.max(0)) as usize).collect();
        let element = |index: Vec<usize>| {
            let mut places = axes.iter().zip(&shape).zip(index);
            let found = places.try_fold(0, |offset, ((&(kept, before, _), &size), at)| {
                Some(offset * size as i64 + crop(before) + source(mode, kept, at as i64 - before.max(0))?)
            });
            found.unwrap_or(-1) as i16
        };
        let expected = Tensor::from_vec(&padded, indices(&padded).into_iter().map(element).collect())?;

        let pads: Vec<_> = axes.iter().map(|&(_, before, _)| before).chain(axes.iter().map(|&(.., after)| after)).collect();
        let numbered = Tensor::from_vec(&shape, (0..shape.iter().product::<usize>() as i16).collect())?;
        let inputs = [numbered, Tensor::from_vec(&[pads.len()], pads)?, Tensor::scalar(-1i16)];
        let attributes = Attributes::new().with("mode", mode);
        prop_assert_eq!(&run("Pad", &attributes, &inputs), &expected);
        prop_assert_eq!(run_with_late_lists("Pad", &attributes, &inputs)?, expected);
    }

    #[test]
    fn tiling_is_padding_that_wraps(axes in prop::collection::vec((1..4i64, 1..4i64), 1..4)) {
        let shape = Vec::from_iter(axes.iter().map(|&(size, _)| size as usize));
        let numbered = Tensor::from_vec(&shape, (0..shape.iter().product::<usize>() as i16).collect())?;
        let ends = axes.iter().map(|(size, count)| size * (count - 1));
        let pads = Tensor::from_vec(&[2 * axes.len()], axes.iter().map(|_| 0).chain(ends).collect())?;
        let expected = run("Pad", &Attributes::new().with("mode", "wrap"), &[numbered.clone(), pads]);

        let inputs = [numbered, Tensor::from_vec(&[axes.len()], axes.iter().map(|&(_, count)| count).collect())?];
        prop_assert_eq!(&run("Tile", &Attributes::new(), &inputs), &expected);
        prop_assert_eq!(run_with_late_lists("Tile", &Attributes::new(), &inputs)?, expected);
    }
}
