//! Complex numbers. As in ONNX, a complex tensor is a real one with a last axis of 2.

use nervure_graph::TensorId;
use nervure_tensor::{DType, Result, bail, ensure};

use super::{Family, Results, Translation};
use crate::translator::{Call, Operand, Size, Translator, emit, scalar};

pub const ALL: Family = &[
    ("COMPLEX_ABS", magnitude),
    ("IMAG", |t, call| Ok(vec![parts(t, call.input(0)?)?[1]])),
    ("REAL", |t, call| Ok(vec![parts(t, call.input(0)?)?[0]])),
    ("RFFT2D", spectrum),
];

/// Translates an operator that takes or gives complex numbers. `real` is its usual translation.
pub fn translate<'a>(t: &mut Translator<'a>, call: &Call<'a>, real: Translation) -> Results {
    ensure!(call.activation() == "NONE", Unsupported, "with an activation on complex numbers");
    let gives_complex = call.outputs().all(|output| output.is_complex);
    let takes_complex = call.inputs().any(|input| input.stored.is_complex)
        && call.inputs().all(|input| input.stored.is_complex || !input.dtype.is_float());
    match (&*call.listed.type_name, takes_complex, gives_complex) {
        ("ASSIGN_VARIABLE" | "IF" | "READ_VARIABLE" | "STABLEHLO_COMPOSITE" | "WHILE", ..)
        | ("COMPLEX_ABS" | "IMAG" | "REAL", true, false)
        | ("RFFT2D", false, true) => real(t, call),
        ("CAST", ..) => cast(t, call),
        ("MUL", true, true) => multiply(t, call),
        ("RANK" | "SHAPE", true, false) => on_part(t, call, real, 0),
        // These apply to the real and the imaginary parts separately.
        (
            "ADD" | "BROADCAST_TO" | "CONCATENATION" | "EXPAND_DIMS" | "GATHER" | "GATHER_ND"
            | "PACK" | "PAD" | "RESHAPE" | "REVERSE_V2" | "SLICE" | "SPLIT" | "SPLIT_V" | "SQUEEZE"
            | "STRIDED_SLICE" | "SUB" | "TILE" | "TRANSPOSE" | "UNPACK",
            true,
            true,
        ) => {
            let both = on_part(t, call, real, 0)?.into_iter().zip(on_part(t, call, real, 1)?);
            both.map(|parts| joined(t, parts.into())).collect()
        }
        _ => bail!(Unsupported, "on complex numbers"),
    }
}

/// Applies an operator to the real or to the imaginary part of each complex input.
fn on_part<'a>(t: &mut Translator<'a>, call: &Call<'a>, real: Translation, part: i64) -> Results {
    let mut call = call.clone();
    for input in call.inputs_mut().filter(|input| input.stored.is_complex) {
        input.tensor = emit!(t, "Gather", [input.tensor, part], axis = -1);
        input.dims.iter_mut().for_each(|dims| _ = dims.pop());
    }
    real(t, &call)
}

fn parts(t: &mut Translator<'_>, x: &Operand<'_>) -> Result<[TensorId; 2]> {
    ensure!(x.stored.is_complex, InvalidModel, "it needs complex numbers, not {}", x.dtype);
    Ok([emit!(t, "Gather", [x, 0i64], axis = -1), emit!(t, "Gather", [x, 1i64], axis = -1)])
}

fn joined(t: &mut Translator<'_>, [real, imaginary]: [TensorId; 2]) -> Result<TensorId> {
    let parts = vec![emit!(t, "Unsqueeze", [real, [-1]]), emit!(t, "Unsqueeze", [imaginary, [-1]])];
    t.concat(parts, -1)
}

fn cast(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let ([x], dtype) = (call.exactly()?, call.output_dtype(0)?);
    if !call.output(0)?.is_complex {
        let [real, _] = parts(t, x)?;
        return Ok(vec![t.cast(real, x.dtype, dtype)?]);
    }
    let values = t.cast(x.tensor, x.dtype, dtype)?;
    if x.stored.is_complex {
        return Ok(vec![values]);
    }
    let zeros = emit!(t, "Expand", [scalar(dtype, 0.0)?, emit!(t, "Shape", [x])]);
    Ok(vec![joined(t, [values, zeros])?])
}

fn multiply(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [x, y] = call.exactly()?;
    let ([a, b], [c, d]) = (parts(t, x)?, parts(t, y)?);
    let real = emit!(t, "Sub", [emit!(t, "Mul", [a, c]), emit!(t, "Mul", [b, d])]);
    let imaginary = emit!(t, "Add", [emit!(t, "Mul", [a, d]), emit!(t, "Mul", [b, c])]);
    Ok(vec![joined(t, [real, imaginary])?])
}

/// The squares are taken in `f64`, where the square of an `f32` can neither overflow nor underflow.
fn magnitude(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [x] = call.exactly()?;
    let wide = Operand { tensor: t.cast(x.tensor, x.dtype, DType::F64)?, ..x.clone() };
    let [a, b] = parts(t, &wide)?;
    let sum = emit!(t, "Add", [emit!(t, "Mul", [a, a]), emit!(t, "Mul", [b, b])]);
    let length = emit!(t, "Sqrt", [sum]);
    Ok(vec![t.cast(length, DType::F64, x.dtype)?])
}

/// The FFT over the last two axes, each of which is first cut or padded to a given length.
fn spectrum(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [x, lengths] = call.exactly()?;
    ensure!(call.output(0)?.is_complex, InvalidModel, "its result must be complex");
    let (height, width) = match t.sizes(lengths)?[..] {
        [height, width] if !height.is_below(1) && !width.is_below(1) => (height, width),
        _ => bail!(InvalidModel, "it needs two lengths that are positive"),
    };
    let signal = emit!(t, "Unsqueeze", [x, [-1]]);
    let width = emit!(t, "Squeeze", [t.list([width])?]);
    let rows = emit!(t, "DFT", [signal, width, -2i64], onesided = true);
    // A converter writes a transform of one axis with a height of 1.
    if height == Size::Known(1) && t.signed_extent(x, -2)? == height {
        return Ok(vec![rows]);
    }
    Ok(vec![emit!(t, "DFT", [rows, emit!(t, "Squeeze", [t.list([height])?]), -3i64])])
}
