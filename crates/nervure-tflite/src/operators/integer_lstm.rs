//! The int8 LSTM, whose gates and cell have 16 bits.
//!
//! Each step feeds its rounding errors to the next, so float arithmetic would soon be several
//! quantisation steps away from LiteRT. This rounds wherever LiteRT does, and in the same way, in
//! `i64`.

use nervure_graph::{Quantisation, TensorId};
use nervure_tensor::{DType, Result, ensure, error};

use super::fixed_point::{Function, Multiplier, table};
use super::lstm::{Gate, Layer};
use super::recurrent::recur;
use crate::translator::{Call, Operand, Translator, emit, scalar};

/// The integer bits of a gate's sum, which has 12 fractional bits.
const SUM_BITS: u32 = 3;

/// A tensor's one scale and zero point.
fn scale_and_zero(qparams: Option<&Quantisation>) -> Result<(f32, i64)> {
    match qparams.map(|qparams| (&*qparams.scales, &*qparams.zero_points)) {
        Some((&[scale], &[zero @ -128..128])) => Ok((scale, zero)),
        _ => Err(error!(Unsupported, "on i8, without one scale for each operand")),
    }
}

/// One matmul for all the gates: its stacked weights, and each column's requantisation.
struct GateMatMul {
    weights: TensorId,
    zero: TensorId,
    multipliers: [TensorId; 2],
}

impl GateMatMul {
    fn new<'a, 'b>(
        t: &mut Translator<'a>,
        layer: &Layer<'a, 'b>,
        input: &Operand<'_>,
        weights: fn(&Gate<'a, 'b>) -> &'b Operand<'a>,
    ) -> Result<Self> {
        let (scale, zero) = scale_and_zero(input.qparams.as_ref())?;
        let mut factors = [Vec::new(), Vec::new()];
        for matrix in layer.gates.iter().map(weights) {
            let (gate_scale, gate_zero) = scale_and_zero(matrix.qparams.as_ref())?;
            let is_symmetric = (matrix.dtype, gate_zero) == (DType::I8, 0);
            ensure!(is_symmetric, Unsupported, "with weights that aren't symmetric");
            let Multiplier { mantissa, divisor } = Multiplier::new(gate_scale * scale * 4096.0)?;
            for (list, factor) in factors.iter_mut().zip([mantissa, divisor]) {
                list.push(emit!(t, "Expand", [factor, [matrix.likely_size(0)?]]));
            }
        }
        let [mantissas, divisors] = factors.map(|parts| t.concat(parts, 0));
        let weights =
            emit!(t, "Transpose", [layer.stacked(t, |_, gate| Ok(weights(gate).tensor))?]);
        Ok(Self {
            weights,
            zero: t.constant(scalar(DType::I8, zero as f64)?),
            multipliers: [mantissas?, divisors?],
        })
    }

    fn of(&self, t: &mut Translator<'_>, x: TensorId, bias: Option<TensorId>) -> Result<TensorId> {
        let sums = emit!(t, "MatMulInteger", [x, self.weights, self.zero]);
        let mut sums = t.cast(sums, DType::I32, DType::I64)?;
        if bias.is_some() {
            sums = emit!(t, "Add", [sums, bias]);
        }
        scaled(t, sums, self.multipliers)
    }
}

/// Divides, and rounds halves away from zero.
fn divided(t: &mut Translator<'_>, x: TensorId, divisor: TensorId) -> Result<TensorId> {
    let half = emit!(t, "Mul", [emit!(t, "Sign", [x]), emit!(t, "Div", [divisor, 2i64])]);
    Ok(emit!(t, "Div", [emit!(t, "Add", [x, half]), divisor]))
}

/// Applies a [`Multiplier`]. Its first rounding takes halves upward.
fn scaled(
    t: &mut Translator<'_>,
    x: TensorId,
    [mantissa, divisor]: [TensorId; 2],
) -> Result<TensorId> {
    let nudged = emit!(t, "Add", [emit!(t, "Mul", [x, mantissa]), 1i64 << 30]);
    let floored = emit!(t, "Sub", [nudged, emit!(t, "Mod", [nudged, 1i64 << 31])]);
    let high = emit!(t, "Div", [floored, 1i64 << 31]);
    divided(t, high, divisor)
}

fn saturated(t: &mut Translator<'_>, x: TensorId) -> Result<TensorId> {
    Ok(emit!(t, "Clip", [x, i64::from(i16::MIN), i64::from(i16::MAX)]))
}

