//! Generated tensors, and small helpers for reading inputs and setting outputs.

use bytemuck::Pod;
use nervure_exec::{Io, Size, SizeList, sizes};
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
    filled_to(lowering, dtype, value, shape.to_sizes())
}

fn filled_to(
    lowering: &mut Lowering<'_>,
    dtype: DType,
    value: f64,
    shape: SizeList,
) -> Result<View> {
    TensorType::new(dtype, shape.clone()).check_limits()?;
    let scalar = match dtype {
        DType::Text => Tensor::scalar(Text::default()),
        _ => converted(&Tensor::scalar(value), dtype)?,
    };
    Ok(lowering.constant(scalar)?.broadcast(&shape))
}

/// The input at `position`, or zeros of this type and shape if it is omitted.
pub fn input_or_zeros(
    lowering: &mut Lowering<'_>,
    position: usize,
    dtype: DType,
    shape: &[Size],
) -> Result<View> {
    lowering.optional(position)?.map_or_else(|| filled(lowering, dtype, 0.0, shape), Ok)
}

/// Sets the leading outputs to these views, in order.
pub fn set_outputs(lowering: &mut Lowering<'_>, views: &[View]) -> Result<()> {
    (0..).zip(views).try_for_each(|(position, view)| lowering.set_output(position, view.clone()))
}

/// Sets the first output to a view, converted to that output's type.
pub fn set_converted(lowering: &mut Lowering<'_>, view: &View) -> Result<()> {
    let dtype = lowering.node().output(0).map_or(view.dtype(), |ty| ty.dtype);
    let result = super::cast(lowering, view, dtype)?;
    lowering.set_output(0, result)
}

/// A value in another element type.
pub fn converted(value: &Tensor, to: DType) -> Result<Tensor> {
    let mut result = Tensor::zeros(to, value.shape())?;
    conversion(value.dtype(), to)?(value.as_bytes(), result.bytes_mut()?);
    Ok(result)
}

/// The function that converts elements of one type to another.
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
    // Boxing the loop lets all callers share one kind of step.
    type Fill = Box<dyn Fn(&Io<'_>) -> Result<()> + Send + Sync>;
    let fill: Fill = Box::new(move |io| {
        io.output(0).iter_mut().enumerate().for_each(|(i, result)| *result = element(i));
        Ok(())
    });
    lowering.step(label, Work::PerElement(16), [], [&result], fill);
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

/// A view converted to `dtype` and made dense.
pub fn dense_as(lowering: &mut Lowering<'_>, view: &View, dtype: DType) -> Result<View> {
    let converted = super::cast(lowering, view, dtype)?;
    lowering.dense(&converted)
}

/// The input at `position`, converted to `dtype` and made dense.
pub fn input_as(lowering: &mut Lowering<'_>, position: usize, dtype: DType) -> Result<View> {
    let input = lowering.input(position)?;
    dense_as(lowering, &input, dtype)
}
