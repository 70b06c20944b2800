//! Exact int8 accumulation, which convolutions and matmuls share.

use nervure_exec::{Needs, Shapes, SizeList};
use nervure_graph::{Lowering, View, Work};
use nervure_kernels::quantised::{
    InputPacker, Int8Convolution, apply_epilogue, subtract_weight_zero_points, widen,
};
use nervure_kernels::spatial::Filters;
use nervure_tensor::{DType, Result, Tensor};

use super::affine::FormulaBuilder;
use crate::Formula;
use crate::emit::epilogue::{AccumulatingStep, FusedEpilogue, result_buffer};
use crate::emit::{LoweringExt, convert, layout, padding};
use crate::spatial::conv;
use crate::spatial::window::{OutputAxis, Padding, SlidingWindow};

/// Weights as the kernel reads them.
pub struct Weights {
    pub filters: Filters,
    pub packed: View,
    /// The `i32` zero point of each column of each group, unless all are 0.
    pub zeros: Option<View>,
}

/// Packs int8 weights that weren't packed ahead of time.
pub fn pack(lowering: &mut Lowering<'_>, view: &View, filters: Filters) -> Result<View> {
    let (source, is_signed) = (lowering.dense(view)?, view.dtype() == DType::I8);
    let packed = lowering.buffer(DType::I32, &filters.packed_int8_shape())?;
    lowering.step("pack int8 weights", 64 * packed.elements(), [&source], [&packed], move |io| {
        filters.pack_int8(io.input(0), is_signed, io.output(0));
        Ok(())
    });
    Ok(packed)
}

/// The zero points of weights of `dtype` once they are packed, unless all are 0. The input at
/// `position`, if it is given, broadcasts to `shape`, which has an element for each column.
pub fn weight_zeros(
    lowering: &mut Lowering<'_>,
    dtype: DType,
    position: usize,
    shape: &[usize],
) -> Result<Option<View>> {
    let (node, shift) = (lowering.node(), if dtype == DType::U8 { 128 } else { 0 });
    let is_centred = |zeros: &Tensor| zeros.as_bytes().iter().all(|&zero| zero == shift);
    if node
        .value(position)
        .map_or(shift == 0 && !node.has_input(position), |zeros| is_centred(&zeros))
    {
        return Ok(None);
    }
    let mut builder = FormulaBuilder::default();
    let zeros = match lowering.optional(position)?.filter(|view| view.elements() != 1) {
        Some(view) => builder.read(lowering, &view)?,
        None => builder.scalar(lowering, position)?,
    };
    let lowered: Formula = zeros - f32::from(shift);
    let lowered = builder.emit(lowering, &lowered, shape)?;
    let zeros = convert(lowering, &lowered, DType::I32)?;
    lowering.dense(&zeros).map(Some)
}

