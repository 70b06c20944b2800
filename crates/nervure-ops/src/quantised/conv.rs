//! Convolution of bytes.

use bevy_ecs::prelude::*;
use nervure_exec::{Geometry, Shapes, Size, SizeList};
use nervure_graph::{Attributes, Lowering, Node, Operator, RowAxis, TensorType, Types, View};
use nervure_kernels::quantised::{DepthwiseOperands, Int8Depthwise};
use nervure_kernels::spatial::{ConvOutput, DepthwiseInput, Direction};
use nervure_tensor::{DType, Result, ensure, error};
use smallvec::smallvec;

use super::accumulate::{self, Weights};
use super::affine::{self, Terms};
use crate::emit::epilogue::{Finishing, Summing};
use crate::emit::layout::{self, Order};
use crate::emit::{Codes, Kernels, convert};
use crate::rules::known_shape;
use crate::spatial::{Conv, conv};
use crate::{Formula, HasWeights, Packing, PackingRule};

/// With this many products of bytes or fewer, a sum in `f32` is exact.
const MOST_EXACT_TAPS: usize = (1 << f32::MANTISSA_DIGITS) / (255 * 255);

/// A convolution of bytes.
#[derive(Component, Clone, Debug, PartialEq)]
#[require(HasWeights = HasWeights::of::<Self>())]
pub struct IntegerConv {
    /// Its geometry, and any activation that fusion has given it.
    pub conv: Conv,
    form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    /// `ConvInteger`, which gives the sums.
    Sums,
    /// `QLinearConv`, which adds an `i32` bias, scales the sums once, and rounds.
    Linear,
    /// It has the same inputs, but scales the sums to real numbers and adds a real bias. Those are the
    /// result, unless it has a scale to quantise them to this type by.
    Real(Option<DType>),
}

/// Where all have the image's zero point, and where `QLinearConv` has its further inputs.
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

    /// What a forward convolution of dequantised operands comes to. Its inputs are the codes, scale and
    /// zero point of the image, the same of the filters, two that are omitted, and the bias.
    pub fn real(conv: &Conv) -> Option<Self> {
        (conv.window.direction == Direction::Forward && conv.activation.is_none())
            .then(|| Self { conv: conv.clone(), form: Form::Real(None) })
    }

    /// Whether its result is real.
    pub fn is_real(&self) -> bool {
        self.form == Form::Real(None)
    }

    /// The same with its real result quantised. Its activation may only be a clamp.
    #[must_use]
    pub fn quantised(&self, dtype: DType) -> Self {
        Self { form: Form::Real(Some(dtype)), ..self.clone() }
    }

    /// The positions of the filters and of their zero points.
    fn filters(&self) -> [usize; 2] {
        if self.form == Form::Sums { [1, 3] } else { [3, 5] }
    }

    fn finishing(&self, lowering: &mut Lowering<'_>) -> Result<Option<Finishing>> {
        if self.form == Form::Sums {
            return Ok(None);
        }
        let (mut terms, bias) = (Terms::default(), lowering.optional(BIAS)?);
        let count = lowering.input(FILTER_SCALE)?.elements();
        let mut scale = terms.scalar(lowering, IMAGE_SCALE)?
            * per_filter(lowering, &mut terms, FILTER_SCALE, 2)?;
        let (bias, shift, codes) = match self.form {
            Form::Real(dtype) => {
                (None, bias, dtype.map(|own| Codes::at(lowering, own, RESULT_SCALE)).transpose()?)
            }
            _ => {
                scale = scale / terms.scalar(lowering, RESULT_SCALE)?;
                let zero = lowering.input(RESULT_ZERO)?;
                let bias = bias.map(|bias| convert(lowering, &bias, DType::F32)).transpose()?;
                (bias, None, Some(Codes { dtype: zero.dtype(), scale: None, zero: Some(zero) }))
            }
        };
        let lists = [bias, Some(terms.emit(lowering, &scale, &[count])?), shift];
        Ok(Some(
            Finishing { lists, codes, ..Finishing::default() }.followed_by(self.conv.activation),
        ))
    }

    /// A dot product of bytes runs across channels, and here there is only one. So it sums in `f32`.
    fn depthwise(
        &self,
        lowering: &mut Lowering<'_>,
        shape: &[usize],
        finishing: Finishing,
    ) -> Result<View> {
        let (image, [position, zeros], mut terms) =
            (lowering.input(0)?, self.filters(), Terms::default());
        let zeros = per_filter(lowering, &mut terms, zeros, shape.len() + 1)?;
        let centred =
            lowering.input(position).and_then(|codes| terms.read(lowering, &codes))? - zeros;
        let packed =
            terms.emit(lowering, &centred, shape).and_then(|own| self.conv.pack(lowering, &own))?;

        let codes =
            Codes { dtype: image.dtype(), scale: None, zero: lowering.optional(IMAGE_ZERO)? };
        let (filters, sliding) =
            (self.conv.filters(shape), self.conv.window.with_kernel(&shape[2..]));
        let source = layout::with_adjacent_channels(lowering, &image)?;
        // Any open size will do to tell whether the kernel has this geometry.
        let usual =
            source.dims().iter().map(|size| size.known().unwrap_or(1 << 8) as usize).collect();
        if conv::depthwise(
            &sliding,
            &Geometry { shape: usual, strides: smallvec![0; source.rank()] },
            filters,
        )
        .is_none()
        {
            let centred = codes.dequantise(lowering, &image)?;
            return self.conv.emit_with(lowering, &centred, (&packed, shape), finishing);
        }
        let result = finishing.buffer(lowering, &sliding.result(&image, filters.groups)?)?;
        let (mut inputs, isa, label) = (
            vec![source, packed],
            lowering.isa(),
            conv::label("byte conv", (filters, &sliding), &result),
        );
        let (coding, inputs) = (codes.bind(&mut inputs), &Vec::from_iter(&inputs));
        let resize = move |shapes: &Shapes<'_>, _| {
            let (source, result) = (shapes.input(0), shapes.output(0));
            let in_rows = conv::depthwise(&sliding, &source, filters)
                .ok_or_else(|| error!(InvalidInput, "its image is empty"))?;
            let in_patches = Int8Depthwise::new(
                &sliding.slides(&source.shape[1..])?,
                &sliding.pixel_strides(&source),
            );
            Ok((
                (in_rows, in_patches),
                conv::needs(filters, &result, result.elements() * filters.taps),
            ))
        };
        let step = Summing { label, inputs, sizes: &[], resize };
        if finishing.codes.is_none() {
            finishing.step(lowering, step, &result, move |(in_rows, _), io, target| {
                in_rows.run(
                    isa,
                    DepthwiseInput::Quantised(io.input(0), coding(io)),
                    io.input(1),
                    target,
                );
            })?;
        } else {
            finishing.bare_step(lowering, step, &result, move |kernels, io, epilogue, own| {
                let (source, weights, coding) =
                    ((io.input(0), coding(io)), io.input(1), own.expect("the result is bytes"));
                match kernels {
                    (_, Some(in_patches)) => in_patches.run(
                        isa,
                        DepthwiseOperands {
                            source: source.0,
                            source_quantisation: source.1,
                            weights,
                            epilogue,
                            quantisation: coding,
                        },
                        io.block(),
                    ),
                    (in_rows, None) => in_rows.run(
                        isa,
                        DepthwiseInput::Quantised(source.0, source.1),
                        weights,
                        &ConvOutput::quantised(&mut io.block(), epilogue, coding),
                    ),
                }
            })?;
        }
        Ok(Order::channel_last(image.rank()).undo(&result))
    }

    /// The result, or else the sums as `i32`s or as `f32`s that are exact.
    fn emit(&self, lowering: &mut Lowering<'_>) -> Result<View> {
        let (node, [position, zeros]) = (lowering.node(), self.filters());
        let (shape, finishing) = (known_shape(&node, position)?, self.finishing(lowering)?);
        let filters = self.conv.filters(&shape);
        if filters.is_depthwise() && filters.taps <= MOST_EXACT_TAPS {
            return self.depthwise(lowering, &shape, finishing.unwrap_or_default());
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
            let codes = Codes { dtype: image.dtype(), scale: None, zero: zero.clone() };
            let (source, weights) = ((&codes, &sliding), (position, filters));
            if let Some(result) =
                super::winograd::convolve(lowering, source, weights, finishing.as_ref())?
            {
                return Ok(order.undo(&result));
            }
        }
        order.within(&image, |image| {
            let mut grouped = SizeList::from(&image.dims()[..image.rank() - 1]);
            grouped.extend([filters.groups, filters.in_channels].map(Size::from));
            let (image, weights) =
                (lowering.reshape(image, &grouped)?, Weights { filters, packed, zeros });
            accumulate::convolve(lowering, (&image, zero), &weights, &sliding, finishing.as_ref())
        })
    }
}

