//! Writes a file all at once or not at all.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use crate::{Result, io_error};

/// Has `write` fill a file beside `path`, and renames it into place, so no reader sees half a file.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let buffered = |file: &File| {
        let mut sink = BufWriter::new(file);
        write(&mut sink)?;
        sink.flush().map_err(io_error)
    };
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        // A rename would replace a pipe or a device instead of writing to it.
        return buffered(&File::create(path).map_err(io_error)?);
    }
    // Likewise a link: replace the file that it points to.
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let folder = path.parent().unwrap_or(Path::new("."));
    // `tempfile` would make a file that only its owner can read.
    let draft = tempfile::Builder::new().make_in(folder, |name| File::create_new(name));
    let draft = draft.map_err(io_error)?;
    if let Some(existing) = existing {
        draft.as_file().set_permissions(existing.permissions()).map_err(io_error)?;
    }
    buffered(draft.as_file())?;
    draft.as_file().sync_all().map_err(io_error)?;
    draft.persist(path).map(drop).map_err(|failure| io_error(failure.error))
}
