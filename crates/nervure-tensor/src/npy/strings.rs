//! NumPy's strings, which are padded with zeros to one width.

use crate::{Result, Text, error};

/// How the elements of a string array are stored.
#[derive(Clone, Copy)]
pub(super) struct Strings {
    /// The bytes in a character: 4 for UTF-32, or 1 for bytes, which must be UTF-8.
    pub unit: usize,
    /// The characters in an element.
    pub width: usize,
}

impl Strings {
    /// Converts elements that are in this machine's byte order.
    pub fn decode(self, stored: &[u8], count: usize) -> Result<Vec<Text>> {
        let size = self.unit * self.width;
        let text = |position: usize| {
            let bytes = &stored[position * size..][..size];
            let characters = bytes.as_chunks().0.iter().map(|&unit| u32::from_ne_bytes(unit));
            let text = match self.unit {
                1 => String::from_utf8(bytes.to_vec()).ok(),
                _ => characters.map(char::from_u32).collect(),
            };
            let text =
                text.ok_or_else(|| error!(InvalidInput, "string {position} isn't Unicode"))?;
            Text::new(text.trim_end_matches('\0'))
        };
        (0..count).map(text).collect()
    }

    /// The elements as UTF-32, and their width.
    pub fn encode(texts: &[Text]) -> (Vec<u8>, usize) {
        let width = texts.iter().map(|text| text.as_str().chars().count()).fold(1, usize::max);
        let padded = texts
            .iter()
            .flat_map(|text| text.as_str().chars().chain(std::iter::repeat('\0')).take(width));
        (padded.flat_map(|character| u32::from(character).to_ne_bytes()).collect(), width)
    }
}
