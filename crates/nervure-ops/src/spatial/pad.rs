//! The operator that pads and crops.

use bevy_ecs::prelude::*;
use nervure_exec::Size;
use nervure_graph::{Attributes, Dim, Lowering, Node, Operator, Role, RowAxis, Types};
use nervure_tensor::{Result, Shape, ensure, error};

use crate::emit::padding::{Mode, pad, padded, zero};
use crate::rules::take_choice;
use crate::{emit, rules};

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
        let known = |[before, after]: [Size; 2]| Some([before.known()?, after.known()?]);
        let amounts =
            Self::amounts(node).ok()??.into_iter().map(known).collect::<Option<Vec<_>>>()?;
        (self.0 == Mode::Constant
            && is_zero
            && amounts.as_flattened().iter().all(|&amount| amount >= 0))
        .then_some(amounts)
    }

    /// What each axis gains at its start and at its end, if that is known.
    fn amounts(node: &Node<'_>) -> Result<Option<Vec<[Size; 2]>>> {
        let rank = node.input(0)?.rank();
        rules::list_len(node, 1)?;
        let axes = match node.has_input(3) {
            true => rules::known_axes(node, 3)?.map(|axes| rules::axes(&axes, rank)).transpose()?,
            false => Some((0..rank).collect()),
        };
        let (Some(axes), Some(pads)) = (axes, node.sizes(1)) else { return Ok(None) };
        let (given, needed, most) = (pads.len(), 2 * axes.len(), Shape::MAX_ELEMENTS as u64);
        ensure!(given == needed, InvalidModel, "it has {given} pads, but needs {needed}");
        let mut amounts = vec![[Size::ZERO; 2]; rank];
        for (i, pad) in pads.into_iter().enumerate() {
            ensure!(
                pad.example().unsigned_abs() <= most,
                Limit,
                "padding of {pad} is past the limit of {most} elements"
            );
            amounts[axes[i % axes.len()]][i / axes.len()] = pad;
        }
        Ok(Some(amounts))
    }
}

impl Operator for Pad {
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
        for (dim, amounts) in result.dims.iter_mut().zip(&amounts) {
            let size = dim.size().map(|size| padded(&size, amounts)).transpose()?;
            *dim = size.map_or(Dim::Unknown, Dim::from);
        }
        Ok(result.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (input == 0 && Self::amounts(node).ok()??[rows.axis] == [Size::ZERO; 2]).then_some(rows)
    }

    fn is_identity(&self, node: &Node<'_>) -> bool {
        matches!(Self::amounts(node), Ok(Some(amounts)) if amounts.iter().all(|pair| *pair == [Size::ZERO; 2]))
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let amounts = Self::amounts(&lowering.node())?;
        let amounts = amounts.ok_or_else(|| error!(InvalidModel, "its pads aren't known"))?;
        let (input, fill) = (lowering.input(0)?, lowering.optional(2)?);
        let fill = match fill.filter(|fill| fill.elements() == 1) {
            Some(fill) => emit::convert(lowering, &fill, input.dtype())?,
            None => zero(lowering, &input)?,
        };
        let result = pad(lowering, self.0, &input, &amounts, &fill)?;
        lowering.set_output(0, result)
    }
}
