//! A model compiled for one signature.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use nervure_exec::{Plan, Program};
use nervure_graph::{Constant, Graph, RowAxis, TensorId, TensorType, Terminal};
use nervure_tensor::{Result, ensure};

use crate::pipeline::{self, PLAN, ROWS, SIGNATURE};
use crate::{Given, Job, Margins, Pattern, Script, Tile};

/// A tile's widest tensor should be about this large, so that a layer's input, its output and a
/// block of its weights share the L2 cache.
const TILE_BYTES: usize = 128 << 10;

/// More rows than this in a tile make products no faster, and only put off the next pause.
const USUAL_TILE: usize = 64;

/// Rows of at most this many bytes, such as ids, may be too little work for [`USUAL_TILE`].
const NARROW_ROW: usize = 64;

/// The work, in multiply-adds, beside which starting a tile costs nothing.
const TILE_WORK: u64 = 1 << 18;

/// What serves one signature.
pub struct Specialisation {
    /// What each input must be. A script that serves any inputs has none.
    pub inputs: Vec<Pattern>,
    /// How it runs.
    pub form: Form,
}

/// How a signature runs.
pub enum Form {
    /// Every shape is known ahead.
    Planned(Box<Plans>),
    /// Some shape or branch depends on data.
    Scripted(Script),
}

/// The plans for one signature. If its rows are independent, they serve any number of them.
pub struct Plans {
    outputs: Vec<Pattern>,
    program: Program,
    rows: Rows,
    margins: Option<Margins>,
}

enum Rows {
    /// With the graph that each size of tile is compiled from under this lock, and its inputs.
    Independent {
        graph: Box<Mutex<Graph>>,
        inputs: Vec<Pattern>,
        compiler: Compiler,
        is_lifted: bool,
    },
    /// Why there is no proof.
    Whole(String),
}

/// What all compilations of one model share.
#[derive(Clone)]
pub(crate) struct Compiler {
    pub job: Job,
    pub plans_compiled: Arc<AtomicUsize>,
    pub is_frozen: Arc<AtomicBool>,
}

impl Compiler {
    pub fn new(job: Job) -> Self {
        Self { job, plans_compiled: Arc::default(), is_frozen: Arc::default() }
    }

    /// A copy of `source`, folded for a signature. With no `rows`, their number is left open.
    fn specialised(
        &self,
        source: &Graph,
        inputs: &[Pattern],
        rows: Option<usize>,
    ) -> Result<Graph> {
        let ty = |input: &Pattern| match rows {
            Some(rows) => Ok(TensorType::new(input.dtype(), input.shape(rows)?.iter().copied())),
            None => Ok(input.to_type()),
        };
        self.with_types(source, inputs, inputs.iter().map(ty).collect::<Result<_>>()?)
    }

    /// The same for inputs of these types.
    pub fn with_types(
        &self,
        source: &Graph,
        inputs: &[Pattern],
        types: Vec<TensorType>,
    ) -> Result<Graph> {
        let signature =
            types.into_iter().zip(inputs.iter().map(|input| input.value.clone())).collect();
        let mut graph = source.untyped_copy();
        pipeline::run(
            &mut graph,
            SIGNATURE,
            Some(Job { signature: Some(signature), ..self.job.clone() }),
        )?;
        Ok(graph)
    }

    fn plan(&self, graph: &mut Graph, tile: Option<Tile>) -> Result<Plan> {
        pipeline::run(graph, PLAN, Some(Job { tile, ..Job::of(graph).clone() }))?;
        self.plans_compiled.fetch_add(1, Relaxed);
        Ok(pipeline::take_plan(graph).expect("the last pass emits it"))
    }
}

