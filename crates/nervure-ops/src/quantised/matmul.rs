//! Int8 matrix multiplication.

use bevy_ecs::prelude::*;
use nervure_exec::{Size, SizeList, sizes};
use nervure_graph::{Attributes, Dim, Lowering, Node, Operator, RowAxis, TensorType, Types, View};
use nervure_kernels::pointwise::Binary;
use nervure_tensor::{DType, Result, ensure};

use super::accumulate::{self, Weights};
use super::affine::{self, FormulaBuilder};
use super::linear::DynamicQuantizeLinear;
use crate::emit::epilogue::{FusedActivation, FusedEpilogue};
use crate::emit::{LoweringExt, QuantParams, convert};
use crate::rules::known_shape;
use crate::spatial::window::Window;
use crate::{HasWeights, MatMul, Packing, PackingRule, rules};

/// A position at which no operator here has an input.
const NONE: usize = 15;

/// Any of the int8 matmul operators. They differ in which inputs they have, and at which positions.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[require(HasWeights = HasWeights::of::<Self>())]
pub struct IntegerMatMul {
    name: &'static str,
    /// The positions of a scale and a zero point: of the first input, the weights and the result.
    /// A first input that has neither is real, and is quantised first.
    of_input: [usize; 2],
    of_weights: [usize; 2],
    of_result: [usize; 2],
    weights: usize,
    /// The position of an addend. An integer one is added before scaling, and a float after.
    bias: usize,
    packing: Packing,
    /// The further scale of a `QGemm`. The other forms have none.
    alpha: Option<f32>,
    transposes_input: bool,
    /// An activation for the `f32` result. Fusion sets this and the next field, if
    /// [`Self::is_open`].
    pub activation: Option<FusedActivation>,
    /// The type that a real result is quantised to, by the scale at [`Self::RESULT_SCALE`].
    pub quantised_type: Option<DType>,
}

impl IntegerMatMul {
    /// The position of the bias among the inputs of [`Self::TO_FLOAT`].
    pub const BIAS: usize = 6;
    /// The position at which fusion puts the result's scale. Its zero point follows.
    pub const RESULT_SCALE: usize = 7;

    /// `MatMulInteger`.
    pub const UNSCALED: Self = Self {
        name: "MatMulInteger",
        of_input: [NONE, 2],
        of_weights: [NONE, 3],
        of_result: [NONE; 2],
        weights: 1,
        bias: NONE,
        packing: Packing::Plain,
        alpha: None,
        transposes_input: false,
        activation: None,
        quantised_type: None,
    };
    pub(crate) const SCALED: Self = Self {
        name: "QLinearMatMul",
        of_input: [1, 2],
        of_weights: [4, 5],
        of_result: [6, 7],
        weights: 3,
        ..Self::UNSCALED
    };
    pub(crate) const DYNAMIC: Self = Self {
        name: "DynamicQuantizeMatMul",
        of_input: [NONE; 2],
        of_weights: [2, 3],
        bias: 4,
        ..Self::UNSCALED
    };
    /// `MatMulIntegerToFloat`, whose inputs are two int8 operands, their scales, their zero points,
    /// and an `f32` bias.
    pub const TO_FLOAT: Self = Self {
        name: "MatMulIntegerToFloat",
        of_input: [2, 4],
        of_weights: [3, 5],
        bias: Self::BIAS,
        ..Self::UNSCALED
    };

    /// The same with its weights read in this way.
    #[must_use]
    pub fn with_packing(self, packing: Packing) -> Self {
        Self { packing, ..self }
    }

    /// Whether it is a [`Self::TO_FLOAT`] that gives `f32`, and whose epilogue can take on more.
    pub fn is_open(&self, node: &Node<'_>) -> bool {
        let is_plain =
            node.output(0).is_some_and(|ty| ty.dtype == DType::F32) && self.is_by_column(node);
        self.name == Self::TO_FLOAT.name && is_plain
    }

    /// Whether it has one matrix of weights, and its scale and bias vary only by column.
    fn is_by_column(&self, node: &Node<'_>) -> bool {
        let is_row =
            |ty: &TensorType| ty.dims.iter().rev().skip(1).all(|dim| *dim == Dim::Known(1));
        node.optional(self.weights).is_some_and(|weights| weights.rank() == 2)
            && [self.of_weights[0], self.bias]
                .into_iter()
                .filter_map(|at| node.optional(at))
                .all(is_row)
    }

