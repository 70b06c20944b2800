//! The block formats of GGUF files that need no large codebook.

use nervure_tensor::{DType, f16};

use crate::cast::decode;

/// A way to store a block of numbers in a few bytes.
#[derive(Clone, Copy, Debug)]
pub struct BlockFormat {
    /// What ONNX calls it.
    pub name: &'static str,
    /// The numbers in a block.
    pub elements: usize,
    /// The size of a block.
    pub bytes: usize,
    element: Element,
}

/// Decodes the element at a position of a block.
type Element = fn(&[u8], usize) -> f32;

const fn format(
    name: &'static str,
    elements: usize,
    bytes: usize,
    element: Element,
) -> BlockFormat {
    BlockFormat { name, elements, bytes, element }
}

/// A decoder is given a block `b` and the position `i` of an element in it.
const FORMATS: &[BlockFormat] = &[
    format("gguf:q4_0", 32, 18, |b, i| half(b) * (field(&b[2..], 16, 4, i) - 8.0)),
    format("gguf:q4_1", 32, 20, |b, i| half(b) * field(&b[4..], 16, 4, i) + half(&b[2..])),
    format("gguf:q5_0", 32, 22, |b, i| half(b) * (five_bits(&b[2..], i) - 16.0)),
    format("gguf:q5_1", 32, 24, |b, i| half(b) * five_bits(&b[4..], i) + half(&b[2..])),
    format("gguf:q8_0", 32, 34, |b, i| half(b) * signed(b[2 + i])),
    format("gguf:q8_1", 32, 36, |b, i| half(b) * signed(b[4 + i])),
    format("gguf:q2_k", 256, 84, |b, i| {
        let [scale, least] = [b[i / 16] & 15, b[i / 16] >> 4].map(f32::from);
        half(&b[80..]) * scale * field(&b[16..], 32, 2, i) - half(&b[82..]) * least
    }),
    format("gguf:q3_k", 256, 110, |b, i| {
        let scale = field(&b[96..], 8, 4, i / 16) + 16.0 * field(&b[104..], 4, 2, i / 16) - 32.0;
        half(&b[108..]) * scale * (field(&b[32..], 32, 2, i) + 4.0 * field(b, 32, 1, i) - 4.0)
    }),
    format("gguf:q4_k", 256, 144, |b, i| affine(b, i, field(&b[16..], 32, 4, i))),
    format("gguf:q5_k", 256, 176, |b, i| {
        affine(b, i, field(&b[48..], 32, 4, i) + 16.0 * field(&b[16..], 32, 1, i))
    }),
    format("gguf:q6_k", 256, 210, |b, i| {
        let value = field(b, 64, 4, i) + 16.0 * field(&b[128..], 32, 2, i);
        half(&b[208..]) * signed(b[192 + i / 16]) * (value - 32.0)
    }),
    format("gguf:q8_k", 256, 292, |b, i| {
        f32::from_le_bytes([b[0], b[1], b[2], b[3]]) * signed(b[4 + i])
    }),
    format("gguf:iq4_nl", 32, 18, |b, i| half(b) * level(&b[2..], i)),
    format("gguf:iq4_xs", 256, 136, |b, i| {
        let scale = field(&b[4..], 1, 4, i / 32) + 16.0 * field(&b[2..], 1, 2, i / 32) - 32.0;
        half(b) * scale * level(&b[8..], i)
    }),
    format("gguf:tq2_0", 256, 66, |b, i| half(&b[64..]) * (field(b, 32, 2, i) - 1.0)),
    format("gguf:mxfp4", 32, 17, |b, i| {
        let value = decode(DType::F4E2M1, field(&b[1..], 16, 4, i) as u8).expect("a narrow float");
        // The format has no negative zero.
        libm::ldexpf(value + 0.0, i32::from(b[0]) - 127)
    }),
];

impl BlockFormat {
    /// The format of that name.
    pub fn named(name: &str) -> Option<Self> {
        FORMATS.iter().find(|format| format.name == name).copied()
    }

    /// Decodes whole blocks.
    pub fn decode(&self, source: &[u8], target: &mut [f32]) {
        let targets = target.chunks_exact_mut(self.elements);
        for (block, target) in source.chunks_exact(self.bytes).zip(targets) {
            target.iter_mut().enumerate().for_each(|(i, value)| *value = (self.element)(block, i));
        }
    }
}

impl PartialEq for BlockFormat {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

fn half(bytes: &[u8]) -> f32 {
    f16::from_le_bytes([bytes[0], bytes[1]]).to_f32_const()
}

fn signed(byte: u8) -> f32 {
    byte.cast_signed().into()
}

/// Field `i` of `bits` bits. Each `run` bytes hold that many fields in their lowest bits, as many
/// again in the next bits, and so on.
fn field(bytes: &[u8], run: usize, bits: usize, i: usize) -> f32 {
    let (layer, layers) = (i / run, 8 / bits);
    (bytes[layer / layers * run + i % run] >> (layer % layers * bits) & ((1 << bits) - 1)).into()
}

fn five_bits(bytes: &[u8], i: usize) -> f32 {
    field(&bytes[4..], 16, 4, i) + 16.0 * field(bytes, 1, 1, i)
}

/// Applies the 6-bit scale and offset that every 32 values share in `q4_k` and `q5_k`.
fn affine(block: &[u8], i: usize, value: f32) -> f32 {
    let (packed, j) = (&block[4..16], i / 32);
    let [scale, least] = match j {
        0..4 => [packed[j] & 63, packed[j + 4] & 63],
        _ => {
            [packed[j + 4] & 15 | packed[j - 4] >> 6 << 4, packed[j + 4] >> 4 | packed[j] >> 6 << 4]
        }
    };
    half(block) * f32::from(scale) * value - half(&block[2..]) * f32::from(least)
}

/// One of the unevenly spaced levels of the `iq4` formats.
fn level(bytes: &[u8], i: usize) -> f32 {
    const LEVELS: [i8; 16] =
        [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
    LEVELS[field(bytes, 16, 4, i) as usize].into()
}
