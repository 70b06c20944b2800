//! Rotary position embeddings.

use bevy_ecs::prelude::*;
use nervure_exec::{Geometry, Needs, Shapes, Size, sizes};
use nervure_graph::{
    Attributes, ComputesInF32, Dim, Lowering, Node, Operator, RowAxis, TensorType, Types, View,
};
use nervure_kernels::pointwise::Binary;
use nervure_kernels::rotary::Rotation;
use nervure_tensor::{DType, Result, ensure, error};

use super::heads;
use crate::emit::LoweringExt;
use crate::{emit, rules};

const POSITIONS: usize = 3;

/// The angles that heads are rotated by.
pub struct Angles {
    /// The cosines and the sines, as `[positions, pairs]`.
    pub tables: [View; 2],
    /// Each step's row of the tables. It broadcasts to `[batch, steps]`.
    pub positions: View,
    pub is_interleaved: bool,
}

impl Angles {
    /// Rotates `[batch, heads, steps, width]`, and gives a dense result.
    pub fn rotate(&self, lowering: &mut Lowering<'_>, input: &View) -> Result<View> {
        rules::require_f32(input.dtype())?;
        let (dims, input) = (input.dims(), heads::with_dense_rows(lowering, input)?);
        let positions = emit::cast(lowering, &self.positions, DType::I64)?;
        let positions = lowering.dense(&positions.broadcast(&sizes![&dims[0], &dims[2]]))?;
        let inputs =
            [input, positions, lowering.dense(&self.tables[0])?, lowering.dense(&self.tables[1])?];
        let (result, isa, is_interleaved) =
            (lowering.buffer(DType::F32, dims)?, lowering.isa(), self.is_interleaved);
        let resize = |shapes: &Shapes<'_>| {
            let input = shapes.input(0);
            let needs = Needs::of_rows(shapes, input.shape[3], 8 * input.elements());
            Ok(((input, shapes.input(2).last()), needs))
        };
        lowering.resizable_step("rotate", &inputs, [&result], resize, move |state, io| {
            let (input, [entries, pairs]): &(Geometry, [usize; 2]) = state;
            let ([heads, steps, width], block) = (input.last(), io.block());
            for (row, target) in block.rows().zip(block.into_slice().chunks_exact_mut(width)) {
                let [batch, head, step] = [row / steps / heads, row / steps % heads, row % steps];
                let position = io.input::<i64>(1)[batch * steps + step];
                let entry = usize::try_from(position).ok().filter(|entry| entry < entries);
                let entry = entry.ok_or_else(|| {
                    error!(InvalidInput, "position {position} is outside its table of {entries}")
                })?;
                let [cosines, sines] =
                    [2, 3].map(|table| &io.input(table)[entry * pairs..][..*pairs]);
                let source = &io.input(0)[heads::row_start(input, [batch, head, step])..][..width];
                Rotation { cosines, sines, is_interleaved }.run(isa, source, target);
            }
            Ok(())
        });
        Ok(result)
    }
}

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
        let fits = self.rotated.is_none_or(|rotated| rules::at_most(&rotated.into(), &width));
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
        let (given, mut tables) = (lowering.input(0)?, [lowering.input(1)?, lowering.input(2)?]);
        let input = heads::split(lowering, &given, self.heads)?;
        let positions = match lowering.optional(POSITIONS)? {
            Some(positions) => positions,
            None => {
                let [batch, steps, pairs] =
                    tables[0].dims().to_vec().try_into().expect("it has three axes");
                for table in &mut tables {
                    *table = lowering.reshape(table, &sizes![&batch * &steps, &pairs])?;
                }
                let rows = emit::counting(lowering, &batch * &steps)?;
                lowering.reshape(&rows, &sizes![batch, steps])?
            }
        };
        let result = Angles { tables, positions, is_interleaved: self.interleaved }
            .rotate(lowering, &input)?;
        let result = if given.rank() == 3 { heads::merge(lowering, &result)? } else { result };
        lowering.set_output(0, result)
    }
}

/// The `RotaryEmbedding` of `com.microsoft`. Its inputs after the first are the positions, or only the first
/// of them, and the two tables.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct ContribRotaryEmbedding(RotaryEmbedding);

impl ContribRotaryEmbedding {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        attributes.only("is_packed_batching", false)?;
        attributes.only("scale", 1.0f32)?;
        RotaryEmbedding::new(attributes).map(Self)
    }
}

impl Operator for ContribRotaryEmbedding {
    fn name(&self) -> &str {
        "RotaryEmbedding"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (input, dtype) = (node.input(0)?, rules::same_float_at(node, &[0, 2, 3])?);
        let [_, pairs] = rules::fit(node, 3, rules::fit(node, 2, [Dim::Unknown, Dim::Unknown])?)?;
        let (rotated, mut dims) = (pairs.plus(&pairs), input.dims.clone());
        let [batch, _, steps, width] = match (&input.dims[..], self.0.heads) {
            // With no count of heads, the tables give their width.
            ([batch, steps, packed], None) => {
                let divides = packed.size().zip(rotated.size()).is_none_or(|(packed, rotated)| {
                    rotated.must_reach(1)
                        && (packed.over(&rotated) * rotated).merge(&packed).is_some()
                });
                ensure!(
                    divides,
                    InvalidModel,
                    "a width of {packed} doesn't make heads of {rotated}"
                );
                [batch.clone(), Dim::Unknown, steps.clone(), rotated.clone()]
            }
            _ => heads::dims(input, self.0.heads)?,
        };
        heads::agreed("width", &rotated, &self.0.rotated.map_or(width.clone(), Dim::Known))?;
        ensure!(
            rules::at_most(&rotated, &width),
            InvalidModel,
            "`rotary_embedding_dim` is more than a head's width of {width}"
        );
        let positions = rules::indices(node, 1)?;
        if positions.rank() == 2 {
            let refined = rules::broadcast_into(&[batch, steps], positions)?;
            (dims[0], dims[input.rank() - 2]) = (refined[0].clone(), refined[1].clone());
        } else if positions.rank() > 0 {
            rules::fit(node, 1, [1.into()])?;
        }
        Ok(TensorType { dtype, dims }.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (input < 2 && rows.axis == 0 && node.optional(input)?.rank() > 1).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (given, tables) = (lowering.input(0)?, [lowering.input(2)?, lowering.input(3)?]);
        let by_width = |packed: &Size| packed.over(&tables[0].dims()[1] * 2usize).pin().max(1);
        let heads =
            self.0.heads.or_else(|| (given.rank() == 3).then(|| by_width(&given.dims()[2])));
        let input = heads::split(lowering, &given, heads)?;
        let mut positions = emit::input_as(lowering, 1, DType::I64)?;
        if positions.rank() < 2 {
            let steps = emit::counting(lowering, &input.dims()[2])?;
            positions = emit::binary(lowering, &steps, Binary::Add, &positions)?;
        }
        let result = Angles { tables, positions, is_interleaved: self.0.interleaved }
            .rotate(lowering, &input)?;
        let result = if given.rank() == 3 { heads::merge(lowering, &result)? } else { result };
        lowering.set_output(0, result)
    }
}
