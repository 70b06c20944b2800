//! Reductions over some axes.

use nervure_exec::{Grid, Io};
use nervure_graph::{Extents, Lowering, Sizes, View};
use nervure_kernels::pointwise::Binary;
use nervure_kernels::reduce::{Axis, Reduction, each_line};
use nervure_tensor::{DType, Result, with_element};

use super::Number;
use crate::rules::unsupported;

/// Lays a view out as a dense `[outer, len, inner]`, with the sorted `axes` merged in the middle.
/// Also gives its shape with those axes cut to 1.
pub fn lines(
    lowering: &mut Lowering<'_>,
    view: &View,
    axes: &[usize],
) -> Result<(View, Axis, Sizes)> {
    let (shape, is_reduced) = (view.shape(), |axis: &usize| axes.contains(axis));
    let kept =
        (0..view.rank()).map(|axis| if is_reduced(&axis) { 1 } else { shape[axis] }).collect();
    let (end, order) = (axes.last().map_or(0, |last| last + 1), gathered(axes, view.rank()));
    let axis = Axis {
        len: axes.iter().map(|&axis| shape[axis]).product(),
        inner: shape[end..].iter().product(),
    };
    Ok((lowering.dense(&view.permuted(&order))?, axis, kept))
}

/// The order in which the sorted `axes` stand together, where the last of them is.
pub(super) fn gathered(axes: &[usize], rank: usize) -> Sizes {
    let end = axes.last().map_or(0, |last| last + 1);
    let before = (0..end).filter(|axis| !axes.contains(axis));
    before.chain(axes.iter().copied()).chain(end..rank).collect()
}

/// As [`reduction`], for a view that may have margins along those axes.
pub fn reduction_within(
    lowering: &mut Lowering<'_>,
    reduction: Reduction,
    view: (&View, &Extents),
    axes: &[usize],
) -> Result<View> {
    let terms = super::closed_up(lowering, view, axes, super::neutral(reduction))?;
    self::reduction(lowering, reduction, &terms, axes)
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
    let (source, axis, shape) = lines(lowering, view, axes)?;
    let (result, isa) = (lowering.buffer(view.dtype(), &shape)?, lowering.isa());
    let (label, work) = (format!("reduce {reduction:?} of {}", axis.len), 4 * source.elements());
    let plain: fn(Reduction, Axis, &[u8], &mut [u8]) = match view.dtype() {
        DType::F32 => {
            let grid = Grid::of_rows([result.elements() / axis.inner.max(1), axis.inner], work);
            lowering.divided_step(label, work, grid, [&source], [&result], move |io| {
                let (block, len) = (io.block(), axis.len * axis.inner);
                let source = &io.input(0)[block.rows().start * len..block.rows().end * len];
                reduction.run(isa, axis, source, block.into_slice());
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
    lowering.step(label, 8 * work, [&source], [&result], move |io| {
        plain(reduction, axis, io.input(0), io.output(0));
        Ok(())
    });
    Ok(result)
}

/// The exact mean of integers over the sorted `axes`, rounded toward zero. That of none is 0.
pub fn integer_mean(
    lowering: &mut Lowering<'_>,
    (view, extents): (&View, &Extents),
    axes: &[usize],
) -> Result<View> {
    fn means<T: Number + Into<i128> + TryFrom<i128>>(axis: Axis, io: &Io<'_>) {
        let count = i128::from(io.input::<i64>(1)[0].max(1));
        each_line(axis, io.input::<T>(0), io.output(0), |line| {
            // A mean lies among its terms, so it fits.
            T::try_from(line.map(T::into).sum::<i128>() / count).unwrap_or(T::ZERO)
        });
    }
    let dtype = view.dtype();
    let means: fn(Axis, &Io<'_>) =
        with_element!(dtype, T in integers => means::<T>, else return Err(unsupported(dtype)));
    let count = super::count(lowering, (view, extents), axes, 1, DType::I64)?;
    let terms = super::closed_up(lowering, (view, extents), axes, 0.0)?;
    let (source, axis, shape) = lines(lowering, &terms, axes)?;
    let (result, label) = (lowering.buffer(dtype, &shape)?, format!("mean of {}", axis.len));
    lowering.step(label, 32 * source.elements(), [&source, &count], [&result], move |io| {
        means(axis, io);
        Ok(())
    });
    Ok(result)
}

/// Reduces a type that has no vector kernel.
pub fn plain<T: Number>(reduction: Reduction, axis: Axis, source: &[u8], target: &mut [u8]) {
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
