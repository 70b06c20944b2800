//! Comparisons and logic.

use bevy_ecs::prelude::*;
use nervure_exec::Size;
use nervure_graph::{ComputesInF32, Int, Lowering, Node, Operator, RowAxis, Types, View};
use nervure_kernels::Isa;
use nervure_kernels::compare::Relation;
use nervure_tensor::{DType, Result, Text, ensure};

use crate::emit::{LoweringExt, with_number};
use crate::{HasShapeValues, ShapeValueRule, emit, rules};

/// A test of two broadcast tensors, element by element.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32, HasShapeValues = HasShapeValues::of::<Self>())]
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
    /// Tests two views of one type that broadcast to `shape`.
    pub(crate) fn emit(
        self,
        lowering: &mut Lowering<'_>,
        inputs: [&View; 2],
        shape: &[Size],
    ) -> Result<View> {
        let (dtype, isa) = (inputs[0].dtype(), lowering.isa());
        let test: fn(Relation, Isa, [&[u8]; 2], &mut [u8]) = match dtype {
            DType::F32 => Relation::test_widely::<f32>,
            DType::I32 => Relation::test_widely::<i32>,
            DType::I64 => Relation::test_widely::<i64>,
            DType::Bool => Relation::test::<u8>,
            DType::Text => Relation::test::<Text>,
            _ => with_number!(dtype, T => Relation::test::<T>),
        };
        let body: emit::Body<2> = Box::new(move |[a, b], target| {
            match self {
                Self::Equal => test(Relation::Equal, isa, [a, b], target),
                Self::Less => test(Relation::Less, isa, [a, b], target),
                Self::LessOrEqual => test(Relation::AtMost, isa, [a, b], target),
                Self::Greater => test(Relation::Less, isa, [b, a], target),
                Self::GreaterOrEqual => test(Relation::AtMost, isa, [b, a], target),
                Self::And | Self::Or | Self::Xor => self.logic([a, b], target),
            }
            Ok(())
        });
        emit::zip_blocks(lowering, format!("{dtype} {self:?}"), inputs, (DType::Bool, shape), body)
    }

    fn logic(self, [a, b]: [&[u8]; 2], target: &mut [u8]) {
        match self {
            Self::And => each(a, b, target, |a, b| a & b != 0),
            Self::Or => each(a, b, target, |a, b| a | b != 0),
            _ => each(a, b, target, u8::ne),
        }
    }

    /// The test of two sizes, as a size that is 1 if it holds and 0 if not.
    fn holds(self, a: &Size, b: &Size) -> Size {
        match self {
            Self::Equal => a.equals(b),
            Self::Less => Size::ONE - a.reaches(b),
            Self::LessOrEqual => b.reaches(a),
            Self::Greater => Size::ONE - b.reaches(a),
            Self::GreaterOrEqual => a.reaches(b),
            Self::And => a.at_most(b),
            Self::Or => a.at_least(b),
            Self::Xor => Size::ONE - a.equals(b),
        }
    }
}

/// Each test gets a loop to itself, so that it can be vectorised.
fn each(a: &[u8], b: &[u8], target: &mut [u8], test: impl Fn(&u8, &u8) -> bool) {
    let pairs = a.iter().zip(b);
    target.iter_mut().zip(pairs).for_each(|(y, (a, b))| *y = test(a, b).into());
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
        let dtype = rules::same_dtype(node.inputs())?;
        let is_logic = matches!(self, Self::And | Self::Or | Self::Xor);
        ensure!(!is_logic || dtype == DType::Bool, InvalidModel, "it needs bool, not {dtype}");
        Ok(rules::broadcast_inputs(node, DType::Bool)?.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        rules::broadcast_rows(node, input, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (a, b, shape) = (lowering.input(0)?, lowering.input(1)?, lowering.output_dims(0)?);
        let result = self.emit(lowering, [&a, &b], &shape)?;
        lowering.set_output(0, result)
    }
}

impl ShapeValueRule for Compare {
    fn shape_values(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        // Every size compares with a negative number as 0 does. Exporters test sizes against -1.
        let stand_in = |other: &Int| other.known().filter(|&other| other < 0).map(|_| Size::ZERO);
        rules::map_shape_values(node, |[a, b]| {
            let [a, b] =
                [(a, b), (b, a)].map(|(value, other)| value.exact().or_else(|| stand_in(other)));
            Some(self.holds(&a?, &b?).into())
        })
    }
}

/// Negates each `bool`.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasShapeValues = HasShapeValues::of::<Self>())]
pub struct Not;

impl Operator for Not {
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
        let not = |[x]: [u8; 1]| Ok(x ^ 1);
        let result = emit::zip(lowering, "not".into(), [&x], (DType::Bool, x.dims()), not)?;
        lowering.set_output(0, result)
    }
}

impl ShapeValueRule for Not {
    fn shape_values(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        rules::map_shape_values(node, |[x]| Some((Size::ONE - x.exact()?).into()))
    }
}
