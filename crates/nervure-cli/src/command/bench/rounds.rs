//! The runs that are timed.

use std::hint::black_box;
use std::time::Duration;

use nervure::{Port, Result, Session, Tensor};
use stats_alloc::Region;

use super::{ALLOCATOR, MAX_GROWTH, timed};
use crate::facts::port_name;

type Inputs = Vec<(Port, Tensor)>;

/// What some runs took.
pub struct Measured {
    pub time: Duration,
    pub allocations: usize,
}

/// The smallest and the largest size that each axis of an input has had.
pub struct ShapeRange {
    pub name: String,
    pub least: Vec<usize>,
    pub most: Vec<usize>,
}

/// A session, and the inputs that it goes through in turn.
pub struct Rounds {
    pub session: Session,
    pub sets: Vec<Inputs>,
    pub next: usize,
    /// The initial value of each state that doesn't start as zeros or empty.
    pub first_states: Inputs,
    /// Whether a state grows with each run.
    pub grows: bool,
    pub runs: u64,
}

impl Rounds {
    #[inline]
    pub fn run(&mut self) -> Result<()> {
        self.next = if self.next + 1 < self.sets.len() { self.next + 1 } else { 0 };
        self.session.run(black_box(&self.sets[self.next])).map(|outputs| _ = black_box(outputs))
    }

    pub fn restart(&mut self) -> Result<()> {
        self.session.reset_state();
        for (port, value) in &self.first_states {
            self.session.set_state(port, value)?;
        }
        (self.next, self.runs) = (0, 0);
        self.session.run(&self.sets[0]).map(drop)
    }

    /// Resets a state that so many more runs would grow too far, and returns how many may be made.
    pub fn make_room(&mut self, runs: u64) -> Result<usize> {
        if self.grows && self.runs + runs > MAX_GROWTH {
            self.restart()?;
        }
        let runs = if self.grows { runs.min(MAX_GROWTH) } else { runs };
        self.runs += runs;
        Ok(runs as usize)
    }

    /// Times some runs, which must be no more than a state may grow by, and counts their allocations.
    pub fn time(&mut self, runs: u64) -> Result<Measured> {
        self.make_room(runs)?;
        let region = Region::new(ALLOCATOR);
        let ((), time) = timed(|| (0..runs).try_for_each(|_| self.run()))?;
        let change = region.change();
        Ok(Measured { time, allocations: change.allocations + change.reallocations })
    }

    pub fn shape_ranges(&self) -> Vec<ShapeRange> {
        let range = |(position, (port, first)): (usize, &(Port, Tensor))| {
            let (mut least, mut most) = (first.shape().to_vec(), first.shape().to_vec());
            for (_, tensor) in self.sets.iter().map(|set| &set[position]) {
                for (axis, &size) in tensor.shape().iter().enumerate() {
                    (least[axis], most[axis]) = (least[axis].min(size), most[axis].max(size));
                }
            }
            ShapeRange { name: port_name(port), least, most }
        };
        self.sets[0].iter().enumerate().map(range).collect()
    }
}
