//! Layers that keep state in variable tensors, and how they go through a sequence.
//!
//! The registry's recurrent layers can't clip a cell, project or normalise, so these are decomposed.

use nervure_graph::{Attributes, Dim, TensorId, TensorType};
use nervure_tensor::{DType, Result, bail, ensure, error};

use super::layers::project;
use super::{Family, Results, lstm};
use crate::translator::{Call, Operand, Size, Translator, emit};

pub const ALL: Family = &[
    ("BIDIRECTIONAL_SEQUENCE_LSTM", lstm::both_ways),
    ("BIDIRECTIONAL_SEQUENCE_RNN", plain_both_ways),
    ("LSTM", lstm::one_way),
    ("RNN", |t, call| Ok(vec![plain(t, call, 1, false)?])),
    ("SVDF", filter_bank),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", lstm::one_way),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", |t, call| Ok(vec![plain(t, call, 1, false)?])),
];

/// A longer sequence becomes a `Scan`, which keeps the graph small but can't be compiled to one plan.
const MAX_UNROLLED: i64 = 128;

/// A variable tensor as a matrix with a row for each sequence.
pub struct LayerState<'a, 'b> {
    pub operand: &'b Operand<'a>,
    pub rows: TensorId,
}

impl<'a, 'b> LayerState<'a, 'b> {
    pub fn open(t: &mut Translator<'a>, operand: &'b Operand<'a>, width: i64) -> Result<Self> {
        let is_matrix = operand.known_rank() == Some(2) && operand.size(1) == Some(width);
        let rows = if is_matrix {
            operand.tensor
        } else {
            emit!(t, "Reshape", [operand, vec![-1, width]])
        };
        Ok(Self { operand, rows })
    }

    fn close(&self, t: &mut Translator<'a>, rows: TensorId) -> Result<()> {
        let variable = self.operand.variable.as_ref();
        let variable =
            variable.ok_or_else(|| error!(InvalidModel, "its state isn't a variable"))?;
        let shape = Vec::from_iter(self.operand.stored.shape.iter().map(|&size| size as i64));
        let value = emit!(t, "Reshape", [rows, shape]);
        t.note_type(value, self.operand.stored.declared().to_type());
        t.assign(variable, value, self.operand.dtype)
    }
}

/// Computes the new states from one time step of the projected input, and the old states.
pub type Step<'a, 'b> = &'b dyn Fn(&mut Translator<'a>, TensorId, &[TensorId]) -> Results;

/// Runs `step` over each time step of `projected`, which is the layer's input times its input
/// weights, and updates the layer's variables. It returns the first state's value after each step.
pub fn recur<'a>(
    t: &mut Translator<'a>,
    call: &Call<'a>,
    projected: TensorId,
    dtype: DType,
    memories: &[LayerState<'a, '_>],
    is_backward: bool,
    step: Step<'a, '_>,
) -> Result<TensorId> {
    let (x, axis) = (call.input(0)?, i64::from(!call.flag("time_major")));
    let mut states = Vec::from_iter(memories.iter().map(|memory| memory.rows));
    let is_sequence = call.listed.type_name.contains("SEQUENCE");
    x.of_rank(if is_sequence { 3 } else { 2 })?;
    let history = match x.size(axis as usize) {
        _ if !is_sequence => {
            states = step(t, projected, &states)?;
            states[0]
        }
        Some(count @ 1..=MAX_UNROLLED) => {
            let mut steps = t.split(projected, axis, count as usize)?;
            for at in 0..steps.len() {
                let at = if is_backward { steps.len() - 1 - at } else { at };
                let input = emit!(t, "Squeeze", [steps[at], [axis]]);
                states = step(t, input, &states)?;
                steps[at] = emit!(t, "Unsqueeze", [states[0], [axis]]);
            }
            t.concat(steps, axis)?
        }
        _ => {
            let dtypes = memories.iter().map(|memory| memory.operand.dtype).chain([dtype]);
            let body = t.body(&Translator::carried(dtypes), |t, inputs| {
                let mut outputs = step(t, inputs[memories.len()], &inputs[..memories.len()])?;
                outputs.push(emit!(t, "Identity", [outputs[0]]));
                Ok(outputs)
            })?;
            let mut attributes = Attributes::new().with("num_scan_inputs", 1);
            for side in ["input", "output"] {
                attributes.insert(format!("scan_{side}_axes"), vec![axis]);
                attributes.insert(format!("scan_{side}_directions"), vec![i64::from(is_backward)]);
            }
            let inputs = states.into_iter().chain([projected]).map(Into::into).collect();
            states =
                t.control("Scan", attributes, inputs, vec![("body", body)], memories.len() + 1)?;
            let ty = TensorType::new(memories[0].operand.dtype, vec![Dim::Unknown; 3]);
            t.note_type(states[memories.len()], Some(ty));
            states[memories.len()]
        }
    };
    memories.iter().zip(states).try_for_each(|(memory, state)| memory.close(t, state))?;
    Ok(history)
}

