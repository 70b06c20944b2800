//! A flat list of steps, checked so that running it can't touch memory that it shouldn't.

use std::fmt;
use std::ops::Range;

use nervure_tensor::{Escaped, Result, ensure, join};

use crate::plan::open::Resizing;
use crate::{Io, Operand, Place, PortLayout, Step};

/// The work, in multiply-adds, that makes waking another thread pay.
pub(crate) const WORTH_A_THREAD: u64 = 1_500_000;

/// The same for a thread that is awake already.
const WORTH_SHARING: u64 = 100_000;

/// Threads stay awake through this much work for one of them, which is about what waking them takes.
const WORTH_WAITING: u64 = 3_000_000;

/// A step, or one chunk of a step: the least that a run does at one go.
pub(crate) struct Part {
    pub step: usize,
    pub chunk: usize,
    /// The work of the parts before it.
    work_before: u64,
    /// The first part of its stage.
    pub waits_for: usize,
    /// The end of the stages that threads should go through together, if it is in some.
    pub spreads_until: Option<usize>,
}

/// Steps in stages, at some sizes. The steps of a stage don't depend on each other.
pub struct Plan {
    pub(crate) steps: Vec<Step>,
    pub(crate) parts: Vec<Part>,
    stages: Vec<Range<usize>>,
    pub(crate) arena_bytes: usize,
    work: u64,
    /// The price of another plan for the same run, which it goes by.
    pub(crate) reference: Option<Price>,
    pub(crate) resizing: Resizing,
    /// Room for [`Self::check`] to work in.
    touches: Vec<Touch>,
}

/// The work of a run, and the parts between which it can pause.
#[derive(Clone, Copy, Debug, Default)]
pub struct Price {
    /// In multiply-adds.
    pub work: u64,
    /// Their number.
    pub parts: u64,
}

impl Price {
    /// That of both.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self {
            work: self.work.saturating_add(other.work),
            parts: self.parts.saturating_add(other.parts),
        }
    }
}

/// Some bytes of a block of memory that a step reads or writes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Touch {
    /// The block, and the byte in it.
    start: (usize, usize),
    end: (usize, usize),
    writes: bool,
    step: usize,
}

impl Plan {
    /// A plan that must be scheduled and checked before it runs.
    pub(crate) fn unchecked(steps: Vec<Step>, stages: Vec<Range<usize>>) -> Self {
        let (parts, resizing, touches) = Default::default();
        Self { steps, parts, stages, arena_bytes: 0, work: 0, reference: None, resizing, touches }
    }

    /// Cuts the steps into parts, and finds the stages that are worth sharing among threads.
    pub(crate) fn schedule(&mut self, is_open: bool) {
        self.parts.clear();
        self.work = 0;
        if is_open {
            self.parts.reserve(
                self.steps
                    .iter()
                    .map(|step| step.partition.map_or(1, |partition| partition.most_chunks()))
                    .sum(),
            );
        }
        // The parts that threads could go through together so far, and the work that they could share.
        let (mut barrier, mut shared) = (0..0, 0);
        for stage in 0..self.stages.len() {
            let (first, spare) = (self.parts.len(), self.push(self.stages[stage].clone()));
            if spare < WORTH_SHARING {
                continue;
            }
            if barrier.is_empty() || self.work_of(barrier.end..first) > WORTH_WAITING {
                self.spread(barrier, shared);
                (barrier, shared) = (first..first, 0);
            }
            (barrier.end, shared) = (self.parts.len(), shared.saturating_add(spare));
        }
        self.spread(barrier, shared);
    }

    /// Adds a stage's parts, and gives its work beyond that of the largest.
    fn push(&mut self, stage: Range<usize>) -> u64 {
        let (waits_for, work_before, mut largest) = (self.parts.len(), self.work, 0);
        for step in stage {
            let chunks = self.steps[step].chunks();
            let work = (self.steps[step].work / chunks.max(1) as u64).max(1);
            for chunk in 0..chunks {
                self.parts.push(Part {
                    step,
                    chunk,
                    work_before: self.work,
                    waits_for,
                    spreads_until: None,
                });
                self.work = self.work.saturating_add(work);
            }
            largest = largest.max(work);
        }
        (self.work - work_before).saturating_sub(largest)
    }

