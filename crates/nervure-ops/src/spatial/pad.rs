//! The operator that pads and crops.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, Dim, Evaluator, Lowering, Node, Operands, Operator, Results, Role, RowAxis, Types,
};
use nervure_kernels::cast;
use nervure_tensor::{Result, Shape, ensure, error};

use super::padding::{Mode, pad, padded, zero};
use super::window::take_choice;
use crate::rules::{self, PerAxis};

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
        by_axis(rank, &axes, pads.into_iter()).map(|amounts| Some(amounts.into_vec()))
    }

    fn evaluate(self, operands: &Operands<'_>, results: &mut Results<'_>) -> Result<()> {
        let input = operands.tensor(0)?;
        let (dtype, sizes, rank) = (input.dtype(), input.shape(), input.shape().len());
        let axes = match operands.integers(3)? {
            Some(axes) => rules::distinct_axes(axes, rank)?,
            None => (0..rank).collect(),
        };
        let amounts = by_axis(rank, &axes, operands.list(1)?)?;
        let shape =
            Shape::collect(sizes.iter().zip(&amounts).map(|(&size, &own)| padded(size, own)))?;
        let mut room = [0u64; 2];
        let fill = &mut bytemuck::cast_slice_mut(&mut room)[..dtype.size()];
        if let Some(given) = operands.optional(2).filter(|own| !own.as_bytes().is_empty()) {
            let misfit = || error!(InvalidInput, "it can't pad {dtype} with {given:?}");
            match (given.as_bytes().len() == given.dtype().size(), given.dtype()) {
                (false, _) => return Err(misfit()),
                (_, own) if own == dtype => fill.copy_from_slice(given.as_bytes()),
                (_, own) => cast::converter(own, dtype).ok_or_else(misfit)?(given.as_bytes(), fill),
            }
        }
        let target = results.shaped(0, dtype, &shape)?;
        if target.is_empty() {
            return Ok(());
        }
        self.0.copy((sizes, input.as_bytes()), &amounts, fill, target)
    }
}

/// From the starts of some axes and then their ends, to both ends of every axis.
fn by_axis(
    rank: usize,
    axes: &[usize],
    pads: impl ExactSizeIterator<Item = i64>,
) -> Result<PerAxis<[i64; 2]>> {
    let (given, needed, most) = (pads.len(), 2 * axes.len(), Shape::MAX_ELEMENTS as u64);
    ensure!(given == needed, InvalidModel, "it has {given} pads, but needs {needed}");
    let mut amounts = PerAxis::from_elem([0; 2], rank);
    for (i, pad) in pads.enumerate() {
        let fits = pad.unsigned_abs() <= most;
        ensure!(fits, Limit, "padding of {pad} is past the limit of {most} elements");
        amounts[axes[i % axes.len()]][i / axes.len()] = pad;
    }
    Ok(amounts)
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
            let size = dim.known().map(|size| padded(size, amounts)).transpose()?;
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

    fn evaluator(&self, _: &Node<'_>) -> Option<Evaluator> {
        let own = *self;
        Some(Box::new(move |operands, results, _| own.evaluate(operands, results)))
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
