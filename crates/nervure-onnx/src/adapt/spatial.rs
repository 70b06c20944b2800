//! The older forms of the operators on signals and images.

use nervure_tensor::Result;

use super::Spelling;

pub fn adapt(_node: &mut Spelling, _opset: i64) -> Result<()> {
    Ok(())
}
