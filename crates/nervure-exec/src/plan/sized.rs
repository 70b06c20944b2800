//! A flat list of steps, checked so that running it can't touch memory that it shouldn't.

use std::fmt;
use std::ops::Range;

use nervure_tensor::{Escaped, Result, ensure, join};

use crate::plan::open::ResizeState;
use crate::{Io, Operand, Place, PortLayout, Step};

/// The work, in multiply-adds, that makes waking another thread pay.
pub(crate) const WORTH_A_THREAD: u64 = 1_500_000;

/// The work that is worth sharing with a thread that is awake already.
const WORTH_SHARING: u64 = 100_000;

/// Idle threads spin through this much serial work, which is about what waking them costs.
const WORTH_WAITING: u64 = 3_000_000;

/// The unit of scheduling: one chunk of a step, or the whole of a step that has no partition.
pub(crate) struct Part {
    pub step: usize,
    pub chunk: usize,
    /// The work of the parts before it.
    work_before: u64,
    /// The parts of its stage. All parts before those must be done before it starts.
    pub stage: Range<usize>,
    /// The end of the parallel region that it is in, if any. Threads are woken once for a region.
    pub spreads_until: Option<usize>,
}

/// Steps in stages, at some sizes. The steps of a stage don't depend on each other.
pub struct Plan {
    pub(crate) steps: Vec<Step>,
    pub(crate) parts: Vec<Part>,
    stages: Vec<Range<usize>>,
    pub(crate) arena_bytes: usize,
    work: u64,
    /// The price to report instead of its own: see [`OpenPlan::reference`](crate::OpenPlan).
    pub(crate) reference: Option<Price>,
    pub(crate) resize_state: ResizeState,
    /// Scratch space for [`Self::check`].
    extents: Vec<Extent>,
}

/// What a run is charged against a frame's budget.
#[derive(Clone, Copy, Debug, Default)]
pub struct Price {
    /// The work, in multiply-adds.
    pub work: u64,
    /// The number of parts, between which the run can pause.
    pub parts: u64,
}

impl Price {
    /// The sum of two prices.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self {
            work: self.work.saturating_add(other.work),
            parts: self.parts.saturating_add(other.parts),
        }
    }
}

/// A range of bytes that a step reads or writes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Extent {
    /// The block (0 for the arena, or 1 + an output's position), and the offset in it.
    start: (usize, usize),
    end: (usize, usize),
    writes: bool,
    step: usize,
}

impl Plan {
    /// A plan that must be scheduled and checked before it runs.
    pub(crate) fn unchecked(steps: Vec<Step>, stages: Vec<Range<usize>>) -> Self {
        let (parts, resize_state, extents) = Default::default();
        Self {
            steps,
            parts,
            stages,
            arena_bytes: 0,
            work: 0,
            reference: None,
            resize_state,
            extents,
        }
    }

    /// Cuts the steps into parts, and finds the stages that are worth sharing among threads.
    pub(crate) fn schedule(&mut self, is_open: bool) {
        self.parts.clear();
        self.work = 0;
        if is_open {
            let most_parts = |step: &Step| step.partition.map_or(1, |cut| cut.max_chunks());
            self.parts.reserve(self.steps.iter().map(most_parts).sum());
        }
        // The current parallel region, and the work in it that threads could share.
        let (mut region, mut shared) = (0..0, 0);
        for stage in 0..self.stages.len() {
            let first = self.parts.len();
            let shareable = self.push_stage(self.stages[stage].clone());
            if shareable < WORTH_SHARING {
                continue;
            }
            if region.is_empty() || self.work_of(region.end..first) > WORTH_WAITING {
                self.mark_region(region, shared);
                (region, shared) = (first..first, 0);
            }
            (region.end, shared) = (self.parts.len(), shared.saturating_add(shareable));
        }
        self.mark_region(region, shared);
    }

    /// Adds a stage's parts, and returns the work that other threads could take: all but the
    /// largest.
    fn push_stage(&mut self, stage: Range<usize>) -> u64 {
        let (first, stage_start, mut largest) = (self.parts.len(), self.work, 0);
        let end = first + self.steps[stage.clone()].iter().map(Step::chunks).sum::<usize>();
        for step in stage {
            let chunks = self.steps[step].chunks();
            let work = (self.steps[step].work / chunks.max(1) as u64).max(1);
            for chunk in 0..chunks {
                let (work_before, stage) = (self.work, first..end);
                self.parts.push(Part { step, chunk, work_before, stage, spreads_until: None });
                self.work = self.work.saturating_add(work);
            }
            largest = largest.max(work);
        }
        (self.work - stage_start).saturating_sub(largest)
    }

    fn mark_region(&mut self, parts: Range<usize>, shared: u64) {
        let end = (shared >= WORTH_A_THREAD).then_some(parts.end);
        self.parts[parts].iter_mut().for_each(|part| part.spreads_until = end);
    }

    /// The total work of a range of parts.
    #[inline]
    pub(crate) fn work_of(&self, parts: Range<usize>) -> u64 {
        let before = |part: usize| self.parts.get(part).map_or(self.work, |part| part.work_before);
        before(parts.end) - before(parts.start)
    }

