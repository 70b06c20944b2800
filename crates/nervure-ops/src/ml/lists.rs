//! Attributes that hold tables, in any of the forms that the domain has for them.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use nervure_graph::{Attribute, Attributes};
use nervure_tensor::{DType, Result, Tensor, Text, ensure, error, join};

use crate::{emit, rules};

/// A large table, which clones share and `Debug` leaves out.
#[derive(PartialEq)]
pub struct Shared<T>(Arc<T>);

impl<T> Shared<T> {
    pub fn new(table: T) -> Self {
        Self(Arc::new(table))
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// A tensor with one axis, whose clones share its elements.
pub fn vector<T: nervure_tensor::Element>(elements: Vec<T>) -> Result<Tensor> {
    Tensor::from_vec(&[elements.len()], elements)
}

/// Takes several attributes, of which at most one may hold anything, and gives that as a tensor.
pub fn optional(attributes: &mut Attributes, names: &[&str]) -> Result<Option<Tensor>> {
    let texts =
        |texts: &[String]| vector(texts.iter().map(|text| Text::new(text)).collect::<Result<_>>()?);
    let mut found = None;
    for &name in names {
        let list = match attributes.get(name) {
            None => continue,
            Some(Attribute::Ints(_)) => vector(attributes.require::<Vec<i64>>(name)?)?,
            Some(Attribute::Floats(_)) => vector(attributes.require::<Vec<f32>>(name)?)?,
            Some(Attribute::Texts(_)) => texts(&attributes.require::<Vec<String>>(name)?)?,
            Some(_) => attributes.require::<Tensor>(name)?,
        };
        ensure!(list.shape().len() <= 1, InvalidModel, "`{name}` must be a list");
        let is_repeat = len(&list) > 0 && found.replace(list).is_some();
        ensure!(!is_repeat, InvalidModel, "it may have only one of {}", join(names));
    }
    Ok(found)
}

/// As [`optional`], where one must hold something.
pub fn required(attributes: &mut Attributes, names: &[&str]) -> Result<Tensor> {
    optional(attributes, names)?
        .ok_or_else(|| error!(InvalidModel, "it needs one of {}", join(names)))
}

/// As [`optional`], for numbers.
pub fn numbers(attributes: &mut Attributes, names: &[&str]) -> Result<Vec<f64>> {
    let Some(list) = optional(attributes, names)? else { return Ok(Vec::new()) };
    Ok(emit::converted(&list, DType::F64)?.as_slice()?.to_vec())
}

/// A list of `len` integers, none of them negative.
pub fn sizes(attributes: &mut Attributes, name: &str, len: usize) -> Result<Vec<usize>> {
    let list = attributes.take_or(name, Vec::<i64>::new())?;
    ensure_len(name, list.len(), len)?;
    list.into_iter().map(|value| rules::size(name, value)).collect()
}

pub fn ensure_len(name: &str, len: usize, needed: usize) -> Result<()> {
    ensure!(len == needed, InvalidModel, "`{name}` has {len} entries, but needs {needed}");
    Ok(())
}

pub fn len(list: &Tensor) -> usize {
    list.shape().iter().product()
}
