//! Windows that are sums of cosines.

use std::f64::consts::TAU;

use bevy_ecs::prelude::*;
use nervure_graph::{Attributes, Lowering, Node, Operator, Role, TensorType, Types};
use nervure_tensor::{DType, Result};

use crate::{emit, rules};

/// A window, as long as its input says.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Window {
    name: &'static str,
    /// The weights of the constant, and of the first two harmonics.
    weights: [f64; 3],
    /// Whether it is a symmetric window that is one longer, without its last element.
    periodic: bool,
    dtype: DType,
}

impl Window {
    pub(crate) fn blackman(attributes: &mut Attributes) -> Result<Self> {
        Self::new("BlackmanWindow", [0.42, -0.5, 0.08], attributes)
    }

    pub(crate) fn hamming(attributes: &mut Attributes) -> Result<Self> {
        let alpha = attributes.take_or("alpha", 0.54f32)?;
        let beta = attributes.take_or("beta", 0.46f32)?;
        Self::new("HammingWindow", [alpha.into(), (-beta).into(), 0.0], attributes)
    }

    pub(crate) fn hann(attributes: &mut Attributes) -> Result<Self> {
        Self::new("HannWindow", [0.5, -0.5, 0.0], attributes)
    }

    fn new(name: &'static str, weights: [f64; 3], attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            name,
            weights,
            periodic: attributes.take_or("periodic", true)?,
            dtype: attributes.take_or("output_datatype", DType::F32)?,
        })
    }

    fn at(self, position: usize, len: usize) -> f64 {
        let [constant, first, second] = self.weights;
        let period = len as f64 - f64::from(!self.periodic);
        let angle = TAU * position as f64 / period;
        constant + first * libm::cos(angle) + second * libm::cos(2.0 * angle)
    }
}

impl Operator for Window {
    fn name(&self) -> &str {
        self.name
    }

    fn role(&self, _: usize) -> Role {
        Role::Shape
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        Ok(TensorType::new(self.dtype, [rules::length(node, 0)?]).into())
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (shape, window) = (lowering.output_shape(0)?, *self);
        let len = shape[0];
        let wide =
            emit::generated(lowering, "window", (DType::F64, &shape), move |i| window.at(i, len))?;
        emit::set_converted(lowering, &wide)
    }
}