/// The results of a bidirectional layer, concatenated if its options say so.
pub fn merged(t: &mut Translator<'_>, call: &Call<'_>, both: Vec<TensorId>) -> Results {
    if call.flag("merge_outputs") { Ok(vec![t.concat(both, -1)?]) } else { Ok(both) }
}

pub fn ensure_no_second_input(call: &Call<'_>, position: usize) -> Result<()> {
    let is_given = call.optional(position).is_some_and(|input| input.size(0) != Some(0));
    ensure!(!is_given, Unsupported, "with an auxiliary input");
    Ok(())
}

/// A layer with no gates, whose weights, recurrent weights, bias and state start at `first`.
fn plain<'a>(
    t: &mut Translator<'a>,
    call: &Call<'a>,
    first: usize,
    is_backward: bool,
) -> Result<TensorId> {
    let (x, weights, recurrent) = (call.input(0)?, call.input(first)?, call.input(first + 1)?);
    ensure!(x.dtype == DType::F32, Unsupported, "on {}", x.dtype);
    let bias = t.bias(call.optional(first + 2), x, weights)?;
    let projected = project(t, x.tensor, x.known_rank(), weights, x, bias)?;
    let memory = LayerState::open(t, call.input(first + 3)?, recurrent.likely_size(1)?)?;
    let recurrent = t.weights(recurrent, x)?;
    recur(t, call, projected, DType::F32, &[memory], is_backward, &|t, projected, states| {
        let sum =
            emit!(t, "Add", [projected, emit!(t, "Gemm", [states[0], recurrent], transB = true)]);
        Ok(vec![t.activated(sum, call.activation(), DType::F32)?])
    })
}

fn plain_both_ways<'a>(t: &mut Translator<'a>, call: &Call<'a>) -> Results {
    ensure_no_second_input(call, 9)?;
    let both = vec![plain(t, call, 1, false)?, plain(t, call, 5, true)?];
    merged(t, call, both)
}

/// Each filter takes one feature of the input, and weighs its last few values. A unit sums `rank` filters.
fn filter_bank<'a>(t: &mut Translator<'a>, call: &Call<'a>) -> Results {
    let (x, features, times) =
        (call.input(0)?.of_rank(2)?, call.input(1)?, call.input(2)?.of_rank(2)?);
    let (filters, length, rank) = (times.likely_size(0)?, times.likely_size(1)?, call.int("rank"));
    let (Some(0), Size::Known(width)) =
        (filters.checked_rem(rank), t.calculate("Mul", filters, length)?)
    else {
        bail!(InvalidModel, "a rank of {rank} doesn't divide {filters} filters")
    };
    let (memory, real) = (LayerState::open(t, call.input(4)?, width)?, t.real(x)?);
    let newest = project(t, real, Some(2), features, x, None)?;
    let newest = emit!(t, "Unsqueeze", [t.quantised(newest, memory.operand.stored)?, [2]]);
    let held = emit!(t, "Reshape", [memory.rows, vec![-1, filters, length]]);
    let older = emit!(t, "Slice", [held, [1], [length], [2]]);
    let held = Operand { tensor: t.concat(vec![older, newest], 2)?, ..memory.operand.clone() };
    memory.close(t, held.tensor)?;

    let terms = emit!(t, "Mul", [t.real(&held)?, t.weights(times, x)?]);
    let by_unit = emit!(t, "Reshape", [terms, vec![0, filters / rank, -1]]);
    let mut sums = emit!(t, "ReduceSum", [by_unit, [2]], keepdims = false);
    if let Some(bias) = t.bias(call.optional(3), &held, times)? {
        sums = emit!(t, "Add", [sums, bias]);
    }
    // LiteRT's integer kernel applies no activation.
    let name = if x.qparams.is_some() { "NONE" } else { call.activation() };
    let result = t.activated(sums, name, x.real_dtype())?;
    Ok(vec![t.quantised(result, call.output(0)?)?])
}
