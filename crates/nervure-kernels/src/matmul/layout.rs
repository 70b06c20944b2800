//! The layouts in which a GEMM can read its right-hand matrix.

use crate::pack::PANEL;
use crate::simd::{Convert, Hardware, Lanes, load};

/// A layout in which `B` can be read a panel at a time.
#[derive(Clone, Copy, Debug)]
pub enum Layout {
    /// As [`crate::pack`] leaves it.
    Packed,
    /// The packed layout with 16-bit elements, two in the place of each `f32`.
    PackedHalves(Half),
    /// Row-major with this distance between rows. The columns must fill whole panels.
    Rows(usize),
    /// Column-major, as the keys in a cache are. A few panels at a time are packed on the stack, so K
    /// must [suit that](Self::suits_columns).
    Columns {
        /// The distance between columns.
        stride: usize,
        /// What each element is multiplied by as it is read.
        factor: f32,
    },
}

/// A 16-bit float type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Half {
    F16,
    Bf16,
}

impl Half {
    /// Widens a line of this type.
    #[inline(always)]
    pub(crate) fn load<S: Convert>(self, simd: S, line: &[u16; PANEL]) -> Lanes<S> {
        match self {
            Self::F16 => simd.load_halves(line),
            Self::Bf16 => simd.load_brain_floats(line),
        }
    }
}

impl Layout {
    /// The elements of a column-major matrix that are packed at a time.
    pub(super) const STAGED_LEN: usize = 4096;

    /// Whether a matrix with this K can be read as [`Self::Columns`].
    pub fn suits_columns(k: usize) -> bool {
        k.is_multiple_of(4) && (1..=Self::STAGED_LEN / PANEL).contains(&k)
    }

    /// The distance between panels, and between the lines of one, in units of `f32`.
    pub fn strides(self, k: usize) -> [usize; 2] {
        match self {
            Self::Rows(stride) => [PANEL, stride],
            Self::Columns { stride, .. } => [PANEL * stride, 1],
            _ => [k * self.line_len(), self.line_len()],
        }
    }

    /// The size of one line of a panel, in units of `f32`.
    pub fn line_len(self) -> usize {
        if self.half().is_some() { PANEL / 2 } else { PANEL }
    }

    /// The type of its elements, unless that is `f32`.
    pub(crate) fn half(self) -> Option<Half> {
        if let Self::PackedHalves(half) = self { Some(half) } else { None }
    }
}

/// Loads the line at the start of a slice, whose elements have 16 bits if there is a `half`.
#[inline(always)]
pub(crate) fn load_line<S: Hardware>(simd: S, half: Option<Half>, line: &[f32]) -> Lanes<S> {
    match half {
        Some(half) => half.load(simd, &bytemuck::cast_slice(&line[..PANEL / 2]).as_chunks().0[0]),
        None => load(simd, &line[..PANEL]),
    }
}
