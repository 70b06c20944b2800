//! Attention's keys and values as they were before exporters' scaling and reshaping, which would copy a
//! whole cache for each token.

use nervure_graph::{Graph, OpId, Size, TensorId};
use nervure_kernels::pointwise::Binary;
use nervure_ops::attention::KeySource;
use nervure_ops::{Reshape, Transpose};

use super::{agree, sizes};
use crate::passes::rewriting::{either_way, input, producer, scalar};

pub struct Sources {
    /// The keys and the values.
    pub tensors: [TensorId; 2],
    pub form: KeySource,
}

impl Sources {
    /// Looks past the steps that lead to the keys and the values. It finds nothing if none of those
    /// would copy, or if a matmul broadcasts. `result` is the shape of attention's result.
    pub fn find(
        graph: &Graph,
        [queries, keys, values]: [TensorId; 3],
        result: &[Size],
    ) -> Option<Self> {
        let (mut form, mut tensors, mut is_reshaped) =
            (KeySource::default(), [keys, values], false);
        for (tensor, are_keys) in tensors.iter_mut().zip([true, false]) {
            while let Some(op) = producer(graph, *tensor) {
                *tensor = if regroups(graph, op, *tensor).is_some() {
                    is_reshaped = true;
                    input(graph, op, 0)?
                } else if are_keys && swaps_last_axes(graph, op) {
                    form.is_transposed ^= true;
                    input(graph, op, 0)?
                } else if let Some((source, factor)) =
                    scaled(graph, op).filter(|_| are_keys && form.factor.is_none())
                {
                    form.factor = Some(factor);
                    source
                } else {
                    break;
                };
            }
        }
        let batch = |tensor| sizes(graph, tensor).map(|shape| shape[..shape.len() - 2].to_vec());
        let pays = (is_reshaped || form.factor.is_some())
            && tensors.iter().all(|&tensor| !graph.is_constant(tensor));
        (pays
            && are_alike(&batch(queries)?, &batch(keys)?)
            && are_alike(&batch(values)?, &result[..result.len() - 2]))
        .then_some(Self { tensors, form })
    }
}

/// As [`agree`], but a fixed size is never taken for an open one.
fn are_alike(a: &[Size], b: &[Size]) -> bool {
    a.iter().map(Size::known).eq(b.iter().map(Size::known)) && agree(a, b)
}

/// Succeeds for a reshape that changes only the batch axes.
fn regroups(graph: &Graph, op: OpId, result: TensorId) -> Option<()> {
    graph.get::<Reshape>(op)?;
    let (before, after) = (sizes(graph, input(graph, op, 0)?)?, sizes(graph, result)?);
    are_alike(before.last_chunk::<2>()?, after.last_chunk::<2>()?).then_some(())
}

fn swaps_last_axes(graph: &Graph, op: OpId) -> bool {
    let Some(Transpose { order: Some(order) }) = graph.get(op) else { return false };
    let rank = order.len() as i64;
    order.iter().copied().eq((0..rank - 2).chain([rank - 1, rank - 2]))
}

/// The operand and the factor of a multiplication by one constant.
fn scaled(graph: &Graph, op: OpId) -> Option<(TensorId, f32)> {
    either_way(graph, op, Binary::Mul).find_map(|(_, [a, b])| Some((a, scalar(graph, b, a)?)))
}
