//! Steps that [flush](nervure_kernels::flush) the operands of matmuls and convolutions.

use nervure_exec::{Io, Needs, Shapes};
use nervure_graph::{Lowering, View, Work};
use nervure_kernels::flush::OPERAND;
use nervure_tensor::{DType, Result};

use super::LoweringExt;
use super::layout::Order;

/// `f32` weights with their tiny numbers flushed. A constant that has none needs no step.
pub fn flushed(lowering: &mut Lowering<'_>, view: &View) -> Result<View> {
    let isa = lowering.isa();
    let constant = lowering.constant_behind(view).map(|value| value.as_bytes());
    let constant = constant.and_then(|bytes| bytemuck::try_cast_slice(bytes).ok());
    if view.dtype() != DType::F32 || constant.is_some_and(|values| !OPERAND.changes(isa, values)) {
        return Ok(view.clone());
    }
    let (source, result) = (lowering.dense(view)?, lowering.buffer(DType::F32, view.dims())?);
    let resize =
        |shapes: &Shapes<'_>| Ok(((), Needs::of_rows(shapes, 1, 4 * shapes.output(0).elements())));
    lowering.resizable_step("flush", [&source], [&result], resize, move |(), io| {
        let block = io.block();
        OPERAND.copy(isa, &io.input(0)[block.rows()], block.into_slice());
        Ok(())
    });
    Ok(result)
}

/// An image that is copied only in the runs in which flushing changes it.
pub struct FlushedImage(pub [View; 3]);

impl FlushedImage {
    /// Adds the step for an image of `[batch, axes…, channels]`.
    pub fn new(lowering: &mut Lowering<'_>, image: &View) -> Result<Self> {
        let is_planar = Order::channel_last(image.rank()).undo(image).is_dense();
        let source = if is_planar { image.clone() } else { lowering.dense(image)? };
        let is_copied = lowering.buffer(DType::U8, &[1])?;
        let (copy, isa) = (lowering.buffer(DType::F32, source.dims())?, lowering.isa());
        let resize =
            |shapes: &Shapes<'_>| Ok(((), Needs::whole(Work::Roughly(shapes.input(0).elements()))));
        lowering.resizable_step("flush", [&source], [&is_copied, &copy], resize, move |(), io| {
            let changes = OPERAND.changes(isa, io.input(0));
            io.output::<u8>(0)[0] = changes.into();
            if changes {
                OPERAND.copy(isa, io.input(0), io.output(1));
            }
            Ok(())
        });
        Ok(Self([source, is_copied, copy]))
    }

    /// The elements, laid out as the first view, for a step that lists the views from `first` on.
    pub fn read<'a>(io: &Io<'a>, first: usize) -> &'a [f32] {
        io.input(if io.input::<u8>(first + 1)[0] == 0 { first } else { first + 2 })
    }
}
