//! A value that has been made, in the layouts that plans ask for.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use bevy_ecs::prelude::*;
use bytemuck::cast_slice;
use half::f16;
use half::slice::HalfFloatSliceExt;
use nervure_tensor::{DType, Result, Tensor, error};

use crate::{Packing, Sizes};

/// An operator's inputs that have been packed, by position.
#[derive(Component, Clone, Debug, Default)]
pub struct PackedInputs(pub Vec<(usize, Packed)>);

/// Packed weights. Those of a constant that hasn't been made have only a type and a shape.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Packed {
    Made(Arc<Tensor>),
    Unmade(DType, [usize; 4]),
}

/// Once it is packed, its row-major form lives only while a plan uses that too. It is made again
/// from a packed form that has lost nothing.
pub(crate) struct Held {
    dtype: DType,
    shape: Sizes,
    forms: Mutex<Forms>,
}

struct Forms {
    row_major: Weak<Tensor>,
    /// Keeps the row-major form alive while no other could stand for it.
    only_form: Option<Arc<Tensor>>,
    packed: Vec<(Packing, Arc<Tensor>)>,
}

impl Held {
    pub fn new(value: Tensor) -> Self {
        let (dtype, shape, value) = (value.dtype(), value.shape().into(), Arc::new(value));
        let forms =
            Forms { row_major: Arc::downgrade(&value), only_form: Some(value), packed: Vec::new() };
        Self { dtype, shape, forms: Mutex::new(forms) }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The value.
    pub fn value(&self) -> Result<Arc<Tensor>> {
        nervure_kernels::in_default_float_mode(|| self.row_major(&mut self.forms()))
    }

    /// The value as `[matrices or groups, panels, lines, 16]`. The packing must apply to it.
    pub fn packed(&self, packing: Packing) -> Result<Arc<Tensor>> {
        let mut forms = self.forms();
        if let Some((_, packed)) = forms.packed.iter().find(|(made, _)| *made == packing) {
            return Ok(packed.clone());
        }
        let Self { dtype, ref shape, .. } = *self;
        let misfit = || error!(InvalidModel, "{dtype}{shape:?} can't be packed as {packing:?}");
        let (packed_type, packed_shape) = packing.result(dtype, shape).ok_or_else(misfit)?;
        let (source, mut packed) = (self.row_major(&mut forms)?, Tensor::default());
        packing.pack((dtype, shape), source.as_bytes(), packed.resize(packed_type, &packed_shape)?);
        let is_half = |&weight: &f32| f16::from_f32(weight).to_f32().to_bits() == weight.to_bits();
        if packing.may_halve(dtype, shape) && source.as_slice()?.iter().all(is_half) {
            packed = halved(&packed)?;
        }
        let packed = Arc::new(packed);
        forms.packed.push((packing, packed.clone()));
        forms.only_form.take_if(|_| packing.is_lossless(dtype, shape));
        Ok(packed)
    }

    fn row_major(&self, forms: &mut Forms) -> Result<Arc<Tensor>> {
        if let Some(value) = forms.row_major.upgrade() {
            return Ok(value);
        }
        let lossless = forms.packed.iter().find(|own| own.0.is_lossless(self.dtype, &self.shape));
        let (packing, packed) = lossless.expect("only such a form frees the row-major one");
        let mut value = Tensor::zeros(self.dtype, &self.shape)?;
        match packed.shape() {
            [.., HALVED_LINE] => packing.unpack(&widened(packed)?, &mut value)?,
            _ => packing.unpack(packed, &mut value)?,
        }
        let value = Arc::new(value);
        forms.row_major = Arc::downgrade(&value);
        Ok(value)
    }

    fn forms(&self) -> MutexGuard<'_, Forms> {
        self.forms.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The `f32`s' worth of memory in a line of `f16`s.
const HALVED_LINE: usize = nervure_kernels::pack::PANEL / 2;

fn halved(packed: &Tensor) -> Result<Tensor> {
    let mut halves = Tensor::zeros(DType::F32, &[&packed.shape()[..3], &[HALVED_LINE]].concat())?;
    bytemuck::cast_slice_mut::<_, f16>(halves.bytes_mut()?)
        .convert_from_f32_slice(packed.as_slice()?);
    Ok(halves)
}

fn widened(halves: &Tensor) -> Result<Tensor> {
    let mut packed =
        Tensor::zeros(DType::F32, &[&halves.shape()[..3], &[2 * HALVED_LINE]].concat())?;
    cast_slice::<_, f16>(halves.as_bytes()).convert_to_f32_slice(packed.as_mut_slice()?);
    Ok(packed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packing_is_shared_frees_the_original_and_can_be_undone() {
        let values = [
            Tensor::from_vec(&[2, 3, 20], (0..120u8).map(f32::from).collect()).unwrap(),
            Tensor::from_vec(&[2, 30, 40], (-1200..1200i16).map(f32::from).collect()).unwrap(),
            Tensor::from_vec(&[2, 3, 20], (100..220u8).collect()).unwrap(),
            Tensor::from_vec(&[2, 3, 20], (-60..60i8).collect()).unwrap(),
        ];
        let packings = [
            Packing::Plain,
            Packing::Transposed,
            Packing::Filters { groups: 1 },
            Packing::TransposedFilters { groups: 2 },
        ];
        for (value, packing) in values.iter().flat_map(|value| packings.map(|own| (value, own))) {
            let constant = Held::new(value.clone());
            let original = Arc::downgrade(&constant.value().unwrap());
            let packed = constant.packed(packing).unwrap();
            assert!(original.upgrade().is_none());
            assert!(Arc::ptr_eq(&packed, &constant.packed(packing).unwrap()));
            assert_eq!(*constant.value().unwrap(), *value);
        }
    }
}
