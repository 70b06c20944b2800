//! Products with a choice of weights for each row, as in a mixture of experts.

use bevy_ecs::prelude::*;
use nervure_exec::{Needs, Shapes, Size};
use nervure_graph::{
    Attributes, ComputesInF32, Dim, Lowering, Node, Operator, RowAxis, TensorType, Types, View,
    Work,
};
use nervure_tensor::{DType, Result, Span};

use crate::emit::{Kernels, Weights};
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
        Ok(Self {
            weights: if attributes.take_or("transB", false)? {
                Packing::Transposed
            } else {
                Packing::Plain
            },
        })
    }

    /// Reads each chosen matrix in place.
    fn in_place(self, lowering: &mut Lowering<'_>, shape: &[Size]) -> Result<View> {
        let (rows, choices) =
            (emit::input_as(lowering, 0, DType::F32)?, emit::input_as(lowering, 2, DType::I64)?);
        let (weights, result) =
            (Weights::of_input(lowering, 1, self.weights)?, lowering.buffer(DType::F32, shape)?);
        let (layout, isa) = (weights.layout, lowering.isa());
        let resize = move |shapes: &Shapes<'_>| {
            let (weights, [depth], result) =
                (shapes.input(1), shapes.input(0).last(), shapes.output(0));
            let ([per_row, columns], origin) =
                (result.last(), Span::of(&weights.shape, &weights.strides).origin);
            let state = (
                Weights::gemm_at(layout, &weights, [1, depth, columns]),
                [per_row, weights.shape[0], origin],
                weights.strides[0],
            );
            Ok((state, Needs::whole(Work::Products(result.elements().saturating_mul(depth)))))
        };
        lowering.resizable_step(
            "grouped gemm",
            [&rows, &weights.view, &choices],
            [&result],
            resize,
            move |&(gemm, [per_row, groups, origin], stride), io| {
                let (rows, weights) = (io.input::<f32>(0), io.input::<f32>(1));
                for (number, (&group, target)) in
                    io.input::<i64>(2).iter().zip(io.output(0).chunks_mut(gemm.columns)).enumerate()
                {
                    if !(0..groups as i64).contains(&group) {
                        return Err(out_of_range(group, groups));
                    }
                    // With no depth, the weights are empty.
                    let matrix = weights
                        .get(origin.wrapping_add_signed(group as isize * stride)..)
                        .unwrap_or_default();
                    gemm.run(isa, &rows[number / per_row * gemm.k..], matrix, None, target);
                }
                Ok(())
            },
        );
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
        let (depth, columns) =
            if self.weights == Packing::Plain { (height, width) } else { (width, height) };
        let ([rows, _], [_, columns]) =
            (fit(node, 0, [any(), depth])?, fit(node, 3, [groups, columns])?);
        rules::indices(node, 2)?;
        let [rows, choices] = fit(node, 2, [rows, any()])?;
        let dtype = rules::same_float(
            [0, 1, 3].into_iter().filter_map(|position| node.optional(position)),
        )?;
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
