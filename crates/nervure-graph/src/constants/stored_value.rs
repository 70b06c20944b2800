//! A constant's value, in row-major order and in the packed layouts that plans ask for.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use nervure_tensor::{DType, Result, Tensor};

use crate::Sizes;

/// A packed layout in which some kernel reads weights.
pub trait WeightLayout: Any + Send + Sync {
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
    packed: Vec<(Box<dyn WeightLayout>, Arc<Tensor>)>,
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
        if let Some((_, packed)) = forms.packed.iter().find(|(made, _)| is_wanted(&**made)) {
            return Ok(packed.clone());
        }
        let packed = Arc::new(layout.lay_out(&*self.row_major(&mut forms)?)?);
        forms.only_form.take_if(|_| layout.is_lossless(self.dtype, &self.shape));
        forms.packed.push((Box::new(layout), packed.clone()));
        Ok(packed)
    }

    fn row_major(&self, forms: &mut Forms) -> Result<Arc<Tensor>> {
        if let Some(value) = forms.row_major.upgrade() {
            return Ok(value);
        }
        let lossless =
            forms.packed.iter().find(|(layout, _)| layout.is_lossless(self.dtype, &self.shape));
        let (layout, packed) = lossless.expect("only such a form frees the row-major one");
        let mut value = Tensor::zeros(self.dtype, &self.shape)?;
        layout.restore(packed, &mut value)?;
        let value = Arc::new(value);
        forms.row_major = Arc::downgrade(&value);
        Ok(value)
    }

    fn forms(&self) -> MutexGuard<'_, Forms> {
        self.forms.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
