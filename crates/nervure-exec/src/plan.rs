//! A flat list of steps, checked so that running it can't touch memory that it shouldn't.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use nervure_tensor::{Escaped, Result, Tensor, ensure, join};

use crate::Io;

/// The work, in multiply-adds, that makes waking another thread pay.
pub(crate) const WORTH_A_THREAD: u64 = 1_500_000;

/// A step's code, with its sizes already resolved.
pub type Kernel = Box<dyn Fn(&Io<'_>) -> Result<()> + Send + Sync>;

/// A block of memory that steps refer to.
#[derive(Clone, Debug)]
pub enum Place {
    /// The run's own memory.
    Arena,
    /// The caller's input at this position.
    Input(usize),
    /// The caller's output at this position.
    Output(usize),
    /// Weights, shared by every plan and session.
    Constant(Arc<Tensor>),
}

/// Some bytes of a [`Place`].
#[derive(Clone, Debug)]
pub struct Operand {
    /// The block.
    pub place: Place,
    /// The bytes within it.
    pub bytes: Range<usize>,
}

/// One call of a kernel.
pub struct Step {
    /// The code.
    pub kernel: Kernel,
    /// What it reads.
    pub inputs: Vec<Operand>,
    /// What it writes, scratch space included.
    pub outputs: Vec<Operand>,
    /// What it does, such as `gemm 1×8×128`.
    pub label: String,
    /// The nodes that it came from, for errors and profiles.
    pub origin: Arc<str>,
    /// Roughly its cost, in multiply-adds.
    pub work: u64,
    /// Exactly how many multiply-adds it does, if it is a product or a convolution, or else 0.
    pub multiply_adds: u64,
}

/// Steps in stages. The steps of a stage don't depend on each other.
pub struct Plan {
    pub(crate) steps: Vec<Step>,
    /// For each step that starts a stage worth several threads, the end of that stage.
    pub(crate) spreads_until: Vec<Option<usize>>,
    stages: Vec<Range<usize>>,
    arena_bytes: usize,
    pub(crate) input_bytes: Vec<usize>,
    pub(crate) output_bytes: Vec<usize>,
    work: u64,
}

impl Plan {
    /// Assembles a plan, and checks what the executor's safety rests on: that every operand is in
    /// bounds, and that nothing in a stage touches bytes that the stage writes elsewhere.
    pub fn new(
        stages: Vec<Vec<Step>>,
        arena_bytes: usize,
        input_bytes: Vec<usize>,
        output_bytes: Vec<usize>,
    ) -> Result<Self> {
        let mut plan = Self {
            steps: Vec::new(),
            spreads_until: Vec::new(),
            stages: Vec::new(),
            arena_bytes,
            input_bytes,
            output_bytes,
            work: 0,
        };
        for stage in stages.into_iter().filter(|stage| !stage.is_empty()) {
            plan.check(&stage).map_err(|error| error.context("internal error"))?;
            let range = plan.steps.len()..plan.steps.len() + stage.len();
            let work = stage.iter().fold(0u64, |sum, step| sum.saturating_add(step.work));
            let spare = work - stage.iter().map(|step| step.work).max().unwrap_or(0);
            plan.spreads_until.push((spare >= WORTH_A_THREAD).then_some(range.end));
            plan.spreads_until.resize(range.end, None);
            plan.work = plan.work.saturating_add(work);
            plan.stages.push(range);
            plan.steps.extend(stage);
        }
        Ok(plan)
    }

    fn check(&self, stage: &[Step]) -> Result<()> {
        let mut accesses = Vec::new();
        for step in stage {
            ensure!(
                step.outputs.len() <= Io::MAX_OUTPUTS,
                Limit,
                "`{}` has too many outputs",
                step.label
            );
            let reads = step.inputs.iter().map(|operand| (operand, false));
            for (Operand { place, bytes }, writes) in
                reads.chain(step.outputs.iter().map(|o| (o, true)))
            {
                let (writable, size) = match place {
                    Place::Arena => (Some(0), Some(self.arena_bytes)),
                    Place::Output(port) => (Some(port + 1), self.output_bytes.get(*port).copied()),
                    Place::Input(port) => (None, self.input_bytes.get(*port).copied()),
                    Place::Constant(tensor) => (None, Some(tensor.as_bytes().len())),
                };
                let fits = bytes.start <= bytes.end && size.is_some_and(|size| bytes.end <= size);
                ensure!(
                    fits && (writable.is_some() || !writes),
                    InvalidModel,
                    "`{}` is out of bounds",
                    step.label
                );
                if let Some(block) = writable.filter(|_| !bytes.is_empty()) {
                    accesses.push(((block, bytes.start), (block, bytes.end), writes, &step.label));
                }
            }
        }
        accesses.sort_unstable_by_key(|access| access.0);
        let (mut touched_until, mut written_until) = ((0, 0), (0, 0));
        for (start, end, writes, label) in accesses {
            let free_from = if writes { touched_until } else { written_until };
            ensure!(free_from <= start, InvalidModel, "`{label}` overlaps a live buffer");
            touched_until = touched_until.max(end);
            written_until = if writes { end } else { written_until };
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

    /// Roughly its cost, in multiply-adds.
    pub fn work(&self) -> u64 {
        self.work
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Arena => write!(f, "arena[{:?}]", self.bytes),
            Place::Input(port) => write!(f, "in{port}[{:?}]", self.bytes),
            Place::Output(port) => write!(f, "out{port}[{:?}]", self.bytes),
            Place::Constant(tensor) => write!(f, "{}{:?}", tensor.dtype(), tensor.shape()),
        }
    }
}

/// The text form, for snapshots and debugging.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "arena: {} bytes", self.arena_bytes)?;
        for (number, stage) in self.stages().enumerate() {
            writeln!(f, "stage {number}")?;
            for Step { inputs, outputs, label, origin, .. } in stage {
                writeln!(
                    f,
                    "  {} = {label} ({})  # {}",
                    join(outputs),
                    join(inputs),
                    Escaped(origin)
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
        let arena = |bytes| vec![Operand { place: Place::Arena, bytes }];
        let (inputs, outputs) = (arena(reads), arena(writes));
        Step {
            kernel: Box::new(|_| Ok(())),
            inputs,
            outputs,
            label: "s".into(),
            origin: "".into(),
            work: 0,
            multiply_adds: 0,
        }
    }

    fn accepts(stages: Vec<Vec<Step>>) -> bool {
        Plan::new(stages, 16, vec![], vec![]).is_ok()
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
}