/// Convolves an int8 image of `[batch, axes…, groups, channels]`, less its zero point. The result
/// is `[batch, axes…, groups * columns]`. Without an epilogue, it holds the `i32` accumulators.
pub fn convolve(
    lowering: &mut Lowering<'_>,
    (image, zero): (&View, Option<View>),
    weights: &Weights,
    sliding: &SlidingWindow,
    epilogue: Option<&FusedEpilogue>,
) -> Result<View> {
    let Weights { filters, packed, zeros } = weights;
    let zero = zero.map_or_else(|| padding::zero(lowering, image), Ok)?;
    let axes = sliding.axes(&image.dims()[1..image.rank() - 2])?;
    let (source, isa) = (pack_input(lowering, image, &zero, &axes)?, lowering.isa());
    let flip = if image.dtype() == DType::I8 { 0x80 } else { 0 };
    let known = lowering.constant_behind(packed).map(Tensor::as_slice).transpose()?;
    let is_widened = Int8Convolution::is_faster_widened(isa, *filters, known);
    let source = if is_widened { widened(lowering, &source)? } else { source };
    let sum = |lowering: &mut Lowering<'_>,
               filters: Filters,
               packed: &View,
               epilogue: Option<&FusedEpilogue>|
     -> Result<View> {
        let Filters { groups, in_channels: channels, out_channels: columns, taps, .. } = filters;
        let mut unpadded = sliding.clone();
        unpadded.window.padding = Padding::Listed(Vec::new());
        let mut shape = SizeList::from(&image.dims()[..1]);
        shape.extend(axes.iter().map(|axis| axis.size.clone()).chain([(groups * columns).into()]));
        let sums = result_buffer(lowering, epilogue, &shape)?;
        let resize = move |shapes: &Shapes<'_>, earlier: Option<Int8Convolution>| {
            let (mut quads, sums) = (shapes.input(0), shapes.output(0));
            quads.strides.iter_mut().for_each(|stride| *stride /= if is_widened { 2 } else { 4 });
            let earlier = earlier.map(|kernel| kernel.windows);
            let windows = unpadded.windows(shapes, (&quads, groups * columns), earlier)?;
            let needs =
                conv::needs(filters, &sums, sums.elements().saturating_mul(taps * channels));
            Ok((Int8Convolution { windows, filters, is_widened }, needs))
        };
        let label = conv::label("int8 conv", (filters, sliding), &sums);
        let step =
            AccumulatingStep { label, inputs: &[&source, &zero, packed], sizes: &[], resize };
        step.add(lowering, epilogue, &sums, move |convolution, io, target| {
            convolution.run(isa, io.input(0), io.input::<u8>(1)[0] ^ flip, io.input(2), target);
        })?;
        Ok(sums)
    };
    let sums = sum(lowering, *filters, packed, epilogue.filter(|_| zeros.is_none()))?;
    let Some(zeros) = zeros else { return Ok(sums) };

    // A column of ones gives the total of each window, which the zero points multiply.
    let Filters { groups, in_channels: channels, out_channels: columns, taps, .. } = *filters;
    let one = lowering.constant(Tensor::scalar(1i8))?;
    let totalling = Filters { out_channels: 1, ..*filters };
    let ones = pack(lowering, &one.broadcast(&[groups, channels, taps]), totalling)?;
    let totals = sum(lowering, totalling, &ones, None)?;
    let result = lowering.buffer(DType::I32, sums.dims())?;
    let width = groups * columns;
    let resize = move |shapes: &Shapes<'_>, _| {
        Ok(((), Needs::of_rows(shapes, width, 8 * shapes.output(0).elements())))
    };
    let (inputs, outputs) = ([&sums, &totals, zeros], [&result]);
    lowering.open_step("remove zero points", inputs, outputs, &[], resize, move |(), io| {
        let block = io.block();
        let (first, target) = (block.rows().start, block.into_slice());
        let (sums, totals) = (&io.input(0)[first * width..], &io.input(1)[first * groups..]);
        subtract_weight_zero_points(isa, groups, io.input(2), sums, totals, target);
        Ok(())
    });
    let Some(epilogue) = epilogue else { return Ok(result) };
    let output = epilogue.buffer(lowering, result.dims())?;
    let step =
        AccumulatingStep { label: "epilogue".into(), inputs: &[&result], sizes: &[], resize };
    epilogue.step(lowering, step, &output, move |(), io, target| {
        apply_epilogue(isa, io.input(0), target)
    })?;
    Ok(output)
}

/// Widens a packed input to 16 bits, for the kernel that reads it so.
fn widened(lowering: &mut Lowering<'_>, quads: &View) -> Result<View> {
    let mut shape = SizeList::from(quads.dims());
    shape[quads.rank() - 1] = shape[quads.rank() - 1].over(2);
    let (isa, words) = (lowering.isa(), lowering.buffer(DType::U32, &shape)?);
    lowering.step("widen int8", Work::PerElement(1), [quads], [&words], move |io| {
        widen(isa, io.input(0), io.output(0));
        Ok(())
    });
    Ok(words)
}

/// Lays an image out as the kernel reads it: dense `u8`s, with each group's channels rounded up to
/// a multiple of four. The spatial padding is written out too, because the kernel corrects for the
/// zero point with the sum of all the weights.
fn pack_input(
    lowering: &mut Lowering<'_>,
    image: &View,
    zero: &View,
    axes: &[OutputAxis],
) -> Result<View> {
    let (mut shape, mut starts, last) =
        (SizeList::from(image.dims()), Vec::new(), image.rank() - 1);
    for (size, OutputAxis { pads: [before, after], .. }) in shape[1..].iter_mut().zip(axes) {
        *size = &*size + before + after;
        starts.push(before.clone());
    }
    shape[last] = shape[last].over_rounding_up(4) * 4;
    let is_ready = image.dims() == &shape[..] && image.dtype() == DType::U8;
    let source = if is_ready || !layout::runs_forward(image) {
        lowering.dense(image)?
    } else {
        image.clone()
    };
    if is_ready {
        return Ok(source);
    }
    let (result, isa, is_signed) =
        (lowering.buffer(DType::U8, &shape)?, lowering.isa(), source.dtype() == DType::I8);
    let resize = move |shapes: &Shapes<'_>, _| {
        let (source, mut strides) = (shapes.input(0), shapes.output(0).strides);
        strides[..last].iter_mut().for_each(|stride| *stride /= 4);
        let starts = shapes.sizes().zip(&strides[1..]);
        let start = starts.map(|(start, &stride)| start as usize * stride as usize).sum();
        let needs = Needs::whole(Work::PerElement(1));
        Ok((InputPacker::new(&source.shape, [&source.strides, &strides], start, is_signed), needs))
    };
    let (inputs, outputs) = ([&source, zero], [&result]);
    lowering.open_step("pack int8 input", inputs, outputs, &starts, resize, move |packer, io| {
        packer.run(isa, io.input(0), io.input(1)[0], io.output(0));
        Ok(())
    });
    Ok(result)
}
