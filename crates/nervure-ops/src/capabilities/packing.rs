//! The layouts in which kernels read weights.

use std::sync::Arc;

use bevy_ecs::prelude::*;
use bytemuck::{cast_slice, cast_slice_mut};
use nervure_graph::{Constant, WeightLayout};
use nervure_kernels::Isa;
use nervure_kernels::flush::OPERAND;
use nervure_kernels::gemm::Layout as GemmLayout;
use nervure_kernels::pack::{Matrix, PANEL};
use nervure_kernels::quantised::{BlockwiseGemm, unpacked};
use nervure_kernels::spatial::{Filters, Winograd};
use nervure_tensor::{DType, Result, Tensor, error};

use super::halves::{halved, layout_of, widened};

/// A matrix with fewer weights than this fits the L1 cache, so keeping it in 16 bits gains nothing.
const MIN_HALVED: usize = 2048;

/// How a kernel reads some weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Packing {
    /// As the right-hand side of a matmul, whose last two axes are `[K, columns]`.
    Plain,
    /// The same, but those axes are `[columns, K]`.
    Transposed,
    /// As a convolution's filters: `[groups * columns, channels, taps…]`.
    Filters {
        /// The number of groups.
        groups: usize,
    },
    /// As one group of filters with a stride of 1, which may use Winograd's algorithm.
    UnstridedFilters,
    /// As the Winograd transform of 3 × 3 int8 filters, which only some CPUs use.
    Int8Winograd,
    /// As a transposed convolution's filters: `[groups * channels, columns, taps…]`.
    TransposedFilters {
        /// The number of groups.
        groups: usize,
    },
    /// As the values of block-quantised weights, one column after another.
    BlockValues(BlockwiseGemm),
    /// As their scales or zero points, one column after another. Bytes hold them as they do the values.
    BlockParameters(BlockwiseGemm),
}

/// An operator's inputs that have been packed, by position.
#[derive(Component, Clone, Debug, Default)]
#[component(storage = "SparseSet")]
pub struct PackedInputs(pub Vec<(usize, Packed)>);

/// Packed weights. For a deferred constant, only the type and the shape are known.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Packed {
    Made(Arc<Tensor>),
    Unmade(DType, [usize; 4]),
}

/// A packing, as it applies to one type and shape.
enum Layout {
    Matrices(usize, Matrix),
    Floats(Filters),
    Int8(Filters),
    /// Winograd-transformed filters, with the number of points in a tile. This can't be undone.
    Winograd(usize, Filters),
    /// This can't be undone either.
    Int8Winograd(Filters),
    /// A matrix of 32-bit words, which are moved as if they were `f32`s.
    Words(Matrix),
    /// Small integers that become a matrix of `f32`s. This can't be undone, since it drops padding.
    ZeroPoints(BlockwiseGemm),
}

/// A matrix whose columns lie one after another.
fn by_columns(k: usize, columns: usize) -> Matrix {
    Matrix { k, columns, strides: [1, k as isize] }
}

impl Packing {
    /// The packing for the right-hand side of a matmul.
    pub(crate) fn of_matrix(is_transposed: bool) -> Self {
        if is_transposed { Self::Transposed } else { Self::Plain }
    }

    /// Whether weights of this type and shape can be packed in this way.
    pub fn applies_to(self, dtype: DType, shape: &[usize]) -> bool {
        self.layout(dtype, shape).is_some()
    }

    /// Describes weights of this shape as a convolution's filters. Each matrix is a group with one
    /// tap.
    pub fn filters(self, shape: &[usize]) -> Option<Filters> {
        let (groups, [outer, inner], taps) = match self {
            Self::Plain | Self::Transposed => {
                let (batch, matrix) = shape.split_last_chunk()?;
                (batch.iter().product(), *matrix, 1)
            }
            Self::BlockValues(_) | Self::BlockParameters(_) => return None,
            Self::UnstridedFilters | Self::Int8Winograd => {
                return Self::Filters { groups: 1 }.filters(shape);
            }
            Self::Filters { groups } | Self::TransposedFilters { groups } => {
                let (&[outer, inner], taps) = shape.split_first_chunk()?;
                (outer.checked_rem(groups)? == 0).then_some(())?;
                (groups, [outer / groups, inner], taps.iter().product())
            }
        };
        let channels_first = matches!(self, Self::Plain | Self::TransposedFilters { .. });
        let (channels, columns) = if channels_first { (outer, inner) } else { (inner, outer) };
        Some(Filters { groups, in_channels: channels, out_channels: columns, taps, channels_first })
    }

