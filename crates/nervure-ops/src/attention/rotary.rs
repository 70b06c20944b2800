//! Rotary position embeddings.

use bevy_ecs::prelude::*;
use nervure_graph::{
    Attributes, ComputesInF32, Dim, Lowering, Node, Operator, RowAxis, TensorType, Types,
};
use nervure_tensor::{Result, ensure};

use super::heads;
use crate::indexing::look_up;
use crate::{Formula, emit, rules};

const POSITIONS: usize = 3;

/// Rotates pairs of each head's elements. Its second and third inputs are the cosines and sines of
/// the angles: either for each step, or as tables that its fourth input indexes.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct RotaryEmbedding {
    heads: Option<usize>,
    /// How many leading elements of a head are rotated, unless all are.
    rotated: Option<usize>,
    /// Whether a pair is two neighbours, rather than one element from each half.
    interleaved: bool,
}

impl RotaryEmbedding {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            heads: heads::count(attributes, "num_heads")?,
            rotated: heads::count(attributes, "rotary_embedding_dim")?,
            interleaved: attributes.take_or("interleaved", false)?,
        })
    }
}

impl Operator for RotaryEmbedding {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (input, dtype) = (node.input(0)?, rules::same_float(node.inputs().take(3))?);
        let [batch, _, steps, width] = heads::dims(input, self.heads)?;
        let fits = self.rotated.zip(width.known()).is_none_or(|(rotated, width)| rotated <= width);
        ensure!(
            fits,
            InvalidModel,
            "`rotary_embedding_dim` is more than a head's width of {width}"
        );
        let pairs = heads::width(&self.rotated.map_or(width, Dim::Known), 2)?;
        let mut angles = node.input(1)?.clone();
        angles.dims = rules::fit_all(node, 2, &angles.dims)?;
        if node.has_input(POSITIONS) {
            let [_, table_width] = rules::fit(node, 1, [Dim::Unknown, Dim::Unknown])?;
            angles.dims = rules::indices(node, POSITIONS)?
                .dims
                .iter()
                .cloned()
                .chain([table_width])
                .collect();
        }
        ensure!(
            angles.rank() == 3,
            InvalidModel,
            "its angles must have an axis for the batch, the steps and the pairs"
        );
        heads::agreed("width", &angles.dims[2], &pairs)?;
        let refined = rules::broadcast_into(&[batch, steps, pairs], &angles)?;
        let mut dims = input.dims.clone();
        (dims[0], dims[input.rank() - 2]) = (refined[0].clone(), refined[1].clone());
        Ok(TensorType { dtype, dims }.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        let steps = node.optional(0)?.rank() - 2;
        match (input, rows.axis) {
            (0, axis) => (axis <= steps).then_some(rows),
            (1 | 2, _) if node.has_input(POSITIONS) => None,
            (_, 0) => Some(rows),
            (_, axis) => (axis == 1).then_some(rows.at(steps)),
        }
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (given, x) = (lowering.input(0)?, Formula::input);
        let input = heads::split(lowering, &given, self.heads)?;
        let (leading, width) = (&input.dims()[..3], input.dims()[3].pin());
        let rotated = self.rotated.unwrap_or(width);
        let (second, step) = if self.interleaved { (1, 2) } else { (rotated / 2, 1) };
        let mut operands =
            [0, second].map(|start| input.sliced(3, start, rotated / 2, step)).to_vec();
        for position in [1, 2] {
            let mut angles = lowering.input(position)?;
            if let Some(positions) = lowering.optional(POSITIONS)? {
                angles = look_up(lowering, &angles, &positions)?;
            }
            operands.push(emit::unsqueezed(&angles, 1));
        }
        let (mut halves, axis) = (Vec::new(), if self.interleaved { 4 } else { 3 });
        for formula in [x(2) * x(0) - x(3) * x(1), x(3) * x(0) + x(2) * x(1)] {
            let half = emit::formula(lowering, &formula, &operands, operands[0].dims())?;
            halves.push(emit::unsqueezed(&half, axis));
        }
        let pairs = emit::concat(lowering, &halves, axis)?;
        let mut result = lowering.reshape(&pairs, &[leading, &[rotated.into()]].concat())?;
        if rotated < width {
            result =
                emit::concat(lowering, &[result, input.sliced(3, rotated, width - rotated, 1)], 3)?;
        }
        let result = if given.rank() == 3 { heads::merge(lowering, &result)? } else { result };
        lowering.set_output(0, result)
    }
}
