//! A session's random state.

use super::Session;
use crate::Stream;

/// Random numbers.
impl Session {
    /// Chooses the random numbers that the model draws. The default is 0.
    pub fn set_seed(&mut self, seed: u64) {
        self.run.randomness.seed = seed;
    }

    /// The step of the default streams: how many runs have finished, unless it has been set.
    pub fn step(&self) -> u64 {
        self.run.randomness.step
    }

    /// Moves the default streams to a step, so that a run can be replayed.
    pub fn set_step(&mut self, step: u64) {
        self.run.randomness.step = step;
    }

    /// The streams that were set, each a step further for every run since.
    pub fn streams(&self) -> &[Stream] {
        &self.run.randomness.streams
    }

    /// Gives each row a random stream of its own, so that its draws don't depend on its position.
    /// With none, each row's stream is its index, at [`Self::step`]. A run whose rows aren't
    /// independent takes one stream.
    pub fn set_streams(&mut self, streams: impl IntoIterator<Item = Stream>) {
        self.run.randomness.streams.clear();
        self.run.randomness.streams.extend(streams);
    }
}
