//! Dropping and adding axes of size 1.

use bevy_ecs::prelude::*;
use nervure_graph::{Dim, Lowering, Node, Operator, Role, RowAxis, TensorType, Types};
use nervure_tensor::{Result, ensure};

use super::reshape::keeps_order;
use crate::{HasShapeValues, rules};

/// Drops the axes that its second input lists, or without that every axis of size 1.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasShapeValues = HasShapeValues::of_first_input())]
pub struct Squeeze;

impl Operator for Squeeze {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        let listed = if node.has_input(1) { rules::known_axes(node, 1)? } else { Some(Vec::new()) };
        let ones = || {
            input.dims.iter().map(|dim| dim.size()?.equals(1).decide()).collect::<Option<Vec<_>>>()
        };
        let dropped = match listed {
            Some(axes) if !axes.is_empty() => rules::axes(&axes, input.rank())?,
            Some(_) if let Some(ones) = ones() => {
                (0..ones.len()).filter(|&axis| ones[axis]).collect()
            }
            _ => return Ok(Types::default()),
        };
        for &axis in &dropped {
            ensure!(
                input.dims[axis].merge(&Dim::Known(1)).is_some(),
                InvalidModel,
                "axis {axis} of {input} isn't 1"
            );
        }
        let kept = (0..input.rank()).filter(|axis| !dropped.contains(axis));
        Ok(TensorType::new(input.dtype, kept.map(|axis| input.dims[axis].clone())).into())
    }

    keeps_order!();
}

/// Adds axes of size 1, at the positions in the result that its second input lists.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasShapeValues = HasShapeValues::of_first_input())]
pub struct Unsqueeze;

impl Operator for Unsqueeze {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let mut result = node.input(0)?.clone();
        let Some(listed) = rules::known_axes(node, 1)? else { return Ok(Types::default()) };
        let mut added = rules::axes(&listed, result.rank() + listed.len())?;
        added.sort_unstable();
        added.into_iter().for_each(|axis| result.dims.insert(axis, Dim::Known(1)));
        Ok(result.into())
    }

    keeps_order!();
}