    pub(crate) fn gemm(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            name: "QGemm",
            of_result: [7, 8],
            bias: 6,
            packing: Packing::of_matrix(attributes.take_or("transB", false)?),
            alpha: Some(attributes.take_or("alpha", 1.0)?),
            transposes_input: attributes.take_or("transA", false)?,
            ..Self::SCALED
        })
    }

    fn is_dynamic(&self) -> bool {
        self.of_input == [NONE; 2]
    }

    fn is_gemm(&self) -> bool {
        self.alpha.is_some()
    }

    fn result_type(&self, node: &Node<'_>) -> Result<DType> {
        if let Some(dtype) = self.quantised_type {
            return Ok(dtype);
        }
        match (node.has_input(self.of_result[0]), node.optional(self.of_weights[0])) {
            (true, _) => affine::int8_type(node, self.of_result[1]),
            (false, Some(scale)) => Ok(scale.dtype),
            (false, None) => Ok(DType::I32),
        }
    }

    /// The accumulators, after the epilogue if there is one. Their shape is `[batch…, rows,
    /// columns]`, even where an operand is a vector.
    fn sums(
        &self,
        lowering: &mut Lowering<'_>,
        (a, zero): (&View, Option<View>),
        epilogue: Option<&FusedEpilogue>,
    ) -> Result<View> {
        let (node, mut a) = (lowering.node(), a.clone());
        let mut b_shape = known_shape(&node, self.weights)?;
        if b_shape.len() == 1 {
            b_shape.push(1);
        }
        if a.rank() == 1 {
            a = crate::emit::unsqueezed(&a, 0);
        }
        let (a_batch, matrix) = a.dims().split_at(a.rank() - 2);
        let (b_batch, b_matrix) = b_shape.split_at(b_shape.len() - 2);
        let batch = SizeList::from(&lowering.output_dims(0)?[..a_batch.len().max(b_batch.len())]);
        let with = |batch: &[usize], matrix: &[usize]| [batch, matrix].concat();

        // With one matrix on the right it is one tall GEMM. Several become the groups of a
        // convolution.
        let is_tall = b_batch.iter().all(|&size| size == 1);
        let groups =
            &if is_tall { b_batch.to_vec() } else { batch.iter().map(Size::pin).collect() };
        let filters = self.packing.filters(&with(groups, b_matrix)).expect("it has two axes");
        let packed = match lowering.packed(self.weights)? {
            Some(packed) if packed.shape()[0] == filters.groups => packed,
            _ => {
                let b = lowering.input(self.weights)?;
                let b = lowering.reshape(&b, &b_shape)?.broadcast(&with(groups, b_matrix));
                accumulate::pack(lowering, &b, filters)?
            }
        };
        let (dtype, columns) = (node.input(self.weights)?.dtype, filters.out_channels);
        let zeros = accumulate::weight_zeros(
            lowering,
            dtype,
            self.of_weights[1],
            &with(groups, &[1, columns]),
        )?;

        let rows = &matrix[0] * if is_tall { batch.iter().product() } else { Size::ONE };
        let all = a.broadcast(&[&batch[..], matrix].concat());
        let image =
            lowering.reshape(&all, &sizes![1, filters.groups, &rows, &matrix[1]])?.swapped(1, 2);
        let weights = Weights { filters, packed, zeros };
        let pointwise = Window::PLAIN.with_kernel(&[1]);
        let sums = accumulate::convolve(lowering, (&image, zero), &weights, &pointwise, epilogue)?;
        let sums = lowering.reshape(&sums, &sizes![rows, filters.groups, columns])?.swapped(0, 1);
        lowering.reshape(&sums, &[batch, sizes![&matrix[0], columns]].concat())
    }

    /// The epilogue, given the scale of the first input.
    fn epilogue(&self, lowering: &mut Lowering<'_>, scale: &View) -> Result<FusedEpilogue> {
        let (node, mut builder) = (lowering.node(), FormulaBuilder::default());
        let scale = lowering.reshape(scale, &[])?;
        let mut of_weights = lowering.input(self.of_weights[0])?;
        if of_weights.elements() == 1 {
            of_weights = lowering.reshape(&of_weights, &[])?;
        }
        let mut scale = builder.read(lowering, &scale)? * builder.read(lowering, &of_weights)?;
        if let Some(alpha) = self.alpha {
            scale = scale * alpha;
        }
        let mut quantisation = self
            .quantised_type
            .map(|dtype| QuantParams::at(lowering, dtype, Self::RESULT_SCALE))
            .transpose()?;
        if node.has_input(self.of_result[0]) {
            scale = scale / builder.scalar(lowering, self.of_result[0])?;
            let zero = lowering.input(self.of_result[1])?;
            quantisation = Some(QuantParams::unscaled(zero.dtype(), Some(zero)));
        }
        let scale = Some(builder.emit(lowering, &scale, of_weights.dims())?);
        let addend = lowering.optional(self.bias)?;
        let addend = addend.map(|view| convert(lowering, &view, DType::F32)).transpose()?;
        let (bias, shift) = if self.is_gemm() { (addend, None) } else { (None, addend) };
        let epilogue =
            FusedEpilogue { bias, scale, shift, quantisation, ..FusedEpilogue::default() };
        Ok(epilogue.with_activation(self.activation))
    }
}

