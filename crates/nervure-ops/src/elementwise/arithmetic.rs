//! Arithmetic on broadcast tensors.

use bevy_ecs::prelude::*;
use nervure_graph::{Dim, Int, Lowering, Node, Operator, RowAxis, Types};
use nervure_kernels::pointwise::Binary;
use nervure_tensor::{DType, Result};

use crate::emit::Number;
use crate::rules::truncated;
use crate::{Formula, FormulaRule, HasFormula, HasShapeValues, ShapeValueRule, emit, rules};

/// With more inputs than this, the operator is lowered to a step for each, and is not fused.
const MAX_FORMULA_INPUTS: usize = 16;

/// Combines its inputs from left to right, element by element.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasShapeValues = HasShapeValues::of::<Self>(), HasFormula = HasFormula::of::<Self>())]
pub struct Arithmetic(pub Binary);

impl Operator for Arithmetic {
    fn name(&self) -> &str {
        match self.0 {
            Binary::Add => "Add",
            Binary::Sub => "Sub",
            Binary::Mul => "Mul",
            Binary::Div => "Div",
            Binary::Pow => "Pow",
            Binary::Min => "Min",
            Binary::Max => "Max",
            Binary::PRelu => "PRelu",
        }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        // An exponent may have a different type from the base.
        let typed = if self.0 == Binary::Pow { 1 } else { node.input_count() };
        let dtype = rules::same_dtype(node.inputs().take(typed))?;
        Ok(rules::broadcast_inputs(node, dtype)?.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        rules::broadcast_rows(node, input, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        if let Some(formula) = self.formula(&lowering.node()) {
            return emit::formula_of_inputs(lowering, &formula);
        }
        let (mut result, shape) = (lowering.input(0)?, lowering.output_dims(0)?);
        let (dtype, pair) = (result.dtype(), Formula::input(0).zip(self.0, Formula::input(1)));
        for next in &lowering.inputs()?[1..] {
            // An exponent of another type is not narrowed to that of the base.
            let common = match next.dtype() {
                other if other == dtype => dtype,
                other if other.is_integer() && dtype.is_integer() => DType::I64,
                _ => DType::F64,
            };
            let a = emit::cast(lowering, &result, common)?;
            let b = emit::cast(lowering, next, common)?;
            result = match common {
                DType::F32 => emit::formula(lowering, &pair, &[a, b], &shape)?,
                _ => emit::scalar_arithmetic(lowering, self.0, [&a, &b], &shape)?,
            };
        }
        let result = emit::cast(lowering, &result, dtype)?;
        lowering.set_output(0, result)
    }
}

impl ShapeValueRule for Arithmetic {
    fn shape_values(&self, node: &Node<'_>) -> Option<Vec<Int>> {
        rules::map_shape_values(node, |[a, b]| {
            let is_wide = node.output(0)?.dtype == DType::I64;
            if let (Some(a), Some(b), true) = (a.known(), b.known(), is_wide) {
                return i64::apply(self.0, a, b).ok().map(Int::Known);
            }
            let (Some(a), Some(b)) = (a.exact(), b.exact()) else {
                // For axes that the file only names, just multiples of the name can be expressed.
                let (a, b) = (a.to_dim().filter(|_| is_wide)?, b.to_dim()?);
                return match self.0 {
                    Binary::Add => Some(a.plus(&b).into()),
                    Binary::Mul => Some(Dim::product([&a, &b]).into()),
                    Binary::Div => Some(a.over(&b).unwrap_or(Dim::Unknown).into()),
                    _ => None,
                };
            };
            let size = match self.0 {
                Binary::Add => a + b,
                Binary::Sub => a - b,
                Binary::Mul => a * b,
                Binary::Min => a.at_most(b),
                Binary::Max => a.at_least(b),
                Binary::Div if !b.reaches(1).decide()? => return None,
                Binary::Div if node.output(0)?.dtype.is_float() => a.exactly_over(&b)?,
                Binary::Div => truncated(&a, &b),
                Binary::Pow | Binary::PRelu => return None,
            };
            rules::shape_value(node, size)
        })
    }
}

impl FormulaRule for Arithmetic {
    fn formula(&self, node: &Node<'_>) -> Option<Formula> {
        (rules::all_f32(node) && node.input_count() <= MAX_FORMULA_INPUTS).then_some(())?;
        (0..node.input_count()).map(Formula::input).reduce(|a, b| a.zip(self.0, b))
    }
}
