//! From a buffer's bytes to a tensor's value.

use std::ops::Range;
use std::sync::Arc;

use nervure_graph::Constant;
use nervure_tensor::{DType, Result, Shape, Tensor, Text, ensure, error};

use crate::flatbuffer::{Reader, Scalar, Table};
use crate::sparse::Sparsity;

/// A value of up to this many bytes is decoded at once, so that type inference can read it.
const SMALL: usize = 256;

#[derive(Clone)]
pub struct Buffer {
    file: Arc<Vec<u8>>,
    range: Range<usize>,
}

/// How a buffer holds a value.
pub struct Encoding {
    pub dtype: DType,
    pub bits: usize,
    pub shape: Shape,
    pub sparsity: Option<Sparsity>,
}

impl Buffer {
    pub fn decode(table: Table<'_>, file: &Arc<Vec<u8>>) -> Result<Self> {
        // In a large model the data follows the tables. An offset of 1 is a placeholder for no data.
        let range = match table.get::<u64>(1)? {
            0 | 1 => table.span(0, 1)?,
            offset => table.reader.range(offset, table.get(2)?)?,
        };
        Ok(Self { file: file.clone(), range })
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    fn bytes(&self) -> &[u8] {
        &self.file[self.range.clone()]
    }

    pub fn constant(&self, reader: &Reader<'_>, encoding: Encoding) -> Result<Constant> {
        let (Encoding { dtype, bits, shape, .. }, len) = (&encoding, self.len());
        // Each string has an offset of four bytes.
        let least = (shape.elements() * if *dtype == DType::Text { 32 } else { *bits }).div_ceil(8);
        ensure!(
            len >= least || encoding.sparsity.is_some(),
            InvalidModel,
            "its buffer has {len} bytes, but {dtype}{shape:?} needs {least}"
        );
        if shape.elements() * dtype.size() <= SMALL && len <= SMALL {
            reader.spend(len)?;
            return encoding.value(self.bytes()).map(Constant::new);
        }
        let (dtype, shape, buffer) = (*dtype, *shape, self.clone());
        Constant::deferred(dtype, &shape, move || Ok(encoding.value(buffer.bytes())?))
    }
}

impl Encoding {
    fn value(&self, bytes: &[u8]) -> Result<Tensor> {
        let Self { dtype, bits, ref shape, ref sparsity } = *self;
        if dtype == DType::Text {
            return Tensor::from_vec(shape, strings(bytes, shape.elements())?);
        }
        let widened = (bits < 8 || dtype == DType::Bool).then(|| self.widened(bytes));
        let bytes = widened.as_deref().unwrap_or(bytes);
        match sparsity {
            Some(sparsity) => sparsity.expand(dtype, shape, bytes),
            None => Tensor::from_bytes(dtype, shape, &bytes[..shape.elements() * dtype.size()]),
        }
    }

    /// Unpacks to one byte for each element. Within a byte, the first element has the lowest bits.
    fn widened(&self, bytes: &[u8]) -> Vec<u8> {
        let spare = 8 - self.bits;
        let element = |byte: u8, shift: usize| match (byte >> shift << spare, self.dtype) {
            (top, DType::Bool) => u8::from(top != 0),
            (top, DType::I8) => (top.cast_signed() >> spare).cast_unsigned(),
            (top, _) => top >> spare,
        };
        let unpack = |&byte| (0..8).step_by(self.bits).map(move |shift| element(byte, shift));
        bytes.iter().flat_map(unpack).collect()
    }
}

/// Decodes strings, which are stored as a count, each one's start and the last one's end, then the
/// text.
fn strings(bytes: &[u8], count: usize) -> Result<Vec<Text>> {
    let word = |at: usize| Some(u32::decode(bytes.get(4 * at..4 * at + 4)?) as usize);
    ensure!(word(0) == Some(count), InvalidModel, "its buffer doesn't hold {count} strings");
    let string = |number: usize| {
        let span =
            word(number + 1).zip(word(number + 2)).and_then(|(from, to)| bytes.get(from..to));
        let span =
            span.ok_or_else(|| error!(InvalidModel, "string {number} is outside its buffer"))?;
        let text = str::from_utf8(span);
        Text::new(text.map_err(|_| error!(Unsupported, "string {number} isn't UTF-8"))?)
    };
    (0..count).map(string).collect()
}
