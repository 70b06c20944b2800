//! The plans for one signature, and resizing them for a run.

use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock, PoisonError};

use nervure_compile::{EmittedPlan, Job, ROWS, Tile};
use nervure_exec::{
    InPlaceState, OpenPlan, PortLayout, Program, Size, SizeProgramBuilder, Slot, tile_index,
};
use nervure_graph::{Graph, RowAxis, TensorId, Terminal};
use nervure_tensor::Result;

use crate::PortSignature;
use crate::planning::compiler::Compiler;
use crate::signature::open_sizes::SizeValues;

/// A tile's widest tensor should be about this large, so that a layer's input, its output and a
/// block of its weights share the L2 cache.
const TILE_BYTES: usize = 128 << 10;

/// More rows than this in a tile make GEMMs no faster, and only delay the next pause.
const USUAL_TILE: usize = 64;

/// Rows of at most this many bytes, such as ids, may be too little work for [`USUAL_TILE`].
const NARROW_ROW: usize = 64;

/// The work, in multiply-adds, beside which starting a tile costs nothing.
const TILE_WORK: u64 = 1 << 18;

/// The plans for one signature. If its rows are independent, they serve any number of them.
pub struct Plans {
    source: PlanSource,
    /// Why rows aren't known to be independent, unless they are.
    row_obstacle: Option<String>,
    /// The plans at the sizes that were compiled for. Sessions share these if only the rows are
    /// open.
    pub(crate) example: SizedPlans,
    symbols: Vec<i64>,
    slots: PortSlots,
    is_dry_run: bool,
}

/// A program and its ports' signatures, at one set of values of the open sizes.
pub struct SizedPlans {
    inputs: Vec<PortSignature>,
    pub(crate) outputs: Vec<PortSignature>,
    program: Program,
}

/// Where the sizes of the ports are among the values of a signature's [`OpenSizes`](crate::OpenSizes).
#[derive(Default)]
struct PortSlots {
    inputs: Vec<Vec<Slot>>,
    outputs: Vec<Vec<Slot>>,
    /// The bytes in a row of each tensor that has rows.
    row_bytes: Vec<Slot>,
    /// The states that stay in place, each with the bytes that a run leaves in its buffer.
    states: Vec<(InPlaceState, Slot)>,
}

pub(crate) enum PlanSource {
    /// One plan serves every size.
    Open(OpenPlan),
    /// Each tile size is compiled separately, since the rows are pinned or the graph is lifted.
    ForEachTile(Box<Tiling>),
}

/// What each size of tile is compiled from.
pub(crate) struct Tiling {
    /// Tiles are compiled under this lock.
    graph: Mutex<Graph>,
    inputs: Vec<PortSignature>,
    compiler: Compiler,
    is_lifted: bool,
    plans: [OnceLock<OpenPlan>; Program::TILE_SIZES],
}

impl PlanSource {
    pub fn for_each_tile(
        graph: Graph,
        inputs: Vec<PortSignature>,
        compiler: &Compiler,
        is_lifted: bool,
    ) -> Self {
        let (graph, compiler, plans) = (graph.into(), compiler.clone(), Default::default());
        Self::ForEachTile(Box::new(Tiling { graph, inputs, compiler, is_lifted, plans }))
    }

    /// The plan for tiles of `size` rows. An empty tile runs a part of the plan for one row.
    fn plan(&self, size: usize) -> Result<&OpenPlan> {
        let (Tiling { graph, inputs, compiler, is_lifted, plans }, rows) = match self {
            Self::Open(plan) => return Ok(plan),
            Self::ForEachTile(tiling) => (&**tiling, size.max(1)),
        };
        let source = graph.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(plan) = plans[tile_index(rows)].get() {
            return Ok(plan);
        }
        let mut graph = compiler.fixed(&source, inputs, rows)?;
        let emitted =
            compiler.plan(&mut graph, Some(Tile { rows: rows.into(), is_lifted: *is_lifted }))?;
        Ok(plans[tile_index(rows)].get_or_init(|| emitted.expect("no size is open").plan))
    }
}

/// What a specialised graph says about its ports and its rows, before any pass has fused it.
pub(crate) struct GraphPorts {
    sized: SizedPlans,
    slots: PortSlots,
    widest_row: usize,
    is_dry_run: bool,
}

