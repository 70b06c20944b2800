//! Stand-ins for the ports of a plan that has margins.

use nervure_compile::{Given, Margins, Pattern};
use nervure_kernels::copy;

use crate::{Result, Tensor};

/// Kept from run to run.
#[derive(Default)]
pub(super) struct Padded {
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    pub lengths: Vec<usize>,
}

impl Padded {
    /// Copies the inputs, with zeros in their margins.
    pub fn take_in<'a>(
        &mut self,
        (margins, patterns): (&Margins, &[Pattern]),
        input: impl Fn(usize) -> Given<'a>,
        outputs: usize,
    ) -> Result<()> {
        margins.measure(&input, &mut self.lengths);
        self.inputs.resize_with(self.inputs.len().max(patterns.len()), Tensor::default);
        self.outputs.resize_with(self.outputs.len().max(outputs), Tensor::default);
        for (port, (tensor, pattern)) in self.inputs.iter_mut().zip(patterns).enumerate() {
            let (given, shape) = (input(port), pattern.shape(1)?);
            let bytes = tensor.resize(given.dtype, &shape)?;
            bytes.fill(0);
            copy::corner((given.shape, given.bytes), (&shape, bytes));
        }
        Ok(())
    }

    /// Copies the outputs, without their margins.
    pub fn give_out(&self, margins: &Margins, outputs: &mut [Tensor]) -> Result<()> {
        for (port, (own, output)) in self.outputs.iter().zip(outputs).enumerate() {
            // A longer run may come, and still fit this plan.
            output.reserve(own.as_bytes().len())?;
            let shape = margins.output_shape(port, own.shape(), &self.lengths)?;
            copy::corner(
                (own.shape(), own.as_bytes()),
                (&shape, output.resize(own.dtype(), &shape)?),
            );
        }
        Ok(())
    }
}
