//! What a box says.

use std::ops::Range;

use nervure::graph::{Attribute, Constant, Graph, OpId, Origin, Recipe, TensorId, Unsupported};
use nervure::{DType, Escaped};

use super::{Family, Shape};
use crate::dependence::{Dependence, Dependences};
use crate::elements::{Scalar, elements};
use crate::facts::{declared_type, index_in_file};
use crate::text::{counted, join};

/// A longer line is cut short, and so is a longer list of lines.
const MAX_CHARACTERS: usize = 44;
const MAX_LINES: usize = 6;

/// Short details share a line up to this length.
const WRAP: usize = 36;

/// A constant or a list of no more elements than this shows them.
const MAX_VALUES: usize = 8;

const FAMILIES: [(Family, &str); 5] = [
    (
        Family::Layer,
        "Conv ConvTranspose ConvInteger QLinearConv FusedConv DeformConv Gemm QGemm FusedGemm MatMul \
         MatMulInteger QLinearMatMul MatMulNBits FusedMatMul DynamicQuantizeMatMul Einsum LSTM GRU RNN \
         Attention MultiHeadAttention GroupQueryAttention TreeEnsembleClassifier TreeEnsembleRegressor",
    ),
    (
        Family::Activation,
        "Relu LeakyRelu PRelu Elu Selu Celu Gelu Erf Mish Swish HardSwish Sigmoid HardSigmoid Tanh \
         Softplus Softsign Clip Softmax LogSoftmax",
    ),
    (Family::Normalisation, "LRN"),
    (Family::Reduction, "ArgMax ArgMin TopK CumSum"),
    (
        Family::Movement,
        "Reshape Flatten Squeeze Unsqueeze Transpose Concat Split Slice Pad Expand Tile Identity Cast \
         Shape Gather GatherElements GatherND ScatterND ScatterElements DepthToSpace SpaceToDepth \
         QuantizeLinear DequantizeLinear DynamicQuantizeLinear",
    ),
];

/// The names of operators' operands after the first, where a position alone would say too little.
const OPERANDS: [(&str, &str); 23] = [
    ("Conv ConvTranspose FusedConv", "weights bias"),
    ("Gemm FusedGemm", "weights bias"),
    ("MatMul FusedMatMul", "weights"),
    ("ConvInteger MatMulInteger", "weights zero weight_zero"),
    ("QLinearConv QLinearMatMul", "scale zero weights w_scale w_zero y_scale y_zero bias"),
    ("LSTM", "W R B lengths h c P"),
    ("GRU RNN", "W R B lengths h"),
    ("BatchNormalization", "scale bias mean var"),
    ("LayerNormalization InstanceNormalization GroupNormalization RMSNormalization", "scale bias"),
    ("QuantizeLinear DequantizeLinear", "scale zero"),
    ("Reshape Expand", "shape"),
    ("Squeeze Unsqueeze", "axes"),
    (
        "ReduceMean ReduceSum ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare",
        "axes",
    ),
    ("Slice", "starts ends axes steps"),
    ("Split", "split"),
    ("Tile", "repeats"),
    ("Pad", "pads value axes"),
    ("Clip", "min max"),
    ("PRelu", "slope"),
    ("Resize", "roi scales sizes"),
    ("Gather GatherElements GatherND", "indices"),
    ("ScatterND ScatterElements", "indices updates"),
    ("TopK", "k"),
];

/// Arithmetic with a constant is shown as a formula.
const SIGNS: [(&str, &str); 5] =
    [("Add", "+"), ("Sub", "-"), ("Mul", "*"), ("Div", "/"), ("Pow", "^")];

/// The order of these operators' operands doesn't matter.
const COMMUTATIVE: &str = "Add Mul Sum Mean Max Min And Or Xor Equal";

fn lists(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

/// An operator's type, without its domain.
fn operator_name(graph: &Graph, op: OpId) -> &str {
    graph.get::<Recipe>(op).map_or_else(|| graph.type_name(op), Recipe::operator)
}

pub fn is_commutative(graph: &Graph, op: OpId) -> bool {
    lists(COMMUTATIVE, graph.type_name(op))
}

fn family(graph: &Graph, op: OpId) -> Family {
    let name = operator_name(graph, op);
    match FAMILIES.iter().find(|(_, names)| lists(names, name)) {
        _ if graph.get::<Unsupported>(op).is_some() => Family::Unsupported,
        Some(&(family, _)) => family,
        None if name.ends_with("Normalization") => Family::Normalisation,
        None if name.starts_with("Reduce") || name.ends_with("Pool") => Family::Reduction,
        None => Family::Other,
    }
}

/// Makes boxes. An operand that no wire brings is described within its reader's box.
pub struct Labeller<'a> {
    pub graph: &'a Graph,
    pub dependences: Option<&'a Dependences<'a>>,
}

