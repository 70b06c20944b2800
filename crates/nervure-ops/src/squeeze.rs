//! Dropping and adding axes of size 1.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Dim, Evaluator, Int, Lowering, Margin, Node, Operands, Operator, Role, RowAxis, TensorType,
    Types,
};
use nervure_tensor::{Result, Shape, bail, ensure};

use crate::reshape::keeps_order;
use crate::rules;

/// Drops the axes that its second input lists, or without that every axis of size 1.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Squeeze;

impl Operator for Squeeze {
    fn name(&self) -> &str {
        "Squeeze"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        let listed = if node.has_input(1) { rules::known_axes(node, 1)? } else { Some(Vec::new()) };
        let dropped = match (listed, input.sizes()) {
            (Some(axes), _) if !axes.is_empty() => rules::axes(&axes, input.rank())?,
            (Some(_), Some(sizes)) => (0..sizes.len()).filter(|&axis| sizes[axis] == 1).collect(),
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

    fn evaluator(&self, node: &Node<'_>) -> Option<Evaluator> {
        between_plans(node, |sizes, operands| {
            let listed = operands.integers(1)?.into_iter().flatten();
            let axes = rules::distinct_axes(listed, sizes.len())?;
            let is_misfit = |&&axis: &&usize| sizes[axis] != 1;
            if let Some(axis) = axes.iter().find(is_misfit) {
                bail!(InvalidInput, "axis {axis} of {sizes:?} isn't 1");
            }
            let is_kept = |axis: &usize| {
                if axes.is_empty() { sizes[*axis] != 1 } else { !axes.contains(axis) }
            };
            Shape::collect((0..sizes.len()).filter(is_kept).map(|axis| Ok(sizes[axis])))
        })
    }
}

/// Adds axes of size 1, at the positions in the result that its second input lists.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Unsqueeze;

impl Operator for Unsqueeze {
    fn name(&self) -> &str {
        "Unsqueeze"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let mut result = node.input(0)?.clone();
        let Some(listed) = rules::known_axes(node, 1)? else { return Ok(Types::default()) };
        let mut added = rules::axes(&listed, result.rank() + listed.len())?;
        added.sort_unstable();
        added.into_iter().for_each(|axis| result.dims.insert(axis, Dim::Known(1)));
        Ok(result.into())
    }

    keeps_order!();

    fn evaluator(&self, node: &Node<'_>) -> Option<Evaluator> {
        between_plans(node, |sizes, operands| {
            let (listed, mut kept) = (operands.list(1)?, sizes.iter());
            let rank = sizes.len() + listed.len();
            let axes = rules::distinct_axes(listed, rank)?;
            let size = |axis| if axes.contains(&axis) { Some(&1) } else { kept.next() };
            Shape::collect((0..rank).filter_map(size).map(|&size| Ok(size)))
        })
    }
}

/// Gives the first input a new shape, unless the model itself lists the axes.
fn between_plans(
    node: &Node<'_>,
    shape: fn(&[usize], &Operands<'_>) -> Result<Shape>,
) -> Option<Evaluator> {
    let listed = node.has_input(1).then(|| node.values(1)).flatten().unwrap_or_default();
    (listed.is_empty() || listed.iter().any(|axis| axis.known().is_none())).then_some(())?;
    Some(Box::new(move |operands, results, _| {
        let input = operands.tensor(0)?;
        let shape = shape(input.shape(), operands)?;
        results.shaped(0, input.dtype(), &shape).map(|own| own.copy_from_slice(input.as_bytes()))
    }))
}
