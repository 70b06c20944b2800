//! Writes a file all at once or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::{Result, io_error, opening_error};

/// As many links as Linux follows.
const MAX_LINKS: usize = 40;

/// A complete file that doesn't have its name yet. Dropping it removes it.
///
/// On Linux it has no name at all, so even a process that is killed leaves nothing behind.
pub struct PendingFile {
    file: File,
    temporary_name: Option<TempPath>,
}

impl PendingFile {
    /// Creates a file in the folder of `path`, and calls `write` to fill it.
    pub fn beside(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Self> {
        let pending = match nameless::create(folder_of(path)) {
            Ok(file) => Self { file, temporary_name: None },
            Err(_) => {
                let (file, name) =
                    temporary(path, |name| File::create_new(name)).map_err(io_error)?;
                Self { file, temporary_name: Some(name) }
            }
        };
        // The only permission that Windows would copy is read-only, and such a file isn't replaced.
        #[cfg(not(windows))]
        if let Ok(existing) = fs::metadata(path) {
            pending.file.set_permissions(existing.permissions()).map_err(io_error)?;
        }
        write_buffered(&pending.file, write)?;
        pending.file.sync_all().map_err(io_error)?;
        Ok(pending)
    }

    /// The file, to read back.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Puts it in the place of any file at `path`.
    pub fn replace(self, path: &Path) -> Result<()> {
        let mut name = match self.temporary_name {
            Some(name) => name,
            None => {
                let ((), name) =
                    temporary(path, |name| nameless::link(&self.file, name)).map_err(io_error)?;
                name
            }
        };
        rename_over(&name, path).map_err(io_error)?;
        name.disable_cleanup(true);
        Ok(())
    }

    /// Gives it the name `path`, and fails if that exists.
    pub fn create_new(self, path: &Path) -> Result<()> {
        match self.temporary_name {
            Some(name) => name.persist_noclobber(path).map_err(|failure| io_error(failure.error)),
            None => nameless::link(&self.file, path).map_err(io_error),
        }
    }
}

/// Renames a file over another, even if that is open, as a model's is while its graph lasts.
///
/// Windows does that in one step only on some file systems. On others, such as FAT, the old file must be
/// moved aside first, and is removed once it is closed.
fn rename_over(new: &Path, path: &Path) -> io::Result<()> {
    let is_writable =
        || fs::metadata(path).is_ok_and(|old| old.is_file() && !old.permissions().readonly());
    match fs::rename(new, path) {
        Err(cause)
            if cfg!(windows)
                && cause.kind() == io::ErrorKind::PermissionDenied
                && is_writable() => {}
        outcome => return outcome,
    }
    let aside = tempfile::Builder::new()
        .prefix("replaced-")
        .make_in(folder_of(path), |aside| fs::rename(path, aside));
    let mut aside = aside?.into_temp_path();
    fs::rename(new, path).inspect_err(|_| {
        aside.disable_cleanup(true);
        _ = fs::rename(&aside, path);
    })
}

/// Calls `write` to fill a file beside `path`, and renames it into place, so no reader sees half a
/// file.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    if is_stream(path) {
        let stream = File::create(path).map_err(|cause| opening_error(path, cause))?;
        return write_buffered(&stream, write);
    }
    let path = link_target(path)?;
    PendingFile::beside(&path, write)?.replace(&path)
}

/// Whether `path` is a pipe or a device, which a rename would replace instead of writing to.
pub fn is_stream(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|existing| !existing.is_file())
}

/// The file that `path` stands for once links are followed. It needn't exist.
pub fn link_target(path: &Path) -> Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path = folder_of(&path).join(target);
    }
    Err(io_error(io::Error::other("its links go round in a circle")))
}

/// The folder that holds `path`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn write_buffered(file: &File, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut sink = BufWriter::new(file);
    write(&mut sink)?;
    sink.flush().map_err(io_error)
}

/// Calls `make` to create a file under a fresh name. The name isn't hidden, in case it is left behind.
fn temporary<T>(
    path: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<(T, TempPath)> {
    let made = tempfile::Builder::new().prefix("unfinished-").make_in(folder_of(path), make);
    made.map(tempfile::NamedTempFile::into_parts)
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::{Path, PathBuf};

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    /// Fails if the file system lacks `O_TMPFILE`, or if `/proc` isn't there to link the file later.
    pub fn create(folder: &Path) -> io::Result<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(folder, flags, Mode::from(0o666))?);
        handle(&file).metadata().map(|_| file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, handle(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn handle(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use std::fs::File;
    use std::io::{self, ErrorKind};
    use std::path::Path;

    pub fn create(_: &Path) -> io::Result<File> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}