impl Labeller<'_> {
    /// `is_wired` says whether a wire brings an operand.
    pub fn operator(&self, op: OpId, is_wired: &dyn Fn(TensorId) -> bool) -> Shape {
        let graph = self.graph;
        let unsupported = graph.get::<Unsupported>(op).map(|_| "not supported".to_owned());
        let bodies = graph.bodies(op).iter();
        let bodies = bodies.map(|body| format!("{}: subgraph {}", body.attribute, body.subgraph));
        let attributes = attributes(graph, op).map(|(name, value)| format!("{name} {value}"));
        let operands = self.operands(op, is_wired).map(|(name, value)| format!("{name} {value}"));
        let details = unsupported.into_iter().chain(bodies).chain(attributes).chain(operands);
        let details = Vec::from_iter(details.map(|detail| detail.trim_start().to_owned()));

        let outputs = Vec::from_iter(graph.outputs(op).iter().flatten().copied());
        let is_only = outputs.len() == 1;
        let result = |(number, &output): (usize, &TensorId)| match is_only {
            true => Some(format!("→ {}", declared_type(graph, output))),
            false => graph
                .uses(output)
                .is_used()
                .then(|| format!("{number}→ {}", declared_type(graph, output))),
        };
        let described = |&output: &TensorId| {
            format!("→ {} {}", tensor_name(graph, output), declared_type(graph, output))
        };
        let name = node_name(graph, op);
        let tooltip = [graph.describe(op)].into_iter().chain(details.iter().cloned());
        Shape {
            title: short(graph.type_name(op)),
            index: index_in_file(graph, op).map_or(String::new(), |index| index.to_string()),
            name: short_name(name),
            tooltip: tooltip
                .chain(outputs.iter().map(described))
                .map(|line| plain(&line))
                .collect(),
            details: few(wrapped(details)),
            results: few(outputs.iter().enumerate().filter_map(result).collect()),
            family: family(graph, op),
        }
    }

    /// The box of one input or output, or of several that belong to folded blocks.
    pub fn ports(&self, ports: &[(&str, TensorId)], side: &str) -> Shape {
        let title = |name: &str| short_name(if name.is_empty() { side } else { name });
        let mut types =
            Vec::from_iter(ports.iter().map(|&(_, tensor)| declared_type(self.graph, tensor)));
        let lines =
            ports.iter().zip(&types).map(|((name, _), ty)| plain(&format!("{side} {name} {ty}")));
        let tooltip = lines.collect();
        types.dedup();
        if types.len() > 2 {
            types.splice(1..types.len() - 1, ["…".to_owned()]);
        }
        let others = match ports {
            [_, .., (last, _)] => vec![format!("… {}", title(last)), counted(ports.len(), side)],
            _ => Vec::new(),
        };
        Shape {
            title: title(ports[0].0),
            details: others,
            results: few(types),
            tooltip,
            family: Family::Port,
            ..Shape::default()
        }
    }

    /// The box for all the blocks of a run but the first. `results` are the tensors that leave the last.
    pub fn repeats(
        &self,
        blocks: &[&[OpId]],
        label: &str,
        results: &[TensorId],
        is_wired: &dyn Fn(TensorId) -> bool,
    ) -> Shape {
        let (graph, hidden) = (self.graph, blocks[1..].concat());
        let indices = hidden.iter().filter_map(|&op| index_in_file(graph, op));
        let indices = indices.clone().min().zip(indices.max());
        let count = counted(hidden.len(), "operator");
        let ends = [hidden[0], hidden[hidden.len() - 1]].map(|op| short_name(node_name(graph, op)));
        let mut details =
            Vec::from_iter(indices.map(|(first, last)| format!("{count}, within {first}-{last}")));
        if ends.iter().all(|name| !name.is_empty()) {
            details.extend([format!("from {}", ends[0]), format!("to {}", ends[1])]);
        }
        let changes = self.changes(blocks, is_wired);
        let tooltip = details.iter().chain(&changes).map(|line| plain(line)).collect();
        details.extend(few(changes));
        Shape {
            title: format!("{} more of {label}", blocks.len() - 1),
            details,
            results: few(results
                .iter()
                .map(|&it| format!("→ {}", declared_type(graph, it)))
                .collect()),
            tooltip,
            family: Family::Folded,
            ..Shape::default()
        }
    }

    /// The attributes and constants that aren't the same in every block, with their later values.
    fn changes(&self, blocks: &[&[OpId]], is_wired: &dyn Fn(TensorId) -> bool) -> Vec<String> {
        let settings = |op| {
            let attributes =
                attributes(self.graph, op).map(|(name, value)| (name.to_owned(), value));
            Vec::from_iter(attributes.chain(self.operands(op, is_wired)))
        };
        let mut changes = Vec::new();
        for offset in 0..blocks[0].len() {
            let all = Vec::from_iter(blocks.iter().map(|block| settings(block[offset])));
            let mut names = Vec::from_iter(all.iter().flatten().map(|(name, _)| name));
            names.sort();
            names.dedup();
            for name in names {
                let value = |settings: &Vec<(String, String)>| {
                    let found = settings.iter().find(|(other, _)| other == name);
                    found.map_or("default".to_owned(), |(_, value)| value.clone())
                };
                let mut values = Vec::from_iter(all.iter().map(value));
                if values.iter().any(|value| *value != values[0]) {
                    values.remove(0);
                    values.dedup();
                    let operator = operator_name(self.graph, blocks[0][offset]);
                    let subject = format!("{operator} {name}");
                    let values = match &values[..] {
                        [first, _, _, .., last] => format!("{first} … {last}"),
                        _ => join(values),
                    };
                    changes.push(format!("{}: {values}", subject.trim_end()));
                }
            }
        }
        changes
    }

    /// The name and the description of each operand that no wire brings.
    fn operands(
        &self,
        op: OpId,
        is_wired: &dyn Fn(TensorId) -> bool,
    ) -> impl Iterator<Item = (String, String)> {
        let (graph, operator) = (self.graph, operator_name(self.graph, op));
        let names = OPERANDS.iter().find(|(operators, _)| lists(operators, operator));
        let is_from_onnx = graph.get::<Recipe>(op).is_some_and(|recipe| recipe.dialect().is_some());
        let operands = graph.inputs(op).iter().enumerate();
        operands.filter_map(move |(position, tensor)| {
            let tensor = tensor.filter(|&tensor| !is_wired(tensor))?;
            // An older opset has this one as an attribute, and it is shown there.
            if is_from_onnx && index_in_file(graph, tensor).is_none() {
                return None;
            }
            let value = self.operand(tensor);
            let sign = SIGNS.iter().find(|(name, _)| *name == operator);
            let name = names.and_then(|(_, names)| names.split(' ').nth(position.checked_sub(1)?));
            Some(match (sign, name, position) {
                (Some((_, sign)), _, 0) => (String::new(), format!("{value} {sign} x")),
                (Some((_, sign)), ..) => (String::new(), format!("x {sign} {value}")),
                (None, Some(name), _) => (name.to_owned(), value),
                (None, None, 0) if names.is_some() => ("data".to_owned(), value),
                (None, None, _) => (format!("#{position}"), value),
            })
        })
    }

    fn operand(&self, tensor: TensorId) -> String {
        let (graph, ty) = (self.graph, declared_type(self.graph, tensor));
        match (graph.get::<Constant>(tensor), graph.uses(tensor).producer()) {
            (Some(constant), _) => small_value(constant).unwrap_or(ty),
            _ if self.dependences.is_some_and(|it| it.of_tensor(tensor) == Dependence::Sizes) => {
                "(from sizes)".into()
            }
            (None, Some(op)) => format!("{ty} ({})", operator_name(graph, op)),
            (None, None) => ty,
        }
    }
}

