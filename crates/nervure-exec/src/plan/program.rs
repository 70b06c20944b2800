//! The plans that serve one signature, and how rows are cut into tiles for them.

use std::ops::Range;
use std::sync::OnceLock;

use nervure_tensor::Result;

use crate::plan::open::ResizeTarget;
use crate::plan::sized::WORTH_A_THREAD;
use crate::{OpenPlan, Plan};

/// How an input or output divides into rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortLayout {
    /// The port has no row axis, and every tile sees all of it.
    Shared {
        /// The port's size in bytes.
        bytes: usize,
    },
    /// The port is laid out as `[blocks, rows, bytes]`. With one block, a tile is contiguous.
    Rows {
        /// The product of the axes before the rows.
        blocks: usize,
        /// The size of one row of one block.
        bytes: usize,
    },
}

impl PortLayout {
    /// The port's size in bytes when there are `rows` rows.
    #[inline]
    pub fn bytes(self, rows: usize) -> usize {
        match self {
            Self::Shared { bytes } => bytes,
            Self::Rows { blocks, bytes } => (blocks * bytes).saturating_mul(rows),
        }
    }
}

/// A plan for each tile size of 0, 1, 2, 4 … rows, each set when it is first needed.
///
/// If a signature's rows depend on each other, it runs as a single row with only shared ports.
pub struct Program {
    pub(crate) inputs: Vec<PortLayout>,
    pub(crate) outputs: Vec<PortLayout>,
    largest_tile: usize,
    /// Indexed by [`tile_index`]. Each plan has passed [`Plan::check`] for the current ports.
    plans: [OnceLock<Plan>; Self::TILE_SIZES],
    /// Plans from before the ports were resized, whose memory the next resize reuses.
    stale: Vec<Option<Plan>>,
}

impl Program {
    /// The most rows in a tile.
    pub const MAX_TILE: usize = 4096;

    /// How many sizes of tile there are.
    pub const TILE_SIZES: usize = Self::MAX_TILE.ilog2() as usize + 2;

    /// A program with no plans yet, whose tiles have at most `largest_tile` rows.
    pub fn new(inputs: Vec<PortLayout>, outputs: Vec<PortLayout>, largest_tile: usize) -> Self {
        let mut program =
            Self { inputs, outputs, largest_tile: 1, plans: Default::default(), stale: Vec::new() };
        program.set_largest_tile(largest_tile);
        program
    }

    /// Changes the most rows that its tiles have.
    pub fn set_largest_tile(&mut self, rows: usize) {
        self.largest_tile = 1 << rows.clamp(1, Self::MAX_TILE).ilog2();
    }

    /// The most rows that its tiles have.
    pub fn largest_tile(&self) -> usize {
        self.largest_tile
    }

    /// The layout of each input.
    pub fn inputs(&self) -> &[PortLayout] {
        &self.inputs
    }

    /// The layout of each output.
    pub fn outputs(&self) -> &[PortLayout] {
        &self.outputs
    }

    /// Every size of tile that a run of at most `rows` rows may use.
    pub fn tile_sizes(&self, rows: usize) -> impl Iterator<Item = usize> + use<> {
        let largest = self.largest_tile.min(rows);
        let powers = (0..=Self::MAX_TILE.ilog2()).map(|power| 1 << power);
        std::iter::once(0).chain(powers).take_while(move |&size| size <= largest)
    }

    /// The plan for tiles of `size` rows, if it has been set.
    #[inline]
    pub fn plan(&self, size: usize) -> Option<&Plan> {
        self.plans[tile_index(size)].get()
    }

    /// Sets the plan for tiles of `size` rows, unless it is set already. It is never resized.
    pub fn set_plan(&self, size: usize, open: &OpenPlan, symbols: &[i64]) -> Result<()> {
        let mut plan = self.resized(open.blank(), size, open, symbols, false)?;
        plan.resize_state = Default::default();
        self.plans[tile_index(size)].get_or_init(|| plan);
        Ok(())
    }

    /// Gives the ports new layouts. Every plan must then be set again.
    pub fn resize_ports(
        &mut self,
        inputs: impl Iterator<Item = PortLayout>,
        outputs: impl Iterator<Item = PortLayout>,
    ) {
        self.stale.resize_with(Self::TILE_SIZES, || None);
        for (plan, stale) in self.plans.iter_mut().zip(&mut self.stale) {
            if plan.get().is_some() {
                *stale = plan.take();
            }
        }
        self.inputs.clear();
        self.inputs.extend(inputs);
        self.outputs.clear();
        self.outputs.extend(outputs);
    }

