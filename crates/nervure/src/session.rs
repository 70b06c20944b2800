//! Running a model.

use std::fmt;

use nervure_compile::Given;
use nervure_exec::{Advanced, Bindings, Control};
use nervure_tensor::ensure;

use crate::inputs::Order;
use crate::profile::Profiler;
use crate::workspace::Workspace;
use crate::{Inputs, Key, Model, OutputBuffer, Outputs, Result, StepProfile, Stream, Tensor};

/// The memory, the outputs and the random state of one run at a time. Make one for each thread.
///
/// A run is *warm* if [`Self::reserve`] or an equal run came before it. A warm run allocates
/// nothing and takes no lock.
pub struct Session {
    workspace: Workspace,
    order: Order,
    bindings: Bindings,
    outputs: Outputs,
    /// Whether `outputs` have the shapes that the workspace is ready for.
    are_outputs_sized: bool,
}

impl Session {
    pub(crate) fn new(model: Model) -> Self {
        Self {
            order: Order::new(&model.0.inputs),
            bindings: Bindings::new(model.inputs().len(), model.outputs().len()),
            outputs: Outputs::new(model.0.outputs.clone()),
            are_outputs_sized: false,
            workspace: Workspace::new(model),
        }
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.workspace.model
    }

    /// Runs the model. The outputs are the session's own, and the next run writes over them.
    pub fn run(&mut self, inputs: impl Inputs) -> Result<&Outputs> {
        self.run_under(&inputs, Control::Free)
    }

    /// Runs the model `runs` times, and times each step. Reading the clock adds a little to each.
    pub fn profile(&mut self, inputs: impl Inputs, runs: usize) -> Result<Vec<StepProfile>> {
        let profiler = Profiler::default();
        for _ in 0..runs {
            self.run_under(&inputs, Control::Watched(&|step, time| profiler.record(step, time)))?;
        }
        Ok(profiler.finish())
    }

