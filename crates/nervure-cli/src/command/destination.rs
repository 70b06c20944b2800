//! The files that the command writes.

use std::path::Path;

use nervure::{Error, ErrorKind, Result};

/// Refuses to write over a file that the command reads.
pub fn ensure_not_read<'a>(
    output: &Path,
    inputs: impl IntoIterator<Item = &'a Path>,
) -> Result<()> {
    if let Some(input) = inputs.into_iter().find(|input| is_same_file(input, output)) {
        let (output, input) = (output.display(), input.display());
        refuse!(
            "writing `{output}` would destroy `{input}`, which this command reads: choose another name"
        );
    }
    Ok(())
}

/// The start of a message about a file.
pub fn cant_write(path: &Path) -> String {
    format!("can't write `{}`", path.display())
}

pub fn write(path: &Path, text: &str) -> Result<()> {
    let failed = |cause| Error::new(ErrorKind::Io, cause).context(cant_write(path));
    std::fs::write(path, text).map_err(failed)
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    // Comparing opens them, which would block on a pipe.
    a.is_file() && b.is_file() && same_file::is_same_file(a, b).unwrap_or(false)
}
