//! Upgrades a node of an older opset to the newest form of its operator.
//!
//! The result must be a valid node of the newest opset, since saving may write it as one. An old
//! behaviour that the newest form can't express is marked by an attribute named `legacy_*`.

mod general;
mod spatial;

use nervure_graph::{Attributes, FromAttribute};
use nervure_tensor::{Element, Result, Tensor, ensure};

/// A node of the default domain.
pub struct NodeForm {
    pub key: String,
    pub attributes: Attributes,
    pub inputs: Vec<Operand>,
    pub outputs: usize,
}

/// Where an input comes from.
#[derive(Clone, PartialEq)]
pub enum Operand {
    Omitted,
    /// The input that the file has at this position, which may itself be omitted.
    Given(usize),
    Value(Tensor),
}

impl NodeForm {
    /// A node as its file has it.
    pub fn new(key: &str, attributes: Attributes, inputs: usize, outputs: usize) -> Self {
        let inputs = (0..inputs).map(Operand::Given).collect();
        Self { key: key.into(), attributes, inputs, outputs }
    }

    /// The node, which was written for `opset`, in its newest form.
    pub fn adapted(mut self, opset: i64) -> Result<Self> {
        let legacy = self.legacy_attribute().unwrap_or_default();
        ensure!(legacy.is_empty(), Unsupported, "with attribute `{legacy}`");
        ensure!(self.key != "Scan" || opset >= 9, Unsupported, "in the batched form of opset 8");
        general::adapt(&mut self, opset)?;
        spatial::adapt(&mut self, opset)?;
        Ok(self)
    }

    pub fn legacy_attribute(&self) -> Option<&str> {
        self.attributes.iter().map(|(name, _)| name).find(|name| name.starts_with("legacy_"))
    }

    /// Makes a list attribute, if it is there, the input at `position`.
    fn move_list<T: Element>(&mut self, name: &str, position: usize) -> Result<()>
    where
        Vec<T>: FromAttribute,
    {
        let list = self.attributes.take::<Vec<T>>(name)?;
        let value = list.map(|list| Tensor::from_vec(&[list.len()], list)).transpose()?;
        self.set_input(position, value)
    }

    /// Makes a number attribute, if it is there, the scalar input at `position`.
    fn move_scalar<T: Element + FromAttribute>(
        &mut self,
        name: &str,
        position: usize,
    ) -> Result<()> {
        let value = self.attributes.take::<T>(name)?;
        self.set_input(position, value.map(Tensor::scalar))
    }

    /// Adds an input after those that the node has.
    fn set_input(&mut self, position: usize, value: Option<Tensor>) -> Result<()> {
        ensure!(
            self.inputs.len() <= position,
            InvalidModel,
            "it has too many inputs for its opset"
        );
        if let Some(value) = value {
            self.inputs.resize(position, Operand::Omitted);
            self.inputs.push(Operand::Value(value));
        }
        Ok(())
    }
}
