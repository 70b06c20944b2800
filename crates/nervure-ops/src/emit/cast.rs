//! Conversion between element types.

use nervure_exec::{Needs, Partition, Shapes};
use nervure_graph::{Lowering, View, Work};
use nervure_kernels::cast::{Conversion, Rounding};
use nervure_tensor::{DType, Result, error};

use super::Kernels;
use super::layout::Order;

/// Converts to another element type.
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

/// Converts a view to another element type, and keeps its layout.
pub fn convert(lowering: &mut Lowering<'_>, view: &View, to: DType) -> Result<View> {
    convert_by(lowering, view, to, Rounding::DEFAULT)
}

/// As [`convert`], with a way to round to the narrow floats.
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
            Ok((
                (),
                Needs::divided(
                    8 * elements,
                    Partition::of_rows([elements, to.size()], 8 * elements),
                ),
            ))
        };
        lowering.resizable_step(
            format!("cast to {to}"),
            [&source],
            [&result],
            resize,
            move |(), io| {
                let (block, size) = (io.block(), from.size());
                conversion.run(
                    isa,
                    &io.input(0)[block.rows().start * size..block.rows().end * size],
                    block.into_slice(),
                )
            },
        );
        Ok(result)
    })
}
