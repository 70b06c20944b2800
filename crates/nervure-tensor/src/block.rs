//! A part of a result, which one call of a kernel computes while other threads compute the rest.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

/// The rows and columns of a dense, row-major matrix that one call of a kernel must write.
///
/// [`Self::rows`] and [`Self::columns`] say which they are. If the step's partition cuts only
/// between rows, [`Self::into_slice`] gives the elements. Otherwise use [`Self::for_each_run`].
#[derive(Debug)]
pub struct Block<'a, T> {
    matrix: *mut T,
    size: [usize; 2],
    rows: Range<usize>,
    columns: Range<usize>,
    borrows: PhantomData<&'a mut [T]>,
}

impl<'a, T> Block<'a, T> {
    /// A block that covers all of a matrix with `width` columns.
    #[inline]
    pub fn whole(elements: &'a mut [T], width: usize) -> Self {
        let height = elements.len().checked_div(width).unwrap_or(0);
        assert_eq!(height * width, elements.len());
        // SAFETY: the slice is the whole matrix.
        unsafe { Self::from_raw(elements.as_mut_ptr(), [height, width], [0..height, 0..width]) }
    }

    /// Some rows and columns of a matrix of `size`.
    ///
    /// # Safety
    ///
    /// The matrix must be aligned and valid for `'a`. The ranges must lie in it, and nothing else may
    /// touch their elements meanwhile.
    #[inline]
    #[doc(hidden)]
    pub unsafe fn from_raw(matrix: *mut T, size: [usize; 2], ranges: [Range<usize>; 2]) -> Self {
        let [rows, columns] = ranges;
        Self { matrix, size, rows, columns, borrows: PhantomData }
    }

    /// The height and the width of the whole matrix.
    #[inline]
    pub fn size(&self) -> [usize; 2] {
        self.size
    }

    /// The rows of the matrix that the block covers.
    #[inline]
    pub fn rows(&self) -> Range<usize> {
        self.rows.clone()
    }

    /// The columns of the matrix that the block covers.
    #[inline]
    pub fn columns(&self) -> Range<usize> {
        self.columns.clone()
    }

    /// The part of the block that lies within some rows and columns of the matrix.
    #[inline]
    pub fn within(&mut self, rows: Range<usize>, columns: Range<usize>) -> Block<'_, T> {
        let (rows, columns) = (overlap(&self.rows, rows), overlap(&self.columns, columns));
        Block { rows, columns, borrows: PhantomData, ..*self }
    }

    /// Takes the matrix as a stack of matrices of `height` rows, and returns the part of the block
    /// that lies in one of them. The result's rows count from that matrix's first.
    #[inline]
    #[doc(hidden)]
    pub fn layer(&mut self, number: usize, height: usize) -> Block<'_, T> {
        let (first, width) = (number * height, self.size[1]);
        assert!(first + height <= self.size[0]);
        let rows = overlap(&(first..first + height), self.rows());
        Block {
            matrix: self.matrix.wrapping_add(first * width),
            size: [height, width],
            rows: rows.start - first..rows.end - first,
            columns: self.columns(),
            borrows: PhantomData,
        }
    }

    /// The block's elements, row by row. It panics unless the block covers every column.
    #[inline]
    pub fn into_slice(self) -> &'a mut [T] {
        let (span, width) = (self.span(), self.size[1]);
        assert_eq!(self.columns.len(), width);
        // SAFETY: whole rows are adjacent, and these are ours.
        unsafe { std::slice::from_raw_parts_mut(self.matrix.add(span.start), span.len()) }
    }

    /// The elements that it has of some columns, in one of its rows.
    #[inline]
    pub fn row(&mut self, row: usize, columns: Range<usize>) -> &mut [T] {
        let columns = overlap(&self.columns, columns);
        assert!(self.rows.contains(&row));
        // SAFETY: these are some of our columns of one of our rows.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.matrix.add(row * self.size[1] + columns.start),
                columns.len(),
            )
        }
    }

    /// Visits the elements in order: as one slice if the block covers every column, or else by row.
    #[inline]
    pub fn for_each_run(&mut self, mut visit: impl FnMut(&mut [T])) {
        if self.columns.len() == self.size[1] {
            return visit(self.within(self.rows(), self.columns()).into_slice());
        }
        for row in self.rows() {
            let start = row * self.size[1] + self.columns.start;
            // SAFETY: these are our columns of one of our rows.
            visit(unsafe {
                std::slice::from_raw_parts_mut(self.matrix.add(start), self.columns.len())
            });
        }
    }

    /// Where its rows start and end among the matrix's elements.
    #[inline]
    #[doc(hidden)]
    pub fn span(&self) -> Range<usize> {
        self.rows.start * self.size[1]..self.rows.end * self.size[1]
    }

    /// The matrix's first element. Only the block's elements may be reached from it.
    #[inline]
    #[doc(hidden)]
    pub fn matrix(&mut self) -> *mut T {
        self.matrix
    }
}

/// The intersection of two ranges. Even if that is empty, it lies within the first.
#[inline]
fn overlap(range: &Range<usize>, other: Range<usize>) -> Range<usize> {
    let start = other.start.clamp(range.start, range.end);
    start..other.end.clamp(start, range.end)
}
