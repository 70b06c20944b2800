//! Writes a graph as ONNX.
//!
//! The model is first encoded as [`Piece`]s, in which each constant is a placeholder of known size.
//! Writing then materialises one constant at a time.

mod data_file;
mod layout;
mod legacy;
mod names;
mod nodes;
mod opsets;
mod piece;
mod values;

use std::io::Read;
use std::path::{Path, PathBuf};

use nervure_graph::Graph;
use nervure_tensor::atomic_file::{PendingFile, is_stream, link_target};
use nervure_tensor::{Result, ensure, file_kind, write_atomically};

use self::data_file::DataFile;
use self::layout::{Encoded, Layout};
use crate::model::{data_files, starts_as_model};

/// Protobuf's limit on a message.
const MAX_BYTES: u64 = i32::MAX as u64;

/// The files beside a model that has been saved.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Saved {
    /// The file that holds its weights, or `None` if they are in the model's file.
    pub data_file: Option<PathBuf>,
    /// The data files that the model which was replaced used, and this one doesn't. They are left,
    /// since a copy of that model may need them.
    pub left_over: Vec<PathBuf>,
}

/// The bytes of a model that has no external data.
pub fn write(graph: &Graph) -> Result<Vec<u8>> {
    let Encoded { model, .. } = Layout::new(graph, None)?.finish()?;
    ensure!(model.len() <= MAX_BYTES, Limit, "it is past 2 GiB, so save it to a path");
    let mut bytes = Vec::new();
    model.write(graph, &mut bytes).map(|()| bytes)
}

/// Saves a model, with its weights in a file beside it if that is asked for or it is past 2 GiB.
///
/// Whatever happens, a model that is at `path` already stays whole until the new one is.
pub fn write_file(graph: &Graph, path: &Path, wants_external: bool) -> Result<Saved> {
    ensure_replaceable(graph, path)?;
    let mut left_over = data_files(path);
    let inline =
        if wants_external { None } else { Some(Layout::new(graph, None)?.finish()?.model) };
    let data_file = match inline.filter(|model| model.len() <= MAX_BYTES) {
        Some(model) => write_atomically(path, |sink| model.write(graph, sink)).map(|()| None)?,
        None => write_pair(graph, path)?,
    };
    left_over.retain(|old| !data_file.as_ref().is_some_and(|new| is_same_file(old, new)));
    Ok(Saved { data_file, left_over })
}

/// Refuses a path that is meant for something other than an ONNX model.
fn ensure_replaceable(graph: &Graph, path: &Path) -> Result<()> {
    let is_data = graph.data_files().iter().any(|data| is_same_file(data, path));
    ensure!(!is_data, InvalidInput, "it holds the weights of the model that is being saved");
    file_kind::check_extension(path, "onnx")?;
    // A file of weights may have any name. A file that is named `.onnx` may be just a damaged model.
    let is_named_so =
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"));
    let mut start = [0];
    let has_bytes = path.is_file()
        && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    ensure!(
        is_named_so || !has_bytes || starts_as_model(&start),
        InvalidInput,
        "a file is there that isn't an ONNX model: remove it, or choose another name"
    );
    Ok(())
}

fn write_pair(graph: &Graph, path: &Path) -> Result<Option<PathBuf>> {
    ensure!(!is_stream(path), InvalidInput, "a model with external data must go to a file");
    let target = link_target(path)?;
    let lay_out = |data_name| {
        let encoded = Layout::new(graph, Some(data_name))?.finish()?;
        ensure!(
            encoded.model.len() <= MAX_BYTES,
            Limit,
            "even without its weights it is past 2 GiB"
        );
        Ok(encoded)
    };
    // The data's name depends on its bytes, which don't depend on the name.
    let Encoded { model, data } = lay_out("")?;
    if data.len() == 0 {
        return write_atomically(path, |sink| model.write(graph, sink)).map(|()| None);
    }
    let data = DataFile::write([path, &target], |sink| data.write(graph, sink))?;
    let name = data.name().to_owned();
    let Encoded { model, .. } = lay_out(&name)?;
    let model = PendingFile::beside(&target, |sink| model.write(graph, sink))?;
    data.publish(|| model.replace(&target)).map(Some)
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}
