//! The fused LSTM, with its peepholes, projection, coupled gates, normalisation and clipping.

use nervure_graph::TensorId;
use nervure_tensor::{DType, Result, ensure};

use super::recurrent::{LayerState, ensure_no_second_input, merged, recur};
use super::{Results, integer_lstm};
use crate::translator::{Call, Operand, Translator, emit};

/// What LiteRT adds to a gate's variance.
const EPSILON: f32 = 1e-8;

/// One direction's operands.
pub struct Layer<'a, 'b> {
    /// The input, forget, cell and output gates. Coupled gates have no input gate.
    pub gates: Vec<Gate<'a, 'b>>,
    pub projection: Option<&'b Operand<'a>>,
    projection_bias: Option<&'b Operand<'a>>,
    /// The hidden state and the cell state.
    pub memories: [LayerState<'a, 'b>; 2],
    pub is_backward: bool,
}

pub struct Gate<'a, 'b> {
    pub weights: &'b Operand<'a>,
    pub recurrent: &'b Operand<'a>,
    pub bias: &'b Operand<'a>,
    pub peephole: Option<&'b Operand<'a>>,
    pub norm: Option<&'b Operand<'a>>,
}

/// Where a direction's operands start among the operator's inputs.
struct Positions {
    weights: usize,
    states: usize,
    norms: Option<usize>,
}

pub fn one_way<'a>(t: &mut Translator<'a>, call: &Call<'a>) -> Results {
    let kernel = call.text("kernel_type").unwrap_or("FULL");
    ensure!(kernel == "FULL", Unsupported, "with the kernel {kernel}");
    let is_diagonal = call.flag("diagonal_recurrent_tensors");
    ensure!(!is_diagonal, Unsupported, "with diagonal recurrent weights");
    let layer = Layer::new(t, call, Positions { weights: 1, states: 18, norms: Some(20) }, false)?;
    Ok(vec![match call.input(0)?.dtype {
        DType::I8 => integer_lstm::run(t, call, &layer)?,
        _ => layer.run(t, call)?,
    }])
}

pub fn both_ways<'a>(t: &mut Translator<'a>, call: &Call<'a>) -> Results {
    ensure_no_second_input(call, 39)?;
    let mut both = Vec::new();
    for (weights, states, is_backward) in [(1, 35, false), (18, 37, true)] {
        let layer = Layer::new(t, call, Positions { weights, states, norms: None }, is_backward)?;
        both.push(layer.run(t, call)?);
    }
    merged(t, call, both)
}

impl<'a, 'b> Layer<'a, 'b> {
    fn new(
        t: &mut Translator<'a>,
        call: &'b Call<'a>,
        at: Positions,
        is_backward: bool,
    ) -> Result<Self> {
        // Old files give an empty tensor for one that they leave out.
        let optional = |position| call.optional(position).filter(|input| input.size(0) != Some(0));
        let gate = |number: usize| {
            let peephole = [Some(8), Some(9), None, Some(10)][number];
            Ok(Gate {
                weights: call.input(at.weights + number)?.of_rank(2)?,
                recurrent: call.input(at.weights + 4 + number)?.of_rank(2)?,
                peephole: peephole.and_then(|offset| optional(at.weights + offset)),
                bias: call.input(at.weights + 11 + number)?.of_rank(1)?,
                norm: at.norms.and_then(|first| optional(first + number)),
            })
        };
        let gates: Vec<_> =
            (optional(at.weights).map_or(1, |_| 0)..4).map(gate).collect::<Result<_>>()?;
        let (cells, outputs) =
            (gates[0].recurrent.likely_size(0)?, gates[0].recurrent.likely_size(1)?);
        for operand in gates.iter().flat_map(|gate| [gate.weights, gate.recurrent, gate.bias]) {
            ensure!(operand.likely_size(0)? == cells, InvalidModel, "its gates differ in size");
        }
        let memories = [
            LayerState::open(t, call.input(at.states)?, outputs)?,
            LayerState::open(t, call.input(at.states + 1)?, cells)?,
        ];
        let projection = optional(at.weights + 15);
        let projection_bias = projection.and(optional(at.weights + 16));
        Ok(Self { gates, projection, projection_bias, memories, is_backward })
    }

