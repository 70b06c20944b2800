//! The order in which a tile of pixels takes its products.

use super::windows::{Row, Taps};

/// The most terms that are listed one by one.
const MOST_LISTED: usize = 256;

/// A loop over a longer run costs little to start.
const LONGEST_LISTED_RUN: usize = 12;

/// The same for a course that is one run.
const LONGEST_LISTED_LONE_RUN: usize = 64;

/// Room for a [`Course::Listed`].
pub(crate) type List = [u32; MOST_LISTED];

/// Every tap of a region in order, and within a tap every factor.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Course<'a> {
    /// Where the factor is for each line from the first on. In shallow layers, starting the loops over
    /// runs would cost as much as the products.
    Listed(&'a [u32]),
    Runs(Runs<'a>),
}

/// Runs of terms whose lines are adjacent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Runs<'a> {
    rows: &'a [Row],
    per_row: usize,
    factors: usize,
    /// From one run of a row to the next, in the source and in lines.
    steps: (usize, isize),
    /// The terms in a run, and the distance between their factors.
    pub len: usize,
    pub stride: usize,
}

impl<'a> Runs<'a> {
    fn new(taps: &'a Taps, factors: usize, factor_stride: usize) -> Self {
        // A row of taps is one long run where both operands carry on from each tap to the next.
        let stride = if factors == 1 { taps.source_step } else { factor_stride };
        let is_one_run = taps.tap_step == 1 && taps.source_step == factors.wrapping_mul(stride);
        let (per_row, len) = if is_one_run { (1, taps.len * factors) } else { (taps.len, factors) };
        // With no channels the operands are empty, however many taps they claim.
        let rows = if factors == 0 { &[][..] } else { &taps.rows };
        let steps = (taps.source_step, taps.tap_step.wrapping_mul(factors as isize));
        Self { rows, per_row, factors, steps, len, stride }
    }

    /// Visits where each run starts in the source, and its first line.
    #[inline(always)]
    pub fn for_each(self, mut visit: impl FnMut(usize, usize)) {
        for row in self.rows {
            let (mut source, mut line) = (row.source, row.tap * self.factors);
            for _ in 0..self.per_row {
                visit(source, line);
                source = source.wrapping_add(self.steps.0);
                line = line.wrapping_add_signed(self.steps.1);
            }
        }
    }
}

impl<'a> Course<'a> {
    /// For pixels that have `factors` factors, `factor_stride` apart.
    pub fn new(
        taps: &'a Taps,
        (factors, factor_stride): (usize, usize),
        list: &'a mut Option<List>,
    ) -> Self {
        let runs = Runs::new(taps, factors, factor_stride);
        let count = runs.rows.len().saturating_mul(runs.per_row).saturating_mul(runs.len);
        let longest = if count == runs.len { LONGEST_LISTED_LONE_RUN } else { LONGEST_LISTED_RUN };
        if runs.len > longest || count > MOST_LISTED {
            return Self::Runs(runs);
        }
        let (list, mut next, mut fits) = (list.get_or_insert([0; MOST_LISTED]), 0, true);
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
