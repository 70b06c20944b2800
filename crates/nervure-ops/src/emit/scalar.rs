//! Conversion between element types.

use nervure_graph::{Lowering, View, Work};
use nervure_tensor::{DType, Result};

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
