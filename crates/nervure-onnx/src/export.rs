//! Writes a graph as ONNX.
//!
//! It is laid out first, as [`Piece`]s in which each constant is only a size. Writing then makes one
//! constant at a time.

mod layout;
mod names;
mod opsets;
mod piece;
mod spell;
mod values;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use nervure_graph::Graph;
use nervure_tensor::{Result, ensure, error, write_atomically};

use self::layout::Layout;
use self::piece::Piece;
use crate::model::MOST_BYTES;

/// The bytes of a model that has no external data.
pub fn write(graph: &Graph) -> Result<Vec<u8>> {
    let (model, _) = Layout::new(graph, None)?.finish()?;
    ensure!(model.len() <= MOST_BYTES, Limit, "it is past 2 GiB, so save it to a path");
    let mut bytes = Vec::new();
    model.write(graph, &mut bytes).map(|()| bytes)
}

/// Saves a model, with its weights in a file beside it if that is asked for or it is past 2 GiB.
///
/// Whatever happens, a model that is at `path` already stays whole until the new one is.
pub fn write_file(graph: &Graph, path: &Path, wants_external: bool) -> Result<()> {
    let former = own_data_files(path);
    let inline = if wants_external { None } else { Some(Layout::new(graph, None)?.finish()?.0) };
    match inline.filter(|model| model.len() <= MOST_BYTES) {
        Some(model) => write_atomically(path, |sink| model.write(graph, sink))?,
        None => write_pair(graph, path)?,
    }
    // Nothing refers to them now, and one that can't be removed harms nothing.
    former.iter().for_each(|data| _ = std::fs::remove_file(data));
    Ok(())
}

fn write_pair(graph: &Graph, path: &Path) -> Result<()> {
    let stem = path.file_name().and_then(OsStr::to_str);
    let stem = stem
        .ok_or_else(|| error!(InvalidInput, "a model with external data needs a name in UTF-8"))?;
    // The old model needs its data until it is replaced, so the new data takes a free name.
    let is_free = |name: &String| path.with_file_name(name).symlink_metadata().is_err();
    let name =
        (0..).map(|number| data_name(stem, number)).find(is_free).expect("a folder is finite");
    let (model, data) = Layout::new(graph, Some(&name))?.finish()?;
    ensure!(model.len() <= MOST_BYTES, Limit, "even without its weights it is past 2 GiB");
    let data_path = path.with_file_name(name);
    if data.len() > 0 {
        write_atomically(&data_path, |sink| data.write(graph, sink))?;
    }
    let written = write_atomically(path, |sink| Piece::write(&model, graph, sink));
    written.inspect_err(|_| _ = std::fs::remove_file(&data_path))
}

fn data_name(model: &str, number: usize) -> String {
    if number == 0 { format!("{model}.data") } else { format!("{model}.{number}.data") }
}

/// The external data that the model at `path` uses and that is named after it, as a save names it.
fn own_data_files(path: &Path) -> Vec<PathBuf> {
    let stem = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    let is_own = |name: &String| {
        let number = name
            .strip_prefix(stem)
            .and_then(|rest| rest.strip_suffix(".data")?.strip_prefix('.')?.parse().ok());
        *name == data_name(stem, number.unwrap_or(0))
    };
    let used = crate::model::external_locations(path).unwrap_or_default();
    used.into_iter().filter(is_own).map(|name| path.with_file_name(name)).collect()
}
