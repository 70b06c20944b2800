//! Operators that work element by element.

use std::f64::consts::PI;

use nervure_graph::{Attributes, TensorId};
use nervure_tensor::{DType, Result, Tensor, bail, ensure};

use super::{Family, Results};
use crate::translator::{Call, Translator, emit, scalar};

pub const ALL: Family = &[
    ("ABS", |t, call| plain::<1>(t, call, "Abs")),
    ("ADD", |t, call| plain::<2>(t, call, "Add")),
    ("ADD_N", add_all),
    ("ATAN2", atan2),
    ("BITWISE_XOR", |t, call| plain::<2>(t, call, "BitwiseXor")),
    ("CAST", cast),
    ("CEIL", |t, call| plain::<1>(t, call, "Ceil")),
    ("COS", |t, call| plain::<1>(t, call, "Cos")),
    // Sparse weights are expanded as they are read.
    ("DENSIFY", |_, call| Ok(vec![call.input(0)?.tensor])),
    ("DEQUANTIZE", dequantize),
    ("DIV", |t, call| plain::<2>(t, call, "Div")),
    ("ELU", |t, call| plain::<1>(t, call, "Elu")),
    ("EQUAL", |t, call| plain::<2>(t, call, "Equal")),
    ("EXP", |t, call| plain::<1>(t, call, "Exp")),
    ("FAKE_QUANT", fake_quant),
    ("FLOOR", |t, call| plain::<1>(t, call, "Floor")),
    ("FLOOR_DIV", floor_div),
    ("FLOOR_MOD", floor_mod),
    ("GELU", gelu),
    ("GREATER", |t, call| plain::<2>(t, call, "Greater")),
    ("GREATER_EQUAL", |t, call| plain::<2>(t, call, "GreaterOrEqual")),
    ("HARD_SWISH", |t, call| plain::<1>(t, call, "HardSwish")),
    ("LEAKY_RELU", |t, call| {
        real(t, call, |t, [x]| Ok(emit!(t, "LeakyRelu", [x], alpha = call.float("alpha"))))
    }),
    ("LESS", |t, call| plain::<2>(t, call, "Less")),
    ("LESS_EQUAL", |t, call| plain::<2>(t, call, "LessOrEqual")),
    ("LOG", |t, call| plain::<1>(t, call, "Log")),
    ("LOGICAL_AND", |t, call| plain::<2>(t, call, "And")),
    ("LOGICAL_NOT", |t, call| plain::<1>(t, call, "Not")),
    ("LOGICAL_OR", |t, call| plain::<2>(t, call, "Or")),
    ("LOGISTIC", |t, call| plain::<1>(t, call, "Sigmoid")),
    ("MAXIMUM", |t, call| plain::<2>(t, &call.with_output_qparams()?, "Max")),
    ("MINIMUM", |t, call| plain::<2>(t, &call.with_output_qparams()?, "Min")),
    ("MUL", |t, call| plain::<2>(t, call, "Mul")),
    ("NEG", |t, call| plain::<1>(t, call, "Neg")),
    ("NOT_EQUAL", |t, call| {
        real(t, call, |t, [a, b]| Ok(emit!(t, "Not", [emit!(t, "Equal", [a, b])])))
    }),
    ("POW", |t, call| plain::<2>(t, call, "Pow")),
    ("PRELU", |t, call| plain::<2>(t, call, "PRelu")),
    ("QUANTIZE", quantize),
    ("RELU", activation),
    ("RELU6", activation),
    ("RELU_0_TO_1", activation),
    ("RELU_N1_TO_1", activation),
    ("ROUND", |t, call| plain::<1>(t, call, "Round")),
    ("RSQRT", |t, call| {
        real(t, call, |t, [x]| Ok(emit!(t, "Reciprocal", [emit!(t, "Sqrt", [x])])))
    }),
    ("SELECT", select),
    ("SELECT_V2", select),
    ("SIGN", |t, call| plain::<1>(t, call, "Sign")),
    ("SIN", |t, call| plain::<1>(t, call, "Sin")),
    ("SQRT", |t, call| plain::<1>(t, call, "Sqrt")),
    ("SQUARE", |t, call| real(t, call, |t, [x]| Ok(emit!(t, "Mul", [x, x])))),
    ("SQUARED_DIFFERENCE", squared_difference),
    ("SUB", |t, call| plain::<2>(t, call, "Sub")),
    ("TANH", activation),
];

