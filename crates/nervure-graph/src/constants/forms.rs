//! A value that has been made, in the layouts that plans ask for.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use nervure_tensor::{DType, Result, Tensor};

use crate::Sizes;

/// An order in which some kernel reads weights.
pub trait WeightLayout: Any + Send + Sync {
    /// Lays a value out.
    fn lay_out(&self, value: &Tensor) -> Result<Tensor>;

    /// Whether that can be undone, for a value of this type and shape.
    fn is_lossless(&self, dtype: DType, shape: &[usize]) -> bool;

    /// Undoes it, into a tensor that has the value's type and shape.
    fn restore(&self, packed: &Tensor, value: &mut Tensor) -> Result<()>;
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
    packed: Vec<(Box<dyn WeightLayout>, Arc<Tensor>)>,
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
        nervure_tensor::in_default_float_mode(|| self.row_major(&mut self.forms()))
    }

    /// The value in a layout, which is made once.
    pub fn packed<L: WeightLayout + PartialEq>(&self, layout: L) -> Result<Arc<Tensor>> {
        let mut forms = self.forms();
        let is_it = |made: &dyn Any| made.downcast_ref() == Some(&layout);
        if let Some((_, packed)) = forms.packed.iter().find(|(made, _)| is_it(&**made)) {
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
