//! Which versions of the operator sets a model is written for.

use nervure_graph::{Graph, OpId, REMAP, Recipe};
use nervure_tensor::DType;
use prost::Message;

use super::nodes::original_inputs;
use crate::extensions::PRODUCER;
use crate::model::{default_opset, same_domain};
use crate::proto;

pub const ML_DOMAIN: &str = "ai.onnx.ml";

/// The oldest opset in which every operator has its newest form. Most runtimes read it.
const MODERN: i64 = 21;

/// The first opset from [`MODERN`] on in which a node of the newest form means the same.
fn since(graph: &Graph, op: OpId, recipe: &Recipe) -> i64 {
    let operands = graph.inputs(op).iter().chain(graph.outputs(op).iter()).flatten();
    let types = operands.filter_map(|&tensor| graph.declaration(tensor).dtype).map(type_since);
    let attributes =
        recipe.attributes().iter().map(|(name, _)| attribute_since(recipe.key(), name));
    let operator = match (recipe.key(), graph.inputs(op).len(), graph.outputs(op).len()) {
        ("Attention", 7.., _) => 24,
        ("LinearAttention", _, 3..) => 29,
        (key, ..) => operator_since(key),
    };
    types.chain(attributes).fold(operator, i64::max)
}

fn type_since(dtype: DType) -> i64 {
    match dtype {
        DType::BF16 => 22,
        DType::F4E2M1 => 23,
        DType::F8E8M0 => 24,
        DType::I2 | DType::U2 => 25,
        DType::F6E2M3 | DType::F6E3M2 => 28,
        _ => MODERN,
    }
}

fn attribute_since(key: &str, attribute: &str) -> i64 {
    match (key, attribute) {
        ("DequantizeLinear", "output_dtype") | ("QuantizeLinear", "precision") => 23,
        ("Cast" | "CastLike", "round_mode") => 24,
        ("Attention", "left_window_size" | "right_window_size") => 25,
        ("Range", "stash_type") => 27,
        ("SpaceToDepth", "mode") => 28,
        ("CausalConvWithState", "dilation")
        | ("LinearAttention", "v_num_heads")
        | ("MeanVarianceNormalization", "epsilon") => 29,
        _ => MODERN,
    }
}

fn operator_since(key: &str) -> i64 {
    match key {
        "Attention" | "RMSNormalization" | "RotaryEmbedding" => 23,
        // Its coefficients changed.
        "HammingWindow" => 29,
        "Swish" | "TensorScatter" => 24,
        "BitCast" | "CumProd" => 26,
        "CausalConvWithState" | "LinearAttention" => 27,
        "SwiGLU" => 28,
        "DequantizePacked" | "Expm1" | "GeGLU" | "GroupedMatMul" | "Log1p" | "LogCumSumExp"
        | "Pack" | "Unpack" => 29,
        _ => MODERN,
    }
}

/// The model's top-level fields, and the version of the default domain.
///
/// A file's opset is kept, unless an edit added nodes of another. Then all are upgraded to one opset.
pub fn header(graph: &Graph, ops: &[OpId]) -> (proto::Model, i64) {
    let mut model = proto::Model::decode(&graph.model_notes().0[..]).unwrap_or_default();
    let original = default_opset(&model.opsets).ok().flatten();
    let (mut is_unchanged, mut needed) = (original.is_some(), MODERN.max(original.unwrap_or(0)));
    for (op, recipe) in ops.iter().filter_map(|&op| Some((op, graph.get::<Recipe>(op)?))) {
        match (recipe.domain(), recipe.dialect()) {
            ("", Some(dialect)) => {
                is_unchanged &=
                    Some(dialect.opset) == original && original_inputs(graph, op).is_some();
                needed = needed.max(dialect.opset);
            }
            ("", None) => (is_unchanged, needed) = (false, needed.max(since(graph, op, recipe))),
            _ if recipe.key() == REMAP => {
                is_unchanged = false;
                require(&mut model, ML_DOMAIN, 2);
            }
            (domain, Some(dialect)) => require(&mut model, domain, dialect.opset),
            (ML_DOMAIN, None) => require(&mut model, ML_DOMAIN, ml_version(recipe)),
            (domain, None) => require(&mut model, domain, 1),
        }
    }
    let opset = original.filter(|_| is_unchanged).unwrap_or(needed);
    if !is_unchanged {
        require(&mut model, "", opset);
        let first_ir_version =
            [(28, 14), (25, 13), (24, 12), (23, 11)].into_iter().find(|&(since, _)| opset >= since);
        model.ir_version =
            model.ir_version.max(first_ir_version.map_or(10, |(_, version)| version));
    }
    // Before version 4, weights had to be listed among the inputs.
    model.ir_version = model.ir_version.max(4);
    if graph.model_notes().0.is_empty() {
        (model.producer, model.producer_version) =
            (PRODUCER.into(), env!("CARGO_PKG_VERSION").into());
    }
    (model, opset)
}

fn ml_version(recipe: &Recipe) -> i64 {
    match recipe.operator() {
        "TreeEnsemble" => 5,
        "LabelEncoder" => 4,
        _ => 3,
    }
}

fn require(model: &mut proto::Model, domain: &str, version: i64) {
    if !model.opsets.iter().any(|opset| same_domain(&opset.domain, domain)) {
        model.opsets.push(proto::Opset { domain: domain.into(), version });
    }
    for opset in model.opsets.iter_mut().filter(|opset| same_domain(&opset.domain, domain)) {
        opset.version = opset.version.max(version);
    }
}
