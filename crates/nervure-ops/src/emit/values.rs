//! Tensors that depend on no data.

use bytemuck::Pod;
use nervure_graph::{Lowering, Sizes, View};
use nervure_kernels::cast::converter;
use nervure_tensor::Shape;
use nervure_tensor::{DType, Result, Tensor, Text, error};

/// One number, converted to `dtype` and repeated to fill a shape. For text it is the empty string.
pub fn filled(
    lowering: &mut Lowering<'_>,
    dtype: DType,
    value: f64,
    shape: &[usize],
) -> Result<View> {
    Shape::new(shape)?;
    let scalar = match dtype {
        DType::Text => Tensor::scalar(Text::default()),
        _ => converted(&Tensor::scalar(value), dtype)?,
    };
    Ok(lowering.constant(scalar)?.broadcast(shape))
}

/// A value in another element type.
pub fn converted(value: &Tensor, to: DType) -> Result<Tensor> {
    let from = value.dtype();
    let convert = converter(from, to)
        .ok_or_else(|| error!(Unsupported, "it can't convert {from} to {to}"))?;
    let mut result = Tensor::zeros(to, value.shape())?;
    if !value.as_bytes().is_empty() {
        convert(value.as_bytes(), result.bytes_mut()?);
    }
    Ok(result)
}

/// A tensor whose elements are a function of their row-major positions. `T` stores its type.
///
/// It is a step rather than a table, so that its size counts against the limit on memory.
pub fn generated<T: Pod>(
    lowering: &mut Lowering<'_>,
    label: &str,
    (dtype, shape): (DType, &[usize]),
    element: impl Fn(usize) -> T + Send + Sync + 'static,
) -> Result<View> {
    let result = lowering.buffer(dtype, shape)?;
    lowering.step(label, 16 * result.elements(), [], [&result], move |io| {
        io.output(0).iter_mut().enumerate().for_each(|(i, result)| *result = element(i));
        Ok(())
    });
    Ok(result)
}

/// The integers from 0 up to `len`, as `i64`.
pub fn counting(lowering: &mut Lowering<'_>, len: usize) -> Result<View> {
    generated(lowering, "count", (DType::I64, &[len]), |i| i as i64)
}

/// Adds an axis of size 1, which takes no step.
pub fn unsqueezed(view: &View, axis: usize) -> View {
    let mut shape = Sizes::from(view.shape());
    shape.insert(0, 1);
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