impl Specialisation {
    /// Proves that the rows which `inputs` mark are independent, or says why they may not be.
    pub(crate) fn tiled(compiler: &Compiler, model: &Graph, inputs: Vec<Pattern>) -> Result<Self> {
        let mut graph = compiler.specialised(model, &inputs, None)?;
        pipeline::run(&mut graph, ROWS, None)?;
        let outputs = patterns(&graph, graph.main().outputs())?;

        let with_rows =
            graph.main().tensors().filter(|&tensor| graph.get::<RowAxis>(tensor).is_some());
        let widest = widest(&graph, with_rows);
        let rows = Rows::Independent {
            graph: Box::new(graph.into()),
            inputs: inputs.clone(),
            compiler: compiler.clone(),
            is_lifted: false,
        };
        Self::in_tiles(inputs, outputs, rows, widest)
    }

    /// Compiles for any number of sets of inputs like `inputs`, which each port has as a new first axis.
    pub(crate) fn lifted(compiler: &Compiler, model: &Graph, inputs: Vec<Pattern>) -> Result<Self> {
        let graph = compiler.specialised(model, &inputs, Some(1))?;
        ensure!(
            Script::of_specialised(&graph, compiler)?.is_none(),
            Unsupported,
            "it depends on data"
        );
        let lifted =
            |ports: &[Pattern]| ports.iter().map(Pattern::lifted).collect::<Result<Vec<_>>>();
        let (ports, outputs) =
            (lifted(&inputs)?, lifted(&patterns(&graph, graph.main().outputs())?)?);
        let computed =
            graph.main().tensors().filter(|&tensor| graph.get::<Constant>(tensor).is_none());
        let widest = widest(&graph, computed);
        let rows = Rows::Independent {
            graph: Box::new(graph.into()),
            inputs,
            compiler: compiler.clone(),
            is_lifted: true,
        };
        Self::in_tiles(ports, outputs, rows, widest)
    }

    /// Sizes the tiles, for rows whose largest tensor has `widest` bytes.
    fn in_tiles(
        inputs: Vec<Pattern>,
        outputs: Vec<Pattern>,
        rows: Rows,
        widest: usize,
    ) -> Result<Self> {
        let fitting = TILE_BYTES / widest;
        let program = program(&inputs, &outputs, fitting.min(USUAL_TILE));
        let mut plans = Box::new(Plans { outputs, program, rows, margins: None });
        if widest <= NARROW_ROW {
            plans.compile_tiles([1])?;
            let work = plans.program.plan(1).map_or(0, Plan::work).max(1);
            plans
                .program
                .set_largest_tile(((TILE_WORK / work) as usize).clamp(USUAL_TILE, fitting));
        }
        Ok(Self { inputs, form: Form::Planned(plans) })
    }

    /// Compiles for inputs that have no rows.
    pub(crate) fn whole(
        compiler: &Compiler,
        model: &Graph,
        inputs: Vec<Pattern>,
        obstacle: String,
    ) -> Result<Self> {
        let graph = compiler.specialised(model, &inputs, Some(1))?;
        // A branch that has been inlined may bring in what the model itself doesn't have.
        if model.each::<crate::nested::Nested>().next().is_some()
            && let Some(script) = Script::of_specialised(&graph, compiler)?
        {
            return Ok(Self { inputs, form: Form::Scripted(script) });
        }
        Self::in_one_plan(compiler, graph, inputs, obstacle, None)
    }

    /// Compiles one plan for inputs like these, or shorter along some of `groups` of axes.
    pub(crate) fn with_margins(
        compiler: &Compiler,
        model: &Graph,
        mut inputs: Vec<Pattern>,
        groups: Vec<Vec<(usize, usize)>>,
    ) -> Option<Self> {
        let (margins, marked) = Margins::prove(compiler, model, &mut inputs, groups)?;
        let graph = compiler.specialised(&marked, &inputs, Some(1)).ok()?;
        Self::in_one_plan(compiler, graph, inputs, "its sizes depend on data".into(), Some(margins))
            .ok()
    }

    fn in_one_plan(
        compiler: &Compiler,
        mut graph: Graph,
        inputs: Vec<Pattern>,
        obstacle: String,
        margins: Option<Margins>,
    ) -> Result<Self> {
        let plan = compiler.plan(&mut graph, None)?;
        let outputs = patterns(&graph, graph.main().outputs())?;
        let program = program(&inputs, &outputs, 1);
        program.set_plan(1, plan);
        let plans = Plans { outputs, program, rows: Rows::Whole(obstacle), margins };
        Ok(Self { inputs, form: Form::Planned(Box::new(plans)) })
    }

