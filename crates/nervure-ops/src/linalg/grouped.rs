//! Matmul with a choice of weights for each row, as in a mixture of experts.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes, Size};
use nervure_graph::{
    Attributes, ComputesInF32, Dim, Lowering, Node, Operator, RowAxis, TensorType, Types, View,
    Work,
};
use nervure_tensor::{DType, Result, Span};

use crate::emit::{LoweringExt, Weights};
use crate::indexing::{look_up, out_of_range};
use crate::rules::fit;
use crate::{Formula, HasWeights, Packing, PackingRule, emit, rules};

/// Multiplies each row of its first input by the matrices of its second that its third names for
/// that row, and adds their optional biases.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(ComputesInF32, HasWeights = HasWeights::of::<Self>())]
pub struct GroupedMatMul {
    /// How each matrix is read.
    pub weights: Packing,
}

impl GroupedMatMul {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { weights: Packing::of_matrix(attributes.take_or("transB", false)?) })
    }

    /// Reads each chosen matrix in place.
    fn in_place(self, lowering: &mut Lowering<'_>, shape: &[Size]) -> Result<View> {
        let rows = emit::input_as(lowering, 0, DType::F32)?;
        let choices = emit::input_as(lowering, 2, DType::I64)?;
        let weights = Weights::of_input(lowering, 1, self.weights)?;
        let result = lowering.buffer(DType::F32, shape)?;
        let (layout, isa) = (weights.layout, lowering.isa());
        let resize = move |shapes: &Shapes<'_>| {
            let (weights, [k], result) =
                (shapes.input(1), shapes.input(0).last(), shapes.output(0));
            let [per_row, columns] = result.last();
            let origin = Span::of(&weights.shape, &weights.strides).origin;
            let gemm = Weights::gemm_at(layout, &weights, [1, k, columns]);
            let state = (gemm, [per_row, weights.shape[0], origin], weights.strides[0]);
            Ok((state, Needs::whole(Work::Products(result.elements().saturating_mul(k)))))
        };
        let (inputs, outputs) = ([&rows, &weights.view, &choices], [&result]);
        lowering.resizable_step("grouped gemm", inputs, outputs, resize, move |state, io| {
            let &(gemm, [per_row, groups, origin], stride) = state;
            let (rows, weights) = (io.input::<f32>(0), io.input::<f32>(1));
            for (number, (&group, target)) in
                io.input::<i64>(2).iter().zip(io.output(0).chunks_mut(gemm.columns)).enumerate()
            {
                if !(0..groups as i64).contains(&group) {
                    return Err(out_of_range(group, groups));
                }
                // If K is 0, the weights are empty.
                let matrix = weights
                    .get(origin.wrapping_add_signed(group as isize * stride)..)
                    .unwrap_or_default();
                gemm.run(isa, &rows[number / per_row * gemm.k..], matrix, None, target);
            }
            Ok(())
        });
        Ok(result)
    }

    /// Copies the chosen matrices first, which serves any type.
    fn gathered(self, lowering: &mut Lowering<'_>) -> Result<View> {
        let (rows, weights, choices) = (lowering.input(0)?, lowering.input(1)?, lowering.input(2)?);
        let weights = if self.weights == Packing::Plain { weights } else { weights.swapped(1, 2) };
        let chosen = look_up(lowering, &weights, &choices)?;
        Ok(emit::matmul(lowering, &emit::unsqueezed(&emit::unsqueezed(&rows, 1), 1), &chosen)?
            .indexed(2, 0))
    }
}

impl Operator for GroupedMatMul {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let any = || Dim::Unknown;
        let [groups, height, width] = fit(node, 1, [any(), any(), any()])?;
        let (k, columns) =
            if self.weights == Packing::Plain { (height, width) } else { (width, height) };
        let [rows, _] = fit(node, 0, [any(), k])?;
        let [_, columns] = fit(node, 3, [groups, columns])?;
        rules::indices(node, 2)?;
        let [rows, choices] = fit(node, 2, [rows, any()])?;
        let dtype = rules::same_float_at(node, &[0, 1, 3])?;
        Ok(TensorType::new(dtype, [rows, choices, columns]).into())
    }

    fn row_axis(&self, _: &Node<'_>, position: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (position == 2 || (position, rows.axis) == (0, 0)).then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (shape, x) = (lowering.output_dims(0)?, Formula::input);
        let mut result = match lowering.node().input(0)?.dtype {
            DType::F32 => self.in_place(lowering, &shape)?,
            _ => self.gathered(lowering)?,
        };
        if let Some(biases) = lowering.optional(3)? {
            let choices = lowering.input(2)?;
            let biases = look_up(lowering, &biases, &choices)?;
            result = emit::formula(lowering, &(x(0) + x(1)), &[result, biases], &shape)?;
        }
        lowering.set_output(0, result)
    }
}

impl PackingRule for GroupedMatMul {
    fn packing(&self, position: usize) -> Option<Packing> {
        (position == 1).then_some(self.weights)
    }
}
