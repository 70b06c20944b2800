//! Finds the specialisation for some inputs, and compiles it the first time.

mod agents;
mod any_batch;
mod choice;
mod inputs;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nervure_graph::{Graph, Id, Terminal};
use nervure_kernels::in_default_float_mode;
use nervure_tensor::{ErrorKind, Result, ensure, error};

use crate::blueprint::Blueprint;
use crate::compiler::Compiler;
use crate::foresight::Foresight;
use crate::pipeline::{self, MODEL};
use crate::price::Estimate;
use crate::row_candidates::{Candidate, row_candidates};
use crate::{Form, Given, Job, Script, Settings, Specialisation, ensure_supported};

/// A simplified graph, and a bounded cache of its specialisations.
pub struct Dispatcher {
    blueprint: Blueprint,
    compiler: Compiler,
    /// Whether it is a part of a model, whose inputs are only described and never checked.
    is_inner: bool,
    /// For each input, whether its value is part of a signature.
    decides_shape: Vec<bool>,
    row_candidates: Vec<Candidate>,
    /// Its price, if data decides the size of an input.
    estimate: Option<Estimate>,
    /// The inputs as callers give them, if the model is lifted to any batch.
    batched_inputs: Option<Vec<Terminal>>,
    /// Most recently used first.
    cache: Mutex<Vec<Arc<Specialisation>>>,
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
        let script = |obstacle| in_default_float_mode(|| Script::new(&whole, compiler, obstacle));
        let script = obstacle.map(script).transpose()?;
        let script = script.map(|script| {
            Arc::new(Specialisation { inputs: Vec::new(), form: Form::Scripted(script) })
        });
        let blueprint = Blueprint { whole, segment: None };
        Ok(Self { cache: Vec::from_iter(script).into(), ..Self::planning(blueprint, compiler)? })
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
            estimate: Estimate::new(&graph)?,
            batched_inputs: None,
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
    pub fn find(&self, inputs: &[Given<'_>]) -> Result<(Arc<Specialisation>, usize)> {
        self.find_among(inputs, true)
    }

    /// As [`Self::find`], but never with margins.
    pub fn find_exact(&self, inputs: &[Given<'_>]) -> Result<(Arc<Specialisation>, usize)> {
        self.find_among(inputs, false)
    }

    fn find_among(
        &self,
        inputs: &[Given<'_>],
        allows_margins: bool,
    ) -> Result<(Arc<Specialisation>, usize)> {
        self.check(|port| inputs[port])?;
        if let Some(found) = self.cached(inputs, allows_margins) {
            return Ok(found);
        }
        let _compiling = lock(&self.compiling);
        if let Some(found) = self.cached(inputs, allows_margins) {
            return Ok(found);
        }
        let is_frozen = self.compiler.is_frozen.load(Relaxed);
        ensure!(
            !is_frozen,
            Unplanned,
            "the model is frozen, and has no plan for {}",
            self.describe(inputs)
        );
        let compiled = in_default_float_mode(|| self.specialise(inputs, allows_margins));
        let compiled = Arc::new(compiled.map_err(|error| match error.kind() {
            // The model passed inference with its sizes open, so these ones are at fault.
            ErrorKind::InvalidModel if !inputs.is_empty() => {
                error!(InvalidInput, "the model can't take {}: {error}", self.describe(inputs))
            }
            _ => error,
        })?);
        let mut cache = lock(&self.cache);
        cache.insert(0, compiled.clone());
        cache.truncate(self.settings().max_signatures);
        let rows = compiled.rows_of(|port| inputs[port]).expect("it was made for them");
        Ok((compiled, rows))
    }

    /// The specialisations that are kept, most recently used first.
    pub fn specialisations(&self) -> Vec<Arc<Specialisation>> {
        lock(&self.cache).clone()
    }

    /// The kept specialisations, with that of the declared shapes at `rows` rows if they give one.
    pub fn expected(&self, rows: usize) -> Result<Vec<Arc<Specialisation>>> {
        let is_alone = self.specialisations().is_empty();
        match self.declared_shapes(rows) {
            Ok(shapes) if is_alone || !self.compiler.is_frozen.load(Relaxed) => {
                let inputs =
                    shapes.iter().map(|(dtype, shape)| Given { dtype: *dtype, shape, bytes: &[] });
                self.find(&inputs.collect::<Vec<_>>())?;
            }
            Err(error) if is_alone => return Err(error),
            _ => {}
        }
        Ok(self.specialisations())
    }

    /// Completes every kept specialisation, and from then on compiles nothing.
    pub fn freeze(&self) -> Result<()> {
        let _compiling = lock(&self.compiling);
        self.complete()?;
        self.compiler.is_frozen.store(true, Relaxed);
        Ok(())
    }

    pub(crate) fn complete(&self) -> Result<()> {
        self.specialisations().iter().try_for_each(|specialisation| specialisation.complete())
    }

    /// How many plans have been compiled.
    pub fn plans_compiled(&self) -> usize {
        self.compiler.plans_compiled.load(Relaxed)
    }

    fn cached(
        &self,
        inputs: &[Given<'_>],
        allows_margins: bool,
    ) -> Option<(Arc<Specialisation>, usize)> {
        let mut entries = lock(&self.cache);
        let (position, rows) = entries
            .iter()
            .enumerate()
            .filter(|(_, entry)| allows_margins || entry.margins().is_none())
            .find_map(|(i, entry)| Some((i, entry.rows_of(|port| inputs[port])?)))?;
        entries[..=position].rotate_right(1);
        Some((entries[0].clone(), rows))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
