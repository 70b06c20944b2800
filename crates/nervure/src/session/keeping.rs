//! Running with states that stay [in place](crate::in_place).

use nervure_dispatch::{InputView, SizedPlans};
use nervure_exec::Advanced;

use super::Session;
use crate::engine::{RunContext, Workspace};
use crate::in_place::InPlace;
use crate::{ErrorKind, Inputs, Outputs, Result};

impl Session {
    /// Readies the states that stay in place for a run. It goes back to copying them if the run can't do that.
    #[inline]
    pub(super) fn begin_in_place(&mut self, inputs: &impl Inputs) -> Result<()> {
        if self.has_new_states {
            self.start_keeping()?;
        }
        if self.run.outputs.in_place.is_empty() || self.try_in_place(inputs)? {
            Ok(())
        } else {
            self.stop_keeping()
        }
    }

    fn try_in_place(&mut self, inputs: &impl Inputs) -> Result<bool> {
        let Self { order, states, run, .. } = self;
        for kept in run.outputs.in_place.iter_mut().flatten() {
            kept.is_current =
                states[kept.ports.input].as_ref().is_some_and(|state| state.in_place.is_some());
        }
        let (input, []) = order.arrange(&run.model.0.inputs, inputs, states)? else {
            return Ok(false);
        };
        match run.workspace.start(input) {
            Err(error) if error.kind() == ErrorKind::Unplanned => return Ok(false),
            started => started?,
        };
        let Some((plans, _)) = run.workspace.planned() else { return Ok(false) };
        let mut states = run.outputs.in_place.iter_mut().flatten();
        states
            .try_for_each(|kept| kept.begin(input(kept.ports.input), bytes(plans, kept)))
            .map(|()| true)
    }

    /// Has the states stay in place that seem able to.
    #[cold]
    pub(super) fn start_keeping(&mut self) -> Result<()> {
        let (model, fed) =
            (self.run.model.clone(), self.states.iter().flatten().map(|state| state.output));
        let fed = Vec::from_iter(fed);
        let kept = |(input, state): (usize, &Option<crate::state::State>)| {
            let output = state.as_ref()?.output;
            let is_alone = fed.iter().filter(|&&own| own == output).count() == 1;
            model.0.dispatcher.kept_state(input, output).filter(|_| is_alone)
        };
        let is_overriding = self.states.len() > model.0.inputs.all.len();
        let kept = Vec::from_iter(
            self.states.iter().enumerate().filter(|_| !is_overriding).filter_map(kept),
        );
        if let Some(dispatcher) = model.0.dispatcher.with_states(&kept)? {
            self.run.take_workspace_for(&[])?;
            self.run.workspace = model.workspace_for(dispatcher);
            self.run.outputs.in_place.resize_with(self.run.outputs.tensors.len(), || None);
            kept.into_iter().for_each(|ports| {
                self.run.outputs.in_place[ports.output] = Some(InPlace::new(ports))
            });
        }
        self.has_new_states = false;
        Ok(())
    }

    /// Makes plain tensors of the states that are in place.
    #[cold]
    pub(super) fn stop_keeping(&mut self) -> Result<()> {
        if self.run.outputs.in_place.is_empty() {
            return Ok(());
        }
        for state in self.states.iter_mut().flatten().filter(|state| state.in_place.is_some()) {
            state.set(self.run.outputs.at(state.output).view())?;
        }
        (self.run.outputs, self.run.workspace) =
            (self.run.outputs.clone(), self.run.model.workspace());
        Ok(())
    }
}

/// The bytes that a run leaves in a state's buffer, and how many of them are the new state.
pub(super) fn bytes(plans: &SizedPlans, InPlace { ports, .. }: &InPlace) -> [usize; 2] {
    [plans.program().outputs()[ports.output].bytes(1), plans.outputs()[ports.output].bytes(1)]
}

/// As [`Workspace::advance`].
pub(super) fn advance<'a>(
    workspace: &mut Workspace,
    input: &dyn Fn(usize) -> InputView<'a>,
    outputs: &mut Outputs,
    around: RunContext<'_>,
) -> Result<Advanced> {
    let Outputs { tensors, in_place, .. } = outputs;
    let advanced = workspace.advance_into(input, around, |bound, plans, rows| {
        for (port, (tensor, kept)) in tensors.iter_mut().zip(&mut *in_place).enumerate() {
            let pattern = &plans.outputs()[port];
            let Some(kept) = kept else {
                bound.set_output(port, tensor.resize(pattern.dtype(), &pattern.shape(rows)?)?);
                continue;
            };
            bound.set_input(kept.ports.input, &[]);
            bound.set_output(port, kept.buffer(bytes(plans, kept)[0]));
        }
        Ok(())
    })?;
    let (plans, rows) = workspace.planned().expect("it has just run");
    for kept in in_place.iter_mut().flatten().filter(|_| advanced.finished) {
        let pattern = &plans.outputs()[kept.ports.output];
        kept.finish(bytes(plans, kept)[0], pattern.dtype(), pattern.shape(rows)?);
    }
    Ok(advanced)
}
