//! Sizes, axes and positions, which a file may give as constants or compute.

use nervure_graph::{Constant, ShapeValues, TensorId};
use nervure_tensor::{DType, Result, Shape, Tensor, bail, ensure, error};

use super::{Operand, Translator, emit};

/// The most entries in a list that is computed.
const MAX_COMPUTED: i64 = 1 << 10;

/// An integer that is known while importing, or computed during the run.
#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Known(i64),
    /// A tensor of one `i64`, with one axis.
    Computed(TensorId),
}

impl From<i64> for Size {
    fn from(value: i64) -> Self {
        Self::Known(value)
    }
}

impl Size {
    pub fn known(self) -> Option<i64> {
        if let Self::Known(value) = self { Some(value) } else { None }
    }

    /// Whether it is known to be less than `bound`.
    pub fn is_below(self, bound: i64) -> bool {
        self.known().is_some_and(|value| value < bound)
    }
}

impl Translator<'_> {
    /// A constant's value, unless it is stored sparse and may be far larger than the file.
    pub fn value_of(&mut self, operand: &Operand<'_>) -> Result<Option<std::sync::Arc<Tensor>>> {
        let constant = self.graph.get::<Constant>(operand.tensor).cloned();
        let Some(constant) = constant.filter(|_| !operand.stored.storage.is_sparse) else {
            return Ok(None);
        };
        self.materialise(&constant)?.value().map(Some)
    }

    /// Materialises a constant. A large one counts against the limit on nodes.
    pub fn materialise(&mut self, constant: &Constant) -> Result<Constant> {
        self.spend_on_elements(constant.shape().iter().product())?;
        constant.materialised()
    }

    /// Counts work on a list against the limit on nodes, since many operators may share one list.
    pub fn spend_on_elements(&mut self, count: usize) -> Result<()> {
        self.spend(count / MAX_COMPUTED as usize)
    }

    /// The elements of a short tensor of integers, each as far as it is known.
    pub fn sizes(&mut self, operand: &Operand<'_>) -> Result<Vec<Size>> {
        let dtype = operand.dtype;
        ensure!(dtype.is_integer(), InvalidModel, "it needs integers, not {dtype}");
        let count = (0..operand.known_rank().unwrap_or(0)).try_fold(1i64, |count, axis| {
            operand.likely_size(axis).map(|size| count.saturating_mul(size))
        })?;
        ensure!(
            count <= MAX_COMPUTED,
            Limit,
            "a list has {count} sizes, and the limit is {MAX_COMPUTED}"
        );
        if let Some(value) = self.value_of(operand)? {
            return Ok(integers(&value)?.into_iter().map(Size::Known).collect());
        }
        let followed = self.graph.get::<ShapeValues>(operand.tensor).cloned();
        let wide = self.cast(operand.tensor, dtype, DType::I64)?;
        // This fails in the run if the file was wrong about the count.
        let list = emit!(self, "Reshape", [wide, [count]]);
        let size = |at: i64| {
            Ok(match followed.as_ref().and_then(|values| values.0.get(at as usize)?.known()) {
                Some(known) => Size::Known(known),
                None => Size::Computed(emit!(self, "Gather", [list, [at]])),
            })
        };
        (0..count).map(size).collect()
    }

    /// The one element of a tensor of integers. `what` names it in an error.
    pub fn only_size(&mut self, operand: &Operand<'_>, what: &str) -> Result<Size> {
        let sizes = self.sizes(operand)?;
        ensure!(sizes.len() == 1, InvalidModel, "it needs one {what}, not {}", sizes.len());
        Ok(sizes[0])
    }

    /// As [`Self::sizes`], for values that must be constant because they become attributes.
    pub fn known(&mut self, operand: &Operand<'_>, what: &str) -> Result<Vec<i64>> {
        let known: Option<_> = self.sizes(operand)?.into_iter().map(Size::known).collect();
        known.ok_or_else(|| error!(Unsupported, "with {what} computed during the run"))
    }

    /// The one number of a tensor that names an axis.
    pub fn known_axis(&mut self, operand: &Operand<'_>) -> Result<i64> {
        match self.known(operand, "an axis")?[..] {
            [axis] if axis.unsigned_abs() <= Shape::MAX_RANK as u64 => Ok(axis),
            ref axes => bail!(InvalidModel, "it needs one axis, not {axes:?}"),
        }
    }

    /// Casts integers to `i64`, the type of ONNX's sizes and indices.
    pub fn as_i64(&mut self, operand: &Operand<'_>) -> Result<TensorId> {
        let dtype = operand.dtype;
        ensure!(dtype.is_integer(), InvalidModel, "it needs integers, not {dtype}");
        match self.graph.get::<Constant>(operand.tensor).filter(|value| !value.is_deferred()) {
            Some(constant) => {
                let wide = Tensor::from_vec(constant.shape(), integers(&*constant.value()?)?)?;
                Ok(self.constant(wide))
            }
            None => self.cast(operand.tensor, dtype, DType::I64),
        }
    }

    /// The size of an operand's axis.
    pub fn extent(&mut self, operand: &Operand<'_>, axis: usize) -> Result<Size> {
        match operand.size(axis) {
            Some(size) => Ok(Size::Known(size)),
            None => self.computed_extent(operand, axis as i64),
        }
    }

    /// As [`Self::extent`], where a negative axis counts from the end.
    pub fn signed_extent(&mut self, operand: &Operand<'_>, axis: i64) -> Result<Size> {
        if operand.known_rank().is_some() {
            return self.extent(operand, operand.axis(axis)?);
        }
        self.computed_extent(operand, axis)
    }

    fn computed_extent(&mut self, operand: &Operand<'_>, axis: i64) -> Result<Size> {
        Ok(Size::Computed(emit!(self, "Gather", [emit!(self, "Shape", [operand]), [axis]])))
    }

    /// Some integers as one tensor.
    pub fn list(&mut self, sizes: impl IntoIterator<Item = Size>) -> Result<TensorId> {
        let sizes = Vec::from_iter(sizes);
        if let Some(known) = sizes.iter().map(|size| size.known()).collect::<Option<Vec<_>>>() {
            return Ok(self.constant(Tensor::from_vec(&[known.len()], known)?));
        }
        let part = |size| match size {
            Size::Known(_) => self.list([size]),
            Size::Computed(tensor) => Ok(tensor),
        };
        let parts = sizes.into_iter().map(part).collect::<Result<_>>()?;
        self.concat(parts, 0)
    }

    /// The numbers from 0 to just below `count`.
    pub fn iota(&mut self, count: Size) -> Result<TensorId> {
        Ok(emit!(self, "Range", [0i64, emit!(self, "Squeeze", [self.list([count])?]), 1i64]))
    }

    /// Applies `Add`, `Sub`, `Mul`, `Div`, `Min` or `Max`, and folds it if both sizes are known.
    pub fn calculate(&mut self, key: &str, a: impl Into<Size>, b: impl Into<Size>) -> Result<Size> {
        let (a, b) = (a.into(), b.into());
        let Some((a, b)) = a.known().zip(b.known()) else {
            return Ok(Size::Computed(emit!(self, key, [self.list([a])?, self.list([b])?])));
        };
        let result = match key {
            "Add" => a.checked_add(b),
            "Sub" => a.checked_sub(b),
            "Mul" => a.checked_mul(b),
            "Div" => a.checked_div(b),
            "Min" => Some(a.min(b)),
            _ => Some(a.max(b)),
        };
        let overflow = || error!(InvalidModel, "the sizes {a} and {b} don't fit");
        result.map(Size::Known).ok_or_else(overflow)
    }
}

/// The elements of a tensor of integers.
pub fn integers(value: &Tensor) -> Result<Vec<i64>> {
    fn widened<T: nervure_tensor::Element + Into<i64>>(value: &Tensor) -> Result<Vec<i64>> {
        Ok(value.as_slice::<T>()?.iter().map(|&item| item.into()).collect())
    }
    match value.dtype() {
        DType::I16 => widened::<i16>(value),
        DType::I32 => widened::<i32>(value),
        DType::I64 => widened::<i64>(value),
        dtype => bail!(Unsupported, "with indices of {dtype}"),
    }
}
