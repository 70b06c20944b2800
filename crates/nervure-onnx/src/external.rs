//! Weights that are still in files: the model's own, or those beside it.

use std::fs::{File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use nervure_tensor::{Error, Result, ensure, error};

use crate::proto::{self, Entry};

/// The file that a model came from, if it did.
#[derive(Clone, Default)]
pub struct Files(Option<Arc<DataFile>>);

/// A file, and what it was like when the model was read.
struct DataFile {
    /// As it was given, for messages.
    shown: PathBuf,
    path: PathBuf,
    stamp: Stamp,
    /// The model's own file stays open, so a save may replace it. There may be thousands of others.
    open: Option<Mutex<File>>,
}

#[derive(PartialEq)]
struct Stamp {
    len: u64,
    modified: Option<SystemTime>,
}

/// Some bytes of a file, which were all there.
pub struct Extent {
    file: Arc<DataFile>,
    offset: u64,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        Self { len: metadata.len(), modified: metadata.modified().ok() }
    }
}

impl Files {
    pub fn new(shown: &Path, file: File, metadata: &Metadata) -> std::io::Result<Self> {
        let (path, stamp) = (std::path::absolute(shown)?, Stamp::of(metadata));
        Ok(Self(Some(Arc::new(DataFile {
            shown: shown.into(),
            path,
            stamp,
            open: Some(file.into()),
        }))))
    }

    /// Finds the `len` bytes of a tensor that was skipped in the model's own file.
    pub fn skipped(&self, extent: &proto::Extent, len: usize) -> Result<Extent> {
        let given = extent.len;
        ensure!(
            given == len as u64,
            InvalidModel,
            "its shape needs {len} bytes, but it has {given}"
        );
        let file =
            self.0.clone().filter(|file| extent.offset.saturating_add(given) <= file.stamp.len);
        let file = file.ok_or_else(|| error!(InvalidModel, "it has a field that ONNX doesn't"))?;
        Ok(Extent { file, offset: extent.offset })
    }

    /// Finds the `len` bytes that a tensor's entries point to.
    pub fn external(&self, entries: &[Entry], len: usize) -> Result<Extent> {
        let entry = |key| entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
        let number = |key| {
            let parse = |text: &String| {
                text.parse::<u64>().map_err(|_| error!(InvalidModel, "its {key} is `{text}`"))
            };
            entry(key).map(parse).transpose()
        };
        let location = entry("location")
            .ok_or_else(|| error!(InvalidModel, "its external data has no location"))?;
        let model = self.0.as_ref().ok_or_else(|| {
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

        let (shown, path) =
            (model.shown.with_file_name(location), model.path.with_file_name(location));
        let (offset, stated) =
            (number("offset")?.unwrap_or(0), number("length")?.unwrap_or(len as u64));
        ensure!(
            stated == len as u64,
            InvalidModel,
            "its shape needs {len} bytes, but its external data has {stated}"
        );
        let metadata = std::fs::metadata(&path).map_err(|cause| Error::reading(&shown, cause))?;
        // Opening a pipe could block.
        ensure!(metadata.is_file(), InvalidModel, "`{}` isn't a file", shown.display());
        let (stamp, end) = (Stamp::of(&metadata), offset.saturating_add(stated));
        ensure!(
            stamp.len >= end,
            InvalidModel,
            "`{}` has {} bytes, but {end} are needed: it is cut short, or a Git LFS pointer",
            shown.display(),
            stamp.len
        );
        Ok(Extent { file: Arc::new(DataFile { shown, path, stamp, open: None }), offset })
    }
}

impl Extent {
    /// Reads the bytes, unless the file has changed.
    pub fn read_into(&self, target: &mut [u8]) -> Result<()> {
        let DataFile { shown, path, stamp, open } = &*self.file;
        let failed = |cause| Error::reading(shown, cause);
        let mut read = |mut file: &File| {
            let result =
                file.seek(SeekFrom::Start(self.offset)).and_then(|_| file.read_exact(target));
            // Looking afterwards catches a change during the read too.
            let is_same = Stamp::of(&file.metadata().map_err(failed)?) == *stamp;
            ensure!(is_same, Io, "`{}` has changed since the model was read", shown.display());
            result.map_err(failed)
        };
        match open {
            Some(file) => read(&file.lock().unwrap_or_else(PoisonError::into_inner)),
            None => read(&File::open(path).map_err(failed)?),
        }
    }
}
