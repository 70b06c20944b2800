//! A compiled plan whose sizes are left open, and the resize phase that makes a [`Plan`] of it.

use std::ops::Range;
use std::sync::Arc;

use nervure_tensor::{NodeLabel, Result, Span, Tensor, ensure, gather_into_huge_pages};
use slotmap::{SecondaryMap, SlotMap};
use smallvec::SmallVec;

use crate::plan::memory::{Lifetime, assign_offsets};
use crate::plan::spec::{Access, Buffer, BufferId, StepSpec, Timing};
use crate::{
    Bindings, Context, Control, Geometry, Kernel, Needs, Operand, Place, Plan, PortLayout, Program,
    Randomness, Runner, Shapes, SizeProgram, SizeProgramBuilder, Slot, Step, Work,
};

/// Weights this large come from memory in each run, and come a third faster from huge pages.
const STREAMED_BYTES: usize = 32 << 20;

/// Steps in stages, over symbolic sizes. Sessions share it, and it never changes.
pub struct OpenPlan {
    sizes: SizeProgram,
    buffers: Vec<OpenBuffer>,
    /// In the order of their stages.
    steps: Vec<OpenStep>,
    stages: Vec<Range<usize>>,
    memory_limit: usize,
    /// This plan's graph compiled for scalar kernels. With fixed sizes, the price of that plan is
    /// reported instead, so that prices are the same on every instruction set.
    pub reference: Option<Box<Self>>,
}

struct OpenBuffer {
    place: Place,
    /// Unset for scratch space.
    bytes: Option<Slot>,
    row_bytes: usize,
    /// The first and the last stage that touch it, if it is in the arena.
    stages: Option<[usize; 2]>,
}

struct OpenStep {
    kernel: Box<dyn Kernel>,
    inputs: Vec<OpenOperand>,
    outputs: Vec<OpenOperand>,
    sizes: Vec<Slot>,
    /// The positions of the size values that it reads. It is resized only when one has changed.
    depends_on: Vec<usize>,
    label: Arc<str>,
    origin: NodeLabel,
    repeats: usize,
    is_shared: bool,
}

pub(crate) struct OpenOperand {
    buffer: usize,
    element_size: usize,
    start: Slot,
    /// The size and the stride of each axis.
    axes: SmallVec<[[Slot; 2]; 4]>,
}

/// What a plan keeps between resizes, so that resizing allocates only to grow.
#[derive(Default)]
pub(crate) struct ResizeState {
    values: Vec<i64>,
    earlier_values: Vec<i64>,
    /// For each buffer, its current size, its capacity, and its offset in the arena.
    bytes: Vec<usize>,
    capacity: Vec<usize>,
    offsets: Vec<usize>,
}

/// The sizes that a plan is resized to.
#[derive(Clone, Copy)]
pub(crate) struct ResizeTarget<'a> {
    pub symbols: &'a [i64],
    /// Whether there are no rows, so that only shared outputs are computed.
    pub has_no_rows: bool,
    /// Whether the plan may be resized again.
    pub is_open: bool,
}

impl OpenOperand {
    pub fn geometry(&self, values: &[i64]) -> Geometry {
        Geometry {
            shape: self.axes.iter().map(|[size, _]| size.count(values)).collect(),
            strides: self.axes.iter().map(|[_, stride]| stride.get(values) as isize).collect(),
        }
    }

    fn is_empty(&self, values: &[i64]) -> bool {
        self.axes.iter().any(|[size, _]| size.get(values) <= 0)
    }

    /// The smallest range of its buffer that holds all of its elements.
    fn bytes(&self, values: &[i64]) -> Range<usize> {
        let axis = |[size, stride]: &[Slot; 2]| (size.count(values), stride.get(values) as isize);
        let Span { origin, len } = Span::of_axes(self.axes.iter().map(axis));
        if len == 0 {
            return 0..0;
        }
        let start = self.start.count(values).wrapping_sub(origin * self.element_size);
        start..start.saturating_add(len * self.element_size)
    }
}

