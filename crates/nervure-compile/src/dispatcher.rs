//! Finds the specialisation for some inputs, and compiles it the first time.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nervure_graph::{Dim, Graph, Id, TensorType, Terminal};
use nervure_tensor::{DType, ErrorKind, Result, Shape, ensure, error, join};

use crate::passes::shape_deciders;
use crate::pipeline::{self, MODEL};
use crate::specialisation::Compiler;
use crate::{Given, Job, Pattern, Settings, Specialisation, ensure_supported};

/// How many of the model's named sizes are tried as the row count.
const MOST_NAMES_TRIED: usize = 3;

/// A model's simplified graph, and a bounded cache of its specialisations.
pub struct Dispatcher {
    graph: Graph,
    compiler: Compiler,
    /// For each input, whether its value is part of a signature.
    decides_shape: Vec<bool>,
    /// Ways to read the inputs as rows, to be tried in order. Each gives every input's row axis.
    row_candidates: Vec<Vec<Option<usize>>>,
    cache: Mutex<Cache>,
    /// Held while compiling, so that it is done once and lookups go on meanwhile.
    compiling: Mutex<()>,
}

#[derive(Default)]
struct Cache {
    /// Most recently used first.
    entries: Vec<Arc<Specialisation>>,
    is_frozen: bool,
}

impl Dispatcher {
    /// Checks and simplifies a model.
    pub fn new(mut graph: Graph, job: Job) -> Result<Self> {
        ensure_supported(&graph)?;
        pipeline::run(&mut graph, MODEL, Some(job.clone()))?;
        let (deciders, inputs) = (shape_deciders(&graph, &graph.order()?), graph.main().inputs());
        let decides_shape: Vec<_> =
            inputs.iter().map(|input| deciders[input.tensor.serial()]).collect();
        Ok(Self {
            row_candidates: row_candidates(inputs, &decides_shape),
            decides_shape,
            graph,
            compiler: Compiler { job, plans_compiled: Arc::default() },
            cache: Mutex::default(),
            compiling: Mutex::default(),
        })
    }

    /// The simplified graph.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The model's settings.
    pub fn settings(&self) -> Settings {
        self.compiler.job.settings
    }

