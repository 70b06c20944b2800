//! The mel filter bank.

use bevy_ecs::prelude::*;
use nervure_graph::{AsSizes, Attributes, Dim, Lowering, Node, Operator, Role, TensorType, Types};
use nervure_tensor::{DType, Result, ensure};

use crate::{emit, rules};

/// A matrix from the bins of a spectrum to triangular bands on the mel scale. Its inputs are the
/// number of bands, the length of the transform, the sample rate, and the lower and upper edges.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct MelWeightMatrix {
    /// The type of the weights.
    pub dtype: DType,
}

impl MelWeightMatrix {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { dtype: attributes.take_or("output_datatype", DType::F32)? })
    }
}

/// Returns a function from the index of a triangular band's corner to its frequency bin.
fn corners(bands: usize, [len, rate, lowest, highest]: [f64; 4]) -> Result<impl Fn(usize) -> f64> {
    ensure!(
        rate > 0.0 && 0.0 <= lowest && lowest <= highest,
        InvalidModel,
        "it can't span {lowest} to {highest} Hz at a rate of {rate}"
    );
    // The mel scale's constant factor cancels when converting back to hertz.
    let [low, high] = [lowest, highest].map(|hertz| libm::log1p(hertz / 700.0));
    Ok(move |i| {
        let hertz = 700.0 * libm::expm1(low + i as f64 * (high - low) / (bands + 2) as f64);
        libm::floor((len + 1.0) * hertz / rate)
    })
}

/// The weight of a bin in the band that has these three corners.
fn triangle([bin, left, peak, right]: [f64; 4]) -> f64 {
    if bin == peak {
        1.0
    } else if left < bin && bin < peak {
        (bin - left) / (peak - left)
    } else if peak < bin && bin < right {
        (right - bin) / (right - peak)
    } else {
        0.0
    }
}

impl Operator for MelWeightMatrix {
    fn role(&self, _: usize) -> Role {
        Role::Shape
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        (2..5).try_for_each(|position| rules::number(node, position).map(drop))?;
        let bins = rules::length(node, 1)?.known().map_or(Dim::Unknown, |len| (len / 2 + 1).into());
        Ok(TensorType::new(self.dtype, [bins, rules::length(node, 0)?]).into())
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (node, shape) = (lowering.node(), lowering.output_shape(0)?);
        let number = |position| rules::known(rules::number(&node, position)?);
        let bands = shape[1];
        let corner = corners(bands, [number(1)?, number(2)?, number(3)?, number(4)?])?;
        let corners = emit::generated(lowering, "mel corners", (DType::F64, &[bands + 2]), corner)?;
        let bins =
            emit::generated(lowering, "bins", (DType::F64, &[shape[0], 1]), |bin| bin as f64)?;
        let [left, peak, right] = [0, 1, 2].map(|start| corners.sliced(0, start, bands, 1));
        let (inputs, weight) = ([&bins, &left, &peak, &right], |points| Ok(triangle(points)));
        let dims = shape.to_sizes();
        let wide = emit::zip(lowering, "mel bands".into(), inputs, (DType::F64, &dims), weight)?;
        emit::set_converted(lowering, &wide)
    }
}
