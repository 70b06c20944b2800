//! Fusion of an int8 layer with what follows it. No bit of the result changes.

use nervure_graph::{Dim, Graph, OpId, TensorId, TensorType};
use nervure_kernels::pointwise::Binary;
use nervure_ops::quantised::{IntegerConv, IntegerMatMul, QuantizeLinear};
use nervure_ops::{Activation, Arithmetic, Cast, Clip, FusedActivation};
use nervure_tensor::{DType, Result, Tensor};

use crate::passes::rewriting::{either_way, fuse, fused_activation, input, with_inputs};

/// Has each int8 layer absorb its scale, its bias, its activation and its result's quantisation.
pub fn fuse_quantised(graph: &mut Graph) -> Result<()> {
    if graph.candidates::<(IntegerConv, IntegerMatMul)>()?.is_empty() {
        return Ok(());
    }
    for op in graph.candidates::<(Arithmetic, Activation, Clip, QuantizeLinear)>()? {
        absorb_scale(graph, op)
            .or_else(|| absorb_bias(graph, op))
            .or_else(|| absorb_activation(graph, op))
            .or_else(|| absorb_quantisation(graph, op));
    }
    Ok(())
}

/// Succeeds if a tensor has one element, or one for each of a matmul's columns.
fn is_row(graph: &Graph, list: TensorId, matmul: OpId) -> Option<()> {
    let (list, result) = (graph.get::<TensorType>(list)?, graph.node(matmul).output(0)?);
    let fits = list.dims.iter().all(|dim| *dim == Dim::Known(1))
        || list.dims[..] == result.dims[result.rank().checked_sub(1)?..];
    (fits && list.rank() <= 1 && result.rank() >= 2).then_some(())
}

/// Dynamic quantisation is exported as an integer matmul, a cast and a multiplication.
fn absorb_scale(graph: &mut Graph, op: OpId) -> Option<()> {
    either_way(graph, op, Binary::Mul).find_map(|(position, [sums, scale])| {
        let cast = graph.sole_source(op, position)?;
        let source = graph.sole_source(cast, 0)?;
        let is_scaled_sum = graph.get(cast) == Some(&Cast { to: Some(DType::F32) })
            && graph.get(source) == Some(&IntegerMatMul::UNSCALED);
        (is_scaled_sum && sums != scale && graph.node(source).optional(1)?.rank() == 2)
            .then(|| is_row(graph, scale, source))??;
        let one = graph.add_constant(graph.owner(op), Tensor::scalar(1.0f32));
        let [a, b, a_zero, b_zero] = [0, 1, 2, 3].map(|position| input(graph, source, position));
        let fused = graph.fused_operator(source, IntegerMatMul::TO_FLOAT);
        graph.rewrite(op, fused, &[a, b, Some(one), Some(scale), a_zero, b_zero], &[cast, source]);
        Some(())
    })
}

fn fusable_matmul(graph: &Graph, source: OpId) -> Option<IntegerMatMul> {
    graph.get::<IntegerMatMul>(source).copied().filter(|layer| layer.is_open(&graph.node(source)))
}

fn fusable_conv(graph: &Graph, source: OpId) -> Option<IntegerConv> {
    graph.get::<IntegerConv>(source).filter(|layer| layer.is_real()).cloned()
}

fn absorb_bias(graph: &mut Graph, op: OpId) -> Option<()> {
    either_way(graph, op, Binary::Add).find_map(|(position, [_, bias])| {
        let source = graph.sole_source(op, position)?;
        let has_bias = graph.node(source).has_input(IntegerMatMul::BIAS);
        let matmul = fusable_matmul(graph, source)
            .filter(|matmul| !has_bias && matmul.activation.is_none())?;
        is_row(graph, bias, source)?;
        let inputs = with_inputs(graph, source, IntegerMatMul::BIAS, &[Some(bias)]);
        fuse(graph, op, source, matmul, &inputs)
    })
}

fn absorb_activation(graph: &mut Graph, op: OpId) -> Option<()> {
    let (activation, source) = (fused_activation(graph, op)?, graph.sole_source(op, 0)?);
    let inputs = graph.inputs(source).clone();
    if let Some(mut matmul) = fusable_matmul(graph, source) {
        matmul.activation.replace(activation).is_none().then_some(())?;
        return fuse(graph, op, source, matmul, &inputs);
    }
    let mut layer = fusable_conv(graph, source)?;
    layer.conv.activation.replace(activation).is_none().then_some(())?;
    fuse(graph, op, source, layer, &inputs)
}

fn absorb_quantisation(graph: &mut Graph, op: OpId) -> Option<()> {
    let dtype = graph.get::<QuantizeLinear>(op)?.int8_type(&graph.node(op))?;
    let source = graph.sole_source(op, 0)?;
    let quantisation = graph.inputs(op)[1..].to_vec();
    let fits_epilogue = |activation| {
        matches!(activation, None | Some(FusedActivation::Clamp(_)))
            && !quantisation.contains(&graph.inputs(op)[0])
    };
    if let Some(mut matmul) =
        fusable_matmul(graph, source).filter(|layer| fits_epilogue(layer.activation))
    {
        matmul.quantised_type = Some(dtype);
        let inputs = with_inputs(graph, source, IntegerMatMul::RESULT_SCALE, &quantisation);
        return fuse(graph, op, source, matmul, &inputs);
    }
    let layer = fusable_conv(graph, source)
        .filter(|layer| fits_epilogue(layer.conv.activation))?
        .quantised(dtype);
    let inputs = with_inputs(graph, source, IntegerConv::RESULT_SCALE, &quantisation);
    fuse(graph, op, source, layer, &inputs)
}
