//! Weights that a model keeps in files beside it.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use nervure_tensor::{Error, Result, ensure, error};

use crate::proto::Entry;

/// Where a model's external data may be.
#[derive(Clone, Copy)]
pub struct ExternalData<'a> {
    folder: Option<&'a Path>,
}

/// An open file, positioned at one tensor's bytes, which are all there.
pub struct Extent {
    path: PathBuf,
    file: File,
}

impl<'a> ExternalData<'a> {
    pub fn new(folder: Option<&'a Path>) -> Self {
        Self { folder }
    }

    /// Finds the `len` bytes that a tensor's entries point to.
    pub fn open(self, entries: &[Entry], len: usize) -> Result<Extent> {
        let entry = |key| entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
        let number = |key| {
            let parse = |text: &String| {
                text.parse::<u64>().map_err(|_| error!(InvalidModel, "its {key} is `{text}`"))
            };
            entry(key).map(parse).transpose()
        };
        let location = entry("location")
            .ok_or_else(|| error!(InvalidModel, "its external data has no location"))?;
        let folder = self.folder.ok_or_else(|| {
            error!(InvalidInput, "its data is in `{location}`, so load the model from a path")
        })?;
        // Links are followed: caches such as Hugging Face's are made of them.
        let stays_inside = Path::new(location)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(
            stays_inside,
            InvalidModel,
            "its data is in `{location}`, outside the model's folder"
        );

        let (path, offset) = (folder.join(location), number("offset")?.unwrap_or(0));
        let stated = number("length")?.unwrap_or(len as u64);
        ensure!(
            stated == len as u64,
            InvalidModel,
            "its shape needs {len} bytes, but its external data has {stated}"
        );
        let failed = |cause| Error::reading(&path, cause);
        // A pipe or a device has no length, so it is refused before opening it could block.
        let size = std::fs::metadata(&path).map_err(failed)?.len();
        let end = offset.saturating_add(stated);
        ensure!(
            size >= end.max(1) || path.is_file() && end == 0,
            InvalidModel,
            "`{}` has {size} bytes, but {end} are needed: it is cut short, or a Git LFS pointer",
            path.display()
        );
        let mut file = File::open(&path).map_err(failed)?;
        file.seek(SeekFrom::Start(offset)).map_err(failed)?;
        Ok(Extent { path, file })
    }
}

impl Extent {
    pub fn read_into(mut self, target: &mut [u8]) -> Result<()> {
        self.file.read_exact(target).map_err(|cause| Error::reading(&self.path, cause))
    }
}
