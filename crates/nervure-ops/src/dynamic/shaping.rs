//! How the operators that take a shape as an input run when that shape is computed from data.
//! Planning them would compile a plan for each new value.

use nervure_graph::{Evaluator, Graph, OpId, Operands, Results};
use nervure_tensor::{Result, Shape, Tensor, TensorView, bail, ensure, error, with_element};

use crate::indexing::Range;
use crate::slice::resolve_cut;
use crate::{ConstantOfShape, Expand, Reshape, Slice, rules};

/// A way to run an operator between plans, if it has one.
pub fn resizing_form(graph: &Graph, op: OpId) -> Option<Evaluator> {
    Some(if let Some(&Reshape { allow_zero }) = graph.get(op) {
        Box::new(move |operands, results, _| reshape(allow_zero, operands, results))
    } else if let Some(ConstantOfShape { value }) = graph.get(op).cloned() {
        Box::new(move |operands, results, _| fill(&value, operands, results))
    } else if graph.get::<Expand>(op).is_some() {
        Box::new(|operands, results, _| expand(operands, results))
    } else if graph.get::<Slice>(op).is_some() {
        Box::new(|operands, results, _| slice(operands, results))
    } else if graph.get::<Range>(op).is_some() {
        Box::new(|operands, results, _| range(operands, results))
    } else {
        return None;
    })
}

fn list<'a>(
    operands: &Operands<'a>,
    position: usize,
) -> Result<impl ExactSizeIterator<Item = i64> + Clone + use<'a>> {
    operands.integers(position)?.ok_or_else(|| error!(InvalidModel, "input {position} is missing"))
}

fn size(listed: i64) -> Result<usize> {
    listed.try_into().map_err(|_| error!(InvalidInput, "a size is {listed}"))
}

fn reshape(allow_zero: bool, operands: &Operands<'_>, results: &mut Results<'_>) -> Result<()> {
    let (input, listed) = (operands.tensor(0)?, list(operands, 1)?);
    let misfit = || {
        error!(
            InvalidInput,
            "shape {:?} can't become {:?}",
            input.shape(),
            Vec::from_iter(listed.clone())
        )
    };
    let with_free = |free: usize| {
        Shape::collect(listed.clone().enumerate().map(|(axis, listed)| match listed {
            -1 => Ok(free),
            0 if !allow_zero => input.shape().get(axis).copied().ok_or_else(misfit),
            _ => size(listed),
        }))
    };
    let (elements, free_axes) = (
        input.shape().iter().product::<usize>(),
        listed.clone().filter(|&size| size == -1).count(),
    );
    let free =
        if free_axes == 0 { Some(1) } else { elements.checked_div(with_free(1)?.elements()) };
    let shape = with_free(free.filter(|_| free_axes <= 1).ok_or_else(misfit)?)?;
    if shape.elements() != elements {
        return Err(misfit());
    }
    results.shaped(0, input.dtype(), &shape)?.copy_from_slice(input.as_bytes());
    Ok(())
}

fn fill(value: &Tensor, operands: &Operands<'_>, results: &mut Results<'_>) -> Result<()> {
    let target =
        results.shaped(0, value.dtype(), &Shape::collect(list(operands, 0)?.map(size))?)?;
    target
        .chunks_exact_mut(value.dtype().size())
        .for_each(|element| element.copy_from_slice(value.as_bytes()));
    Ok(())
}

/// For each axis of a result, its size and the bytes between its neighbours in the source.
type Axes = [(usize, isize); Shape::MAX_RANK];

/// The axes of a dense tensor, at the end of `rank` of them.
fn dense_axes(tensor: &TensorView<'_>, rank: usize) -> Axes {
    let (mut axes, mut stride) = ([(1, 0); Shape::MAX_RANK], tensor.dtype().size());
    for (axis, &size) in axes[..rank].iter_mut().rev().zip(tensor.shape().iter().rev()) {
        (*axis, stride) = ((size, stride as isize), stride * size);
    }
    axes
}

fn expand(operands: &Operands<'_>, results: &mut Results<'_>) -> Result<()> {
    let (input, listed) = (operands.tensor(0)?, Shape::collect(list(operands, 1)?.map(size))?);
    let rank = listed.len().max(input.shape().len());
    let mut axes = dense_axes(&input, rank);
    for (axis, &size) in axes[..rank].iter_mut().rev().zip(listed.iter().rev()) {
        match axis.0 {
            own if own == size || size == 1 => {}
            1 => *axis = (size, 0),
            _ => bail!(InvalidInput, "shapes {:?} and {listed:?} don't broadcast", input.shape()),
        }
    }
    copy_out(&input, 0, &axes[..rank], results)
}