    /// Concatenates one operand of every gate, each as `read` gives it.
    pub fn stacked(
        &self,
        t: &mut Translator<'a>,
        mut read: impl FnMut(&mut Translator<'a>, &Gate<'a, 'b>) -> Result<TensorId>,
    ) -> Result<TensorId> {
        let parts = self.gates.iter().map(|gate| read(t, gate)).collect::<Result<_>>()?;
        t.concat(parts, 0)
    }

    fn run(&self, t: &mut Translator<'a>, call: &Call<'a>) -> Result<TensorId> {
        let x = call.input(0)?;
        ensure!(x.dtype == DType::F32, Unsupported, "on {}", x.dtype);
        let real = |t: &mut Translator<'a>, operand: Option<&Operand<'a>>| {
            operand.map(|operand| t.weights(operand, x)).transpose()
        };
        let weights = self.stacked(t, |t, gate| t.weights(gate.weights, x))?;
        let mut projected = emit!(t, "MatMul", [x, emit!(t, "Transpose", [weights])]);
        let is_normalised = self.gates.iter().any(|gate| gate.norm.is_some());
        if !is_normalised {
            projected =
                emit!(t, "Add", [projected, self.stacked(t, |t, gate| t.weights(gate.bias, x))?]);
        }
        let (recurrent, mut extras) =
            (self.stacked(t, |t, gate| t.weights(gate.recurrent, x))?, Vec::new());
        for Gate { peephole, norm, bias, .. } in &self.gates {
            let is_alike = norm.is_some() == is_normalised;
            ensure!(is_alike, InvalidModel, "only some gates are normalised");
            extras.push([real(t, *peephole)?, real(t, *norm)?, real(t, Some(bias))?]);
        }
        let (projection, projection_bias) =
            (real(t, self.projection)?, real(t, self.projection_bias)?);

        let step = |t: &mut Translator<'a>, projected: TensorId, states: &[TensorId]| {
            let fed_back = emit!(t, "Gemm", [states[0], recurrent], transB = true);
            let sums = emit!(t, "Add", [projected, fed_back]);
            let (sums, output) = (t.split(sums, 1, extras.len())?, extras.len() - 1);
            let gate = |t: &mut Translator<'a>, number: usize, cell: TensorId| -> Result<_> {
                let (mut sum, [peephole, norm, bias]) = (sums[number], extras[number]);
                if peephole.is_some() {
                    sum = emit!(t, "Add", [sum, emit!(t, "Mul", [cell, peephole])]);
                }
                if norm.is_some() {
                    sum = emit!(t, "LayerNormalization", [sum, norm, bias], epsilon = EPSILON);
                }
                if number == output - 1 {
                    t.activated(sum, call.activation(), DType::F32)
                } else {
                    Ok(emit!(t, "Sigmoid", [sum]))
                }
            };
            let (forget, new) = (gate(t, output - 2, states[1])?, gate(t, output - 1, states[1])?);
            let admit =
                if output == 3 { gate(t, 0, states[1])? } else { emit!(t, "Sub", [1.0, forget]) };
            let old = emit!(t, "Mul", [forget, states[1]]);
            let cell = emit!(t, "Add", [old, emit!(t, "Mul", [admit, new])]);
            let cell = clipped(t, cell, call.float("cell_clip"))?;
            let squashed = t.activated(cell, call.activation(), DType::F32)?;
            let mut hidden = emit!(t, "Mul", [gate(t, output, cell)?, squashed]);
            if projection.is_some() {
                hidden = emit!(t, "Gemm", [hidden, projection, projection_bias], transB = true);
                hidden = clipped(t, hidden, call.float("proj_clip"))?;
            }
            Ok(vec![hidden, cell])
        };
        recur(t, call, projected, DType::F32, &self.memories, self.is_backward, &step)
    }
}

fn clipped(t: &mut Translator<'_>, x: TensorId, bound: f32) -> Result<TensorId> {
    Ok(if bound > 0.0 { emit!(t, "Clip", [x, -bound, bound]) } else { x })
}