    fn spread(&mut self, parts: Range<usize>, shared: u64) {
        let end = (shared >= WORTH_A_THREAD).then_some(parts.end);
        self.parts[parts].iter_mut().for_each(|part| part.spreads_until = end);
    }

    /// The work of some parts.
    #[inline]
    pub(crate) fn work_of(&self, parts: Range<usize>) -> u64 {
        let before = |part: usize| self.parts.get(part).map_or(self.work, |part| part.work_before);
        before(parts.end) - before(parts.start)
    }

    /// Checks what the executor's safety rests on: that every operand is in bounds, and that nothing
    /// in a stage touches bytes that the stage writes elsewhere. The ports are for `rows` rows.
    pub(crate) fn check(
        &mut self,
        [inputs, outputs]: [&[PortLayout]; 2],
        rows: usize,
    ) -> Result<()> {
        let Self { steps, stages, touches, arena_bytes, .. } = self;
        for stage in &*stages {
            touches.clear();
            touches.reserve(
                steps[stage.clone()]
                    .iter()
                    .map(|step| step.inputs.len() + step.outputs.len())
                    .sum(),
            );
            for (number, step) in
                stage.clone().zip(&steps[stage.clone()]).filter(|(_, step)| step.repeats > 0)
            {
                ensure!(
                    step.outputs.len() <= Io::MAX_OUTPUTS,
                    Limit,
                    "`{}` has too many outputs",
                    step.label
                );
                let reads = step.inputs.iter().map(|operand| (operand, false));
                for (Operand { place, bytes, stride }, writes) in
                    reads.chain(step.outputs.iter().map(|operand| (operand, true)))
                {
                    let (writable, size) = match place {
                        Place::Arena => (Some(0), Some(*arena_bytes)),
                        Place::Output(port) => {
                            (Some(port + 1), outputs.get(*port).map(|port| port.bytes(rows)))
                        }
                        Place::Input(port) => {
                            (None, inputs.get(*port).map(|port| port.bytes(rows)))
                        }
                        Place::Constant(tensor) => (None, Some(tensor.as_bytes().len())),
                    };
                    let end = stride.saturating_mul(step.repeats - 1).saturating_add(bytes.end);
                    let fits = bytes.start <= bytes.end && size.is_some_and(|size| end <= size);
                    ensure!(
                        fits && (writable.is_some() || !writes),
                        InvalidModel,
                        "`{}` is out of bounds",
                        step.label
                    );
                    if let Some(block) = writable.filter(|_| !bytes.is_empty()) {
                        touches.push(Touch {
                            start: (block, bytes.start),
                            end: (block, end),
                            writes,
                            step: number,
                        });
                    }
                }
            }
            touches.sort_unstable();
            let (mut touched_until, mut written_until) = ((0, 0), (0, 0));
            for &Touch { start, end, writes, step } in &*touches {
                let free_from = if writes { touched_until } else { written_until };
                ensure!(
                    free_from <= start,
                    InvalidModel,
                    "`{}` overlaps a live buffer",
                    steps[step].label
                );
                touched_until = touched_until.max(end);
                written_until = if writes { end } else { written_until };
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

    /// What a run of it counts as in a crowd's schedule.
    pub fn price(&self) -> Price {
        self.reference.unwrap_or(Price { work: self.work, parts: self.parts.len() as u64 })
    }

    /// Roughly its cost, in multiply-adds.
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
            for Step { inputs, outputs, label, origin, .. } in
                stage.iter().filter(|step| step.repeats > 0)
            {
                writeln!(
                    f,
                    "  {} = {label} ({})  # {}",
                    join(outputs),
                    join(inputs),
                    Escaped(&origin.to_string())
                )?;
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
            work: 0,
            multiply_adds: 0,
            partition: None,
            repeats: 1,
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
