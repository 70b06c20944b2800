//! Chains of operators along axes whose sizes depend on data, against the same chains on plain inputs.

use nervure::graph::{Attributes, Builder, TensorId};
use nervure::{DType, Model, Options, Result, Tensor};
use nervure_tests::{assert_refused, assert_same_bits, noise, run, seeded, tensor};
use proptest::prelude::*;

const CHANNELS: usize = 16;
const LONGEST: usize = 90;

/// Each takes and gives `[1, CHANNELS, time]`.
#[derive(Clone, Copy, Debug)]
enum Link {
    Window { op: &'static str, kernel: usize, stride: i64, pads: [i64; 2] },
    Along(&'static str),
    Reduced(&'static str),
    Residual,
    Attention,
    Recurrent,
    Noise,
    Largest,
}

fn links() -> impl Strategy<Value = Vec<Link>> {
    let ops =
        prop::sample::select(&["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"][..]);
    let window = (ops, 2..5usize, 1..3i64, [0..2i64, 0..2i64])
        .prop_map(|(op, kernel, stride, pads)| Link::Window { op, kernel, stride, pads });
    let others = [
        ["Softmax", "LogSoftmax", "CumSum"].map(Link::Along).as_slice(),
        &["ReduceL2", "ReduceLogSumExp", "ReduceL1", "ReduceMean"].map(Link::Reduced),
        &[Link::Residual, Link::Attention, Link::Recurrent, Link::Noise, Link::Largest],
    ]
    .concat();
    prop::collection::vec(prop_oneof![window, prop::sample::select(others)], 1..5)
}

fn link(g: &mut Builder, x: TensorId, link: Link) -> Result<TensorId> {
    let (time, plain) = (g.constant(None, tensor(&[1], &[2i64])), Attributes::new);
    match link {
        Link::Window { op, kernel, stride, pads } => {
            let mut attributes = plain()
                .with("kernel_shape", vec![kernel as i64])
                .with("strides", vec![stride])
                .with("pads", pads.to_vec());
            if op == "AveragePool" {
                attributes = attributes.with("count_include_pad", 1i64);
            }
            let filters = op
                .starts_with("Conv")
                .then(|| g.constant(None, noise(1, &[CHANNELS, CHANNELS, kernel])));
            g.op(op, attributes, [x].into_iter().chain(filters))
        }
        Link::Along("CumSum") => {
            let axis = g.scalar(2i64);
            g.op("CumSum", plain().with("reverse", 1i64), [x, axis])
        }
        Link::Along(op) => g.op(op, plain(), [x]),
        Link::Reduced(op) => g.op(op, plain(), [x, time]).and_then(|reduced| g.sub(x, reduced)),
        Link::Residual => {
            let same =
                self::link(g, x, Link::Window { op: "Conv", kernel: 3, stride: 1, pads: [1, 1] })?;
            g.add(x, same).and_then(|sum| g.tanh(sum))
        }
        Link::Attention => {
            let scores = g.transpose(x, &[0, 2, 1]).and_then(|turned| g.matmul(turned, x))?;
            g.softmax(scores, 1).and_then(|weights| g.matmul(x, weights))
        }
        Link::Recurrent => {
            let units = CHANNELS / 2;
            let [w, r] =
                [CHANNELS, units].map(|depth| g.constant(None, noise(2, &[2, 3 * units, depth])));
            let attributes =
                plain().with("hidden_size", units as i64).with("direction", "bidirectional");
            let sequence = g.transpose(x, &[2, 0, 1])?;
            let history = g.op("GRU", attributes, [sequence, w, r])?;
            let turned = g.transpose(history, &[2, 1, 3, 0])?;
            g.reshape(turned, &[1, CHANNELS as i64, -1])
        }
        Link::Noise => g.op("RandomNormalLike", plain(), [x]).and_then(|draws| g.add(x, draws)),
        Link::Largest => {
            let places = g.argmax(x, 2).and_then(|places| g.cast(places, DType::F32))?;
            g.reshape(places, &[1, CHANNELS as i64, 1]).and_then(|places| g.add(x, places))
        }
    }
}

/// A model of `x` and `keep`. It picks those times of `x`, unless `picked` have been for it.
fn model(links: &[Link], picked: Option<usize>, options: Options) -> Result<Model> {
    let mut g = Builder::new("chain");
    let mut x = g.input("x", DType::F32, [1, CHANNELS, picked.unwrap_or(LONGEST)]).unwrap();
    let keep = g.input("keep", DType::Bool, [LONGEST]).unwrap();
    // Either way it is one node, so that those that draw have the same places.
    x = match picked {
        None => g.op("Compress", Attributes::new().with("axis", 2i64), [x, keep]),
        Some(_) => g.op("Identity", Attributes::new(), [x]),
    }
    .unwrap();
    let y = links.iter().try_fold(x, |x, &own| link(&mut g, x, own))?;
    g.output("y", y)?;
    options.compile(g.finish())
}

fn first(count: usize) -> Tensor {
    tensor(&[LONGEST], &Vec::from_iter((0..LONGEST).map(|i| i < count)))
}

fn shortened(x: &Tensor, count: usize) -> Tensor {
    let rows = x.as_slice::<f32>().unwrap().chunks(LONGEST);
    tensor(&[1, CHANNELS, count], &Vec::from_iter(rows.flat_map(|row| &row[..count]).copied()))
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn shorter_runs_are_right_and_compile_nothing(
        links in links(),
        counts in prop::collection::vec(1..=LONGEST, 4),
        optimize: bool,
    ) {
        let (x, padded) = (noise(0, &[1, CHANNELS, LONGEST]), model(&links, None, Options::new().optimize(optimize)).unwrap());
        let mut session = padded.session();
        session.run([&x, &first(LONGEST)]).unwrap();
        for count in counts {
            let compiled = padded.plans_compiled();
            session.set_step(0);
            let exact = model(&links, Some(count), Options::new())
                .and_then(|exact| exact.session().run([shortened(&x, count), first(count)]).cloned());
            match (session.run([&x, &first(count)]), exact) {
                (Ok(actual), Ok(expected)) => {
                    assert_same_bits(actual, &expected, count);
                    // A window may use up a short axis on the way, which takes a plan of its own.
                    prop_assert!(count < 48 || padded.plans_compiled() == compiled, "with {count}");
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