    /// Checks what the executor's safety rests on: that every operand is in bounds, and that nothing
    /// in a stage touches bytes that the stage writes elsewhere. The ports are for `rows` rows.
    pub(crate) fn check(&mut self, ports: [&[PortLayout]; 2], rows: usize) -> Result<()> {
        let (Self { steps, stages, extents, arena_bytes, .. }, [inputs, outputs]) = (self, ports);
        let port_bytes = |ports: &[PortLayout], port: usize| Some(ports.get(port)?.bytes(rows));
        for stage in &*stages {
            if steps[stage.clone()].iter().all(|step| step.is_checked) {
                continue;
            }
            let operand_count = |step: &Step| step.inputs.len() + step.outputs.len();
            extents.clear();
            extents.reserve(steps[stage.clone()].iter().map(operand_count).sum());
            for step in stage.clone().filter(|&step| steps[step].repeats > 0) {
                let Step { inputs: reads, outputs: results, label, repeats, .. } = &steps[step];
                ensure!(results.len() <= Io::MAX_OUTPUTS, Limit, "`{label}` has too many outputs");
                for (position, operand) in reads.iter().chain(results).enumerate() {
                    let Operand { place, bytes, stride } = operand;
                    let writes = position >= reads.len();
                    let (writable, size) = match place {
                        Place::Arena => (Some(0), Some(*arena_bytes)),
                        Place::Output(port) => (Some(port + 1), port_bytes(outputs, *port)),
                        Place::Input(port) => (None, port_bytes(inputs, *port)),
                        Place::Constant(tensor) => (None, Some(tensor.as_bytes().len())),
                    };
                    let end = stride.saturating_mul(repeats - 1).saturating_add(bytes.end);
                    let fits = bytes.start <= bytes.end && size.is_some_and(|size| end <= size);
                    let is_allowed = writable.is_some() || !writes;
                    ensure!(fits && is_allowed, InvalidModel, "`{label}` is out of bounds");
                    if let Some(block) = writable.filter(|_| !bytes.is_empty()) {
                        let (start, end) = ((block, bytes.start), (block, end));
                        extents.push(Extent { start, end, writes, step });
                    }
                }
            }
            extents.sort_unstable();
            let (mut touched_until, mut written_until) = ((0, 0), (0, 0));
            for &Extent { start, end, writes, step } in &*extents {
                let free_from = if writes { touched_until } else { written_until };
                let label = &steps[step].label;
                ensure!(free_from <= start, InvalidModel, "`{label}` overlaps a live buffer");
                touched_until = touched_until.max(end);
                written_until = if writes { end } else { written_until };
            }
            for step in &mut steps[stage.clone()] {
                let is_port =
                    |operand: &Operand| matches!(operand.place, Place::Input(_) | Place::Output(_));
                step.is_checked = !step.inputs.iter().chain(&step.outputs).any(is_port);
            }
        }
        Ok(())
    }

    /// The steps, stage by stage.
    pub fn stages(&self) -> impl Iterator<Item = &[Step]> {
        self.stages.iter().map(|range| &self.steps[range.clone()])
    }

    /// The memory that one run needs besides its inputs and outputs.
    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }

    /// What one run of the plan is charged when agents share a budget.
    pub fn price(&self) -> Price {
        self.reference.unwrap_or(Price { work: self.work, parts: self.parts.len() as u64 })
    }

    /// The rough cost of a run, in multiply-adds.
    pub fn work(&self) -> u64 {
        self.work
    }
}

/// The text form, for snapshots and debugging.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "arena: {} bytes", self.arena_bytes)?;
        for (number, stage) in self.stages().enumerate() {
            writeln!(f, "stage {number}")?;
            for step in stage.iter().filter(|step| step.repeats > 0) {
                let (inputs, outputs) = (join(&step.inputs), join(&step.outputs));
                let (label, origin) = (&step.label, step.origin.to_string());
                writeln!(f, "  {outputs} = {label} ({inputs})  # {}", Escaped(&origin))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(reads: Range<usize>, writes: Range<usize>) -> Step {
        let arena = |bytes| vec![Operand { place: Place::Arena, bytes, stride: 0 }];
        Step {
            kernel: crate::kernel(|_, _| Ok(((), crate::Needs::whole(0))), |(), _| Ok(())),
            inputs: arena(reads),
            outputs: arena(writes),
            label: "s".into(),
            origin: Default::default(),
            shape: Default::default(),
            work: 0,
            multiply_adds: 0,
            partition: None,
            repeats: 1,
            is_placed: true,
            is_checked: false,
        }
    }

    fn accepts(stages: Vec<Vec<Step>>) -> bool {
        let mut plan = Plan { arena_bytes: 16, ..Plan::unchecked(Vec::new(), Vec::new()) };
        for stage in stages {
            plan.stages.push(plan.steps.len()..plan.steps.len() + stage.len());
            plan.steps.extend(stage);
        }
        plan.check([&[], &[]], 1).is_ok()
    }

    #[test]
    fn a_stage_may_share_reads_but_not_writes() {
        assert!(accepts(vec![vec![step(0..8, 8..12), step(0..4, 12..16)]]));
        assert!(accepts(vec![vec![step(0..4, 4..8)], vec![step(4..8, 0..4)]]));
        assert!(!accepts(vec![vec![step(0..4, 4..8), step(7..8, 8..12)]]));
        assert!(!accepts(vec![vec![step(0..4, 4..9), step(0..4, 8..12)]]));
        assert!(!accepts(vec![vec![step(0..12, 12..16), step(1..2, 4..8)]]));
        assert!(!accepts(vec![vec![step(0..4, 12..17)]]));
    }

    #[test]
    fn every_repeat_of_a_step_is_checked() {
        let repeated = |repeats, writes| {
            let mut step = Step { repeats, ..step(8..12, writes) };
            step.outputs[0].stride = 4;
            accepts(vec![vec![step]])
        };
        assert!(repeated(2, 0..4) && !repeated(3, 0..4) && !repeated(2, 12..16));
    }
}
