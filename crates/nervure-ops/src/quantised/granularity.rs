//! How scales and zero points are shared out among elements.

use nervure_exec::{Size, SizeList};
use nervure_graph::{Attributes, Dims, Lowering, Node, RowAxis, TensorType};
use nervure_tensor::{DType, Result, ensure};

use super::affine::FormulaBuilder;
use crate::emit::{convert, unsqueezed};
use crate::rules::bounded_size;
use crate::{Formula, rules};

/// Which elements share a scale and a zero point: all, those at one position along an axis, or
/// each block of neighbours along it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Granularity {
    pub axis: i64,
    /// Zero if there are no blocks.
    pub block: usize,
}

impl Granularity {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        let block = bounded_size("block_size", attributes.take_or("block_size", 0)?, 0)?;
        Ok(Self { axis: attributes.take_or("axis", 1)?, block })
    }

    /// Checks the shapes of the scale and the zero point, and gives that of the first input.
    pub fn dims(self, node: &Node<'_>) -> Result<Dims> {
        let input = node.input(0)?;
        for position in [1, 2] {
            let is_list = |ty: &&TensorType| {
                ty.open_sizes().is_some_and(|dims| {
                    dims.iter().product::<Size>().equals(1).decide() == Some(false)
                })
            };
            let Some(ty) = node.optional(position).filter(is_list) else { continue };
            let axis = rules::axis(self.axis, input.rank())?;
            let mut needed = input.dims.clone();
            match self.block {
                0 => needed = Dims::from(&needed[axis..=axis]),
                block => needed[axis] = needed[axis].map(|len| len.over_rounding_up(block)),
            }
            let fits = rules::merged(&ty.dims, &needed).is_some();
            ensure!(fits, InvalidModel, "{ty} doesn't fit axis {axis} of {input}");
        }
        Ok(input.dims.clone())
    }

    pub fn row_axis(self, node: &Node<'_>, position: usize, rows: RowAxis) -> Option<RowAxis> {
        let is_shared = node.inputs().skip(1).all(|ty| ty.elements() == Some(1));
        let axis = rules::axis(self.axis, node.optional(0)?.rank()).ok();
        let is_across = self.block == 0 && axis != Some(rows.axis);
        (position == 0 && (is_shared || is_across)).then_some(rows)
    }

    /// The scale or the zero point, as it broadcasts to `shape`.
    pub fn read(
        self,
        lowering: &mut Lowering<'_>,
        builder: &mut FormulaBuilder,
        position: usize,
        shape: &[Size],
    ) -> Result<Formula> {
        let Some(view) = lowering.optional(position)?.filter(|view| view.elements() != 1) else {
            return builder.scalar(lowering, position);
        };
        let view = convert(lowering, &view, DType::F32)?;
        let axis = rules::axis(self.axis, shape.len())?;
        let spread = if self.block == 0 {
            (axis + 1..shape.len()).fold(view, |view, _| unsqueezed(&view, 1))
        } else {
            let mut sizes = SizeList::from(view.dims());
            sizes.insert(axis + 1, shape[axis].at_most(self.block));
            let repeated = unsqueezed(&view, axis + 1).broadcast(&sizes);
            sizes[axis] = sizes.remove(axis + 1) * &sizes[axis];
            lowering.reshape(&repeated, &sizes)?.cut(axis, 0, &shape[axis], 1)
        };
        builder.read(lowering, &spread)
    }
}
