//! Operators that make shapes, or only rearrange elements. Quantised values are moved as they are.

use nervure_graph::{Attributes, Dim, TensorId};
use nervure_tensor::{DType, Result, ensure};

use super::{Family, Results};
use crate::translator::{Call, Operand, Size, Translator, emit, scalar};

pub const ALL: Family = &[
    ("BROADCAST_ARGS", broadcast_shapes),
    ("BROADCAST_TO", |t, call| with_list(t, call, "Expand", [0, 1])),
    ("CONCATENATION", concatenate),
    ("EXPAND_DIMS", expand_dims),
    ("FILL", |t, call| with_list(t, call, "Expand", [1, 0])),
    ("PACK", pack),
    ("RANGE", range),
    ("RANK", rank),
    ("RESHAPE", reshape),
    ("SHAPE", |t, call| measured(t, call, call.input(0)?.tensor)),
    ("SPLIT", split),
    ("SPLIT_V", split_unevenly),
    ("SQUEEZE", squeeze),
    ("TILE", |t, call| with_list(t, call, "Tile", [0, 1])),
    ("TRANSPOSE", transpose),
    ("UNPACK", unpack),
    ("ZEROS_LIKE", zeros_like),
];

/// An operator of a tensor and a list of sizes, which are at these positions.
fn with_list(t: &mut Translator<'_>, call: &Call<'_>, key: &str, [x, list]: [usize; 2]) -> Results {
    Ok(vec![emit!(t, key, [call.input(x)?, t.as_i64(call.input(list)?)?])])
}

fn broadcast_shapes(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let mut blank = t.constant(scalar(DType::U8, 0.0)?);
    for sizes in call.exactly::<2>()? {
        blank = emit!(t, "Expand", [blank, t.as_i64(sizes)?]);
    }
    measured(t, call, blank)
}

fn measured(t: &mut Translator<'_>, call: &Call<'_>, tensor: TensorId) -> Results {
    let sizes = emit!(t, "Shape", [tensor]);
    Ok(vec![t.cast(sizes, DType::I64, call.output_dtype(0)?)?])
}

fn rank(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let count = emit!(t, "Size", [emit!(t, "Shape", [call.input(0)?])]);
    Ok(vec![t.cast(count, DType::I64, call.output_dtype(0)?)?])
}

fn zeros_like(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [x] = call.exactly()?;
    let zeros = emit!(t, "Expand", [scalar(x.real_dtype(), 0.0)?, emit!(t, "Shape", [x])]);
    t.finish(call, zeros)
}

fn range(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let dtype = call.input(0)?.real_dtype();
    let mut scalars = Vec::new();
    for input in call.exactly::<3>()? {
        let input = Operand { tensor: t.real(input)?, ..input.clone() };
        scalars.push(t.as_scalar(&input)?);
    }
    if !dtype.is_float() {
        let wide = if dtype.size() < 4 { DType::I32 } else { dtype };
        for scalar in &mut scalars {
            *scalar = t.cast(*scalar, dtype, wide)?;
        }
        let values = t.operator("Range", Attributes::new(), scalars, 1)?[0];
        return Ok(vec![t.cast(values, wide, dtype)?]);
    }
    // LiteRT counts the terms in their float type, and adds the step to each term in turn. ONNX's
    // `Range` rounds differently.
    let [start, limit, step] = [scalars[0], scalars[1], scalars[2]];
    let count = emit!(t, "Ceil", [emit!(t, "Div", [emit!(t, "Sub", [limit, start]), step])]);
    let positions = emit!(t, "Range", [0i64, t.cast(count, dtype, DType::I64)?, 1i64]);
    let steps = emit!(t, "Where", [emit!(t, "Equal", [positions, 0i64]), start, step]);
    let values = emit!(t, "CumSum", [steps, 0i64]);
    t.finish(call, values)
}

/// The inputs, requantised to the result's parameters.
fn parts(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    // LiteRT rescales only `u8`.
    let call =
        if call.output_dtype(0)? == DType::U8 { call } else { &call.with_output_qparams()? };
    call.all()?.into_iter().map(|part| t.requantised(part, call.output(0)?)).collect()
}

