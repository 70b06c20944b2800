//! Powers of `f32`s whose exponent is an integer constant, as PyTorch exports `x ** 2`.

use nervure_graph::{Constant, Graph, OpId, TensorType};
use nervure_kernels::pointwise::Binary;
use nervure_ops::Arithmetic;
use nervure_tensor::{DType, Result, Tensor};

use crate::passes::rewriting::operands;

/// Makes each such exponent an `f32`, so that the power has a vector kernel and can be fused. That
/// changes bits, so the pass isn't optional.
pub fn narrow_exponents(graph: &mut Graph) -> Result<()> {
    for op in graph.candidates::<Arithmetic>()? {
        narrow(graph, op);
    }
    Ok(())
}

fn narrow(graph: &mut Graph, op: OpId) -> Option<()> {
    let [base, exponent] = operands(graph, op, Binary::Pow)?;
    let constant =
        graph.get::<Constant>(exponent).filter(|constant| constant.dtype().is_integer())?;
    (graph.get::<TensorType>(base)?.dtype == DType::F32).then_some(())?;
    let &[value] = &graph.node(op).known_ints(1)?[..] else { return None };
    let narrowed =
        Tensor::from_slice(constant.shape(), &[f32::from(i16::try_from(value).ok()?)]).ok()?;
    let narrowed = graph.add_constant(graph.owner(op), narrowed);
    graph.rewrite(op, Arithmetic(Binary::Pow), &[Some(base), Some(narrowed)], &[]);
    Some(())
}
