//! Int8 convolution.

use bevy_ecs::prelude::*;
use nervure_exec::{Geometry, Shapes, Size, SizeList};
use nervure_graph::{Attributes, Lowering, Node, Operator, RowAxis, TensorType, Types, View};
use nervure_kernels::quantised::{DepthwiseOperands, Int8Depthwise};
use nervure_kernels::spatial::{ConvOutput, DepthwiseInput, Direction};
use nervure_tensor::{DType, Result, ensure, error};
use smallvec::smallvec;

use super::accumulate::{self, Weights};
use super::affine::{self, FormulaBuilder};
use crate::emit::epilogue::{AccumulatingStep, FusedEpilogue};
use crate::emit::layout::{self, Order};
use crate::emit::{LoweringExt, QuantParams, convert};
use crate::rules::known_shape;
use crate::spatial::{Conv, conv};
use crate::{Formula, HasWeights, Packing, PackingRule};

/// A sum of up to this many int8 products is exact in `f32`.
const MAX_EXACT_TAPS: usize = (1 << f32::MANTISSA_DIGITS) / (255 * 255);

/// A convolution of `i8` or `u8` operands.
#[derive(Component, Clone, Debug, PartialEq)]
#[require(HasWeights = HasWeights::of::<Self>())]
pub struct IntegerConv {
    /// Its geometry, and any activation that fusion has given it.
    pub conv: Conv,
    form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    /// `ConvInteger`, which gives the `i32` accumulators.
    Sums,
    /// `QLinearConv`, which adds an `i32` bias, scales the sums once, and rounds.
    Linear,
    /// A fused form with the inputs of `QLinearConv`, which scales the accumulators to `f32` and
    /// adds an `f32` bias. If a type is given, the result is then quantised to it.
    Real(Option<DType>),
}

/// The positions of the inputs. All forms have the image's zero point, and `ConvInteger` lacks the
/// rest.
const IMAGE_ZERO: usize = 2;
const IMAGE_SCALE: usize = 1;
const FILTER_SCALE: usize = 4;
const RESULT_SCALE: usize = 6;
const RESULT_ZERO: usize = 7;
const BIAS: usize = 8;

impl IntegerConv {
    /// The position of the result's scale, which its zero point follows.
    pub const RESULT_SCALE: usize = RESULT_SCALE;

