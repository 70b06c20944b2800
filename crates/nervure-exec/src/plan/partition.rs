//! How a large step divides into chunks, between which a run can pause and over which threads spread.

use std::ops::Range;

/// The work in a chunk of a product, in multiply-adds: about a fortieth of a millisecond.
const CHUNK_WORK: usize = 1 << 20;

/// Other chunks have no weights to load, so they can be this many times smaller, and share out better.
const FINER: usize = 4;

/// Past this many, chunks grow instead.
const MOST_CHUNKS: usize = 1 << 14;

/// A product with fewer rows than this waits for its weights, and takes as long as if it had them.
const SLOWEST_ROWS: usize = 16;

/// A chunk of a product has this many rows if it can, to repay loading its weights.
const FEWEST_ROWS: usize = 48;

/// The rows that the tallest tiles of a product cover.
const TILE_ROWS: usize = 6;

/// The columns that the widest tiles of a product cover. Half as many are nearly as fast.
const TILE_COLUMNS: usize = 64;

/// A step's result as a dense matrix, cut into chunks. The cut depends on nothing but sizes, so a
/// budget of work ends in the same place on every machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    pub(crate) size: [usize; 2],
    chunk: [usize; 2],
    /// No smaller step of its kind has more chunks than this.
    most_chunks: usize,
}

impl Partition {
    /// Chunks of whole rows, for a step that takes `work` in all.
    pub fn of_rows(size @ [height, width]: [usize; 2], work: usize) -> Self {
        let pieces = Self::pieces(work.saturating_mul(FINER));
        let rows = height.div_ceil(pieces);
        // Chunks of a flat list start on whole cache lines.
        Self {
            most_chunks: pieces,
            ..Self::of_bands(size, if width <= 8 { rows.next_multiple_of(64) } else { rows })
        }
    }

    /// Chunks of at least `rows` whole rows.
    pub fn of_bands(size @ [height, width]: [usize; 2], rows: usize) -> Self {
        let chunk = [rows.max(height.div_ceil(MOST_CHUNKS)).max(1), width.max(1)];
        Self { size, chunk, most_chunks: height.div_ceil(chunk[0]) }
    }

    /// The same, where smaller steps of its kind may have up to `most_chunks`.
    #[must_use]
    pub fn among(self, most_chunks: usize) -> Self {
        Self { most_chunks, ..self }
    }

    /// Chunks of a product, each of whose results sums `depth` terms.
    pub fn of_gemm(size @ [height, width]: [usize; 2], depth: usize) -> Self {
        let results = height.max(SLOWEST_ROWS).saturating_mul(width);
        let pieces = Self::pieces(results.saturating_mul(depth));
        let share = results.div_ceil(pieces);
        let columns = match share / height.clamp(SLOWEST_ROWS, FEWEST_ROWS) {
            fitting if fitting >= width => width.max(1),
            fitting => (fitting / TILE_COLUMNS * TILE_COLUMNS).max(TILE_COLUMNS / 2),
        };
        // In a deep product, that many rows would put off the next pause.
        let fewest = (share / columns * 3 / 2).clamp(2 * TILE_ROWS, FEWEST_ROWS);
        let bands = (height / (share / columns).max(fewest)).max(1);
        let chunk = [height.div_ceil(bands).max(1).next_multiple_of(TILE_ROWS), columns];
        // Rounding can double the chunks along each axis.
        Self { size, chunk, most_chunks: 4 * pieces }
    }

    /// Into how many pieces that much work should be cut.
    pub fn pieces(work: usize) -> usize {
        (work / CHUNK_WORK).clamp(1, MOST_CHUNKS)
    }

    /// The number of chunks.
    pub fn count(&self) -> usize {
        (self.bands() * self.size[1].div_ceil(self.chunk[1])).max(1)
    }

    pub(crate) fn most_chunks(&self) -> usize {
        self.most_chunks.max(self.count())
    }

    /// The rows and columns of a chunk. Those that share columns, and so weights, follow each other.
    pub(crate) fn chunk(&self, number: usize) -> [Range<usize>; 2] {
        let places = [number % self.bands(), number / self.bands()];
        [0, 1].map(|axis| {
            let start = places[axis] * self.chunk[axis];
            start..self.size[axis].min(start + self.chunk[axis])
        })
    }

    fn bands(&self) -> usize {
        self.size[0].div_ceil(self.chunk[0]).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_cover_each_element_once() {
        for size @ [height, width] in [[1, 1000], [49, 512], [3136, 64], [97, 33], [5, 1]] {
            for depth in [0, 9, 576, 4608, 1 << 30] {
                let work = height * width * depth;
                for partition in [Partition::of_gemm(size, depth), Partition::of_rows(size, work)] {
                    let mut visits = vec![0; height * width];
                    for [rows, columns] in
                        (0..partition.count()).map(|number| partition.chunk(number))
                    {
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
