//! Reading and checking an operator's axes, element types and small constant inputs.

use nervure_exec::Size;
use nervure_graph::{Dim, Dims, Int, Node, Sizes, TensorType};
use nervure_tensor::{DType, Error, Result, Shape, ensure, error};
use smallvec::SmallVec;

use crate::emit::converted;

/// An axis of a tensor of `rank`. A negative one counts from the end.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    let resolved = if axis < 0 { axis + rank as i64 } else { axis };
    let resolved = usize::try_from(resolved).ok().filter(|&resolved| resolved < rank);
    resolved.ok_or_else(|| error!(InvalidModel, "axis {axis} is out of range for {rank} axes"))
}

/// Several axes, which must differ.
pub fn axes(given: &[i64], rank: usize) -> Result<Vec<usize>> {
    distinct_axes(given.iter().copied(), rank).map(SmallVec::into_vec)
}

/// An axis and all that follow it.
pub fn axes_from(first: i64, rank: usize) -> Result<Vec<usize>> {
    Ok((axis(first, rank)?..rank).collect())
}

/// A list with an item for each axis, which never allocates.
pub type PerAxis<T> = SmallVec<[T; Shape::MAX_RANK]>;

/// As [`axes`], for use during a run.
pub fn distinct_axes(given: impl IntoIterator<Item = i64>, rank: usize) -> Result<PerAxis<usize>> {
    let mut resolved = PerAxis::new();
    for given in given {
        let axis = axis(given, rank)?;
        ensure!(!resolved.contains(&axis), InvalidModel, "axis {axis} is listed twice");
        resolved.push(axis);
    }
    Ok(resolved)
}

/// The length of an input that lists sizes or axes, if it is known.
pub fn list_len(node: &Node<'_>, position: usize) -> Result<Option<usize>> {
    let ty = node.input(position)?;
    let is_list = matches!(ty.dtype, DType::I64 | DType::I32) && ty.rank() <= 1;
    ensure!(is_list, InvalidModel, "input {position} must be a list of integers, not {ty}");
    Ok(ty.elements())
}

/// An input that has an entry for each of some axes. Entries whose values inference hasn't worked
/// out are [`Dim::Unknown`], and the result is `None` if even the length is unknown.
pub fn per_axis(node: &Node<'_>, position: usize) -> Result<Option<Vec<Int>>> {
    let Some(len) = list_len(node, position)? else { return Ok(None) };
    let most = Shape::MAX_RANK;
    ensure!(len <= most, Limit, "input {position} lists {len} axes, and the limit is {most}");
    Ok(Some(node.values(position).unwrap_or_else(|| vec![Int::Size(Dim::Unknown); len])))
}

/// An input that is a list of axes, if they are all known.
pub fn known_axes(node: &Node<'_>, position: usize) -> Result<Option<Vec<i64>>> {
    Ok(per_axis(node, position)?.and_then(|list| list.iter().map(Int::known).collect()))
}

/// An input that is a shape.
pub fn listed_dims(node: &Node<'_>, position: usize) -> Result<Option<Dims>> {
    let dim = |size: &Int| {
        size.to_dim().ok_or_else(|| error!(InvalidModel, "input {position} has a negative size"))
    };
    per_axis(node, position)?.map(|sizes| sizes.iter().map(dim).collect()).transpose()
}

/// The element type that all of these must have.
pub fn same_dtype<'a>(types: impl IntoIterator<Item = &'a TensorType>) -> Result<DType> {
    common_dtype(&mut types.into_iter())
}

// Nearly every operator calls this with an iterator of its own type, so it isn't generic.
fn common_dtype(types: &mut dyn Iterator<Item = &TensorType>) -> Result<DType> {
    let first = types.next().ok_or_else(|| error!(InvalidModel, "it has no input"))?.dtype;
    for TensorType { dtype, .. } in types {
        ensure!(*dtype == first, InvalidModel, "it mixes {first} and {dtype}");
    }
    Ok(first)
}

