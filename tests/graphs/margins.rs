//! Chains of operators along axes whose sizes depend on data, against the same chains on plain inputs.

use nervure::graph::{Attributes, Builder};
use nervure::{DType, Options, Tensor};
use nervure_tests::chains::{CHANNELS, LONGEST, first, links, model};
use nervure_tests::{assert_refused, assert_same_bits, noise, run, seeded, tensor};
use proptest::prelude::*;

fn shortened(x: &Tensor, count: usize) -> Tensor {
    let rows = x.as_slice::<f32>().unwrap().chunks(LONGEST);
    tensor(&[1, CHANNELS, count], &Vec::from_iter(rows.flat_map(|row| &row[..count]).copied()))
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn shorter_runs_are_right_and_compile_nothing(
        links in links(),
        counts in prop::collection::vec(prop_oneof![0..6usize, 0..=LONGEST], 4),
        optimize: bool,
        is_warm in prop::bool::weighted(0.8),
    ) {
        let (x, padded) = (noise(0, &[1, CHANNELS, LONGEST]), model(&links, None, Options::new().optimize(optimize)).unwrap());
        let mut session = padded.session();
        if is_warm {
            session.run([&x, &first(LONGEST)]).unwrap();
        }
        for count in counts {
            let compiled = padded.plans_compiled();
            session.set_step(0);
            let exact = model(&links, Some(count), Options::new())
                .and_then(|exact| exact.session().run([shortened(&x, count), first(count)]).cloned());
            match (session.run([&x, &first(count)]), exact) {
                (Ok(actual), Ok(expected)) => {
                    assert_same_bits(actual, &expected, count);
                    prop_assert!(!is_warm || padded.plans_compiled() == compiled, "with {count}");
                }
                (actual, expected) => prop_assert_eq!(actual.is_ok(), expected.is_ok()),
            }
        }
    }
}

#[test]
fn a_margin_causes_no_error_and_hides_none() {
    let mut g = Builder::new("lookup");
    let (ids, keep) = (
        g.input("ids", DType::I64, [LONGEST]).unwrap(),
        g.input("keep", DType::Bool, [LONGEST]).unwrap(),
    );
    let (axis, five) = (g.scalar(0i64), g.scalar(5i64));
    let picked = g.op("Compress", Attributes::new().with("axis", 0i64), [ids, keep]).unwrap();
    // The zeros of a margin become -5, which is out of range.
    let places = g.sub(picked, five).unwrap();
    let table = g.constant(None, tensor(&[2], &[1f32, 10.0]));
    let entries = g.gather(table, places, 0).unwrap();
    let totals = g.op("CumSum", Attributes::new(), [entries, axis]).unwrap();
    g.output("totals", totals).unwrap();
    let model = Options::new().compile(g.finish()).unwrap();

    let ids = tensor(&[LONGEST], &Vec::from_iter((5i64..).take(LONGEST)));
    assert_eq!(run(&model, [&ids, &first(2)])[0], tensor(&[2], &[1f32, 11.0]));
    assert_refused(model.session().run([&ids, &first(3)]), "index 2 is out of range");
}
