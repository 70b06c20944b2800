//! Finding the floats that aren't finite.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Lowering, Node, Operator, RowAxis, Types};
use nervure_tensor::{DType, Result};

use crate::{emit, rules};

/// Tests what kind of float each element is.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Classify {
    /// Whether it is NaN.
    Nan,
    /// Whether it is one of the chosen infinities.
    Infinite {
        /// Whether -∞ counts.
        negative: bool,
        /// Whether +∞ counts.
        positive: bool,
    },
}

impl Classify {
    pub(crate) fn infinite(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self::Infinite {
            negative: attributes.take_or("detect_negative", true)?,
            positive: attributes.take_or("detect_positive", true)?,
        })
    }
    #[inline]
    fn holds(self, x: f64) -> bool {
        match self {
            Self::Nan => x.is_nan(),
            Self::Infinite { negative, positive } => {
                (negative & (x == f64::NEG_INFINITY)) | (positive & (x == f64::INFINITY))
            }
        }
    }
}

impl Operator for Classify {
    fn name(&self) -> &str {
        if *self == Self::Nan { "IsNaN" } else { "IsInf" }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        Ok(rules::broadcast_inputs(node, DType::Bool)?.into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        Some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (x, test, label) = (lowering.input(0)?, *self, self.name().to_owned());
        let result = (DType::Bool, x.dims());
        let result = if x.dtype() == DType::F64 {
            emit::zip(lowering, label, [&x], result, move |[x]| Ok(u8::from(test.holds(x))))?
        } else {
            let x = emit::cast(lowering, &x, DType::F32)?;
            emit::zip(lowering, label, [&x], result, move |[x]: [f32; 1]| {
                Ok(u8::from(test.holds(x.into())))
            })?
        };
        lowering.set_output(0, result)
    }
}
