//! Tensors that depend on no data.

use bytemuck::Pod;
use nervure_graph::{Lowering, Sizes, View};
use nervure_kernels::cast::{Converter, converter};
use nervure_tensor::{DType, Result, Shape, Tensor, TensorView, Text, ensure, error};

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
    let mut result = Tensor::zeros(to, value.shape())?;
    convert_into(value.view(), to, result.bytes_mut()?).map(|()| result)
}

/// As [`converted`], into bytes that have room for just that.
pub fn convert_into(value: TensorView<'_>, to: DType, target: &mut [u8]) -> Result<()> {
    conversion(value.dtype(), to).map(|convert| convert(value.as_bytes(), target))
}

/// What converts elements of one type to another.
pub fn conversion(from: DType, to: DType) -> Result<Converter> {
    converter(from, to).ok_or_else(|| error!(Unsupported, "it can't convert {from} to {to}"))
}

/// The one number that a value holds.
pub fn number_in(value: TensorView<'_>) -> Result<f64> {
    let (mut number, is_single) = (0f64, value.as_bytes().len() == value.dtype().size());
    ensure!(is_single, InvalidInput, "{value:?} must be one number");
    convert_into(value, DType::F64, bytemuck::bytes_of_mut(&mut number)).map(|()| number)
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
