//! Padding and cropping.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Dim, Lowering, Node, Operator, Role, RowAxis, Sizes, Types, View};
use nervure_kernels::copy;
use nervure_kernels::walk::Walk;
use nervure_tensor::{Result, Shape, Tensor, ensure, error};

use super::layout::Order;
use super::window::take_choice;
use crate::rules;

/// The most pieces that a result may be copied in. Only padding many times an axis's size nears it.
const MOST_PIECES: usize = 1 << 14;

/// What goes into the padding.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

/// Adds to both ends of some axes, or crops them by a negative amount, which is done first.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Pad(Mode);

impl Pad {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        use Mode::*;
        let modes = [("constant", Constant), ("reflect", Reflect), ("edge", Edge), ("wrap", Wrap)];
        take_choice(attributes, "mode", &modes).map(Self)
    }

    /// What each axis gains, if it is known to be zeros.
    pub fn zeros(self, node: &Node<'_>) -> Option<Vec<[i64; 2]>> {
        let is_zero = !node.has_input(2) || node.value(2)?.as_bytes().iter().all(|&byte| byte == 0);
        let amounts = Self::amounts(node).ok()??;
        (self.0 == Mode::Constant && is_zero && amounts.as_flattened().iter().all(|&own| own >= 0))
            .then_some(amounts)
    }

    /// What each axis gains at its start and at its end, if that is known.
    fn amounts(node: &Node<'_>) -> Result<Option<Vec<[i64; 2]>>> {
        let rank = node.input(0)?.rank();
        rules::list_len(node, 1)?;
        let axes = match node.has_input(3) {
            true => rules::known_axes(node, 3)?.map(|axes| rules::axes(&axes, rank)).transpose()?,
            false => Some((0..rank).collect()),
        };
        let (Some(axes), Some(pads)) = (axes, node.ints(1)) else { return Ok(None) };
        let (given, needed) = (pads.len(), 2 * axes.len());
        ensure!(given == needed, InvalidModel, "it has {given} pads, but needs {needed}");
        let mut amounts = vec![[0; 2]; rank];
        for (i, &axis) in axes.iter().enumerate() {
            amounts[axis] = [pads[i], pads[axes.len() + i]];
        }
        Ok(Some(amounts))
    }
}

impl Operator for Pad {
    fn name(&self) -> &str {
        "Pad"
    }