fn slice(operands: &Operands<'_>, results: &mut Results<'_>) -> Result<()> {
    let (input, starts, ends) = (operands.tensor(0)?, list(operands, 1)?, list(operands, 2)?);
    let (rank, mut cut_axes, mut steps) =
        (input.shape().len(), operands.integers(3)?, operands.integers(4)?);
    let are_alike = ends.len() == starts.len()
        && cut_axes.iter().chain(&steps).all(|list| list.len() == starts.len());
    ensure!(are_alike, InvalidInput, "its lists differ in length");
    let (mut axes, mut origin, mut is_cut) =
        (dense_axes(&input, rank), 0, [false; Shape::MAX_RANK]);
    for (number, (start, end)) in (0..).zip(starts.zip(ends)) {
        let axis = rules::axis(cut_axes.as_mut().and_then(Iterator::next).unwrap_or(number), rank)?;
        let step = steps.as_mut().and_then(Iterator::next).unwrap_or(1);
        ensure!(step != 0, InvalidInput, "a step is 0");
        ensure!(
            !std::mem::replace(&mut is_cut[axis], true),
            InvalidInput,
            "axis {axis} is listed twice"
        );
        let ((first, len), stride) = (resolve_cut(start, end, step, axes[axis].0), axes[axis].1);
        origin += first as isize * stride;
        axes[axis] = (len, if len > 1 { stride * step as isize } else { 0 });
    }
    copy_out(&input, origin, &axes[..rank], results)
}

fn copy_out(
    input: &TensorView<'_>,
    origin: isize,
    axes: &[(usize, isize)],
    results: &mut Results<'_>,
) -> Result<()> {
    fn copy(source: &[u8], origin: isize, axes: &[(usize, isize)], target: &mut [u8]) {
        let Some((&(size, stride), inner)) = axes.split_first() else {
            return target.copy_from_slice(&source[origin as usize..][..target.len()]);
        };
        for (position, part) in (0..).zip(target.chunks_exact_mut(target.len() / size)) {
            copy(source, origin + position * stride, inner, part);
        }
    }
    let target =
        results.shaped(0, input.dtype(), &Shape::collect(axes.iter().map(|axis| Ok(axis.0)))?)?;
    // The last axes, as far as they lie side by side, are copied as one run.
    let (mut outer, mut run) = (axes, input.dtype().size());
    while let Some((&(size, _), rest)) =
        outer.split_last().filter(|((size, stride), _)| *size == 1 || *stride == run as isize)
    {
        (outer, run) = (rest, run * size);
    }
    if !target.is_empty() {
        copy(input.as_bytes(), origin, outer, target);
    }
    Ok(())
}

fn range(operands: &Operands<'_>, results: &mut Results<'_>) -> Result<()> {
    let dtype = operands.tensor(0)?.dtype();
    macro_rules! limits {
        ($T:ty) => {
            match [0, 1, 2].map(|position| operands.tensor(position)?.as_slice::<$T>()) {
                [Ok(&[start]), Ok(&[limit]), Ok(&[delta])] if delta != <$T>::default() => {
                    (start, limit, delta)
                }
                _ => bail!(
                    InvalidInput,
                    "it needs three scalars of one type, and a step that isn't 0"
                ),
            }
        };
    }
    with_element!(dtype, T in [I16: i16, I32: i32, I64: i64] => {
        let (start, limit, delta) = limits!(T);
        let reach = (i128::from(limit) - i128::from(start)) * i128::from(delta.signum());
        let len = reach.max(0).cast_unsigned().div_ceil(delta.unsigned_abs().into());
        let target = results.shaped(0, dtype, &[len.try_into().unwrap_or(usize::MAX)])?;
        let values = std::iter::successors(Some(start), |value| Some(value.wrapping_add(delta)));
        bytemuck::cast_slice_mut(target).iter_mut().zip(values).for_each(|(own, value)| *own = value);
    }, else with_element!(dtype, T in [F32: f32, F64: f64] => {
        let [start, limit, delta] = <[T; 3]>::from(limits!(T)).map(f64::from);
        let len = libm::ceil((limit - start) / delta);
        ensure!(!len.is_nan(), InvalidInput, "its limits give no length");
        let target = bytemuck::cast_slice_mut::<_, T>(results.shaped(0, dtype, &[len as usize])?);
        target.iter_mut().enumerate().for_each(|(position, own)| *own = (start + position as f64 * delta) as T);
    }, else return Err(rules::unsupported(dtype))));
    Ok(())
}
