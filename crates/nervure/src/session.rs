//! Running a model.

mod bounds;
mod in_place;
mod lockstep;
mod randomness;
mod recurrence;
mod reserve;
mod warming;

use std::fmt;

use nervure_dispatch::{InputView, SizedPlans};
use nervure_exec::{Advanced, Bound, Control, Randomness};
use nervure_tensor::ensure;

pub(crate) use self::bounds::Bounds;
use crate::engine::{RunContext, Workspace};
use crate::inputs::InputOrder;
use crate::profile::Profiler;
use crate::state::State;
use crate::{Inputs, Key, Model, OutputBuffer, Outputs, Result, StepProfile, Tensor, Timeline};

/// The memory, the outputs, and the recurrent and random state of one run at a time. Make one for
/// each thread.
///
/// A run is *warm* if [`Self::reserve`], or a run that was no smaller, came before it. A warm run allocates
/// nothing and takes no lock.
pub struct Session {
    order: InputOrder,
    /// For each input, its state if an output is fed back to it.
    states: Vec<Option<State>>,
    /// Whether it has yet to look for states that can stay in place.
    has_new_states: bool,
    run: Run,
}

/// What a run changes, apart from what it reads its inputs from.
struct Run {
    model: Model,
    workspace: Workspace,
    /// The optional inputs that `workspace` takes.
    overridden: Vec<usize>,
    /// The workspaces for other sets of optional inputs, each after its set, most recent first.
    idle: Vec<(Vec<usize>, Workspace)>,
    randomness: Randomness,
    trips: u64,
    outputs: Outputs,
}

impl Session {
    pub(crate) fn new(model: Model) -> Self {
        let (workspace, outputs) = (model.workspace(), Outputs::new(model.0.outputs.clone()));
        let (overridden, idle, randomness) = Default::default();
        Self {
            order: InputOrder::new(&model.0.inputs),
            states: model.first_states(),
            has_new_states: false,
            run: Run { model, workspace, overridden, idle, randomness, trips: 0, outputs },
        }
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.run.model
    }

    /// Runs the model. The outputs are the session's own, and the next run writes over them.
    pub fn run(&mut self, inputs: impl Inputs) -> Result<&Outputs> {
        self.run_under(&inputs, Control::Free)
    }

    /// Runs the model `runs` times, and times each step. Reading the clock adds a little to each.
    pub fn profile(&mut self, inputs: impl Inputs, runs: usize) -> Result<Vec<StepProfile>> {
        Ok(self.watch(&inputs, runs, 0)?.steps)
    }

    /// As [`Self::profile`], but it also records when each step was called, and on which thread. In
    /// both, threads share a batch's tiles as usual, but no step is split among them.
    pub fn timeline(&mut self, inputs: impl Inputs, runs: usize) -> Result<Timeline> {
        self.watch(&inputs, runs, 1 << 20)
    }

    fn watch(&mut self, inputs: &impl Inputs, runs: usize, max_calls: usize) -> Result<Timeline> {
        ensure!(crate::HAS_CLOCK, Unsupported, "this target has no clock to profile by");
        let (profiler, mut spans) = (Profiler::new(max_calls), Vec::new());
        for _ in 0..runs {
            let start = profiler.elapsed();
            self.run_under(inputs, Control::Watched(&|step, time| profiler.record(step, time)))?;
            spans.push(start..profiler.elapsed());
        }
        Ok(profiler.finish(spans))
    }

    #[inline]
    fn run_under(&mut self, inputs: &impl Inputs, control: Control<'_>) -> Result<&Outputs> {
        self.begin_in_place(inputs)?;
        let (input, overridden) =
            self.order.arrange(&self.run.model.0.inputs, inputs, &mut self.states)?;
        self.run.start(input, overridden)?;
        self.run.advance(input, control)?;
        self.update_states()?;
        Ok(&self.run.outputs)
    }

