//! Weights that are still in files: the model's own, or those beside it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use nervure_tensor::{Error, Result, ensure, error};
use prost::Message;
use prost::bytes::Bytes;

use crate::proto::{self, Entry};

/// Where a model's external data is.
#[derive(Clone)]
pub enum Files {
    /// Beside the file that it came from.
    Beside(Arc<Folder>),
    /// In memory, by location.
    Given(HashMap<String, Bytes>),
}

impl Default for Files {
    fn default() -> Self {
        Self::Given(HashMap::new())
    }
}

/// A model's file, and the data files that have been found beside it, by location.
pub struct Folder {
    model: Arc<DataFile>,
    found: Mutex<BTreeMap<String, Arc<DataFile>>>,
}

/// A file, and what it was like when the model was read.
pub struct DataFile {
    /// As it was given, for messages.
    shown: PathBuf,
    path: PathBuf,
    stamp: Stamp,
    /// The model's file stays open, so that a save can replace it. Data files don't, as there may
    /// be thousands.
    open: Option<Mutex<File>>,
}

#[derive(PartialEq)]
struct Stamp {
    len: u64,
    modified: Option<SystemTime>,
}

/// Where a tensor's bytes are. They were all there when the model was read.
pub enum Extent {
    /// From this offset on.
    Stored(Arc<DataFile>, u64),
    Given(Bytes),
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        Self { len: metadata.len(), modified: metadata.modified().ok() }
    }
}

impl Files {
    pub fn new(shown: &Path, file: File, metadata: &Metadata) -> std::io::Result<Self> {
        let (path, stamp) = (std::path::absolute(shown)?, Stamp::of(metadata));
        let model = DataFile { shown: shown.into(), path, stamp, open: Some(file.into()) };
        Ok(Self::Beside(Arc::new(Folder { model: model.into(), found: Mutex::default() })))
    }

    /// The data files that tensors have pointed to so far.
    pub fn found(&self) -> Vec<PathBuf> {
        let Self::Beside(folder) = self else { return Vec::new() };
        let found = folder.found.lock().unwrap_or_else(PoisonError::into_inner);
        found.values().map(|file| file.path.clone()).collect()
    }

    /// The data file at a location, as a message would show it, if there is one.
    #[cfg(feature = "write")]
    pub fn path_of(&self, location: &str) -> Option<PathBuf> {
        let Self::Beside(folder) = self else { return None };
        Some(folder.find(location).ok()?.shown.clone())
    }

    /// Finds the `len` bytes of a tensor that was skipped in the model's own file.
    pub fn skipped(&self, extent: &proto::Extent, len: usize) -> Result<Extent> {
        let given = extent.len;
        ensure!(
            given == len as u64,
            InvalidModel,
            "its shape needs {len} bytes, but it has {given}"
        );
        match self {
            Self::Beside(folder)
                if extent.offset.saturating_add(given) <= folder.model.stamp.len =>
            {
                Ok(Extent::Stored(folder.model.clone(), extent.offset))
            }
            _ => Err(error!(InvalidModel, "it has a field that ONNX doesn't")),
        }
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
        ensure!(
            stays_inside(location),
            InvalidModel,
            "its data is in `{location}`, outside the model's folder"
        );
        let (offset, stated) =
            (number("offset")?.unwrap_or(0), number("length")?.unwrap_or(len as u64));
        ensure!(
            stated == len as u64,
            InvalidModel,
            "its shape needs {len} bytes, but its external data has {stated}"
        );
        let end = offset.saturating_add(stated);
        let ensure_long_enough = |shown: &Path, len: u64| {
            ensure!(
                len >= end,
                InvalidModel,
                "`{}` has {len} bytes, but {end} are needed: it is cut short, or a Git LFS pointer",
                shown.display()
            );
            Ok(())
        };
        let file = match self {
            Self::Beside(folder) => folder.find(location)?,
            Self::Given(files) => {
                let bytes = files.get(location).ok_or_else(|| {
                    error!(
                        InvalidInput,
                        "its data is in `{location}`, so load the model from a path"
                    )
                })?;
                ensure_long_enough(location.as_ref(), bytes.len() as u64)?;
                return Ok(Extent::Given(bytes.slice(offset as usize..end as usize)));
            }
        };
        ensure_long_enough(&file.shown, file.stamp.len)?;
        Ok(Extent::Stored(file, offset))
    }
}

