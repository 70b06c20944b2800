//! A constant's value, in row-major order and in the packed layouts that plans ask for.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use nervure_tensor::{DType, Result, Tensor};

use crate::Sizes;

/// A packed layout in which some kernel reads weights.
pub trait WeightLayout: Any + Send + Sync {
    /// The value to pack instead, if the kernel needs some elements changed.
    fn adjusted(&self, value: &Tensor) -> Result<Option<Tensor>>;

    /// Packs a row-major value in this layout.
    fn lay_out(&self, value: &Tensor) -> Result<Tensor>;

    /// Whether packing can be undone exactly, for a value of this type and shape.
    fn is_lossless(&self, dtype: DType, shape: &[usize]) -> bool;

    /// Unpacks into `value`, which has the original type and shape.
    fn restore(&self, packed: &Tensor, value: &mut Tensor) -> Result<()>;
}

/// A constant's value. Once it has a lossless packed form, the row-major form lives only while a
/// plan uses it, and is unpacked again on demand.
pub(crate) struct StoredValue {
    dtype: DType,
    shape: Sizes,
    forms: Mutex<Forms>,
}

struct Forms {
    row_major: Weak<Tensor>,
    /// Keeps the row-major form alive until there is a lossless packed one.
    only_form: Option<Arc<Tensor>>,
    packed: Vec<PackedForm>,
}

struct PackedForm {
    layout: Box<dyn WeightLayout>,
    value: Arc<Tensor>,
    is_lossless: bool,
}

impl StoredValue {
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

    /// The value in row-major order.
    pub fn value(&self) -> Result<Arc<Tensor>> {
        nervure_tensor::in_default_float_mode(|| self.row_major(&mut self.forms()))
    }

    /// The value in a layout, which is made once.
    pub fn packed<L: WeightLayout + PartialEq>(&self, layout: L) -> Result<Arc<Tensor>> {
        let mut forms = self.forms();
        let is_wanted = |made: &dyn Any| made.downcast_ref() == Some(&layout);
        if let Some(form) = forms.packed.iter().find(|form| is_wanted(&*form.layout)) {
            return Ok(form.value.clone());
        }
        let original = self.row_major(&mut forms)?;
        let adjusted = layout.adjusted(&original)?;
        let packed = Arc::new(layout.lay_out(adjusted.as_ref().unwrap_or(&original))?);
        let is_lossless = adjusted.is_none() && layout.is_lossless(self.dtype, &self.shape);
        forms.only_form.take_if(|_| is_lossless);
        let (layout, value) = (Box::new(layout), packed.clone());
        forms.packed.push(PackedForm { layout, value, is_lossless });
        Ok(packed)
    }

    fn row_major(&self, forms: &mut Forms) -> Result<Arc<Tensor>> {
        if let Some(value) = forms.row_major.upgrade() {
            return Ok(value);
        }
        let lossless = forms.packed.iter().find(|form| form.is_lossless);
        let form = lossless.expect("only such a form frees the row-major one");
        let mut value = Tensor::zeros(self.dtype, &self.shape)?;
        form.layout.restore(&form.value, &mut value)?;
        let value = Arc::new(value);
        forms.row_major = Arc::downgrade(&value);
        Ok(value)
    }

    fn forms(&self) -> MutexGuard<'_, Forms> {
        self.forms.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
