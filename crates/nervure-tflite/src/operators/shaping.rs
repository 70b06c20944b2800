//! Operators that make shapes, or that only rearrange elements. Quantised ones move the integers.

use nervure_graph::{Attributes, TensorId};
use nervure_tensor::{DType, Result, ensure};

use super::{Family, Results};
use crate::translator::{Call, Size, Translator, emit, scalar};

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
    ("SHAPE", shape),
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
    Ok(vec![emit!(t, key, [call.input(x)?, t.longs(call.input(list)?)?])])
}

fn broadcast_shapes(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let mut blank = t.constant(scalar(DType::U8, 0.0)?);
    for sizes in call.exactly::<2>()? {
        blank = emit!(t, "Expand", [blank, t.longs(sizes)?]);
    }
    measured(t, call, blank)
}

fn measured(t: &mut Translator<'_>, call: &Call<'_>, tensor: TensorId) -> Results {
    let sizes = emit!(t, "Shape", [tensor]);
    Ok(vec![t.cast(sizes, DType::I64, call.output_dtype(0)?)?])
}

fn shape(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    measured(t, call, call.input(0)?.tensor)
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
    let mut scalars = Vec::new();
    for own in call.exactly::<3>()? {
        scalars.push(if own.rank() == 0 { own.tensor } else { emit!(t, "Squeeze", [own]) });
    }
    t.operator("Range", Attributes::new(), scalars, 1)
}

/// The inputs, as the result holds its elements.
fn parts(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    call.all()?.into_iter().map(|part| t.recoded(part, call.output(0)?)).collect()
}

fn concatenate(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let activation = call.text("fused_activation_function").unwrap_or("NONE");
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
    let is_even =
        x.size(x.axis(axis)?).is_none_or(|size| size.checked_rem(count as i64) == Some(0));
    ensure!(is_even, InvalidModel, "axis {axis} can't be cut into {count} equal parts");
    t.split(x.tensor, axis, count)
}

fn split_unevenly(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [x, sizes, axis] = call.exactly()?;
    let (mut sizes, axis) = (t.sizes(sizes)?, t.known_axis(axis)?);
    // One size may be -1, for the rest.
    let whole = t.extent(x, x.axis(axis)?)?;
    let lacking = sizes.iter().try_fold(whole, |left, &size| t.calculate("Sub", left, size))?;
    for size in sizes.iter_mut().filter(|size| size.known().is_none_or(|own| own == -1)) {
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
    let sizes = match (call.optional(1).filter(|own| own.rank() == 1), call.ints("new_shape")) {
        (Some(list), _) if list.size(0).is_none() => {
            return Ok(vec![emit!(
                t,
                "Reshape",
                [call.input(0)?, t.longs(list)?],
                allowzero = true
            )]);
        }
        (Some(list), _) => t.sizes(list)?,
        // Old files have it as an option, and write a scalar's so.
        (None, Some([0])) => Vec::new(),
        (None, Some(sizes @ [_, ..])) => sizes.iter().map(|&size| size.into()).collect(),
        (None, _) => call.output(0)?.shape.iter().map(|&size| Size::Known(size as i64)).collect(),
    };
    // ONNX takes a 0 to mean the input's size, unless it is told otherwise.
    let may_be_empty = !sizes.contains(&Size::Known(-1))
        && sizes.iter().any(|own| own.known().is_none_or(|own| own == 0));
    Ok(vec![emit!(t, "Reshape", [call.input(0)?, t.list(sizes)?], allowzero = may_be_empty)])
}

fn transpose<'a>(t: &mut Translator<'a>, call: &Call<'a>) -> Results {
    let [x, order] = call.exactly()?;
    let order = t.known(order, "an order")?.into_iter().map(|axis| x.axis(axis));
    Ok(vec![t.transposed(x, &order.collect::<Result<Vec<_>>>()?)?.tensor])
}
