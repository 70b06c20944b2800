//! Copying a tensor with more or less at the ends of its axes.

use std::ops::Range;

use nervure_exec::Io;
use nervure_graph::{Lowering, Sizes, View};
use nervure_kernels::copy;
use nervure_kernels::walk::Walk;
use nervure_tensor::{Result, Tensor, ensure, error};

use super::layout::Order;
use crate::rules::PerAxis;

/// The most pieces that a result may be copied in. Only padding many times an axis's size nears it.
const MOST_PIECES: usize = 1 << 14;

/// What goes into the padding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

/// The size of an axis once it is padded.
pub fn padded(size: usize, amounts: [i64; 2]) -> Result<usize> {
    usize::try_from(size as i64 + amounts[0] + amounts[1])
        .map_err(|_| error!(InvalidModel, "{amounts:?} crops more than {size}"))
}

/// The positions of an axis that cropping leaves, and where the result starts relative to those.
fn cropped(size: usize, [before, after]: [i64; 2]) -> (Range<usize>, i64) {
    let first = (-before).clamp(0, size as i64);
    let end = (size as i64 + after.min(0)).max(first);
    (first as usize..end as usize, -before - first)
}

/// A scalar zero of a view's type.
pub fn zero(lowering: &mut Lowering<'_>, like: &View) -> Result<View> {
    lowering.constant(Tensor::zeros(like.dtype(), &[])?)
}

/// Pads with the one element of `fill`.
pub fn pad_with(
    lowering: &mut Lowering<'_>,
    input: &View,
    amounts: &[[i64; 2]],
    fill: &View,
) -> Result<View> {
    pad(lowering, Mode::Constant, input, amounts, fill)
}

