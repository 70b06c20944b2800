//! Running one operator whose shapes only a run can tell.

use nervure::graph::{Attributes, Builder};
use nervure::{DType, Options, Result, Tensor};

/// The result when the lists among the inputs are known only during the run.
pub fn run_with_late_lists(
    key: &str,
    attributes: &Attributes,
    inputs: &[Tensor],
) -> Result<Tensor> {
    let mut g = Builder::new(key);
    let mut operands = vec![g.input("x", inputs[0].dtype(), inputs[0].shape().iter().copied())?];
    let yes = g.input("yes", DType::Bool, [1])?;
    for input in &inputs[1..] {
        let constant = g.constant(None, input.clone());
        let is_list = matches!(input.shape(), [len] if *len > 0);
        operands.push(match is_list {
            true => g.op("Where", Attributes::new(), [yes, constant, constant])?,
            false => constant,
        });
    }
    let y = g.op(key, attributes.clone(), operands)?;
    g.output("y", y)?;
    let model = Options::new().compile(g.finish())?;
    Ok(model.session().run([&inputs[0], &Tensor::from_vec(&[1], vec![true])?])?["y"].clone())
}