    fn role(&self, position: usize) -> Role {
        if matches!(position, 1 | 3) { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let mut result = node.input(0)?.clone();
        if let Some(fill) = node.optional(2) {
            ensure!(
                fill.elements().is_none_or(|len| len <= 1),
                InvalidModel,
                "it can't pad with {fill}"
            );
            // An older form has an `f32` for any type of float.
            if !(fill.dtype.is_float() && result.dtype.is_float()) {
                rules::same_dtype([fill, &result])?;
            }
        }
        let Some(amounts) = Self::amounts(node)? else {
            result.dims.fill(Dim::Unknown);
            return Ok(result.into());
        };
        for (dim, amounts) in result.dims.iter_mut().zip(amounts).filter(|(_, own)| *own != [0; 2])
        {
            let most = Shape::MAX_ELEMENTS as u64;
            let fits = amounts.iter().all(|amount| amount.unsigned_abs() <= most);
            ensure!(fits, Limit, "padding of {amounts:?} is past the limit of {most} elements");
            let padded = |size| usize::try_from(size as i64 + amounts[0] + amounts[1]);
            let size = dim.known().map(padded).transpose();
            let size =
                size.map_err(|_| error!(InvalidModel, "{amounts:?} crops more than {dim}"))?;
            *dim = size.map_or(Dim::Unknown, Dim::Known);
        }
        Ok(result.into())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        (position == 0 && Self::amounts(node).ok()??[rows.axis] == [0; 2]).then_some(rows)
    }

    fn is_identity(&self, node: &Node<'_>) -> bool {
        matches!(Self::amounts(node), Ok(Some(amounts)) if amounts.iter().all(|own| *own == [0; 2]))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let amounts = Self::amounts(&lowering.node())?;
        let amounts = amounts.ok_or_else(|| error!(InvalidModel, "its pads aren't known"))?;
        let (input, fill) = (lowering.input(0)?, lowering.optional(2)?);
        let fill = match fill.filter(|fill| fill.elements() == 1) {
            Some(fill) => crate::cast::convert(lowering, &fill, input.dtype())?,
            None => zero(lowering, &input)?,
        };
        let result = pad(lowering, self.0, &input, &amounts, &fill)?;
        lowering.set_output(0, result)
    }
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

/// Along one axis, `len` positions of the result. They read the input from one position on with a
/// step, or else the fill.
#[derive(Clone, Copy)]
struct Run {
    len: usize,
    source: Option<(usize, isize)>,
}

impl Mode {
    /// The runs that give positions `start..end` of an axis of `size`, which may lie outside it.
    fn runs(self, size: i64, mut start: i64, end: i64) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        while start < end {
            ensure!(
                size > 0 || self == Self::Constant,
                InvalidModel,
                "it can't extend an empty axis"
            );
            ensure!(runs.len() < MOST_PIECES, Limit, "it repeats an axis over {MOST_PIECES} times");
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
            runs.push(Run { len: len as usize, source: source.map(|(at, by)| (at as usize, by)) });
            start += len;
        }
        Ok(runs)
    }
}

/// Copies the input and its padding in pieces, as one step that keeps the input's layout.
fn pad(
    lowering: &mut Lowering<'_>,
    mode: Mode,
    input: &View,
    amounts: &[[i64; 2]],
    fill: &View,
) -> Result<View> {
    let padded = |(&size, [before, after]): (&usize, &[i64; 2])| size as i64 + before + after;
    let shape: Sizes =
        input.shape().iter().zip(amounts).map(|axis| padded(axis) as usize).collect();
    let (mut kept, mut starts) = (input.clone(), Vec::new());
    for (axis, (&size, &[before, after])) in input.shape().iter().zip(amounts).enumerate() {
        let first = (-before).clamp(0, size as i64);
        let end = (size as i64 + after.min(0)).max(first);
        kept = kept.sliced(axis, first as usize, (end - first) as usize, 1);
        starts.push(-before - first);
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
        let count = pieces.len() * runs.len();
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

/// Brings some axes to the sizes that its second input lists, by cropping or by padding with zeros,
/// evenly at both ends.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct CenterCropPad {
    axes: Option<Vec<i64>>,
}

impl CenterCropPad {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { axes: attributes.take("axes")? })
    }

    fn axes(&self, node: &Node<'_>) -> Result<Vec<usize>> {
        let rank = node.input(0)?.rank();
        self.axes.as_ref().map_or_else(|| Ok((0..rank).collect()), |axes| rules::axes(axes, rank))
    }
}

impl Operator for CenterCropPad {
    fn name(&self) -> &str {
        "CenterCropPad"
    }

    fn role(&self, position: usize) -> Role {
        if position == 1 { Role::Shape } else { Role::Data }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (mut result, axes) = (node.input(0)?.clone(), self.axes(node)?);
        let Some(sizes) = rules::listed_dims(node, 1)? else { return Ok(Types::default()) };
        ensure!(
            sizes.len() == axes.len(),
            InvalidModel,
            "its shape must list {} sizes",
            axes.len()
        );
        axes.into_iter().zip(sizes).for_each(|(axis, size)| result.dims[axis] = size);
        Ok(result.into())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        let is_kept = node.optional(0)?.dims.get(rows.axis) == node.output(0)?.dims.get(rows.axis);
        (position == 0 && is_kept).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, shape) = (lowering.input(0)?, lowering.output_shape(0)?);
        let gains = shape.iter().zip(input.shape()).map(|(&new, &old)| new as i64 - old as i64);
        let amounts: Vec<_> = gains.map(|gain| [gain / 2, gain - gain / 2]).collect();
        let fill = zero(lowering, &input)?;
        let result = pad_with(lowering, &input, &amounts, &fill)?;
        lowering.set_output(0, result)
    }
}
