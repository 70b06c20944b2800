//! Matching and broadcasting shapes, and tracing a batch's rows through them.

use nervure_graph::{Dim, Dims, Node, RowAxis, TensorType};
use nervure_tensor::{DType, Result, error, join};

/// What is known of `expected` once the input at `position`, if it is given, must have that shape.
pub fn fit_all(node: &Node<'_>, position: usize, expected: &[Dim]) -> Result<Dims> {
    let Some(given) = node.optional(position) else { return Ok(expected.into()) };
    let merged = expected.iter().zip(&given.dims).map(|(a, b)| a.merge(b)).collect::<Option<_>>();
    merged.filter(|_| given.rank() == expected.len()).ok_or_else(|| {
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
    shapes.into_iter().try_fold(Dims::new(), |so_far, next| {
        let (long, short) =
            if so_far.len() >= next.len() { (&so_far[..], next) } else { (next, &so_far[..]) };
        let mut result = Dims::from(long);
        for (size, other) in result.iter_mut().rev().zip(short.iter().rev()) {
            let mismatch = || {
                error!(
                    InvalidModel,
                    "shapes [{}] and [{}] don't broadcast",
                    join(&so_far),
                    join(next)
                )
            };
            *size = size.broadcast(other).ok_or_else(mismatch)?;
        }
        Ok(result)
    })
}

/// The type of an element-wise result.
pub fn broadcast_inputs(node: &Node<'_>, dtype: DType) -> Result<TensorType> {
    Ok(TensorType { dtype, dims: broadcast(node.inputs().map(|ty| &ty.dims[..]))? })
}

/// `target`, refined by an operand that must broadcast to it without enlarging it.
pub fn broadcast_into(target: &[Dim], operand: &TensorType) -> Result<Dims> {
    let misfit = || error!(InvalidModel, "{operand} doesn't broadcast to [{}]", join(target));
    let mut refined = Dims::from(target);
    let skipped = target.len().checked_sub(operand.rank()).ok_or_else(misfit)?;
    for (size, own) in refined[skipped..].iter_mut().zip(&operand.dims) {
        match (own, size.size()) {
            (Dim::Known(1), _) => {}
            (Dim::Known(_), _) => *size = size.merge(own).ok_or_else(misfit)?,
            (Dim::Open(own), Some(size)) if !own.must_broadcast_to(&size) => return Err(misfit()),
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
        dim.size().is_none_or(|size| size.symbols().iter().any(|own| symbols.contains(own)))
    };
    let axis = output.dims.iter().position(has_rows)?;
    let inner = Dim::from(row_stride).over(&Dim::product(&output.dims[axis + 1..]))?.known()?;
    Some(RowAxis { axis, inner })
}
