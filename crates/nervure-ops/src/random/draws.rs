//! How random numbers are shared out among the rows of a batch.

use nervure_exec::{Io, Needs, Shapes, Size};
use nervure_graph::{Lowering, Work};
use nervure_kernels::random::Run;
use nervure_tensor::{RandomKey, Result};

/// How an output's elements are divided among the rows' random streams.
#[derive(Clone, Copy)]
pub struct Draws {
    key: RandomKey,
    pub run_len: usize,
    rows: usize,
}

impl Draws {
    /// The sizes that a random step's resize phase reads, and the function for that phase.
    #[expect(clippy::type_complexity, reason = "a closure's type can't be named")]
    pub fn resizer(
        lowering: &Lowering<'_>,
        seed: Option<f32>,
        work: usize,
    ) -> Result<([Size; 2], impl Fn(&Shapes<'_>, Option<Self>) -> Result<(Self, Needs)> + use<>)>
    {
        let key = lowering.random_key();
        let key = seed.map_or(key, |seed| key.with(seed.to_bits().into()));
        Ok((lowering.row_runs(0)?, move |shapes: &Shapes<'_>, _| {
            let [run_len, rows] = [0, 1].map(|position| shapes.size(position) as usize);
            Ok((Self { key, run_len, rows }, Needs::whole(Work::PerElement(work))))
        }))
    }

    pub fn run(self, io: &Io<'_>, number: usize) -> Run {
        let (block, row) =
            if number < self.rows { (0, number) } else { (number / self.rows, number % self.rows) };
        Run { key: io.random_key(self.key, row), position: block * self.run_len }
    }
}