impl GraphPorts {
    /// Reads a graph's ports, and adds their sizes to `program`. If lifted, `inputs` have the row
    /// axis.
    pub fn of(
        graph: &Graph,
        inputs: &[PortSignature],
        is_lifted: bool,
        program: &mut SizeProgramBuilder,
    ) -> Result<Self> {
        let main = graph.main();
        let signature = |port: &Terminal| {
            let one = PortSignature::of_tensor(graph, port.tensor)?;
            if is_lifted { one.lifted() } else { Ok(one) }
        };
        let outputs = main.outputs().iter().map(signature).collect::<Result<Vec<_>>>()?;
        let mut shape = |port: &Terminal| {
            let (_, sizes) = graph.open_type(port.tensor)?;
            Ok(sizes.iter().map(|size| program.slot(size)).collect())
        };
        let mut slots = PortSlots {
            inputs: main.inputs().iter().map(&mut shape).collect::<Result<_>>()?,
            outputs: main.outputs().iter().map(shape).collect::<Result<_>>()?,
            ..PortSlots::default()
        };

        let has_rows = |&tensor: &TensorId| match is_lifted {
            true => !graph.is_constant(tensor),
            false => graph.get::<RowAxis>(tensor).is_some(),
        };
        let types = main.tensors().filter(has_rows).filter_map(|id| graph.open_type(id).ok());
        let bytes = types.map(|(dtype, sizes)| sizes.iter().product::<Size>() * dtype.size());
        let bytes = BTreeSet::from_iter(bytes);
        slots.row_bytes.extend(bytes.iter().map(|bytes| program.slot(bytes)));
        let widest_row = bytes.iter().map(|bytes| bytes.example() as usize).fold(1, usize::max);

        let program =
            Program::new(Vec::new(), Vec::new(), (TILE_BYTES / widest_row).min(USUAL_TILE));
        let sized = SizedPlans { inputs: inputs.into(), outputs, program };
        Ok(Self { sized, slots, widest_row, is_dry_run: Job::of(graph).is_dry_run })
    }

    /// Adds what lowering has found of the states that stay in place.
    pub fn add_states(&mut self, emitted: &EmittedPlan, program: &mut SizeProgramBuilder) {
        let states = emitted.states.iter().map(|(state, bytes)| (*state, program.slot(bytes)));
        self.slots.states.extend(states);
    }
}

impl SizedPlans {
    /// The signature of each output.
    #[inline]
    pub fn outputs(&self) -> &[PortSignature] {
        &self.outputs
    }

    /// The plans that have been set.
    #[inline]
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Sets the program's port layouts. An in-place state lies wholly in its output's buffer.
    fn lay_out_ports(&mut self, states: &[(InPlaceState, Slot)], values: &[i64]) {
        let inputs = self.inputs.iter().enumerate().map(|(port, input)| {
            match states.iter().any(|(state, _)| state.input == port) {
                true => PortLayout::Shared { bytes: 0 },
                false => input.layout(),
            }
        });
        let outputs = self.outputs.iter().enumerate().map(|(port, output)| {
            match states.iter().find(|(state, _)| state.output == port) {
                Some((_, bytes)) => PortLayout::Shared { bytes: bytes.count(values) },
                None => output.layout(),
            }
        });
        self.program.resize_ports(inputs, outputs);
    }
}

impl Plans {
    /// `example` has the size values of the inputs that were compiled for.
    pub(crate) fn new(
        source: PlanSource,
        ports: GraphPorts,
        row_obstacle: Option<String>,
        example: SizeValues,
    ) -> Result<Self> {
        let GraphPorts { mut sized, slots, widest_row, is_dry_run } = ports;
        sized.lay_out_ports(&slots.states, &example.values);
        let mut plans = Self {
            source,
            row_obstacle,
            example: sized,
            symbols: example.symbols,
            slots,
            is_dry_run,
        };
        if plans.row_obstacle.is_some() {
            plans.example.program.set_largest_tile(1);
        } else if widest_row <= NARROW_ROW && !plans.is_resizable() {
            plans.set_tiles([1])?;
            let work = plans.program().plan(1).map_or(0, |plan| plan.price().work).max(1);
            let rows = ((TILE_WORK / work) as usize).clamp(USUAL_TILE, TILE_BYTES / widest_row);
            plans.example.program.set_largest_tile(rows);
        }
        Ok(plans)
    }

