//! Working along axes that have [margins](nervure_graph::Margin).

use nervure_exec::Io;
use nervure_graph::{Extents, Formula, Lowering, Sizes, View};
use nervure_kernels::copy;
use nervure_kernels::reduce::Reduction;
use nervure_tensor::{DType, Result};

use super::reduction::gathered;
use super::{cast, concat, filled, formula};
use crate::dynamic::Along;

/// How many elements a run has along some axes of a view, in each of so many equal parts.
pub fn count(
    lowering: &mut Lowering<'_>,
    (view, extents): (&View, &Extents),
    axes: &[usize],
    parts: usize,
    dtype: DType,
) -> Result<View> {
    let lengths = Vec::from_iter(axes.iter().filter_map(|&axis| extents.of(axis)));
    let others = axes.iter().filter(|&&axis| extents.of(axis).is_none());
    let fixed = others.map(|&axis| view.shape()[axis]).product::<usize>();
    if lengths.is_empty() {
        return filled(lowering, dtype, (fixed / parts) as f64, &[]);
    }
    let count = lowering.buffer(DType::F64, &[])?;
    lowering.step("count", 1, [], [&count], move |io| {
        let all = lengths.iter().fold(fixed, |count, &own| count * io.length(own));
        io.output(0)[0] = (all / parts) as f64;
        Ok(())
    });
    cast(lowering, &count, dtype)
}

/// A function of means, from the sums over some axes of a view that is shaped like the first input.
/// Each sum takes in one of so many equal `parts` of those.
pub fn of_means(
    lowering: &mut Lowering<'_>,
    (terms, axes): (&View, &[usize]),
    (sums, parts): (&View, usize),
    function: &Formula,
) -> Result<View> {
    let (x, extents) = (Formula::input, lowering.extents(0));
    let inputs = [sums.clone(), count(lowering, (terms, &extents), axes, parts, sums.dtype())?];
    formula(lowering, &function.substitute(|_| x(0) / x(1)), &inputs, sums.shape())
}

/// Joins two views along an axis, with the second where the first one's margin starts.
pub fn appended(
    lowering: &mut Lowering<'_>,
    (first, extents): (&View, &Extents),
    second: &View,
    axis: usize,
) -> Result<View> {
    let Some(length) = extents.of(axis) else {
        return concat(lowering, &[first.clone(), second.clone()], axis);
    };
    let parts = [lowering.dense(first)?, lowering.dense(second)?];
    let ([room, more], mut shape) =
        ([first, second].map(|own| own.shape()[axis]), Sizes::from(first.shape()));
    shape[axis] += more;
    let result = lowering.buffer(first.dtype(), &shape)?;
    let along = Along::new(&shape, first.dtype().size(), axis);
    lowering.step("append", 4 * result.elements(), &parts, [&result], move |io| {
        let (start, target) = (io.length(length), io.output(0));
        along.write(target, 0..room, io.input(0));
        along.write(target, start..start + more, io.input(1));
        Ok(())
    });
    Ok(result)
}