fn small_value(constant: &Constant) -> Option<String> {
    let count: usize = constant.shape().iter().product();
    let is_list = constant.shape().len() == 1 || count == 1;
    let is_readable = constant.dtype().bits() >= 16 || !constant.dtype().is_float();
    // Floats take more room, and more than a few of them are weights.
    let most = if constant.dtype().is_float() { MAX_VALUES / 2 } else { MAX_VALUES };
    if constant.is_deferred() || !is_list || !is_readable || count > most {
        return None;
    }
    let value = constant.value().ok()?;
    let values = join(elements(value.view()).map(number));
    Some(if constant.shape().is_empty() { values } else { format!("[{values}]") })
}

/// Exporters write the extremes of `i64` for "to the end".
fn number(value: Scalar<'_>) -> String {
    match value {
        Scalar::Integer(value) if value == i64::MAX.into() => "max".into(),
        Scalar::Integer(value) if value <= (-i64::MAX).into() => "min".into(),
        _ => value.to_string(),
    }
}

/// The attributes that say something, each with its value as text.
fn attributes(graph: &Graph, op: OpId) -> impl Iterator<Item = (&str, String)> {
    let all = graph.get::<Recipe>(op).into_iter().flat_map(|recipe| recipe.attributes().iter());
    let operator = graph.type_name(op);
    let telling = all.filter(move |(name, value)| !goes_without_saying(operator, name, value));
    telling.filter_map(|(name, value)| Some((name, attribute(name, value)?)))
}

