//! Row-major traversal of strided operands.

use nervure_tensor::Span;
use std::ops::Range;

use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Axis<const N: usize> {
    pub size: usize,
    pub strides: [isize; N],
}

impl<const N: usize> Axis<N> {
    /// An axis that has one position.
    pub const UNIT: Self = Self { size: 1, strides: [0; N] };
}

/// A box of elements in each of `N` operands.
#[derive(Clone, Copy)]
pub(crate) struct Extent<'a, const N: usize> {
    pub run: Axis<N>,
    /// Innermost first.
    pub outer: &'a [Axis<N>],
    pub starts: [usize; N],
}

/// A traversal of `N` operands of one shape. Axes are merged where the strides allow. A *run* is a
/// pass along the innermost axis, and a *sheet* is the runs along the next axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Walk<const N: usize> {
    run: Axis<N>,
    /// Innermost first.
    outer: SmallVec<[Axis<N>; 5]>,
    origins: [usize; N],
    elements: usize,
}

impl<const N: usize> Walk<N> {
    /// Plans a walk. Each operand's slice is its [`Span`].
    pub fn new(shape: &[usize], operands: [&[isize]; N]) -> Self {
        let mut axes = SmallVec::<[Axis<N>; 6]>::new();
        for (axis, &size) in shape.iter().enumerate().rev().filter(|(_, size)| **size > 1) {
            let strides = operands.map(|strides| strides[axis]);
            match axes.last_mut() {
                Some(inner) if inner.strides.map(|s| s * inner.size as isize) == strides => {
                    inner.size *= size;
                }
                _ => axes.push(Axis { size, strides }),
            }
        }
        Self {
            run: if axes.is_empty() { Axis { size: 1, strides: [1; N] } } else { axes.remove(0) },
            outer: SmallVec::from_slice(&axes),
            origins: operands.map(|strides| Span::of(shape, strides).origin),
            elements: shape.iter().product(),
        }
    }

    /// Its elements as a box, unless there are none.
    #[inline(always)]
    pub(crate) fn extent(&self) -> Option<Extent<'_, N>> {
        let extent = Extent { run: self.run, outer: &self.outer, starts: self.origins };
        (self.elements > 0).then_some(extent)
    }

    /// The number of elements in a run.
    #[inline(always)]
    pub fn run_len(&self) -> usize {
        self.run.size
    }

    /// Each operand's stride within a run.
    #[inline(always)]
    pub fn run_strides(&self) -> [isize; N] {
        self.run.strides
    }

    /// The second innermost axis, along which the runs of a sheet lie.
    #[inline(always)]
    pub(crate) fn sheet(&self) -> Axis<N> {
        self.outer.first().copied().unwrap_or(Axis::UNIT)
    }

    /// Whether one run covers everything.
    pub fn is_one_run(&self) -> bool {
        self.outer.is_empty()
    }

    /// Where each run starts in each operand.
    #[inline(always)]
    pub fn runs(&self) -> impl Iterator<Item = [usize; N]> {
        self.runs_from(0).take(self.run_count())
    }

    #[inline(always)]
    fn run_count(&self) -> usize {
        if self.elements == 0 { 0 } else { self.outer.iter().map(|axis| axis.size).product() }
    }

    /// The runs that touch a range of offsets in the last operand, whose offsets must only
    /// increase. Each item is where the run starts, and which of its elements lie in the range.
    #[inline]
    pub(crate) fn runs_within(
        &self,
        offsets: Range<usize>,
    ) -> impl Iterator<Item = ([usize; N], Range<usize>)> {
        let (len, step) = (self.run.size, self.run.strides[N - 1] as usize);
        let before = move |start: usize, offset: usize| match offset.saturating_sub(start) {
            0 => 0,
            distance if distance > (len - 1) * step => len,
            distance => distance.div_ceil(step),
        };
        let (mut first, mut last) = (0, if offsets.start == 0 { 0 } else { self.run_count() });
        while first < last {
            let middle = first.midpoint(last);
            let start = self.runs_from(middle).starts[N - 1];
            if before(start, offsets.start) == len { first = middle + 1 } else { last = middle }
        }
        let runs = self.runs_from(first).take(self.run_count() - first);
        runs.take_while(move |starts| starts[N - 1] < offsets.end).map(move |starts| {
            (starts, before(starts[N - 1], offsets.start)..before(starts[N - 1], offsets.end))
        })
    }

    /// Where each element lies in each operand.
    #[inline]
    pub fn offsets(&self) -> impl Iterator<Item = [usize; N]> {
        self.offsets_from(0).take(self.elements)
    }

    /// As [`Self::offsets`] from the element numbered `first`, but starting over instead of ending.
    #[inline]
    pub fn offsets_from(&self, first: usize) -> impl Iterator<Item = [usize; N]> {
        let Axis { size, strides } = self.run;
        let run = move |starts| (0..size).map(move |i| advance(starts, strides, i as isize));
        self.runs_from(first / size).flat_map(run).skip(first % size)
    }

    /// As [`Self::runs`] from the run numbered `first`, but starting over instead of ending.
    #[inline(always)]
    pub(crate) fn runs_from(&self, first: usize) -> Runs<'_, N> {
        let axis = self.sheet();
        let (sheet, index) =
            if first == 0 { (0, 0) } else { (first / axis.size, first % axis.size) };
        let starts = advance(self.sheet_starts(sheet), axis.strides, index as isize);
        Runs { walk: self, axis, sheet, index, starts }
    }

    /// Where a sheet starts in each operand.
    #[inline(always)]
    fn sheet_starts(&self, mut sheet: usize) -> [usize; N] {
        let mut starts = self.origins;
        for axis in self.outer.iter().skip(1) {
            let index;
            (sheet, index) =
                if sheet < axis.size { (0, sheet) } else { (sheet / axis.size, sheet % axis.size) };
            starts = advance(starts, axis.strides, index as isize);
        }
        starts
    }
}

/// An endless iterator over runs. It counts along one axis only, so that its state stays in
/// registers.
pub(crate) struct Runs<'a, const N: usize> {
    walk: &'a Walk<N>,
    axis: Axis<N>,
    sheet: usize,
    index: usize,
    starts: [usize; N],
}

impl<const N: usize> Iterator for Runs<'_, N> {
    type Item = [usize; N];

    #[inline(always)]
    fn next(&mut self) -> Option<[usize; N]> {
        if self.index == self.axis.size {
            (self.sheet, self.index) = (self.sheet + 1, 0);
            self.starts = self.walk.sheet_starts(self.sheet);
        }
        let starts = self.starts;
        (self.index, self.starts) = (self.index + 1, advance(starts, self.axis.strides, 1));
        Some(starts)
    }
}

#[inline(always)]
pub(crate) fn advance<const N: usize>(
    mut offsets: [usize; N],
    strides: [isize; N],
    by: isize,
) -> [usize; N] {
    for (offset, stride) in offsets.iter_mut().zip(strides) {
        *offset = offset.wrapping_add_signed(stride * by);
    }
    offsets
}