/// Applies an epilogue as separate steps, so that its bias, scale and shift may broadcast in any
/// way.
fn separate_epilogue(
    lowering: &mut Lowering<'_>,
    sums: &View,
    epilogue: FusedEpilogue,
) -> Result<View> {
    let mut builder = FormulaBuilder::default();
    let mut formula = builder.read(lowering, sums)?;
    let lists = [epilogue.bias, epilogue.scale, epilogue.shift];
    for (function, list) in [Binary::Add, Binary::Mul, Binary::Add].into_iter().zip(lists) {
        if let Some(list) = list {
            formula = formula.zip(function, builder.read(lowering, &list)?);
        }
    }
    let real = builder.emit(lowering, &formula, sums.dims())?;
    epilogue.quantisation.map_or(Ok(real.clone()), |params| params.quantise(lowering, &real))
}

impl Operator for IntegerMatMul {
    fn name(&self) -> &str {
        self.name
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let (mut a, b) = (node.input(0)?.clone(), node.input(self.weights)?);
        let are_matrices = a.rank() == 2 && b.rank() == 2;
        ensure!(are_matrices || !self.is_gemm(), InvalidModel, "{a} and {b} must be matrices");
        if self.transposes_input {
            a.dims.reverse();
        }
        let dims = MatMul { weights: self.packing, ..MatMul::PLAIN }.dims(&a, b)?;
        let given = |positions: [usize; 2]| positions.map(|at| node.has_input(at).then_some(at));
        match self.is_dynamic() {
            true => rules::require_f32(a.dtype)?,
            false => {
                affine::check_scalars(node, affine::int8_type(node, 0)?, given(self.of_input))?
            }
        }
        affine::check_types(node, affine::int8_type(node, self.weights)?, given(self.of_weights))?;
        let dtype = self.result_type(node)?;
        affine::check_scalars(node, dtype, given(self.of_result))?;

        // The weights' scales and zero points may vary along any axis but K.
        let mut columns = b.dims.clone();
        if self.packing == Packing::Transposed {
            columns.reverse();
        }
        columns[b.rank().saturating_sub(2)] = Dim::Known(1);
        for ty in self.of_weights.into_iter().filter_map(|position| node.optional(position)) {
            if ty.elements() != Some(1) {
                rules::broadcast_into(&columns, ty)?;
            }
        }
        if let Some(bias) = node.optional(self.bias) {
            let real = if self.quantised_type.is_some() { DType::F32 } else { dtype };
            let is_typed = bias.dtype == if self.is_gemm() { DType::I32 } else { real };
            ensure!(is_typed, InvalidModel, "its bias can't be {bias}");
            rules::broadcast_into(if self.is_gemm() { &dims } else { &columns }, bias)?;
        }
        Ok(TensorType { dtype, dims }.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        // A scale that is chosen in each run depends on every row.
        (input == 0 && !self.is_dynamic() && node.optional(self.weights)?.rank() <= 2)
            .then_some(())?;
        let is_shared = |dim: &Dim| *dim == Dim::Known(1);
        let bias = node.optional(self.bias).map_or(&[][..], |bias| &bias.dims);
        bias.iter().rev().skip(1).all(is_shared).then_some(())?;
        match self.transposes_input {
            true => (rows.axis == 1).then(|| rows.at(0)),
            false => (rows.axis + 1 < node.optional(0)?.rank()).then_some(rows),
        }
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let input = lowering.input(0)?;
        let (a, scale, zero) = if self.is_dynamic() {
            let [quantised, scale, zero] = DynamicQuantizeLinear::emit(lowering, &input)?;
            (quantised, Some(scale), Some(zero))
        } else {
            let a = if self.transposes_input { input.swapped(0, 1) } else { input };
            (a, lowering.optional(self.of_input[0])?, lowering.optional(self.of_input[1])?)
        };
        let epilogue = scale.map(|scale| self.epilogue(lowering, &scale)).transpose()?;
        let is_fused = self.is_by_column(&lowering.node());
        let mut result = self.sums(lowering, (&a, zero), epilogue.as_ref().filter(|_| is_fused))?;
        if let Some(epilogue) = epilogue.filter(|_| !is_fused) {
            result = separate_epilogue(lowering, &result, epilogue)?;
        }
        let result = convert(lowering, &result, self.result_type(&lowering.node())?)?;
        let result = lowering.reshape(&result, &lowering.output_dims(0)?)?;
        lowering.set_output(0, result)
    }
}

impl PackingRule for IntegerMatMul {
    fn packing(&self, position: usize) -> Option<Packing> {
        (position == self.weights).then_some(self.packing)
    }
}
