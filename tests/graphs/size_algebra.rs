//! The algebra of sizes against plain arithmetic. Normal forms, bounds and programs must keep each value.

use std::sync::Arc;

use nervure_exec::{Scope, Size, SizeProgramBuilder};
use nervure_tests::seeded;
use proptest::prelude::*;
use proptest::sample::Index;

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn expressions_have_the_values_of_their_arithmetic(
        examples in [0..9i64, 0..9i64],
        values in [0..40i64, 0..40i64],
        steps in prop::collection::vec((0..11u8, any::<[Index; 2]>(), -6..7i64), 1..12),
    ) {
        let scope = Arc::<Scope>::default();
        let mut pool = Vec::from_iter((0..2).map(|number| (scope.symbol(number, "n".into(), 0, examples[number]), values[number])));
        for (kind, choices, constant) in steps {
            let [(a, x), (b, y)] = choices.map(|choice| choice.get(&pool).clone());
            let next = match kind {
                0 => (a + b, x + y),
                1 => (a - b, x - y),
                2 if x.abs().max(y.abs()) < 1 << 20 => (a * b, x * y),
                3 => (a * constant + 1, x * constant + 1),
                4 => (a.over(constant.abs() + 1), x.div_euclid(constant.abs() + 1)),
                5 => (a.over(b.at_least(1)), x.div_euclid(y.max(1))),
                6 => (a.at_most(b), x.min(y)),
                7 => (a.at_least(b), x.max(y)),
                8 => (a.equals(b), (x == y).into()),
                9 => (a.reaches(b), (x >= y).into()),
                _ => (Size::from(constant), constant),
            };
            pool.push(next);
        }
        let (mut builder, mut results) = (SizeProgramBuilder::default(), Vec::new());
        let slots = Vec::from_iter(pool.iter().map(|(size, _)| builder.slot(size)));
        builder.finish().run(&values, &mut results);
        for ((size, value), slot) in pool.iter().zip(slots) {
            let [least, most] = size.bounds();
            prop_assert_eq!(slot.get(&results), *value, "{}", size);
            prop_assert!((least..=most).contains(value), "{size}");
            prop_assert!(pool.iter().all(|(other, other_value)| !size.is_at_least(other) || value >= other_value), "{size}");
        }
    }
}
