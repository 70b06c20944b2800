//! How common operators run across an axis whose size depends on data, as in summing what `NonZero`
//! picked. No tile of rows can do that, so planning them would compile a plan for each new size.

use bytemuck::{cast_slice_mut, pod_read_unaligned as read};
use nervure_graph::{Evaluator, Graph, OpId, Operands, Results};
use nervure_kernels::reduce::{Axis, Reduction};
use nervure_tensor::{DType, Result, Shape, TensorView, ensure, error};

use super::{Along, resizing_form, sequence};
use crate::indexing::{ScatterNd, TopK, resolve};
use crate::reduce::Reducer;
use crate::{Concat, Gather, Reduce, Size, emit, rules};

/// A way to run an operator between plans with the bits that a plan gives, if it has one.
pub fn crossing_form(graph: &Graph, op: OpId) -> Option<Evaluator> {
    let dtype = || graph.declaration((*graph.inputs(op).first()?)?).dtype;
    Some(if let Some(&own) = graph.get::<crate::Shape>(op) {
        Box::new(move |operands, results, _| {
            let input = operands.tensor(0)?;
            let sizes = own.of(input.shape());
            write_integers(results, &[sizes.len()], sizes.iter().copied())
        })
    } else if graph.get::<Size>(op).is_some() {
        Box::new(|operands, results, _| {
            write_integers(results, &[], [operands.tensor(0)?.shape().iter().product()])
        })
    } else if let Some(&Concat { axis }) = graph.get(op) {
        Box::new(move |operands, results, _| {
            let parts = (0..operands.count).filter_map(|position| operands.optional(position));
            sequence::concat(parts, axis, false, results)
        })
    } else if let Some(&Gather { axis }) = graph.get(op) {
        Box::new(move |operands, results, places| gather(axis, operands, results, places))
    } else if graph.get::<ScatterNd>(op).is_some_and(|own| own.replaces()) {
        Box::new(|operands, results, _| scatter(operands, results))
    } else if let Some(&own) = graph.get::<TopK>(op) {
        let key: Key = match dtype()? {
            DType::F32 => |own, bytes| own.float_key(read::<f32>(bytes).into()),
            DType::I64 => |own, bytes| own.signed_key(read(bytes)),
            _ => return None,
        };
        Box::new(move |operands, results, order| top(own, key, operands, results, order))
    } else if let Some(&own) = graph.get::<Reduce>(op) {
        let (axes, dtype) = (own.axes(&graph.node(op)).ok()??, dtype()?);
        let (first, last) = (*axes.first()?, *axes.last()?);
        let reduction = match own.reducer {
            _ if last - first >= axes.len() || !matches!(dtype, DType::F32 | DType::I64) => None,
            Reducer::Mean if dtype == DType::F32 => Some(Reduction::Sum),
            Reducer::Sum => Some(Reduction::Sum),
            Reducer::Max => Some(Reduction::Max),
            Reducer::Min => Some(Reduction::Min),
            Reducer::Prod => Some(Reduction::Product),
            _ => None,
        }?;
        Box::new(move |operands, results, _| {
            reduce(own, reduction, first..last + 1, operands.tensor(0)?, results)
        })
    } else {
        return resizing_form(graph, op);
    })
}

fn write_integers(
    results: &mut Results<'_>,
    shape: &[usize],
    values: impl IntoIterator<Item = usize>,
) -> Result<()> {
    let target = results.shaped(0, DType::I64, shape)?.chunks_exact_mut(8);
    target.zip(values).for_each(|(own, value)| own.copy_from_slice(&(value as i64).to_ne_bytes()));
    Ok(())
}

fn joined(parts: &[&[usize]]) -> Result<Shape> {
    Shape::collect(parts.iter().copied().flatten().copied().map(Ok))
}

fn gather(
    axis: i64,
    operands: &Operands<'_>,
    results: &mut Results<'_>,
    places: &mut Vec<usize>,
) -> Result<()> {
    let (table, indices) = (operands.tensor(0)?, operands.tensor(1)?);
    let (shape, axis) = (table.shape(), rules::axis(axis, table.shape().len())?);
    places.clear();
    for index in operands.integers(1)?.into_iter().flatten() {
        places.push(resolve(index, shape[axis])?);
    }
    let shape = joined(&[&shape[..axis], indices.shape(), &shape[axis + 1..]])?;
    let target = results.shaped(0, table.dtype(), &shape)?;
    Along::of(&table, axis).gather(table.as_bytes(), places.iter().copied(), target);
    Ok(())
}

