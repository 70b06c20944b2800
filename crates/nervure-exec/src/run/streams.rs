//! What a run's random draws depend on.

use nervure_tensor::RandomKey;

/// One row's place in the random numbers. Equal streams draw equal numbers in any row of any batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stream {
    id: u64,
    step: u64,
}

impl Stream {
    /// The stream `id`, such as an agent's number, at its `step`-th run.
    pub const fn new(id: u64, step: u64) -> Self {
        Self { id, step }
    }

    /// Which stream this is.
    pub const fn id(self) -> u64 {
        self.id
    }

    /// How many runs it has been through.
    pub const fn step(self) -> u64 {
        self.step
    }
}

/// A session's seed and streams.
#[derive(Clone, Debug, Default)]
pub struct Randomness {
    /// The seed that every stream is derived from.
    pub seed: u64,
    /// The step of the default streams, whose ids are the row numbers.
    pub step: u64,
    /// A stream for each row, or none for the defaults.
    pub streams: Vec<Stream>,
}

impl Randomness {
    /// Moves every stream on to its next run.
    #[inline]
    pub fn advance(&mut self) {
        self.step = self.step.wrapping_add(1);
        for stream in &mut self.streams {
            stream.step = stream.step.wrapping_add(1);
        }
    }

    /// The randomness for one trip of a loop, which is unrelated to that of any other.
    pub fn nested(&self, trip: u64) -> Self {
        let stream = self.streams.first().copied().unwrap_or(Stream::new(0, self.step));
        let seed = RandomKey::new(self.seed).with(stream.id).with(trip).into();
        Self { seed, step: stream.step, streams: Vec::new() }
    }

    #[inline]
    pub(crate) fn key(&self, operator: RandomKey, row: usize) -> RandomKey {
        let stream = self.streams.get(row).copied().unwrap_or(Stream::new(row as u64, self.step));
        operator.with(self.seed).with(stream.step).with(stream.id)
    }
}