/// An operator that is a function of the real values of its `N` inputs.
pub fn real<const N: usize>(
    t: &mut Translator<'_>,
    call: &Call<'_>,
    function: impl FnOnce(&mut Translator<'_>, [TensorId; N]) -> Result<TensorId>,
) -> Results {
    let operands = call.exactly::<N>()?;
    let mut values = operands.map(|operand| operand.tensor);
    for (value, operand) in values.iter_mut().zip(operands) {
        *value = t.real(operand)?;
    }
    let result = function(t, values)?;
    t.finish(call, result)
}

/// An operator that maps directly to the registry's operator `key`.
pub fn plain<const N: usize>(t: &mut Translator<'_>, call: &Call<'_>, key: &str) -> Results {
    real::<N>(t, call, |t, values| Ok(t.operator(key, Attributes::new(), values, 1)?[0]))
}

fn activation(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    real(t, call, |t, [x]| t.activated(x, &call.listed.type_name, call.input(0)?.real_dtype()))
}

fn add_all(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let mut sum = t.real(call.input(0)?)?;
    for &term in &call.all()?[1..] {
        sum = emit!(t, "Add", [sum, t.real(term)?]);
    }
    t.finish(call, sum)
}

fn atan2(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    real(t, call, |t, [y, x]| {
        let dtype = call.input(0)?.real_dtype();
        let (zero, ahead, back) = (scalar(dtype, 0.0)?, scalar(dtype, PI)?, scalar(dtype, -PI)?);
        // The reciprocal tells -0 from 0.
        let mut is_negative = |value: TensorId| -> Result<_> {
            let least = emit!(t, "Min", [value, emit!(t, "Reciprocal", [value])]);
            Ok(emit!(t, "Less", [least, zero.clone()]))
        };
        let (is_below, is_left) = (is_negative(y)?, is_negative(x)?);
        let slope = emit!(t, "Where", [emit!(t, "Equal", [y, zero]), y, emit!(t, "Div", [y, x])]);
        let angle = emit!(t, "Atan", [slope]);
        let shifted = emit!(t, "Add", [angle, emit!(t, "Where", [is_below, back, ahead])]);
        Ok(emit!(t, "Where", [is_left, shifted, angle]))
    })
}

fn cast(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [x] = call.exactly()?;
    Ok(vec![t.cast(x.tensor, x.dtype, call.output_dtype(0)?)?])
}

/// This is the only operator that uses the scale of an `i32`, whose values need `f64` to be exact.
fn quantize(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let ([x], result) = (call.exactly()?, call.output(0)?);
    let (dtype, from, to) = (call.output_dtype(0)?, &x.stored.quantisation, &result.quantisation);
    ensure!(to.is_some(), InvalidModel, "its result has no scale");
    ensure!(from.is_some() || x.dtype.is_float(), InvalidModel, "its input has no scale");
    let both = from.as_ref().zip(to.as_ref());
    let Some((from, to)) = both.filter(|_| [x.dtype, dtype].contains(&DType::I32)) else {
        return real(t, call, |_, [x]| Ok(x));
    };
    let (&[from_scale], &[to_scale]) = (&*from.scales, &*to.scales) else {
        bail!(Unsupported, "on i32 with a scale for each channel")
    };
    ensure!(to_scale > 0.0, InvalidModel, "its result has a scale of 0");
    let number = |value: f64| Tensor::scalar(value);
    let values = t.cast(x.tensor, x.dtype, DType::F64)?;
    let steps = emit!(t, "Sub", [values, number(from.zero_points[0] as f64)]);
    let steps = emit!(t, "Mul", [steps, number(f64::from(from_scale) / f64::from(to_scale))]);
    let values = emit!(t, "Add", [emit!(t, "Round", [steps]), number(to.zero_points[0] as f64)]);
    Ok(vec![saturated(t, values, dtype)?])
}

/// Casts `f64` to an integer type, saturating at the ends of its range.
fn saturated(t: &mut Translator<'_>, values: TensorId, to: DType) -> Result<TensorId> {
    let count = (1u128 << to.bits()) as f64;
    let is_signed = matches!(to, DType::I8 | DType::I16 | DType::I32 | DType::I64);
    let least = if is_signed { -count / 2.0 } else { 0.0 };
    let raised = emit!(t, "Max", [values, Tensor::scalar(least)]);
    let lowered = emit!(t, "Min", [raised, Tensor::scalar(least + count - 1.0)]);
    t.cast(lowered, DType::F64, to)
}

fn dequantize(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [x] = call.exactly()?;
    ensure!(x.real_dtype().is_float(), InvalidModel, "its input has no scale");
    let real = t.real(x)?;
    Ok(vec![t.cast(real, x.real_dtype(), call.output_dtype(0)?)?])
}

/// Rounds to evenly spaced levels, whose range is nudged so that zero is one of them.
fn fake_quant(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let (bits, least, most) = (call.int("num_bits"), call.float("min"), call.float("max"));
    ensure!((2..=16).contains(&bits) && least < most, InvalidModel, "it has no levels to round to");
    ensure!(!call.flag("narrow_range"), Unsupported, "with a narrow range");
    let top = ((1 << bits) - 1) as f32;
    let step = (most - least) / top;
    let zero = libm::roundf(-least / step).clamp(0.0, top);
    let (least, most) = (-zero * step, (top - zero) * step);
    real(t, call, |t, [x]| {
        let above = emit!(t, "Sub", [emit!(t, "Clip", [x, least, most]), least]);
        let level = emit!(t, "Add", [emit!(t, "Mul", [above, 1.0 / step]), 0.5]);
        Ok(emit!(t, "Add", [emit!(t, "Mul", [emit!(t, "Floor", [level]), step]), least]))
    })
}

fn floor_div(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    real(t, call, |t, [a, b]| {
        if call.input(0)?.real_dtype().is_float() {
            return Ok(emit!(t, "Floor", [emit!(t, "Div", [a, b])]));
        }
        // The multiple of `b` may not fit the type, though the quotient does.
        let dtype = call.input(0)?.dtype;
        let (a, b) = (t.cast(a, dtype, DType::I64)?, t.cast(b, dtype, DType::I64)?);
        let quotient = emit!(t, "Div", [emit!(t, "Sub", [a, emit!(t, "Mod", [a, b])]), b]);
        t.cast(quotient, DType::I64, dtype)
    })
}

fn floor_mod(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    real(t, call, |t, [a, b]| {
        let dtype = call.input(0)?.real_dtype();
        if !dtype.is_float() {
            return Ok(emit!(t, "Mod", [a, b]));
        }
        // ONNX has only the truncating remainder for floats.
        let rest = emit!(t, "Mod", [a, b], fmod = true);
        let signs = emit!(t, "Mul", [rest, emit!(t, "Sign", [b])]);
        let is_opposite = emit!(t, "Less", [signs, scalar(dtype, 0.0)?]);
        Ok(emit!(t, "Where", [is_opposite, emit!(t, "Add", [rest, b]), rest]))
    })
}

fn gelu(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let form = if call.flag("approximate") { "tanh" } else { "none" };
    real(t, call, |t, [x]| Ok(emit!(t, "Gelu", [x], approximate = form)))
}

fn select(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [condition, a, b] = call.exactly()?;
    // In `SELECT`, unlike `SELECT_V2`, a condition of rank 1 chooses whole slices along the first axis.
    let chosen = match (condition.known_rank(), a.known_rank().or(b.known_rank())) {
        _ if *call.listed.type_name != *"SELECT" => condition.tensor,
        (Some(1), Some(rank @ 2..)) => {
            emit!(t, "Unsqueeze", [condition, Vec::from_iter(1..rank as i64)])
        }
        // With all axes reversed, broadcasting does that at any rank.
        (None, _) | (Some(1), None) => {
            let [condition, a, b] =
                [condition, a, b].map(|x| -> Result<_> { Ok(emit!(t, "Transpose", [x])) });
            return Ok(vec![emit!(t, "Transpose", [emit!(t, "Where", [condition?, a?, b?])])]);
        }
        _ => condition.tensor,
    };
    Ok(vec![emit!(t, "Where", [chosen, a, b])])
}

fn squared_difference(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    real(t, call, |t, [a, b]| {
        let difference = emit!(t, "Sub", [a, b]);
        Ok(emit!(t, "Mul", [difference, difference]))
    })
}
