//! The file for a saved model's weights. It never replaces an existing file, since another model
//! may use that.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use nervure_tensor::atomic_file::{PendingFile, folder_of};
use nervure_tensor::{Result, error};

use super::is_same_file;

/// Weights that have been written, and the name that they will have.
pub struct DataFile {
    name: String,
    /// Its path beside the model's real file.
    path: PathBuf,
    /// Its path beside the link that the model is saved through, or `path` if there is no link.
    beside_link: PathBuf,
    /// `None` if a file with the same bytes is there already.
    pending: Option<PendingFile>,
}

impl DataFile {
    /// Writes the weights of the model at `path`, which is the file `target` or a link to it.
    pub fn write(
        [path, target]: [&Path; 2],
        write: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<Self> {
        let model = target.file_name().and_then(OsStr::to_str);
        let model = model.ok_or_else(|| {
            error!(InvalidInput, "a model with external data needs a name in UTF-8")
        })?;
        let pending = PendingFile::beside(target, write)?;
        let numbered = |number| {
            let suffix = if number == 0 { String::new() } else { format!(".{number}") };
            let name = format!("{model}{suffix}.data");
            let (beside_link, path) = (path.with_file_name(&name), target.with_file_name(&name));
            Self { name, path, beside_link, pending: None }
        };
        let is_copy = |data: &Self| {
            let is_in_reach =
                is_free(&data.beside_link) || is_same_file(&data.beside_link, &data.path);
            is_in_reach && has_same_bytes(&data.path, pending.file()).unwrap_or(false)
        };
        if let Some(copy) =
            numbers_in_use(folder_of(target), model).into_iter().map(numbered).find(is_copy)
        {
            return Ok(copy);
        }
        let free =
            (0..).map(numbered).find(|data| is_free(&data.path) && is_free(&data.beside_link));
        Ok(Self { pending: Some(pending), ..free.expect("a folder is finite") })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Puts the weights in place, and then calls `publish_model` to do the same for the model.
    pub fn publish(self, publish_model: impl FnOnce() -> Result<()>) -> Result<PathBuf> {
        let is_new = self.pending.is_some();
        self.pending.map_or(Ok(()), |pending| pending.create_new(&self.path))?;
        publish_model().inspect_err(|_| _ = is_new.then(|| fs::remove_file(&self.path)))?;
        // Nervure would find the data through the model's link. Other engines look only beside it.
        #[cfg(unix)]
        if is_free(&self.beside_link) {
            let data = self.path.canonicalize();
            _ = data.and_then(|data| std::os::unix::fs::symlink(data, &self.beside_link));
        }
        Ok(self.path)
    }
}

fn is_free(path: &Path) -> bool {
    path.symlink_metadata().is_err()
}

/// The numbers of the files in a folder that are named as a model's data, in order.
fn numbers_in_use(folder: &Path, model: &str) -> Vec<usize> {
    let number = |name: String| match name.strip_prefix(model)?.strip_suffix(".data")? {
        "" => Some(0),
        number => number.strip_prefix('.')?.parse().ok(),
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut numbers =
        Vec::from_iter(entries.filter_map(|entry| number(entry.file_name().into_string().ok()?)));
    numbers.sort_unstable();
    numbers
}

/// Whether the file at `path` equals `file`. A link never does, since it may lead out of the folder.
fn has_same_bytes(path: &Path, mut file: &File) -> io::Result<bool> {
    let existing = path.symlink_metadata()?;
    if !existing.is_file() || existing.len() != file.metadata()?.len() {
        return Ok(false);
    }
    file.rewind()?;
    let mut existing = BufReader::with_capacity(1 << 20, File::open(path)?);
    let mut block = Vec::new();
    while let theirs @ [_, ..] = existing.fill_buf()? {
        block.resize(theirs.len(), 0);
        file.read_exact(&mut block)?;
        if block != theirs {
            return Ok(false);
        }
        existing.consume(block.len());
    }
    Ok(true)
}
