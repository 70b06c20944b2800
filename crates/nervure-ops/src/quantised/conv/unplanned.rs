//! Convolution of bytes between plans, for filters whose shape depends on data.

use bytemuck::cast_slice_mut;
use nervure_graph::{Operands, Results};
use nervure_kernels::Block;
use nervure_kernels::quantised::{Coding, finish_sums};
use nervure_kernels::spatial::{Epilogue, Filters, Target};
use nervure_tensor::{DType, Result, TensorView, ensure};

use super::{
    BIAS, FILTER_SCALE, Form, IMAGE_SCALE, IMAGE_ZERO, IntegerConv, RESULT_SCALE, RESULT_ZERO,
};
use crate::emit;
use crate::spatial::conv::patches::Geometry;

impl IntegerConv {
    pub(super) fn evaluate(
        &self,
        operands: &Operands<'_>,
        results: &mut Results<'_>,
        scratch: &mut Vec<usize>,
    ) -> Result<()> {
        let ([position, zeros], image, bias) =
            (self.filters(), operands.tensor(0)?, operands.optional(BIAS));
        let filters = operands.tensor(position)?;
        let geometry = Geometry::new(&self.conv, image.shape(), filters.shape(), bias)?;
        let (shape, [_, pixels]) = (&geometry.shape, geometry.pixels());
        let (len, width, isa) = (shape.elements(), shape[1], results.isa);
        let lens = [image.as_bytes().len(), filters.as_bytes().len(), width, width, len, len];
        let mut room =
            results.borrow::<i32>(scratch, lens.into_iter().fold(0, usize::saturating_add))?;
        let [samples, weights, scales, biases, sums, codes] =
            lens.map(|len| room.split_off_mut(..len).expect("it has room for all"));
        centre(image, operands.optional(IMAGE_ZERO), 1, samples)?;
        centre(filters, operands.optional(zeros), width, weights)?;
        sum(&geometry, samples, weights, sums);
        if self.form == Form::Sums {
            transpose(sums, [pixels, width], cast_slice_mut(results.shaped(0, DType::I32, shape)?));
            return Ok(());
        }

        let number = |position| emit::number_in(operands.tensor(position)?).map(|own| own as f32);
        let (scales, biases) = (cast_slice_mut::<_, f32>(scales), cast_slice_mut(biases));
        let (of_image, of_result) = (number(IMAGE_SCALE)?, number(RESULT_SCALE)?);
        let (of_filters, zero) = (operands.tensor(FILTER_SCALE)?, operands.tensor(RESULT_ZERO)?);
        let widen = emit::conversion(of_filters.dtype(), DType::F32)?;
        for (scale, given) in scales.iter_mut().zip(entries(of_filters, width)?) {
            widen(given, bytemuck::bytes_of_mut(scale));
            *scale = of_image * *scale / of_result;
        }
        bias.map_or(Ok(()), |own| emit::convert_into(own, DType::F32, cast_slice_mut(biases)))?;
        let epilogue =
            Epilogue { bias: bias.and(Some(biases)), scale: Some(scales), ..Epilogue::NONE };
        let coding = Coding {
            scale: 1.0,
            zero: emit::number_in(zero)? as i32 as u8,
            is_signed: zero.dtype() == DType::I8,
        };
        let (codes, result) =
            (&mut cast_slice_mut(codes)[..len], results.shaped(0, zero.dtype(), shape)?);
        if len > 0 {
            finish_sums(
                isa,
                sums,
                &Target::codes(&mut Block::whole(codes, width), epilogue, coding),
            );
            transpose(codes, [pixels, width], result);
        }
        Ok(())
    }
}

/// The bytes of each of `count` numbers, from a list of that many or from one for all.
fn entries(list: TensorView<'_>, count: usize) -> Result<impl Iterator<Item = &[u8]>> {
    let entries = list.as_bytes().chunks(list.dtype().size());
    let fits = entries.len() == 1 || list.shape() == [count];
    ensure!(fits, InvalidInput, "shape {:?} doesn't fit {count} filters", list.shape());
    Ok(entries.cycle())
}

/// Takes a zero point from each of `count` equal runs of codes.
fn centre(
    codes: TensorView<'_>,
    zeros: Option<TensorView<'_>>,
    count: usize,
    target: &mut [i32],
) -> Result<()> {
    emit::convert_into(codes, DType::I32, cast_slice_mut(target))?;
    let Some(zeros) = zeros else { return Ok(()) };
    let (len, is_signed) = (target.len() / count.max(1), codes.dtype() == DType::I8);
    for (run, zero) in target.chunks_mut(len.max(1)).zip(entries(zeros, count)?) {
        let zero = if is_signed { i32::from(zero[0].cast_signed()) } else { zero[0].into() };
        run.iter_mut().for_each(|own| *own -= zero);
    }
    Ok(())
}

/// Writes channel-last sums.
fn sum(geometry: &Geometry, samples: &[i32], weights: &[i32], sums: &mut [i32]) {
    let (Filters { groups, channels, columns, taps, .. }, [inputs, pixels]) =
        (geometry.filters, geometry.pixels());
    sums.fill(0);
    for (number, sums) in sums.chunks_mut(columns.max(1)).enumerate() {
        let (image, pixel, group) =
            (number / groups / pixels, number / groups % pixels, number % groups);
        for tap in (0..taps).take(channels * taps) {
            let Some(at) = geometry.source(pixel, tap) else { continue };
            let samples = &samples[(image * groups + group) * channels * inputs..];
            for (sum, filter) in
                sums.iter_mut().zip(weights.chunks(channels * taps).skip(group * columns))
            {
                let products =
                    filter.chunks(taps).zip(samples.chunks(inputs)).map(|(a, b)| a[tap] * b[at]);
                *sum = products.fold(*sum, i32::wrapping_add);
            }
        }
    }
}

/// Transposes each of some matrices.
fn transpose<T: Copy>(source: &[T], [rows, columns]: [usize; 2], target: &mut [T]) {
    let len = (rows * columns).max(1);
    for (source, target) in source.chunks(len).zip(target.chunks_mut(len)) {
        for (column, line) in target.chunks_mut(rows).enumerate() {
            line.iter_mut().zip(source.chunks(columns)).for_each(|(own, row)| *own = row[column]);
        }
    }
}
