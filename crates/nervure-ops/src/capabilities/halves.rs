//! Packed matrices that are stored in 16 bits, because that loses nothing.
//!
//! Such a tensor's lines are half as long, and its type is only a tag: `f32` for pairs of `f16`s, and `u32`
//! for pairs of `bf16`s.

use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;
use half::slice::HalfFloatSliceExt;
use nervure_kernels::gemm::{Half, Layout};
use nervure_kernels::pack::PANEL;
use nervure_tensor::{DType, Result, Tensor};

/// The layout of packed matrices that have this type and shape.
pub fn layout_of(dtype: DType, shape: &[usize]) -> Layout {
    match dtype {
        _ if shape[3] != PANEL / 2 => Layout::Packed,
        DType::U32 => Layout::PackedHalves(Half::Bf16),
        _ => Layout::PackedHalves(Half::F16),
    }
}

/// Packed matrices in 16 bits, or as they are if neither such type holds them exactly.
pub fn halved(packed: Tensor) -> Result<Tensor> {
    let weights = packed.as_slice::<f32>()?;
    let is_f16 = |&weight: &f32| f16::from_f32(weight).to_f32().to_bits() == weight.to_bits();
    let room = |dtype| Tensor::zeros(dtype, &[&packed.shape()[..3], &[PANEL / 2]].concat());
    if weights.iter().all(is_f16) {
        let mut halves = room(DType::F32)?;
        cast_slice_mut::<_, f16>(halves.bytes_mut()?).convert_from_f32_slice(weights);
        return Ok(halves);
    }
    if weights.iter().all(|weight| weight.to_bits() as u16 == 0) {
        let mut halves = room(DType::U32)?;
        for (half, weight) in cast_slice_mut::<_, u16>(halves.bytes_mut()?).iter_mut().zip(weights)
        {
            *half = (weight.to_bits() >> 16) as u16;
        }
        return Ok(halves);
    }
    Ok(packed)
}

/// Undoes [`halved`].
pub fn widened(half: Half, halves: &Tensor) -> Result<Tensor> {
    let mut packed = Tensor::zeros(DType::F32, &[&halves.shape()[..3], &[PANEL]].concat())?;
    let (source, target) = (halves.as_bytes(), packed.as_mut_slice::<f32>()?);
    match half {
        Half::F16 => cast_slice::<_, f16>(source).convert_to_f32_slice(target),
        Half::Bf16 => {
            for (weight, &half) in target.iter_mut().zip(cast_slice::<_, u16>(source)) {
                *weight = f32::from_bits(u32::from(half) << 16);
            }
        }
    }
    Ok(packed)
}