    pub(crate) fn unscaled(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { conv: Conv::new(Direction::Forward, attributes)?, form: Form::Sums })
    }

    pub(crate) fn scaled(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self { form: Form::Linear, ..Self::unscaled(attributes)? })
    }

    /// The int8 form of a forward convolution whose operands are dequantised. Its inputs are the
    /// values, scale and zero point of the image, the same for the filters, two omitted ones, and
    /// the bias.
    pub fn real(conv: &Conv) -> Option<Self> {
        (conv.window.direction == Direction::Forward && conv.activation.is_none())
            .then(|| Self { conv: conv.clone(), form: Form::Real(None) })
    }

    /// Whether it is the fused form that gives `f32`.
    pub fn is_real(&self) -> bool {
        self.form == Form::Real(None)
    }

    /// The same convolution with its `f32` result quantised. Its activation may only be a clamp.
    #[must_use]
    pub fn quantised(&self, dtype: DType) -> Self {
        Self { form: Form::Real(Some(dtype)), ..self.clone() }
    }

    /// The positions of the filters and of their zero points.
    fn filters(&self) -> [usize; 2] {
        if self.form == Form::Sums { [1, 3] } else { [3, 5] }
    }

    fn epilogue(&self, lowering: &mut Lowering<'_>) -> Result<Option<FusedEpilogue>> {
        if self.form == Form::Sums {
            return Ok(None);
        }
        let (mut builder, bias) = (FormulaBuilder::default(), lowering.optional(BIAS)?);
        let count = lowering.input(FILTER_SCALE)?.elements();
        let mut scale = builder.scalar(lowering, IMAGE_SCALE)?
            * per_filter(lowering, &mut builder, FILTER_SCALE, 2)?;
        let mut epilogue = FusedEpilogue::default();
        if let Form::Real(dtype) = self.form {
            let params = dtype.map(|dtype| QuantParams::at(lowering, dtype, RESULT_SCALE));
            (epilogue.shift, epilogue.quantisation) = (bias, params.transpose()?);
        } else {
            scale = scale / builder.scalar(lowering, RESULT_SCALE)?;
            let zero = lowering.input(RESULT_ZERO)?;
            epilogue.bias = bias.map(|bias| convert(lowering, &bias, DType::F32)).transpose()?;
            epilogue.quantisation = Some(QuantParams::unscaled(zero.dtype(), Some(zero)));
        }
        epilogue.scale = Some(builder.emit(lowering, &scale, &[count])?);
        Ok(Some(epilogue.with_activation(self.conv.activation)))
    }

    /// Int8 dot-product instructions sum across channels, and a depthwise filter has only one. So
    /// this accumulates in `f32`.
    fn depthwise(
        &self,
        lowering: &mut Lowering<'_>,
        shape: &[usize],
        epilogue: FusedEpilogue,
    ) -> Result<View> {
        let (image, [position, zeros], mut builder) =
            (lowering.input(0)?, self.filters(), FormulaBuilder::default());
        let zeros = per_filter(lowering, &mut builder, zeros, shape.len() + 1)?;
        let centred =
            lowering.input(position).and_then(|weights| builder.read(lowering, &weights))? - zeros;
        let packed = builder
            .emit(lowering, &centred, shape)
            .and_then(|weights| self.conv.pack(lowering, &weights))?;

        let params = QuantParams::unscaled(image.dtype(), lowering.optional(IMAGE_ZERO)?);
        let filters = self.conv.filters(shape);
        let sliding = self.conv.window.with_kernel(&shape[2..]);
        let source = layout::with_adjacent_channels(lowering, &image)?;
        // Any open size will do to tell whether the kernel has this geometry.
        let usual =
            source.dims().iter().map(|size| size.known().unwrap_or(1 << 8) as usize).collect();
        let example = Geometry { shape: usual, strides: smallvec![0; source.rank()] };
        if conv::depthwise(&sliding, &example, filters).is_none() {
            let centred = params.dequantise(lowering, &image)?;
            return self.conv.emit_with(lowering, &centred, (&packed, shape), epilogue);
        }
        let result = epilogue.buffer(lowering, &sliding.result(&image, filters.groups)?)?;
        let mut inputs = vec![source, packed];
        let isa = lowering.isa();
        let label = conv::label("int8 conv", (filters, &sliding), &result);
        let (quantisation, inputs) = (params.bind(&mut inputs), &Vec::from_iter(&inputs));
        let resize = move |shapes: &Shapes<'_>, _| {
            let (source, result) = (shapes.input(0), shapes.output(0));
            let in_rows = conv::depthwise(&sliding, &source, filters)
                .ok_or_else(|| error!(InvalidInput, "its image is empty"))?;
            let window_axes = sliding.window_axes(&source.shape[1..])?;
            let in_patches = Int8Depthwise::new(&window_axes, &sliding.pixel_strides(&source));
            let needs = conv::needs(filters, &result, result.elements() * filters.taps);
            Ok(((in_rows, in_patches), needs))
        };
        let step = AccumulatingStep { label, inputs, sizes: &[], resize };
        if epilogue.quantisation.is_none() {
            epilogue.step(lowering, step, &result, move |(in_rows, _), io, target| {
                let source = DepthwiseInput::Quantised(io.input(0), quantisation(io));
                in_rows.run(isa, source, io.input(1), target);
            })?;
        } else {
            epilogue.raw_step(lowering, step, &result, move |kernels, io, epilogue, output| {
                let (source, source_quantisation, weights) =
                    (io.input(0), quantisation(io), io.input(1));
                let quantisation = output.expect("the result is quantised");
                match kernels {
                    (_, Some(in_patches)) => {
                        let operands = DepthwiseOperands {
                            source,
                            source_quantisation,
                            weights,
                            epilogue,
                            quantisation,
                        };
                        in_patches.run(isa, operands, io.block());
                    }
                    (in_rows, None) => in_rows.run(
                        isa,
                        DepthwiseInput::Quantised(source, source_quantisation),
                        weights,
                        &ConvOutput::quantised(&mut io.block(), epilogue, quantisation),
                    ),
                }
            })?;
        }
        Ok(Order::channel_last(image.rank()).undo(&result))
    }

    /// Gives the result of the epilogue. Without one, it gives the exact accumulators as `i32` or
    /// `f32`.
    fn emit(&self, lowering: &mut Lowering<'_>) -> Result<View> {
        let (node, [position, zeros]) = (lowering.node(), self.filters());
        let (shape, epilogue) = (known_shape(&node, position)?, self.epilogue(lowering)?);
        let filters = self.conv.filters(&shape);
        if filters.is_depthwise() && filters.taps <= MAX_EXACT_TAPS {
            return self.depthwise(lowering, &shape, epilogue.unwrap_or_default());
        }
        let packed = match lowering.packed(position)? {
            Some(packed) => packed,
            None => lowering
                .input(position)
                .and_then(|view| accumulate::pack(lowering, &view, filters))?,
        };
        let zeros =
            accumulate::weight_zeros(lowering, node.input(position)?.dtype, zeros, &shape[..1])?;
        let (image, sliding) = (lowering.input(0)?, self.conv.window.with_kernel(&shape[2..]));
        let (order, zero) = (Order::channel_last(image.rank()), lowering.optional(IMAGE_ZERO)?);
        #[cfg(target_arch = "x86_64")]
        if self.conv.weights() == Packing::UnstridedFilters && zeros.is_none() {
            let params = QuantParams::unscaled(image.dtype(), zero.clone());
            let (source, weights) = ((&params, &sliding), (position, filters));
            if let Some(result) =
                super::winograd::convolve(lowering, source, weights, epilogue.as_ref())?
            {
                return Ok(order.undo(&result));
            }
        }
        order.within(&image, |image| {
            let mut grouped = SizeList::from(&image.dims()[..image.rank() - 1]);
            grouped.extend([filters.groups, filters.in_channels].map(Size::from));
            let image = lowering.reshape(image, &grouped)?;
            let weights = Weights { filters, packed, zeros };
            accumulate::convolve(lowering, (&image, zero), &weights, &sliding, epilogue.as_ref())
        })
    }
}