/// An input that has one number, or one for each filter, along axis 1 of `rank` axes.
fn per_filter(
    lowering: &mut Lowering<'_>,
    terms: &mut Terms,
    position: usize,
    rank: usize,
) -> Result<Formula> {
    match lowering.optional(position)?.filter(|view| view.elements() != 1) {
        Some(list) => {
            layout::per_channel(lowering, &list, rank).and_then(|v| terms.read(lowering, &v))
        }
        None => terms.scalar(lowering, position),
    }
}

impl Operator for IntegerConv {
    fn name(&self) -> &str {
        if self.form == Form::Sums { "ConvInteger" } else { "QLinearConv" }
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let ([filters, zeros], scale) =
            (self.filters(), |at| (self.form != Form::Sums).then_some(at));
        let (bias, of_filters) = (node.optional(BIAS), [scale(FILTER_SCALE), Some(zeros)]);
        let dims = self.conv.dims(node.input(0)?, node.input(filters)?, bias)?;
        let of_image = [scale(IMAGE_SCALE), Some(IMAGE_ZERO)];
        affine::check_scalars(node, affine::byte_type(node, 0)?, of_image)?;
        affine::check_types(node, affine::byte_type(node, filters)?, of_filters)?;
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
        ensure!(bias.is_none_or(|own| own.dtype == DType::I32), InvalidModel, "its bias isn't i32");
        let dtype = affine::byte_type(node, RESULT_ZERO)?;
        affine::check_scalars(node, dtype, [Some(RESULT_SCALE), Some(RESULT_ZERO)])?;
        Ok(TensorType { dtype, dims }.into())
    }

    fn row_axis(
        &self,
        node: &Node<'_>,
        position: usize,
        rows: RowAxis,
        _: usize,
    ) -> Option<RowAxis> {
        (position == 0 && self.conv.keeps_rows(node.optional(self.filters()[0])?, rows))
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
