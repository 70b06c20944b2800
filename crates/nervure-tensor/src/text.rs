//! Strings as elements.

use std::fmt;

use bytemuck::{Pod, Zeroable};

use crate::{Result, ensure};

/// A string of at most 255 bytes, such as a category or a class label.
///
/// It is stored inline, so that a run can move strings without allocating.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
// The bytes, padded with zeros, and last the length. So the derived order is that of the strings.
pub struct Text([u8; Text::MAX_BYTES + 1]);

impl Text {
    /// The most bytes of UTF-8 that it can hold.
    pub const MAX_BYTES: usize = 255;

    /// Copies a string.
    pub fn new(text: &str) -> Result<Self> {
        let (len, most) = (text.len(), Self::MAX_BYTES);
        ensure!(len <= most, Limit, "a string has {len} bytes, and the limit is {most}");
        let mut bytes = [0; Self::MAX_BYTES + 1];
        bytes[..len].copy_from_slice(text.as_bytes());
        bytes[most] = len as u8;
        Ok(Self(bytes))
    }

    /// Its UTF-8.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0[..self.0[Self::MAX_BYTES].into()]
    }

    /// The string. Bytes that were cast to a `Text` and aren't UTF-8 give U+FFFD.
    pub fn as_str(&self) -> &str {
        str::from_utf8(self.as_bytes()).unwrap_or("\u{fffd}")
    }
}

impl Default for Text {
    fn default() -> Self {
        Self::zeroed()
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
