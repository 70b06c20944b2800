//! Operators together: fusion, layout and rows.

use nervure::graph::{Attributes, Builder, Graph};
use nervure::{DType, Dim, Options, Result, Tensor};
use nervure_tensor::RandomKey;

use crate::harness::floats;

/// A residual block, then most of what goes between convolutions. With `exposes`, the value that
/// the residual is added to is an output too.
fn network(exposes: bool) -> Result<Graph> {
    let (mut g, none) = (Builder::new("network"), Attributes::new);
    let conv = |g: &mut Builder, x, [columns, channels]: [usize; 2], groups: i64| {
        let key = RandomKey::new((columns + channels) as u64);
        let w = g.constant(None, floats(key, &[columns, channels, 3, 3]));
        let bias = g.constant(None, floats(key.with(1), &[columns]));
        g.op("Conv", none().with("pads", vec![1i64; 4]).with("group", groups), [x, w, bias])
    };
    let x = g.input("x", DType::F32, [Dim::named("batch"), 3.into(), 6.into(), 8.into()])?;
    let stem = conv(&mut g, x, [20, 3], 1)?;
    let stem = g.relu(stem)?;
    let branch = conv(&mut g, stem, [20, 1], 20)?;
    let sum = g.op("Add", none(), [stem, branch])?;
    let bounds = [-1.0f32, 6.0].map(|bound| g.constant(None, Tensor::scalar(bound)));
    let block = g.op("Clip", none(), [sum, bounds[0], bounds[1]])?;
    let gate = g.op("GlobalAveragePool", none(), [block])?;
    let gated = g.op("Mul", none(), [block, gate])?;
    let joined = g.op("Concat", none().with("axis", 1), [gated, stem])?;
    let pads = g.constant(None, Tensor::from_vec(&[8], vec![0i64, 0, 1, 2, 0, 0, 1, 0])?);
    let padded = g.op("Pad", none().with("mode", "reflect"), [joined, pads])?;
    let pooled = g.op("MaxPool", none().with("kernel_shape", vec![2i64, 2]), [padded])?;
    let y = conv(&mut g, pooled, [5, 40], 1)?;
    let y = g.op("Tanh", none(), [y])?;
    g.output("y", y)?;
    if exposes {
        g.output("branch", branch)?;
    }
    Ok(g.finish())
}

#[test]
fn fusion_and_batching_change_no_bit() -> Result<()> {
    let images = floats(RandomKey::new(0), &[3, 3, 6, 8]);
    let mut plain = Options::new().optimize(false).compile(network(true)?)?.session();
    let expected = plain.run(&images)?;
    let mut exposed = Options::new().compile(network(true)?)?.session();
    assert_eq!(exposed.run(&images)?.to_map(), expected.to_map());

    let mut fused = Options::new().compile(network(false)?)?.session();
    let rows = expected["y"].as_slice::<f32>()?.chunks(5 * 7 * 9);
    for (image, row) in images.as_slice::<f32>()?.chunks(3 * 6 * 8).zip(rows) {
        let image = Tensor::from_slice(&[1, 3, 6, 8], image)?;
        assert_eq!(fused.run(&image)?["y"].as_slice::<f32>()?, row);
    }
    Ok(())
}

#[test]
fn a_network_is_transposed_only_at_its_end() -> Result<()> {
    let (model, image) =
        (Options::new().compile(network(false)?)?, floats(RandomKey::new(0), &[1, 3, 6, 8]));
    let signature = model.compile(&image)?;
    assert!(signature.has_independent_rows());
    model.session().run(&image)?;
    let plan = signature.plan_text(1).unwrap();
    assert_eq!(plan.matches("copy").count() + plan.matches("transpose").count(), 1, "{plan}");
    assert!(plan.contains("+ bias + residual, Clamp([-1.0, 6.0])"), "{plan}");
    Ok(())
}
