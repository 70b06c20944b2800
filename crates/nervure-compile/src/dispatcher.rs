//! Finds the specialisation for some inputs, and compiles it the first time.

mod agents;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nervure_graph::{Graph, Id, TensorType, Terminal};
use nervure_tensor::{DType, ErrorKind, Result, Shape, bail, ensure, error, join};

use crate::foresight::Foresight;
use crate::margins::varying_axes;
use crate::pipeline::{self, MODEL, Phase};
use crate::row_candidates::{Candidate, row_candidates};
use crate::specialisation::Compiler;
use crate::{Form, Given, Job, Pattern, Script, Settings, Specialisation, ensure_supported};

/// Past this many tensors and operators, a graph is worth compacting.
const LARGE_GRAPH: usize = 2000;

/// A simplified graph, and a bounded cache of its specialisations.
pub struct Dispatcher {
    graph: Graph,
    compiler: Compiler,
    /// Whether it is a part of a model, whose inputs are only described and never checked.
    is_inner: bool,
    /// For each input, whether its value is part of a signature.
    decides_shape: Vec<bool>,
    row_candidates: Vec<Candidate>,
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
        // A world keeps room for all that it ever held.
        if graph.serial_count() > LARGE_GRAPH {
            graph = graph.clone();
        }
        Ok(Self { is_inner: false, ..Self::inner(graph, &Compiler::new(job))? })
    }

    /// For a nested subgraph that has been simplified.
    pub(crate) fn inner(graph: Graph, compiler: &Compiler) -> Result<Self> {
        let script = Script::of(&graph, compiler)?;
        let script = script.map(|script| {
            Arc::new(Specialisation { inputs: Vec::new(), form: Form::Scripted(script) })
        });
        Ok(Self { cache: Vec::from_iter(script).into(), ..Self::segment(graph, compiler)? })
    }

    /// For a graph in which nothing runs between plans.
    pub(crate) fn segment(graph: Graph, compiler: &Compiler) -> Result<Self> {
        let (order, inputs) = (graph.order()?, graph.main().inputs());
        let deciders = Foresight::new(&graph, &order).shape_deciders(&order);
        let decides_shape: Vec<_> =
            inputs.iter().map(|input| deciders[input.tensor.serial()]).collect();
        Ok(Self {
            row_candidates: row_candidates(inputs, &decides_shape),
            decides_shape,
            graph,
            compiler: compiler.clone(),
            is_inner: true,
            cache: Mutex::default(),
            compiling: Mutex::default(),
        })
    }

    /// The simplified graph.
    pub fn graph(&self) -> &Graph {
        &self.graph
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
        let compiled =
            Arc::new(self.specialise(inputs, allows_margins).map_err(
                |error| match error.kind() {
                    // The model passed inference with its sizes open, so these ones are at fault.
                    ErrorKind::InvalidModel if !inputs.is_empty() => {
                        error!(
                            InvalidInput,
                            "the model can't take {}: {error}",
                            self.describe(inputs)
                        )
                    }
                    _ => error,
                },
            )?);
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

    /// Checks inputs against what the model declares.
    pub fn check<'a>(&self, input: impl Fn(usize) -> Given<'a>) -> Result<()> {
        let ports = if self.is_inner { 0 } else { self.graph.main().inputs().len() };
        (0..ports).try_for_each(|port| self.check_input(port, input(port)))
    }

    /// Checks one of them.
    pub fn check_input(&self, port: usize, Given { dtype, shape, .. }: Given<'_>) -> Result<()> {
        let Terminal { tensor, declared, .. } = &self.graph.main().inputs()[port];
        let name = || self.graph.describe_tensor(*tensor);
        if declared.is_optional && dtype == DType::Absent {
            return Ok(());
        }
        if let Some(needed) = declared.dtype.filter(|&needed| needed != dtype) {
            bail!(InvalidInput, "input {} holds {dtype}, but the model needs {needed}", name());
        }
        let Some(dims) = &declared.dims else { return Ok(()) };
        let mut sizes = dims.iter().zip(shape);
        let fits = dims.len() == shape.len()
            && sizes.all(|(dim, &size)| dim.known().is_none_or(|own| own == size));
        ensure!(
            fits,
            InvalidInput,
            "input {} has shape {shape:?}, but the model needs [{}]",
            name(),
            join(dims)
        );
        Ok(())
    }

    fn declared_shapes(&self, rows: usize) -> Result<Vec<(DType, Shape)>> {
        let shape = |(input, &decides_shape): (&Terminal, &bool)| {
            let open = |ty: &TensorType| ty.dims.iter().filter(|dim| dim.known().is_none()).count();
            let ty = input.declared.to_type().filter(|ty| open(ty) <= 1 && !decides_shape);
            let ty = ty.ok_or_else(|| {
                let name = self.graph.describe_tensor(input.tensor);
                error!(
                    InvalidInput,
                    "a row count doesn't settle input {name}: compile an example first"
                )
            })?;
            Ok((
                ty.dtype,
                Shape::collect(ty.dims.iter().map(|dim| Ok(dim.known().unwrap_or(rows))))?,
            ))
        };
        self.graph.main().inputs().iter().zip(&self.decides_shape).map(shape).collect()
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

    /// Tiles are best if they serve every size that depends on data, and margins next.
    fn specialise(&self, inputs: &[Given<'_>], allows_margins: bool) -> Result<Specialisation> {
        let (mut obstacle, exact) = (None, self.patterns(inputs, |_| None)?);
        let mut groups = varying_axes(&self.graph, inputs);
        groups.retain(|group| group.iter().all(|&(port, _)| !self.decides_shape[port]));
        // A user's pass might replace an operator with one that knows nothing of margins.
        let is_rewritten =
            self.compiler.job.added_passes.iter().any(|pass| pass.phase != Phase::Simplify);
        if allows_margins && !groups.is_empty() && !is_rewritten {
            let covers = |candidate: &Candidate| {
                groups.iter().flatten().all(|&(port, axis)| candidate[port] == Some(axis))
            };
            if let Some(tiled) = self.tiled(inputs, covers, &mut obstacle)? {
                return Ok(tiled);
            }
            let padded =
                Specialisation::with_margins(&self.compiler, &self.graph, exact.clone(), groups);
            if let Some(padded) = padded.filter(|own| own.rows_of(|port| inputs[port]).is_some()) {
                return Ok(padded);
            }
        }
        if let Some(tiled) = self.tiled(inputs, |_| true, &mut obstacle)? {
            return Ok(tiled);
        }
        let obstacle = obstacle.unwrap_or_else(|| "no input has an axis of open size".to_owned());
        Specialisation::whole(&self.compiler, &self.graph, exact, obstacle)
    }

    fn patterns(
        &self,
        inputs: &[Given<'_>],
        row_axis: impl Fn(usize) -> Option<usize>,
    ) -> Result<Vec<Pattern>> {
        let pattern =
            |(port, &given)| Pattern::of_input(given, row_axis(port), self.decides_shape[port]);
        inputs.iter().enumerate().map(pattern).collect()
    }

    /// The first of the wanted ways to read some inputs as rows that keeps those independent.
    fn tiled(
        &self,
        inputs: &[Given<'_>],
        is_wanted: impl Fn(&Candidate) -> bool,
        obstacle: &mut Option<String>,
    ) -> Result<Option<Specialisation>> {
        // Streams belong to the model's rows, and a segment's rows may be something else.
        let draws = || self.graph.main().operators().any(|op| self.graph.operator(op).is_random());
        let candidates = if self.is_inner && draws() { &[] } else { &self.row_candidates[..] };
        for candidate in candidates.iter().filter(|candidate| is_wanted(candidate)) {
            let has_axis = |port: usize, axis| {
                axis < inputs[port].shape.len()
                    && !matches!(inputs[port].dtype, DType::Sequence | DType::Absent)
            };
            let axis = |port: usize| candidate[port].filter(|&axis| has_axis(port, axis));
            let mut counts =
                (0..inputs.len()).filter_map(|port| Some(inputs[port].shape[axis(port)?]));
            let Some(rows) = counts.next().filter(|&first| counts.all(|count| count == first))
            else {
                obstacle.get_or_insert_with(|| "the inputs have no row count in common".to_owned());
                continue;
            };
            match Specialisation::tiled(&self.compiler, &self.graph, self.patterns(inputs, axis)?) {
                Ok(tiled) => {
                    let plans = tiled.plans().expect("tiles are planned");
                    return plans
                        .compile_tiles(plans.program().tiles(rows).sizes())
                        .map(|()| Some(tiled));
                }
                Err(reason) => _ = obstacle.get_or_insert_with(|| reason.to_string()),
            }
        }
        Ok(None)
    }

    fn describe(&self, inputs: &[Given<'_>]) -> String {
        join(inputs.iter().zip(self.graph.main().inputs()).map(|(given, port)| {
            let ty = TensorType::new(given.dtype, given.shape.iter().copied());
            format!("{} as {ty}", self.graph.describe_tensor(port.tensor))
        }))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
