//! Padding and cropping the ends of axes.

use std::ops::Range;

use nervure_exec::{Geometry, Needs, Shapes, Size, SizeList};
use nervure_graph::{Lowering, View, Work};
use nervure_kernels::copy;
use nervure_kernels::walk::Walk;
use nervure_tensor::{Result, Span, Tensor, ensure};

use super::LoweringExt;
use super::layout::Order;
use crate::rules::PerAxis;

/// The most pieces that a result may be copied in. Only padding that is many times longer than its
/// axis comes near this.
const MAX_PIECES: usize = 1 << 14;

/// What goes into the padding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

/// The size of an axis once it is padded.
pub fn padded(size: &Size, amounts: &[Size; 2]) -> Result<Size> {
    let result = size + &amounts[0] + &amounts[1];
    ensure!(result.must_reach(0), InvalidModel, "{amounts:?} crops more than {size}");
    Ok(result)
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
    amounts: &[[Size; 2]],
    fill: &View,
) -> Result<View> {
    pad(lowering, Mode::Constant, input, amounts, fill)
}

/// `len` consecutive positions along one axis of the result. Without a source, they are filled.
#[derive(Clone, Copy)]
struct Run {
    len: usize,
    source: Option<Source>,
}

#[derive(Clone, Copy)]
struct Source {
    first: usize,
    step: isize,
}

impl Mode {
    /// The runs that give positions `start..end` of an axis of `size`, which may lie outside it.
    fn runs(self, size: i64, mut start: i64, end: i64) -> Result<impl Iterator<Item = Run>> {
        let has_source = size > 0 || self == Self::Constant || start >= end;
        ensure!(has_source, InvalidInput, "it can't extend an empty axis");
        Ok(std::iter::from_fn(move || {
            (start < end).then_some(())?;
            let to_the_start = if start < 0 { -start } else { end - start };
            let period = 2 * size - 2;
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
            Some(Run {
                len: len as usize,
                source: source.map(|(at, step)| Source { first: at as usize, step }),
            })
        }))
    }
}

/// A box of the result, and where it is read from.
struct Piece {
    walk: Walk<2>,
    /// Which of the step's inputs it reads: 0 for the tensor, or 1 for the fill value.
    source: usize,
    /// The offsets at which it starts in that input and in the result.
    starts: [usize; 2],
}

/// Cuts a result into pieces, an axis at a time.
struct Cutter<'a> {
    mode: Mode,
    input: &'a Geometry,
    result: &'a Geometry,
    amounts: &'a [[i64; 2]],
    pieces: Vec<Piece>,
}

impl Cutter<'_> {
    /// Cuts a part of the input that has been cut along the axes before `axis`, and lies at `starts`.
    fn cut(&mut self, mut part: Geometry, axis: usize, [from, mut to]: [usize; 2]) -> Result<()> {
        let (input, result) = (self.input, self.result);
        if axis == part.shape.len() {
            return self.add(&part, 0, [from - Span::of(&part.shape, &part.strides).origin, to]);
        }
        let (kept, start) = cropped(input.shape[axis], self.amounts[axis]);
        let stride = input.strides[axis];
        for Run { len, source } in
            self.mode.runs(kept.len() as i64, start, start + result.shape[axis] as i64)?
        {
            part.shape[axis] = len;
            if let Some(Source { first, step }) = source {
                part.strides[axis] = stride * step;
                let from = from.wrapping_add_signed((kept.start + first) as isize * stride);
                self.cut(part.clone(), axis + 1, [from, to])?;
            } else {
                let mut filled = part.clone();
                filled.shape[axis + 1..].copy_from_slice(&result.shape[axis + 1..]);
                filled.strides.fill(0);
                self.add(&filled, 1, [0, to])?;
            }
            to += len * result.strides[axis] as usize;
        }
        Ok(())
    }

    fn add(&mut self, part: &Geometry, source: usize, starts: [usize; 2]) -> Result<()> {
        ensure!(
            self.pieces.len() < MAX_PIECES,
            Limit,
            "its padding has more than {MAX_PIECES} pieces"
        );
        let walk = Walk::new(&part.shape, [&part.strides, &self.result.strides]);
        self.pieces.push(Piece { walk, source, starts });
        Ok(())
    }
}

/// Copies the input and its padding in pieces, as one step that keeps the input's layout.
pub fn pad(
    lowering: &mut Lowering<'_>,
    mode: Mode,
    input: &View,
    amounts: &[[Size; 2]],
    fill: &View,
) -> Result<View> {
    let shape = input.dims().iter().zip(amounts).map(|(size, pair)| padded(size, pair));
    let shape = shape.collect::<Result<SizeList>>()?;
    if amounts.as_flattened().iter().all(|amount| amount.bounds()[1] <= 0) {
        return Ok((0..shape.len()).fold(input.clone(), |view, axis| {
            view.cut(axis, &amounts[axis][0] * -1, &shape[axis], 1)
        }));
    }
    let (order, fill, size) =
        (Order::of(input), lowering.reshape(fill, &[])?, input.dtype().size());
    let whole = lowering.buffer(input.dtype(), &order.sizes(&shape))?;
    let ends = [0, 1]
        .map(|end| order.sizes(&SizeList::from_iter(amounts.iter().map(|pair| pair[end].clone()))));
    // An axis is cut in three, unless its padding is longer than it is.
    let usual = 3usize.pow(amounts.iter().filter(|pair| **pair != [Size::ZERO; 2]).count() as u32);
    let resize = move |shapes: &Shapes<'_>, pieces: Option<Vec<Piece>>| {
        let (input, result, mut pieces) =
            (&shapes.input(0), &shapes.output(0), pieces.unwrap_or_default());
        let rank = input.shape.len();
        let ends = |axis| [shapes.size(axis), shapes.size(rank + axis)];
        let amounts = &PerAxis::from_iter((0..rank).map(ends));
        pieces.clear();
        pieces.reserve(usual);
        let mut cutter = Cutter { mode, input, result, amounts, pieces };
        cutter.cut(input.clone(), 0, [Span::of(&input.shape, &input.strides).origin, 0])?;
        Ok((cutter.pieces, Needs::whole(Work::PerElement(4))))
    };
    let (inputs, outputs, isa) = ([&order.apply(input), &fill], [&whole], lowering.isa());
    lowering.open_step("pad", inputs, outputs, &ends.concat(), resize, move |pieces, io| {
        let target = io.output(0);
        for Piece { walk, source, starts: [from, to] } in pieces {
            let source = &io.input(*source)[from * size..];
            copy::strided(isa, walk, size, source, &mut target[to * size..]);
        }
        Ok(())
    });
    Ok(order.undo(&whole))
}