/// The floating-point type that all of these must have.
pub fn same_float<'a>(types: impl IntoIterator<Item = &'a TensorType>) -> Result<DType> {
    let dtype = same_dtype(types)?;
    if dtype.is_float() { Ok(dtype) } else { Err(unsupported(dtype)) }
}

/// The floating-point type that the inputs at these positions must have, where they are given.
pub fn same_float_at(node: &Node<'_>, positions: &[usize]) -> Result<DType> {
    same_float(positions.iter().filter_map(|&position| node.optional(position)))
}

/// The type of an input that holds indices.
pub fn indices<'a>(node: &Node<'a>, position: usize) -> Result<&'a TensorType> {
    let ty = node.input(position)?;
    ensure!(
        matches!(ty.dtype, DType::I64 | DType::I32),
        InvalidModel,
        "indices can't be {}",
        ty.dtype
    );
    Ok(ty)
}

fn single<'a>(node: &Node<'a>, position: usize) -> Result<&'a TensorType> {
    let ty = node.input(position)?;
    let is_single = ty.rank() <= 1 && ty.elements().is_none_or(|len| len == 1);
    ensure!(is_single, InvalidModel, "input {position} must be one number, not {ty}");
    Ok(ty)
}

/// An input that is one integer, if it is known.
pub fn integer(node: &Node<'_>, position: usize) -> Result<Option<i64>> {
    let dtype = single(node, position)?.dtype;
    ensure!(dtype.is_integer(), InvalidModel, "input {position} must be an integer, not {dtype}");
    Ok(match node.value(position) {
        Some(value) => Some(converted(&value, DType::I64)?.as_slice()?[0]),
        None => node.ints(position).and_then(|values| values.first().copied()),
    })
}

/// An input that is one number of any type, if it is known.
pub fn number(node: &Node<'_>, position: usize) -> Result<Option<f64>> {
    single(node, position)?;
    Ok(match node.value(position) {
        Some(value) => Some(converted(&value, DType::F64)?.as_slice()?[0]),
        None => node.ints(position).and_then(|values| Some(*values.first()? as f64)),
    })
}

/// An input that is the size of an axis.
pub fn length(node: &Node<'_>, position: usize) -> Result<Dim> {
    if single(node, position)?.dtype.is_integer()
        && let Some([open @ Int::Size(_)]) = node.values(position).as_deref()
    {
        return open.to_dim().ok_or_else(|| error!(InvalidModel, "input {position} is negative"));
    }
    let Some(len) = integer(node, position)? else { return Ok(Dim::Unknown) };
    let mismatch = |_| error!(InvalidModel, "input {position} can't be {len}");
    usize::try_from(len).map(Dim::Known).map_err(mismatch)
}

/// Unwraps a value that inference could do without, but that lowering needs.
pub fn known<T>(value: Option<T>) -> Result<T> {
    value.ok_or_else(|| error!(Unsupported, "one of its inputs must be known before the run"))
}

/// Whether every input is `f32`, as a formula needs.
pub fn all_f32(node: &Node<'_>) -> bool {
    node.inputs().all(|ty| ty.dtype == DType::F32)
}

/// Refuses any element type but `f32`.
pub fn require_f32(dtype: DType) -> Result<()> {
    if dtype == DType::F32 { Ok(()) } else { Err(unsupported(dtype)) }
}

/// The error for an element type that has no kernel.
pub fn unsupported(dtype: DType) -> Error {
    error!(Unsupported, "it isn't supported for {dtype}")
}

/// An input's shape at lowering. Unlike taking a view, this doesn't unpack packed weights.
pub fn known_shape(node: &Node<'_>, position: usize) -> Result<Sizes> {
    let ty = node.input(position)?;
    let sizes =
        ty.open_sizes().ok_or_else(|| error!(InvalidModel, "the shape of {ty} isn't known"))?;
    Ok(sizes.iter().map(Size::pin).collect())
}
