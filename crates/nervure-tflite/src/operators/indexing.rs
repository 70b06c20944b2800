//! Operators that read or write at positions which a tensor lists.

use nervure_graph::TensorId;
use nervure_tensor::{DType, Result, Tensor, ensure};

use super::{Family, Results};
use crate::translator::{Call, Operand, Size, Translator, emit, scalar};

pub const ALL: Family = &[
    ("EMBEDDING_LOOKUP", embed),
    ("GATHER", gather),
    ("GATHER_ND", gather_tuples),
    ("MATRIX_DIAG", diagonal),
    ("MATRIX_SET_DIAG", set_diagonal),
    ("ONE_HOT", one_hot),
    ("SCATTER_ND", scatter),
    ("SPARSE_TO_DENSE", sparse_to_dense),
    ("UNSORTED_SEGMENT_MAX", |t, call| segments(t, call, "max", f32::MIN)),
    ("UNSORTED_SEGMENT_MIN", |t, call| segments(t, call, "min", f32::MAX)),
    ("UNSORTED_SEGMENT_PROD", |t, call| segments(t, call, "mul", 1.0)),
    ("UNSORTED_SEGMENT_SUM", |t, call| segments(t, call, "add", 0.0)),
    ("WHERE", find_true),
];

/// `Gather` takes `i32` or `i64` indices, so only other types are cast.
fn indices(t: &mut Translator<'_>, operand: &Operand<'_>) -> Result<TensorId> {
    if operand.dtype == DType::I32 { Ok(operand.tensor) } else { t.as_i64(operand) }
}

/// The table stays quantised, and only the rows that are read are dequantised.
fn embed(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [ids, table] = call.exactly()?;
    let ids = indices(t, ids)?;
    let rows = emit!(t, "Gather", [table, ids]);
    let Some(qparams) = table.qparams.as_ref().filter(|_| call.output_dtype(0) == Ok(DType::F32))
    else {
        return Ok(vec![t.cast(rows, table.dtype, call.output_dtype(0)?)?]);
    };
    let rows = t.signed(&Operand { tensor: rows, ..table.clone() })?;
    if qparams.scales.len() == 1 {
        return Ok(vec![t.real(&rows)?]);
    }
    t.spend_on_elements(qparams.scales.len())?;
    let is_symmetric = qparams.zero_points.iter().all(|&zero| zero == 0);
    ensure!(is_symmetric, Unsupported, "on a table that has a zero point for each row");
    ensure!(qparams.axis == 0, Unsupported, "on a table that has a scale for each column");
    let mut shape = vec![1; table.stored.shape.len()];
    shape[0] = qparams.scales.len();
    let scales = emit!(t, "Gather", [Tensor::from_slice(&shape, &qparams.scales)?, ids]);
    Ok(vec![emit!(t, "Mul", [t.cast(rows.tensor, rows.dtype, DType::F32)?, scales])])
}

fn gather<'a>(t: &mut Translator<'a>, call: &Call<'a>) -> Results {
    let [x, positions] = call.exactly()?;
    let batches = call.int("batch_dims");
    let batches = if batches < 0 { positions.axis(batches)? } else { batches as usize };
    if batches == 0 {
        return Ok(vec![emit!(t, "Gather", [x, indices(t, positions)?], axis = call.int("axis"))]);
    }
    let (axis, rank) = (x.axis(call.int("axis"))?, x.rank()?);
    ensure!(batches <= axis.min(positions.rank()?), InvalidModel, "it has too many batch axes");
    // `GatherND` needs the axis right after the batch axes, so it is transposed there and back.
    let order = (0..batches).chain([axis]).chain(batches..axis).chain(axis + 1..rank);
    let moved = t.transposed(x, &Vec::from_iter(order))?;
    let tuples = emit!(t, "Unsqueeze", [t.as_i64(positions)?, [-1]]);
    let found = emit!(t, "GatherND", [&moved, tuples], batch_dims = batches as i64);
    let [batches, picked, axis, rank] =
        [batches, positions.rank()?, axis, rank].map(|at| at as i64);
    let [between, end] = [axis, rank - 1].map(|at| picked + at - batches);
    let back = (0..batches).chain(picked..between).chain(batches..picked).chain(between..end);
    Ok(vec![emit!(t, "Transpose", [found], perm = Vec::from_iter(back))])
}

fn gather_tuples(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [x, tuples] = call.exactly()?;
    Ok(vec![emit!(t, "GatherND", [x, t.as_i64(tuples)?])])
}

