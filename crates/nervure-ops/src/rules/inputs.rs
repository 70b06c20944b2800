//! Pieces of inference that many operators share.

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

/// Something for each axis, which needs no allocation.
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

/// An input that has an entry for each of some axes, with [`Dim::Unknown`] for any not followed.
/// There is none if even its length is unknown.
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
    let mut dtypes = types.into_iter().map(|ty| ty.dtype);
    let first = dtypes.next().ok_or_else(|| error!(InvalidModel, "it has no input"))?;
    dtypes
        .find(|&other| other != first)
        .map_or(Ok(first), |other| Err(error!(InvalidModel, "it mixes {first} and {other}")))
}

/// The floating-point type that all of these must have.
pub fn same_float<'a>(types: impl IntoIterator<Item = &'a TensorType>) -> Result<DType> {
    let dtype = same_dtype(types)?;
    if dtype.is_float() { Ok(dtype) } else { Err(unsupported(dtype)) }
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
    usize::try_from(len)
        .map(Dim::Known)
        .map_err(|_| error!(InvalidModel, "input {position} can't be {len}"))
}

/// Something that inference may have left open, and that lowering needs.
pub fn settled<T>(value: Option<T>) -> Result<T> {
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

/// An input's shape at lowering. Unlike a view, it doesn't bring back weights that have been packed.
pub fn known_shape(node: &Node<'_>, position: usize) -> Result<Sizes> {
    let ty = node.input(position)?;
    let sizes =
        ty.open_sizes().ok_or_else(|| error!(InvalidModel, "the shape of {ty} isn't known"))?;
    Ok(sizes.iter().map(Size::pin).collect())
}
