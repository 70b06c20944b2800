//! A loaded model.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use nervure_dispatch::Dispatcher;

use crate::engine::{Workspace, thread_count};
use crate::graph::Graph;
use crate::inputs::InputOrder;
use crate::overrides::{Overrides, Variant};
use crate::port::{Ports, Side};
use crate::state::State;
use crate::variables::{Feedback, feedbacks};
use crate::{Inputs, InstructionSet, Key, Options, Parallel, Port, Result, Session, Signature};

/// A model's weights and plans. Clones share them, and so do all of its sessions, on any threads.
///
/// It compiles plans for each [`Signature`] the first time that it meets it.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub dispatcher: Arc<Dispatcher>,
    pub inputs: Ports,
    pub outputs: Arc<Ports>,
    pub feedbacks: Vec<Feedback>,
    pub parallel: Option<Arc<dyn Parallel>>,
    /// The model as it was exported, if this one has been lifted to any batch.
    pub exported: Option<Model>,
    pub overrides: Option<Overrides>,
}

impl Model {
    pub(crate) fn new(
        dispatcher: Dispatcher,
        parallel: Option<Arc<dyn Parallel>>,
        overrides: Option<Overrides>,
    ) -> Result<Self> {
        let inputs = input_ports(&dispatcher, overrides.as_ref());
        let outputs = Arc::new(Ports::new(dispatcher.graph(), Side::Output));
        let (feedbacks, dispatcher) = (feedbacks(&dispatcher)?, Arc::new(dispatcher));
        let shared =
            Shared { dispatcher, inputs, outputs, feedbacks, parallel, overrides, exported: None };
        Ok(Self(Arc::new(shared)))
    }

    /// Applies [`Options::any_batch`].
    pub(crate) fn with_any_batch(self) -> Result<Self> {
        let lifted = self.0.dispatcher.with_any_batch();
        let lifted = lifted.map_err(|error| error.context("the model can't take any batch"))?;
        let Some(dispatcher) = lifted else { return Ok(self) };
        let overrides = self.0.overrides.as_ref().map(Overrides::without_variants);
        Ok(Self(Arc::new(Shared {
            inputs: input_ports(&dispatcher, overrides.as_ref()).with_rows(),
            overrides,
            outputs: Arc::new(Ports::new(dispatcher.graph(), Side::Output).with_rows()),
            dispatcher: Arc::new(dispatcher),
            feedbacks: Vec::new(),
            parallel: self.0.parallel.clone(),
            exported: Some(self),
        })))
    }

    pub(crate) fn workspace(&self) -> Workspace {
        self.workspace_for(self.0.dispatcher.clone())
    }

    pub(crate) fn workspace_for(&self, dispatcher: Arc<Dispatcher>) -> Workspace {
        Workspace::new(dispatcher, thread_count(self.0.parallel.as_deref()))
    }

    /// For each input of the graph, the state that a new session has for it.
    pub(crate) fn first_states(&self) -> Vec<Option<State>> {
        let mut states = Vec::from_iter(self.0.inputs.all.iter().map(|_| None));
        for Feedback { input, output, initial } in &self.0.feedbacks {
            states[*input] = Some(State::new(*output, Some(initial.clone())));
        }
        states
    }

