//! The K loop of direct convolution: the order in which a tile reads its taps and input channels.

use super::windows::{Row, Taps};

/// The most terms that are listed one by one.
const MAX_LISTED: usize = 256;

/// Runs longer than this aren't listed, since the overhead of their loops is small.
const MAX_LISTED_RUN: usize = 12;

/// The same limit where all terms form a single run.
const MAX_LISTED_LONE_RUN: usize = 64;

/// Room for a [`TapOrder::Listed`].
pub(crate) type List = [u32; MAX_LISTED];

/// Every tap of a region in order, and within a tap every input channel.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TapOrder<'a> {
    /// The source offset for each line of weights, like an indirection buffer. With few channels,
    /// the overhead of a loop for each run would cost as much as the arithmetic.
    Listed(&'a [u32]),
    Runs(Runs<'a>),
}

/// Runs of terms whose lines of weights are adjacent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Runs<'a> {
    rows: &'a [Row],
    per_row: usize,
    inputs: usize,
    /// The distance from one run of a row to the next, in the source and in lines of weights.
    source_step: usize,
    line_step: isize,
    /// The terms in a run, and the distance between their inputs.
    pub len: usize,
    pub stride: usize,
}

impl<'a> Runs<'a> {
    fn new(taps: &'a Taps, inputs: usize, input_stride: usize) -> Self {
        // A row of taps is one long run where both operands carry on from each tap to the next.
        let stride = if inputs == 1 { taps.source_step } else { input_stride };
        let is_one_run = taps.tap_step == 1 && taps.source_step == inputs.wrapping_mul(stride);
        let (per_row, len) = if is_one_run { (1, taps.len * inputs) } else { (taps.len, inputs) };
        // With no channels the operands are empty, however many taps they claim.
        let rows = if inputs == 0 { &[][..] } else { &taps.rows };
        let line_step = taps.tap_step.wrapping_mul(inputs as isize);
        Self { rows, per_row, inputs, source_step: taps.source_step, line_step, len, stride }
    }

    /// Visits where each run starts in the source, and its first line.
    #[inline(always)]
    pub fn for_each(self, mut visit: impl FnMut(usize, usize)) {
        for row in self.rows {
            let (mut source, mut line) = (row.source, row.tap * self.inputs);
            for _ in 0..self.per_row {
                visit(source, line);
                source = source.wrapping_add(self.source_step);
                line = line.wrapping_add_signed(self.line_step);
            }
        }
    }
}

impl<'a> TapOrder<'a> {
    /// Each pixel has `inputs` inputs, `input_stride` apart.
    pub fn new(
        taps: &'a Taps,
        inputs: usize,
        input_stride: usize,
        list: &'a mut Option<List>,
    ) -> Self {
        let runs = Runs::new(taps, inputs, input_stride);
        let count = runs.rows.len().saturating_mul(runs.per_row).saturating_mul(runs.len);
        let longest = if count == runs.len { MAX_LISTED_LONE_RUN } else { MAX_LISTED_RUN };
        if runs.len > longest || count > MAX_LISTED {
            return Self::Runs(runs);
        }
        let (list, mut next, mut fits) = (list.get_or_insert([0; MAX_LISTED]), 0, true);
        runs.for_each(|source, line| {
            fits &= line == next;
            for (i, entry) in list[next..][..runs.len].iter_mut().enumerate() {
                let source = source + i * runs.stride;
                (*entry, fits) = (source as u32, fits && u32::try_from(source).is_ok());
            }
            next += runs.len;
        });
        if fits { Self::Listed(&list[..count]) } else { Self::Runs(runs) }
    }
}
