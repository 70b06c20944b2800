//! A node's attributes.

use nervure_graph::{Attribute, Attributes};
use nervure_tensor::{Result, Tensor, bail, error};

use crate::external::ExternalData;
use crate::proto::{self, kind};
use crate::tensor;

/// In the default domain, the attributes whose integer is the number of an element type.
const TYPE_ATTRIBUTES: [&str; 3] = ["to", "dtype", "stash_type"];

/// Converts a node's attributes. `is_standard` says that the node is in the default domain.
pub fn convert(
    stored: Vec<proto::Attribute>,
    is_standard: bool,
    external: ExternalData<'_>,
) -> Result<Attributes> {
    let mut attributes = Attributes::default();
    for proto::Attribute { name, float, int, text, tensor, floats, ints, texts, kind } in stored {
        let decode = |bytes| {
            String::from_utf8(bytes)
                .map_err(|_| error!(InvalidModel, "attribute `{name}` isn't UTF-8"))
        };
        // Writers may leave out a value that is zero or empty.
        let value: Attribute = match kind {
            kind::INT if is_standard && TYPE_ATTRIBUTES.contains(&name.as_str()) => {
                tensor::dtype(int.unwrap_or(0))?.into()
            }
            kind::INT => int.unwrap_or(0).into(),
            kind::FLOAT => float.unwrap_or(0.0).into(),
            kind::TEXT => decode(text.unwrap_or_default())?.into(),
            kind::TENSOR => tensor::value(*tensor.unwrap_or_default(), external)?.into(),
            kind::FLOATS => floats.into(),
            kind::INTS => ints.into(),
            kind::TEXTS => texts.into_iter().map(decode).collect::<Result<Vec<_>>>()?.into(),
            _ => bail!(Unsupported, "with attribute `{name}`"),
        };
        attributes.insert(name, value);
    }
    Ok(attributes)
}

/// The value of a `Constant` node.
pub fn constant(mut attributes: Attributes) -> Result<Tensor> {
    let value = if let Some(value) = attributes.take("value")? {
        Some(value)
    } else if let Some(float) = attributes.take::<f32>("value_float")? {
        Some(Tensor::scalar(float))
    } else if let Some(int) = attributes.take::<i64>("value_int")? {
        Some(Tensor::scalar(int))
    } else if let Some(floats) = attributes.take::<Vec<f32>>("value_floats")? {
        Some(Tensor::from_vec(&[floats.len()], floats)?)
    } else {
        attributes
            .take::<Vec<i64>>("value_ints")?
            .map(|ints| Tensor::from_vec(&[ints.len()], ints))
            .transpose()?
    };
    attributes.finish()?;
    value.ok_or_else(|| error!(InvalidModel, "it has no value"))
}