    /// Loads a model's file with the default [`Options`].
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Options::new().load(path)
    }

    /// Loads a model from its file's bytes with the default [`Options`].
    pub fn load_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Options::new().load_bytes(bytes)
    }

    /// The files that hold the weights of the model with these bytes, as paths from its folder. Most
    /// have none. A host that reads files for itself gives them to [`Options::load_bytes_with`].
    pub fn external_files(bytes: &[u8]) -> Vec<String> {
        crate::options::external_files(bytes)
    }

    /// Starts a session, which runs the model.
    pub fn session(&self) -> Session {
        Session::new(self.clone())
    }

    /// The inputs, in order.
    pub fn inputs(&self) -> &[Port] {
        self.0.inputs.shown()
    }

    /// The outputs, in order.
    pub fn outputs(&self) -> &[Port] {
        self.0.outputs.shown()
    }

    /// The values that it keeps from one run to the next, as TFLite models can. Each session and each
    /// agent has its own. They are the keys of [`Session::state`], and runs leave them out.
    pub fn variables(&self) -> &[Port] {
        &self.0.inputs.all[self.inputs().len()..]
    }

    /// The inputs that have defaults: in ONNX, initialisers that are listed as inputs too. A run may
    /// give any of them by its name or its port. Each set that runs give is compiled by itself.
    pub fn optional_inputs(&self) -> &[Port] {
        &self.0.inputs.optional
    }

    /// One input, optional or not, or one variable.
    pub fn input(&self, key: impl Key) -> Result<&Port> {
        Ok(self.0.inputs.at(self.0.inputs.position(key.address())?))
    }

    /// One output.
    pub fn output(&self, key: impl Key) -> Result<&Port> {
        Ok(&self.0.outputs.all[self.0.outputs.position(key.address())?])
    }

    /// What its file says of it as a whole. Only an ONNX file says more than the graph's name.
    #[cfg(feature = "onnx")]
    pub fn metadata(&self) -> crate::Metadata {
        crate::Metadata::of(self.graph())
    }

    /// The instruction set that its kernels use.
    pub fn instruction_set(&self) -> InstructionSet {
        self.0.dispatcher.settings().isa.set()
    }

    /// The graph, as simplified for all signatures. It may be a copy, which has only those of your own
    /// components that [`Graph::keep_in_copies`] has named.
    pub fn graph(&self) -> &Graph {
        self.0.dispatcher.graph()
    }

    /// Compiles every plan for the signature of some example inputs now.
    ///
    /// If shapes or branches depend on data, it runs the example, and compiles for where that leads.
    pub fn compile(&self, example: impl Inputs) -> Result<Signature> {
        let mut order = InputOrder::new(&self.0.inputs);
        let mut states = self.first_states();
        let (input, overridden) = order.arrange(&self.0.inputs, &example, &mut states)?;
        let inputs: Vec<_> = (0..self.0.inputs.all.len() + overridden.len()).map(input).collect();
        let dispatcher = self.overriding(overridden)?.0.dispatcher.clone();
        let (specialisation, _) = dispatcher.find(&inputs)?;
        dispatcher.record_inputs(&specialisation, &input)?;
        if specialisation.plans().is_none() {
            self.session().run(example)?;
        }
        specialisation.complete()?;
        Ok(Signature(specialisation))
    }

    /// The signatures that it has plans for.
    pub fn signatures(&self) -> Vec<Signature> {
        let variants =
            self.variants().into_iter().map(|variant| variant.model.0.dispatcher.clone());
        let dispatchers = variants.chain(self.0.dispatcher.in_place_variants());
        dispatchers.flat_map(|dispatcher| dispatcher.specialisations()).map(Signature).collect()
    }

    /// Whether the values of its inputs, and not only their shapes, decide how much work a run is. It
    /// is certain only for the signatures that it has plans for.
    pub fn depends_on_values(&self) -> bool {
        let has_shape_input = |variant: &Variant| {
            let dispatcher = &variant.model.0.dispatcher;
            (0..dispatcher.ports()[0]).any(|port| dispatcher.decides_shape(port))
        };
        self.variants().iter().any(has_shape_input)
            || self.signatures().iter().any(|signature| signature.data_dependent_node().is_some())
    }

    /// Completes the plans of its signatures, for every size up to the largest that each has met, and from
    /// then on never compiles. Inputs of another signature fail with
    /// [`ErrorKind::Unplanned`](crate::ErrorKind::Unplanned), which names any node that pins their size.
    pub fn freeze(&self) -> Result<()> {
        self.session().warm_branches();
        // Variants are frozen together, so all must be completed first.
        self.variants().iter().try_for_each(|variant| variant.model.0.dispatcher.complete_all())?;
        self.0.dispatcher.freeze();
        Ok(())
    }

    /// How many plans it has compiled so far. A rise during play shows a hitch.
    pub fn plans_compiled(&self) -> usize {
        self.0.dispatcher.plans_compiled()
    }
}

fn input_ports(dispatcher: &Dispatcher, overrides: Option<&Overrides>) -> Ports {
    let mut ports = Ports::new(dispatcher.graph(), Side::Input);
    overrides.into_iter().for_each(|overrides| ports.add_optional(overrides.source()));
    ports
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
