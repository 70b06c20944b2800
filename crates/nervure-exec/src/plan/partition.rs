//! How a large step divides into chunks, between which a run can pause and over which threads spread.

use std::ops::Range;

/// The work in a chunk of a GEMM, in multiply-adds: about a fortieth of a millisecond.
const CHUNK_WORK: usize = 1 << 20;

/// Chunks of other steps load no weights, so they can be this many times smaller, to balance
/// better.
const FINER: usize = 4;

/// The most chunks in a step. Larger steps get larger chunks.
const MAX_CHUNKS: usize = 1 << 14;

/// A GEMM with fewer rows than this is bound by loading its weights, and is no faster for it.
const MEMORY_BOUND_ROWS: usize = 16;

/// A chunk of a GEMM has at least this many rows if it can, to repay loading its weights.
const MIN_CHUNK_ROWS: usize = 48;

/// The rows in the tallest GEMM micro-kernel.
const TILE_ROWS: usize = 6;

/// The columns in the widest GEMM micro-kernel. Half as many are nearly as fast.
const TILE_COLUMNS: usize = 64;

/// How a step's first output is cut into chunks, which threads share and between which a run can
/// pause. The output must be dense, and is taken as a matrix of `size`, which is `[height, width]`.
///
/// Give one to [`Needs::divided`](crate::Needs::divided). The cut depends on nothing but sizes, so
/// a budget of work ends in the same place on every machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    pub(crate) size: [usize; 2],
    chunk: [usize; 2],
    /// The most chunks that the same step has at any smaller sizes.
    max_chunks: usize,
}

impl Partition {
    /// Cuts into chunks of whole rows, sized for a step that costs `work` multiply-adds in all.
    pub fn of_rows(size @ [height, width]: [usize; 2], work: usize) -> Self {
        let pieces = Self::pieces(work.saturating_mul(FINER));
        let rows = height.div_ceil(pieces);
        // Chunks of a flat list start on whole cache lines.
        let rows = if width <= 8 { rows.next_multiple_of(64) } else { rows };
        Self::of_bands(size, rows).among(pieces)
    }

    /// Cuts into chunks of at least `rows` whole rows. Only the last may have fewer.
    pub fn of_bands(size @ [height, width]: [usize; 2], rows: usize) -> Self {
        let chunk = [rows.max(height.div_ceil(MAX_CHUNKS)).max(1), width.max(1)];
        Self { size, chunk, max_chunks: height.div_ceil(chunk[0]) }
    }

    /// Declares that the same step may have up to `max_chunks` chunks at smaller sizes.
    #[must_use]
    #[doc(hidden)]
    pub fn among(self, max_chunks: usize) -> Self {
        Self { max_chunks, ..self }
    }

    /// Cuts a GEMM's result along both axes. Each of its elements is a sum of `k` products.
    pub fn of_gemm(size @ [height, width]: [usize; 2], k: usize) -> Self {
        let results = height.max(MEMORY_BOUND_ROWS).saturating_mul(width);
        let pieces = Self::pieces(results.saturating_mul(k));
        let share = results.div_ceil(pieces);
        let columns = match share / height.clamp(MEMORY_BOUND_ROWS, MIN_CHUNK_ROWS) {
            fitting if fitting >= width => width.max(1),
            fitting => (fitting / TILE_COLUMNS * TILE_COLUMNS).max(TILE_COLUMNS / 2),
        };
        // With a large K, a chunk of that many rows would delay the next pause.
        let fewest = (share / columns * 3 / 2).clamp(2 * TILE_ROWS, MIN_CHUNK_ROWS);
        let bands = (height / (share / columns).max(fewest)).max(1);
        let chunk = [height.div_ceil(bands).max(1).next_multiple_of(TILE_ROWS), columns];
        // Rounding can double the chunks along each axis.
        Self { size, chunk, max_chunks: 4 * pieces }
    }

    /// The number of chunks that suits `work` multiply-adds.
    #[doc(hidden)]
    pub fn pieces(work: usize) -> usize {
        (work / CHUNK_WORK).clamp(1, MAX_CHUNKS)
    }

    /// The number of chunks.
    #[doc(hidden)]
    pub fn count(&self) -> usize {
        self.along(0) * self.along(1)
    }

    pub(crate) fn max_chunks(&self) -> usize {
        self.max_chunks.max(self.count())
    }

    /// How many chunks from `first` on form a block: as many as can, up to `most`, and at least one.
    pub(crate) fn joinable(&self, first: usize, most: usize) -> usize {
        let (line, most) = (self.along(self.inner_axis()), most.min(self.count() - first).max(1));
        match first % line {
            0 if most >= line => most / line * line,
            place => most.min(line - place),
        }
    }

    /// The rows and columns of joinable chunks.
    pub(crate) fn block(&self, chunks: &Range<usize>) -> [Range<usize>; 2] {
        let (inner, line) = (self.inner_axis(), self.along(self.inner_axis()));
        let ends = [chunks.start, chunks.end - 1];
        let (places, lines) = (ends.map(|end| end % line), ends.map(|end| end / line));
        assert!(lines[0] == lines[1] || places == [0, line - 1]);
        [0, 1].map(|axis| {
            let [first, last] = if axis == inner { places } else { lines };
            first * self.chunk[axis]
                ..self.size[axis].min((last + 1).saturating_mul(self.chunk[axis]))
        })
    }

    /// The axis along which chunks follow each other. They go through a GEMM's larger operand only
    /// once, so each thread reads only its share of that.
    fn inner_axis(&self) -> usize {
        usize::from(self.size[0] > self.size[1])
    }

    /// The number of chunks along an axis.
    fn along(&self, axis: usize) -> usize {
        self.size[axis].div_ceil(self.chunk[axis]).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_cover_each_element_once() {
        for size @ [height, width] in
            [[1, 1000], [49, 512], [3136, 64], [784, 512], [97, 33], [5, 1]]
        {
            for k in [0, 9, 576, 4608, 1 << 30] {
                let work = height * width * k;
                for partition in [Partition::of_gemm(size, k), Partition::of_rows(size, work)] {
                    let mut visits = vec![0; height * width];
                    let (mut first, mut wishes) = (0, [1, 9, 2, 0, 5, 40].into_iter().cycle());
                    while first < partition.count() {
                        let chunks =
                            first..first + partition.joinable(first, wishes.next().unwrap());
                        let [rows, columns] = partition.block(&chunks);
                        first = chunks.end;
                        assert!(columns.start % 16 == 0);
                        rows.for_each(|row| {
                            columns.clone().for_each(|i| visits[row * width + i] += 1)
                        });
                    }
                    assert!(visits.iter().all(|&count| count == 1), "{partition:?}");
                }
            }
        }
    }
}
