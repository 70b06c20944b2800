//! A model compiled for one signature.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use nervure_exec::{Plan, Program};
use nervure_graph::{Graph, RowAxis, TensorType, Terminal};
use nervure_tensor::Result;

use crate::pipeline::{self, PLAN, ROWS};
use crate::{Given, Job, Pattern, Tile};

/// A tile's widest tensor should be about this large, so that a layer's input, its output and a
/// block of its weights share the L2 cache.
const TILE_BYTES: usize = 128 << 10;

/// The plans for one signature. If its rows are independent, it serves any number of them.
pub struct Specialisation {
    inputs: Vec<Pattern>,
    outputs: Vec<Pattern>,
    program: Program,
    rows: Rows,
    compiler: Compiler,
}

enum Rows {
    /// The graph that the proof marked, which each size of tile is compiled from under this lock.
    Independent(Box<Mutex<Graph>>),
    /// Why there is no proof.
    Whole(String),
}

/// What all compilations of one model share.
#[derive(Clone)]
pub(crate) struct Compiler {
    pub job: Job,
    pub plans_compiled: Arc<AtomicUsize>,
}

impl Compiler {
    fn job(&self, inputs: &[Pattern], types: Vec<TensorType>, tile: Option<Tile>) -> Option<Job> {
        let signature =
            types.into_iter().zip(inputs.iter().map(|input| input.value.clone())).collect();
        Some(Job { signature: Some(signature), tile, ..self.job.clone() })
    }

    fn plan(
        &self,
        source: &Graph,
        inputs: &[Pattern],
        tile: Option<Tile>,
    ) -> Result<(Graph, Plan)> {
        let (mut graph, rows) =
            (source.untyped_copy(), tile.as_ref().map_or(1, |tile| tile.rows.max(1)));
        let types = inputs
            .iter()
            .map(|input| Ok(TensorType::new(input.dtype(), input.shape(rows)?.iter().copied())));
        pipeline::run(&mut graph, PLAN, self.job(inputs, types.collect::<Result<_>>()?, tile))?;
        self.plans_compiled.fetch_add(1, Relaxed);
        let plan = pipeline::take_plan(&mut graph).expect("the last pass emits it");
        Ok((graph, plan))
    }
}

impl Specialisation {
    /// Proves that the rows which `inputs` mark are independent, or says why they may not be.
    pub(crate) fn tiled(compiler: &Compiler, model: &Graph, inputs: Vec<Pattern>) -> Result<Self> {
        let mut graph = model.untyped_copy();
        pipeline::run(
            &mut graph,
            ROWS,
            compiler.job(&inputs, inputs.iter().map(Pattern::to_type).collect(), None),
        )?;
        let outputs = patterns(&graph, graph.main().outputs())?;

        let with_rows =
            graph.main().tensors().filter(|&tensor| graph.get::<RowAxis>(tensor).is_some());
        let widest = with_rows
            .filter_map(|tensor| Pattern::of_tensor(&graph, tensor).ok())
            .map(|row| row.layout().bytes(1))
            .max();
        let program = program(&inputs, &outputs, TILE_BYTES / widest.unwrap_or(1).max(1));
        Ok(Self {
            inputs,
            outputs,
            program,
            rows: Rows::Independent(Box::new(graph.into())),
            compiler: compiler.clone(),
        })
    }

    /// Compiles one plan for inputs that have no rows.
    pub(crate) fn whole(
        compiler: &Compiler,
        model: &Graph,
        inputs: Vec<Pattern>,
        obstacle: String,
    ) -> Result<Self> {
        let (graph, plan) = compiler.plan(model, &inputs, None)?;
        let outputs = patterns(&graph, graph.main().outputs())?;
        let program = program(&inputs, &outputs, 1);
        program.set_plan(1, plan);
        Ok(Self {
            inputs,
            outputs,
            program,
            rows: Rows::Whole(obstacle),
            compiler: compiler.clone(),
        })
    }

    /// What each input must be.
    pub fn inputs(&self) -> &[Pattern] {
        &self.inputs
    }

    /// What each output will be.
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
        match &self.rows {
            Rows::Independent(_) => None,
            Rows::Whole(obstacle) => Some(obstacle),
        }
    }

    /// The number of rows in some inputs, if they have this signature. Without rows, it is 1.
    #[inline]
    pub fn rows_of<'a>(&self, input: impl Fn(usize) -> Given<'a>) -> Option<usize> {
        let mut rows = None;
        self.inputs
            .iter()
            .enumerate()
            .all(|(port, own)| own.admits(input(port), &mut rows))
            .then(|| rows.unwrap_or(1))
    }

    /// Every size of tile that a run of at most `rows` rows may use.
    pub fn tile_sizes(&self, rows: usize) -> impl Iterator<Item = usize> + use<> {
        let is_whole = self.obstacle().is_some();
        self.program.tile_sizes(if is_whole { 1 } else { rows }).skip(is_whole.into())
    }

    /// Compiles the plan for each of these sizes of tile. With nothing to do, it takes no lock.
    pub fn compile_tiles(&self, sizes: impl IntoIterator<Item = usize>) -> Result<()> {
        let Rows::Independent(graph) = &self.rows else { return Ok(()) };
        for rows in sizes.into_iter().filter(|&rows| self.program.plan(rows).is_none()) {
            let graph = graph.lock().unwrap_or_else(PoisonError::into_inner);
            if self.program.plan(rows).is_none() {
                let tile = Tile {
                    rows,
                    inputs: self.program.inputs().to_vec(),
                    outputs: self.program.outputs().to_vec(),
                };
                self.program
                    .set_plan(rows, self.compiler.plan(&graph, &self.inputs, Some(tile))?.1);
            }
        }
        Ok(())
    }

    /// Compiles whatever any number of rows could need.
    pub fn complete(&self) -> Result<()> {
        self.compile_tiles(self.tile_sizes(usize::MAX))
    }
}

fn patterns(graph: &Graph, ports: &[Terminal]) -> Result<Vec<Pattern>> {
    ports.iter().map(|port| Pattern::of_tensor(graph, port.tensor)).collect()
}

fn program(inputs: &[Pattern], outputs: &[Pattern], largest_tile: usize) -> Program {
    let layouts = |ports: &[Pattern]| ports.iter().map(Pattern::layout).collect();
    Program::new(layouts(inputs), layouts(outputs), largest_tile)
}
