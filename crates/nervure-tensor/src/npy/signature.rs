//! Tells files apart by their first bytes, so that the wrong kind gets a plain answer.

use crate::{Result, bail};

/// How every `.npy` file starts.
pub(super) const NPY_MAGIC: &[u8] = b"\x93NUMPY";

/// One of NumPy's two kinds of file.
#[derive(Clone, Copy)]
pub(crate) enum Format {
    Npy,
    Npz,
}

impl Format {
    /// Succeeds if `file` starts as this format does, and otherwise says what it is instead.
    pub(crate) fn check(self, file: &[u8]) -> Result<()> {
        let (is_npy, is_zip) = (file.starts_with(NPY_MAGIC), file.starts_with(b"PK"));
        let problem = match self {
            Self::Npy if is_npy => return Ok(()),
            Self::Npz if is_zip => return Ok(()),
            _ if is_npy => "it is a single .npy array, not an .npz archive",
            _ if is_zip => "it is an .npz archive, not a single .npy array",
            _ if file.is_empty() => "it is empty",
            _ if file.starts_with(b"version https://git-lfs") => {
                "it is a Git LFS pointer: fetch the real file with `git lfs pull`"
            }
            Self::Npy => "it isn't a NumPy .npy file",
            Self::Npz => "it isn't a NumPy .npz file",
        };
        bail!(InvalidInput, "{problem}")
    }
}
