//! Comparing a model's tensors with a trainer's arrays, or with another model's.

mod conversion;
mod difference;
mod report;

use std::collections::{HashMap, HashSet};

use nervure::graph::TensorId;
use nervure::{Port, Quantisation, Result, Tensor, TensorView};

use self::conversion::converted;
use self::difference::Values;
pub use self::difference::{Difference, Outlier};
use crate::elements::type_text;
use crate::names::suggestion;
use crate::probe::{Probe, Tap, Tensors, input_port};
use crate::text::counted;

/// A relative error jumps if it is this many times the largest that came before it.
const JUMP: f64 = 10.0;

/// Relative errors up to this are taken for rounding in `f32`, so a rise from 0 to them is no jump.
const ROUNDING: f64 = 1e-6;

/// How far each of a model's tensors is from a reference. It displays as a table.
///
/// A *tolerance* is the largest error allowed in a float, as a share of the largest magnitude in its
/// reference tensor. Other types must be equal. A TFLite model's quantised integers count as the real
/// numbers that they stand for, unless the reference is plain integers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// The tensors, in the order that the model computes them.
    pub tensors: Vec<ComparedTensor>,
    /// The names that one side has and the other lacks. Only arrays' keys, outputs and names that
    /// were asked for are listed.
    pub skipped: Vec<SkippedKey>,
    /// The tolerance that the tensors were judged by. With none, they are only measured.
    pub tolerance: Option<f64>,
}

/// One row of a [`Comparison`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ComparedTensor {
    /// Its name.
    pub name: String,
    /// The operator that computes it, unless it is an input or a constant.
    pub node: Option<nervure::NodeLabel>,
    /// Whether it is one of the model's outputs.
    pub is_output: bool,
    /// Its type and shape, such as `f32[1, 8]`.
    pub tensor_type: String,
    /// Those of the reference.
    pub reference_type: String,
    /// How far apart they are, unless their shapes or kinds of element don't allow comparing.
    pub difference: Option<Difference>,
    /// Whether its relative error is over 10⁻⁵, and over ten times that of every compared tensor that it
    /// is computed from. This is where to look for a cause.
    pub error_jumps: bool,
    /// Whether it depends on random draws, which another program would make differently.
    pub is_random: bool,
}

/// A name that a [`Comparison`] found no tensor for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SkippedKey {
    /// The name.
    pub key: String,
    /// The few tensors' names that are most like it, best first.
    pub nearest: Vec<String>,
}

impl ComparedTensor {
    /// Whether it can't be compared, or has an element past the tolerance.
    pub fn differs(&self) -> bool {
        self.difference.as_ref().is_none_or(|difference| difference.outliers > 0)
    }
}

