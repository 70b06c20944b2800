//! Operators on the bits of integers.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Lowering, Node, Operator, RowAxis, Types, View};
use nervure_tensor::{Result, bail, ensure, with_element};

use crate::{emit, rules};

/// Combines two broadcast tensors of integers bit by bit.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Bitwise {
    And,
    Or,
    Xor,
    /// A shift by a negative amount, or by the width or more, leaves no bit.
    ShiftLeft,
    /// The sign is extended, so a shift that is out of range gives 0 or -1.
    ShiftRight,
}

impl Bitwise {
    pub(crate) fn shift(attributes: &mut Attributes) -> Result<Self> {
        match attributes.require::<String>("direction")?.as_str() {
            "LEFT" => Ok(Self::ShiftLeft),
            "RIGHT" => Ok(Self::ShiftRight),
            other => bail!(InvalidModel, "`direction` can't be {other:?}"),
        }
    }
}

fn infer_integers(node: &Node<'_>) -> Result<Types> {
    let dtype = rules::same_dtype(node.inputs())?;
    ensure!(dtype.is_integer(), InvalidModel, "it needs integers, not {dtype}");
    Ok(rules::broadcast_inputs(node, dtype)?.into())
}

/// Bitwise logic doesn't depend on where an element ends, so one loop over bytes serves every
/// width.
fn bytewise(
    lowering: &mut Lowering<'_>,
    inputs: [&View; 2],
    logic: impl Fn(u8, u8) -> u8 + Send + Sync + 'static,
) -> Result<View> {
    let shape = lowering.output_dims(0)?;
    let body: emit::Body<2> = Box::new(move |[a, b], target| {
        target.iter_mut().zip(a.iter().zip(b)).for_each(|(y, (&a, &b))| *y = logic(a, b));
        Ok(())
    });
    emit::zip_blocks(lowering, "bitwise".into(), inputs, (inputs[0].dtype(), &shape), body)
}

impl Operator for Bitwise {
    fn name(&self) -> &str {
        match self {
            Self::And => "BitwiseAnd",
            Self::Or => "BitwiseOr",
            Self::Xor => "BitwiseXor",
            Self::ShiftLeft | Self::ShiftRight => "BitShift",
        }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        infer_integers(node)
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        rules::broadcast_rows(node, input, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (a, b, shape) = (lowering.input(0)?, lowering.input(1)?, lowering.output_dims(0)?);
        let (dtype, is_left) = (a.dtype(), *self == Self::ShiftLeft);
        let result = match self {
            Self::And => bytewise(lowering, [&a, &b], |a, b| a & b),
            Self::Or => bytewise(lowering, [&a, &b], |a, b| a | b),
            Self::Xor => bytewise(lowering, [&a, &b], |a, b| a ^ b),
            Self::ShiftLeft | Self::ShiftRight => with_element!(dtype, T in integers => {
                emit::zip(lowering, "shift".into(), [&a, &b], (dtype, &shape), move |[x, by]: [T; 2]| {
                    let by = u32::try_from(i128::from(by)).unwrap_or(u32::MAX);
                    Ok(if is_left { x.unbounded_shl(by) } else { x.unbounded_shr(by) })
                })
            }, else Err(rules::unsupported(dtype))),
        }?;
        lowering.set_output(0, result)
    }
}

/// Flips every bit of each integer.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct BitwiseNot;

impl Operator for BitwiseNot {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        infer_integers(node)
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        Some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let x = lowering.input(0)?;
        let result = bytewise(lowering, [&x, &x], |x, _| !x)?;
        lowering.set_output(0, result)
    }
}
