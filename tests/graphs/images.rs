//! Random graphs of images whose two sides are open, against the same graphs compiled for each size.
//! A plan must accept exactly those runs whose sizes its operators accept.

use nervure::graph::{Attributes, Builder, TensorId};
use nervure::{DType, Dim, Model, Options, Result, Tensor};
use nervure_tests::{assert_same_bits, noise, seeded, tensor};
use proptest::prelude::*;
use proptest::sample::{Index, select};

const SIDE: usize = 16;

const KINDS: [&str; 25] = [
    "Add",
    "Mul",
    "MatMul",
    "Transpose",
    "Softmax",
    "Conv",
    "ConvTranspose",
    "AveragePool",
    "ReduceMean",
    "Concat",
    "Einsum",
    "Attention",
    "cached",
    "masked",
    "stated",
    "unpooled",
    "like",
    "Tile",
    "merged",
    "wide",
    "packed",
    "rotary",
    "grouped",
    "filtered",
    "GRU",
];

/// An operator, and which of the earlier images it reads.
type Step = (&'static str, [Index; 2]);

/// Each takes and gives `[1, 2, height, width]`.
fn apply(g: &mut Builder, kind: &str, [a, b]: [TensorId; 2]) -> Result<TensorId> {
    let plain = Attributes::new;
    let halving = || plain().with("strides", vec![2i64, 2]).with("kernel_shape", vec![2i64, 2]);
    let filters = g.constant(None, noise(1, &[2, 2, 2, 2]));
    let with = |g: &mut Builder, key, input, list: &[i64]| {
        let list = g.constant(None, tensor(&[list.len()], list));
        g.op(key, plain(), [input, list])
    };
    // Heads of a fixed width, with a step for each row of an image.
    let steps = |g: &mut Builder, image| {
        let weights = g.constant(None, noise(2, &[3]));
        with(g, "ReduceMean", image, &[3]).and_then(|means| g.mul(means, weights))
    };
    let batch = |g: &mut Builder, image| with(g, "Squeeze", image, &[0]);
    match kind {
        "Tile" => with(g, kind, a, &[1, 1, 1, 2]),
        "merged" => {
            let means = with(g, "ReduceMean", a, &[3])?;
            let line = g.reshape(means, &[1, 1, 1, -1]).and_then(|line| g.softmax(line, 3))?;
            with(g, "Tile", line, &[1, 2, 1, 1])
        }
        "wide" => g.op("Attention", plain(), [a, b, b]),
        "packed" => {
            let (heads, a, b) = (
                plain().with("q_num_heads", 4i64).with("kv_num_heads", 2i64),
                batch(g, a)?,
                batch(g, b)?,
            );
            g.op("Attention", heads, [a, b, b]).and_then(|y| with(g, "Unsqueeze", y, &[0]))
        }
        "rotary" => {
            let angles = with(g, "ReduceMean", b, &[1]).and_then(|means| batch(g, means))?;
            g.op("RotaryEmbedding", plain(), [a, angles, angles])
        }
        "grouped" => {
            let (image, means) = (batch(g, a)?, with(g, "ReduceMean", b, &[0, 1, 3])?);
            let scale = with(g, "Squeeze", means, &[0, 1, 3])?;
            let y = g.op(
                "GroupNormalization",
                plain().with("num_groups", 2i64),
                [image, scale, scale],
            )?;
            with(g, "Unsqueeze", y, &[0])
        }
        "filtered" => {
            let plane = g.op("Conv", plain().with("auto_pad", "SAME_LOWER"), [a, b])?;
            with(g, "Tile", plane, &[1, 2, 1, 1])
        }
        "GRU" => {
            let (sequence, b) = (batch(g, a)?, batch(g, b)?);
            let (weights, transposed) =
                (with(g, "Tile", b, &[1, 3, 1])?, g.transpose(b, &[0, 2, 1])?);
            let inputs = [sequence, weights, g.matmul(weights, transposed)?];
            let history = g.op(kind, plain().with("direction", "bidirectional"), inputs)?;
            with(g, "ReduceMean", history, &[0])
        }
        "Add" | "Mul" | "MatMul" => g.op(kind, plain(), [a, b]),
        "Transpose" => g.transpose(a, &[0, 1, 3, 2]),
        "Softmax" => g.softmax(a, 2),
        "Conv" | "ConvTranspose" => g.op(kind, halving(), [a, filters]),
        "AveragePool" => g.op(kind, halving().with("ceil_mode", 1i64), [a]),
        "ReduceMean" => with(g, kind, a, &[2]),
        "Concat" => g.op(kind, plain().with("axis", 3i64), [a, b]),
        "Einsum" => {
            let totals = g.op(kind, plain().with("equation", "ncij,ncji->nc"), [a, b])?;
            g.reshape(totals, &[1, 2, 1, 1])
        }
        "Attention" | "cached" | "masked" => {
            let (new, other, none) = (steps(g, a)?, steps(g, b)?, g.scalar(0f32));
            let causal = plain().with("is_causal", 1i64);
            match kind {
                "Attention" => g.op(kind, causal, [new, other, other]),
                "cached" => g.op("Attention", causal, [new, new, new, none, other, other]),
                _ => g.op("Attention", plain(), [new, other, other, a]),
            }
        }
        "stated" => {
            let attributes = halving().with("output_shape", vec![SIDE as i64; 2]);
            let whole = g.constant(None, noise(3, &[1, 2, SIDE, SIDE]));
            g.op("ConvTranspose", attributes, [a, filters]).and_then(|y| g.add(y, whole))
        }
        "unpooled" => {
            let pooled = g.op_with_outputs("MaxPool", halving(), [a], 2)?;
            g.op("MaxUnpool", halving(), [pooled[0], pooled[1]])
        }
        _ => {
            let shape = g.op("Shape", plain(), [b])?;
            let ones =
                g.op("ConstantOfShape", plain().with("value", tensor(&[1], &[1f32])), [shape])?;
            g.add(a, ones)
        }
    }
}

/// The graph, on sides that are fixed or else open.
fn build(steps: &[Step], sides: Option<[usize; 2]>) -> Result<Builder> {
    let (mut g, [height, width]) = (
        Builder::new("images"),
        sides.map_or(["height", "width"].map(Dim::named), |sizes| sizes.map(Dim::Known)),
    );
    let image = g.input("x", DType::F32, [1.into(), 2.into(), height, width])?;
    let mut images = vec![image];
    for (kind, choices) in steps {
        let result = apply(&mut g, kind, choices.map(|index| *index.get(&images)))?;
        images.push(result);
    }
    // An operator that nothing reads is never checked.
    images.iter().try_for_each(|&image| g.output(None, image).map(drop))?;
    Ok(g)
}

fn model(steps: &[Step], sides: Option<[usize; 2]>) -> Result<Model> {
    Options::new().compile(build(steps, sides)?.finish())
}

fn inputs([height, width]: [usize; 2]) -> Tensor {
    noise(0, &[1, 2, height, width])
}

fn sides() -> impl Strategy<Value = [usize; 2]> {
    let side = || prop_oneof![0..=SIDE, select(&[4, 8, 12][..])];
    prop_oneof![[side(), side()], side().prop_map(|size| [size; 2])]
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn runs_are_taken_and_refused_as_with_fixed_sizes(
        tried in prop::collection::vec((select(&KINDS[..]), any::<[Index; 2]>()), 1..9),
        first in select(&[[SIDE, SIDE], [SIDE, 8], [12, SIDE]][..]),
        later in prop::collection::vec(sides(), 5),
    ) {
        let mut steps = Vec::new();
        for step in tried {
            steps.push(step);
            if build(&steps, Some(first)).is_err() {
                steps.pop();
            }
        }
        let mut session = model(&steps, None).unwrap().session();
        for sides in [first].into_iter().chain(later) {
            let exact = model(&steps, Some(sides)).and_then(|model| model.session().run(inputs(sides)).cloned());
            match (session.run(inputs(sides)), exact) {
                (Ok(actual), Ok(expected)) => assert_same_bits(actual, &expected, format_args!("{sides:?}")),
                (actual, expected) => prop_assert!(actual.is_ok() == expected.is_ok() || (sides.contains(&0) && actual.is_ok()), "{sides:?}: {actual:?}, {expected:?}"),
            }
        }
    }
}
