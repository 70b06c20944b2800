//! Trading an image's channels for its height and width.

use bevy_ecs::prelude::*;
use nervure_exec::{Size, SizeList, sizes};
use nervure_graph::{Attributes, Dim, Lowering, Node, Operator, RowAxis, TensorType, Types};
use nervure_tensor::{Result, bail, ensure};

use crate::emit::layout::{Order, is_channel_last};
use crate::rules::{bounded_size, take_choice};

/// `DepthToSpace`, or its inverse `SpaceToDepth`.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct SpaceDepth {
    to_space: bool,
    /// The side of the square of pixels that one deep pixel stands for.
    block: usize,
    /// Whether a deep pixel is `[channels, block, block]`, and not `[block, block, channels]`.
    channels_first: bool,
}

impl SpaceDepth {
    pub fn new(to_space: bool, attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            to_space,
            block: bounded_size("blocksize", attributes.require("blocksize")?, 1)?,
            channels_first: take_choice(attributes, "mode", &[("DCR", false), ("CRD", true)])?,
        })
    }

    fn result(self, image: &TensorType) -> Result<TensorType> {
        let side = Dim::Known(self.block);
        let [batch, channels, height, width] = &image.dims[..] else {
            bail!(InvalidModel, "{image} must have 4 axes")
        };
        let scaled = |dim: &Dim, by: &Dim, grows: bool| -> Result<Dim> {
            let (Some(size), Some(by), false) = (dim.size(), by.size(), grows) else {
                return Ok(Dim::product([dim, by]));
            };
            let divides = (size.over(&by) * &by).merge(&size).is_some();
            ensure!(divides, InvalidModel, "{image} doesn't divide into blocks of {side}");
            Ok(size.over(by).into())
        };
        let dims = [
            batch.clone(),
            scaled(channels, &Dim::product([&side, &side]), !self.to_space)?,
            scaled(height, &side, self.to_space)?,
            scaled(width, &side, self.to_space)?,
        ];
        Ok(TensorType::new(image.dtype, dims))
    }

    /// How the input's axes are split, and their order in the result.
    fn blocks(
        self,
        input: &[Size],
        output: &[Size],
        is_channel_last: bool,
    ) -> (SizeList, [usize; 6]) {
        let (deep, b) = (if self.to_space { input } else { output }, self.block);
        let (n, c, h, w) = (&deep[0], deep[1].over(b * b), &deep[2], &deep[3]);
        let (split, mut order) = match (self.to_space, self.channels_first) {
            (true, false) => (sizes![n, b, b, c, h, w], [0, 3, 4, 1, 5, 2]),
            (true, true) => (sizes![n, c, b, b, h, w], [0, 1, 4, 2, 5, 3]),
            (false, false) => (sizes![n, c, h, b, w, b], [0, 3, 5, 1, 2, 4]),
            (false, true) => (sizes![n, c, h, b, w, b], [0, 1, 3, 5, 2, 4]),
        };
        if is_channel_last {
            order[1..].rotate_left(if self.to_space { 1 } else { 3 });
        }
        (split, order)
    }
}

impl Operator for SpaceDepth {
    fn name(&self) -> &str {
        if self.to_space { "DepthToSpace" } else { "SpaceToDepth" }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        Ok(self.result(node.input(0)?)?.into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (rows.axis == 0).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (image, shape) = (lowering.input(0)?, lowering.output_dims(0)?);
        if image.is_empty() {
            let empty = lowering.buffer(image.dtype(), &shape)?;
            return lowering.set_output(0, empty);
        }
        let (split, order) = self.blocks(image.dims(), &shape, is_channel_last(&image));
        let (blocks, layout) = (lowering.reshape(&image, &split)?, Order::of(&image));
        let result = lowering.reshape(&blocks.permuted(&order), &layout.sizes(&shape))?;
        lowering.set_output(0, layout.undo(&result))
    }
}