    /// Runs the model, and writes the outputs that you want straight into your own buffers.
    ///
    /// ```
    /// # use nervure::{Model, TensorView};
    /// # let model = Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../assets/cartpole.onnx"))?;
    /// # let mut session = model.session();
    /// let (observations, mut actions) = ([0.0f32; 3 * 4], [0i64; 3]);
    /// session.run_into(TensorView::new(&[3, 4], &observations)?, [("action", &mut actions)])?;
    /// # Ok::<(), nervure::Error>(())
    /// ```
    ///
    /// For buffers of several types, convert each with [`OutputBuffer::from`]. If the session feeds
    /// state back, or shapes depend on data, the outputs are copied to the buffers instead.
    pub fn run_into<'a>(
        &mut self,
        inputs: impl Inputs,
        outputs: impl IntoIterator<Item = (impl Key, impl Into<OutputBuffer<'a>>)>,
    ) -> Result<()> {
        self.begin_in_place(&inputs)?;
        let has_state = self.states.iter().any(Option::is_some);
        let (input, overridden) =
            self.order.arrange(&self.run.model.0.inputs, &inputs, &mut self.states)?;
        self.run.start(input, overridden)?;
        if !has_state && self.run.workspace.planned().is_some() {
            return self.run.finish_into(input, outputs);
        }
        self.run.advance(input, Control::Free)?;
        let (results, ports) = (&self.run.outputs, &self.run.outputs.ports);
        for (key, buffer) in outputs {
            let port = ports.position(key.address())?;
            let tensor = results.at(port);
            let bytes = buffer.into().fit(&ports.all[port], tensor.dtype(), tensor.shape())?;
            bytes.copy_from_slice(tensor.as_bytes());
        }
        self.update_states()
    }

    /// Begins a run that can pause, and copies its inputs into `input_copies`.
    pub(crate) fn submit(
        &mut self,
        inputs: impl Inputs,
        input_copies: &mut [Tensor],
    ) -> Result<()> {
        self.begin_in_place(&inputs)?;
        let (input, overridden) =
            self.order.arrange(&self.run.model.0.inputs, &inputs, &mut self.states)?;
        self.run.start(input, overridden)?;
        let count = self.run.model.0.inputs.all.len() + overridden.len();
        let mut copied = (0..count).filter(|&port| !self.run.outputs.is_in_place(port));
        copied.try_for_each(|port| input(port).copy_to(&mut input_copies[port]))
    }

    /// Goes on with the run that [`Self::submit`] began.
    pub(crate) fn resume(
        &mut self,
        input_copies: &[Tensor],
        control: Control<'_>,
    ) -> Result<Advanced> {
        let advanced = self.run.advance(|port| InputView::from(&input_copies[port]), control)?;
        if advanced.finished {
            self.update_states()?;
        }
        Ok(advanced)
    }

    pub(crate) fn outputs(&self) -> &Outputs {
        &self.run.outputs
    }
}

impl Run {
    #[cold]
    fn take_workspace_for(&mut self, overridden: &[usize]) -> Result<()> {
        if self.overridden == overridden {
            return Ok(());
        }
        let place = self.idle.iter().position(|(set, _)| set == overridden);
        match place {
            Some(place) => self.idle[..=place].rotate_right(1),
            None => {
                let workspace = self.model.overriding(overridden)?.workspace();
                self.idle.insert(0, (overridden.to_vec(), workspace));
                self.idle.truncate(self.model.0.dispatcher.settings().max_signatures);
            }
        }
        let (idle_overridden, idle_workspace) = &mut self.idle[0];
        std::mem::swap(&mut self.overridden, idle_overridden);
        std::mem::swap(&mut self.workspace, idle_workspace);
        self.workspace.forget_outputs();
        Ok(())
    }