    /// The type and the shape that packing gives, if it applies.
    pub fn result(self, dtype: DType, shape: &[usize]) -> Option<(DType, [usize; 4])> {
        let panels = |filters: Filters| filters.out_channels.div_ceil(PANEL);
        Some(match self.layout(dtype, shape)? {
            Layout::Matrices(count, matrix) => {
                let [panels, k, width] = matrix.packed_shape();
                (DType::F32, [count, panels, k, width])
            }
            Layout::Words(matrix) => (DType::I32, [1, matrix.packed_shape()[0], matrix.k, PANEL]),
            Layout::ZeroPoints(gemm) => {
                (DType::F32, [1, gemm.columns.div_ceil(PANEL), gemm.blocks(), PANEL])
            }
            Layout::Floats(filters) => (DType::F32, filters.packed_shape()),
            Layout::Winograd(points, filters) => {
                (DType::F32, [points, panels(filters), filters.in_channels, PANEL])
            }
            Layout::Int8(filters) => (DType::I32, filters.packed_int8_shape()),
            Layout::Int8Winograd(filters) => {
                (DType::I32, [16, panels(filters), filters.in_channels / 2, PANEL])
            }
        })
    }

    /// Lays out dense weights that it applies to, in the type and the shape of [`Self::result`].
    pub fn pack(self, (dtype, shape): (DType, &[usize]), source: &[u8], packed: &mut [u8]) {
        match self.layout(dtype, shape).expect("the packing applies") {
            _ if packed.is_empty() => {}
            Layout::Matrices(count, matrix) => {
                let targets = packed.chunks_exact_mut(packed.len() / count);
                for (number, target) in targets.enumerate() {
                    let start = number * matrix.k * matrix.columns;
                    matrix.pack(Isa::best(), cast_slice(source), start, cast_slice_mut(target));
                }
            }
            Layout::Words(matrix) => {
                matrix.pack(Isa::best(), cast_slice(source), 0, cast_slice_mut(packed))
            }
            Layout::ZeroPoints(gemm) => {
                let lines = cast_slice_mut::<_, [f32; PANEL]>(packed);
                lines.fill([0.0; PANEL]);
                for (column, bytes) in source.chunks_exact(source.len() / gemm.columns).enumerate()
                {
                    for (block, line) in lines[column / PANEL * gemm.blocks()..][..gemm.blocks()]
                        .iter_mut()
                        .enumerate()
                    {
                        line[column % PANEL] = unpacked(bytes, gemm.bits, block).into();
                    }
                }
            }
            Layout::Floats(filters) => filters.pack(cast_slice(source), cast_slice_mut(packed)),
            Layout::Winograd(_, filters) => {
                Winograd::pack(filters, cast_slice(source), cast_slice_mut(packed))
            }
            Layout::Int8(filters) => {
                filters.pack_int8(source, dtype == DType::I8, cast_slice_mut(packed))
            }
            Layout::Int8Winograd(filters) => {
                filters.pack_int8_winograd(source, dtype == DType::I8, cast_slice_mut(packed))
            }
        }
    }

    /// Whether it makes matrices of `f32` weights that are large enough to be worth keeping in 16 bits.
    pub fn may_halve(self, dtype: DType, shape: &[usize]) -> bool {
        matches!(self.layout(dtype, shape), Some(Layout::Matrices(..) | Layout::ZeroPoints(_)))
            && shape.iter().product::<usize>() >= MIN_HALVED
    }

    /// Packs a constant that it applies to. For a deferred one, it finds only the type and the
    /// shape.
    pub fn apply(self, weights: &Constant) -> Result<Packed> {
        match self.result(weights.dtype(), weights.shape()).filter(|_| weights.is_deferred()) {
            Some((dtype, shape)) => Ok(Packed::Unmade(dtype, shape)),
            None => weights.packed(self).map(Packed::Made),
        }
    }

    fn layout(self, dtype: DType, shape: &[usize]) -> Option<Layout> {
        match (dtype, self) {
            (DType::U8, Self::BlockValues(gemm)) => {
                return Some(Layout::Words(by_columns(gemm.words(), gemm.columns)));
            }
            (DType::U8, Self::BlockParameters(gemm)) => return Some(Layout::ZeroPoints(gemm)),
            (DType::F32, Self::BlockParameters(gemm)) => {
                return Some(Layout::Matrices(1, by_columns(gemm.blocks(), gemm.columns)));
            }
            _ => {}
        }
        let filters @ Filters { groups, in_channels: k, out_channels: columns, .. } =
            self.filters(shape)?;
        let matrices = |strides| Layout::Matrices(groups, Matrix { k, columns, strides });
        match (dtype, self) {
            (_, Self::Int8Winograd) => {
                let is_int8 = matches!((dtype, shape), (DType::I8 | DType::U8, [_, _, 3, 3]));
                (is_int8 && filters.suits_int8_winograd()).then_some(Layout::Int8Winograd(filters))
            }
            (DType::F32, Self::Plain) => Some(matrices([columns as isize, 1])),
            (DType::F32, Self::Transposed) => Some(matrices([1, k as isize])),
            (DType::F32, Self::UnstridedFilters) if let Some(points) = Winograd::points(shape) => {
                Some(Layout::Winograd(points, filters))
            }
            (DType::F32, _) => Some(Layout::Floats(filters)),
            // An int8 panel would hold only one depthwise filter, and be 64 times its size.
            (DType::I8 | DType::U8, _) if !filters.is_depthwise() && !shape.contains(&0) => {
                Some(Layout::Int8(filters))
            }
            _ => None,
        }
    }
}