    /// Whether a size other than the rows is open, so that each session has plans of its own.
    #[inline]
    pub fn is_resizable(&self) -> bool {
        self.symbols.len() > ROWS + 1
    }

    /// Its plans and ports at the sizes that it was compiled for.
    #[inline]
    pub fn example(&self) -> &SizedPlans {
        &self.example
    }

    /// What each output is at those sizes.
    #[inline]
    pub fn outputs(&self) -> &[PortSignature] {
        &self.example.outputs
    }

    /// The plans that have been set for those sizes.
    #[inline]
    pub fn program(&self) -> &Program {
        &self.example.program
    }

    /// Why rows aren't known to be independent, unless they are.
    pub fn row_obstacle(&self) -> Option<&str> {
        self.row_obstacle.as_deref()
    }

    /// Every size of tile that a run of at most `rows` rows may use.
    pub fn tile_sizes(
        &self,
        program: &Program,
        rows: usize,
    ) -> impl Iterator<Item = usize> + use<> {
        let is_whole = self.row_obstacle.is_some();
        program.tile_sizes(if is_whole { 1 } else { rows }).skip(is_whole.into())
    }

    /// Sets the shared plan for each of these sizes of tile. With nothing to do, it takes no lock.
    pub fn set_tiles(&self, sizes: impl IntoIterator<Item = usize>) -> Result<()> {
        let mut missing = sizes
            .into_iter()
            .filter(|&size| self.program().plan(size).is_none() && !self.is_dry_run);
        missing.try_for_each(|size| {
            self.program().set_plan(size, self.source.plan(size)?, &self.example_symbols(size))
        })
    }

    /// Compiles whatever any number of rows could need.
    pub(crate) fn complete(&self) -> Result<()> {
        // Resizable plans belong to sessions, and need no more compiling.
        self.set_tiles(self.tile_sizes(self.program(), usize::MAX).filter(|_| !self.is_resizable()))
    }

    /// The working memory for a tile at the sizes that it was compiled for.
    pub fn arena_bytes(&self, size: usize) -> Result<usize> {
        self.source.plan(size)?.arena_bytes(&self.example_symbols(size))
    }

    fn example_symbols(&self, size: usize) -> Vec<i64> {
        let mut symbols = self.symbols.clone();
        symbols[ROWS] = size.max(1) as i64;
        symbols
    }

    /// Makes plans for a session to resize. None of them is set yet.
    pub fn blank(&self) -> SizedPlans {
        let SizedPlans { inputs, outputs, .. } = &self.example;
        let largest_tile = if self.row_obstacle.is_some() { 1 } else { USUAL_TILE };
        let program = Program::new(Vec::new(), Vec::new(), largest_tile);
        SizedPlans { inputs: inputs.clone(), outputs: outputs.clone(), program }
    }

    /// Gives a session's ports the sizes of a run. Every plan must then be resized again.
    pub fn resize_ports(&self, sized: &mut SizedPlans, SizeValues { values, .. }: &SizeValues) {
        let PortSlots { inputs, outputs, row_bytes, states } = &self.slots;
        let ports = sized.inputs.iter_mut().chain(&mut sized.outputs);
        for (port, slots) in ports.zip(inputs.iter().chain(outputs)) {
            port.shape.iter_mut().zip(slots).for_each(|(size, slot)| *size = slot.count(values));
        }
        sized.lay_out_ports(states, values);
        // Tiles only shrink, so a smaller run needs no size of tile that a larger one didn't.
        let widest_row = row_bytes.iter().map(|bytes| bytes.count(values)).fold(1, usize::max);
        sized.program.set_largest_tile(sized.program.largest_tile().min(TILE_BYTES / widest_row));
    }

    /// Resizes a session's plan for each of these sizes of tile, unless it is set.
    pub fn resize_tiles(
        &self,
        sized: &mut SizedPlans,
        size_values: &mut SizeValues,
        sizes: impl IntoIterator<Item = usize>,
    ) -> Result<()> {
        for size in sizes {
            if sized.program.plan(size).is_none() {
                size_values.symbols[ROWS] = size.max(1) as i64;
                sized.program.resize_plan(size, self.source.plan(size)?, &size_values.symbols)?;
            }
        }
        Ok(())
    }
}