fn scatter(operands: &Operands<'_>, results: &mut Results<'_>) -> Result<()> {
    let (data, indices, updates) = (operands.tensor(0)?, operands.tensor(1)?, operands.tensor(2)?);
    let misfit = || {
        let [data, indices, updates] = [&data, &indices, &updates].map(TensorView::shape);
        error!(InvalidInput, "indices {indices:?} and updates {updates:?} don't fit {data:?}")
    };
    let (&len, tuples) = indices.shape().split_last().ok_or_else(misfit)?;
    let (sizes, slice) = data.shape().split_at_checked(len).ok_or_else(misfit)?;
    if updates.dtype() != data.dtype() || *updates.shape() != *joined(&[tuples, slice])? {
        return Err(misfit());
    }
    let target = results.shaped(0, data.dtype(), data.shape())?;
    target.copy_from_slice(data.as_bytes());
    let bytes = slice.iter().product::<usize>() * data.dtype().size();
    let mut indices = operands.integers(1)?.into_iter().flatten();
    for update in updates.as_bytes().chunks_exact(bytes.max(1)) {
        let deeper = |place, (&size, index)| resolve(index, size).map(|own| place * size + own);
        let place = sizes.iter().zip(&mut indices).try_fold(0, deeper)?;
        target[place * bytes..][..bytes].copy_from_slice(update);
    }
    Ok(())
}

type Key = fn(TopK, &[u8]) -> u64;

fn top(
    own: TopK,
    key: Key,
    operands: &Operands<'_>,
    results: &mut Results<'_>,
    order: &mut Vec<usize>,
) -> Result<()> {
    let (input, wanted) = (operands.tensor(0)?, operands.integer(1)?.unwrap_or(0));
    let (axis, size) = (rules::axis(own.axis, input.shape().len())?, input.dtype().size());
    let Along { blocks, len, bytes } = Along::of(&input, axis);
    ensure!((0..=len as i64).contains(&wanted), InvalidInput, "it can't take {wanted} of {len}");
    let (count, inner) = (wanted as usize, bytes / size);
    let shape = Along::spliced(input.shape(), axis..axis + 1, Some(count))?;
    results.shaped(0, input.dtype(), &shape)?;
    // The node may leave out the positions.
    if results.tensors.len() > 1 {
        results.shaped(1, DType::I64, &shape)?;
    }
    for (block, column) in (0..blocks * inner).map(|line| (line / inner, line % inner)) {
        let element =
            |i: usize| &input.as_bytes()[((block * len + i) * inner + column) * size..][..size];
        let rank = |&i: &usize| (key(own, element(i)), i);
        order.clear();
        order.extend(0..len);
        if count < len {
            order.select_nth_unstable_by_key(count, rank);
        }
        order[..count].sort_unstable_by_key(rank);
        for (place, &i) in order[..count].iter().enumerate() {
            let at = (block * count + place) * inner + column;
            for (result, value) in
                results.tensors.iter_mut().zip([element(i), &(i as i64).to_ne_bytes()])
            {
                result.bytes_mut()?[at * value.len()..][..value.len()].copy_from_slice(value);
            }
        }
    }
    Ok(())
}

fn reduce(
    own: Reduce,
    reduction: Reduction,
    axes: std::ops::Range<usize>,
    input: TensorView<'_>,
    results: &mut Results<'_>,
) -> Result<()> {
    let shape = input.shape();
    ensure!(axes.end <= shape.len(), InvalidInput, "shape {shape:?} has no axis {}", axes.end - 1);
    let (before, after) = (&shape[..axes.start], &shape[axes.end..]);
    let kept = &[1; Shape::MAX_RANK][..if own.keep_dims { axes.len() } else { 0 }];
    let (isa, axis) =
        (results.isa, Axis { len: shape[axes].iter().product(), inner: after.iter().product() });
    let target = results.shaped(0, input.dtype(), &joined(&[before, kept, after])?)?;
    match input.dtype() {
        _ if target.is_empty() => {}
        DType::I64 => emit::plain_reduction::<i64>(reduction, axis, input.as_bytes(), target),
        _ => {
            let (source, target) = (input.as_slice()?, cast_slice_mut(target));
            reduction.run(isa, axis, source, target);
            if own.reducer == Reducer::Mean {
                target.iter_mut().for_each(|sum| *sum /= axis.len as f32);
            }
        }
    }
    Ok(())
}