    /// The specialisation for some inputs, and how many rows they have.
    pub fn find(&self, inputs: &[Given<'_>]) -> Result<(Arc<Specialisation>, usize)> {
        if let Some(found) = self.cached(inputs) {
            return Ok(found);
        }
        self.check(inputs)?;
        let _compiling = lock(&self.compiling);
        if let Some(found) = self.cached(inputs) {
            return Ok(found);
        }
        ensure!(
            !lock(&self.cache).is_frozen,
            Unplanned,
            "the model is frozen, and has no plan for {}",
            self.describe(inputs)
        );
        let compiled = Arc::new(self.specialise(inputs).map_err(|error| match error.kind() {
            // The model passed inference with its sizes open, so these ones are at fault.
            ErrorKind::InvalidModel => {
                error!(InvalidInput, "the model can't take {}: {error}", self.describe(inputs))
            }
            _ => error,
        })?);
        let mut cache = lock(&self.cache);
        cache.entries.insert(0, compiled.clone());
        cache.entries.truncate(self.settings().max_signatures);
        let rows = compiled.rows_of(|port| inputs[port]).expect("it was made for them");
        Ok((compiled, rows))
    }

    /// The specialisations that are kept, most recently used first.
    pub fn specialisations(&self) -> Vec<Arc<Specialisation>> {
        lock(&self.cache).entries.clone()
    }

    /// The kept specialisations, with that of the declared shapes at `rows` rows if they give one.
    pub fn expected(&self, rows: usize) -> Result<Vec<Arc<Specialisation>>> {
        let is_alone = self.specialisations().is_empty();
        match self.declared_shapes(rows) {
            Ok(shapes) if is_alone || !lock(&self.cache).is_frozen => {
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
        self.specialisations().iter().try_for_each(|specialisation| specialisation.complete())?;
        lock(&self.cache).is_frozen = true;
        Ok(())
    }

    /// How many plans have been compiled.
    pub fn plans_compiled(&self) -> usize {
        self.compiler.plans_compiled.load(Relaxed)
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
            let sizes: Vec<_> = ty.dims.iter().map(|dim| dim.known().unwrap_or(rows)).collect();
            Ok((ty.dtype, Shape::new(&sizes)?))
        };
        self.graph.main().inputs().iter().zip(&self.decides_shape).map(shape).collect()
    }

    fn cached(&self, inputs: &[Given<'_>]) -> Option<(Arc<Specialisation>, usize)> {
        let entries = &mut lock(&self.cache).entries;
        let (position, rows) = entries
            .iter()
            .enumerate()
            .find_map(|(i, entry)| Some((i, entry.rows_of(|port| inputs[port])?)))?;
        entries[..=position].rotate_right(1);
        Some((entries[0].clone(), rows))
    }

    fn check(&self, inputs: &[Given<'_>]) -> Result<()> {
        for (Given { dtype, shape, .. }, Terminal { tensor, declared, .. }) in
            inputs.iter().zip(self.graph.main().inputs())
        {
            let name = self.graph.describe_tensor(*tensor);
            if let Some(needed) = declared.dtype {
                ensure!(
                    needed == *dtype,
                    InvalidInput,
                    "input {name} holds {dtype}, but the model needs {needed}"
                );
            }
            if let Some(dims) = &declared.dims {
                let fits = dims.len() == shape.len()
                    && dims
                        .iter()
                        .zip(*shape)
                        .all(|(dim, &size)| dim.known().is_none_or(|own| own == size));
                ensure!(
                    fits,
                    InvalidInput,
                    "input {name} has shape {shape:?}, but the model needs [{}]",
                    join(dims)
                );
            }
        }
        Ok(())
    }

    fn specialise(&self, inputs: &[Given<'_>]) -> Result<Specialisation> {
        let patterns = |row_axis: &dyn Fn(usize) -> Option<usize>| {
            let pattern =
                |(port, &given)| Pattern::of_input(given, row_axis(port), self.decides_shape[port]);
            inputs.iter().enumerate().map(pattern).collect::<Result<Vec<_>>>()
        };
        let mut obstacle = None;
        for candidate in &self.row_candidates {
            let axis =
                |port: usize| candidate[port].filter(|&axis| axis < inputs[port].shape.len());
            let mut counts =
                (0..inputs.len()).filter_map(|port| Some(inputs[port].shape[axis(port)?]));
            let Some(rows) = counts.next().filter(|&first| counts.all(|count| count == first))
            else {
                obstacle.get_or_insert_with(|| "the inputs have no row count in common".to_owned());
                continue;
            };
            match Specialisation::tiled(&self.compiler, &self.graph, patterns(&axis)?) {
                Ok(tiled) => {
                    return tiled
                        .compile_tiles(tiled.program().tiles(rows).sizes())
                        .map(|()| tiled);
                }
                Err(reason) => _ = obstacle.get_or_insert_with(|| reason.to_string()),
            }
        }
        let obstacle = obstacle.unwrap_or_else(|| "no input has an axis of open size".to_owned());
        Specialisation::whole(&self.compiler, &self.graph, patterns(&|_| None)?, obstacle)
    }

    fn describe(&self, inputs: &[Given<'_>]) -> String {
        join(inputs.iter().zip(self.graph.main().inputs()).map(|(given, port)| {
            let ty = TensorType::new(given.dtype, given.shape.iter().copied());
            format!("{} as {ty}", self.graph.describe_tensor(port.tensor))
        }))
    }
}

/// The first open axis of every input, since files often name one size in several ways. After
/// that, each named size in turn, for models that put time before the batch.
fn row_candidates(inputs: &[Terminal], decides_shape: &[bool]) -> Vec<Vec<Option<usize>>> {
    let axes = |is_rows: &dyn Fn(&Dim) -> bool| -> Vec<_> {
        let axis = |input: &Terminal| {
            input.declared.dims.as_deref().unwrap_or(&[Dim::Unknown]).iter().position(is_rows)
        };
        inputs
            .iter()
            .zip(decides_shape)
            .map(|(input, &decides)| axis(input).filter(|_| !decides))
            .collect()
    };
    let mut names = Vec::new();
    for dim in inputs.iter().filter_map(|input| input.declared.dims.as_deref()).flatten() {
        if matches!(dim, Dim::Named { .. })
            && names.len() < MOST_NAMES_TRIED
            && !names.contains(&dim)
        {
            names.push(dim);
        }
    }
    let mut candidates = Vec::new();
    for candidate in [axes(&|dim| dim.known().is_none())]
        .into_iter()
        .chain(names.iter().map(|&name| axes(&|dim| dim == name)))
    {
        if candidate.iter().any(Option::is_some) && !candidates.contains(&candidate) {
            candidates.push(candidate);
        }
    }
    candidates
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
