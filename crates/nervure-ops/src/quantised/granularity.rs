//! How scales and zero points are shared out among elements.

use nervure_graph::{
    Attributes, Dim, Dims, Extents, Formula, Lowering, Margin, Node, RowAxis, Sizes, TensorType,
    View,
};
use nervure_tensor::{DType, Result, ensure};

use super::affine::Terms;
use crate::cast::convert;
use crate::indexing::look_up;
use crate::rules;
use crate::spatial::window::size;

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
        let block = size("block_size", attributes.take_or("block_size", 0)?, 0)?;
        Ok(Self { axis: attributes.take_or("axis", 1)?, block })
    }

    /// Checks the shapes of the scale and the zero point, and gives that of the first input.
    pub fn dims(self, node: &Node<'_>) -> Result<Dims> {
        let input = node.input(0)?;
        for position in [1, 2] {
            let is_list = |own: &&TensorType| own.elements().is_some_and(|len| len != 1);
            let Some(own) = node.optional(position).filter(is_list) else { continue };
            let axis = rules::axis(self.axis, input.rank())?;
            let mut needed = input.dims.clone();
            if self.varies(node, position, axis) {
                needed[axis] = Dim::Unknown;
            }
            match (self.block, needed[axis].known()) {
                (0, _) => needed = Dims::from(&needed[axis..=axis]),
                (block, len) => {
                    needed[axis] = len.map_or(Dim::Unknown, |n| n.div_ceil(block).into())
                }
            }
            let fits = own.dims.iter().zip(&needed).all(|(a, b)| a.merge(b).is_some());
            let fits = fits && own.rank() == needed.len();
            ensure!(fits, InvalidModel, "{own} doesn't fit axis {axis} of {input}");
        }
        Ok(input.dims.clone())
    }

    pub fn row_axis(self, node: &Node<'_>, position: usize, rows: RowAxis) -> Option<RowAxis> {
        let is_shared = node.inputs().skip(1).all(|own| own.elements() == Some(1));
        let axis = rules::axis(self.axis, node.optional(0)?.rank()).ok();
        let is_across = self.block == 0 && axis != Some(rows.axis);
        (position == 0 && (is_shared || is_across)).then_some(rows)
    }

    pub fn margin(self, node: &Node<'_>, position: usize, axis: usize) -> Option<Margin> {
        let along = rules::axis(self.axis, node.optional(0)?.rank()).ok()?;
        let is_picked_from = position > 0 && (self.block == 0 || axis == along);
        Some(Margin::unfilled((!is_picked_from).then_some(axis)))
    }

    /// Whether margins leave it to a run to match the scale or the zero point with the input's `axis`.
    fn varies(self, node: &Node<'_>, position: usize, axis: usize) -> bool {
        let has_margin = |position, axis| node.extents(position).of(axis).is_some();
        match self.block {
            0 => has_margin(position, 0),
            _ => has_margin(0, axis) || has_margin(position, axis),
        }
    }

    /// Such a list with an entry for each of the `room` positions along the input's axis.
    fn picked(
        self,
        lowering: &mut Lowering<'_>,
        (list, position): (&View, usize),
        (axis, room): (usize, usize),
    ) -> Result<View> {
        let (own, block) = if self.block == 0 { (0, 1) } else { (axis, self.block) };
        let ([of_input, of_list], sizes) =
            ([0, position].map(|at| lowering.extents(at)), list.shape().to_vec());
        let entries = lowering.buffer(DType::I64, &[room])?;
        lowering.step("pick scales", room, [], [&entries], move |io| {
            let (len, shape) = (of_input.size(io, axis, room), of_list.shape(io, &sizes)?);
            let fits = shape.elements() == 1 || shape[own] == len.div_ceil(block);
            ensure!(fits, InvalidInput, "{shape:?} doesn't fit the {len} along axis {axis}");
            for (at, entry) in io.output::<i64>(0).iter_mut().enumerate() {
                *entry = (at / block).min(shape[own].saturating_sub(1)) as i64;
            }
            Ok(())
        });
        Ok(look_up(lowering, (&list.swapped(0, own), &Extents::default()), (&entries, None))?
            .swapped(0, own))
    }

    /// The scale or the zero point, as it broadcasts to `shape`.
    pub fn read(
        self,
        lowering: &mut Lowering<'_>,
        terms: &mut Terms,
        position: usize,
        shape: &[usize],
    ) -> Result<Formula> {
        let Some(view) = lowering.optional(position)?.filter(|view| view.elements() != 1) else {
            return terms.scalar(lowering, position);
        };
        let (mut view, axis) =
            (convert(lowering, &view, DType::F32)?, rules::axis(self.axis, shape.len())?);
        let varies = self.varies(&lowering.node(), position, axis);
        if varies {
            view = self.picked(lowering, (&view, position), (axis, shape[axis]))?;
        }
        let mut sizes = Sizes::from(if self.block == 0 { &shape[axis..] } else { view.shape() });
        let spread = if self.block == 0 {
            sizes[1..].fill(1);
            lowering.reshape(&view, &sizes)?
        } else if varies {
            view
        } else {
            sizes.insert(axis + 1, 1);
            let apart = lowering.reshape(&view, &sizes)?;
            sizes[axis + 1] = self.block.min(shape[axis]);
            let repeated = apart.broadcast(&sizes);
            sizes[axis] *= sizes.remove(axis + 1);
            lowering.reshape(&repeated, &sizes)?.sliced(axis, 0, shape[axis], 1)
        };
        terms.read(lowering, &spread)
    }
}
