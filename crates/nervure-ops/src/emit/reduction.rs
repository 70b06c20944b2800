//! Reductions over some axes.

use nervure_exec::{Io, Needs, Shapes, Size, SizeList, sizes};
use nervure_graph::{Lowering, Sizes, View};
use nervure_kernels::pointwise::Binary;
use nervure_kernels::reduce::{Axis, Reduction, each_line, sum_f64};
use nervure_tensor::{DType, Result, with_element};

use super::{LoweringExt, Number};
use crate::Formula;
use crate::rules::unsupported;

/// Lays a view out as a dense `[outer, len, inner]`, with the sorted `axes` merged in the middle.
/// Also gives its shape with those axes cut to 1.
pub fn lines(lowering: &mut Lowering<'_>, view: &View, axes: &[usize]) -> Result<(View, SizeList)> {
    let (dims, end) = (view.dims(), axes.last().map_or(0, |last| last + 1));
    let mut kept = SizeList::from(dims);
    axes.iter().for_each(|&axis| kept[axis] = Size::ONE);
    let before = (0..end).filter(|axis| !axes.contains(axis));
    let order = Sizes::from_iter(before.chain(axes.iter().copied()).chain(end..view.rank()));
    let [outer, inner] = [&kept[..end], &kept[end..]].map(|sizes| sizes.iter().product::<Size>());
    let source = lowering.dense(&view.permuted(&order))?;
    Ok((lowering.reshape(&source, &sizes![outer, terms(view, axes), inner])?, kept))
}

/// The reduced axis of a step whose first input was laid out by [`lines`].
pub fn axis_of(shapes: &Shapes<'_>) -> Axis {
    let [len, inner] = shapes.input(0).last();
    Axis { len, inner }
}

/// How many elements lie along some axes.
pub fn terms(view: &View, axes: &[usize]) -> Size {
    axes.iter().map(|&axis| &view.dims()[axis]).product()
}

/// Divides sums of `count` terms each by that count, and applies a function to the means.
pub fn of_means(
    lowering: &mut Lowering<'_>,
    sums: &View,
    count: &Size,
    function: &Formula,
) -> Result<View> {
    let x = Formula::input;
    let inputs = [sums.clone(), super::number_of(lowering, count, sums.dtype())?];
    super::formula(lowering, &function.substitute(|_| x(0) / x(1)), &inputs, sums.dims())
}

/// Reduces the sorted `axes`, which stay with a size of 1.
pub fn reduction(
    lowering: &mut Lowering<'_>,
    reduction: Reduction,
    view: &View,
    axes: &[usize],
) -> Result<View> {
    if lowering.is_lifted(view) {
        let axes = Sizes::from_iter(axes.iter().map(|axis| axis + 1));
        return lowering.across_rows(std::slice::from_ref(view), |lowering, views| {
            self::reduction(lowering, reduction, &views[0], &axes)
        });
    }
    let (source, shape) = lines(lowering, view, axes)?;
    let (result, isa) = (lowering.buffer(view.dtype(), &shape)?, lowering.isa());
    let label = format!("reduce {reduction:?} of {}", source.dims()[1]);
    let plain: fn(Reduction, Axis, &[u8], &mut [u8]) = match view.dtype() {
        DType::F32 => {
            let resize = |shapes: &Shapes<'_>| {
                let axis = axis_of(shapes);
                Ok((axis, Needs::of_rows(shapes, axis.inner, 4 * shapes.input(0).elements())))
            };
            lowering.resizable_step(label, [&source], [&result], resize, move |&axis, io| {
                let (block, len) = (io.block(), axis.len * axis.inner);
                let source = &io.input(0)[block.rows().start * len..block.rows().end * len];
                reduction.run(isa, axis, source, block.into_slice());
                Ok(())
            });
            return Ok(result);
        }
        DType::F64 if reduction == Reduction::Sum => {
            lowering.resizable_step(label, [&source], [&result], by_lines, move |&axis, io| {
                sum_f64(isa, axis, io.input(0), io.output(0));
                Ok(())
            });
            return Ok(result);
        }
        DType::Bool if reduction == Reduction::Max => plain::<u8>,
        DType::Bool if reduction == Reduction::Min => {
            |_, axis, source, target| each_line(axis, source, target, |line| line.fold(1, u8::min))
        }
        DType::F64 => plain::<f64>,
        dtype => {
            with_element!(dtype, T in integers => plain::<T>, else return Err(unsupported(dtype)))
        }
    };
    lowering.resizable_step(label, [&source], [&result], by_lines, move |&axis, io| {
        plain(reduction, axis, io.input(0), io.output(0));
        Ok(())
    });
    Ok(result)
}

/// The resize phase of a step that is a plain loop over [`lines`].
pub fn by_lines(shapes: &Shapes<'_>) -> Result<(Axis, Needs)> {
    Ok((axis_of(shapes), Needs::whole(32 * shapes.input(0).elements())))
}

/// The exact mean of integers over the sorted `axes`, rounded toward zero. An empty mean is 0.
pub fn integer_mean(lowering: &mut Lowering<'_>, view: &View, axes: &[usize]) -> Result<View> {
    fn means<T: Number + Into<i128> + TryFrom<i128>>(axis: Axis, io: &Io<'_>) {
        let count = axis.len.max(1) as i128;
        each_line(axis, io.input::<T>(0), io.output(0), |line| {
            // A mean lies among its terms, so it fits.
            T::try_from(line.map(T::into).sum::<i128>() / count).unwrap_or(T::ZERO)
        });
    }
    let dtype = view.dtype();
    let means: fn(Axis, &Io<'_>) =
        with_element!(dtype, T in integers => means::<T>, else return Err(unsupported(dtype)));
    let (source, shape) = lines(lowering, view, axes)?;
    let result = lowering.buffer(dtype, &shape)?;
    let label = format!("mean of {}", source.dims()[1]);
    lowering.resizable_step(label, [&source], [&result], by_lines, move |&axis, io| {
        means(axis, io);
        Ok(())
    });
    Ok(result)
}

/// Reduces a type that has no vector kernel.
fn plain<T: Number>(reduction: Reduction, axis: Axis, source: &[u8], target: &mut [u8]) {
    let (op, identity) = match reduction {
        Reduction::Sum => (Binary::Add, T::ZERO),
        Reduction::Product => (Binary::Mul, T::ONE),
        Reduction::Min => (Binary::Min, T::HIGHEST),
        Reduction::Max => (Binary::Max, T::LOWEST),
    };
    // An empty slice may be misaligned.
    let source = if source.is_empty() { &[] } else { bytemuck::cast_slice(source) };
    each_line(axis, source, bytemuck::cast_slice_mut(target), |line| {
        line.fold(identity, |a, b| T::combine(op, a, b))
    });
}
