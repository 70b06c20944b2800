//! Encoded bytes, in which constants are placeholders until they are written.

use std::io::Write;

use nervure_graph::{Graph, TensorId};
use nervure_tensor::{Result, io_error};
use prost::encoding::{WireType, encode_key, encode_varint};

use super::values::stored_bytes;

#[derive(Default)]
pub struct Piece {
    parts: Vec<Part>,
    len: u64,
}

enum Part {
    Bytes(Vec<u8>),
    Constant(TensorId),
}

impl Piece {
    pub fn of(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        Self { len: bytes.len() as u64, parts: vec![Part::Bytes(bytes)] }
    }

    pub fn message(message: &impl prost::Message) -> Self {
        Self::of(message.encode_to_vec())
    }

    /// A placeholder for the `len` raw bytes of a constant.
    pub fn constant(tensor: TensorId, len: usize) -> Self {
        Self { parts: vec![Part::Constant(tensor)], len: len as u64 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Appends another. Two encoded messages, joined, are one message with the fields of both.
    pub fn push(&mut self, other: Self) {
        self.len += other.len;
        self.parts.extend(other.parts);
    }

    /// Appends a field of a message.
    pub fn field(&mut self, tag: u32, value: Self) {
        let mut header = Vec::new();
        encode_key(tag, WireType::LengthDelimited, &mut header);
        encode_varint(value.len, &mut header);
        self.push(Self::of(header));
        self.push(value);
    }

    pub fn write(&self, graph: &Graph, sink: &mut dyn Write) -> Result<()> {
        self.parts.iter().try_for_each(|part| match part {
            Part::Bytes(bytes) => sink.write_all(bytes).map_err(io_error),
            Part::Constant(tensor) => {
                sink.write_all(&stored_bytes(&*graph.value(*tensor)?)).map_err(io_error)
            }
        })
    }
}