    /// Sets the plan for tiles of `size` rows by resizing the stale one, which must be from `open`.
    pub fn resize_plan(&mut self, size: usize, open: &OpenPlan, symbols: &[i64]) -> Result<()> {
        let plan = self
            .stale
            .get_mut(tile_index(size))
            .and_then(Option::take)
            .unwrap_or_else(|| open.blank());
        self.plans[tile_index(size)] = self.resized(plan, size, open, symbols, true)?.into();
        Ok(())
    }

    fn resized(
        &self,
        mut plan: Plan,
        size: usize,
        open: &OpenPlan,
        symbols: &[i64],
        is_open: bool,
    ) -> Result<Plan> {
        assert!(size == 0 || size.is_power_of_two());
        let target = ResizeTarget { symbols, has_no_rows: size == 0, is_open };
        nervure_tensor::in_default_float_mode(|| open.resize(&mut plan, target))?;
        let checked = plan.check([&self.inputs, &self.outputs], size);
        checked.map(|()| plan).map_err(|error| error.context("internal error"))
    }

    /// Cuts `rows` into the largest tiles, for one thread.
    pub fn tiles(&self, rows: usize) -> Tiles {
        // Empty rows may number billions, and running one of them gives the same outputs.
        let is_empty = |port: &PortLayout| port.bytes(1) == port.bytes(0);
        let rows =
            if self.inputs.iter().chain(&self.outputs).all(is_empty) { rows.min(1) } else { rows };
        Tiles { rows, size: 1 << rows.clamp(1, self.largest_tile).ilog2(), threads: 1 }
    }

    /// Cuts `rows` into tiles for as many of `threads` threads as the work justifies. It takes the
    /// work from the plan for the largest of [`Self::tiles`], and uses one thread if that isn't
    /// set.
    pub fn spread_tiles(&self, rows: usize, threads: usize) -> Tiles {
        let Tiles { rows, size, .. } = self.tiles(rows);
        let work_per_row = self.plan(size).map_or(0, |plan| plan.work() / size as u64);
        let work = work_per_row.saturating_mul(rows as u64);
        let threads = (work / WORTH_A_THREAD).min(threads.min(rows) as u64).max(1) as usize;
        Tiles { rows, size: self.tiles(rows / threads).size, threads }
    }
}

/// The position of a tile size in the sequence 0, 1, 2, 4 …
#[inline]
pub fn tile_index(size: usize) -> usize {
    (usize::BITS - size.leading_zeros()) as usize
}

/// A run's rows, cut into full tiles and then a smaller tile for each set bit of the remainder. A
/// run with no rows has one empty tile, which computes the outputs that have no row axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiles {
    pub(crate) rows: usize,
    /// The rows in a full tile, which are a power of two.
    size: usize,
    pub(crate) threads: usize,
}

impl Tiles {
    /// The distinct sizes of the tiles.
    pub fn sizes(self) -> impl Iterator<Item = usize> {
        let last_whole = (self.rows / self.size).saturating_sub(1);
        (last_whole..).map_while(move |number| self.get(number)).map(|tile| tile.len())
    }

    #[inline]
    pub(crate) fn count(self) -> usize {
        let rest = self.rows & (self.size - 1);
        ((self.rows >> self.size.trailing_zeros()) + rest.count_ones() as usize).max(1)
    }

    #[inline]
    pub(crate) fn get(self, number: usize) -> Option<Range<usize>> {
        let whole = self.rows >> self.size.trailing_zeros();
        if number < whole {
            return Some(number * self.size..(number + 1) * self.size);
        }
        if number >= self.count() {
            return None;
        }
        let mut tile = whole * self.size..whole * self.size;
        for _ in whole..=number {
            let size = (self.rows - tile.end).checked_ilog2().map_or(0, |power| 1 << power);
            tile = tile.end..tile.end + size;
        }
        Some(tile)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_cover_each_row_once_with_sizes_that_have_plans() {
        let program = Program::new(vec![PortLayout::Rows { blocks: 1, bytes: 4 }], vec![], 40);
        for rows in 0..200 {
            let tiles = program.tiles(rows);
            let all: Vec<_> = (0..).map_while(|number| tiles.get(number)).collect();
            assert_eq!(all.len(), tiles.count());
            assert!(all.iter().cloned().flatten().eq(0..rows));
            let mut sizes: Vec<_> = all.iter().map(Range::len).collect();
            sizes.dedup();
            assert_eq!(sizes, tiles.sizes().collect::<Vec<_>>());
            assert!(
                sizes.iter().all(|size| program.tile_sizes(rows).any(|s| s == *size && s <= 32))
            );
        }
    }
}