    #[inline]
    fn run_under(&mut self, inputs: &impl Inputs, control: Control<'_>) -> Result<&Outputs> {
        let Self { workspace, order, bindings, outputs, are_outputs_sized } = self;
        let input = order.arrange(&workspace.model.0.inputs, inputs)?;
        start(workspace, input, outputs, are_outputs_sized)?;
        advance(workspace, bindings, input, outputs, control)?;
        Ok(outputs)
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
    /// For buffers of several types, convert each with [`OutputBuffer::from`].
    pub fn run_into<'a>(
        &mut self,
        inputs: impl Inputs,
        outputs: impl IntoIterator<Item = (impl Key, impl Into<OutputBuffer<'a>>)>,
    ) -> Result<()> {
        let Self { workspace, order, bindings, outputs: own, are_outputs_sized } = self;
        let input = order.arrange(&workspace.model.0.inputs, &inputs)?;
        *are_outputs_sized = false;
        workspace.start(input)?;

        let ((specialisation, rows), mut bound) = (workspace.current(), bindings.bind());
        let (ports, patterns) = (&own.ports.all, specialisation.outputs());
        (0..specialisation.inputs().len())
            .for_each(|port| bound.set_input(port, input(port).bytes));
        for (key, buffer) in outputs {
            let port = own.ports.position(key.address())?;
            ensure!(!bound.has_output(port), InvalidInput, "{} has two buffers", ports[port]);
            bound.set_output(port, buffer.into().fit(&ports[port], &patterns[port], rows)?);
        }
        for (port, (tensor, pattern)) in own.tensors.iter_mut().zip(patterns).enumerate() {
            if !bound.has_output(port) {
                bound.set_output(port, tensor.resize(pattern.dtype(), &pattern.shape(rows)?)?);
            }
        }
        workspace.advance(&mut bound, Control::Free).map(drop)
    }

    /// Compiles and allocates now, so that any run of up to `max_rows` rows is warm.
    ///
    /// It covers the inputs' declared shapes, and every signature that the model has met. If an
    /// input has a second open size, call [`Model::compile`] with an example first. If rows aren't
    /// independent, each row count is a signature, and only `max_rows` itself is added.
    pub fn reserve(&mut self, max_rows: usize) -> Result<()> {
        for specialisation in self.workspace.model.0.dispatcher.expected(max_rows)? {
            self.workspace.reserve(&specialisation, max_rows)?;
            for (tensor, pattern) in self.outputs.tensors.iter_mut().zip(specialisation.outputs()) {
                tensor.reserve(pattern.bytes(max_rows))?;
            }
        }
        Ok(())
    }

    /// Chooses the random numbers that the model draws. The default is 0.
    pub fn set_seed(&mut self, seed: u64) {
        self.workspace.randomness.seed = seed;
    }

    /// The step of the default streams: how many runs have finished, unless it has been set.
    pub fn step(&self) -> u64 {
        self.workspace.randomness.step
    }

    /// Moves the default streams to a step, so that a run can be replayed.
    pub fn set_step(&mut self, step: u64) {
        self.workspace.randomness.step = step;
    }

    /// The streams that were set, each a step further for every run since.
    pub fn streams(&self) -> &[Stream] {
        &self.workspace.randomness.streams
    }

    /// Gives each row a random stream of its own, so that its draws don't depend on its position.
    /// With none, each row's stream is its index, at [`Self::step`].
    pub fn set_streams(&mut self, streams: impl IntoIterator<Item = Stream>) {
        self.workspace.randomness.streams.clear();
        self.workspace.randomness.streams.extend(streams);
    }

    /// Begins a run that can pause, by copying its inputs into `held`.
    pub(crate) fn submit(&mut self, inputs: impl Inputs, held: &mut [Tensor]) -> Result<()> {
        let Self { workspace, order, outputs, are_outputs_sized, .. } = self;
        let input = order.arrange(&workspace.model.0.inputs, &inputs)?;
        start(workspace, input, outputs, are_outputs_sized)?;
        for (port, tensor) in held.iter_mut().enumerate() {
            let Given { dtype, shape, bytes } = input(port);
            tensor.resize(dtype, shape)?.copy_from_slice(bytes);
        }
        Ok(())
    }

    /// Goes on with the run that [`Self::submit`] began.
    pub(crate) fn resume(&mut self, held: &[Tensor], control: Control<'_>) -> Result<Advanced> {
        let input = |port: usize| Given::from(&held[port]);
        advance(&mut self.workspace, &mut self.bindings, input, &mut self.outputs, control)
    }

    pub(crate) fn outputs(&self) -> &Outputs {
        &self.outputs
    }
}

#[inline]
fn start<'a>(
    workspace: &mut Workspace,
    input: impl Fn(usize) -> Given<'a> + Copy,
    outputs: &mut Outputs,
    are_sized: &mut bool,
) -> Result<()> {
    let were_sized = std::mem::take(are_sized);
    if workspace.start(input)? || !were_sized {
        let (specialisation, rows) = workspace.current();
        for (tensor, pattern) in outputs.tensors.iter_mut().zip(specialisation.outputs()) {
            tensor.resize(pattern.dtype(), &pattern.shape(rows)?)?;
        }
    }
    *are_sized = true;
    Ok(())
}

#[inline]
fn advance<'a>(
    workspace: &mut Workspace,
    bindings: &mut Bindings,
    input: impl Fn(usize) -> Given<'a>,
    outputs: &mut Outputs,
    control: Control<'_>,
) -> Result<Advanced> {
    let mut bound = bindings.bind();
    (0..workspace.model.inputs().len()).for_each(|port| bound.set_input(port, input(port).bytes));
    for (port, tensor) in outputs.tensors.iter_mut().enumerate() {
        bound.set_output(port, tensor.bytes_mut()?);
    }
    workspace.advance(&mut bound, control)
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("model", self.model()).finish_non_exhaustive()
    }
}
