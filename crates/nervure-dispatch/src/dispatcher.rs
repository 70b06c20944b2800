//! Finds the specialisation for some inputs, and compiles it the first time.

mod agents;
mod any_batch;
mod cache;
mod choice;
mod foreseeable;
mod inputs;
pub(crate) mod script;
pub(crate) mod specialisation;
mod states;
mod sweep;

use self::cache::PlanCache;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nervure_graph::{Graph, Id, Terminal};
use nervure_tensor::in_default_float_mode;
use nervure_tensor::{Error, ErrorKind, Result, ensure};

use crate::planning::blueprint::Blueprint;
use crate::planning::compiler::Compiler;
use crate::planning::price::Estimate;
use crate::signature::row_candidates::{Candidate, row_candidates};
use crate::{Fit, Form, InputView, Measured, OpenSizes, Pinned, Script, Specialisation};
use nervure_compile::Foresight;
use nervure_compile::pipeline::{self, MODEL};
use nervure_compile::{Job, Settings, ensure_supported};

/// A simplified graph, and a bounded cache of its specialisations.
pub struct Dispatcher {
    blueprint: Blueprint,
    compiler: Compiler,
    /// Whether it is a part of a model, whose inputs are only described and never checked.
    is_inner: bool,
    /// For each input, whether its value is part of a signature.
    decides_shape: Vec<bool>,
    row_candidates: Vec<Candidate>,
    /// Its price in a crowd, if an input has an open size.
    estimate: Option<Estimate>,
    /// The inputs as callers give them, if the model is lifted to any batch.
    batched_inputs: Option<Vec<Terminal>>,
    /// What the last compilation had to pin, which the next needn't find out again.
    pinned: Mutex<Vec<Pinned>>,
    /// The same model with some states kept in place.
    keeping: Mutex<Vec<Arc<Self>>>,
    cache: Mutex<PlanCache>,
    /// Held while compiling, so that it is done once and lookups go on meanwhile.
    compiling: Mutex<()>,
}

impl Dispatcher {
    /// Checks and simplifies a model.
    pub fn new(mut graph: Graph, job: Job) -> Result<Self> {
        ensure_supported(&graph)?;
        pipeline::run(&mut graph, MODEL, Some(job.clone()))?;
        Ok(Self { is_inner: false, ..Self::inner(graph, &Compiler::new(job))? })
    }

    /// As [`Self::new`], for another form of the same model. They are counted and frozen together.
    pub fn variant(&self, mut graph: Graph) -> Result<Self> {
        let is_frozen = self.compiler.is_frozen.load(Relaxed);
        ensure!(!is_frozen, Unplanned, "the model is frozen, and has no plan for these inputs");
        pipeline::run(&mut graph, MODEL, Some(self.compiler.job.clone()))?;
        Ok(Self { is_inner: false, ..Self::inner(graph, &self.compiler)? })
    }

    /// For a nested subgraph that has been simplified.
    pub(crate) fn inner(graph: Graph, compiler: &Compiler) -> Result<Self> {
        let (obstacle, whole) = (Script::obstacle(&graph)?, Arc::new(graph));
        let dispatcher =
            Self::planning(Blueprint { whole: whole.clone(), segment: None }, compiler)?;
        if let Some(obstacle) = obstacle {
            let form =
                Form::Scripted(in_default_float_mode(|| Script::new(&whole, compiler, obstacle))?);
            lock(&dispatcher.cache)
                .insert(Specialisation::new(Vec::new(), OpenSizes::default(), form).into(), 1);
        }
        Ok(dispatcher)
    }

    /// For a graph in which nothing runs between plans.
    pub(crate) fn planning(blueprint: Blueprint, compiler: &Compiler) -> Result<Self> {
        let graph = blueprint.graph()?;
        let (order, inputs) = (graph.order()?, graph.main().inputs());
        let deciders = Foresight::new(&graph, &order).shape_deciders(&order);
        let decides_shape: Vec<_> =
            inputs.iter().map(|input| deciders[input.tensor.serial()]).collect();
        Ok(Self {
            row_candidates: row_candidates(inputs, &decides_shape),
            decides_shape,
            blueprint: blueprint.clone(),
            compiler: compiler.clone(),
            is_inner: true,
            estimate: if compiler.is_for_crowd { Estimate::new(&graph)? } else { None },
            batched_inputs: None,
            pinned: Mutex::default(),
            keeping: Mutex::default(),
            cache: Mutex::default(),
            compiling: Mutex::default(),
        })
    }

    /// The simplified graph. For a segment, it is the one that holds it.
    pub fn graph(&self) -> &Graph {
        &self.blueprint.whole
    }

    /// How many inputs and outputs it has.
    pub fn ports(&self) -> [usize; 2] {
        self.blueprint.ports()
    }

    /// The model's settings.
    #[inline]
    pub fn settings(&self) -> Settings {
        self.compiler.job.settings
    }

    /// Whether the value of the input at `port` is part of a signature.
    pub fn decides_shape(&self, port: usize) -> bool {
        self.decides_shape[port]
    }

    /// Whether it is a segment or a subgraph of a model, rather than the model.
    pub fn is_inner(&self) -> bool {
        self.is_inner
    }

