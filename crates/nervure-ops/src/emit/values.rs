//! Tensors that depend on no data.

use bytemuck::Pod;
use nervure_exec::{Size, SizeList, sizes};
use nervure_graph::{AsSizes, Lowering, Sizes, TensorType, View, Work};
use nervure_kernels::cast::{Converter, converter};
use nervure_tensor::{DType, Result, Tensor, Text, error};

/// One number, converted to `dtype` and repeated to fill a shape. For text it is the empty string.
pub fn filled(
    lowering: &mut Lowering<'_>,
    dtype: DType,
    value: f64,
    shape: &(impl AsSizes + ?Sized),
) -> Result<View> {
    let shape = shape.to_sizes();
    TensorType::new(dtype, shape.clone()).check_limits()?;
    let scalar = match dtype {
        DType::Text => Tensor::scalar(Text::default()),
        _ => converted(&Tensor::scalar(value), dtype)?,
    };
    Ok(lowering.constant(scalar)?.broadcast(&shape))
}

/// A value in another element type.
pub fn converted(value: &Tensor, to: DType) -> Result<Tensor> {
    let mut result = Tensor::zeros(to, value.shape())?;
    conversion(value.dtype(), to)?(value.as_bytes(), result.bytes_mut()?);
    Ok(result)
}

/// What converts elements of one type to another.
pub fn conversion(from: DType, to: DType) -> Result<Converter> {
    converter(from, to).ok_or_else(|| error!(Unsupported, "it can't convert {from} to {to}"))
}

/// A size, as a scalar of `dtype`.
pub fn number_of(lowering: &mut Lowering<'_>, size: &Size, dtype: DType) -> Result<View> {
    if let Some(size) = size.known() {
        return filled(lowering, dtype, size as f64, &[]);
    }
    let list = lowering.integers(DType::I64, std::slice::from_ref(size))?;
    super::cast(lowering, &list.indexed(0, 0), dtype)
}

/// A tensor whose elements are a function of their row-major positions. `T` stores its type.
///
/// It is a step rather than a table, so that its size counts against the limit on memory.
pub fn generated<T: Pod>(
    lowering: &mut Lowering<'_>,
    label: &str,
    (dtype, shape): (DType, impl AsSizes),
    element: impl Fn(usize) -> T + Send + Sync + 'static,
) -> Result<View> {
    let result = lowering.buffer(dtype, &shape)?;
    lowering.step(label, Work::PerElement(16), [], [&result], move |io| {
        io.output(0).iter_mut().enumerate().for_each(|(i, result)| *result = element(i));
        Ok(())
    });
    Ok(result)
}

/// The integers from 0 up to `len`, as `i64`.
pub fn counting(lowering: &mut Lowering<'_>, len: impl Into<Size>) -> Result<View> {
    generated(lowering, "count", (DType::I64, sizes![len.into()]), |i| i as i64)
}

/// Adds an axis of size 1, which takes no step.
pub fn unsqueezed(view: &View, axis: usize) -> View {
    let mut shape = SizeList::from(view.dims());
    shape.insert(0, Size::ONE);
    let mut order: Sizes = (1..=view.rank()).collect();
    order.insert(axis, 0);
    view.broadcast(&shape).permuted(&order)
}

/// The same elements in another type, side by side.
pub fn dense_as(lowering: &mut Lowering<'_>, view: &View, dtype: DType) -> Result<View> {
    let converted = super::cast(lowering, view, dtype)?;
    lowering.dense(&converted)
}

/// The input at `position` in another type, side by side.
pub fn input_as(lowering: &mut Lowering<'_>, position: usize, dtype: DType) -> Result<View> {
    let input = lowering.input(position)?;
    dense_as(lowering, &input, dtype)
}