/// ONNX's `OneHot` would count a negative index from the end, but in TFLite it matches nothing.
fn one_hot(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let ([chosen, depth, on, off], axis) = (call.exactly()?, call.int("axis"));
    let later = if axis == -1 { 0 } else { chosen.rank()? as i64 - axis };
    ensure!(axis >= -1 && later >= 0, InvalidModel, "axis {axis} is out of range");
    let depth = t.only_size(depth, "depth")?;
    let mut classes = t.iota(depth)?;
    if later > 0 {
        classes = emit!(t, "Unsqueeze", [classes, Vec::from_iter(1..=later)]);
    }
    let chosen = emit!(t, "Unsqueeze", [t.as_i64(chosen)?, [axis]]);
    Ok(vec![emit!(t, "Where", [emit!(t, "Equal", [chosen, classes]), on, off])])
}

fn scatter(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [tuples, updates, shape] = call.exactly()?;
    let zeros = emit!(t, "Expand", [scalar(updates.dtype, 0.0)?, t.as_i64(shape)?]);
    Ok(vec![emit!(t, "ScatterND", [zeros, t.as_i64(tuples)?, updates], reduction = "add")])
}

fn find_true(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let found = emit!(t, "Transpose", [emit!(t, "NonZero", [call.input(0)?])]);
    Ok(vec![t.cast(found, DType::I64, call.output_dtype(0)?)?])
}

fn sparse_to_dense(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [places, shape, values, default] = call.exactly()?;
    let mut tuples = t.as_i64(places)?;
    if places.rank()? < 2 {
        tuples = emit!(t, "Reshape", [tuples, vec![-1, 1]]);
    }
    let count = emit!(t, "Gather", [emit!(t, "Shape", [tuples]), [0]]);
    let blank = emit!(t, "Expand", [default, t.as_i64(shape)?]);
    Ok(vec![emit!(t, "ScatterND", [blank, tuples, emit!(t, "Expand", [values, count])])])
}

/// Combines the slices that share an id. Those whose id is negative go to a spare last segment.
fn segments(t: &mut Translator<'_>, call: &Call<'_>, reduction: &str, start: f32) -> Results {
    let [x, ids, count] = call.exactly()?;
    let count = t.only_size(count, "count")?;
    let mut shape = vec![t.calculate("Add", count, 1)?];
    for axis in ids.rank()?..x.rank()? {
        shape.push(t.extent(x, axis)?);
    }
    let bounds = if x.dtype == DType::I32 {
        [i32::MIN, i32::MAX].map(f64::from)
    } else {
        [f64::MIN, f64::MAX]
    };
    let start = scalar(x.dtype, f64::from(start).clamp(bounds[0], bounds[1]))?;
    let tuples = emit!(t, "Unsqueeze", [emit!(t, "Max", [t.as_i64(ids)?, -1i64]), [-1]]);
    let blank = emit!(t, "Expand", [start, t.list(shape)?]);
    let combined = emit!(t, "ScatterND", [blank, tuples, x], reduction = reduction);
    Ok(vec![emit!(t, "Slice", [combined, [0], t.list([count])?, [0]])])
}

/// Matrices of `sizes` that have `values` along their diagonals, and `others` elsewhere.
fn with_diagonal(
    t: &mut Translator<'_>,
    values: &Operand<'_>,
    sizes: [Size; 2],
    others: TensorId,
) -> Results {
    let [rows, columns] = [t.iota(sizes[0])?, t.iota(sizes[1])?];
    let is_diagonal = emit!(t, "Equal", [emit!(t, "Unsqueeze", [rows, [1]]), columns]);
    // A tall matrix has more rows than values.
    let len = t.signed_extent(values, -1)?;
    let last = t.calculate("Sub", len, 1)?;
    let by_row = emit!(t, "Gather", [values, emit!(t, "Min", [rows, t.list([last])?])], axis = -1);
    Ok(vec![emit!(t, "Where", [is_diagonal, emit!(t, "Unsqueeze", [by_row, [-1]]), others])])
}

fn diagonal(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [values] = call.exactly()?;
    let (size, zero) = (t.signed_extent(values, -1)?, t.constant(scalar(values.dtype, 0.0)?));
    with_diagonal(t, values, [size; 2], zero)
}

fn set_diagonal(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [x, values] = call.exactly()?;
    let sizes = [t.signed_extent(x, -2)?, t.signed_extent(x, -1)?];
    with_diagonal(t, values, sizes, x.tensor)
}
