//! Values that may be absent. One that is present is just that value.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Dim, Node, Operator, TensorType, Types};
use nervure_tensor::{DType, Result, error};

use super::{Evaluated, Operands, Results, evaluated};

/// Makes, tests or unwraps an optional value.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(Evaluated = Evaluated::by(Self::evaluate))]
pub enum Optional {
    /// Its input, or an absent value if it has none.
    Wrap,
    /// Whether its input is given and present.
    Has,
    /// Its input, which must be present.
    Get,
}

impl Optional {
    pub(super) fn wrap(attributes: &mut Attributes) -> Result<Self> {
        // An absent value has no type here.
        attributes.remove("type");
        Ok(Self::Wrap)
    }

    fn evaluate(
        self,
        operands: &Operands<'_>,
        results: &mut Results<'_>,
        _: &mut Vec<usize>,
    ) -> Result<()> {
        match (self, operands.optional(0).filter(|value| value.dtype() != DType::Absent)) {
            (Self::Has, value) => {
                results.shaped(0, DType::Bool, &[]).map(|byte| byte[0] = value.is_some().into())
            }
            (_, Some(value)) => results.copy(0, value),
            (Self::Wrap, None) => results.shaped(0, DType::Absent, &[0]).map(drop),
            (Self::Get, None) => Err(error!(InvalidInput, "its input is absent")),
        }
    }
}

impl Operator for Optional {
    fn name(&self) -> &str {
        match self {
            Self::Wrap => "Optional",
            Self::Has => "OptionalHasElement",
            Self::Get => "OptionalGetElement",
        }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        Ok(match self {
            Self::Has => TensorType::new(DType::Bool, None::<Dim>).into(),
            _ => node
                .optional(0)
                .filter(|ty| ty.dtype != DType::Absent)
                .cloned()
                .into_iter()
                .collect(),
        })
    }

    evaluated!();
}