impl Folder {
    /// Finds a data file beside the model or, if the model is a link, beside its real file.
    fn find(&self, location: &str) -> Result<Arc<DataFile>> {
        let mut found = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(file) = found.get(location) {
            return Ok(file.clone());
        }
        let DataFile { shown, path: given, .. } = &*self.model;
        let real = given.canonicalize().map_err(|cause| Error::reading(shown, cause))?;
        let (mut shown, mut path) =
            (shown.with_file_name(location), given.with_file_name(location));
        if !path.exists() && real.with_file_name(location).exists() {
            path = real.with_file_name(location);
            shown.clone_from(&path);
        }
        let path = path.canonicalize().map_err(|cause| Error::reading(&shown, cause))?;
        // In a Hugging Face snapshot, the model and its data are both links into one other folder.
        let holds_it = |model: &PathBuf| {
            let folder = model.parent().and_then(|folder| folder.canonicalize().ok());
            folder.is_some_and(|folder| path.starts_with(folder))
        };
        ensure!(
            holds_it(given) || holds_it(&real),
            InvalidModel,
            "its data is in `{location}`, which is a link that leads outside the model's folder"
        );
        let metadata = path.metadata().map_err(|cause| Error::reading(&shown, cause))?;
        // Opening a pipe could block.
        ensure!(metadata.is_file(), InvalidModel, "`{}` isn't a file", shown.display());
        let file = Arc::new(DataFile { shown, path, stamp: Stamp::of(&metadata), open: None });
        found.insert(location.into(), file.clone());
        Ok(file)
    }
}

fn stays_inside(location: &str) -> bool {
    Path::new(location)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// The files in its folder that a model keeps data in. Any fault in it is left for reading to report.
pub fn locations(model: Bytes) -> BTreeSet<String> {
    let model = proto::Model::decode(model).unwrap_or_default();
    let body =
        |function: proto::Function| proto::Graph { nodes: function.nodes, ..Default::default() };
    let bodies = model.functions.into_iter().map(body);
    let (mut graphs, mut found) = (Vec::from_iter(bodies.chain(model.graph)), BTreeSet::new());
    while let Some(graph) = graphs.pop() {
        let (mut tensors, mut sparse) = (graph.initializers, graph.sparse_initializers);
        for attribute in graph.nodes.into_iter().flat_map(|node| node.attributes) {
            graphs.extend(attribute.graph.and_then(|bytes| proto::Graph::decode(bytes).ok()));
            tensors.extend(attribute.tensor.map(|tensor| *tensor));
            sparse.extend(attribute.sparse_tensor.map(|tensor| *tensor));
        }
        tensors.extend(sparse.into_iter().flat_map(|pair| [pair.values, pair.indices]).flatten());
        tensors.retain(|tensor| tensor.is_external);
        for Entry { key, value } in tensors.into_iter().flat_map(|tensor| tensor.external) {
            found.extend((key == "location" && stays_inside(&value)).then_some(value));
        }
    }
    found
}

impl Extent {
    /// Reads the bytes, unless the file has changed.
    pub fn read_into(&self, target: &mut [u8]) -> Result<()> {
        let (DataFile { shown, path, stamp, open }, offset) = match self {
            Self::Stored(file, offset) => (&**file, *offset),
            Self::Given(bytes) => {
                target.copy_from_slice(bytes);
                return Ok(());
            }
        };
        let failed = |cause| Error::reading(shown, cause);
        let mut read = |mut file: &File| {
            let result = file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(target));
            // Checking afterwards catches a change during the read too.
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
