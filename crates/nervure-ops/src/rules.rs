//! Pieces of inference that many operators share.

use nervure_exec::Size;
use nervure_graph::{Dim, Dims, Int, Node, RowAxis, TensorType};
use nervure_tensor::{DType, Error, Result, Shape, ensure, error, join};
use smallvec::SmallVec;

use crate::Arithmetic;
use crate::emit::converted;
use nervure_kernels::pointwise::Binary;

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

/// A size or a count that goes by `name`.
pub fn size(name: &str, value: i64) -> Result<usize> {
    usize::try_from(value).map_err(|_| error!(InvalidModel, "`{name}` can't be {value}"))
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

/// Follows an element-wise function of `N` lists, which broadcast.
pub fn follow_each<const N: usize>(
    node: &Node<'_>,
    f: impl Fn([&Int; N]) -> Option<Int>,
) -> Option<Vec<Int>> {
    let lists: Vec<_> =
        (0..node.input_count()).map(|position| node.values(position)).collect::<Option<_>>()?;
    let lists: &[_; N] = lists[..].try_into().ok()?;
    let len = node.output(0)?.elements()?;
    lists.iter().all(|list| list.len() == 1 || list.len() == len).then_some(())?;
    (0..len).map(|i| f(lists.each_ref().map(|list| &list[i % list.len()]))).collect()
}

/// A computed size as an element of the first output, if its type holds that exactly. For a narrow
/// type, runs in which it wouldn't take another plan.
pub fn followed(node: &Node<'_>, size: Size) -> Option<Int> {
    let most = match node.output(0)?.dtype {
        DType::I32 => i32::MAX,
        DType::F32 => MOST_WHOLE_FLOAT,
        _ => return Some(size.into()),
    };
    // A size that is an `i32` as a file declares it is one in any run of such a file.
    let is_declared = size.known().is_none() && !size.has_scope() && most == i32::MAX;
    (is_declared || (Size::from(most).reaches(&size) * size.reaches(-most)).decide()?)
        .then(|| size.into())
}

/// Up to here, a quotient of whole `f32`s is never rounded to a whole number that it isn't.
const MOST_WHOLE_FLOAT: i32 = 1 << 23;

/// The elements of the first input, rounded down, if that is a float that exporters make of sizes:
/// a whole number, a quotient of two, or the multiple of one. With `up`, they are rounded up.
pub fn rounded(node: &Node<'_>, up: bool) -> Option<Vec<Int>> {
    if let Some(whole) = node.values(0) {
        return Some(whole);
    }
    let (&Arithmetic(function), source) = node.source(0)?;
    (source.input_count() == 2 && all_f32(&source)).then_some(())?;
    let sign = if up { -1 } else { 1 };
    let list = match function {
        Binary::Div => follow_each(&source, |[a, b]| {
            let (a, b) = (a.exact()?, b.exact()?);
            let is_usual = a.reaches(0) * Size::from(MOST_WHOLE_FLOAT).reaches(&a) * b.reaches(1);
            is_usual.decide()?.then(|| ((a * sign).over(b) * sign).into())
        })?,
        Binary::Mul => {
            let (sizes, scales) = [(0, 1), (1, 0)]
                .into_iter()
                .find_map(|(a, b)| source.sizes(a).zip(source.value(b)))?;
            let (scales, len) = (scales.as_slice::<f32>().ok()?, source.output(0)?.elements()?);
            [sizes.len(), scales.len()].iter().all(|own| [1, len].contains(own)).then_some(())?;
            let product = |i: usize| {
                let (size, scale) = (&sizes[i % sizes.len()], scales[i % scales.len()]);
                (scale > 0.0 && size.reaches(0).decide()?)
                    .then(|| ((size * sign).scaled_by(scale) * sign).into())
            };
            (0..len).map(product).collect::<Option<_>>()?
        }
        _ => return None,
    };
    list.iter().map(|own| followed(node, own.exact()?)).collect()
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
