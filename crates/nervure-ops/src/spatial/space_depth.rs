//! Trading an image's channels for its height and width.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Dim, Lowering, Node, Operator, RowAxis, TensorType, Types};
use nervure_tensor::{Result, bail, error};

use super::layout::Order;
use super::window::{size, take_choice};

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
            block: size("blocksize", attributes.require("blocksize")?, 1)?,
            channels_first: take_choice(attributes, "mode", &[("DCR", false), ("CRD", true)])?,
        })
    }
}

impl Operator for SpaceDepth {
    fn name(&self) -> &str {
        if self.to_space { "DepthToSpace" } else { "SpaceToDepth" }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (image, side) = (node.input(0)?, Dim::Known(self.block));
        let [batch, channels, height, width] = &image.dims[..] else {
            bail!(InvalidModel, "{image} must have 4 axes")
        };
        let scaled = |dim: &Dim, by: &Dim, grows: bool| match dim {
            _ if grows => Ok(Dim::product([dim, by])),
            Dim::Known(_) => dim.over(by).ok_or_else(|| {
                error!(InvalidModel, "{image} doesn't divide into blocks of {side}")
            }),
            _ => Ok(Dim::Unknown),
        };
        let dims = [
            batch.clone(),
            scaled(channels, &Dim::product([&side, &side]), !self.to_space)?,
            scaled(height, &side, self.to_space)?,
            scaled(width, &side, self.to_space)?,
        ];
        Ok(TensorType::new(image.dtype, dims).into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (rows.axis == 0).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (image, shape, b) = (lowering.input(0)?, lowering.output_shape(0)?, self.block);
        if image.elements() == 0 {
            let empty = lowering.buffer(image.dtype(), &shape)?;
            return lowering.set_output(0, empty);
        }
        let deep = if self.to_space { image.shape() } else { &shape };
        let (n, c, h, w) = (deep[0], deep[1] / (b * b), deep[2], deep[3]);
        // The input's axes are split, and then put in the order of a channel-last result.
        let (split, order) = match (self.to_space, self.channels_first) {
            (true, false) => ([n, b, b, c, h, w], [0, 4, 1, 5, 2, 3]),
            (true, true) => ([n, c, b, b, h, w], [0, 4, 2, 5, 3, 1]),
            (false, false) => ([n, c, h, b, w, b], [0, 2, 4, 3, 5, 1]),
            (false, true) => ([n, c, h, b, w, b], [0, 2, 4, 1, 3, 5]),
        };
        let (blocks, layout) = (lowering.reshape(&image, &split)?, Order::channel_last(4));
        let result = lowering.reshape(&blocks.permuted(&order), &layout.sizes(&shape))?;
        lowering.set_output(0, layout.undo(&result))
    }
}
