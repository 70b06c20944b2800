//! Exact sums of products of bytes, which convolutions and matrix products share.

use nervure_exec::{Needs, Shapes, Size, SizeList};
use nervure_graph::{Lowering, View, Work};
use nervure_kernels::quantised::{
    InputPacker, Int8Convolution, apply_epilogue, subtract_weight_zero_points, widen,
};
use nervure_kernels::spatial::Filters;
use nervure_tensor::{DType, Result, Tensor};

use super::affine::Terms;
use crate::Formula;
use crate::emit::epilogue::{Finishing, Summing, sums_buffer};
use crate::emit::{Kernels, convert, layout, padding};
use crate::spatial::conv;
use crate::spatial::window::{Padding, Sliding};

/// Weights as the kernel reads them.
pub struct Weights {
    pub filters: Filters,
    pub packed: View,
    /// The `i32` zero point of each column of each group, unless all are 0.
    pub zeros: Option<View>,
}

/// Lays out bytes that weren't packed ahead of time.
pub fn pack(lowering: &mut Lowering<'_>, view: &View, filters: Filters) -> Result<View> {
    let (source, is_signed) = (lowering.dense(view)?, view.dtype() == DType::I8);
    let packed = lowering.buffer(DType::I32, &filters.packed_int8_shape())?;
    lowering.step("pack bytes", 64 * packed.elements(), [&source], [&packed], move |io| {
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
    if node.value(position).map_or(shift == 0 && !node.has_input(position), |own| is_centred(&own))
    {
        return Ok(None);
    }
    let mut terms = Terms::default();
    let zeros = match lowering.optional(position)?.filter(|view| view.elements() != 1) {
        Some(view) => terms.read(lowering, &view)?,
        None => terms.scalar(lowering, position)?,
    };
    let lowered: Formula = zeros - f32::from(shift);
    let lowered = terms.emit(lowering, &lowered, shape)?;
    let zeros = convert(lowering, &lowered, DType::I32)?;
    lowering.dense(&zeros).map(Some)
}

/// Convolves bytes that are `[batch, axes…, groups, channels]`, less their zero point. The result is
/// `[batch, axes…, groups * columns]`: finished, or else the `i32` sums.
pub fn convolve(
    lowering: &mut Lowering<'_>,
    (image, zero): (&View, Option<View>),
    weights: &Weights,
    sliding: &Sliding,
    finishing: Option<&Finishing>,
) -> Result<View> {
    let Weights { filters, packed, zeros } = weights;
    let zero = zero.map_or_else(|| padding::zero(lowering, image), Ok)?;
    let axes = sliding.axes(&image.dims()[1..image.rank() - 2])?;
    let (source, isa) =
        (in_quads(lowering, image, &zero, axes.iter().map(|(_, pads)| pads))?, lowering.isa());
    let flip = if image.dtype() == DType::I8 { 0x80 } else { 0 };
    let known = lowering.constant_behind(packed).map(Tensor::as_slice).transpose()?;
    let is_widened = Int8Convolution::is_faster_widened(isa, *filters, known);
    let source = if is_widened { widened(lowering, &source)? } else { source };
    let sum = |lowering: &mut Lowering<'_>,
               filters: Filters,
               packed: &View,
               finishing: Option<&Finishing>|
     -> Result<View> {
        let (
            Filters { groups, in_channels: channels, out_channels: columns, taps, .. },
            mut unpadded,
        ) = (filters, sliding.clone());
        unpadded.window.padding = Padding::Listed(Vec::new());
        let pixels = axes.iter().map(|(size, _)| size.clone());
        let shape = SizeList::from_iter(
            [image.dims()[0].clone()].into_iter().chain(pixels).chain([(groups * columns).into()]),
        );
        let sums = sums_buffer(lowering, finishing, &shape)?;
        let resize = move |shapes: &Shapes<'_>, earlier: Option<Int8Convolution>| {
            let (mut quads, sums) = (shapes.input(0), shapes.output(0));
            quads.strides.iter_mut().for_each(|stride| *stride /= if is_widened { 2 } else { 4 });
            let windows = unpadded.windows(
                shapes,
                (&quads, groups * columns),
                earlier.map(|own| own.windows),
            )?;
            Ok((
                Int8Convolution { windows, filters, is_widened },
                conv::needs(filters, &sums, sums.elements().saturating_mul(taps * channels)),
            ))
        };
        let label = conv::label("byte conv", (filters, sliding), &sums);
        Summing { label, inputs: &[&source, &zero, packed], sizes: &[], resize }.add(
            lowering,
            finishing,
            &sums,
            move |convolution, io, target| {
                convolution.run(isa, io.input(0), io.input::<u8>(1)[0] ^ flip, io.input(2), target);
            },
        )?;
        Ok(sums)
    };
    let sums = sum(lowering, *filters, packed, finishing.filter(|_| zeros.is_none()))?;
    let Some(zeros) = zeros else { return Ok(sums) };

    // A column of ones gives the total of each window, which the zero points multiply.
    let Filters { groups, in_channels: channels, out_channels: columns, taps, .. } = *filters;
    let (one, totalling) =
        (lowering.constant(Tensor::scalar(1i8))?, Filters { out_channels: 1, ..*filters });
    let ones = pack(lowering, &one.broadcast(&[groups, channels, taps]), totalling)?;
    let (totals, result) =
        (sum(lowering, totalling, &ones, None)?, lowering.buffer(DType::I32, sums.dims())?);
    let width = groups * columns;
    let resize = move |shapes: &Shapes<'_>, _| {
        Ok(((), Needs::of_rows(shapes, width, 8 * shapes.output(0).elements())))
    };
    lowering.open_step(
        "remove zero points",
        [&sums, &totals, zeros],
        [&result],
        &[],
        resize,
        move |(), io| {
            let block = io.block();
            let (first, target) = (block.rows().start, block.into_slice());
            let (sums, totals) = (&io.input(0)[first * width..], &io.input(1)[first * groups..]);
            subtract_weight_zero_points(isa, groups, io.input(2), sums, totals, target);
            Ok(())
        },
    );
    let Some(finishing) = finishing else { return Ok(result) };
    let finished = finishing.buffer(lowering, result.dims())?;
    let step = Summing { label: "finish sums".into(), inputs: &[&result], sizes: &[], resize };
    finishing.step(lowering, step, &finished, move |(), io, target| {
        apply_epilogue(isa, io.input(0), target)
    })?;
    Ok(finished)
}