fn concatenate(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let activation = call.activation();
    ensure!(activation == "NONE", Unsupported, "with the activation {activation}");
    let parts = parts(t, call)?;
    Ok(vec![t.concat(parts, call.int("axis"))?])
}

fn pack(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let (axis, mut parts) = (call.int("axis"), parts(t, call)?);
    for part in &mut parts {
        *part = emit!(t, "Unsqueeze", [*part, [axis]]);
    }
    Ok(vec![t.concat(parts, axis)?])
}

fn unpack(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let axis = call.int("axis");
    let parts = t.split(call.input(0)?.tensor, axis, call.listed.outputs.len())?;
    parts.into_iter().map(|part| Ok(emit!(t, "Squeeze", [part, [axis]]))).collect()
}

fn split(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let ([axis, x], count) = (call.exactly()?, call.listed.outputs.len());
    let axis = t.known_axis(axis)?;
    let size = t.signed_extent(x, axis)?.known();
    let is_even = size.is_none_or(|size| size.checked_rem(count as i64) == Some(0));
    ensure!(is_even, InvalidModel, "axis {axis} can't be cut into {count} equal parts");
    t.split(x.tensor, axis, count)
}

fn split_unevenly(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [x, sizes, axis] = call.exactly()?;
    let (mut sizes, axis) = (t.sizes(sizes)?, t.known_axis(axis)?);
    // One size may be -1, for the rest.
    let whole = t.signed_extent(x, axis)?;
    let lacking = sizes.iter().try_fold(whole, |left, &size| t.calculate("Sub", left, size))?;
    for size in sizes.iter_mut().filter(|size| size.known().is_none_or(|size| size == -1)) {
        let minus_one_or_zero = t.calculate("Min", *size, 0)?;
        let excess = t.calculate("Mul", minus_one_or_zero, lacking)?;
        *size = t.calculate("Sub", *size, excess)?;
    }
    let inputs = [x.tensor, t.list(sizes)?];
    t.operator("Split", Attributes::new().with("axis", axis), inputs, call.listed.outputs.len())
}

fn expand_dims(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [x, axis] = call.exactly()?;
    Ok(vec![emit!(t, "Unsqueeze", [x, [t.known_axis(axis)?]])])
}

fn squeeze(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let x = call.input(0)?;
    Ok(vec![match call.ints("squeeze_dims") {
        None | Some([]) => emit!(t, "Squeeze", [x]),
        Some(axes) => emit!(t, "Squeeze", [x, axes.to_vec()]),
    }])
}

fn reshape(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let list = call.optional(1).filter(|list| list.known_rank().is_none_or(|rank| rank == 1));
    let sizes = match (list, call.ints("new_shape")) {
        (Some(list), _) if list.size(0).is_none() => {
            let shape = t.as_i64(list)?;
            return Ok(vec![emit!(t, "Reshape", [call.input(0)?, shape], allowzero = true)]);
        }
        (Some(list), _) => t.sizes(list)?,
        // Old files give the shape as an option, and write `[0]` for a scalar.
        (None, Some([0])) => Vec::new(),
        (None, Some(sizes @ [_, ..])) => sizes.iter().map(|&size| size.into()).collect(),
        (None, _) => {
            call.output(0)?.listed_shape().iter().map(|&size| Size::Known(size as i64)).collect()
        }
    };
    // ONNX takes a 0 to mean the input's size, unless it is told otherwise.
    let may_be_empty = !sizes.contains(&Size::Known(-1))
        && sizes.iter().any(|size| size.known().is_none_or(|size| size == 0));
    Ok(vec![emit!(t, "Reshape", [call.input(0)?, t.list(sizes)?], allowzero = may_be_empty)])
}

fn transpose<'a>(t: &mut Translator<'a>, call: &Call<'a>) -> Results {
    let [x, order] = call.exactly()?;
    let (order, mut x) = (t.known(order, "an order")?, x.clone());
    x.dims.get_or_insert_with(|| order.iter().map(|_| Dim::Unknown).collect());
    let order = order.into_iter().map(|axis| x.axis(axis));
    Ok(vec![t.transposed(&x, &order.collect::<Result<Vec<_>>>()?)?.tensor])
}
