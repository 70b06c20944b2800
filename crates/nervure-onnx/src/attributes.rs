//! A node's attributes.

use nervure_graph::{Attribute, Attributes, Constant};
use nervure_tensor::{ErrorKind, Result, Tensor, Text, bail, error};
use prost::Message;

use crate::external::Files;
use crate::proto::{self, kind};
use crate::tensor;

/// Converts a node's attributes, other than its subgraphs.
pub fn convert(stored: &[proto::Attribute], files: &Files) -> Result<Attributes> {
    let mut attributes = Attributes::default();
    for attribute in stored.iter().filter(|attribute| attribute.kind != kind::GRAPH) {
        let (name, opaque) =
            (&attribute.name, || Attribute::Opaque(attribute.encode_to_vec().into()));
        let value = known(attribute, files)
            .map_err(|error| error.context(format_args!("attribute `{name}`")))?;
        attributes.insert(name, value.unwrap_or_else(opaque));
    }
    Ok(attributes)
}

fn known(stored: &proto::Attribute, files: &Files) -> Result<Option<Attribute>> {
    let text = |bytes: &[u8]| str::from_utf8(bytes).ok().map(str::to_owned);
    // Writers may leave out a value that is zero or empty.
    Ok(match stored.kind {
        kind::INT => Some(stored.int.unwrap_or(0).into()),
        kind::FLOAT => Some(stored.float.unwrap_or(0.0).into()),
        kind::TEXT => text(stored.text.as_deref().unwrap_or_default()).map(Into::into),
        kind::FLOATS => Some(stored.floats.clone().into()),
        kind::INTS => Some(stored.ints.clone().into()),
        kind::TEXTS => {
            stored.texts.iter().map(|bytes| text(bytes)).collect::<Option<Vec<_>>>().map(Into::into)
        }
        kind::TENSOR => {
            let tensor =
                stored.tensor.as_deref().ok_or_else(|| error!(InvalidModel, "it has no value"))?;
            // An unsupported tensor can be kept as opaque bytes only if its data is inline.
            let is_whole = tensor.skipped.is_none() && !tensor.is_external;
            match tensor::value(tensor, files) {
                Err(error) if error.kind() == ErrorKind::Unsupported && is_whole => None,
                value => Some(value?.into()),
            }
        }
        _ => None,
    })
}

/// The value of a `Constant` node.
pub fn constant(stored: &[proto::Attribute], files: &Files) -> Result<Constant> {
    fn list<T: nervure_tensor::Element>(elements: Vec<T>) -> Result<Tensor> {
        Tensor::from_vec(&[elements.len()], elements)
    }
    let [only] = stored else { bail!(InvalidModel, "it must have one attribute") };
    let value = match (only.name.as_str(), &only.tensor, &only.sparse_tensor) {
        ("value", Some(dense), _) => return tensor::constant(dense, files),
        ("sparse_value", _, Some(sparse)) => return tensor::sparse(sparse, files),
        (name, ..) => match (name, known(only, files)?) {
            ("value_float", Some(Attribute::Float(float))) => Tensor::scalar(float),
            ("value_int", Some(Attribute::Int(int))) => Tensor::scalar(int),
            ("value_string", Some(Attribute::Text(text))) => Tensor::scalar(Text::new(&text)?),
            ("value_floats", Some(Attribute::Floats(floats))) => list(floats)?,
            ("value_ints", Some(Attribute::Ints(ints))) => list(ints)?,
            ("value_strings", Some(Attribute::Texts(texts))) => {
                list(texts.iter().map(|text| Text::new(text)).collect::<Result<_>>()?)?
            }
            _ => bail!(Unsupported, "with attribute `{name}`"),
        },
    };
    Ok(value.into())
}