/// Bytes in fours, as a kernel that widens them reads them.
fn widened(lowering: &mut Lowering<'_>, quads: &View) -> Result<View> {
    let mut shape = SizeList::from(quads.dims());
    shape[quads.rank() - 1] = shape[quads.rank() - 1].over(2);
    let (isa, words) = (lowering.isa(), lowering.buffer(DType::U32, &shape)?);
    lowering.step("widen bytes", Work::PerElement(1), [quads], [&words], move |io| {
        widen(isa, io.input(0), io.output(0));
        Ok(())
    });
    Ok(words)
}

/// An image as the kernel reads it: dense `u8`s, with each group's channels in whole fours. The sums
/// start from those of all the weights, so the padding has to be there to be read.
fn in_quads<'a>(
    lowering: &mut Lowering<'_>,
    image: &View,
    zero: &View,
    pads: impl Iterator<Item = &'a [Size; 2]>,
) -> Result<View> {
    let (mut shape, mut starts, last) =
        (SizeList::from(image.dims()), Vec::new(), image.rank() - 1);
    for (size, [before, after]) in shape[1..].iter_mut().zip(pads) {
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
        let start = shapes
            .sizes()
            .zip(&strides[1..])
            .map(|(start, &stride)| start as usize * stride as usize)
            .sum();
        Ok((
            InputPacker::new(&source.shape, [&source.strides, &strides], start, is_signed),
            Needs::whole(Work::PerElement(1)),
        ))
    };
    lowering.open_step(
        "lay out bytes",
        [&source, zero],
        [&result],
        &starts,
        resize,
        move |quadding, io| {
            quadding.run(isa, io.input(0), io.input(1)[0], io.output(0));
            Ok(())
        },
    );
    Ok(result)
}
