//! The preprocessing that models for WinML start with.

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, ComputesInF32, Dim, Lowering, Node, Operator, RowAxis, Types};
use nervure_tensor::{Result, Tensor, ensure};

use crate::emit::layout;
use crate::{Formula, emit, rules};

/// Multiplies an image by one number, and adds a bias for each channel.
#[derive(Component, Clone, Debug, PartialEq)]
#[require(ComputesInF32)]
pub struct ImageScaler {
    scale: f32,
    /// Empty if there is none.
    bias: Vec<f32>,
}

impl ImageScaler {
    pub fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            scale: attributes.take_or("scale", 1.0)?,
            bias: attributes.take_or("bias", Vec::new())?,
        })
    }
}

impl Operator for ImageScaler {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (image, biases) = (node.input(0)?, self.bias.len());
        rules::same_float([image])?;
        ensure!(image.rank() == 4, InvalidModel, "{image} must have four axes");
        let fits = biases == 0 || image.dims[1].merge(&Dim::Known(biases)).is_some();
        ensure!(fits, InvalidModel, "{image} doesn't have a channel for each of {biases} biases");
        Ok(image.clone().into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (rows.axis != 1).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let image = lowering.input(0)?;
        let (mut formula, mut inputs) = (Formula::input(0) * self.scale, vec![image.clone()]);
        if !self.bias.is_empty() {
            let bias = Tensor::from_slice(&[self.bias.len()], &self.bias)?;
            let bias = lowering.constant(emit::converted(&bias, image.dtype())?)?;
            inputs.push(layout::per_channel(lowering, &bias, image.rank())?);
            formula = formula + Formula::input(1);
        }
        let result = emit::formula(lowering, &formula, &inputs, image.dims())?;
        lowering.set_output(0, result)
    }
}