impl OpenPlan {
    /// Sorts steps into their stages, and finds the lifetime of each buffer that they touch.
    pub(crate) fn new(
        specs: &SlotMap<BufferId, Buffer>,
        mut steps: Vec<(StepSpec, Timing)>,
        memory_limit: usize,
    ) -> Self {
        steps.sort_by_key(|(_, timing)| timing.stage);
        let mut stages = Vec::<Range<usize>>::new();
        let mut lifetimes = SecondaryMap::<_, [usize; 2]>::with_capacity(specs.len());
        for stage in steps.chunk_by(|(_, a), (_, b)| a.stage == b.stage) {
            for access in stage.iter().flat_map(|(step, _)| step.accesses()) {
                let first = lifetimes.get(access.buffer).map_or(stages.len(), |&[first, _]| first);
                lifetimes.insert(access.buffer, [first, stages.len()]);
            }
            let first = stages.last().map_or(0, |stage| stage.end);
            stages.push(first..first + stage.len());
        }
        let mut sizes = SizeProgramBuilder::default();
        let mut buffers = Vec::with_capacity(lifetimes.len());
        let mut positions = SecondaryMap::with_capacity(specs.len());
        for (id, lifetime) in lifetimes {
            let Buffer { place, bytes, row_bytes } = specs[id].clone();
            let bytes = bytes.map(|bytes| sizes.slot(&bytes));
            let stages = matches!(place, Place::Arena).then_some(lifetime);
            positions.insert(id, buffers.len());
            buffers.push(OpenBuffer { place, bytes, row_bytes, stages });
        }
        let weights = buffers.iter().filter_map(|buffer| match &buffer.place {
            Place::Constant(tensor) => Some(tensor.as_bytes()),
            _ => None,
        });
        if weights.clone().map(<[u8]>::len).sum::<usize>() >= STREAMED_BYTES {
            gather_into_huge_pages(weights);
        }
        let open = |(step, timing)| OpenStep::new(step, timing, &positions, &mut sizes);
        let steps = steps.into_iter().map(open).collect();
        Self { sizes: sizes.finish(), buffers, steps, stages, memory_limit, reference: None }
    }

    /// A plan that can't run until it has been resized.
    pub(crate) fn blank(&self) -> Plan {
        let operand = |open: &OpenOperand| {
            let OpenBuffer { place, row_bytes, .. } = &self.buffers[open.buffer];
            Operand { place: place.clone(), bytes: 0..0, stride: *row_bytes }
        };
        let step = |open: &OpenStep| Step {
            kernel: open.kernel.fresh(),
            inputs: open.inputs.iter().map(operand).collect(),
            outputs: open.outputs.iter().map(operand).collect(),
            label: open.label.clone(),
            origin: open.origin.clone(),
            shape: SmallVec::from_elem(0, open.outputs[0].axes.len()),
            work: 0,
            multiply_adds: 0,
            partition: None,
            repeats: 0,
            is_checked: false,
            is_placed: false,
        };
        Plan::unchecked(self.steps.iter().map(step).collect(), self.stages.clone())
    }

    /// Resizes a plan that [`Self::blank`] made. After an error, that plan mustn't be used.
    pub(crate) fn resize(&self, plan: &mut Plan, target: ResizeTarget<'_>) -> Result<()> {
        let ResizeState { values, earlier_values, bytes, capacity, offsets } =
            &mut plan.resize_state;
        let is_first = capacity.len() != self.buffers.len();
        std::mem::swap(values, earlier_values);
        self.sizes.run(target.symbols, values);
        if is_first {
            for list in [&mut *bytes, capacity, offsets] {
                list.resize(self.buffers.len(), 0);
            }
            earlier_values.reserve(if target.is_open { values.len() } else { 0 });
        }

        let mut needs_layout = false;
        let mut reserve = |buffer: usize, wanted: usize| {
            if wanted > capacity[buffer] {
                // Growing by at least a quarter keeps slow growth from laying the arena out each
                // time.
                (capacity[buffer], needs_layout) =
                    (wanted.max(capacity[buffer] + capacity[buffer] / 4), true);
            }
        };
        for (position, buffer) in self.buffers.iter().enumerate() {
            let (Some(_), Some(slot)) = (buffer.stages, buffer.bytes) else { continue };
            let needed = slot.count(values);
            self.ensure_fits(needed)?;
            bytes[position] = needed;
            reserve(position, needed);
        }
        for (open, step) in self.steps.iter().zip(&mut plan.steps) {
            let is_unchanged = |&value: &usize| values[value] == earlier_values[value];
            if !is_first && open.depends_on.iter().all(is_unchanged) {
                continue;
            }
            step.is_placed = false;
            let scratch =
                open.resize(step, values, target).map_err(|error| error.at(&open.origin))?;
            if let Some(operand) =
                open.outputs.last().filter(|operand| self.buffers[operand.buffer].bytes.is_none())
            {
                let max_chunks = match step.partition {
                    Some(partition) if target.is_open => partition.max_chunks(),
                    _ => step.chunks(),
                };
                let most = scratch.saturating_mul(max_chunks);
                self.ensure_fits(most)?;
                bytes[operand.buffer] = scratch * step.chunks();
                reserve(operand.buffer, most);
            }
        }
        if needs_layout {
            let lifetime = |(buffer, &bytes): (&OpenBuffer, _)| match buffer.stages {
                Some([first, last]) => Lifetime { first, last, bytes },
                None => Lifetime::default(),
            };
            (*offsets, plan.arena_bytes) =
                assign_offsets(&Vec::from_iter(self.buffers.iter().zip(&*capacity).map(lifetime)));
            self.ensure_fits(plan.arena_bytes)?;
        }

        let steps = self.steps.iter().zip(&mut plan.steps);
        for (open, step) in
            steps.filter(|(_, step)| step.repeats > 0 && (needs_layout || !step.is_placed))
        {
            (step.is_placed, step.is_checked) = (true, false);
            let operands = step.inputs.iter_mut().chain(&mut step.outputs);
            for (open, operand) in open.inputs.iter().chain(&open.outputs).zip(operands) {
                let within = match self.buffers[open.buffer].bytes {
                    Some(_) => open.bytes(values),
                    None => 0..bytes[open.buffer],
                };
                let offset = offsets[open.buffer];
                operand.bytes =
                    within.start.saturating_add(offset)..within.end.saturating_add(offset);
            }
        }
        plan.schedule(target.is_open);
        if let Some(reference) = self.reference.as_ref().filter(|_| !target.is_open) {
            let mut priced = reference.blank();
            plan.reference = Some(reference.resize(&mut priced, target).map(|()| priced.price())?);
        }
        Ok(())
    }

