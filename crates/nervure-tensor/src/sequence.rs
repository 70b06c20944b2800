//! Sequences and absent optionals, held as tensors so that they need no second kind of value.
//!
//! A sequence is a run of bytes. Each item is a header and then its elements, on a cache line.

use crate::{AlignedBytes, DType, Result, Shape, Tensor, TensorView, ensure};

/// The type's number, the rank and the sizes.
type Header = [u64; 16];

const HEADER_BYTES: usize = size_of::<Header>();

impl Tensor {
    /// Copies tensors into a sequence, for an input that is one. Its own shape has no meaning.
    pub fn sequence<'a>(items: impl IntoIterator<Item = TensorView<'a>>) -> Result<Self> {
        let mut sequence = Self::zeros(DType::Sequence, &[0])?;
        items.into_iter().try_for_each(|item| sequence.push(item))?;
        Ok(sequence)
    }

    /// The value of an optional input that isn't given.
    pub fn absent() -> Self {
        Self::zeros(DType::Absent, &[0]).expect("it needs no memory")
    }

    /// The tensors in a sequence.
    pub fn items(&self) -> Result<impl Iterator<Item = TensorView<'_>> + Clone> {
        self.view().items()
    }

    /// Adds an item to a sequence.
    #[doc(hidden)]
    pub fn push(&mut self, item: TensorView<'_>) -> Result<()> {
        let bytes = self.push_blank(item.dtype, &item.shape)?;
        bytes.copy_from_slice(item.bytes);
        Ok(())
    }

    /// Adds an item to a sequence, and returns its bytes to be filled in.
    #[doc(hidden)]
    pub fn push_blank(&mut self, dtype: DType, shape: &[usize]) -> Result<&mut [u8]> {
        ensure!(self.dtype() == DType::Sequence, InvalidInput, "{} isn't a sequence", self.dtype());
        let (start, len) = (self.as_bytes().len(), Shape::new(shape)?.elements() * dtype.size());
        let end = start + HEADER_BYTES + len.next_multiple_of(AlignedBytes::ALIGN);
        self.reserve(end.next_power_of_two())?;
        let (header, rest) =
            self.resize(DType::Sequence, &[end])?[start..].split_at_mut(HEADER_BYTES);
        let mut fields = Header::default();
        (fields[0], fields[1]) = (dtype.code() as u64, shape.len() as u64);
        fields[2..].iter_mut().zip(shape).for_each(|(field, &size)| *field = size as u64);
        header.copy_from_slice(bytemuck::bytes_of(&fields));
        let (elements, padding) = rest.split_at_mut(len);
        padding.fill(0);
        Ok(elements)
    }
}

impl<'a> TensorView<'a> {
    /// The tensors in a sequence.
    pub fn items(&self) -> Result<impl Iterator<Item = Self> + Clone + use<'a>> {
        ensure!(self.dtype == DType::Sequence, InvalidInput, "{} isn't a sequence", self.dtype);
        let mut rest = self.bytes;
        Ok(std::iter::from_fn(move || {
            let (header, after) = rest.split_at_checked(HEADER_BYTES)?;
            let [code, rank, sizes @ ..] = bytemuck::pod_read_unaligned::<Header>(header);
            let dtype = DType::from_code(code as i64)?;
            let shape = Shape::new(sizes.map(|size| size as usize).get(..rank as usize)?).ok()?;
            let len = shape.elements() * dtype.size();
            rest = after.get(len.next_multiple_of(AlignedBytes::ALIGN)..)?;
            Some(Self { dtype, shape, bytes: &after[..len] })
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_come_back_as_they_went_in() {
        let items = [
            Tensor::scalar(7i64),
            Tensor::zeros(DType::F32, &[2, 0]).unwrap(),
            Tensor::from_vec(&[3, 30], (0..90u8).collect()).unwrap(),
        ];
        let sequence = Tensor::sequence(items.iter().map(Tensor::view)).unwrap();
        assert!(sequence.items().unwrap().eq(items.iter().map(Tensor::view)));
        assert!(items[0].items().is_err());
    }
}
