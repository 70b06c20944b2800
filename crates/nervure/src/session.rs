//! Running a model.

mod keeping;
mod randomness;
mod recurrence;
mod reserve;

use std::cell::Cell;
use std::fmt;

use nervure_dispatch::InputView;
use nervure_exec::{Advanced, Control, Randomness};
use nervure_tensor::ensure;

pub(crate) use self::reserve::Bounds;
use crate::engine::{RunContext, Workspace};
use crate::inputs::Order;
use crate::profile::Profiler;
use crate::state::State;
use crate::{Inputs, Key, Model, OutputBuffer, Outputs, Result, StepProfile, Tensor};

/// The memory, the outputs, and the recurrent and random state of one run at a time. Make one for
/// each thread.
///
/// A run is *warm* if [`Self::reserve`], or a run that was no smaller, came before it. A warm run allocates
/// nothing and takes no lock.
pub struct Session {
    order: Order,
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
    /// The workspaces for other sets of those.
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
            order: Order::new(&model.0.inputs),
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
        ensure!(crate::HAS_CLOCK, Unsupported, "this target has no clock to profile by");
        let profiler = Profiler::default();
        for _ in 0..runs {
            self.run_under(&inputs, Control::Watched(&|step, time| profiler.record(step, time)))?;
        }
        Ok(profiler.finish())
    }

    #[inline]
    fn run_under(&mut self, inputs: &impl Inputs, control: Control<'_>) -> Result<&Outputs> {
        self.begin_in_place(inputs)?;
        let (input, overridden) =
            self.order.arrange(&self.run.model.0.inputs, inputs, &mut self.states)?;
        self.run.start(input, overridden)?;
        self.run.advance(input, control)?;
        self.keep_states()?;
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
            let (port, tensor) =
                ports.position(key.address()).map(|port| (&ports.all[port], results.at(port)))?;
            buffer
                .into()
                .fit(port, tensor.dtype(), tensor.shape())?
                .copy_from_slice(tensor.as_bytes());
        }
        self.keep_states()
    }

    /// Begins a run that can pause, by copying its inputs into `held`.
    pub(crate) fn submit(&mut self, inputs: impl Inputs, held: &mut [Tensor]) -> Result<()> {
        self.begin_in_place(&inputs)?;
        let (input, overridden) =
            self.order.arrange(&self.run.model.0.inputs, &inputs, &mut self.states)?;
        self.run.start(input, overridden)?;
        let count = self.run.model.0.inputs.all.len() + overridden.len();
        let is_in_place = |port| {
            self.run.outputs.in_place.iter().flatten().any(|state| state.ports.input == port)
        };
        held[..count]
            .iter_mut()
            .enumerate()
            .filter(|&(port, _)| !is_in_place(port))
            .try_for_each(|(port, tensor)| input(port).copy_to(tensor))
    }

    /// Goes on with the run that [`Self::submit`] began.
    pub(crate) fn resume(&mut self, held: &[Tensor], control: Control<'_>) -> Result<Advanced> {
        let advanced = self.run.advance(|port| InputView::from(&held[port]), control)?;
        if advanced.finished {
            self.keep_states()?;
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
        let place = self.idle.iter().position(|(kept, _)| kept == overridden);
        match place {
            Some(place) => self.idle[..=place].rotate_right(1),
            None => {
                let workspace = self.model.overriding(overridden)?.workspace();
                self.idle.insert(0, (overridden.to_vec(), workspace));
                self.idle.truncate(self.model.0.dispatcher.settings().max_signatures);
            }
        }
        std::mem::swap(&mut self.overridden, &mut self.idle[0].0);
        std::mem::swap(&mut self.workspace, &mut self.idle[0].1);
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
            name.and_then(|name| self.model.input(&*name).ok())
                .into_iter()
                .fold(error, |error, port| port.blame(error))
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
        let (parallel, trips) = (self.model.0.parallel.as_deref(), Cell::from_mut(&mut self.trips));
        let around = RunContext {
            randomness: &self.randomness,
            parallel,
            control,
            trips,
            price: None,
            rehearsed_branch: None,
        };
        let advanced = match self.outputs.in_place.is_empty() {
            true => self.workspace.advance(input, &mut self.outputs.tensors, around)?,
            false => keeping::advance(&mut self.workspace, &input, &mut self.outputs, around)?,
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
        let (parallel, trips) = (self.model.0.parallel.as_deref(), Cell::from_mut(&mut self.trips));
        let around = RunContext {
            randomness: &self.randomness,
            parallel,
            control: Control::Free,
            trips,
            price: None,
            rehearsed_branch: None,
        };
        let Outputs { ports, tensors, .. } = &mut self.outputs;
        self.workspace.forget_outputs();
        self.workspace.advance_into(input, around, |bound, plans, rows| {
            for (key, buffer) in buffers {
                let port = ports.position(key.address())?;
                ensure!(
                    !bound.has_output(port),
                    InvalidInput,
                    "{} has two buffers",
                    ports.all[port]
                );
                let pattern = &plans.outputs()[port];
                bound.set_output(
                    port,
                    buffer.into().fit(&ports.all[port], pattern.dtype(), &pattern.shape(rows)?)?,
                );
            }
            for (port, (tensor, pattern)) in tensors.iter_mut().zip(plans.outputs()).enumerate() {
                if !bound.has_output(port) {
                    bound.set_output(port, tensor.resize(pattern.dtype(), &pattern.shape(rows)?)?);
                }
            }
            Ok(())
        })?;
        self.randomness.advance();
        Ok(())
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("model", self.model()).finish_non_exhaustive()
    }
}
