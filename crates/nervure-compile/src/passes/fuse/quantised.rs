//! Fusion of a layer of bytes with what follows it. No bit of the result changes.

use crate::passes::rewriting::fuse;
use nervure_graph::{Dim, Graph, OpId, TensorId, TensorType};
use nervure_kernels::pointwise::Binary;
use nervure_ops::Cast;
use nervure_ops::FusedActivation;
use nervure_ops::quantised::{IntegerConv, IntegerMatMul, QuantizeLinear};
use nervure_ops::{Activation, Arithmetic, Clip};
use nervure_tensor::{DType, Result, Tensor};

use crate::passes::rewriting::{either_way, finish, with_inputs};

/// Has each absorb its scaling, its bias, its activation and the quantising of its result.
pub fn fuse_quantised(graph: &mut Graph) -> Result<()> {
    if graph.candidates::<(IntegerConv, IntegerMatMul)>()?.is_empty() {
        return Ok(());
    }
    for op in graph.candidates::<(Arithmetic, Activation, Clip, QuantizeLinear)>()? {
        absorb_scale(graph, op)
            .or_else(|| absorb_bias(graph, op))
            .or_else(|| absorb_activation(graph, op))
            .or_else(|| absorb_quantising(graph, op));
    }
    Ok(())
}

/// Whether a tensor has one number, or one for each of a product's columns.
fn is_row(graph: &Graph, list: TensorId, product: OpId) -> Option<()> {
    let (list, result) = (graph.get::<TensorType>(list)?, graph.node(product).output(0)?);
    let fits = list.dims.iter().all(|dim| *dim == Dim::Known(1))
        || list.dims[..] == result.dims[result.rank().checked_sub(1)?..];
    (fits && list.rank() <= 1 && result.rank() >= 2).then_some(())
}

/// Dynamic quantisation leaves a product, a cast and a multiplication.
fn absorb_scale(graph: &mut Graph, op: OpId) -> Option<()> {
    either_way(graph, op, Binary::Mul).find_map(|(position, [sums, scale])| {
        let cast = graph
            .sole_source(op, position)
            .filter(|&own| graph.get(own) == Some(&Cast { to: Some(DType::F32) }))?;
        let source = graph
            .sole_source(cast, 0)
            .filter(|&own| graph.get(own) == Some(&IntegerMatMul::UNSCALED))?;
        (sums != scale && graph.node(source).optional(1)?.rank() == 2)
            .then(|| is_row(graph, scale, source))??;
        let one = graph.add_constant(graph.owner(op), Tensor::scalar(1.0f32));
        let given = |position: usize| graph.inputs(source).get(position).copied().flatten();
        let inputs = [given(0), given(1), Some(one), Some(scale), given(2), given(3)];
        graph.rewrite(
            op,
            graph.fused_operator(source, IntegerMatMul::TO_FLOAT),
            &inputs,
            &[cast, source],
        );
        Some(())
    })
}

fn open_product(graph: &Graph, source: OpId) -> Option<IntegerMatMul> {
    graph.get::<IntegerMatMul>(source).copied().filter(|own| own.is_open(&graph.node(source)))
}

fn open_convolution(graph: &Graph, source: OpId) -> Option<IntegerConv> {
    graph.get::<IntegerConv>(source).filter(|own| own.is_real()).cloned()
}

fn absorb_bias(graph: &mut Graph, op: OpId) -> Option<()> {
    either_way(graph, op, Binary::Add).find_map(|(position, [_, bias])| {
        let source = graph
            .sole_source(op, position)
            .filter(|&own| !graph.node(own).has_input(IntegerMatMul::BIAS))?;
        let product = open_product(graph, source).filter(|own| own.activation.is_none())?;
        is_row(graph, bias, source)?;
        let inputs = with_inputs(graph, source, IntegerMatMul::BIAS, &[Some(bias)]);
        fuse(graph, op, source, product, &inputs);
        Some(())
    })
}

fn absorb_activation(graph: &mut Graph, op: OpId) -> Option<()> {
    let (finish, source) = (finish(graph, op)?, graph.sole_source(op, 0)?);
    let inputs = graph.inputs(source).clone();
    if let Some(mut product) = open_product(graph, source) {
        return product
            .activation
            .replace(finish)
            .is_none()
            .then(|| fuse(graph, op, source, product, &inputs));
    }
    let mut layer = open_convolution(graph, source)?;
    layer.conv.activation.replace(finish).is_none().then(|| fuse(graph, op, source, layer, &inputs))
}

fn absorb_quantising(graph: &mut Graph, op: OpId) -> Option<()> {
    let (dtype, source) =
        (graph.get::<QuantizeLinear>(op)?.int8_type(&graph.node(op))?, graph.sole_source(op, 0)?);
    let coding = graph.inputs(op)[1..].to_vec();
    let is_in_registers = |finish| {
        matches!(finish, None | Some(FusedActivation::Clamp(_)))
            && !coding.contains(&graph.inputs(op)[0])
    };
    if let Some(mut product) =
        open_product(graph, source).filter(|own| is_in_registers(own.activation))
    {
        product.quantised_type = Some(dtype);
        let inputs = with_inputs(graph, source, IntegerMatMul::RESULT_SCALE, &coding);
        fuse(graph, op, source, product, &inputs);
        return Some(());
    }
    let layer = open_convolution(graph, source)
        .filter(|own| is_in_registers(own.conv.activation))?
        .quantised(dtype);
    let inputs = with_inputs(graph, source, IntegerConv::RESULT_SCALE, &coding);
    fuse(graph, op, source, layer, &inputs);
    Some(())
}
