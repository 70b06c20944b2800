//! Running one operator in every way that must give the same bits.

use nervure::graph::{Attributes, Builder};
use nervure::{InstructionSet, Options, Result, Tensor};
use nervure_tensor::RandomKey;

use crate::support::values;

/// Uniform in `[-1, 1)`.
pub fn floats(key: RandomKey, shape: &[usize]) -> Tensor {
    Tensor::from_vec(shape, values(key, shape.iter().product(), 1.0)).unwrap()
}

/// Runs an operator whose inputs after the first are constants. With `is_channels_last`, the first
/// reaches it as a view whose axis 1 is innermost.
pub fn run_with(
    options: Options,
    key: &str,
    attributes: &Attributes,
    inputs: &[Tensor],
    is_channels_last: bool,
) -> Result<Tensor> {
    let (mut g, rank) = (Builder::new(key), inputs[0].shape().len() as i64);
    let mut x = g.input("x", inputs[0].dtype(), inputs[0].shape().iter().copied())?;
    if is_channels_last && rank > 2 {
        let last: Vec<i64> = [0].into_iter().chain(2..rank).chain([1]).collect();
        let back: Vec<i64> = [0, rank - 1].into_iter().chain(1..rank - 1).collect();
        x = g.op("Transpose", Attributes::new().with("perm", last), [x])?;
        // It writes a dense copy.
        x = g.op("BitCast", Attributes::new().with("to", inputs[0].dtype()), [x])?;
        x = g.op("Transpose", Attributes::new().with("perm", back), [x])?;
    }
    let constants: Vec<_> =
        inputs[1..].iter().map(|value| g.constant(None, value.clone())).collect();
    let y = g.op(key, attributes.clone(), [x].into_iter().chain(constants))?;
    g.output("y", y)?;
    Ok(options.compile(g.finish())?.session().run(&inputs[0])?["y"].clone())
}

/// The result on every instruction set, in either layout, and with weights packed in the run.
#[track_caller]
pub fn run(key: &str, attributes: &Attributes, inputs: &[Tensor]) -> Tensor {
    let run = |options, is_channels_last| {
        run_with(options, key, attributes, inputs, is_channels_last).unwrap()
    };
    let agreed = run(Options::new().optimize(false), false);
    for set in InstructionSet::available() {
        assert_eq!(run(Options::new().simd(set), set != InstructionSet::Avx2), agreed, "{set}");
    }
    agreed
}
