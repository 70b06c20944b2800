//! Max pooling that says where each maximum lies.

use bytemuck::{cast_slice, cast_slice_mut};
use nervure_exec::{Needs, Shapes};
use nervure_graph::{Lowering, View};
use nervure_kernels::spatial::WindowAxis;
use nervure_tensor::{DType, Result, Shape, with_element};

use super::{Pool, work};
use crate::emit::Number;
use crate::rules;

/// Writes the maxima of dense images, and their flat indices. An empty window gives -1.
type Locate = fn(&[WindowAxis], bool, &[u8], &mut [u8], &mut [i64]);

fn locator(dtype: DType) -> Result<Locate> {
    Ok(with_element!(
        dtype, T in [F32: f32, F64: f64, I8: i8, U8: u8] => locate::<T>,
        else return Err(rules::unsupported(dtype))
    ))
}

impl Pool {
    /// The maxima and their indices.
    pub(super) fn locate(&self, lowering: &mut Lowering<'_>, image: &View) -> Result<[View; 2]> {
        let (source, shape) = (lowering.dense(image)?, lowering.output_dims(0)?);
        let results =
            [lowering.buffer(image.dtype(), &shape)?, lowering.buffer(DType::I64, &shape)?];
        let (locate, is_column_major) = (locator(image.dtype())?, self.is_column_major);
        let sliding = self.window.with_kernel(&self.window.kernel);
        let resize = move |shapes: &Shapes<'_>| {
            let window_axes = sliding.window_axes(&shapes.input(0).shape[2..])?;
            let work = work(&shapes.output(0), &window_axes).saturating_mul(16);
            Ok((window_axes, Needs::whole(work)))
        };
        lowering.resizable_step(
            "locate maxima",
            [&source],
            &results,
            resize,
            move |window_axes, io| {
                locate(window_axes, is_column_major, io.input(0), io.output(0), io.output(1));
                Ok(())
            },
        );
        Ok(results)
    }
}

fn locate<T: Number>(
    window_axes: &[WindowAxis],
    is_column_major: bool,
    source: &[u8],
    values: &mut [u8],
    indices: &mut [i64],
) {
    // An empty slice may be misaligned.
    let source: &[T] = if source.is_empty() { &[] } else { cast_slice(source) };
    let is_nan = |value: T| value.partial_cmp(&value).is_none();
    let results = cast_slice_mut::<_, T>(values).iter_mut().zip(indices);
    for (mut image, (value, index)) in results.enumerate() {
        let (mut window, mut found) = ([0; Shape::MAX_RANK], None);
        for (at, along) in window.iter_mut().zip(window_axes).rev() {
            (*at, image) = (image % along.output, image / along.output);
        }
        *value = T::LOWEST;
        each_tap(window_axes, &window, image, &mut |at| {
            if found.is_none() || source[at] > *value || (is_nan(source[at]) && !is_nan(*value)) {
                (*value, found) = (source[at], Some(at));
            }
        });
        // Taking the axes off from the last, and putting them on in that order, reverses them.
        let move_axis = |(at, rest): (usize, usize), axis: &WindowAxis| {
            (at * axis.input + rest % axis.input, rest / axis.input)
        };
        let counted = |at| {
            if !is_column_major {
                return at;
            }
            let (index, _) = window_axes.iter().rev().fold((image, at), move_axis);
            index
        };
        *index = found.map_or(-1, |at| counted(at) as i64);
    }
}

/// Visits, in order, the offset of each tap of a window that lies in the image numbered `image`.
fn each_tap(
    window_axes: &[WindowAxis],
    window: &[usize],
    image: usize,
    visit: &mut impl FnMut(usize),
) {
    let Some((along, later)) = window_axes.split_first() else { return visit(image) };
    let [stride, kernel, dilation] =
        [along.stride, along.kernel, along.dilation].map(|size| size as i64);
    let start = window[0] as i64 * stride - along.pads[0];
    let end = (start + (kernel - 1) * dilation + 1).min(along.input as i64);
    let first = if start < 0 { start.rem_euclid(dilation) } else { start };
    for at in (first..end).step_by(along.dilation) {
        each_tap(later, &window[1..], image * along.input + at as usize, visit);
    }
}