/// Whether an attribute has its usual default, or repeats what the weights' shape shows.
fn goes_without_saying(operator: &str, name: &str, value: &Attribute) -> bool {
    const ZERO: &str = "transA transB ceil_mode allowzero training_mode storage_order layout \
        count_include_pad noop_with_empty_axes select_last_index input_forget exclude_outside \
        block_size batch_dims antialias";
    match (name, value) {
        ("kernel_shape", _) => operator.contains("Conv"),
        ("momentum", _) => true,
        ("strides" | "dilations", Attribute::Ints(steps)) => steps.iter().all(|&step| step == 1),
        ("pads" | "output_padding", Attribute::Ints(pads)) => pads.iter().all(|&pad| pad == 0),
        ("group" | "keepdims" | "stash_type" | "saturate" | "spatial", Attribute::Int(1)) => true,
        ("alpha" | "beta", Attribute::Float(1.0)) => operator == "Gemm",
        ("auto_pad", Attribute::Text(text)) => text == "NOTSET",
        ("direction", Attribute::Text(text)) => text == "forward",
        ("cubic_coeff_a", Attribute::Float(-0.75))
        | ("extrapolation_value", Attribute::Float(0.0)) => true,
        (_, Attribute::Int(0)) => lists(ZERO, name),
        _ => false,
    }
}

fn attribute(name: &str, value: &Attribute) -> Option<String> {
    fn list<T>(items: &[T], shown: impl Fn(&T) -> String) -> String {
        match items.len() {
            ..=MAX_VALUES => format!("[{}]", join(items.iter().map(shown))),
            count => format!("({})", counted(count, "value")),
        }
    }
    let integer = |&value: &i64| number(Scalar::Integer(value.into()));
    let float = |&value: &f32| number(Scalar::Single(value));
    Some(match value {
        &Attribute::Int(code) if matches!(name, "to" | "dtype" | "output_dtype") => {
            DType::from_code(code).map_or(code.to_string(), |dtype| dtype.to_string())
        }
        Attribute::Int(value) => integer(value),
        Attribute::Float(value) => float(value),
        Attribute::Text(text) => text.clone(),
        Attribute::Ints(values) => list(values, integer),
        Attribute::Floats(values) => list(values, float),
        Attribute::Texts(texts) => list(texts, String::clone),
        Attribute::Tensor(tensor) => match tensor.shape().iter().product::<usize>() {
            1 => join(elements(tensor.view()).map(number)),
            _ => crate::elements::type_text(tensor.view()),
        },
        _ => return None,
    })
}

fn node_name(graph: &Graph, op: OpId) -> &str {
    graph.get::<Origin>(op).and_then(|origin| origin.first()).map_or("", |node| &node.name)
}

pub fn tensor_name(graph: &Graph, tensor: TensorId) -> &str {
    graph.names(tensor).first().map_or("", |name| name)
}

/// Puts details that are short on one line.
fn wrapped(details: Vec<String>) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for detail in details {
        match lines.last_mut().filter(|line| line.len() + detail.len() + 2 <= WRAP) {
            Some(line) => *line += &format!("; {detail}"),
            None => lines.push(detail),
        }
    }
    lines
}

/// Cuts a list of lines, and each line, to what a box has room for.
fn few(mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > MAX_LINES {
        let more = format!("… and {} more", lines.len() - (MAX_LINES - 1));
        lines.splice(MAX_LINES - 1.., [more]);
    }
    lines.iter().map(|line| short(line)).collect()
}

/// Text that neither a terminal nor a reader of XML will act on or refuse.
pub fn plain(text: &str) -> String {
    Escaped(text).to_string().replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

pub fn short(text: &str) -> String {
    elided(text, |count| MAX_CHARACTERS - 1..count)
}

/// The end of a name says more than its start, which is a path.
fn short_name(name: &str) -> String {
    elided(name, |count| 0..count - (WRAP - 1))
}

/// Text that is too long has `cut`, given its length, choose the characters to leave out.
fn elided(text: &str, cut: fn(usize) -> Range<usize>) -> String {
    let mut characters = Vec::from_iter(plain(text).chars());
    if characters.len() > MAX_CHARACTERS {
        characters.splice(cut(characters.len()), ['…']);
    }
    characters.into_iter().collect()
}
