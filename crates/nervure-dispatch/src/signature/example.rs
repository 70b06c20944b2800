//! Example inputs, which stand in for a caller's when runs are prepared.

use nervure_graph::Sizes;
use nervure_tensor::{DType, Result, Tensor};

use crate::signature::size_source::element;
use crate::{InputPart, InputView};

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
    pub(crate) fn of(input: InputView<'_>, keeps_value: bool) -> Result<Self> {
        let value = keeps_value.then(|| input.view().to_tensor()).transpose()?;
        Ok(Self { dtype: input.dtype, shape: input.shape.into(), value })
    }

    /// Raises each size to at least that of `input`. An input of another type or rank replaces it.
    pub(crate) fn cover(&mut self, input: InputView<'_>) -> Result<()> {
        let is_alike = (self.dtype, self.shape.len()) == (input.dtype, input.shape.len());
        let is_integer = matches!(self.dtype, DType::I64 | DType::I32);
        if is_alike && self.value.is_none() {
            let sizes = self.shape.iter_mut().zip(input.shape);
            sizes.for_each(|(size, other)| *size = *other.max(size));
        } else if is_alike && is_integer && self.shape[..] == *input.shape {
            for index in 0..input.shape.iter().product() {
                let larger = element(input, index).max(element(self.view(), index));
                self.set(InputPart::Element(index), larger)?;
            }
        } else if let Some(value) = &mut self.value {
            (self.dtype, self.shape) = (input.dtype, input.shape.into());
            input.copy_to(value)?;
        } else {
            *self = Self::of(input, false)?;
        }
        Ok(())
    }

    /// The example as an input view, which has no bytes unless it has a value.
    pub fn view(&self) -> InputView<'_> {
        InputView::of_parts(self.dtype, &self.shape, self.value.as_ref())
    }

    /// Changes one of its sizes, or one element of a list of integers.
    pub fn set(&mut self, part: InputPart, size: i64) -> Result<()> {
        match (part, &mut self.value) {
            (InputPart::Element(index), Some(value)) if self.dtype == DType::I32 => {
                value.as_mut_slice()?[index] = size as i32
            }
            (InputPart::Element(index), Some(value)) => value.as_mut_slice()?[index] = size,
            (InputPart::Element(_), None) => {}
            (InputPart::Axis(axis), _) => self.shape[axis] = size as usize,
        }
        Ok(())
    }
}