impl Comparison {
    /// Runs a model, and compares each tensor that `expected` names with that array.
    ///
    /// A key that names no tensor is skipped. It is an error if that leaves nothing to compare.
    pub fn with_arrays(
        probe: &Probe,
        inputs: &[(&str, TensorView<'_>)],
        expected: &[(&str, TensorView<'_>)],
        tolerance: Option<f64>,
    ) -> Result<Self> {
        check_tolerance(tolerance)?;
        let (directory, mut skipped) = (probe.directory(), Vec::new());
        let (mut taps, mut references) = (Vec::new(), Vec::new());
        for &(key, tensor) in expected {
            let unnamed_output = || probe.output_taps().find(|tap| tap.name == key);
            if let Some(tap) = directory.get(key).or_else(unnamed_output) {
                taps.push(tap);
                references.push(Values { tensor, quantisation: None });
            } else {
                let nearest = directory.nearest(key, Some(tensor.shape()));
                skipped.push(SkippedKey { key: key.into(), nearest });
            }
        }
        match (&taps[..], &skipped[..]) {
            ([], []) => refuse!("there are no arrays to compare"),
            ([], [SkippedKey { key, nearest }, others @ ..]) => refuse!(
                "there is an array `{key}`, but the model has no such tensor{}: {}",
                match others.len() {
                    0 => String::new(),
                    count => format!(", and none for the {}", counted(count, "other array")),
                },
                suggestion(nearest)
            ),
            _ => {}
        }
        let values = probe.read(&taps, inputs)?;
        Ok(Self {
            tensors: rows(probe, &taps, &values, &references, tolerance),
            skipped,
            tolerance,
        })
    }

    /// Runs two models on the same inputs, and compares the tensors that they name alike. They may be
    /// one graph under two sets of options.
    ///
    /// Inputs go by `probe`'s names. If the two have no name in common among their inputs, or among
    /// their outputs, those are paired by position. An input is converted for a model that takes
    /// another type of float or of index, or that is quantised differently.
    pub fn with_model(
        probe: &Probe,
        reference: &Probe,
        inputs: &[(&str, TensorView<'_>)],
        tensors: &Tensors,
        tolerance: Option<f64>,
    ) -> Result<Self> {
        check_tolerance(tolerance)?;
        let Pairs { taps, reference_taps, skipped } = pair_up(probe, reference, tensors)?;
        let values = read_converted(probe, probe, &taps, inputs)?;
        let expected = read_converted(probe, reference, &reference_taps, inputs)
            .map_err(|error| error.context("in the reference"))?;
        let references = reference_taps.iter().zip(&expected);
        let references =
            Vec::from_iter(references.map(|(tap, value)| values_of(reference, tap, value)));
        Ok(Self {
            tensors: rows(probe, &taps, &values, &references, tolerance),
            skipped,
            tolerance,
        })
    }

    /// The first tensor that differs, if there is a tolerance.
    pub fn first_difference(&self) -> Option<&ComparedTensor> {
        self.tolerance.and_then(|_| self.tensors.iter().find(|tensor| tensor.differs()))
    }

    /// Fails if there is a [first difference](Self::first_difference), and says what that is.
    pub fn check(&self) -> Result<()> {
        let Some(tensor) = self.first_difference() else { return Ok(()) };
        let ComparedTensor { name, node, tensor_type, reference_type, difference, .. } = tensor;
        let source = node.as_ref().map_or(String::new(), |node| format!(", from {node},"));
        let fault = match difference {
            Some(Difference { first_outlier: Some(outlier), outliers, elements, .. }) => {
                let Outlier { index, found, expected } = outlier;
                let share = format!("{outliers} of {elements} elements differ");
                format!("at {index:?} it is {found}, not {expected} ({share})")
            }
            _ => format!("it is {tensor_type}, not {reference_type}"),
        };
        refuse!("tensor `{name}`{source} is the first that differs: {fault}")
    }
}

fn check_tolerance(tolerance: Option<f64>) -> Result<()> {
    match tolerance {
        Some(share) if share.is_nan() || share < 0.0 => {
            refuse!("a tolerance must be a number that isn't negative, not {share}")
        }
        _ => Ok(()),
    }
}

/// The tensors that two models have in common.
#[derive(Default)]
struct Pairs {
    taps: Vec<Tap>,
    reference_taps: Vec<Tap>,
    skipped: Vec<SkippedKey>,
}

fn pair_up(probe: &Probe, reference: &Probe, tensors: &Tensors) -> Result<Pairs> {
    let (directory, mut pairs) = (reference.directory(), Pairs::default());
    let reference_outputs = Vec::from_iter(reference.output_taps());
    let by_position = are_renamed(probe.model().outputs(), reference.model().outputs());
    for tap in probe.taps(tensors)? {
        let positional = tap.output.filter(|_| by_position).map(|at| reference_outputs[at].clone());
        let mut aliases = probe.graph().names(tap.tensor).iter();
        let by_name =
            || directory.get(&tap.name).or_else(|| aliases.find_map(|name| directory.get(name)));
        if let Some(partner) = positional.or_else(by_name) {
            pairs.taps.push(tap);
            pairs.reference_taps.push(partner);
        } else if tap.output.is_some() || *tensors != Tensors::All {
            let nearest = directory.nearest(&tap.name, None);
            pairs.skipped.push(SkippedKey { key: tap.name, nearest });
        }
    }
    if pairs.taps.is_empty() {
        refuse!(
            "the two models have no tensor's name in common, and differ in their number of outputs"
        );
    }
    let (directory, paired) =
        (probe.directory(), pairs.reference_taps.iter().map(|tap| tap.tensor));
    let paired = HashSet::<_>::from_iter(paired);
    for Tap { name, .. } in
        reference_outputs.into_iter().filter(|tap| !paired.contains(&tap.tensor))
    {
        if directory.get(&name).is_none() {
            pairs.skipped.push(SkippedKey { nearest: directory.nearest(&name, None), key: name });
        }
    }
    Ok(pairs)
}

/// Whether two lists of ports are of one length, and have no name in common.
fn are_renamed(ports: &[Port], others: &[Port]) -> bool {
    let names = HashSet::<_>::from_iter(ports.iter().flat_map(Port::names));
    ports.len() == others.len()
        && !others.iter().flat_map(Port::names).any(|name| names.contains(name))
}

/// Reads tensors of `target`, in a run on inputs that are meant for `probe`.
fn read_converted(
    probe: &Probe,
    target: &Probe,
    taps: &[Tap],
    inputs: &[(&str, TensorView<'_>)],
) -> Result<Vec<Tensor>> {
    let by_position = are_renamed(probe.model().inputs(), target.model().inputs());
    let convert = |&(name, value): &(&str, TensorView<'_>)| {
        let given = input_port(probe.model(), name)?;
        let positional = target.model().inputs().get(given.position()).filter(|_| by_position);
        let port = positional.map_or_else(|| input_port(target.model(), name), Ok)?;
        Ok((crate::facts::port_name(port), converted(value, given, port)?))
    };
    let inputs = inputs.iter().map(convert).collect::<Result<Vec<_>>>()?;
    target.read(taps, &Vec::from_iter(inputs.iter().map(|(name, value)| (&**name, value.view()))))
}

fn values_of<'a>(probe: &'a Probe, tap: &Tap, value: &'a Tensor) -> Values<'a> {
    let of_port = tap.output.and_then(|position| probe.model().outputs()[position].quantisation());
    let quantisation = of_port.or_else(|| probe.graph().get::<Quantisation>(tap.tensor));
    Values { tensor: value.view(), quantisation }
}

fn rows(
    probe: &Probe,
    taps: &[Tap],
    values: &[Tensor],
    references: &[Values<'_>],
    tolerance: Option<f64>,
) -> Vec<ComparedTensor> {
    let (graph, places) = (probe.graph(), probe.places());
    let row = |(tap, (value, reference)): (&Tap, (&Tensor, &Values<'_>))| {
        let row = ComparedTensor {
            name: tap.name.clone(),
            node: graph.uses(tap.tensor).producer().map(|op| graph.label(op)),
            is_output: tap.output.is_some(),
            tensor_type: type_text(value.view()),
            reference_type: type_text(reference.tensor),
            difference: Difference::between(values_of(probe, tap, value), *reference, tolerance),
            error_jumps: false,
            is_random: false,
        };
        (tap.tensor, row)
    };
    let mut rows = Vec::from_iter(taps.iter().zip(values.iter().zip(references)).map(row));
    rows.sort_by_key(|(tensor, _)| places.get(tensor));

    let error = |row: &ComparedTensor| row.difference.as_ref().map_or(0.0, |it| it.relative_error);
    let errors = rows.iter().map(|(tensor, row)| (*tensor, error(row))).collect();
    let upstream = upstream(probe, &errors);
    let marked = |(tensor, row): (TensorId, ComparedTensor)| {
        let Upstream { largest_error, is_random } =
            upstream.get(&tensor).copied().unwrap_or_default();
        let error_jumps = error(&row) > JUMP * largest_error.max(ROUNDING);
        ComparedTensor { error_jumps, is_random, ..row }
    };
    rows.into_iter().map(marked).collect()
}

/// What is known of all that a tensor is computed from.
#[derive(Clone, Copy, Default)]
struct Upstream {
    largest_error: f64,
    is_random: bool,
}

fn upstream(probe: &Probe, errors: &HashMap<TensorId, f64>) -> HashMap<TensorId, Upstream> {
    let graph = probe.graph();
    let mut all = HashMap::<_, Upstream>::new();
    for &op in probe.order() {
        let mut found = Upstream { largest_error: 0.0, is_random: graph.operator(op).is_random() };
        for input in graph.inputs(op).iter().flatten() {
            let earlier = all.get(input).copied().unwrap_or_default();
            let error = errors.get(input).copied().unwrap_or_default();
            found.largest_error = found.largest_error.max(earlier.largest_error).max(error);
            found.is_random |= earlier.is_random;
        }
        all.extend(graph.outputs(op).iter().flatten().map(|&output| (output, found)));
    }
    all
}