/// An input that has one number, or one for each filter, along axis 1 of `rank` axes.
fn per_filter(
    lowering: &mut Lowering<'_>,
    builder: &mut FormulaBuilder,
    position: usize,
    rank: usize,
) -> Result<Formula> {
    match lowering.optional(position)?.filter(|view| view.elements() != 1) {
        Some(list) => {
            layout::per_channel(lowering, &list, rank).and_then(|v| builder.read(lowering, &v))
        }
        None => builder.scalar(lowering, position),
    }
}

impl Operator for IntegerConv {
    fn name(&self) -> &str {
        if self.form == Form::Sums { "ConvInteger" } else { "QLinearConv" }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let [filters, zeros] = self.filters();
        let scale = |at| (self.form != Form::Sums).then_some(at);
        let (bias, of_filters) = (node.optional(BIAS), [scale(FILTER_SCALE), Some(zeros)]);
        let dims = self.conv.dims(node.input(0)?, node.input(filters)?, bias)?;
        let of_image = [scale(IMAGE_SCALE), Some(IMAGE_ZERO)];
        affine::check_scalars(node, affine::int8_type(node, 0)?, of_image)?;
        affine::check_types(node, affine::int8_type(node, filters)?, of_filters)?;
        for list in of_filters.into_iter().filter_map(|position| node.optional(position?)) {
            let fits = matches!(&list.dims[..], [len] if len.merge(&dims[1]).is_some());
            let is_scalar = list.elements().is_none_or(|len| len == 1);
            ensure!(fits || is_scalar, InvalidModel, "{list} doesn't fit {} filters", dims[1]);
        }
        match self.form {
            Form::Sums => return Ok(TensorType { dtype: DType::I32, dims }.into()),
            Form::Real(dtype) => {
                return Ok(TensorType { dtype: dtype.unwrap_or(DType::F32), dims }.into());
            }
            Form::Linear => {}
        }
        ensure!(
            bias.is_none_or(|bias| bias.dtype == DType::I32),
            InvalidModel,
            "its bias isn't i32"
        );
        let dtype = affine::int8_type(node, RESULT_ZERO)?;
        affine::check_scalars(node, dtype, [Some(RESULT_SCALE), Some(RESULT_ZERO)])?;
        Ok(TensorType { dtype, dims }.into())
    }

    fn row_axis(&self, node: &Node<'_>, input: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        (input == 0 && self.conv.keeps_rows(node.optional(self.filters()[0])?, rows))
            .then_some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let mut result = self.emit(lowering)?;
        if self.form == Form::Sums {
            result = convert(lowering, &result, DType::I32)?;
        }
        lowering.set_output(0, result)
    }
}

impl PackingRule for IntegerConv {
    fn packing(&self, position: usize) -> Option<Packing> {
        (position == self.filters()[0]).then(|| self.conv.weights())
    }
}
