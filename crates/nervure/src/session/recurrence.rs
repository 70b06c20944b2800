//! A session's recurrent state.

use nervure_tensor::{ensure, error};

use super::Session;
use crate::graph::TensorType;
use crate::state::State;
use crate::{Dim, Key, Outputs, Result, Tensor, TensorView};

/// Recurrent state.
impl Session {
    /// Has each run's `output` become the next run's `input`, starting from its default or zeros.
    ///
    /// Runs then leave that input out, and inputs with no key go to the others in order. A run that
    /// gives it anyway uses what it gives. A run that fails leaves the state as it was.
    ///
    /// A state to which the model joins new items, such as a key-value cache or a convolution's history,
    /// stays in place, and is copied only when it is read. If its length is open, it starts empty.
    pub fn feed_back(&mut self, output: impl Key, input: impl Key) -> Result<()> {
        self.disable_in_place()?;
        self.has_new_states = true;
        let (output, input) = (self.run.model.output(output)?, self.run.model.input(input)?);
        if let Some((actual, needed)) = output.dtype().zip(input.dtype()).filter(|(a, b)| a != b) {
            let error = error!(InvalidInput, "{output} holds {actual}, but {input} needs {needed}");
            return Err(input.blame(error));
        }
        let default = self.run.model.default_of(input.position())?;
        self.states.resize_with(self.states.len().max(input.position() + 1), || None);
        let state = &mut self.states[input.position()];
        let initial = default.or(state.take().and_then(|state| state.initial));
        let is_plain = input.position() < self.run.model.inputs().len();
        let appender = self.run.model.0.dispatcher.appender_of(input.position());
        let growing_axis = appender.filter(|_| is_plain).map(|(_, axis)| axis);
        let graph = self.run.model.graph();
        let inferred = graph.get::<TensorType>(graph.main().outputs()[output.position()].tensor);
        let refined =
            growing_axis.zip(input.shape().zip(inferred)).map(|(growing, (dims, inferred))| {
                let fixed = |axis: usize| {
                    inferred.dims.get(axis).filter(|dim| axis != growing && dim.known().is_some())
                };
                let refine = |(axis, dim): (usize, &Dim)| {
                    fixed(axis).filter(|_| dim.known().is_none()).unwrap_or(dim).clone()
                };
                dims.iter().enumerate().map(refine).collect()
            });
        *state = Some(State { growing_axis, refined, ..State::new(output.position(), initial) });
        Ok(())
    }

    /// What the next run will feed an input or a variable. There is none before the first run or after
    /// a reset.
    pub fn state(&self, input: impl Key) -> Result<Option<&Tensor>> {
        let state = self.states[self.fed_input(input)?].as_ref();
        Ok(state.filter(|state| !state.is_blank).map(|state| {
            state.in_place.map_or(&state.value, |_| self.run.outputs.at(state.output))
        }))
    }

    /// Sets what the next run will feed an input or a variable, such as a state that was saved.
    pub fn set_state<'a>(
        &mut self,
        input: impl Key,
        value: impl Into<TensorView<'a>>,
    ) -> Result<()> {
        let position = self.fed_input(input)?;
        self.states[position].as_mut().map_or(Ok(()), |state| state.set(value.into()))
    }

    /// Has every state start from zeros, or empty, again, with as many rows as the next run has, and every
    /// variable from its initial value.
    pub fn reset_state(&mut self) {
        for state in self.states.iter_mut().flatten() {
            (state.is_blank, state.in_place) = (true, None);
        }
    }

    /// Cuts each state that grows, such as a key-value cache, back to its first `len` items. One that has no
    /// more is left as it is. It is an error if the session has no such state.
    pub fn truncate_state(&mut self, len: usize) -> Result<()> {
        let (Self { states, run, .. }, mut has_any) = (self, false);
        for (position, state) in states.iter_mut().enumerate() {
            let Some(state) = state else { continue };
            let dims = state.dims(run.model.0.inputs.at(position)).unwrap_or_default();
            let is_open = |&axis: &usize| dims.get(axis).is_none_or(|dim| dim.known().is_none());
            let Some(axis) = state.growing_axis.filter(is_open) else { continue };
            has_any = true;
            if let Some(shape) = &mut state.in_place {
                let buffer = run.outputs.in_place[state.output].as_mut().expect("it is in place");
                if buffer.truncate(len) {
                    *shape = buffer.shape();
                    continue;
                }
                state.set(buffer.tensor().view())?;
            }
            state.truncate(axis, len)?;
        }
        ensure!(has_any, InvalidInput, "no output is fed back to an input that grows");
        Ok(())
    }

    fn fed_input(&self, key: impl Key) -> Result<usize> {
        let input = self.run.model.input(key)?;
        let position = Some(input.position())
            .filter(|&position| self.states.get(position).is_some_and(Option::is_some));
        position.ok_or_else(|| input.blame(error!(UnknownKey, "no output is fed back to {input}")))
    }

    /// Makes the outputs of a finished run the states for the next.
    #[inline]
    pub(super) fn update_states(&mut self) -> Result<()> {
        let Outputs { tensors, in_place, .. } = &self.run.outputs;
        self.states.iter_mut().flatten().try_for_each(|state| match in_place.get(state.output) {
            Some(Some(buffer)) => {
                (state.is_blank, state.in_place) = (false, Some(buffer.shape()));
                state.value.resize(buffer.dtype(), &[0]).map(drop)
            }
            _ => state.set(tensors[state.output].view()),
        })
    }
}