/// Copies a view into one of `shape`, which is otherwise `fill`. A run says where it starts along
/// each axis.
pub fn moved(
    lowering: &mut Lowering<'_>,
    input: &View,
    (shape, fill): (&[usize], &View),
    start: impl Fn(&Io<'_>, usize) -> Result<i64> + Send + Sync + 'static,
) -> Result<View> {
    let order = Order::of(input);
    let source = lowering.dense(&order.apply(input))?;
    let result = lowering.buffer(input.dtype(), &order.sizes(shape))?;
    let gain =
        |axis: usize| (order.position(axis), shape[axis] as i64 - input.shape()[axis] as i64);
    let (gains, sizes) = (Vec::from_iter((0..shape.len()).map(gain)), Sizes::from(source.shape()));
    lowering.step("move", 4 * result.elements(), [&source, fill], [&result], move |io| {
        let mut amounts = PerAxis::from_elem([0; 2], sizes.len());
        for (axis, &(position, gain)) in gains.iter().enumerate() {
            amounts[position] = start(io, axis).map(|start| [start, gain - start])?;
        }
        Mode::Constant.copy((&sizes, io.input(0)), &amounts, io.input(1), io.output(0))
    });
    Ok(order.undo(&result))
}

/// Along one axis, `len` positions of the result. They read the input from one position on with a
/// step, or else the fill.
#[derive(Clone, Copy)]
struct Run {
    len: usize,
    source: Option<(usize, isize)>,
}

impl Mode {
    /// The runs that give positions `start..end` of an axis of `size`, which may lie outside it.
    fn runs(self, size: i64, mut start: i64, end: i64) -> Result<impl Iterator<Item = Run>> {
        let has_source = size > 0 || self == Self::Constant || start >= end;
        ensure!(has_source, InvalidModel, "it can't extend an empty axis");
        Ok(std::iter::from_fn(move || {
            (start < end).then_some(())?;
            let (to_the_start, period) =
                (if start < 0 { -start } else { end - start }, 2 * size - 2);
            let (len, source) = match self {
                _ if (0..size).contains(&start) => (size - start, Some((start, 1))),
                Self::Constant => (to_the_start, None),
                Self::Wrap if size > 1 => {
                    let at = start.rem_euclid(size);
                    (size - at, Some((at, 1)))
                }
                Self::Reflect if size > 1 => match start.rem_euclid(period) {
                    at if at < size - 1 => (size - at, Some((at, 1))),
                    at => (period - at, Some((period - at, -1))),
                },
                _ => (to_the_start, Some((start.clamp(0, size - 1), 0))),
            };
            let len = len.min(end - start);
            start += len;
            Some(Run { len: len as usize, source: source.map(|(at, by)| (at as usize, by)) })
        }))
    }

    /// Pads a dense tensor into one that isn't empty, an axis at a time.
    pub fn copy(
        self,
        (sizes, source): (&[usize], &[u8]),
        amounts: &[[i64; 2]],
        fill: &[u8],
        mut target: &mut [u8],
    ) -> Result<()> {
        let is_plain = |amounts: &[[i64; 2]]| amounts.iter().all(|own| *own == [0; 2]);
        if is_plain(amounts) {
            target.copy_from_slice(source);
            return Ok(());
        }
        let (len, (kept, start)) = (padded(sizes[0], amounts[0])?, cropped(sizes[0], amounts[0]));
        let (from, to) = (source.len() / sizes[0].max(1), target.len() / len);
        for run in self.runs(kept.len() as i64, start, start + len as i64)? {
            let part = target.split_off_mut(..run.len * to).expect("the runs cover it");
            match run.source.map(|(first, step)| (kept.start + first, step)) {
                None => copy::fill(fill, part),
                Some((first, 1)) if is_plain(&amounts[1..]) => {
                    part.copy_from_slice(&source[first * from..][..part.len()]);
                }
                Some((first, step)) => {
                    for (i, part) in (0..).zip(part.chunks_exact_mut(to)) {
                        let slice = &source[first.wrapping_add_signed(i * step) * from..][..from];
                        self.copy((&sizes[1..], slice), &amounts[1..], fill, part)?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// Copies the input and its padding in pieces, as one step that keeps the input's layout.
pub fn pad(
    lowering: &mut Lowering<'_>,
    mode: Mode,
    input: &View,
    amounts: &[[i64; 2]],
    fill: &View,
) -> Result<View> {
    let (mut kept, mut starts, mut shape) = (input.clone(), Vec::new(), Sizes::new());
    for (axis, (&size, &amounts)) in input.shape().iter().zip(amounts).enumerate() {
        let (positions, start) = cropped(size, amounts);
        kept = kept.sliced(axis, positions.start, positions.len(), 1);
        starts.push(start);
        shape.push(padded(size, amounts)?);
    }
    if kept.shape() == &shape[..] && starts.iter().all(|&start| start == 0) {
        return Ok(kept);
    }

    let (order, fill) = (Order::of(input), lowering.reshape(fill, &[])?);
    let whole = lowering.buffer(input.dtype(), &order.sizes(&shape))?;
    let result = order.undo(&whole);
    if whole.elements() == 0 {
        return Ok(result);
    }
    // Each piece is a view and its offset in the result. One that is all fill needs no more cutting.
    let (mut pieces, mut filled) = (vec![(kept.clone(), 0)], Vec::new());
    for (axis, start) in starts.into_iter().enumerate() {
        let runs = mode.runs(kept.shape()[axis] as i64, start, start + shape[axis] as i64)?;
        let runs = Vec::from_iter(runs.take(MOST_PIECES + 1));
        let count = pieces.len().max(1) * runs.len();
        ensure!(count <= MOST_PIECES, Limit, "its padding has more than {MOST_PIECES} pieces");
        for (piece, mut offset) in std::mem::take(&mut pieces) {
            for &Run { len, source } in &runs {
                if let Some((first, step)) = source {
                    pieces.push((piece.sliced(axis, first, len, step), offset));
                } else {
                    let sizes = [&piece.shape()[..axis], &[len], &shape[axis + 1..]].concat();
                    filled.push((fill.broadcast(&sizes), offset));
                }
                offset += len * result.strides()[axis] as usize;
            }
        }
    }

    pieces.append(&mut filled);
    let size = whole.dtype().size();
    let place = |(piece, offset): &(View, usize)| {
        let piece = order.apply(piece);
        (Walk::new(piece.shape(), [piece.strides(), whole.strides()]).in_any_order(), offset * size)
    };
    let places: Vec<_> = pieces.iter().map(place).collect();
    let sources = pieces.iter().map(|(piece, _)| piece);
    lowering.step("pad", 4 * whole.elements(), sources, [&whole], move |io| {
        let target = io.output(0);
        for (position, (walk, offset)) in places.iter().enumerate() {
            copy::strided(walk, size, io.input(position), &mut target[*offset..]);
        }
        Ok(())
    });
    Ok(result)
}
