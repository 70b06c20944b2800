//! The choices that are made when a model is loaded.

mod import;
mod threads;

use std::path::Path;
use std::sync::Arc;

use bevy_ecs::system::IntoSystem;
use nervure_compile::pipeline::{self, INSPECTION};
use nervure_compile::{AddedPass, Job, Settings, Target};
use nervure_dispatch::Dispatcher;
use nervure_graph::Limits;
use nervure_tensor::ensure;

pub(crate) use self::import::external_files;
use self::threads::Threads;
use crate::graph::{Graph, Phase};
use crate::overrides::Overrides;
use crate::variables::with_variables_last;
use crate::{Error, InstructionSet, Model, Parallel, Result};

/// How to load a model. Only [`Self::half_weights`], [`Self::int8_weights`] and [`Self::entry_point`]
/// change its results.
///
/// ```
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
/// let model = nervure::Options::new().threads(2).load("assets/cartpole.onnx")?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    target: Option<Target>,
    simd: Option<InstructionSet>,
    threads: Threads,
    optimize: bool,
    half_weights: bool,
    int8_weights: bool,
    any_batch: bool,
    memory_limit: usize,
    max_signatures: usize,
    loop_limit: u64,
    limits: Limits,
    entry_point: Option<String>,
    passes: Vec<AddedPass>,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            target: None,
            simd: None,
            threads: Threads::Owned(1),
            optimize: true,
            half_weights: false,
            int8_weights: false,
            any_batch: false,
            memory_limit: usize::try_from(16u64 << 30).unwrap_or(usize::MAX / 2),
            max_signatures: 64,
            loop_limit: 1 << 20,
            passes: Vec::new(),
            entry_point: None,
            limits: Limits { nesting: 32, inlined_nodes: 1 << 18 },
        }
    }

    /// Spreads large runs over up to `threads` threads, the caller's included. The default is 1.
    ///
    /// The others belong to the model, and sleep between runs. They need the `threads` feature.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Threads::Owned(threads), ..self }
    }

    /// Spreads large runs over the host's threads, instead of starting any.
    pub fn parallel(self, parallel: Arc<dyn Parallel>) -> Self {
        Self { threads: Threads::Host(parallel), ..self }
    }

    /// Uses a chosen instruction set, instead of the fastest that this CPU has.
    pub fn simd(self, set: InstructionSet) -> Self {
        Self { simd: Some(set), ..self }
    }

    /// Whether to run the passes that only make a model faster. The default is to run them.
    pub fn optimize(self, optimize: bool) -> Self {
        Self { optimize, ..self }
    }

    /// Whether to round the weights of dense and recurrent layers to `f16`. The default is not to.
    ///
    /// They then take half the memory, and half the time to read, which is most of what one agent costs.
    /// Each changes by at most 2⁻¹¹ of its size, or 2⁻²⁵ if that is more. Sums are still `f32`, and
    /// results still have the same bits everywhere.
    pub fn half_weights(self, half_weights: bool) -> Self {
        Self { half_weights, ..self }
    }

    /// Whether to compute large dense layers in 8-bit integers. The default is not to.
    ///
    /// Each output's weights get a scale of their own, and so does each row of a layer's input. So rows stay
    /// independent, and results still have the same bits everywhere. They differ from the exact ones by about
    /// a hundredth of their range, so check that the model still does its job.
    pub fn int8_weights(self, int8_weights: bool) -> Self {
        Self { int8_weights, ..self }
    }

    /// Whether a model that was exported for a batch of 1 takes any number of rows. The default is no.
    ///
    /// The rows are the first axis of every input and output: in place of a first axis of 1, or
    /// else as a new one. Each row gets the bits that it would get alone. A model in which an input's
    /// first axis is open stays as it is. One that has variables, or whose shapes or branches depend
    /// on data, is refused.
    pub fn any_batch(self, any_batch: bool) -> Self {
        Self { any_batch, ..self }
    }

    /// Refuses weights, working memory or outputs that would pass `bytes`. The default is 16 GiB.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: bytes, ..self }
    }

    /// Refuses a model whose subgraphs or functions nest deeper than this. The default is 32.
    ///
    /// Loading and running recurse, so a far higher limit may need a thread with a larger stack.
    pub fn nesting_limit(self, depth: usize) -> Self {
        Self { limits: Limits { nesting: depth, ..self.limits }, ..self }
    }

    /// Refuses a model whose inlined functions or copied subgraphs make more nodes than this.
    /// The default is 2¹⁸.
    pub fn inlining_limit(self, nodes: usize) -> Self {
        Self { limits: Limits { inlined_nodes: nodes, ..self.limits }, ..self }
    }

    /// Stops a run whose loops and scans make more trips than this in all. The default is 2²⁰.
    pub fn loop_limit(self, trips: u64) -> Self {
        Self { loop_limit: trips, ..self }
    }

    /// Keeps the plans of this many signatures, those used most recently. The default is 64.
    pub fn max_signatures(self, count: usize) -> Self {
        Self { max_signatures: count, ..self }
    }

    /// Enters a TFLite model by one of the signatures that its file names, such as `encode`. The
    /// default is the file's first subgraph.
    pub fn entry_point(self, signature: impl Into<String>) -> Self {
        Self { entry_point: Some(signature.into()), ..self }
    }

    /// Takes operators from a target of your own, instead of [`Target::global`].
    pub fn target(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    /// Adds an ordinary Bevy system, which runs on the graph's world at the start of a phase.
    ///
    /// It may query any component and add its own, but only [a pass](Self::pass) may change the graph's
    /// structure. An error that it returns refuses the model. Each graph gets a fresh clone of the system, so a
    /// `Local` doesn't last from one to the next.
    pub fn system<M>(
        self,
        phase: Phase,
        system: impl IntoSystem<(), (), M> + Clone + Send + Sync + 'static,
    ) -> Self {
        self.pass(phase, move |graph| graph.run_system(system.clone()))
    }

    /// Adds a pass of your own, which has the graph to itself at the start of a phase. Passes and systems
    /// run in the order that they were added.
    pub fn pass(
        mut self,
        phase: Phase,
        pass: impl Fn(&mut Graph) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.passes.push(AddedPass { phase, run: Arc::new(pass) });
        self
    }

    /// Loads a model's file, and any external data beside it. Its first bytes say which format it has.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Model> {
        let path = path.as_ref();
        self.import_file(path).and_then(|graph| self.compile_imported(graph)).map_err(in_file(path))
    }

    /// Loads a model from its file's bytes. It can't have external data.
    pub fn load_bytes(&self, bytes: impl Into<Vec<u8>>) -> Result<Model> {
        self.load_bytes_with(bytes, [])
    }

    /// Loads a model from its file's bytes, and those of each of its [`Model::external_files`].
    pub fn load_bytes_with(
        &self,
        bytes: impl Into<Vec<u8>>,
        files: impl IntoIterator<Item = (String, Vec<u8>)>,
    ) -> Result<Model> {
        self.compile_imported(self.import(bytes.into(), files.into_iter().collect())?)
    }

    /// Reads a model's file as a graph, to inspect or edit. It needn't be one that can run.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Graph> {
        let path = path.as_ref();
        self.import_file(path).and_then(inferred).map_err(in_file(path))
    }

    /// Reads a model as a graph from its file's bytes. See [`Self::read`].
    pub fn read_bytes(&self, bytes: impl Into<Vec<u8>>) -> Result<Graph> {
        self.read_bytes_with(bytes, [])
    }

    /// As [`Self::read_bytes`], with the bytes of each of its [`Model::external_files`].
    pub fn read_bytes_with(
        &self,
        bytes: impl Into<Vec<u8>>,
        files: impl IntoIterator<Item = (String, Vec<u8>)>,
    ) -> Result<Graph> {
        inferred(self.import(bytes.into(), files.into_iter().collect())?)
    }

    /// Makes a model of a graph.
    pub fn compile(&self, graph: Graph) -> Result<Model> {
        ensure!(!graph.subgraphs().is_empty(), InvalidModel, "the graph is empty");
        graph.verify_components()?;
        self.compile_imported(graph)
    }

    fn compile_imported(&self, graph: Graph) -> Result<Model> {
        let overrides = Overrides::of(&graph, self);
        let dispatcher = Dispatcher::new(with_variables_last(graph), self.job()?)?;
        let model = Model::new(dispatcher, self.threads.start()?, overrides)?;
        if self.any_batch { model.with_any_batch() } else { Ok(model) }
    }

    /// Compiles another form of a model's graph, which shares that model's threads.
    pub(crate) fn compile_variant(&self, graph: Graph, model: &Model) -> Result<Model> {
        let dispatcher = model.0.dispatcher.variant(with_variables_last(graph))?;
        let variant = Model::new(dispatcher, model.0.parallel.clone(), None)?;
        if model.0.exported.is_some() { variant.with_any_batch() } else { Ok(variant) }
    }

    pub(crate) fn job(&self) -> Result<Job> {
        #[cfg(all(
            target_feature = "simd128",
            feature = "fused-wasm",
            not(feature = "fast-wasm")
        ))]
        crate::fused_wasm::check_module()?;
        let Self {
            optimize,
            half_weights,
            int8_weights,
            memory_limit,
            max_signatures,
            loop_limit,
            ..
        } = *self;
        ensure!(max_signatures > 0, InvalidInput, "a model must keep at least one signature");
        let isa = match self.simd {
            Some(set) => self.chosen_target().with_instruction_set(set).context()?.isa(),
            None => self.chosen_target().context()?.isa(),
        };
        let settings = Settings {
            isa,
            optimize,
            half_weights,
            int8_weights,
            memory_limit,
            max_signatures,
            loop_limit,
        };
        Ok(Job::new(settings, self.passes.as_slice().into()))
    }

    fn chosen_target(&self) -> &Target {
        self.target.as_ref().unwrap_or_else(|| Target::global())
    }
}

fn inferred(mut graph: Graph) -> Result<Graph> {
    pipeline::run(&mut graph, INSPECTION, None).map(|()| graph)
}

fn in_file(path: &Path) -> impl FnOnce(Error) -> Error {
    move |error| error.context(format_args!("can't load `{}`", path.display()))
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}