/// The result is `[matrices or groups, panels, lines, 16]`. Matrices are stored as `f16`s or
/// `bf16`s if that loses nothing.
impl WeightLayout for Packing {
    fn adjusted(&self, value: &Tensor) -> Result<Option<Tensor>> {
        if value.dtype() != DType::F32 || !OPERAND.changes(Isa::best(), value.as_slice()?) {
            return Ok(None);
        }
        let mut flushed = Tensor::zeros(DType::F32, value.shape())?;
        OPERAND.copy(Isa::best(), value.as_slice()?, flushed.as_mut_slice()?);
        Ok(Some(flushed))
    }

    fn lay_out(&self, value: &Tensor) -> Result<Tensor> {
        let (dtype, shape, mut packed) = (value.dtype(), value.shape(), Tensor::default());
        let mismatch = || error!(InvalidModel, "{dtype}{shape:?} can't be packed as {self:?}");
        let (packed_type, packed_shape) = self.result(dtype, shape).ok_or_else(mismatch)?;
        self.pack((dtype, shape), value.as_bytes(), packed.resize(packed_type, &packed_shape)?);
        if self.may_halve(dtype, shape) { halved(packed) } else { Ok(packed) }
    }

    fn is_lossless(&self, dtype: DType, shape: &[usize]) -> bool {
        !matches!(
            self.layout(dtype, shape),
            Some(Layout::Winograd(..) | Layout::Int8Winograd(_) | Layout::ZeroPoints(_))
        )
    }

    fn restore(&self, packed: &Tensor, value: &mut Tensor) -> Result<()> {
        if let GemmLayout::PackedHalves(half) = layout_of(packed.dtype(), packed.shape()) {
            return self.restore(&widened(half, packed)?, value);
        }
        let is_signed = value.dtype() == DType::I8;
        let len = packed.shape()[1..].iter().product::<usize>();
        match self.layout(value.dtype(), value.shape()).expect("the packing applies") {
            Layout::Matrices(_, matrix) => {
                for (number, source) in packed.as_slice()?.chunks_exact(len.max(1)).enumerate() {
                    let start = number * matrix.k * matrix.columns;
                    matrix.unpack(source, value.as_mut_slice()?, start);
                }
            }
            Layout::Words(matrix) => {
                matrix.unpack(cast_slice(packed.as_bytes()), cast_slice_mut(value.bytes_mut()?), 0)
            }
            Layout::Floats(filters) => filters.unpack(packed.as_slice()?, value.as_mut_slice()?),
            Layout::Int8(filters) => {
                filters.unpack_int8(packed.as_slice()?, is_signed, value.bytes_mut()?)
            }
            Layout::Winograd(..) | Layout::Int8Winograd(_) | Layout::ZeroPoints(_) => {
                unreachable!("it isn't lossless")
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packing_is_shared_frees_the_original_and_can_be_undone() {
        let values = [
            Tensor::from_vec(&[2, 3, 20], (0..120u8).map(f32::from).collect()).unwrap(),
            Tensor::from_vec(&[2, 30, 40], (-1200..1200i16).map(f32::from).collect()).unwrap(),
            Tensor::from_vec(
                &[2, 30, 40],
                (0..2400u16).map(|i| f32::from(i % 200) * 1_048_576.0).collect(),
            )
            .unwrap(),
            Tensor::from_vec(&[2, 3, 20], (100..220u8).collect()).unwrap(),
            Tensor::from_vec(&[2, 3, 20], (-60..60i8).collect()).unwrap(),
        ];
        let packings = [
            Packing::Plain,
            Packing::Transposed,
            Packing::Filters { groups: 1 },
            Packing::TransposedFilters { groups: 2 },
        ];
        for (value, packing) in
            values.iter().flat_map(|value| packings.map(|packing| (value, packing)))
        {
            let constant = Constant::new(value.clone());
            let original = Arc::downgrade(&constant.value().unwrap());
            let packed = constant.packed(packing).unwrap();
            assert!(original.upgrade().is_none());
            assert!(Arc::ptr_eq(&packed, &constant.packed(packing).unwrap()));
            assert_eq!(*constant.value().unwrap(), *value);
        }
    }
}
