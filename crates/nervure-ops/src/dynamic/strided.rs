//! Copying any strided part of a tensor, without allocating.

use nervure_tensor::{Shape, TensorView};

/// For each axis of a result, its size and the bytes between its neighbours in the source.
pub type Axes = [(usize, isize); Shape::MAX_RANK];

/// The axes of a dense tensor, at the end of `rank` of them.
pub fn dense_axes(tensor: &TensorView<'_>, rank: usize) -> Axes {
    let (mut axes, mut stride) = ([(1, 0); Shape::MAX_RANK], tensor.dtype().size());
    for (axis, &size) in axes[..rank].iter_mut().rev().zip(tensor.shape().iter().rev()) {
        (*axis, stride) = ((size, stride as isize), stride * size);
    }
    axes
}

/// Fills a dense target with the elements along `axes`, which start `origin` bytes into the input.
pub fn copy_out(input: &TensorView<'_>, origin: isize, axes: &[(usize, isize)], target: &mut [u8]) {
    // The last axes, as far as they lie side by side, are copied as one run.
    let (mut outer, mut run) = (axes, input.dtype().size());
    while let Some((&(size, _), rest)) =
        outer.split_last().filter(|((size, stride), _)| *size == 1 || *stride == run as isize)
    {
        (outer, run) = (rest, run * size);
    }
    if !target.is_empty() {
        copy(input.as_bytes(), origin, outer, target);
    }
}

fn copy(source: &[u8], origin: isize, axes: &[(usize, isize)], target: &mut [u8]) {
    let Some((&(size, stride), inner)) = axes.split_first() else {
        return target.copy_from_slice(&source[origin as usize..][..target.len()]);
    };
    for (position, part) in (0..).zip(target.chunks_exact_mut(target.len() / size)) {
        copy(source, origin + position * stride, inner, part);
    }
}
