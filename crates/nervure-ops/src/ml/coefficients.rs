//! A matrix of weights that is an attribute.

use nervure_graph::{Attributes, Lowering, View};
use nervure_kernels::Isa;
use nervure_kernels::gemm::Layout;
use nervure_kernels::pack::{Matrix, PANEL};
use nervure_kernels::pointwise::Binary;
use nervure_tensor::{DType, Result, Tensor, ensure};

use super::lists;
use crate::emit::{self, Weights};

/// A row of weights for each result, packed once for all plans.
#[derive(Clone, Debug, PartialEq)]
pub struct Coefficients {
    pub features: usize,
    pub results: usize,
    /// `[results, features]`.
    pub plain: Tensor,
    packed: Tensor,
}

impl Coefficients {
    /// Takes an attribute that holds `results` equal rows.
    pub fn new(attributes: &mut Attributes, name: &str, results: usize) -> Result<Self> {
        let weights = attributes.require::<Vec<f32>>(name)?;
        let len = weights.len();
        ensure!(
            len > 0 && len.is_multiple_of(results),
            InvalidModel,
            "the {len} `{name}` don't make {results} rows"
        );
        let features = len / results;
        let mut packed = vec![0.0; results.next_multiple_of(PANEL) * features];
        let matrix = Matrix { k: features, columns: results, strides: [1, features as isize] };
        matrix.pack(Isa::best(), &weights, 0, &mut packed);
        let plain = Tensor::from_vec(&[results, features], weights)?;
        Ok(Self { features, results, plain, packed: lists::vector(packed)? })
    }

    /// The product of each row of an `f32` or `f64` matrix with each row of weights.
    pub fn multiply(&self, lowering: &mut Lowering<'_>, rows: &View) -> Result<View> {
        if rows.dtype() == DType::F64 {
            let plain = lowering.constant(self.plain.clone())?;
            let wide = emit::cast(lowering, &plain.swapped(0, 1), DType::F64)?;
            return emit::matmul(lowering, rows, &wide);
        }
        let packed = lowering.constant(self.packed.clone())?;
        let view = lowering.reshape(&packed, &[packed.elements() / PANEL, PANEL])?;
        let (k, columns) = (self.features.into(), self.results.into());
        emit::gemm(
            lowering,
            rows,
            &Weights { view, layout: Layout::Packed, k, columns },
            None,
            None,
        )
    }

    /// As [`Self::multiply`], plus `f32` intercepts that broadcast to a row.
    pub fn apply(
        &self,
        lowering: &mut Lowering<'_>,
        rows: &View,
        intercepts: &Tensor,
    ) -> Result<View> {
        let product = self.multiply(lowering, rows)?;
        let intercepts = lowering.constant(intercepts.clone())?;
        let intercepts = emit::cast(lowering, &intercepts, rows.dtype())?;
        emit::binary(lowering, &product, Binary::Add, &intercepts)
    }
}
