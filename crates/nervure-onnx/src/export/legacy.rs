//! Decomposes the operators and forms that newer opsets have dropped into ones that they have.

use nervure_graph::{Attributes, Constant, Graph, OpId, Recipe, TensorId, TensorType};
use nervure_tensor::{DType, Result, Tensor};

use super::nodes::{Source, Written, sources, standard};

/// Nodes in order. Each but the last has one output.
struct Nodes {
    written: Vec<Written>,
    /// The operator's first input, whose type the constants take.
    input: TensorId,
}

impl Nodes {
    fn add(&mut self, operator: &str, inputs: impl IntoIterator<Item = Source>) -> Source {
        self.add_with(operator, Attributes::new(), inputs)
    }

    fn add_with(
        &mut self,
        operator: &str,
        attributes: Attributes,
        inputs: impl IntoIterator<Item = Source>,
    ) -> Source {
        self.written.push(standard(operator, attributes, inputs));
        Source::Node(self.written.len() - 1)
    }

    /// Converts to the input's type with a `CastLike`, since that type may not be known yet.
    fn like_input(&mut self, source: Source) -> Source {
        self.add("CastLike", [source, Source::Tensor(self.input)])
    }

    /// Combines a tensor with a constant.
    fn apply(&mut self, operator: &str, x: Source, constant: Tensor) -> Source {
        let constant = self.like_input(Source::Value(constant));
        self.add(operator, [x, constant])
    }
}

/// The nodes that replace a legacy operator, or `None` if it is valid in the newest opset.
pub fn decompose(
    graph: &Graph,
    op: OpId,
    key: &str,
    attributes: &Attributes,
    inputs: &[Option<TensorId>],
) -> Result<Option<Vec<Written>>> {
    let Some(&Some(input)) = inputs.first() else { return Ok(None) };
    let (mut nodes, mut attributes) = (Nodes { written: Vec::new(), input }, attributes.clone());
    let x = || Source::Tensor(input);
    let mut number = |name, default: f32| attributes.take_or(name, default).map(Tensor::scalar);
    let constant = |position: usize| graph.get::<Constant>((*inputs.get(position)?)?);
    let mut later_outputs = graph.outputs(op).iter().skip(1).flatten();
    match key {
        "Affine" => {
            let scaled = nodes.apply("Mul", x(), number("alpha", 1.0)?);
            nodes.apply("Add", scaled, number("beta", 0.0)?);
        }
        "Scale" => _ = nodes.apply("Mul", x(), number("scale", 1.0)?),
        "ParametricSoftplus" | "ScaledTanh" => {
            let scaled = nodes.apply("Mul", x(), number("beta", 1.0)?);
            let curve = nodes.add(if key == "ScaledTanh" { "Tanh" } else { "Softplus" }, [scaled]);
            nodes.apply("Mul", curve, number("alpha", 1.0)?);
        }
        "ImageScaler" => {
            let scaled = nodes.apply("Mul", x(), number("scale", 1.0)?);
            let bias = attributes.take_or("bias", Vec::<f32>::new())?;
            if !bias.is_empty() {
                nodes.apply("Add", scaled, Tensor::from_vec(&[bias.len(), 1, 1], bias)?);
            }
        }
        "MeanVarianceNormalization" if attributes.get("legacy_only_centres").is_some() => {
            let axes = attributes.take_or("axes", vec![0i64, 2, 3])?;
            let axes = Source::Value(Tensor::from_vec(&[axes.len()], axes)?);
            let mean = nodes.add("ReduceMean", [x(), axes]);
            nodes.add("Sub", [x(), mean]);
        }
        "BatchNormalization" if attributes.get("spatial").is_some() => {
            let &[_, Some(scale), Some(bias), Some(mean), Some(variance)] = inputs else {
                return Ok(None);
            };
            let rank = constant(1).map(|scale| scale.shape().len());
            let rank = rank.or(graph.get::<TensorType>(scale).map(TensorType::rank));
            if rank.or(graph.declaration(scale).dims.map(|dims| dims.len())) <= Some(1) {
                attributes.remove("spatial");
                nodes.add_with(key, attributes, sources(inputs));
            } else {
                let epsilon = Tensor::scalar(attributes.take_or("epsilon", 1e-5f32)?);
                let variance = nodes.apply("Add", Source::Tensor(variance), epsilon);
                let deviation = nodes.add("Sqrt", [variance]);
                let centred = nodes.add("Sub", [x(), Source::Tensor(mean)]);
                let standardised = nodes.add("Div", [centred, deviation]);
                let scaled = nodes.add("Mul", [standardised, Source::Tensor(scale)]);
                nodes.add("Add", [scaled, Source::Tensor(bias)]);
            }
        }
        // Before opset 11 their constants were attributes, which are `f32` whatever the input is.
        "Clip" | "Pad" if graph.declaration(input).dtype != Some(DType::F32) => {
            let dialect = graph.get::<Recipe>(op).and_then(Recipe::dialect);
            if dialect.is_none_or(|dialect| dialect.opset >= 11) {
                return Ok(None);
            }
            let first = if key == "Clip" { 1 } else { 2 };
            let operand = |(position, source)| match position < first {
                true => source,
                false => nodes.like_input(source),
            };
            let operands = Vec::from_iter(sources(inputs).enumerate().map(operand));
            nodes.add_with(key, attributes, operands);
        }
        // Old exporters name a mask that nothing reads, so its type doesn't matter.
        "Dropout" if later_outputs.all(|&mask| !graph.uses(mask).is_used()) => {
            attributes.remove("legacy_typed_mask");
            nodes.add_with(key, attributes, sources(inputs));
        }
        _ => return Ok(None),
    }
    Ok(Some(nodes.written))
}
