//! Comparisons and logic.

use std::cmp::Ordering;

use bevy_ecs::prelude::*;
use nervure_graph::{Int, Lowering, Node, Operator, RowAxis, Types};
use nervure_tensor::{DType, Result, bf16, ensure, f16, with_element};

use crate::{emit, rules};

/// A test of two broadcast tensors, element by element.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Compare {
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    And,
    Or,
    Xor,
}

impl Compare {
    #[inline]
    fn holds<T: PartialOrd + Default>(self, a: T, b: T) -> bool {
        match self {
            Self::Equal => a == b,
            Self::Less => a < b,
            Self::LessOrEqual => a <= b,
            Self::Greater => a > b,
            Self::GreaterOrEqual => a >= b,
            Self::And => a != T::default() && b != T::default(),
            Self::Or => a != T::default() || b != T::default(),
            Self::Xor => a.partial_cmp(&b) != Some(Ordering::Equal),
        }
    }
}

impl Operator for Compare {
    fn name(&self) -> &str {
        match self {
            Self::Equal => "Equal",
            Self::Less => "Less",
            Self::LessOrEqual => "LessOrEqual",
            Self::Greater => "Greater",
            Self::GreaterOrEqual => "GreaterOrEqual",
            Self::And => "And",
            Self::Or => "Or",
            Self::Xor => "Xor",
        }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (dtype, is_logic) =
            (rules::same_dtype(node.inputs())?, matches!(self, Self::And | Self::Or | Self::Xor));
        ensure!(!is_logic || dtype == DType::Bool, InvalidModel, "it needs bool, not {dtype}");
        Ok(rules::broadcast_inputs(node, DType::Bool)?.into())
    }

    fn follow(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        // Every size compares with a negative number as 0 does. Exporters test sizes against -1.
        let holds = |[a, b]: [&Int; 2]| match (a.known(), b.known()) {
            (Some(a), Some(b)) => Some(self.holds(a, b)),
            (Some(a @ ..0), None) => Some(self.holds(a, 0)),
            (None, Some(b @ ..0)) => Some(self.holds(0, b)),
            _ => None,
        };
        rules::follow_each(node, |pair| Some(Int::Known(holds(pair)?.into())))
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        rules::broadcast_rows(node, position, rows)
    }

    fn computes_in_f32(&self) -> bool {
        true
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (a, b, shape, test) =
            (lowering.input(0)?, lowering.input(1)?, lowering.output_shape(0)?, *self);
        let (label, result) = (format!("{} {test:?}", a.dtype()), (DType::Bool, &shape[..]));
        let result = with_element!(a.dtype(), T in [
            F32: f32, F64: f64, F16: f16, BF16: bf16, Bool: u8,
            I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64
        ] => emit::zip(lowering, label, [&a, &b], result, move |[a, b]: [T; 2]| Ok(u8::from(test.holds(a, b)))),
        else Err(rules::unsupported(a.dtype())))?;
        lowering.set_output(0, result)
    }
}

/// Negates each `bool`.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Not;

impl Operator for Not {
    fn name(&self) -> &str {
        "Not"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let input = node.input(0)?;
        ensure!(input.dtype == DType::Bool, InvalidModel, "it needs bool, not {}", input.dtype);
        Ok(input.clone().into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        Some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let x = lowering.input(0)?;
        let result =
            emit::zip(lowering, "not".into(), [&x], (DType::Bool, x.shape()), |[x]: [u8; 1]| {
                Ok(x ^ 1)
            })?;
        lowering.set_output(0, result)
    }
}
