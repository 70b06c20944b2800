//! The runs that are timed.

use std::hint::black_box;
use std::time::Duration;

use nervure::{Port, Result, Session, Tensor};
use stats_alloc::Region;

use super::{ALLOCATOR, LONGEST_GROWTH, timed};

type Inputs = Vec<(Port, Tensor)>;

/// A session, and the inputs that it goes through in turn.
pub struct Rounds {
    pub session: Session,
    pub sets: Vec<Inputs>,
    pub next: usize,
    /// What the states start as, unless that is zeros or empty, and whether any grows.
    pub first_states: Inputs,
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
        self.first_states
            .iter()
            .try_for_each(|(port, value)| self.session.set_state(port, value))?;
        (self.next, self.runs) = (0, 0);
        self.session.run(&self.sets[0]).map(drop)
    }

    /// Times some runs, and counts their allocations.
    pub fn time(&mut self, runs: u64) -> Result<(Duration, usize)> {
        if self.grows && self.runs + runs > LONGEST_GROWTH {
            self.restart()?;
        }
        self.runs += runs;
        let region = Region::new(ALLOCATOR);
        let ((), time) = timed(|| (0..runs).try_for_each(|_| self.run()))?;
        Ok((time, region.change().allocations + region.change().reallocations))
    }

    /// Each input's name, with the least and the most size that each of its axes has had.
    pub fn shapes(&self, states: &[(&Port, [Vec<usize>; 2])]) -> Vec<(String, [Vec<usize>; 2])> {
        let ends = |(position, (port, first)): (usize, &(Port, Tensor))| {
            let sizes =
                |axis: usize| self.sets.iter().map(move |set| set[position].1.shape()[axis]);
            let end = |pick: fn(usize, usize) -> usize| {
                (0..first.shape().len()).filter_map(|axis| sizes(axis).reduce(pick)).collect()
            };
            (port.clone(), [end(usize::min), end(usize::max)])
        };
        let states = states.iter().map(|(port, ends)| ((*port).clone(), ends.clone()));
        let named = |(port, ends): (Port, _)| {
            (port.name().map_or(port.position().to_string(), str::to_owned), ends)
        };
        self.sets[0].iter().enumerate().map(ends).chain(states).map(named).collect()
    }
}
