//! A run in three parts, for a caller that advances it in lockstep with those of other sessions.

use nervure_exec::{BoundRun, Control};
use nervure_tensor::ensure;

use super::{Session, in_place};
use crate::engine::RunContext;
use crate::{Inputs, Result};

impl Session {
    /// Begins a run, which must have one plan and one row.
    pub(crate) fn begin(&mut self, inputs: &impl Inputs) -> Result<()> {
        self.begin_in_place(inputs)?;
        let (input, overridden) =
            self.order.arrange(&self.run.model.0.inputs, inputs, &mut self.states)?;
        self.run.start(input, overridden)?;
        let is_one = self.run.workspace.planned().is_some_and(|(_, rows)| rows == 1);
        ensure!(is_one, Unsupported, "the run has several rows, or shapes that depend on data");
        Ok(())
    }

    /// The run that has begun, with the same inputs.
    pub(crate) fn bind<'a>(&'a mut self, inputs: &'a impl Inputs) -> Result<BoundRun<'a>> {
        let Self { order, states, run, .. } = self;
        let (input, _) = order.arrange(&run.model.0.inputs, inputs, states)?;
        let context = RunContext::new(&run.randomness, None, Control::Free, &mut run.trips);
        in_place::bind(&mut run.workspace, &input, &mut run.outputs, context)
    }

    /// Updates the states after that run has finished.
    pub(crate) fn finish(&mut self) -> Result<()> {
        in_place::finish(&self.run.workspace, &mut self.run.outputs)?;
        self.run.randomness.advance();
        self.update_states()
    }
}
