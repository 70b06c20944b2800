//! Conversion between element types.

use nervure_exec::{Needs, Partition, Shapes};
use nervure_graph::{Lowering, View, Work};
use nervure_kernels::cast::{Conversion, Rounding};
use nervure_tensor::{DType, Result, error};

use super::LoweringExt;
use super::layout::Order;

/// Converts to another element type, with a plain loop and a row-major result.
pub fn cast(lowering: &mut Lowering<'_>, view: &View, to: DType) -> Result<View> {
    if view.dtype() == to {
        return Ok(view.clone());
    }
    let (source, result) = (lowering.dense(view)?, lowering.buffer(to, view.dims())?);
    let convert = super::conversion(view.dtype(), to)?;
    lowering.step(format!("cast to {to}"), Work::PerElement(8), [&source], [&result], move |io| {
        convert(io.input(0), io.output(0));
        Ok(())
    });
    Ok(result)
}

/// Converts to another element type with a vector kernel, and keeps the memory layout.
pub fn convert(lowering: &mut Lowering<'_>, view: &View, to: DType) -> Result<View> {
    convert_by(lowering, view, to, Rounding::DEFAULT)
}

/// As [`convert`], with a choice of how to round to floats of 8 bits or fewer.
pub fn convert_by(
    lowering: &mut Lowering<'_>,
    view: &View,
    to: DType,
    rounding: Rounding,
) -> Result<View> {
    let (from, isa) = (view.dtype(), lowering.isa());
    if from == to {
        return Ok(view.clone());
    }
    let conversion = Conversion::new(from, to, rounding)
        .ok_or_else(|| error!(Unsupported, "it can't convert {from} to {to}"))?;
    Order::of(view).within(view, |view| {
        let (source, result) = (lowering.dense(view)?, lowering.buffer(to, view.dims())?);
        let resize = move |shapes: &Shapes<'_>| {
            let elements = shapes.output(0).elements();
            let partition = Partition::of_rows([elements, to.size()], 8 * elements);
            Ok(((), Needs::divided(8 * elements, partition)))
        };
        let label = format!("cast to {to}");
        lowering.resizable_step(label, [&source], [&result], resize, move |(), io| {
            let (block, size) = (io.block(), from.size());
            let source = &io.input(0)[block.rows().start * size..block.rows().end * size];
            conversion.run(isa, source, block.into_slice())
        });
        Ok(result)
    })
}
