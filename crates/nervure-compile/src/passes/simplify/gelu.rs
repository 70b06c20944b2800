//! Recognition of a GELU that is spelled out.

use std::f32::consts::{FRAC_1_SQRT_2, SQRT_2};

use nervure_graph::{Graph, OpId, TensorId};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_ops::{Activation, Arithmetic};
use nervure_tensor::Result;

use crate::passes::rewriting::{argument, either_way, operands, producer, scalar};

/// Makes `0.5 * x * (erf(x / √2) + 1)` one function, in whatever order it multiplies. That changes
/// bits, so the pass isn't optional, and other readers of the pieces make no difference.
pub fn fuse_gelu(graph: &mut Graph) -> Result<()> {
    for op in graph.candidates::<Arithmetic>()? {
        if let Some((x, pieces)) = spelled_out(graph, op) {
            graph.rewrite(op, Activation::from_unary(Unary::Gelu), &[Some(x)], &pieces);
        }
    }
    Ok(())
}

fn spelled_out(graph: &Graph, op: OpId) -> Option<(TensorId, [OpId; 4])> {
    either_way(graph, op, Binary::Mul).find_map(|(_, [product, third])| {
        let inner = producer(graph, product)?;
        let [first, second] = operands(graph, inner, Binary::Mul)?;
        let orders = [[first, second, third], [second, third, first], [third, first, second]];
        orders.into_iter().find_map(|[gate, a, b]| {
            let (x, [sum, erf, scaling]) = gated(graph, gate)?;
            let half = if a == x { b } else { (b == x).then_some(a)? };
            (scalar(graph, half, x)? == 0.5).then_some((x, [inner, sum, erf, scaling]))
        })
    })
}

/// The `x` of `erf(x / √2) + 1`, and those three operators from the last to the first.
fn gated(graph: &Graph, gate: TensorId) -> Option<(TensorId, [OpId; 3])> {
    let sum = producer(graph, gate)?;
    let (_, [term, _]) = either_way(graph, sum, Binary::Add)
        .find(|&(_, [term, one])| scalar(graph, one, term) == Some(1.0))?;
    let erf = producer(graph, term)?;
    let scaling = producer(graph, argument(graph, erf, Unary::Erf)?)?;
    let quotient = operands(graph, scaling, Binary::Div).map(|pair| (pair, SQRT_2));
    let products = either_way(graph, scaling, Binary::Mul).map(|(_, pair)| (pair, FRAC_1_SQRT_2));
    let mut forms = products.chain(quotient);
    // Exporters round the root in different ways.
    let ([x, _], _) = forms.find(|&([x, by], exact)| {
        scalar(graph, by, x).is_some_and(|by| (by - exact).abs() < 3e-7)
    })?;
    Some((x, [sum, erf, scaling]))
}
