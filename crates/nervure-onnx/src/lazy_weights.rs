//! Reads a model's file without its large weights. Each is replaced by its offset and length.
//!
//! Mapping the file would do the same, but would crash if the file were cut short meanwhile.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek};

use nervure_tensor::DType;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use crate::{proto, types};

/// The size from which a weight is left in its file until it is needed.
pub const LARGE: u64 = 64 << 10;

/// Graphs nested deeper than a third of this are read whole.
const MAX_DEPTH: usize = 96;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Model,
    Graph,
    Node,
    Attribute,
    Tensor,
}

impl Kind {
    /// The kind of a field that may hold weights.
    fn of_field(self, tag: u32) -> Option<Self> {
        match (self, tag) {
            (Self::Model, 7) | (Self::Attribute, 6) => Some(Self::Graph),
            (Self::Graph, 1) => Some(Self::Node),
            (Self::Node, 5) => Some(Self::Attribute),
            (Self::Graph | Self::Attribute, 5) => Some(Self::Tensor),
            _ => None,
        }
    }
}

struct Reader<'a> {
    source: BufReader<&'a File>,
    position: u64,
}

/// The bytes of a file of `len` bytes, without its large weights.
pub fn read_without_weights(mut file: &File, len: u64) -> io::Result<Vec<u8>> {
    if len < LARGE {
        return read_start(file, len);
    }
    file.rewind()?;
    Reader { source: BufReader::new(file), position: 0 }.message(Kind::Model, len, 0)
}

/// Up to `len` bytes from the start of a file.
pub fn read_start(mut file: &File, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len as usize);
    file.rewind()?;
    file.take(len).read_to_end(&mut bytes).map(|_| bytes)
}

impl Reader<'_> {
    fn message(&mut self, kind: Kind, end: u64, depth: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while self.position < end {
            let key = self.varint()?;
            let tag = u32::try_from(key >> 3)
                .ok()
                .filter(|&tag| tag > 0)
                .ok_or(ErrorKind::InvalidData)?;
            let wire_type = WireType::try_from(key & 7).map_err(|_| ErrorKind::InvalidData)?;
            let number = match wire_type {
                WireType::Varint | WireType::LengthDelimited => self.varint()?,
                WireType::ThirtyTwoBit => 4,
                WireType::SixtyFourBit => 8,
                _ => return Err(ErrorKind::InvalidData.into()),
            };
            let len = if wire_type == WireType::Varint { 0 } else { number };
            if self.position.saturating_add(len) > end {
                return Err(ErrorKind::UnexpectedEof.into());
            }

            if len >= LARGE && kind == Kind::Tensor && is_raw(tag, len, &bytes) {
                let skipped = Some(proto::Extent { offset: self.position, len });
                bytes.extend(proto::Tensor { skipped, ..Default::default() }.encode_to_vec());
                self.source.seek_relative(len as i64)?;
                self.position += len;
                continue;
            }
            encode_key(tag, wire_type, &mut bytes);
            if let Some(kind) = kind.of_field(tag).filter(|_| len >= LARGE && depth < MAX_DEPTH) {
                let inner = self.message(kind, self.position + len, depth + 1)?;
                encode_varint(inner.len() as u64, &mut bytes);
                bytes.extend(inner);
                continue;
            }
            if matches!(wire_type, WireType::Varint | WireType::LengthDelimited) {
                encode_varint(number, &mut bytes);
            }
            bytes.try_reserve(len as usize)?;
            let start = bytes.len();
            bytes.resize(start + len as usize, 0);
            self.source.read_exact(&mut bytes[start..])?;
            self.position += len;
        }
        Ok(bytes)
    }

    fn varint(&mut self) -> io::Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let mut byte = [0];
            self.source.read_exact(&mut byte)?;
            self.position += 1;
            value |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(value);
            }
        }
        Err(ErrorKind::InvalidData.into())
    }
}

/// Whether a tensor's field of `len` bytes is all of its elements as raw bytes, given the fields
/// `before` it. A packed list of floats is, unless it is split into several fields.
fn is_raw(tag: u32, len: u64, before: &[u8]) -> bool {
    const FLOATS: u32 = 4;
    const RAW: u32 = 9;
    const DOUBLES: u32 = 10;
    let dtype = match tag {
        FLOATS => DType::F32,
        DOUBLES => DType::F64,
        _ => return tag == RAW,
    };
    let header = (before.len() < LARGE as usize).then(|| proto::Tensor::decode(before));
    let Some(Ok(proto::Tensor { element_type, dims, .. })) = header else { return false };
    let needed = dims.iter().try_fold(dtype.size() as i64, |bytes, &dim| bytes.checked_mul(dim));
    types::element_type(element_type) == Some(dtype) && needed == Some(len as i64)
}
