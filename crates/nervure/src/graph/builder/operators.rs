//! The common operators, as methods.

use super::{Builder, recipe};
use crate::graph::{Attributes, Reads, Recipe, Remap, TensorId, TensorType};
use crate::{DType, Element, RemapTable, Result, Tensor};

macro_rules! without_attributes {
    ($($(#[$doc:meta])* $method:ident($($input:ident),+) = $key:literal;)+) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(&mut self, $($input: TensorId),+) -> Result<TensorId> {
            self.op($key, Attributes::new(), [$($input),+])
        }
    )+};
}

/// The common operators. Those of two inputs broadcast as NumPy does.
impl Builder {
    without_attributes! {
        /// `a + b`.
        add(a, b) = "Add";
        /// `a - b`.
        sub(a, b) = "Sub";
        /// `a * b`.
        mul(a, b) = "Mul";
        /// `a / b`.
        div(a, b) = "Div";
        /// The matrix product of `a` and `b`.
        matmul(a, b) = "MatMul";
        /// `x`, kept between `min` and `max`.
        clip(x, min, max) = "Clip";
        /// `max(x, 0)`.
        relu(x) = "Relu";
        /// The hyperbolic tangent.
        tanh(x) = "Tanh";
        /// The logistic function.
        sigmoid(x) = "Sigmoid";
        /// The exponential.
        exp(x) = "Exp";
        /// The square root.
        sqrt(x) = "Sqrt";
    }

    /// A constant with no axes and no name.
    pub fn scalar<T: Element>(&mut self, value: T) -> TensorId {
        self.constant(None, Tensor::scalar(value))
    }

    /// Probabilities along an axis.
    #[track_caller]
    pub fn softmax(&mut self, x: TensorId, axis: i64) -> Result<TensorId> {
        self.op("Softmax", Attributes::new().with("axis", axis), [x])
    }

    /// The position of the largest element along an axis, which is dropped.
    #[track_caller]
    pub fn argmax(&mut self, x: TensorId, axis: i64) -> Result<TensorId> {
        self.op("ArgMax", Attributes::new().with("axis", axis).with("keepdims", false), [x])
    }

    /// The entries of `table` along an axis that `indices` name.
    #[track_caller]
    pub fn gather(&mut self, table: TensorId, indices: TensorId, axis: i64) -> Result<TensorId> {
        self.op("Gather", Attributes::new().with("axis", axis), [table, indices])
    }

    /// Tensors joined along an axis.
    #[track_caller]
    pub fn concat(&mut self, parts: &[TensorId], axis: i64) -> Result<TensorId> {
        self.op("Concat", Attributes::new().with("axis", axis), parts.iter().copied())
    }

    /// `x` with its axis `order[i]` as axis `i`.
    #[track_caller]
    pub fn transpose(&mut self, x: TensorId, order: &[i64]) -> Result<TensorId> {
        self.op("Transpose", Attributes::new().with("perm", order), [x])
    }

    /// `x` with elements of another type.
    #[track_caller]
    pub fn cast(&mut self, x: TensorId, to: DType) -> Result<TensorId> {
        self.op("Cast", Attributes::new().with("to", to), [x])
    }

    /// `x` in another shape. A 0 keeps that axis's size, and one -1 is worked out.
    #[track_caller]
    pub fn reshape(&mut self, x: TensorId, shape: &[i64]) -> Result<TensorId> {
        let shape = self.constant(None, Tensor::from_slice(&[shape.len()], shape)?);
        self.op("Reshape", Attributes::new(), [x, shape])
            .inspect_err(|_| self.graph.remove_if_orphaned(shape))
    }

    /// Looks up 1-D ids, or one column of 2-D ones, as [`RemapTable::remap`] does.
    #[track_caller]
    pub fn remap(
        &mut self,
        ids: TensorId,
        table: &RemapTable,
        column: Option<i64>,
    ) -> Result<TensorId> {
        self.located(|builder| {
            builder.check(ids)?;
            let remap = Remap::new(table.clone(), Reads::Column(column));
            let recipe = builder.remap_recipe(&remap, ids);
            Ok(builder.insert(remap.into(), recipe, &[Some(ids)], 1)?[0])
        })
    }

    /// How a remap is saved.
    pub(super) fn remap_recipe(&self, Remap { table, reads, .. }: &Remap, ids: TensorId) -> Recipe {
        let dtype = self.get::<TensorType>(ids).map_or(DType::I64, |ty| ty.dtype);
        // ONNX can't hold an empty list.
        let harmless = [(0, table.default_value())];
        let pairs =
            Some(table.pairs_for(dtype)).filter(|pairs| !pairs.is_empty()).unwrap_or(&harmless);
        let (keys, values): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        let attributes = Attributes::new().with("keys_int64s", keys).with("values_int64s", values);
        let attributes = attributes.with("default_int64", table.default_value());
        match *reads {
            Reads::Column(Some(column)) => {
                recipe(nervure_graph::REMAP, attributes.with("column", column))
            }
            Reads::Column(None) => recipe(nervure_graph::REMAP, attributes),
            _ => recipe("ai.onnx.ml.LabelEncoder", attributes),
        }
    }
}
