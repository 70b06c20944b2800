//! From a file's bytes to its messages.

use std::ops::RangeInclusive;
use std::path::Path;

use nervure_graph::{Graph, Registry};
use nervure_tensor::{Result, ensure, error};
use prost::Message;
use prost::bytes::Bytes;

use crate::external::ExternalData;
use crate::import::import;
use crate::proto;

/// The versions of the default operator set that can be read.
pub const OPSETS: RangeInclusive<i64> = 7..=29;

/// Reads a model. `folder` is where its external data may be, if it came from a file.
///
/// A node that can't be run becomes a stand-in, so that the rest can still be inspected.
pub fn read(bytes: Vec<u8>, folder: Option<&Path>, registry: &Registry) -> Result<Graph> {
    ensure!(!bytes.is_empty(), InvalidModel, "it is empty");
    ensure!(
        !bytes.starts_with(b"version https://git-lfs"),
        InvalidModel,
        "it is a Git LFS pointer, not a model: run `git lfs pull`"
    );
    // Every writer puts the IR version first.
    let fault =
        if bytes[0] == 0x08 { "it is cut short or damaged" } else { "it isn't an ONNX model" };
    let model = proto::Model::decode(Bytes::from(bytes))
        .map_err(|cause| error!(InvalidModel, "{fault}: {cause}"))?;
    let graph = model.graph.ok_or_else(|| error!(InvalidModel, "{fault}: it has no graph"))?;
    ensure!(!model.opsets.is_empty(), InvalidModel, "{fault}: it names no operator set");

    let default = model
        .opsets
        .iter()
        .rfind(|opset| is_default_domain(&opset.domain))
        .map(|opset| opset.version);
    let (oldest, newest) = OPSETS.into_inner();
    if let Some(version) = default {
        ensure!(
            OPSETS.contains(&version),
            Unsupported,
            "it uses opset {version}, and Nervure reads {oldest} to {newest}"
        );
    }
    import(graph, default, registry, ExternalData::new(folder))
}

pub fn is_default_domain(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}