    /// Its margins, if it is one plan that has some.
    #[inline]
    pub fn margins(&self) -> Option<&Margins> {
        self.plans()?.margins.as_ref()
    }

    /// Its plans, unless it is a script.
    #[inline]
    pub fn plans(&self) -> Option<&Plans> {
        if let Form::Planned(plans) = &self.form { Some(plans) } else { None }
    }

    /// The number of rows in some inputs, if they have this signature. Without rows, it is 1.
    #[inline]
    pub fn rows_of<'a>(&self, input: impl Fn(usize) -> Given<'a>) -> Option<usize> {
        if let Some(margins) = self.margins() {
            return margins.admits(&self.inputs, input).then_some(1);
        }
        let mut rows = None;
        self.inputs
            .iter()
            .enumerate()
            .all(|(port, own)| own.admits(input(port), &mut rows))
            .then(|| rows.unwrap_or(1))
    }

    /// Compiles whatever any number of rows could need.
    pub fn complete(&self) -> Result<()> {
        match &self.form {
            Form::Planned(plans) => plans.compile_tiles(plans.tile_sizes(usize::MAX)),
            Form::Scripted(script) => {
                script.dispatchers().iter().try_for_each(|inner| inner.complete())
            }
        }
    }
}

impl Plans {
    /// What each output will be.
    #[inline]
    pub fn outputs(&self) -> &[Pattern] {
        &self.outputs
    }

    /// The plans that have been compiled.
    #[inline]
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Why rows aren't known to be independent, unless they are.
    pub fn obstacle(&self) -> Option<&str> {
        if let Rows::Whole(obstacle) = &self.rows { Some(obstacle) } else { None }
    }

    /// Every size of tile that a run of at most `rows` rows may use.
    pub fn tile_sizes(&self, rows: usize) -> impl Iterator<Item = usize> + use<> {
        let is_whole = self.obstacle().is_some();
        self.program.tile_sizes(if is_whole { 1 } else { rows }).skip(is_whole.into())
    }

    /// Compiles the plan for each of these sizes of tile. With nothing to do, it takes no lock.
    pub fn compile_tiles(&self, sizes: impl IntoIterator<Item = usize>) -> Result<()> {
        let Rows::Independent { graph, inputs, compiler, is_lifted } = &self.rows else {
            return Ok(());
        };
        for rows in sizes.into_iter().filter(|&rows| self.program.plan(rows).is_none()) {
            let source = graph.lock().unwrap_or_else(PoisonError::into_inner);
            if self.program.plan(rows).is_none() {
                let mut graph = compiler.specialised(&source, inputs, Some(rows.max(1)))?;
                let (inputs, outputs) =
                    (self.program.inputs().to_vec(), self.program.outputs().to_vec());
                self.program.set_plan(
                    rows,
                    compiler.plan(
                        &mut graph,
                        Some(Tile { rows, is_lifted: *is_lifted, inputs, outputs }),
                    )?,
                );
            }
        }
        Ok(())
    }
}

/// The most bytes that one of some tensors has in a row.
fn widest(graph: &Graph, tensors: impl Iterator<Item = TensorId>) -> usize {
    let patterns = tensors.filter_map(|tensor| Pattern::of_tensor(graph, tensor).ok());
    patterns.map(|row| row.bytes(1)).fold(1, usize::max)
}

fn patterns(graph: &Graph, ports: &[Terminal]) -> Result<Vec<Pattern>> {
    ports.iter().map(|port| Pattern::of_tensor(graph, port.tensor)).collect()
}

fn program(inputs: &[Pattern], outputs: &[Pattern], largest_tile: usize) -> Program {
    let layouts = |ports: &[Pattern]| ports.iter().map(Pattern::layout).collect();
    Program::new(layouts(inputs), layouts(outputs), largest_tile)
}
