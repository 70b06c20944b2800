//! Compiling and allocating ahead of time, so that later runs do neither.

use std::collections::HashSet;

use nervure_dispatch::{Example, InputView, SizeSource};
use nervure_exec::Control;
use nervure_tensor::{ensure, error};

use super::bounds::Envelope;
use super::{Run, Session};
use crate::engine::RunContext;
use crate::{ErrorKind, Port, Result, Tensor};

impl Session {
    /// Makes every run within an envelope warm.
    pub(super) fn warm(&mut self, envelope: &Envelope, input_copies: &mut [Tensor]) -> Result<()> {
        let Envelope { largest, open } = envelope;
        let (dispatcher, ports) = (self.run.workspace.dispatcher().clone(), self.ports());
        let (found, _) = dispatcher.find(&Vec::from_iter(largest.iter().map(Example::view)))?;
        let is_scripted = found.plans().is_none();
        if is_scripted {
            dispatcher.ensure_bounded()?;
        }
        let smaller_may_differ = found.plans().is_none_or(|plans| plans.is_resizable())
            || found.pinned.iter().any(|pinned| open.contains(&pinned.source));
        // A plan that fails to resize loses its memory, so a second round skips the sizes that failed.
        let mut failed = HashSet::new();
        for _ in 0..2 {
            self.warm_at(largest, &ports, input_copies)?;
            if smaller_may_differ {
                dispatcher.sweep(largest, open, is_scripted, |inputs, is_boundary| {
                    let read = |source: &SizeSource| source.read(inputs[source.port].view());
                    let sizes = || Vec::from_iter(open.iter().map(read));
                    let is_served = self.run.workspace.serves(&|port| inputs[port].view())?;
                    if (is_served && !is_boundary) || failed.contains(&sizes()) {
                        return Ok(());
                    }
                    dispatcher.ensure_not_pinned((largest, &found), inputs)?;
                    self.warm_at(inputs, &ports, input_copies)
                        .inspect_err(|_| _ = failed.insert(sizes()))
                })?;
            }
            if failed.is_empty() {
                break;
            }
        }
        dispatcher.ensure_parts_not_pinned()
    }

    /// Prepares for runs of one row that are no larger than these inputs, with `cached` items in each state
    /// that grows. Unlike [`Self::warm`], it doesn't look for smaller sizes that take another plan.
    pub(crate) fn warm_for(&mut self, given: &[(usize, Tensor)], cached: usize) -> Result<()> {
        if self.has_new_states {
            self.enable_in_place()?;
        }
        let example = |port: &Port| {
            if let Some((_, value)) =
                given.iter().find(|(position, _)| *position == port.position())
            {
                let kept = self
                    .run
                    .workspace
                    .dispatcher()
                    .decides_shape(port.position())
                    .then(|| value.clone());
                return Ok(Example {
                    dtype: value.dtype(),
                    shape: value.shape().into(),
                    value: kept,
                });
            }
            let state = self.states[port.position()].as_ref();
            let found = state.and_then(|state| Some((state, port.dtype()?, state.dims(port)?)));
            let (state, dtype, dims) =
                found.ok_or_else(|| port.blame(error!(InvalidInput, "{port} is missing")))?;
            let size = |axis: usize| {
                dims[axis].known().unwrap_or(if state.starts_empty(dims, axis, false) {
                    cached
                } else {
                    1
                })
            };
            Ok(Example { dtype, shape: (0..dims.len()).map(size).collect(), value: None })
        };
        let ports = self.ports();
        let inputs = ports.iter().map(example).collect::<Result<Vec<_>>>()?;
        match self.warm_at(&inputs, &ports, &mut []) {
            Err(error)
                if error.kind() == ErrorKind::Unplanned
                    && !self.run.outputs.in_place.is_empty() =>
            {
                self.disable_in_place()?;
                self.warm_at(&inputs, &ports, &mut [])
            }
            outcome => outcome,
        }
    }

    /// Compiles for one set of inputs, and reserves the memory for its states, inputs and outputs.
    fn warm_at(&mut self, inputs: &[Example], ports: &[Port], copies: &mut [Tensor]) -> Result<()> {
        let Self { states, run, .. } = self;
        let rows = run.workspace.start(|port| inputs[port].view())?;
        let streams = &mut run.randomness.streams;
        let reserved = streams.try_reserve(rows.saturating_sub(streams.len()));
        ensure!(reserved.is_ok(), Limit, "there is no memory for {rows} rows");
        for (position, (port, input)) in ports.iter().zip(inputs).enumerate() {
            let bytes = input.shape.iter().copied().fold(input.dtype.size(), usize::saturating_mul);
            let is_in_place = run.outputs.is_in_place(position);
            if let Some(Some(state)) = states.get_mut(port.position()) {
                let dims = port.shape().unwrap_or_default();
                let grows = (0..dims.len()).any(|axis| state.starts_empty(dims, axis, false));
                state.value.reserve(if is_in_place && grows { 0 } else { bytes })?;
            }
            if let Some(copy) = copies.get_mut(position).filter(|_| !is_in_place) {
                copy.reserve(bytes)?;
            }
        }
        let mut sizes = match run.workspace.planned() {
            Some((plans, rows)) => {
                run.outputs
                    .in_place
                    .iter_mut()
                    .flatten()
                    .try_for_each(|state| state.reserve(plans))?;
                Vec::from_iter(plans.outputs().iter().map(|output| output.bytes(rows)))
            }
            None => run.warm_script(inputs)?,
        };
        run.outputs.in_place.iter().flatten().for_each(|state| sizes[state.ports.output] = 0);
        states
            .iter_mut()
            .flatten()
            .try_for_each(|state| state.value.reserve(sizes[state.output]))?;
        run.outputs
            .tensors
            .iter_mut()
            .zip(sizes)
            .try_for_each(|(tensor, bytes)| tensor.reserve(bytes))
    }
}

impl Run {
    /// Runs a script on zeros, once for each branch, and returns each output's largest size in bytes.
    fn warm_script(&mut self, inputs: &[Example]) -> Result<Vec<usize>> {
        let zeros = |input: &Example| Tensor::zeros(input.dtype, &input.shape);
        let values =
            inputs.iter().map(|input| input.value.clone().map_or_else(|| zeros(input), Ok));
        let values = values.collect::<Result<Vec<_>>>()?;
        let input = |port: usize| InputView::from(&values[port]);
        let mut results = vec![Tensor::default(); self.outputs.tensors.len()];
        let mut sizes = vec![0; results.len()];
        let [first, second] = [0, 1].map(|branch| -> Result<()> {
            let (parallel, trips) = (self.model.0.parallel.as_deref(), &mut 0);
            let mut context = RunContext::new(&self.randomness, parallel, Control::Free, trips);
            context.warm_up_branch = Some(branch);
            self.workspace.start(input)?;
            self.workspace.advance(input, &mut results, context)?;
            for (most, result) in sizes.iter_mut().zip(&results) {
                *most = result.as_bytes().len().max(*most);
            }
            Ok(())
        });
        first.or(second).map(|()| sizes)
    }
}
