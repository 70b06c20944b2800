//! A dense layer whose weights have been rounded to int8, because the user asked for that.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Partition, Shapes, sizes};
use nervure_graph::{Lowering, Node, Operator, RowAxis, TensorType, Types, View, Work};
use nervure_kernels::pack::Matrix;
use nervure_kernels::pointwise::Unary;
use nervure_kernels::quantised::DynamicGemm;
use nervure_tensor::{DType, Result, Tensor, ensure};

use crate::emit::LoweringExt;
use crate::{MatMul, rules};

/// In a layer with a shorter side than this, or with fewer weights, quantising costs what it saves.
const SHORTEST_SIDE: usize = 32;
const FEWEST_WEIGHTS: usize = 1 << 13;

/// Multiplies `f32` rows by the weights that [`Self::pack`] gave, and adds an optional bias. Each row is
/// quantised by its own range.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
pub struct Int8MatMul {
    k: usize,
    columns: usize,
    activation: Option<Unary>,
}

impl Int8MatMul {
    /// The operator to take the place of a matmul with weights of this shape, if it would be faster.
    pub fn replacing(matmul: MatMul, shape: &[usize]) -> Option<Self> {
        let &[height, width] = shape else { return None };
        let (k, columns) = if matmul.transposes_b() { (width, height) } else { (height, width) };
        let gains = k.min(columns) >= SHORTEST_SIDE
            && k * columns >= FEWEST_WEIGHTS
            && k <= DynamicGemm::MAX_K;
        gains.then_some(Self { k, columns, activation: matmul.activation() })
    }

    /// Rounds and packs that matmul's weights, unless one isn't finite.
    pub fn pack(self, matmul: MatMul, weights: &[f32]) -> Result<Option<Tensor>> {
        if !weights.iter().all(|weight| weight.is_finite()) {
            return Ok(None);
        }
        let Self { k, columns, .. } = self;
        let strides = if matmul.transposes_b() { [1, k as isize] } else { [columns as isize, 1] };
        let mut packed = Tensor::zeros(DType::I32, &self.kernel().packed_shape())?;
        self.kernel().pack(Matrix { k, columns, strides }, weights, packed.as_mut_slice()?);
        Ok(Some(packed))
    }

    fn kernel(self) -> DynamicGemm {
        DynamicGemm { k: self.k, columns: self.columns, activation: self.activation }
    }

    /// `constants` are the weights, and the bias if there is one.
    fn multiply(self, lowering: &mut Lowering<'_>, a: &View, constants: &[View]) -> Result<View> {
        if lowering.is_lifted(a) {
            return lowering.across_rows(std::slice::from_ref(a), |lowering, a| {
                self.multiply(lowering, &a[0], constants)
            });
        }
        let (Self { k, columns, .. }, kernel, isa) = (self, self.kernel(), lowering.isa());
        let (a, mut dims) = (lowering.dense(a)?, a.dims().to_vec());
        dims.pop();
        let rows: nervure_exec::Size = dims.iter().product();
        let quantised = lowering.buffer(DType::I32, &sizes![&rows, kernel.row_len()])?;
        let resize = move |shapes: &Shapes<'_>| {
            Ok(((), Needs::of_rows(shapes, kernel.row_len(), 4 * shapes.input(0).elements())))
        };
        lowering.resizable_step("quantise rows", [&a], [&quantised], resize, move |(), io| {
            let block = io.block();
            kernel.quantise_rows(isa, &io.input(0)[block.rows().start * k..], block.into_slice());
            Ok(())
        });

        dims.push(columns.into());
        let (result, has_bias) = (lowering.buffer(DType::F32, &dims)?, constants.len() > 1);
        let resize = move |shapes: &Shapes<'_>| {
            let elements = shapes.output(0).elements();
            Ok((
                (),
                Needs::divided(
                    Work::Products(elements.saturating_mul(k)),
                    Partition::of_gemm([elements / columns, columns], k),
                ),
            ))
        };
        let mut label = format!("int8 gemm {rows}×{k}×{columns}");
        label.extend(has_bias.then_some(" + bias"));
        label.extend(self.activation.map(|function| format!(", {function:?}")));
        lowering.resizable_step(
            label,
            [&quantised].into_iter().chain(constants),
            [&result],
            resize,
            move |(), io| {
                kernel.run_block(
                    isa,
                    io.input(0),
                    io.input(1),
                    has_bias.then(|| io.input(2)),
                    io.block(),
                );
                Ok(())
            },
        );
        Ok(result)
    }
}

impl Operator for Int8MatMul {
    fn name(&self) -> &str {
        "MatMul"
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (a, Self { k, columns, .. }) = (node.input(0)?, *self);
        rules::require_f32(a.dtype)?;
        let mut dims = a.dims.clone();
        let fits = dims.pop().and_then(|last| last.merge(&k.into())).is_some();
        ensure!(fits, InvalidModel, "it can't multiply {a} by f32[{k}, {columns}]");
        dims.push(columns.into());
        Ok(TensorType { dtype: DType::F32, dims }.into())
    }

    fn row_axis(&self, node: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (rows.axis + 1 < node.optional(0)?.rank()).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (a, mut constants) = (lowering.input(0)?, vec![lowering.input(1)?]);
        if let Some(bias) = lowering.optional(2)? {
            let flat = lowering.reshape(&bias, &sizes![bias.count()])?;
            constants.push(lowering.dense(&flat.broadcast(&[self.columns]))?);
        }
        let result = self.multiply(lowering, &a, &constants)?;
        lowering.set_output(0, result)
    }
}
