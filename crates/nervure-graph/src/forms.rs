//! A value that has been made, in the layouts that plans ask for.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use bevy_ecs::prelude::*;
use nervure_kernels::pack::Matrix;
use nervure_tensor::{DType, Result, Shape, Tensor, ensure};

use crate::Sizes;

/// How the last two axes of some weights are read as the right-hand side of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// They are `[depth, columns]`.
    Plain,
    /// They are `[columns, depth]`.
    Transposed,
}

/// An operator's inputs that have been packed, by position.
#[derive(Component, Clone, Debug, Default)]
pub struct PackedInputs(pub Vec<(usize, Arc<Tensor>)>);

/// Once it is packed, its row-major form lives only while a plan uses that too. Packing loses
/// nothing, so the row-major form can be made again.
pub(crate) struct Held {
    dtype: DType,
    shape: Sizes,
    forms: Mutex<Forms>,
}

struct Forms {
    row_major: Weak<Tensor>,
    /// Keeps the row-major form alive while it is the only one.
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
        self.row_major(&mut self.forms())
    }

    /// The value as `[matrices, panels, depth, 16]`. It must be `f32`, with two axes or more.
    pub fn packed(&self, packing: Packing) -> Result<Arc<Tensor>> {
        let mut forms = self.forms();
        if let Some((_, packed)) = forms.packed.iter().find(|(made, _)| *made == packing) {
            return Ok(packed.clone());
        }
        let (source, (count, matrix)) = (self.row_major(&mut forms)?, self.matrices(packing)?);
        let [panels, depth, width] = matrix.packed_shape();
        let mut packed = Tensor::zeros(DType::F32, &[count, panels, depth, width])?;
        let targets = packed.as_mut_slice()?.chunks_exact_mut((panels * depth * width).max(1));
        for (number, target) in targets.enumerate() {
            matrix.pack(source.as_slice()?, number * depth * matrix.columns, target);
        }
        let packed = Arc::new(packed);
        forms.packed.push((packing, packed.clone()));
        forms.only_form = None;
        Ok(packed)
    }

    fn row_major(&self, forms: &mut Forms) -> Result<Arc<Tensor>> {
        if let Some(value) = forms.row_major.upgrade() {
            return Ok(value);
        }
        let (packing, packed) = &forms.packed[0];
        let (_, matrix) = self.matrices(*packing)?;
        let mut value = Tensor::zeros(DType::F32, &self.shape)?;
        let packed_len = Shape::new(&matrix.packed_shape())?.elements();
        for (number, source) in packed.as_slice()?.chunks_exact(packed_len.max(1)).enumerate() {
            matrix.unpack(source, value.as_mut_slice()?, number * matrix.depth * matrix.columns);
        }
        let value = Arc::new(value);
        forms.row_major = Arc::downgrade(&value);
        Ok(value)
    }

    fn matrices(&self, packing: Packing) -> Result<(usize, Matrix)> {
        let is_packable = self.dtype == DType::F32 && self.shape.len() >= 2;
        ensure!(is_packable, InvalidModel, "{}{:?} isn't an f32 matrix", self.dtype, self.shape);
        let (leading, &[height, width]) = self.shape.split_last_chunk().expect("checked above");
        let matrix = match packing {
            Packing::Plain => {
                Matrix { depth: height, columns: width, strides: [width as isize, 1] }
            }
            Packing::Transposed => {
                Matrix { depth: width, columns: height, strides: [1, width as isize] }
            }
        };
        Ok((leading.iter().product(), matrix))
    }

    fn forms(&self) -> MutexGuard<'_, Forms> {
        self.forms.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packing_is_shared_frees_the_original_and_can_be_undone() {
        let value = Tensor::from_vec(&[2, 3, 20], (0..120u8).map(f32::from).collect()).unwrap();
        for packing in [Packing::Plain, Packing::Transposed] {
            let constant = Held::new(value.clone());
            let original = Arc::downgrade(&constant.value().unwrap());
            let packed = constant.packed(packing).unwrap();
            assert!(original.upgrade().is_none());
            assert!(Arc::ptr_eq(&packed, &constant.packed(packing).unwrap()));
            assert_eq!(*constant.value().unwrap(), value);
        }
    }
}
