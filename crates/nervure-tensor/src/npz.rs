//! NumPy's `.npz` archives, which hold named arrays.
//!
//! ```
//! use nervure_tensor::{Tensor, npz};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("inputs.npz");
//! let observation = Tensor::from_slice(&[1, 2], &[0.5f32, -1.0])?;
//! npz::write(&path, [("observation", observation.view())])?;
//! assert_eq!(npz::read(&path)?, [("observation".to_owned(), observation)]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::collections::HashSet;
use std::io::Cursor;
use std::path::Path;

use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::npy::signature::Format;
use crate::{Error, Result, Tensor, TensorView, ensure, error, npy};
use crate::{io_error, write_atomically};

/// What NumPy adds to a key to name its member of the archive.
const MEMBER_SUFFIX: &str = ".npy";

/// Reads every array that `numpy.savez` or `numpy.savez_compressed` wrote, in the file's order.
///
/// Each array must be one that [`Tensor::from_npy`] takes.
pub fn read(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>> {
    let path = path.as_ref();
    let bytes = std::fs::read(path).map_err(|cause| Error::reading(path, cause))?;
    unpack(&bytes).map_err(|error| error.context(format_args!("can't read `{}`", path.display())))
}

/// Writes arrays as `numpy.savez` does. If it fails, a file already at `path` stays as it was.
///
/// Keys must differ, and a type that NumPy lacks, such as `bf16`, is refused.
pub fn write<'a>(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (&'a str, TensorView<'a>)>,
) -> Result<()> {
    let path = path.as_ref();
    pack(arrays)
        .and_then(|bytes| write_atomically(path, |sink| sink.write_all(&bytes).map_err(io_error)))
        .map_err(|error| error.context(format_args!("can't write `{}`", path.display())))
}

fn unpack(bytes: &[u8]) -> Result<Vec<(String, Tensor)>> {
    let damaged = |cause| error!(InvalidInput, "the archive is damaged or cut short: {cause}");
    Format::Npz.check(bytes)?;
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
    ensure!(!archive.has_duplicate_names(), InvalidInput, "two of its arrays have the same key");
    let keys = archive
        .file_names()
        .map(|name| name.map(|name| name.strip_suffix(MEMBER_SUFFIX).unwrap_or(&name).to_owned()))
        .collect::<Result<Vec<_>, _>>()
        .map_err(damaged)?;

    let mut arrays = Vec::new();
    for (index, key) in keys.into_iter().enumerate() {
        let member = archive.by_index(index).map_err(|cause| error!(InvalidInput, "{cause}"));
        let tensor = member.and_then(npy::decode).map_err(in_array(&key))?;
        arrays.push((key, tensor));
    }
    Ok(arrays)
}

fn pack<'a>(arrays: impl IntoIterator<Item = (&'a str, TensorView<'a>)>) -> Result<Vec<u8>> {
    // A member's name has a 16-bit length.
    const LONGEST_KEY: usize = u16::MAX as usize - MEMBER_SUFFIX.len();
    let failed = |cause: ZipError| error!(Io, "{cause}");
    // Like NumPy, always allow for members past 4 GiB.
    let options =
        SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);

    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let mut keys = HashSet::new();
    for (key, tensor) in arrays {
        ensure!(key.len() <= LONGEST_KEY, Limit, "a key is longer than {LONGEST_KEY} bytes");
        ensure!(keys.insert(key), InvalidInput, "two arrays have the key `{key}`");
        archive.start_file(format!("{key}{MEMBER_SUFFIX}"), options).map_err(failed)?;
        npy::encode(tensor, &mut archive).map_err(in_array(key))?;
    }
    Ok(archive.finish().map_err(failed)?.into_inner())
}

fn in_array(key: &str) -> impl FnOnce(Error) -> Error {
    move |error| error.context(format_args!("array `{key}`"))
}
