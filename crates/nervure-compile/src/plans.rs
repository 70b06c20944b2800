//! The plans for one signature.

use std::sync::{Mutex, PoisonError};

use nervure_exec::Program;
use nervure_graph::{Constant, Graph, RowAxis, TensorId, Terminal};
use nervure_tensor::Result;

use crate::blueprint::Blueprint;
use crate::compiler::Compiler;
use crate::{Margins, Pattern, Tile};

/// A tile's widest tensor should be about this large, so that a layer's input, its output and a
/// block of its weights share the L2 cache.
const TILE_BYTES: usize = 128 << 10;

/// More rows than this in a tile make products no faster, and only put off the next pause.
const USUAL_TILE: usize = 64;

/// Rows of at most this many bytes, such as ids, may be too little work for [`USUAL_TILE`].
const NARROW_ROW: usize = 64;

/// The work, in multiply-adds, beside which starting a tile costs nothing.
const TILE_WORK: u64 = 1 << 18;

/// The plans for one signature. If its rows are independent, they serve any number of them.
pub struct Plans {
    pub(crate) outputs: Vec<Pattern>,
    program: Program,
    rows: Rows,
    pub(crate) margins: Option<Margins>,
}

enum Rows {
    Independent(Box<Tiling>),
    /// Why there is no proof.
    Whole(String),
}

/// What each size of tile is compiled from.
pub(crate) struct Tiling {
    /// Tiles are compiled under this lock. Without the graph, the proof is made again from `blueprint`.
    pub graph: Mutex<Option<Graph>>,
    pub blueprint: Blueprint,
    pub inputs: Vec<Pattern>,
    pub compiler: Compiler,
    pub is_lifted: bool,
}

impl Plans {
    /// Compiles the one plan of a graph that has been specialised for `inputs`.
    pub(crate) fn whole(
        compiler: &Compiler,
        mut graph: Graph,
        inputs: &[Pattern],
        obstacle: String,
    ) -> Result<Self> {
        let plan = compiler.plan(&mut graph, None)?;
        let outputs = patterns(&graph, graph.main().outputs())?;
        let program = program(inputs, &outputs, 1);
        program.set_plan(1, plan);
        Ok(Self { outputs, program, rows: Rows::Whole(obstacle), margins: None })
    }

    /// Sizes the tiles for a tiling whose graph is still there. `inputs` are as a caller gives them.
    pub(crate) fn in_tiles(mut tiling: Tiling, inputs: &[Pattern]) -> Result<Self> {
        let graph = tiling.graph.get_mut().ok().and_then(|own| own.as_ref()).expect("it is new");
        let mut outputs = patterns(graph, graph.main().outputs())?;
        if tiling.is_lifted {
            outputs = outputs.iter().map(Pattern::lifted).collect::<Result<_>>()?;
        }
        let has_rows = |&tensor: &TensorId| match tiling.is_lifted {
            true => graph.get::<Constant>(tensor).is_none(),
            false => graph.get::<RowAxis>(tensor).is_some(),
        };
        let rows = graph.main().tensors().filter(has_rows);
        let widest = rows
            .filter_map(|tensor| Some(Pattern::of_tensor(graph, tensor).ok()?.bytes(1)))
            .fold(1, usize::max);

        let fitting = TILE_BYTES / widest;
        let program = program(inputs, &outputs, fitting.min(USUAL_TILE));
        let rows = Rows::Independent(Box::new(tiling));
        let mut plans = Self { outputs, program, rows, margins: None };
        if widest <= NARROW_ROW {
            plans.compile_tiles([1])?;
            let work = plans.program.plan(1).map_or(0, |plan| plan.price().work).max(1);
            plans
                .program
                .set_largest_tile(((TILE_WORK / work) as usize).clamp(USUAL_TILE, fitting));
        }
        Ok(plans)
    }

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
        let is_missing = |&rows: &usize| self.program.plan(rows).is_none();
        let mut missing = sizes.into_iter().filter(is_missing).peekable();
        let (Rows::Independent(tiling), Some(_)) = (&self.rows, missing.peek()) else {
            return Ok(());
        };
        let Tiling { graph, blueprint, inputs, compiler, is_lifted } = &**tiling;
        let kept = graph.lock().unwrap_or_else(PoisonError::into_inner);
        let source = match &*kept {
            Some(graph) => graph,
            None => &compiler.with_rows(&*blueprint.graph()?, inputs)?,
        };
        // Another thread may have made the first while this one waited.
        for rows in missing.filter(is_missing) {
            let mut graph = compiler.specialised(source, inputs, Some(rows.max(1)))?;
            let (inputs, outputs) =
                (self.program.inputs().to_vec(), self.program.outputs().to_vec());
            let tile = Tile { rows, is_lifted: *is_lifted, inputs, outputs };
            self.program.set_plan(rows, compiler.plan(&mut graph, Some(tile))?);
        }
        Ok(())
    }

    /// Frees what further sizes of tile would be compiled from, which makes those take longer.
    pub(crate) fn drop_proof(&self) {
        if let Rows::Independent(tiling) = &self.rows {
            *tiling.graph.lock().unwrap_or_else(PoisonError::into_inner) = None;
        }
    }
}

fn patterns(graph: &Graph, ports: &[Terminal]) -> Result<Vec<Pattern>> {
    ports.iter().map(|port| Pattern::of_tensor(graph, port.tensor)).collect()
}

fn program(inputs: &[Pattern], outputs: &[Pattern], largest_tile: usize) -> Program {
    let layouts = |ports: &[Pattern]| ports.iter().map(Pattern::layout).collect();
    Program::new(layouts(inputs), layouts(outputs), largest_tile)
}