    /// The specialisation for some inputs, and how many rows they have.
    pub fn find(&self, inputs: &[InputView<'_>]) -> Result<(Arc<Specialisation>, usize)> {
        self.check(|port| inputs[port])?;
        if let Ok(Some(found)) = self.cached(inputs) {
            return Ok(found);
        }
        let _compiling = lock(&self.compiling);
        let is_frozen = self.is_frozen();
        match self.cached(inputs) {
            Ok(Some(found)) => return Ok(found),
            Err(refusal) if is_frozen => return Err(refusal),
            // Inference with fixed sizes has the last word on a refusal, and a fuller message.
            _ => {}
        }
        ensure!(
            !is_frozen,
            Unplanned,
            "the model is frozen, and has no plan for {}{}",
            self.describe(inputs),
            self.why_unplanned(inputs)
        );
        let compiled = Arc::new(self.compiled(inputs, || self.specialise(inputs))?);
        lock(&self.cache).insert(compiled.clone(), self.settings().max_signatures);
        let rows = compiled.rows_of(|port| inputs[port]).expect("it was made for them");
        Ok((compiled, rows))
    }

    /// The specialisations that are kept, most recently used first.
    pub fn specialisations(&self) -> Vec<Arc<Specialisation>> {
        lock(&self.cache).most_recent_first().into_iter().map(|(_, kept)| kept).collect()
    }

    /// Compiles all that the kept specialisations need, up to the largest sizes that they have met.
    pub fn complete_all(&self) -> Result<()> {
        for dispatcher in
            self.keeping().iter().map(Arc::as_ref).chain([self]).filter(|_| !self.is_frozen())
        {
            dispatcher
                .specialisations()
                .iter()
                .try_for_each(|specialisation| dispatcher.cover(specialisation))?;
        }
        self.complete()
    }

    /// From now on it compiles nothing, and nor do its parts and its variants.
    pub fn freeze(&self) {
        let _compiling = lock(&self.compiling);
        self.compiler.is_frozen.store(true, Relaxed);
    }

    pub(crate) fn complete(&self) -> Result<()> {
        self.specialisations().iter().try_for_each(|specialisation| specialisation.complete())
    }

    /// Whether it has been frozen.
    pub fn is_frozen(&self) -> bool {
        self.compiler.is_frozen.load(Relaxed)
    }

    /// How many plans have been compiled.
    pub fn plans_compiled(&self) -> usize {
        self.compiler.plans_compiled.load(Relaxed)
    }

    /// The number of rows in some inputs, if a specialisation serves them. It is an error if the
    /// model can't take their sizes.
    pub fn rows_in<'a>(
        &self,
        specialisation: &Specialisation,
        input: &dyn Fn(usize) -> InputView<'a>,
        measured: &mut Measured,
    ) -> Result<Option<usize>> {
        let Some(rows) = specialisation.rows_of(input) else { return Ok(None) };
        match specialisation.sizes.measure(input, measured) {
            Fit::Served => Ok(Some(rows)),
            Fit::Other(_) => Ok(None),
            Fit::Refused(cause) => {
                Err(self.refusal(&Vec::from_iter((0..self.ports()[0]).map(input)), &cause))
            }
        }
    }

    /// The node that keeps a plan for other sizes from serving these, as the end of a message.
    fn why_unplanned(&self, inputs: &[InputView<'_>]) -> String {
        let reason = |kept: Arc<Specialisation>| {
            if kept.rows_of(|port| inputs[port]).is_some() {
                let Fit::Other(node) =
                    kept.sizes.measure(|port| inputs[port], &mut Measured::default())
                else {
                    return None;
                };
                return Some(format!(": {node} does something else at that size"));
            }
            let differs = |Pinned { site, .. }: &&Pinned| {
                let (given, example) = (inputs[site.port], kept.inputs[site.port].example());
                (given.dtype, given.shape.len(), given.bytes.len() >= example.bytes.len())
                    == (example.dtype, example.shape.len(), true)
                    && site.read(given) != site.read(example)
            };
            kept.pinned
                .iter()
                .find(differs)
                .map(|pinned| format!(": {}", self.describe_pin(pinned)))
        };
        self.specialisations().into_iter().find_map(reason).unwrap_or_default()
    }

    fn compiled(
        &self,
        inputs: &[InputView<'_>],
        compile: impl FnOnce() -> Result<Specialisation>,
    ) -> Result<Specialisation> {
        in_default_float_mode(compile).map_err(|error| match error.kind() {
            // The model passed inference with its sizes open, so these ones are at fault.
            ErrorKind::InvalidModel if !inputs.is_empty() => self.refusal(inputs, &error),
            _ => error,
        })
    }

    fn refusal(&self, inputs: &[InputView<'_>], cause: &Error) -> Error {
        let refusal = cause.clone().with_kind(ErrorKind::InvalidInput);
        refusal.context(format_args!("the model can't take {}", self.describe(inputs)))
    }

    fn cached(&self, inputs: &[InputView<'_>]) -> Result<Option<(Arc<Specialisation>, usize)>> {
        let (entries, mut measured, mut outcome) =
            (lock(&self.cache).most_recent_first(), Measured::default(), Ok(None));
        for (id, kept) in entries {
            match self.rows_in(&kept, &|port| inputs[port], &mut measured) {
                Ok(Some(rows)) => {
                    lock(&self.cache).touch(id);
                    return Ok(Some((kept, rows)));
                }
                Ok(None) => {}
                Err(refusal) => outcome = Err(refusal),
            }
        }
        outcome
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
