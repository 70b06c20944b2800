//! Inputs that stand for a caller's, to prepare runs with.

use nervure_tensor::{DType, Result, Tensor};

use crate::signature::site::element;
use crate::{InputView, Part};
use nervure_graph::Sizes;

/// An input's type and shape, with its elements only if they decide a shape.
#[derive(Clone, Debug)]
pub struct Example {
    /// The type of its elements.
    pub dtype: DType,
    /// Its shape.
    pub shape: Sizes,
    /// Its elements, if they decide a shape.
    pub value: Option<Tensor>,
}

impl Example {
    pub(crate) fn of(given: InputView<'_>, keeps_value: bool) -> Result<Self> {
        let value = keeps_value.then(|| given.view().to_tensor()).transpose()?;
        Ok(Self { dtype: given.dtype, shape: given.shape.into(), value })
    }

    /// Raises each size to that of another input. One of another kind takes its place.
    pub(crate) fn cover(&mut self, given: InputView<'_>) -> Result<()> {
        let is_alike = (self.dtype, self.shape.len()) == (given.dtype, given.shape.len());
        if is_alike && self.value.is_none() {
            self.shape
                .iter_mut()
                .zip(given.shape)
                .for_each(|(size, other)| *size = *other.max(size));
        } else if is_alike
            && matches!(self.dtype, DType::I64 | DType::I32)
            && self.shape[..] == *given.shape
        {
            for index in 0..given.shape.iter().product() {
                self.set(
                    Part::Element(index),
                    element(given, index).max(element(self.given(), index)),
                )?;
            }
        } else if let Some(value) = &mut self.value {
            (self.dtype, self.shape) = (given.dtype, given.shape.into());
            given.copy_to(value)?;
        } else {
            *self = Self::of(given, false)?;
        }
        Ok(())
    }

    /// It as an input, which has no bytes unless it has a value.
    pub fn given(&self) -> InputView<'_> {
        InputView {
            dtype: self.dtype,
            shape: &self.shape,
            bytes: self.value.as_ref().map_or(&[], Tensor::as_bytes),
        }
    }

    /// Changes one of its sizes, or one element of a list of integers.
    pub fn set(&mut self, part: Part, size: i64) -> Result<()> {
        match (part, &mut self.value) {
            (Part::Element(index), Some(value)) if self.dtype == DType::I32 => {
                value.as_mut_slice()?[index] = size as i32
            }
            (Part::Element(index), Some(value)) => value.as_mut_slice()?[index] = size,
            (Part::Element(_), None) => {}
            (Part::Axis(axis), _) => self.shape[axis] = size as usize,
        }
        Ok(())
    }
}
