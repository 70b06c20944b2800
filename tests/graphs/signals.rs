//! Chains of operators along an open axis, against the same chains compiled for each size.

use nervure::Options;
use nervure_tests::chains::{CHANNELS, LONGEST, Length, Link, first, links, model};
use nervure_tests::{assert_same_bits, noise, seeded, shortened};
use proptest::prelude::*;

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn shorter_runs_are_right_and_compile_nothing(
        links in links(),
        counts in prop::collection::vec(prop_oneof![0..6usize, 0..=LONGEST], 4),
        optimize: bool,
        is_picked: bool,
        is_warm in prop::bool::weighted(0.8),
    ) {
        let (x, open) = (noise(0, &[1, CHANNELS, LONGEST]), model(&links, if is_picked { Length::Picked } else { Length::Open }, Options::new().optimize(optimize)).unwrap());
        let mut session = open.session();
        if is_warm {
            session.run([&x, &first(LONGEST)]).unwrap();
        }
        // A transform's tables are made for one length.
        let is_pinned = links.iter().any(|link| matches!(link, Link::Spectrum));
        for count in counts {
            let compiled = open.plans_compiled();
            session.set_step(0);
            let exact = model(&links, Length::Fixed(count), Options::new())
                .and_then(|exact| exact.session().run([shortened(&x, 2, count), first(count)]).cloned());
            match (session.run([shortened(&x, 2, if is_picked { LONGEST } else { count }), first(count)]), exact) {
                (Ok(actual), Ok(expected)) => {
                    // Independent rows each draw from a stream of their own, which a model of fixed
                    // size doesn't do.
                    if !links.iter().any(|link| matches!(link, Link::Noise)) || !open.signatures()[0].has_independent_rows() {
                        assert_same_bits(actual, &expected, count);
                    }
                    prop_assert!(!is_warm || is_pinned || open.plans_compiled() == compiled, "with {count}");
                }
                (actual, expected) => prop_assert!(actual.is_ok() == expected.is_ok() || (count == 0 && actual.is_ok()), "{count}: {actual:?}, {expected:?}"),
            }
        }
    }
}