/// A view that is shaped like the input at `position`, with `value` in every margin. Whatever else lay
/// there might be an error, such as an index out of range.
pub fn with_margins(
    lowering: &mut Lowering<'_>,
    (view, position): (&View, usize),
    value: f64,
) -> Result<View> {
    lowering.extents(position).0.into_iter().try_fold(view.clone(), |view, (axis, length)| {
        lowering.fill_margin(view, (axis, move |io: &Io<'_>| io.length(length)), value)
    })
}

/// The input at `position`, with zeros in every margin.
pub fn indices(lowering: &mut Lowering<'_>, position: usize) -> Result<View> {
    lowering.input(position).and_then(|own| with_margins(lowering, (&own, position), 0.0))
}

/// What makes no difference to a reduction.
pub fn neutral(reduction: Reduction) -> f64 {
    match reduction {
        Reduction::Sum => 0.0,
        Reduction::Product => 1.0,
        Reduction::Min => f64::INFINITY,
        Reduction::Max => f64::NEG_INFINITY,
    }
}

/// Takes the sorted `axes` as one line, with a run's elements at its start and `fill` after them.
/// So a sum of them has the order, and the bits, that it has with no margin.
pub fn closed_up(
    lowering: &mut Lowering<'_>,
    (view, extents): (&View, &Extents),
    axes: &[usize],
    fill: f64,
) -> Result<View> {
    if has_gaps(extents, axes) {
        return reflowed(lowering, (view, extents), axes, Some(fill));
    }
    match axes.first().and_then(|&axis| Some((axis, extents.of(axis)?))) {
        Some((axis, length)) => {
            lowering.fill_margin(view.clone(), (axis, move |io: &Io<'_>| io.length(length)), fill)
        }
        None => Ok(view.clone()),
    }
}

/// Undoes [`closed_up`].
pub fn spread_out(
    lowering: &mut Lowering<'_>,
    (view, extents): (&View, &Extents),
    axes: &[usize],
) -> Result<View> {
    if has_gaps(extents, axes) {
        reflowed(lowering, (view, extents), axes, None)
    } else {
        Ok(view.clone())
    }
}

/// The first input in the shape of the first output, with a run's elements in the same order.
pub fn reshaped(lowering: &mut Lowering<'_>) -> Result<View> {
    let (input, shape) = (lowering.input(0)?, lowering.output_shape(0)?);
    let (before, after) = (lowering.extents(0), lowering.node().output_extents(0));
    // How many stretches of memory each margin ends.
    let breaks = |extents: &Extents, sizes: &[usize]| {
        Vec::from_iter(extents.0.iter().map(|own| sizes[..own.0].iter().product::<usize>()))
    };
    if breaks(&before, input.shape()) == breaks(&after, &shape) {
        return lowering.reshape(&input, &shape);
    }
    let line = closed_up(lowering, (&input, &before), &Vec::from_iter(0..input.rank()), 0.0)?;
    let line = lowering.reshape(&line, &shape)?;
    spread_out(lowering, (&line, &after), &Vec::from_iter(0..shape.len()))
}

/// Whether margins lie among the elements, and not just after them.
fn has_gaps(extents: &Extents, axes: &[usize]) -> bool {
    axes.iter().skip(1).any(|&axis| extents.of(axis).is_some())
}

/// Closes the gaps if it has a fill, and otherwise opens them.
fn reflowed(
    lowering: &mut Lowering<'_>,
    (view, extents): (&View, &Extents),
    axes: &[usize],
    fill: Option<f64>,
) -> Result<View> {
    let order = gathered(axes, view.rank());
    let position = |axis| order.iter().position(|&own| own == axis).expect("it has every axis");
    let (source, first) = (lowering.dense(&view.permuted(&order))?, position(axes[0]));
    let result = lowering.buffer(view.dtype(), source.shape())?;
    let element = lowering.number(fill.unwrap_or(0.0), view.dtype())?;
    let own = (0..).zip(axes).filter_map(|(at, &axis)| Some((at, extents.of(axis)?)));
    let (extents, capacity) = (Extents(own.collect()), source.shape()[first..].to_vec());
    lowering.step(
        "move margins",
        4 * result.elements(),
        [&source, &element],
        [&result],
        move |io| {
            let (shape, element) = (extents.shape(io, &capacity)?, io.input::<u8>(1));
            let [used, bytes] =
                [&shape[..], &capacity].map(|own| own.iter().product::<usize>() * element.len());
            for (source, target) in io.input(0).chunks(bytes).zip(io.output(0).chunks_mut(bytes)) {
                if fill.is_none() {
                    copy::corner((&shape, &source[..used]), (&capacity, target));
                    continue;
                }
                let (line, rest) = target.split_at_mut(used);
                copy::corner((&capacity, source), (&shape, line));
                copy::fill(element, rest);
            }
            Ok(())
        },
    );
    Ok(result.permuted(&Vec::from_iter((0..view.rank()).map(position))))
}