    fn ensure_fits(&self, bytes: usize) -> Result<()> {
        let limit = self.memory_limit;
        ensure!(
            bytes <= limit,
            Limit,
            "a run's working memory would take {bytes} bytes, and the memory limit is {limit}"
        );
        Ok(())
    }

    /// Runs a plan that has no inputs, no open sizes and no random operators.
    pub fn run_once(&self, outputs: &mut [Tensor]) -> Result<()> {
        let layouts =
            outputs.iter().map(|output| PortLayout::Shared { bytes: output.as_bytes().len() });
        let program = &Program::new(Vec::new(), layouts.collect(), 1);
        program.set_plan(1, self, &[])?;
        let (mut runner, mut bindings) = (Runner::default(), Bindings::new(0, outputs.len()));
        runner.reserve(program, program.tiles(1))?;
        runner.start(program.tiles(1));
        let mut bound = bindings.bind();
        for (port, output) in outputs.iter_mut().enumerate() {
            bound.set_output(port, output.bytes_mut()?);
        }
        let randomness = &Randomness::default();
        let context = Context { program, randomness, parallel: None, control: Control::Free };
        runner.advance(&mut bound, context).map(drop)
    }

    /// The arena's size for these values of the symbols. The plan needn't be one that can run.
    pub fn arena_bytes(&self, symbols: &[i64]) -> Result<usize> {
        let mut plan = self.blank();
        self.resize(&mut plan, ResizeTarget { symbols, has_no_rows: false, is_open: false })
            .map(|()| plan.arena_bytes)
    }
}

impl OpenStep {
    fn new(
        step: StepSpec,
        Timing { is_shared, .. }: Timing,
        positions: &SecondaryMap<BufferId, usize>,
        program: &mut SizeProgramBuilder,
    ) -> Self {
        let StepSpec { kernel, inputs, outputs, sizes, label, origin, repeats, .. } = step;
        let mut open = |Access { buffer, element_size, start, shape, strides }: Access| {
            let start = program.slot(&start);
            let axes = shape.iter().zip(&strides);
            let axes = axes.map(|(size, stride)| [program.slot(size), program.slot(stride)]);
            OpenOperand { buffer: positions[buffer], element_size, start, axes: axes.collect() }
        };
        let [inputs, outputs] =
            [inputs, outputs].map(|accesses| Vec::from_iter(accesses.into_iter().map(&mut open)));
        let sizes = Vec::from_iter(sizes.iter().map(|size| program.slot(size)));
        let axes = inputs.iter().chain(&outputs).flat_map(|operand| operand.axes.as_flattened());
        let starts = inputs.iter().chain(&outputs).map(|operand| &operand.start);
        let mut depends_on =
            Vec::from_iter(axes.chain(starts).chain(&sizes).filter_map(|slot| slot.position()));
        depends_on.sort_unstable();
        depends_on.dedup();
        Self { kernel, inputs, outputs, sizes, depends_on, label, origin, repeats, is_shared }
    }

    /// Resizes a step's kernel, and returns the bytes of scratch space that each chunk needs.
    fn resize(&self, step: &mut Step, values: &[i64], target: ResizeTarget<'_>) -> Result<usize> {
        // No kernel has to handle an empty result.
        if self.outputs[0].is_empty(values) || (target.has_no_rows && !self.is_shared) {
            (step.repeats, step.work, step.multiply_adds, step.partition) = (0, 0, 0, None);
            return Ok(0);
        }
        for (size, [slot, _]) in step.shape.iter_mut().zip(&self.outputs[0].axes) {
            *size = slot.count(values);
        }
        let is_open = target.is_open && !self.depends_on.is_empty();
        let Self { inputs, outputs, sizes, .. } = self;
        let shapes = Shapes { values, inputs, outputs, sizes, is_open };
        let Needs { work, partition, scratch } = step.kernel.resize(&shapes)?;
        let counts = match work {
            Work::Roughly(work) => [work, 0],
            Work::Products(count) => [count; 2],
            Work::PerElement(work) => [work.saturating_mul(shapes.output(0).elements()), 0],
        };
        [step.work, step.multiply_adds] =
            counts.map(|count| (count as u64).saturating_mul(self.repeats as u64));
        (step.repeats, step.partition) = (self.repeats, partition);
        Ok(scratch)
    }
}
