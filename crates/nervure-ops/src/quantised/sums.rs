//! Exact sums of products of bytes, which convolutions and matrix products share.

use nervure_graph::{Formula, Lowering, Sizes, View, Work};
use nervure_kernels::quantised::{ByteConvolution, remove_weight_zeros};
use nervure_kernels::spatial::{Direction, Filters, Slide, Windows};
use nervure_kernels::walk::dense_strides;
use nervure_tensor::{DType, Result, Tensor};

use super::affine::Terms;
use crate::cast::convert;
use crate::spatial::conv::result_shape;
use crate::spatial::pad;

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

/// Convolves bytes that are `[batch, axes…, groups, channels]`, less their zero point. The sums are
/// `[batch, axes…, groups * columns]`.
pub fn convolve(
    lowering: &mut Lowering<'_>,
    (image, zero): (&View, Option<View>),
    weights: &Weights,
    slides: &[Slide],
) -> Result<View> {
    let Weights { filters, packed, zeros } = weights;
    let zero = zero.map_or_else(|| pad::zero(lowering, image), Ok)?;
    // The sums start from those of all the weights, so the padding has to be there to be read.
    let mut amounts = vec![[0; 2]];
    amounts.extend(slides.iter().map(|slide| slide.pads));
    amounts.extend([[0; 2], [0, (filters.channels.wrapping_neg() % 4) as i64]]);
    let padded = pad::pad_with(lowering, image, &amounts, &zero)?;
    let source = unsigned(lowering, &padded)?;
    let flip = if image.dtype() == DType::I8 { 0x80 } else { 0 };

    let unpadded = |(slide, &input): (&Slide, _)| Slide { input, pads: [0; 2], ..*slide };
    let slides: Vec<_> = slides.iter().zip(&source.shape()[1..]).map(unpadded).collect();
    let mut quads = Sizes::from(source.shape());
    quads[source.rank() - 1] /= 4;
    let (strides, batch, isa) = (dense_strides(&quads), image.shape()[0], lowering.isa());
    let mut plan = |filters: Filters| -> Result<_> {
        let (strides, channels) = (&strides[..=slides.len()], filters.groups * filters.columns);
        let sums = lowering.buffer(DType::I32, &result_shape(batch, &slides, channels))?;
        let windows = Windows::new(batch, &slides, Direction::Forward, strides, channels)?;
        Ok((ByteConvolution { windows, filters }, sums))
    };
    let (convolution, sums) = plan(*filters)?;
    let Filters { groups, channels, columns, taps, .. } = *filters;
    let label = format!("byte product {groups} of {taps}×{channels}→{columns}");
    let work = Work::Products(sums.elements().saturating_mul(taps * channels));
    let Some(zeros) = zeros else {
        lowering.step(label, work, [&source, &zero, packed], [&sums], move |io| {
            convolution.run(
                isa,
                io.input(0),
                io.input::<u8>(1)[0] ^ flip,
                io.input(2),
                io.output(0),
            );
            Ok(())
        });
        return Ok(sums);
    };

    // A column of ones gives the total of each window, which the zero points multiply.
    let (totalling, totals) = plan(Filters { columns: 1, ..*filters })?;
    let one = lowering.constant(Tensor::scalar(1i8))?;
    let ones = pack(lowering, &one.broadcast(&[groups, channels, taps]), totalling.filters)?;
    lowering.step(
        label,
        work,
        [&source, &zero, packed, &ones, zeros],
        [&sums, &totals],
        move |io| {
            let (zero, sums, totals) = (io.input::<u8>(1)[0] ^ flip, io.output(0), io.output(1));
            convolution.run(isa, io.input(0), zero, io.input(2), sums);
            totalling.run(isa, io.input(0), zero, io.input(3), totals);
            remove_weight_zeros(isa, groups, io.input(4), totals, sums);
            Ok(())
        },
    );
    Ok(sums)
}

/// Dense `u8`s, which are signed ones raised by 128.
fn unsigned(lowering: &mut Lowering<'_>, view: &View) -> Result<View> {
    let source = lowering.dense(view)?;
    if view.dtype() == DType::U8 {
        return Ok(source);
    }
    let result = lowering.buffer(DType::U8, view.shape())?;
    lowering.step("raise to u8", result.elements(), [&source], [&result], |io| {
        let pairs = io.input::<u8>(0).iter().zip(io.output::<u8>(0));
        pairs.for_each(|(from, to)| *to = from ^ 0x80);
        Ok(())
    });
    Ok(result)
}
