//! Recognition of a GELU that is spelled out.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use nervure_graph::{Graph, OpId, TensorId};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_ops::{Activation, Arithmetic};
use nervure_tensor::Result;

use crate::passes::rewriting::{argument, either_way, operands, producer, scalar};

/// The most operators, one inside another, that exporters spell the argument of the gate with.
const MAX_DEPTH: usize = 5;

/// The coefficients of a polynomial, lowest power first.
type Cubic = [f64; 4];

/// Each form's function, its gate, and the argument of the gate.
const FORMS: [(Unary, Unary, Cubic); 2] = {
    let root = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    [
        (Unary::Gelu, Unary::Erf, [0.0, FRAC_1_SQRT_2, 0.0, 0.0]),
        (Unary::GeluByTanh, Unary::Tanh, [0.0, root, 0.0, root * 0.044_715]),
    ]
};

/// Makes `0.5 * x * (erf(x / √2) + 1)` one function, and likewise its approximation by tanh, in
/// whatever order they multiply. That changes bits, so the pass isn't optional, and other readers
/// of the pieces make no difference.
pub fn fuse_gelu(graph: &mut Graph) -> Result<()> {
    for op in graph.candidates::<Arithmetic>()? {
        recognise(graph, op);
    }
    Ok(())
}

fn recognise(graph: &mut Graph, op: OpId) -> Option<()> {
    let (function, x, pieces) =
        either_way(graph, op, Binary::Mul).find_map(|(_, [product, third])| {
            let inner = producer(graph, product)?;
            let [first, second] = operands(graph, inner, Binary::Mul)?;
            let orders = [[first, second, third], [second, third, first], [third, first, second]];
            orders.into_iter().find_map(|[gate, a, b]| {
                let [x, _] = [[a, b], [b, a]]
                    .into_iter()
                    .find(|&[x, half]| scalar(graph, half, x) == Some(0.5))?;
                let mut pieces = vec![inner];
                Some((gated(graph, gate, x, &mut pieces)?, x, pieces))
            })
        })?;
    graph.rewrite(op, Activation::from_unary(function), &[Some(x)], &pieces);
    Some(())
}

/// The form of GELU whose gate of `x`, plus 1, a tensor is. Its operators are added to `pieces`.
fn gated(graph: &Graph, gate: TensorId, x: TensorId, pieces: &mut Vec<OpId>) -> Option<Unary> {
    let sum = producer(graph, gate)?;
    let (_, [term, _]) = either_way(graph, sum, Binary::Add)
        .find(|&(_, [_, one])| scalar(graph, one, x) == Some(1.0))?;
    let curve = producer(graph, term)?;
    pieces.extend([sum, curve]);
    FORMS.into_iter().find_map(|(form, function, exact)| {
        let found = polynomial(graph, argument(graph, curve, function)?, x, MAX_DEPTH, pieces)?;
        // Exporters round the constants in different ways.
        let is_near = |(found, exact): (f64, f64)| (found - exact).abs() <= 1e-6 * exact;
        found.into_iter().zip(exact).all(is_near).then_some(form)
    })
}

/// A tensor as a polynomial in `x`. Its operators are added to `pieces`, each after its readers.
fn polynomial(
    graph: &Graph,
    tensor: TensorId,
    x: TensorId,
    depth: usize,
    pieces: &mut Vec<OpId>,
) -> Option<Cubic> {
    if tensor == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    if let Some(value) = scalar(graph, tensor, x) {
        return Some([value.into(), 0.0, 0.0, 0.0]);
    }
    let (op, depth) = (producer(graph, tensor)?, depth.checked_sub(1)?);
    let &Arithmetic(function) = graph.get(op)?;
    pieces.retain(|&piece| piece != op);
    pieces.push(op);
    let [a, b] =
        operands(graph, op, function)?.map(|operand| polynomial(graph, operand, x, depth, pieces));
    match (function, a?, b?) {
        (Binary::Add, a, b) => Some(std::array::from_fn(|power| a[power] + b[power])),
        (Binary::Mul, a, b) => product(a, b),
        (Binary::Div, a, [by, 0.0, 0.0, 0.0]) => Some(a.map(|term| term / by)),
        (Binary::Pow, a, [2.0, 0.0, 0.0, 0.0]) => product(a, a),
        (Binary::Pow, a, [3.0, 0.0, 0.0, 0.0]) => product(product(a, a)?, a),
        _ => None,
    }
}

/// The product of two polynomials, unless it has higher powers than a cube.
fn product(a: Cubic, b: Cubic) -> Option<Cubic> {
    let mut terms = [0.0; 7];
    for (i, a) in a.into_iter().enumerate() {
        terms[i..].iter_mut().zip(b).for_each(|(term, b)| *term += a * b);
    }
    let (cubic, higher) = terms.split_first_chunk()?;
    (higher == [0.0; 3]).then_some(*cubic)
}