fn looked_up(t: &mut Translator<'_>, table: TensorId, x: TensorId) -> Result<TensorId> {
    let found = emit!(t, "Gather", [table, x]);
    t.cast(found, DType::I16, DType::I64)
}

pub fn run<'a>(t: &mut Translator<'a>, call: &Call<'a>, layer: &Layer<'a, '_>) -> Result<TensorId> {
    let is_plain = layer.gates.iter().all(|gate| gate.peephole.or(gate.norm).is_none());
    let is_plain = is_plain && layer.projection.is_none() && call.activation() == "TANH";
    ensure!(is_plain, Unsupported, "on i8, with peepholes, projection, normalisation or no tanh");
    let (&[.., last], 5) = (&call.listed.intermediates[..], call.listed.intermediates.len()) else {
        return Err(error!(Unsupported, "on i8, with gates of 8 bits"));
    };
    let (x, [hidden, cell]) =
        (call.input(0)?, layer.memories.each_ref().map(|state| state.operand));
    ensure!(
        (hidden.dtype, cell.dtype) == (DType::I8, DType::I16),
        InvalidModel,
        "its states must be i8 and i16"
    );
    let (cell_scale, _) = scale_and_zero(cell.qparams.as_ref())?;
    let cell_bits = 15.0 + libm::roundf(libm::log2f(cell_scale));
    ensure!(
        (0.0..=6.0).contains(&cell_bits),
        Unsupported,
        "with a cell whose scale is {cell_scale}"
    );
    let (hidden_scale, hidden_zero) = scale_and_zero(call.tensors[last].quantisation.as_ref())?;
    let to_hidden = Multiplier::new(1.0 / hidden_scale / (1 << 30) as f32)?;
    let clip = call.float("cell_clip") / cell_scale;
    let [least, most] = match clip as i16 {
        bound @ 1.. => [-bound, bound],
        _ => [i16::MIN, i16::MAX],
    };

    let bias = layer.stacked(t, |t, gate| t.as_i64(gate.bias))?;
    let projected =
        GateMatMul::new(t, layer, x, |gate| gate.weights)?.of(t, x.tensor, Some(bias))?;
    let (projected, recurrent) =
        (saturated(t, projected)?, GateMatMul::new(t, layer, hidden, |gate| gate.recurrent)?);
    let functions = [
        (Function::Sigmoid, SUM_BITS),
        (Function::Tanh, SUM_BITS),
        (Function::Tanh, cell_bits as u32),
    ];
    let [sigmoid, tanh, cell_tanh] =
        functions.map(|(function, bits)| t.constant(table(function, bits)));
    let factors = [1 << 15, 1 << (15 + cell_bits as u32), to_hidden.mantissa, to_hidden.divisor];
    let [unit, to_cell, mantissa, divisor] =
        factors.map(|factor: i64| t.constant(nervure_tensor::Tensor::scalar(factor)));

    recur(t, call, projected, DType::I64, &layer.memories, false, &|t, projected, states| {
        let sums = emit!(t, "Add", [projected, recurrent.of(t, states[0], None)?]);
        let sums = saturated(t, sums)?;
        let (sums, output) = (t.split(sums, 1, layer.gates.len())?, layer.gates.len() - 1);
        let (forget, new) =
            (looked_up(t, sigmoid, sums[output - 2])?, looked_up(t, tanh, sums[output - 1])?);
        let admit = match output {
            3 => looked_up(t, sigmoid, sums[0])?,
            _ => emit!(t, "Sub", [i64::from(i16::MAX), forget]),
        };
        let old = emit!(t, "Mul", [forget, t.cast(states[1], DType::I16, DType::I64)?]);
        let new = emit!(t, "Mul", [admit, new]);
        let cell = emit!(t, "Add", [divided(t, old, unit)?, divided(t, new, to_cell)?]);
        let cell = emit!(t, "Clip", [cell, i64::from(least), i64::from(most)]);
        let gated =
            emit!(t, "Mul", [looked_up(t, sigmoid, sums[output])?, looked_up(t, cell_tanh, cell)?]);
        let hidden = emit!(t, "Add", [scaled(t, gated, [mantissa, divisor])?, hidden_zero]);
        let hidden = emit!(t, "Clip", [hidden, i64::from(i8::MIN), i64::from(i8::MAX)]);
        Ok(vec![t.cast(hidden, DType::I64, DType::I8)?, t.cast(cell, DType::I64, DType::I16)?])
    })
}
