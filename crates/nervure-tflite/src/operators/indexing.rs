//! Operators that read or write at positions which a tensor lists.

use nervure_graph::TensorId;
use nervure_tensor::{DType, Result, Tensor, ensure};

use super::{Family, Results};
use crate::translator::{Call, Operand, Translator, emit, scalar};

pub const ALL: Family = &[
    ("EMBEDDING_LOOKUP", embed),
    ("GATHER", gather),
    ("GATHER_ND", gather_tuples),
    ("ONE_HOT", one_hot),
    ("SCATTER_ND", scatter),
    ("WHERE", find_true),
];

/// `Gather` takes either usual width.
fn indices(t: &mut Translator<'_>, operand: &Operand<'_>) -> Result<TensorId> {
    if operand.dtype == DType::I32 { Ok(operand.tensor) } else { t.longs(operand) }
}

/// A quantised table stays so, and only the rows that are read become real.
fn embed(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [ids, table] = call.exactly()?;
    let ids = indices(t, ids)?;
    let rows = emit!(t, "Gather", [table, ids]);
    let Some(coding) = table.coding.as_ref().filter(|_| call.output_dtype(0) == Ok(DType::F32))
    else {
        return Ok(vec![t.cast(rows, table.dtype, call.output_dtype(0)?)?]);
    };
    let is_symmetric = coding.zero_points.iter().all(|&zero| zero == 0);
    ensure!(
        is_symmetric && table.dtype == DType::I8,
        Unsupported,
        "on a table that has zero points"
    );
    if coding.scales.len() == 1 {
        return Ok(vec![t.real(&Operand { tensor: rows, ..table.clone() })?]);
    }
    ensure!(coding.axis == 0, Unsupported, "on a table that has a scale for each column");
    let mut shape = vec![1; table.stored.shape.len()];
    shape[0] = coding.scales.len();
    let scales = emit!(t, "Gather", [Tensor::from_slice(&shape, &coding.scales)?, ids]);
    Ok(vec![emit!(t, "Mul", [t.cast(rows, table.dtype, DType::F32)?, scales])])
}

fn gather<'a>(t: &mut Translator<'a>, call: &Call<'a>) -> Results {
    let [x, positions] = call.exactly()?;
    let batches = call.int("batch_dims");
    let batches = if batches < 0 { positions.axis(batches)? } else { batches as usize };
    if batches == 0 {
        return Ok(vec![emit!(t, "Gather", [x, indices(t, positions)?], axis = call.int("axis"))]);
    }
    let (axis, rank) = (x.axis(call.int("axis"))?, x.rank());
    ensure!(batches <= axis.min(positions.rank()), InvalidModel, "it has too many batch axes");
    // `GatherND` wants the axis right after the batch's, so those between step aside and come back.
    let order = (0..batches).chain([axis]).chain(batches..axis).chain(axis + 1..rank);
    let moved = t.transposed(x, &Vec::from_iter(order))?;
    let tuples = emit!(t, "Unsqueeze", [t.longs(positions)?, [-1]]);
    let found = emit!(t, "GatherND", [&moved, tuples], batch_dims = batches as i64);
    let [batches, picked, axis, rank] =
        [batches, positions.rank(), axis, rank].map(|own| own as i64);
    let [between, end] = [axis, rank - 1].map(|own| picked + own - batches);
    let back = (0..batches).chain(picked..between).chain(batches..picked).chain(between..end);
    Ok(vec![emit!(t, "Transpose", [found], perm = Vec::from_iter(back))])
}

fn gather_tuples(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [x, tuples] = call.exactly()?;
    Ok(vec![emit!(t, "GatherND", [x, t.longs(tuples)?])])
}

/// ONNX's own would count a negative index from the end, where this matches nothing.
fn one_hot(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let ([chosen, depth, on, off], axis) = (call.exactly()?, call.int("axis"));
    let later = if axis == -1 { 0 } else { chosen.rank() as i64 - axis };
    ensure!(axis >= -1 && later >= 0, InvalidModel, "axis {axis} is out of range");
    let depth = t.sizes(depth)?;
    let mut classes = emit!(t, "Range", [0i64, emit!(t, "Squeeze", [t.list(depth)?]), 1i64]);
    if later > 0 {
        classes = emit!(t, "Unsqueeze", [classes, Vec::from_iter(1..=later)]);
    }
    let chosen = emit!(t, "Unsqueeze", [t.longs(chosen)?, [axis]]);
    Ok(vec![emit!(t, "Where", [emit!(t, "Equal", [chosen, classes]), on, off])])
}

fn scatter(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [tuples, updates, shape] = call.exactly()?;
    let zeros = emit!(t, "Expand", [scalar(updates.dtype, 0.0)?, t.longs(shape)?]);
    Ok(vec![emit!(t, "ScatterND", [zeros, t.longs(tuples)?, updates], reduction = "add")])
}

fn find_true(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let found = emit!(t, "Transpose", [emit!(t, "NonZero", [call.input(0)?])]);
    Ok(vec![t.cast(found, DType::I64, call.output_dtype(0)?)?])
}
