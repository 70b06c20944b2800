//! From a file to its messages.

use std::fs::File;
use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::path::Path;

use nervure_graph::{Graph, Limits, Notes, Registry};
use nervure_tensor::{Error, Result, ensure, error, file_kind, io_error};
use prost::Message;
use prost::bytes::Bytes;

use crate::external::{self, Files};
use crate::functions::Functions;
use crate::import::import;
use crate::lazy_weights::{read_start, read_without_weights};
use crate::{extensions, proto};

/// The versions of the default operator set that can be read.
pub const OPSETS: RangeInclusive<i64> = 7..=29;

/// Reads a model from `file`, a regular file that was opened at `path`. Its large weights are
/// deferred, and so is its large external data.
///
/// A node that can't be run becomes an `Unsupported` one, so that the rest can still be inspected.
pub fn read_file(path: &Path, file: File, registry: &Registry, limits: Limits) -> Result<Graph> {
    let (bytes, files) = read_structure(path, file)?;
    decode(bytes, files, registry, limits)
}

/// The files that hold the external data of the model at `path`, if there is one.
#[cfg(feature = "write")]
pub(crate) fn data_files(path: &Path) -> Vec<std::path::PathBuf> {
    // Opening a pipe could block.
    let Some(Ok(file)) = path.is_file().then(|| File::open(path)) else { return Vec::new() };
    let Ok((bytes, files)) = read_structure(path, file) else { return Vec::new() };
    let locations = external::locations(bytes.into());
    locations.iter().filter_map(|location| files.path_of(location)).collect()
}

/// The files that hold a model's external data, as paths from its folder.
pub fn external_files(bytes: &[u8]) -> Vec<String> {
    external::locations(Bytes::copy_from_slice(bytes)).into_iter().collect()
}

/// The bytes of a file without its large weights, and where to find those.
fn read_structure(path: &Path, file: File) -> Result<(Vec<u8>, Files)> {
    let metadata = file.metadata().map_err(io_error)?;
    let bytes = match read_without_weights(&file, metadata.len()) {
        Err(cause) if matches!(cause.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) => {
            let start = read_start(&file, file_kind::IDENTIFIED_WITHIN as u64);
            return Err(start.map_or_else(io_error, |start| fault(&start)));
        }
        bytes => bytes.map_err(io_error)?,
    };
    Ok((bytes, Files::new(path, file, &metadata).map_err(io_error)?))
}

/// As [`read_file`], from the bytes of a model and of each of its [`external_files`].
pub fn read(
    bytes: Vec<u8>,
    files: Vec<(String, Vec<u8>)>,
    registry: &Registry,
    limits: Limits,
) -> Result<Graph> {
    let files = files.into_iter().map(|(name, bytes)| (name, bytes.into())).collect();
    decode(bytes, Files::Given(files), registry, limits)
}

fn decode(bytes: Vec<u8>, files: Files, registry: &Registry, limits: Limits) -> Result<Graph> {
    let bytes = Bytes::from(bytes);
    let mut model = proto::Model::decode(bytes.clone()).map_err(|_| fault(&bytes))?;
    let main = model.graph.take().ok_or_else(|| fault(&bytes))?;
    if model.opsets.is_empty() {
        return Err(fault(&bytes));
    }
    let functions = std::mem::take(&mut model.functions);
    for opset in functions.iter().flat_map(|function| &function.opsets) {
        if !model.opsets.iter().any(|known| same_domain(&known.domain, &opset.domain)) {
            model.opsets.push(opset.clone());
        }
    }
    let functions = Functions::new(functions, limits)?;
    let mut graph = import(main, &model, registry, files.clone(), functions, limits)?;
    if model.producer == extensions::PRODUCER {
        extensions::restore_variables(&mut graph)?;
    }
    graph.set_data_files(files.found());
    graph.set_model_notes(Notes(model.encode_to_vec().into()));
    Ok(graph)
}

/// Says why a file that starts with these bytes isn't a model.
fn fault(start: &[u8]) -> Error {
    match file_kind::describe(start) {
        Some(description) => error!(InvalidModel, "it is {description}"),
        None if starts_as_model(start) => error!(InvalidModel, "it is cut short or damaged"),
        None => error!(InvalidModel, "it isn't an ONNX model, or a TFLite one"),
    }
}

/// Every writer puts the IR version first.
pub(crate) fn starts_as_model(start: &[u8]) -> bool {
    start.first() == Some(&0x08)
}

/// The version of the default operator set among some imports.
pub(crate) fn default_opset(opsets: &[proto::Opset]) -> Result<Option<i64>> {
    let found = opsets.iter().rfind(|opset| is_default_domain(&opset.domain));
    let (version, (oldest, newest)) = (found.map(|opset| opset.version), OPSETS.into_inner());
    ensure!(
        version.is_none_or(|version| version <= newest),
        Unsupported,
        "it uses opset {}, and Nervure reads {oldest} to {newest}",
        version.unwrap_or_default()
    );
    Ok(version)
}

pub(crate) fn is_default_domain(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

pub(crate) fn same_domain(a: &str, b: &str) -> bool {
    a == b || (is_default_domain(a) && is_default_domain(b))
}
