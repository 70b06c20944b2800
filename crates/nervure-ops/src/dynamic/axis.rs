//! Moving slices along one axis, without allocating.

use std::ops::Range;

use nervure_tensor::{Result, Shape, TensorView};

/// A dense tensor as `[blocks, len, bytes]`.
#[derive(Clone, Copy)]
pub struct Along {
    /// The product of the earlier axes.
    pub blocks: usize,
    /// The size of the axis.
    pub len: usize,
    /// The size in bytes of the slice at one position.
    pub bytes: usize,
}

impl Along {
    /// Describes a shape, whose elements have `size` bytes, along one of its axes.
    pub fn new(shape: &[usize], size: usize, axis: usize) -> Self {
        let bytes = size * shape[axis + 1..].iter().product::<usize>();
        // With nothing to copy, there is no reason to visit the blocks.
        let blocks = if bytes * shape[axis] == 0 { 0 } else { shape[..axis].iter().product() };
        Self { blocks, len: shape[axis], bytes }
    }

    /// A tensor along one of its axes.
    pub fn of(tensor: &TensorView<'_>, axis: usize) -> Self {
        Self::new(tensor.shape(), tensor.dtype().size(), axis)
    }

    /// The byte range of some positions in each block.
    pub fn spans(self, positions: Range<usize>) -> impl Iterator<Item = Range<usize>> + Clone {
        let at = move |block, position| (block * self.len + position) * self.bytes;
        (0..self.blocks).map(move |block| at(block, positions.start)..at(block, positions.end))
    }

    /// Copies some positions of `whole` to the dense tensor `part`.
    pub fn read(self, whole: &[u8], positions: Range<usize>, mut part: &mut [u8]) {
        for span in self.spans(positions) {
            part.split_off_mut(..span.len()).expect("it fits").copy_from_slice(&whole[span]);
        }
    }

    /// Copies a tensor into some positions of `whole`.
    pub fn write(self, whole: &mut [u8], positions: Range<usize>, mut part: &[u8]) {
        for span in self.spans(positions) {
            let len = span.len();
            whole[span].copy_from_slice(part.split_off(..len).expect("it fits"));
        }
    }

    /// Copies the listed positions of `whole` to the dense tensor `part`.
    pub fn gather(
        self,
        whole: &[u8],
        positions: impl Iterator<Item = usize> + Clone,
        part: &mut [u8],
    ) {
        let starts = (0..self.blocks)
            .flat_map(|block| positions.clone().map(move |position| block * self.len + position));
        for (target, start) in part.chunks_exact_mut(self.bytes.max(1)).zip(starts) {
            target.copy_from_slice(&whole[start * self.bytes..][..self.bytes]);
        }
    }

    /// `shape` with the `axes` replaced by one of `size`, or by none.
    pub fn spliced(shape: &[usize], axes: Range<usize>, size: Option<usize>) -> Result<Shape> {
        let before = shape[..axes.start].iter().copied();
        let after = shape[axes.end..].iter().copied();
        Shape::collect(before.chain(size).chain(after).map(Ok))
    }
}
