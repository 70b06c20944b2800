//! Nervure's conventions within standard ONNX, which other engines can ignore.

use nervure_graph::{Graph, Variable};
use nervure_tensor::{Result, bail};
use prost::Message;

use crate::proto;

/// The producer's name in a saved model that didn't come from an ONNX file.
pub const PRODUCER: &str = "nervure";

/// What follows a variable's name in the name of the output that gives its next value.
pub const NEXT: &str = "/next";

/// The key, in a random node's metadata, of the salt that makes its numbers differ from other nodes'.
const SALT_KEY: &str = "nervure.salt";

/// The version of that value, which is followed by 16 hexadecimal digits.
const SALT_VERSION: &str = "1:";

/// Records a node's salt.
#[cfg(feature = "write")]
pub fn store_salt(node: &mut proto::Node, salt: u64) {
    let entry = proto::Entry { key: SALT_KEY.into(), value: format!("{SALT_VERSION}{salt:016x}") };
    node.metadata.push(entry.encode_to_vec().into());
}

/// Takes the salt out of a node's metadata, if it has one.
pub fn take_salt(node: &mut proto::Node) -> Result<Option<u64>> {
    let decode = |bytes: &prost::bytes::Bytes| proto::Entry::decode(&bytes[..]).unwrap_or_default();
    let mut entries = node.metadata.iter().map(decode).enumerate();
    let Some((position, entry)) = entries.find(|(_, entry)| entry.key == SALT_KEY) else {
        return Ok(None);
    };
    node.metadata.remove(position);
    match entry.value.strip_prefix(SALT_VERSION).map(|digits| u64::from_str_radix(digits, 16)) {
        Some(Ok(salt)) => Ok(Some(salt)),
        _ => bail!(
            InvalidModel,
            "its `{SALT_KEY}` is `{}`, which is damaged or from a later release",
            entry.value
        ),
    }
}

/// Turns each input `NAME` that has a default and an output `NAME/next` back into a variable.
pub fn restore_variables(graph: &mut Graph) -> Result<()> {
    let outputs = graph.main().outputs().iter().enumerate();
    let by_name = std::collections::HashMap::<_, _>::from_iter(
        outputs
            .filter_map(|(port, output)| Some((output.names.first()?.strip_suffix(NEXT)?, port))),
    );
    let paired = |(tensor, _)| Some((tensor, *by_name.get(&**graph.names(tensor).first()?)?));
    let (tensors, ports): (Vec<_>, Vec<_>) = graph.overridable().filter_map(paired).unzip();
    if tensors.is_empty() {
        return Ok(());
    }
    let initial = graph.open_defaults(&tensors)?;
    graph.edit_ports(graph.subgraphs()[0], |inputs, outputs| {
        let first = inputs.len() - tensors.len();
        for ((input, port), initial) in inputs[first..].iter_mut().zip(ports).zip(initial) {
            input.variable = Some(Variable::new(initial));
            outputs[port].variable.clone_from(&input.variable);
        }
    });
    Ok(())
}
