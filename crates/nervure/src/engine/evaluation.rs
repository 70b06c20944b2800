//! Running one operator between plans.

use nervure_compile::{Given, Settings, Unplanned};
use nervure_graph::{Operands, Results};
use nervure_kernels::cast::converter;
use nervure_kernels::in_default_float_mode;

use super::scripted::Arguments;
use crate::{DType, Result, Tensor};

/// Kept from run to run.
#[derive(Default)]
pub(super) struct Evaluation {
    scratch: Vec<usize>,
    /// Each 16-bit input as `f32`s, and then room to round a result in. Only an operator whose
    /// types weren't known ahead lacks the casts for that.
    converted: Vec<Tensor>,
}

impl Evaluation {
    pub fn run(
        &mut self,
        Unplanned { evaluator, computes_in_f32 }: &Unplanned,
        (count, argument): (usize, Arguments<'_, '_>),
        tensors: &mut [Tensor],
        Settings { memory_limit, isa, .. }: Settings,
    ) -> Result<()> {
        let is_half = |own: &Given<'_>| matches!(own.dtype, DType::F16 | DType::BF16);
        let half = |position| argument(position).filter(|own| *computes_in_f32 && is_half(own));
        for (position, given) in (0..count).filter_map(|own| Some((own, half(own)?))) {
            self.converted.resize_with(count + 1, Tensor::default);
            convert(given, DType::F32, &mut self.converted[position])?;
        }
        let get = |position| match half(position) {
            Some(_) => Some(self.converted[position].view()),
            None => argument(position).map(Given::view),
        };
        let (operands, mut results) =
            (Operands { count, get: &get }, Results { tensors, memory_limit, isa });
        in_default_float_mode(|| evaluator(&operands, &mut results, &mut self.scratch))?;

        let Some(Given { dtype, .. }) = half(0) else { return Ok(()) };
        for result in tensors.iter_mut().filter(|own| own.dtype() == DType::F32) {
            convert(Given::from(&*result), dtype, &mut self.converted[count])?;
            result.assign(self.converted[count].view())?;
        }
        Ok(())
    }
}

fn convert(given: Given<'_>, to: DType, target: &mut Tensor) -> Result<()> {
    let convert = converter(given.dtype, to).expect("floats convert to each other");
    target
        .resize(to, given.shape)
        .map(|bytes| in_default_float_mode(|| convert(given.bytes, bytes)))
}
