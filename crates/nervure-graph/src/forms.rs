//! A value that has been made, in the layouts that plans ask for.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use bevy_ecs::prelude::*;
use nervure_kernels::pack::Matrix;
use nervure_kernels::spatial::Filters;
use nervure_tensor::{DType, Result, Shape, Tensor, error};

use crate::Sizes;

/// How a kernel reads some weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Packing {
    /// As the right-hand side of a product. Their last two axes are `[depth, columns]`.
    Plain,
    /// The same, but those axes are `[columns, depth]`.
    Transposed,
    /// As a convolution's filters: `[groups * columns, channels, taps…]`.
    Filters {
        /// The number of groups.
        groups: usize,
    },
    /// As a transposed convolution's filters: `[groups * channels, columns, taps…]`.
    TransposedFilters {
        /// The number of groups.
        groups: usize,
    },
}

/// A packing, as it applies to one type and shape.
enum Layout {
    Matrices(usize, Matrix),
    Floats(Filters),
    Bytes(Filters),
}

impl Packing {
    /// Whether weights of this type and shape can be packed in this way.
    pub fn applies_to(self, dtype: DType, shape: &[usize]) -> bool {
        self.layout(dtype, shape).is_some()
    }

    /// Weights of this shape as a convolution's. Matrices are groups that have one tap.
    pub fn filters(self, shape: &[usize]) -> Option<Filters> {
        let (groups, [outer, inner], taps) = match self {
            Self::Plain | Self::Transposed => {
                let (batch, matrix) = shape.split_last_chunk()?;
                (batch.iter().product(), *matrix, 1)
            }
            Self::Filters { groups } | Self::TransposedFilters { groups } => {
                let (&[outer, inner], taps) = shape.split_first_chunk()?;
                (outer.checked_rem(groups)? == 0).then_some(())?;
                (groups, [outer / groups, inner], taps.iter().product())
            }
        };
        let channels_first = matches!(self, Self::Plain | Self::TransposedFilters { .. });
        let (channels, columns) = if channels_first { (outer, inner) } else { (inner, outer) };
        Some(Filters { groups, channels, columns, taps, channels_first })
    }

    /// The type and the shape that packing gives, if it applies.
    pub(crate) fn result(self, dtype: DType, shape: &[usize]) -> Option<(DType, [usize; 4])> {
        Some(match self.layout(dtype, shape)? {
            Layout::Matrices(count, matrix) => {
                let [panels, depth, width] = matrix.packed_shape();
                (DType::F32, [count, panels, depth, width])
            }
            Layout::Floats(filters) => (DType::F32, filters.packed_shape()),
            Layout::Bytes(filters) => (DType::I32, filters.packed_byte_shape()),
        })
    }

    fn layout(self, dtype: DType, shape: &[usize]) -> Option<Layout> {
        let filters @ Filters { groups, channels: depth, columns, .. } = self.filters(shape)?;
        let matrices = |strides| Layout::Matrices(groups, Matrix { depth, columns, strides });
        match (dtype, self) {
            (DType::F32, Self::Plain) => Some(matrices([columns as isize, 1])),
            (DType::F32, Self::Transposed) => Some(matrices([1, depth as isize])),
            (DType::F32, _) => Some(Layout::Floats(filters)),
            // A panel of bytes would hold one depthwise filter, and be 64 times its size.
            (DType::I8 | DType::U8, _) if !filters.is_depthwise() && !shape.contains(&0) => {
                Some(Layout::Bytes(filters))
            }
            _ => None,
        }
    }
}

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

    /// The value as `[matrices or groups, panels, lines, 16]`. The packing must apply to it.
    pub fn packed(&self, packing: Packing) -> Result<Arc<Tensor>> {
        let mut forms = self.forms();
        if let Some((_, packed)) = forms.packed.iter().find(|(made, _)| *made == packing) {
            return Ok(packed.clone());
        }
        let (source, mut packed) = (self.row_major(&mut forms)?, Tensor::default());
        match self.layout(packing)? {
            Layout::Matrices(count, matrix) => {
                let [panels, depth, width] = matrix.packed_shape();
                packed.resize(DType::F32, &[count, panels, depth, width])?;
                let len = (panels * depth * width).max(1);
                for (number, target) in packed.as_mut_slice()?.chunks_exact_mut(len).enumerate() {
                    matrix.pack(source.as_slice()?, number * depth * matrix.columns, target);
                }
            }
            Layout::Floats(filters) => {
                packed.resize(DType::F32, &filters.packed_shape())?;
                filters.pack(source.as_slice()?, packed.as_mut_slice()?);
            }
            Layout::Bytes(filters) => {
                packed.resize(DType::I32, &filters.packed_byte_shape())?;
                let is_signed = self.dtype == DType::I8;
                filters.pack_bytes(source.as_bytes(), is_signed, packed.as_mut_slice()?);
            }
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
        let mut value = Tensor::zeros(self.dtype, &self.shape)?;
        match self.layout(*packing)? {
            Layout::Matrices(_, matrix) => {
                let len = Shape::new(&matrix.packed_shape())?.elements().max(1);
                for (number, source) in packed.as_slice()?.chunks_exact(len).enumerate() {
                    let origin = number * matrix.depth * matrix.columns;
                    matrix.unpack(source, value.as_mut_slice()?, origin);
                }
            }
            Layout::Floats(filters) => filters.unpack(packed.as_slice()?, value.as_mut_slice()?),
            Layout::Bytes(filters) => {
                let is_signed = self.dtype == DType::I8;
                filters.unpack_bytes(packed.as_slice()?, is_signed, value.bytes_mut()?);
            }
        }
        let value = Arc::new(value);
        forms.row_major = Arc::downgrade(&value);
        Ok(value)
    }

    fn layout(&self, packing: Packing) -> Result<Layout> {
        let Self { dtype, shape, .. } = self;
        let misfit = || error!(InvalidModel, "{dtype}{shape:?} can't be packed as {packing:?}");
        packing.layout(*dtype, shape).ok_or_else(misfit)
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
        let values = [
            Tensor::from_vec(&[2, 3, 20], (0..120u8).map(f32::from).collect()).unwrap(),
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
