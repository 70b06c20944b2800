//! Adding the registry's operators to the graph.

use nervure_graph::{
    AnyOperator, Attributes, Constant, OpId, Recipe, SubgraphId, TensorId, Unsupported,
};
use nervure_tensor::{DType, Result, Tensor, bail, bf16, error, f16};

use super::{Operand, Translator};

/// Adds an operator that has one output, and gives that: `emit!(t, "Softmax", [x], axis = -1)`.
macro_rules! emit {
    ($translator:expr, $key:expr, [$($input:expr),*] $(, $name:ident = $value:expr)* $(,)?) => {{
        let inputs = vec![$($crate::translator::Argument::from($input)),*];
        let attributes = nervure_graph::Attributes::new()$(.with(stringify!($name), $value))*;
        $translator.operator($key, attributes, inputs, 1)?[0]
    }};
}

pub(crate) use emit;

/// An input of an operator that is being added.
pub enum Argument {
    Omitted,
    Tensor(TensorId),
    Value(Tensor),
}

macro_rules! arguments {
    ($($type:ty: |$value:ident| $argument:expr;)+) => {$(
        impl From<$type> for Argument {
            fn from($value: $type) -> Self {
                $argument
            }
        }
    )+};
}

arguments! {
    TensorId: |tensor| Self::Tensor(tensor);
    Option<TensorId>: |tensor| tensor.map_or(Self::Omitted, Self::Tensor);
    &Operand<'_>: |operand| Self::Tensor(operand.tensor);
    Tensor: |value| Self::Value(value);
    f32: |value| Tensor::scalar(value).into();
    i64: |value| Tensor::scalar(value).into();
    Vec<i64>: |list| Tensor::from_vec(&[list.len()], list).expect("a list has one axis").into();
    [i64; 1]: |list| list.to_vec().into();
}

/// A number as a tensor of some type.
pub fn scalar(dtype: DType, value: f64) -> Result<Tensor> {
    Ok(match dtype {
        DType::F32 => Tensor::scalar(value as f32),
        DType::F64 => Tensor::scalar(value),
        DType::F16 => Tensor::scalar(f16::from_f64(value)),
        DType::BF16 => Tensor::scalar(bf16::from_f64(value)),
        DType::Bool => Tensor::scalar(value != 0.0),
        DType::U8 => Tensor::scalar(value as u8),
        DType::U16 | DType::U32 | DType::U64 => {
            Tensor::from_bytes(dtype, &[], &(value as u64).to_le_bytes()[..dtype.size()])?
        }
        _ if dtype.is_integer() => {
            Tensor::from_bytes(dtype, &[], &(value as i64).to_le_bytes()[..dtype.size()])?
        }
        _ => bail!(Unsupported, "on {dtype}"),
    })
}

impl Translator<'_> {
    /// The subgraph that is being filled.
    pub fn subgraph(&self) -> SubgraphId {
        self.scopes[self.scopes.len() - 1].subgraph
    }

    fn tensor(&mut self) -> TensorId {
        let tensor = self.graph.add_tensor(self.subgraph(), None);
        self.added.tensors.push(tensor);
        tensor
    }

    pub fn constant(&mut self, value: impl Into<Constant>) -> TensorId {
        let tensor = self.tensor();
        self.graph.set_constant(tensor, value.into());
        tensor
    }

    /// Adds an operator, infers what it can of its outputs, and gives those.
    pub fn operator(
        &mut self,
        key: &str,
        attributes: Attributes,
        inputs: impl IntoIterator<Item = impl Into<Argument>>,
        outputs: usize,
    ) -> Result<Vec<TensorId>> {
        let (op, results) = self.unchecked(key, attributes, inputs, outputs)?;
        // The caller names the file's operator, so the error is inferred again without this node's
        // name.
        (self.host.infer)(&mut self.graph, op).map_err(|named| {
            self.graph.operator(op).infer(&self.graph.node(op)).err().unwrap_or(named)
        })?;
        self.infer_privately(op);
        Ok(results)
    }

    pub(super) fn unchecked(
        &mut self,
        key: &str,
        attributes: Attributes,
        inputs: impl IntoIterator<Item = impl Into<Argument>>,
        outputs: usize,
    ) -> Result<(OpId, Vec<TensorId>)> {
        let kind = self.host.registry.get(key);
        let kind = kind.ok_or_else(|| error!(Unsupported, "without `{key}` in the registry"))?;
        let inputs = self.resolved(inputs)?;
        let operator = kind.build(attributes.clone(), &inputs, outputs)?;
        let (op, results) = self.add(operator, &inputs, outputs)?;
        let (domain, name) = key.rsplit_once('.').unwrap_or(("", key));
        self.graph.set_recipe(op, Recipe::new(domain, name, attributes, None));
        Ok((op, results))
    }

    pub(super) fn stand_in(
        &mut self,
        stand_in: Unsupported,
        inputs: &[Option<TensorId>],
        outputs: usize,
    ) -> Result<Vec<TensorId>> {
        let inputs = self.resolved(inputs.iter().copied())?;
        self.add(stand_in.into(), &inputs, outputs).map(|(_, results)| results)
    }

    fn resolved(
        &mut self,
        inputs: impl IntoIterator<Item = impl Into<Argument>>,
    ) -> Result<Vec<Option<TensorId>>> {
        let resolve = |input| match input {
            Argument::Omitted => Ok(None),
            Argument::Tensor(tensor) => self.capture(tensor, self.scopes.len() - 1).map(Some),
            Argument::Value(value) => Ok(Some(self.constant(value))),
        };
        inputs.into_iter().map(Into::into).map(resolve).collect()
    }

    fn add(
        &mut self,
        operator: AnyOperator,
        inputs: &[Option<TensorId>],
        outputs: usize,
    ) -> Result<(OpId, Vec<TensorId>)> {
        self.spend(outputs.max(1))?;
        let results = Vec::from_iter((0..outputs).map(|_| self.tensor()));
        let written = Vec::from_iter(results.iter().copied().map(Some));
        let op = self.graph.add_operator(self.subgraph(), operator, inputs, &written)?;
        self.added.operators.push(op);
        Ok((op, results))
    }

    pub fn cast(&mut self, tensor: TensorId, from: DType, to: DType) -> Result<TensorId> {
        Ok(if from == to { tensor } else { emit!(self, "Cast", [tensor], to = to) })
    }

    /// Reshapes an operand of one element to a scalar.
    pub fn as_scalar(&mut self, operand: &Operand<'_>) -> Result<TensorId> {
        let is_scalar = operand.known_rank() == Some(0);
        Ok(if is_scalar { operand.tensor } else { emit!(self, "Reshape", [operand, Vec::new()]) })
    }

    pub fn concat(&mut self, parts: Vec<TensorId>, axis: i64) -> Result<TensorId> {
        if let [only] = parts[..] {
            return Ok(only);
        }
        Ok(self.operator("Concat", Attributes::new().with("axis", axis), parts, 1)?[0])
    }

    /// Cuts a tensor into equal parts.
    pub fn split(&mut self, tensor: TensorId, axis: i64, count: usize) -> Result<Vec<TensorId>> {
        if count == 1 {
            return Ok(vec![tensor]);
        }
        let attributes = Attributes::new().with("axis", axis).with("num_outputs", count as i64);
        self.operator("Split", attributes, [tensor], count)
    }
}