    #[inline]
    fn start<'a>(
        &mut self,
        input: impl Fn(usize) -> InputView<'a> + Copy,
        overridden: &[usize],
    ) -> Result<()> {
        if !overridden.iter().eq(&self.overridden) {
            self.take_workspace_for(overridden)?;
        }
        // A variant of the model numbers its inputs differently, so the port is found again by its name.
        let rows = self.workspace.start(input).map_err(|error| {
            let name =
                error.port().and_then(|port| port.name.clone()).filter(|_| !overridden.is_empty());
            let port = name.and_then(|name| self.model.input(&*name).ok());
            port.into_iter().fold(error, |error, port| port.blame(error))
        })?;
        let streams = self.randomness.streams.len();
        ensure!(
            streams == 0 || streams == rows,
            InvalidInput,
            "the session has {streams} random streams, but the run needs {rows}"
        );
        self.trips = 0;
        Ok(())
    }

    #[inline]
    fn advance<'a>(
        &mut self,
        input: impl Fn(usize) -> InputView<'a>,
        control: Control<'_>,
    ) -> Result<Advanced> {
        let parallel = self.model.0.parallel.as_deref();
        let context = RunContext::new(&self.randomness, parallel, control, &mut self.trips);
        let advanced = match self.outputs.in_place.is_empty() {
            true => self.workspace.advance(input, &mut self.outputs.tensors, context)?,
            false => in_place::advance(&mut self.workspace, &input, &mut self.outputs, context)?,
        };
        if advanced.finished {
            self.randomness.advance();
        }
        Ok(advanced)
    }

    #[inline]
    fn finish_into<'a, 'b>(
        &mut self,
        input: impl Fn(usize) -> InputView<'a>,
        buffers: impl IntoIterator<Item = (impl Key, impl Into<OutputBuffer<'b>>)>,
    ) -> Result<()> {
        let parallel = self.model.0.parallel.as_deref();
        let context = RunContext::new(&self.randomness, parallel, Control::Free, &mut self.trips);
        let Outputs { ports, tensors, .. } = &mut self.outputs;
        self.workspace.forget_outputs();
        self.workspace.advance_into(input, context, |bound, plans, rows| {
            for (key, buffer) in buffers {
                let position = ports.position(key.address())?;
                let (port, output) = (&ports.all[position], &plans.outputs()[position]);
                ensure!(!bound.has_output(position), InvalidInput, "{port} has two buffers");
                let bytes = buffer.into().fit(port, output.dtype(), &output.shape(rows)?)?;
                bound.set_output(position, bytes);
            }
            bind_other_outputs(bound, tensors, plans, rows)
        })?;
        self.randomness.advance();
        Ok(())
    }
}

/// Binds each output that has no buffer yet to its tensor, which is resized for it.
#[inline]
fn bind_other_outputs<'a>(
    bound: &mut Bound<'a>,
    tensors: &'a mut [Tensor],
    plans: &SizedPlans,
    rows: usize,
) -> Result<()> {
    for (port, (tensor, output)) in tensors.iter_mut().zip(plans.outputs()).enumerate() {
        if !bound.has_output(port) {
            bound.set_output(port, output.resize(tensor, rows)?);
        }
    }
    Ok(())
}

/// A clone has its own copy of the states, and the same seed and streams. So it goes on as this session
/// would, and many can start from one prompt. It has no memory reserved, apart from that for states in place.
impl Clone for Session {
    fn clone(&self) -> Self {
        let (Run { model, workspace, outputs, randomness, .. }, has_new_states) =
            (&self.run, self.has_new_states);
        let mut copy =
            Self { states: self.states.clone(), has_new_states, ..Self::new(model.clone()) };
        copy.run.randomness.clone_from(randomness);
        if !outputs.in_place.is_empty() {
            copy.run.workspace = model.workspace_for(workspace.dispatcher().clone());
            copy.run.outputs.in_place.clone_from(&outputs.in_place);
        }
        copy
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("model", self.model()).finish_non_exhaustive()
    }
}
