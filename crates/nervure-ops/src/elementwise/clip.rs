//! Clamping.

use bevy_ecs::prelude::*;
use nervure_graph::{Lowering, Node, Operator, RowAxis, TensorType, Types};
use nervure_kernels::pointwise::Binary;
use nervure_tensor::{DType, Result};

use crate::{Formula, FormulaRule, HasFormula, emit, rules};

/// Raises its input to a minimum, then lowers it to a maximum. A bound that is omitted is the
/// type's most extreme finite number.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasFormula = HasFormula::of::<Self>())]
pub struct Clip;

impl Clip {
    /// The magnitude of an omitted bound, for a float that has infinities to clamp.
    #[doc(hidden)]
    pub fn largest(dtype: DType) -> Option<f64> {
        match dtype {
            DType::F16 => Some(65504.0),
            DType::BF16 => Some(f32::from_bits(0x7f7f_0000).into()),
            DType::F32 => Some(f32::MAX.into()),
            DType::F64 => Some(f64::MAX),
            _ => None,
        }
    }
}

fn clamped(node: &Node<'_>, dtype: DType) -> Formula {
    let mut x = Formula::input(0);
    for (position, function, sign) in [(1, Binary::Max, -1.0), (2, Binary::Min, 1.0)] {
        if node.has_input(position) {
            x = x.zip(function, Formula::input(position));
        } else if let Some(largest) = Clip::largest(dtype) {
            x = x.zip(function, sign * largest);
        }
    }
    x
}

/// Exporters may give a bound as a list of one, even for an input that has no axis.
fn is_listed_scalar(bound: &TensorType) -> bool {
    bound.rank() == 1 && bound.elements() == Some(1)
}

impl Operator for Clip {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let mut shaped = node.inputs().filter(|ty| !is_listed_scalar(ty));
        let dims = shaped
            .try_fold(node.input(0)?.dims.clone(), |dims, ty| rules::broadcast_into(&dims, ty))?;
        // An older form has bounds of `f32` for any type of float.
        let input = node.input(0)?;
        let is_older = |bound: &&TensorType| bound.dtype == DType::F32 && input.dtype.is_float();
        let bounds = node.inputs().skip(1).filter(|bound| !is_older(bound));
        Ok(TensorType { dtype: rules::same_dtype([input].into_iter().chain(bounds))?, dims }.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        rules::broadcast_rows(node, input, rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let input = lowering.input(0)?;
        let mut operands = vec![input.clone(); 3];
        for position in [1, 2] {
            if let Some(bound) = lowering.optional(position)? {
                let bound = if bound.rank() > input.rank() { bound.indexed(0, 0) } else { bound };
                operands[position] = emit::cast(lowering, &bound, input.dtype())?;
            }
        }
        let formula = clamped(&lowering.node(), input.dtype());
        let result = emit::formula(lowering, &formula, &operands, input.dims())?;
        lowering.set_output(0, result)
    }
}

impl FormulaRule for Clip {
    fn formula(&self, node: &Node<'_>) -> Option<Formula> {
        let rank = node.optional(0)?.rank();
        (rules::all_f32(node) && node.inputs().all(|ty| ty.rank() <= rank))
            .then(|| clamped(node, DType::F32))
    }
}
