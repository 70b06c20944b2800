//! Exact sums of products of bytes, which convolutions and matrix products share.

use nervure_exec::{Grid, Io};
use nervure_graph::{Formula, Lowering, Sizes, View};
use nervure_kernels::quantised::{
    ByteConvolution, Quadding, finish_sums, remove_weight_zeros, widen,
};
use nervure_kernels::spatial::{Direction, Filters, Slide, Target, Windows};
use nervure_kernels::walk::dense_strides;
use nervure_tensor::{DType, Result, Tensor};

use super::affine::Terms;
use crate::cast::convert;
use crate::spatial::conv::{result_shape, summing};
use crate::spatial::finishing::{Finishing, Summing};
use crate::spatial::{layout, padding};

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
    let packed = lowering.buffer(DType::I32, &filters.packed_byte_shape())?;
    lowering.step("pack bytes", 64 * packed.elements(), [&source], [&packed], move |io| {
        filters.pack_bytes(io.input(0), is_signed, io.output(0));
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
    slides: &[Slide],
    finishing: Option<&Finishing>,
) -> Result<View> {
    let Weights { filters, packed, zeros } = weights;
    let zero = zero.map_or_else(|| padding::zero(lowering, image), Ok)?;
    let source = in_quads(lowering, image, &zero, slides)?;
    let flip = if image.dtype() == DType::I8 { 0x80 } else { 0 };

    let unpadded = |(slide, &input): (&Slide, _)| Slide { input, pads: [0; 2], ..*slide };
    let slides: Vec<_> = slides.iter().zip(&source.shape()[1..]).map(unpadded).collect();
    let mut quads = Sizes::from(source.shape());
    quads[source.rank() - 1] /= 4;
    let (strides, batch, isa) = (dense_strides(&quads), image.shape()[0], lowering.isa());
    let known = lowering.constant_behind(packed).map(Tensor::as_slice).transpose()?;
    let is_widened = ByteConvolution::is_quicker_widened(isa, *filters, known);
    let source = if is_widened { widened(lowering, &source)? } else { source };
    let sum = |lowering: &mut Lowering<'_>,
               filters: Filters,
               packed: &View,
               finishing: Option<&Finishing>|
     -> Result<View> {
        let Filters { groups, channels, columns, taps, .. } = filters;
        let shape = result_shape(batch, &slides, groups * columns);
        let sums = Summing::buffer(lowering, finishing, &shape)?;
        let windows = Windows::new(
            batch,
            &slides,
            Direction::Forward,
            &strides[..=slides.len()],
            groups * columns,
        )?;
        let (convolution, inputs) =
            (ByteConvolution { windows, filters, is_widened }, [&source, &zero, packed]);
        let step = summing(
            "byte conv",
            (filters, &slides),
            &sums,
            sums.elements().saturating_mul(taps * channels),
            &inputs,
        );
        let kernel = move |io: &Io<'_>, target: &Target<'_>| {
            convolution.run(isa, io.input(0), io.input::<u8>(1)[0] ^ flip, io.input(2), target);
        };
        step.add(lowering, finishing, &sums, kernel)?;
        Ok(sums)
    };
    let sums = sum(lowering, *filters, packed, finishing.filter(|_| zeros.is_none()))?;
    let Some(zeros) = zeros else { return Ok(sums) };

    // A column of ones gives the total of each window, which the zero points multiply.
    let Filters { groups, channels, columns, taps, .. } = *filters;
    let (one, totalling) =
        (lowering.constant(Tensor::scalar(1i8))?, Filters { columns: 1, ..*filters });
    let ones = pack(lowering, &one.broadcast(&[groups, channels, taps]), totalling)?;
    let (totals, result) =
        (sum(lowering, totalling, &ones, None)?, lowering.buffer(DType::I32, sums.shape())?);
    let (width, work) = (groups * columns, 8 * result.elements());
    let grid = Grid::of_rows([result.elements() / width.max(1), width], work);
    lowering.divided_step(
        "remove zero points",
        work,
        grid,
        [&sums, &totals, zeros],
        [&result],
        move |io| {
            let block = io.block();
            let (first, target) = (block.rows().start, block.into_slice());
            let (sums, totals) = (&io.input(0)[first * width..], &io.input(1)[first * groups..]);
            remove_weight_zeros(isa, groups, io.input(2), (sums, totals), target);
            Ok(())
        },
    );
    let Some(finishing) = finishing else { return Ok(result) };
    let finished = finishing.buffer(lowering, result.shape())?;
    let step = Summing { label: "finish sums".into(), work: work.into(), grid, inputs: &[&result] };
    finishing
        .step(lowering, step, &finished, move |io, target| finish_sums(isa, io.input(0), target))?;
    Ok(finished)
}

/// Bytes in fours, as a kernel that widens them reads them.
fn widened(lowering: &mut Lowering<'_>, quads: &View) -> Result<View> {
    let (isa, words) = (lowering.isa(), lowering.buffer(DType::U32, &[quads.elements() / 2])?);
    lowering.step("widen bytes", words.elements(), [quads], [&words], move |io| {
        widen(isa, io.input(0), io.output(0));
        Ok(())
    });
    Ok(words)
}

/// An image as the kernel reads it: dense `u8`s, with each group's channels in whole fours. The sums
/// start from those of all the weights, so the padding has to be there to be read.
fn in_quads(
    lowering: &mut Lowering<'_>,
    image: &View,
    zero: &View,
    slides: &[Slide],
) -> Result<View> {
    let pads = [[0; 2]].into_iter().chain(slides.iter().map(|slide| slide.pads));
    let pads = Vec::from_iter(pads.chain([[0; 2]; 2]));
    let crops = Vec::from_iter(pads.iter().map(|ends| ends.map(|pad| pad.min(0))));
    let mut source = padding::pad_with(lowering, image, &crops, zero)?;
    let padded = |(&size, ends): (&usize, &[i64; 2])| (size as i64 + ends[0] + ends[1]) as usize;
    let mut shape = Sizes::from_iter(image.shape().iter().zip(&pads).map(padded));
    let last = shape.len() - 1;
    shape[last] = shape[last].next_multiple_of(4);
    let is_whole = source.shape() == &shape[..];
    if !layout::runs_forward(&source) || (is_whole && source.dtype() == DType::U8) {
        source = lowering.dense(&source)?;
    }
    if is_whole && source.dtype() == DType::U8 {
        return Ok(source);
    }

    let result = lowering.buffer(DType::U8, &shape)?;
    shape[last] /= 4;
    let strides = dense_strides(&shape);
    let starts =
        pads.iter().zip(&strides).map(|(ends, &own)| ends[0].max(0) as usize * own as usize);
    let (isa, is_signed) = (lowering.isa(), source.dtype() == DType::I8);
    let quadding =
        Quadding::new(source.shape(), [source.strides(), &strides], starts.sum(), is_signed);
    lowering.step("lay out bytes", result.elements(), [&source, zero], [&result], move |io| {
        quadding.run(isa, io.input(0), io.input(1)[0], io.output(0));
        Ok(())
    });
    Ok(result)
}
