//! Matching and broadcasting shapes, and tracing a batch's rows through them.

use nervure_graph::{Dim, Dims, Node, RowAxis, TensorType};
use nervure_tensor::{DType, Result, error, join};

/// Checks that the input at `position`, if it is given, has the `expected` shape. Returns that
/// shape with any sizes that the input adds to what is known.
pub fn fit_all(node: &Node<'_>, position: usize, expected: &[Dim]) -> Result<Dims> {
    let Some(given) = node.optional(position) else { return Ok(expected.into()) };
    merged(expected, &given.dims).ok_or_else(|| {
        error!(InvalidModel, "input {position} is {given}, but must be [{}]", join(expected))
    })
}

/// As [`fit_all`], for a fixed rank.
pub fn fit<const N: usize>(
    node: &Node<'_>,
    position: usize,
    expected: [Dim; N],
) -> Result<[Dim; N]> {
    let merged = fit_all(node, position, &expected)?;
    Ok(std::array::from_fn(|axis| merged[axis].clone()))
}

/// The shape that some shapes broadcast to.
pub fn broadcast<'a>(shapes: impl IntoIterator<Item = &'a [Dim]>) -> Result<Dims> {
    shapes.into_iter().try_fold(Dims::new(), |so_far, next| broadcast_pair(&so_far, next))
}

fn broadcast_pair(a: &[Dim], b: &[Dim]) -> Result<Dims> {
    let mismatch =
        || error!(InvalidModel, "shapes [{}] and [{}] don't broadcast", join(a), join(b));
    let (mut result, short) = if a.len() >= b.len() { (Dims::from(a), b) } else { (b.into(), a) };
    for (size, other) in result.iter_mut().rev().zip(short.iter().rev()) {
        *size = size.broadcast(other).ok_or_else(mismatch)?;
    }
    Ok(result)
}

/// The type of an element-wise result.
pub fn broadcast_inputs(node: &Node<'_>, dtype: DType) -> Result<TensorType> {
    Ok(TensorType { dtype, dims: broadcast(node.inputs().map(|ty| &ty.dims[..]))? })
}

/// Checks that an operand broadcasts to `target` without enlarging it. Returns `target` with any
/// sizes that the operand adds to what is known.
pub fn broadcast_into(target: &[Dim], operand: &TensorType) -> Result<Dims> {
    let mismatch = || error!(InvalidModel, "{operand} doesn't broadcast to [{}]", join(target));
    let mut refined = Dims::from(target);
    let skipped = target.len().checked_sub(operand.rank()).ok_or_else(mismatch)?;
    for (size, given) in refined[skipped..].iter_mut().zip(&operand.dims) {
        match (given, size.size()) {
            (Dim::Known(1), _) => {}
            (Dim::Known(_), _) => *size = size.merge(given).ok_or_else(mismatch)?,
            (Dim::Open(given), Some(size)) if !given.must_broadcast_to(&size) => {
                return Err(mismatch());
            }
            _ => {}
        }
    }
    Ok(refined)
}

/// Where rows go when an input is broadcast to the first output.
pub fn broadcast_rows(node: &Node<'_>, position: usize, rows: RowAxis) -> Option<RowAxis> {
    Some(rows.at(rows.axis + node.output(0)?.rank() - node.optional(position)?.rank()))
}

/// Where rows go when the first input's elements keep their order in another shape.
pub fn reshaped_rows(node: &Node<'_>, rows: RowAxis) -> Option<RowAxis> {
    let (input, output) = (node.optional(0)?, node.output(0)?);
    (Dim::product(&input.dims) == Dim::product(&output.dims)).then_some(())?;
    let row_stride = Dim::product(&input.dims[rows.axis + 1..]).size()? * rows.inner;
    let symbols = input.dims[rows.axis].size()?.symbols();
    let has_rows = |dim: &Dim| {
        dim.size().is_none_or(|size| size.symbols().iter().any(|symbol| symbols.contains(symbol)))
    };
    let axis = output.dims.iter().position(has_rows)?;
    let inner = Dim::from(row_stride).over(&Dim::product(&output.dims[axis + 1..]))?.known()?;
    Some(RowAxis { axis, inner })
}

/// What is known of two shapes that must be equal, unless they can't be.
pub fn merged(a: &[Dim], b: &[Dim]) -> Option<Dims> {
    (a.len() == b.len()).then(|| a.iter().zip(b).map(|(a, b)| a.merge(b)).collect())?
}

/// The shape of two tensors joined along an axis, unless they differ along another.
pub fn joined(a: &[Dim], b: &[Dim], axis: usize) -> Option<Dims> {
    let dim = |at: usize| if at == axis { Some(a[at].plus(&b[at])) } else { a[at].merge(&b[at]) };
    (a.len() == b.len()).then(|| (0..a.len()).map(dim).collect())?
}

/// Whether `size` can be at most `limit`. If either is open, each run checks that it is.
pub fn at_most(size: &Dim, limit: &Dim) -> bool {
    size.size().zip(limit.size()).is_none_or(|(size, limit)| limit.must_reach(size))
}

/// The shape of the first input, to which all of the others must broadcast.
pub fn broadcast_to_first(node: &Node<'_>) -> Result<Dims> {
    node.inputs().try_fold(node.input(0)?.dims.clone(), |dims, ty| broadcast_into(&dims, ty))
}
