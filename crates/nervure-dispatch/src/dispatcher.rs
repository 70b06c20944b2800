//! Finds the specialisation for some inputs, and compiles it the first time.

mod agents;
mod any_batch;
mod bounded;
mod cache;
mod choice;
mod inputs;
pub(crate) mod script;
pub(crate) mod specialisation;
mod states;
mod sweep;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nervure_compile::pipeline::{self, MODEL};
use nervure_compile::{BindingTimes, Job, Settings, ensure_supported};
use nervure_graph::{Graph, Id, Terminal};
use nervure_tensor::{Error, ErrorKind, Result, ensure, in_default_float_mode};

use self::cache::PlanCache;
use crate::planning::compiler::Compiler;
use crate::planning::price::Estimate;
use crate::planning::unit::CompilationUnit;
use crate::signature::row_candidates::{Candidate, row_candidates};
use crate::{Fit, Form, InputView, OpenSizes, Pinned, Script, SizeValues, Specialisation};

/// A simplified graph, and a bounded cache of its specialisations.
pub struct Dispatcher {
    unit: CompilationUnit,
    compiler: Compiler,
    /// Whether it is a segment or a subgraph, whose inputs aren't checked against declarations.
    is_inner: bool,
    /// For each input, whether its value is part of a signature.
    decides_shape: Vec<bool>,
    row_candidates: Vec<Candidate>,
    /// How to price a run for an agent, if an input has an open size.
    estimate: Option<Estimate>,
    /// The inputs as callers give them, if the model is lifted to any batch.
    batched_inputs: Option<Vec<Terminal>>,
    /// The sizes that the last compilation had to pin, which the next one starts from.
    pinned: Mutex<Vec<Pinned>>,
    /// Dispatchers for the same model that update some states in place.
    in_place_variants: Mutex<Vec<Arc<Self>>>,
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

    /// Makes a dispatcher for a variant of the model. The two share a plan count, and freeze
    /// together.
    pub fn variant(&self, mut graph: Graph) -> Result<Self> {
        let is_frozen = self.is_frozen();
        ensure!(!is_frozen, Unplanned, "the model is frozen, and has no plan for these inputs");
        pipeline::run(&mut graph, MODEL, Some(self.compiler.job.clone()))?;
        Ok(Self { is_inner: false, ..Self::inner(graph, &self.compiler)? })
    }

    /// Makes a dispatcher for a graph that has been simplified already.
    pub(crate) fn inner(graph: Graph, compiler: &Compiler) -> Result<Self> {
        let (data_dependent, whole) = (Script::first_data_dependent(&graph)?, Arc::new(graph));
        let unit = CompilationUnit { whole: whole.clone(), segment: None };
        let dispatcher = Self::for_unit(unit, compiler)?;
        if let Some(op) = data_dependent {
            let form = Form::Scripted(in_default_float_mode(|| Script::new(&whole, compiler, op))?);
            let for_any_inputs = Specialisation::new(Vec::new(), OpenSizes::default(), form);
            lock(&dispatcher.cache).insert(for_any_inputs.into(), 1);
        }
        Ok(dispatcher)
    }

    /// Makes a dispatcher for a graph or a segment in which nothing runs between plans.
    pub(crate) fn for_unit(unit: CompilationUnit, compiler: &Compiler) -> Result<Self> {
        let graph = unit.graph()?;
        let (order, inputs) = (graph.order()?, graph.main().inputs());
        let deciders = BindingTimes::new(&graph, &order).shape_deciders(&order);
        let decides_shape: Vec<_> =
            inputs.iter().map(|input| deciders[input.tensor.serial()]).collect();
        Ok(Self {
            row_candidates: row_candidates(inputs, &decides_shape),
            decides_shape,
            unit: unit.clone(),
            compiler: compiler.clone(),
            is_inner: true,
            estimate: if compiler.is_for_crowd { Estimate::new(&graph)? } else { None },
            batched_inputs: None,
            pinned: Mutex::default(),
            in_place_variants: Mutex::default(),
            cache: Mutex::default(),
            compiling: Mutex::default(),
        })
    }

    /// The simplified graph. For a segment, this is the whole graph that the segment is cut from.
    pub fn graph(&self) -> &Graph {
        &self.unit.whole
    }

    /// How many inputs and outputs it has.
    pub fn ports(&self) -> [usize; 2] {
        self.unit.ports()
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

    /// Finds or compiles the specialisation for some inputs, and returns it with their row count.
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
            // Compile even if a guard refused: inference on fixed sizes decides, with a fuller
            // message.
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

    /// The cached specialisations, most recently used first.
    pub fn specialisations(&self) -> Vec<Arc<Specialisation>> {
        lock(&self.cache).most_recent_first().into_iter().map(|(_, cached)| cached).collect()
    }

    /// Compiles every plan that the cached specialisations need, up to the largest sizes seen.
    pub fn complete_all(&self) -> Result<()> {
        let variants = self.in_place_variants();
        for dispatcher in variants.iter().map(Arc::as_ref).chain([self]) {
            for specialisation in dispatcher.specialisations().iter().filter(|_| !self.is_frozen())
            {
                dispatcher.cover(specialisation)?;
            }
        }
        self.complete()
    }

    /// Stops all further compiling, in this dispatcher and in those of its parts and variants.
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
        size_values: &mut SizeValues,
    ) -> Result<Option<usize>> {
        let Some(rows) = specialisation.rows_of(input) else { return Ok(None) };
        match specialisation.sizes.evaluate(input, size_values) {
            Fit::Served => Ok(Some(rows)),
            Fit::Other(_) => Ok(None),
            Fit::Refused(cause) => {
                Err(self.refusal(&Vec::from_iter((0..self.ports()[0]).map(input)), &cause))
            }
        }
    }

    /// Says which node keeps the cached plans from serving these inputs, as the end of a message.
    fn why_unplanned(&self, inputs: &[InputView<'_>]) -> String {
        let reason = |cached: Arc<Specialisation>| {
            if cached.rows_of(|port| inputs[port]).is_some() {
                let fit = cached.sizes.evaluate(|port| inputs[port], &mut SizeValues::default());
                let Fit::Other(node) = fit else { return None };
                return Some(format!(": {node} does something else at that size"));
            }
            let differs = |Pinned { source, .. }: &&Pinned| {
                let (input, example) = (inputs[source.port], cached.inputs[source.port].example());
                (input.dtype, input.shape.len()) == (example.dtype, example.shape.len())
                    && input.bytes.len() >= example.bytes.len()
                    && source.read(input) != source.read(example)
            };
            Some(format!(": {}", self.describe_pin(cached.pinned.iter().find(differs)?)))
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
        let entries = lock(&self.cache).most_recent_first();
        let (mut size_values, mut outcome) = (SizeValues::default(), Ok(None));
        for (id, cached) in entries {
            match self.rows_in(&cached, &|port| inputs[port], &mut size_values) {
                Ok(Some(rows)) => {
                    lock(&self.cache).touch(id);
                    return Ok(Some((cached, rows)));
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
