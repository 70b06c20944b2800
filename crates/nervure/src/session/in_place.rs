//! Running with states that stay [in place](crate::in_place).

use nervure_dispatch::InputView;
use nervure_exec::{Advanced, BoundRun};

use super::{Session, bind_other_outputs};
use crate::engine::{RunContext, Workspace};
use crate::in_place::InPlace;
use crate::{ErrorKind, Inputs, Outputs, Result};

impl Session {
    /// Prepares the in-place states for a run, or falls back to copying them if the run needs that.
    #[inline]
    pub(super) fn begin_in_place(&mut self, inputs: &impl Inputs) -> Result<()> {
        if self.has_new_states {
            self.enable_in_place()?;
        }
        let is_ready = self.run.outputs.in_place.is_empty() || self.try_in_place(inputs)?;
        if is_ready { Ok(()) } else { self.disable_in_place() }
    }

    fn try_in_place(&mut self, inputs: &impl Inputs) -> Result<bool> {
        let Self { order, states, run, .. } = self;
        for buffer in run.outputs.in_place.iter_mut().flatten() {
            buffer.is_current =
                states[buffer.ports.input].as_ref().is_some_and(|state| state.in_place.is_some());
        }
        let (input, []) = order.arrange(&run.model.0.inputs, inputs, states)? else {
            return Ok(false);
        };
        match run.workspace.start(input) {
            Err(error) if error.kind() == ErrorKind::Unplanned => return Ok(false),
            started => started?,
        };
        let Some((plans, _)) = run.workspace.planned() else { return Ok(false) };
        for buffer in run.outputs.in_place.iter_mut().flatten() {
            buffer.begin(input(buffer.ports.input), plans)?;
        }
        Ok(true)
    }

    /// Switches each state that seems able to stay in place to doing so.
    #[cold]
    pub(super) fn enable_in_place(&mut self) -> Result<()> {
        let Self { states, run, .. } = self;
        let dispatcher = run.model.0.dispatcher.clone();
        let in_place_state = |input: usize| {
            let output = states[input].as_ref()?.output;
            let readers = states.iter().flatten().filter(|state| state.output == output).count();
            dispatcher.in_place_state(input, output).filter(|_| readers == 1)
        };
        let is_overriding = states.len() > run.model.0.inputs.all.len();
        let inputs = (0..states.len()).filter(|_| !is_overriding);
        let in_place = Vec::from_iter(inputs.filter_map(in_place_state));
        if let Some(dispatcher) = dispatcher.with_states(&in_place)? {
            run.take_workspace_for(&[])?;
            run.workspace = run.model.workspace_for(dispatcher);
            run.outputs.in_place.resize_with(run.outputs.tensors.len(), || None);
            for ports in in_place {
                run.outputs.in_place[ports.output] = Some(InPlace::new(ports));
            }
        }
        self.has_new_states = false;
        Ok(())
    }

    /// Makes plain tensors of the states that are in place.
    #[cold]
    pub(super) fn disable_in_place(&mut self) -> Result<()> {
        if self.run.outputs.in_place.is_empty() {
            return Ok(());
        }
        for state in self.states.iter_mut().flatten().filter(|state| state.in_place.is_some()) {
            state.set(self.run.outputs.at(state.output).view())?;
        }
        self.run.outputs = self.run.outputs.clone();
        self.run.workspace = self.run.model.workspace();
        Ok(())
    }
}

/// Goes on with a run as [`Workspace::advance`] does, with in-place states bound to their buffers.
pub(super) fn advance<'a>(
    workspace: &mut Workspace,
    input: &dyn Fn(usize) -> InputView<'a>,
    outputs: &mut Outputs,
    context: RunContext<'_>,
) -> Result<Advanced> {
    let advanced = bind(workspace, input, outputs, context)?.advance()?;
    if advanced.finished {
        finish(workspace, outputs)?;
    }
    Ok(advanced)
}

/// Binds a planned run to its outputs, and to the buffers of any in-place states.
pub(super) fn bind<'a: 'b, 'b>(
    workspace: &'b mut Workspace,
    input: &dyn Fn(usize) -> InputView<'a>,
    Outputs { tensors, in_place, .. }: &'b mut Outputs,
    context: RunContext<'b>,
) -> Result<BoundRun<'b>> {
    workspace.bind(input, context, |bound, plans, rows| {
        for buffer in in_place.iter_mut().flatten() {
            bound.set_input(buffer.ports.input, &[]);
            bound.set_output(buffer.ports.output, buffer.buffer(plans));
        }
        bind_other_outputs(bound, tensors, plans, rows)
    })
}

/// Has the in-place states keep what a finished run has added.
pub(super) fn finish(workspace: &Workspace, outputs: &mut Outputs) -> Result<()> {
    let (plans, rows) = workspace.planned().expect("it has just run");
    outputs.in_place.iter_mut().flatten().try_for_each(|buffer| buffer.finish(plans, rows))
}
