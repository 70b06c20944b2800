//! Turning categories into numbers, and back.

use bevy_ecs::prelude::*;
use nervure_graph::{
    AnyOperator, Attributes, Lowering, Node, Operator, RowAxis, TensorType, Types,
};
use nervure_tensor::{DType, Result, Tensor, Text, ensure, error};

use super::lists;
use super::table::{Keys, Table};
use crate::elementwise::Compare;
use crate::{emit, rules};

/// Maps each element through a table. It is `CategoryMapper` too, which has one for each direction.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct LabelEncoder {
    name: &'static str,
    tables: Vec<Table>,
}

/// The values for keys that aren't in the table.
struct Defaults {
    integer: i64,
    float: f32,
    text: Text,
    typed: Option<Tensor>,
}

impl Defaults {
    fn new(attributes: &mut Attributes) -> Result<Self> {
        Ok(Self {
            integer: attributes.take_or("default_int64", -1)?,
            float: attributes.take_or("default_float", -0.0)?,
            text: Text::new(&attributes.take_or("default_string", "_Unused".to_owned())?)?,
            typed: attributes.take("default_tensor")?,
        })
    }

    fn table(&self, keys: &Tensor, values: &Tensor) -> Result<Table> {
        let default = match (&self.typed, values.dtype()) {
            (Some(typed), _) => typed.clone(),
            (_, DType::Text) => Tensor::scalar(self.text),
            (_, dtype) if dtype.is_float() => emit::converted(&Tensor::scalar(self.float), dtype)?,
            (_, dtype) => emit::converted(&Tensor::scalar(self.integer), dtype)?,
        };
        Table::new(keys, values, &default)
    }
}

/// Builds a `LabelEncoder` of any version, with keys and values of any type.
pub fn label_encoder(attributes: &mut Attributes) -> Result<AnyOperator> {
    let (name, defaults) = ("LabelEncoder", Defaults::new(attributes)?);
    if let Some(classes) = lists::optional(attributes, &["classes_strings"])? {
        let numbers = lists::vector((0..lists::len(&classes) as i64).collect())?;
        return Ok(LabelEncoder::both_ways(name, &defaults, &classes, &numbers)?.into());
    }
    let keys = ["keys_strings", "keys_int64s", "keys_floats", "keys_tensor"];
    let values = ["values_strings", "values_int64s", "values_floats", "values_tensor"];
    let keys = lists::required(attributes, &keys)?;
    let values = lists::required(attributes, &values)?;
    Ok(LabelEncoder { name, tables: vec![defaults.table(&keys, &values)?] }.into())
}

impl LabelEncoder {
    pub(crate) fn category_mapper(attributes: &mut Attributes) -> Result<Self> {
        let texts = lists::required(attributes, &["cats_strings"])?;
        let numbers = lists::required(attributes, &["cats_int64s"])?;
        Self::both_ways("CategoryMapper", &Defaults::new(attributes)?, &texts, &numbers)
    }

    fn both_ways(name: &'static str, defaults: &Defaults, a: &Tensor, b: &Tensor) -> Result<Self> {
        Ok(Self { name, tables: vec![defaults.table(a, b)?, defaults.table(b, a)?] })
    }

    fn table(&self, dtype: DType) -> Result<&Table> {
        self.tables
            .iter()
            .find(|table| table.keys.admits(dtype))
            .ok_or_else(|| error!(InvalidModel, "it has no keys for {dtype}"))
    }
}

impl Operator for LabelEncoder {
    fn name(&self) -> &str {
        self.name
    }

    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        Ok(rules::broadcast_inputs(node, self.table(node.input(0)?.dtype)?.dtype())?.into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        Some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let input = lowering.input(0)?;
        let result = self.table(input.dtype())?.map(lowering, &input)?;
        lowering.set_output(0, result)
    }
}

/// Adds a last axis with an `f32` for each category: 1 for the element's category, and otherwise 0.
#[derive(Component, Clone, Debug, PartialEq)]
pub struct OneHotEncoder {
    categories: Keys,
    /// Whether an unknown category gives zeros, rather than an error.
    allows_unknown: bool,
}

impl OneHotEncoder {
    pub(crate) fn new(attributes: &mut Attributes) -> Result<Self> {
        let categories = lists::required(attributes, &["cats_int64s", "cats_strings"])?;
        Ok(Self {
            categories: Keys::new(&categories)?,
            allows_unknown: attributes.take_or("zeros", true)?,
        })
    }
}

impl Operator for OneHotEncoder {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let TensorType { dtype, dims } = node.input(0)?;
        // A float is truncated to an integer.
        ensure!(
            self.categories.admits(if dtype.is_float() { DType::I64 } else { *dtype }),
            InvalidModel,
            "it has no categories for {dtype}"
        );
        let dims = dims.iter().cloned().chain([self.categories.count().into()]);
        Ok(TensorType::new(DType::F32, dims).into())
    }

    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        Some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let (input, shape) = (lowering.input(0)?, lowering.output_dims(0)?);
        let mut indices = self.categories.locate(lowering, &input)?;
        let count = self.categories.count() as i64;
        if !self.allows_unknown {
            let check = move |[index]: [i64; 1]| {
                ensure!(index < count, InvalidInput, "a value isn't one of the {count} categories");
                Ok(index)
            };
            let result = (DType::I64, indices.dims());
            indices = emit::zip(lowering, "check categories".into(), [&indices], result, check)?;
        }
        let indices = emit::unsqueezed(&indices, input.rank());
        let all = emit::counting(lowering, self.categories.count())?;
        let marks = Compare::Equal.emit(lowering, [&indices, &all], &shape)?;
        emit::set_converted(lowering, &marks)
    }
}
