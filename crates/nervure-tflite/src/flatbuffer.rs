//! Reading FlatBuffers. Every offset is checked as it is followed.

use std::cell::Cell;
use std::ops::Range;

use nervure_tensor::{Error, Result, ensure, error};

/// Offsets may share their targets, so a small file could decode to a huge one. Decoding may read
/// at most this many times the file's size.
const MAX_EXPANSION: usize = 16;

/// The bytes that decoding one table counts for against that limit.
const TABLE_BYTES: usize = 16;

const MAX_NAME_BYTES: usize = 1024;

pub struct Reader<'a> {
    bytes: &'a [u8],
    allowance: Cell<usize>,
}

/// A little-endian number.
pub trait Scalar: Copy + Default {
    fn decode(bytes: &[u8]) -> Self;
}

macro_rules! scalars {
    ($($type:ty),+) => {$(
        impl Scalar for $type {
            fn decode(bytes: &[u8]) -> Self {
                Self::from_le_bytes(bytes.try_into().expect("the caller cut it to size"))
            }
        }
    )+};
}

scalars!(i8, u8, u16, i32, u32, i64, u64, f32);

fn damaged(what: &str) -> Error {
    error!(InvalidModel, "it is cut short or damaged: {what}")
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, allowance: bytes.len().saturating_mul(MAX_EXPANSION).into() }
    }

    pub fn root(&'a self) -> Result<Table<'a>> {
        self.table(self.follow(0)?)
    }

    /// Some bytes of the file, which must all be there.
    pub fn range(&self, start: u64, len: u64) -> Result<Range<usize>> {
        let end = start.checked_add(len).filter(|&end| end <= self.bytes.len() as u64);
        let end = end.ok_or_else(|| damaged("an offset leads past its end"))?;
        Ok(start as usize..end as usize)
    }

    /// Counts decoded bytes against the limit.
    pub fn spend(&self, bytes: usize) -> Result<()> {
        let left = self.allowance.get();
        ensure!(
            bytes <= left,
            Limit,
            "its tables overlap, and unfold to over {MAX_EXPANSION} times its size"
        );
        self.allowance.set(left - bytes);
        Ok(())
    }

    fn scalar<T: Scalar>(&self, at: u64) -> Result<T> {
        Ok(T::decode(&self.bytes[self.range(at, size_of::<T>() as u64)?]))
    }

    fn follow(&self, at: u64) -> Result<u64> {
        Ok(at + u64::from(self.scalar::<u32>(at)?))
    }

    fn table(&'a self, start: u64) -> Result<Table<'a>> {
        self.spend(TABLE_BYTES)?;
        let vtable = start.checked_sub_signed(self.scalar::<i32>(start)?.into());
        let vtable = vtable.ok_or_else(|| damaged("an offset leads before its start"))?;
        // A vtable starts with its size and the table's.
        let len = self.scalar::<u16>(vtable)?.checked_sub(4);
        let len = len.ok_or_else(|| damaged("a table has no vtable"))?;
        Ok(Table { reader: self, start, slots: &self.bytes[self.range(vtable + 4, len.into())?] })
    }
}

/// A FlatBuffers table, whose fields are read by slot number. An absent field reads as its default.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub reader: &'a Reader<'a>,
    start: u64,
    slots: &'a [u8],
}

impl<'a> Table<'a> {
    fn place(&self, slot: usize) -> Option<u64> {
        let offset = u16::decode(self.slots.get(2 * slot..2 * slot + 2)?);
        (offset != 0).then(|| self.start + u64::from(offset))
    }

    /// The first field from `slot` on that is present.
    pub fn first_from(&self, slot: usize) -> Result<Option<usize>> {
        self.reader.spend(self.slots.len())?;
        Ok((slot..self.slots.len() / 2).find(|&slot| self.place(slot).is_some()))
    }

    pub fn get<T: Scalar>(&self, slot: usize) -> Result<T> {
        self.get_or(slot, T::default())
    }

    pub fn get_or<T: Scalar>(&self, slot: usize, default: T) -> Result<T> {
        self.place(slot).map_or(Ok(default), |at| self.reader.scalar(at))
    }

    pub fn table(&self, slot: usize) -> Result<Option<Self>> {
        self.place(slot).map(|at| self.reader.table(self.reader.follow(at)?)).transpose()
    }

    /// Where the items of a list lie in the file.
    pub fn span(&self, slot: usize, item_bytes: usize) -> Result<Range<usize>> {
        let Some(at) = self.place(slot) else { return Ok(0..0) };
        let start = self.reader.follow(at)?;
        let count = u64::from(self.reader.scalar::<u32>(start)?);
        self.reader.range(start + 4, count * item_bytes as u64)
    }

    pub fn list<T: Scalar>(&self, slot: usize) -> Result<Vec<T>> {
        let span = self.span(slot, size_of::<T>())?;
        self.reader.spend(span.len())?;
        Ok(self.reader.bytes[span].chunks_exact(size_of::<T>()).map(T::decode).collect())
    }

    pub fn text(&self, slot: usize) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.list(slot)?).into_owned())
    }

    /// A string that may be copied for each of many nodes, and so must be short.
    pub fn name(&self, slot: usize) -> Result<String> {
        let len = self.span(slot, 1)?.len();
        ensure!(
            len <= MAX_NAME_BYTES,
            Limit,
            "a name has {len} bytes, and the limit is {MAX_NAME_BYTES}"
        );
        self.text(slot)
    }

    /// Decodes each of a list of tables. An error names the faulty one as `what` and its index.
    pub fn each<T>(
        &self,
        slot: usize,
        what: &str,
        mut decode: impl FnMut(Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let item = |(index, at): (usize, usize)| {
            let table = self.reader.follow(at as u64).and_then(|start| self.reader.table(start));
            let decoded = table.and_then(&mut decode);
            decoded.map_err(|error| error.context(format_args!("{what} {index}")))
        };
        self.span(slot, 4)?.step_by(4).enumerate().map(item).collect()
    }
}
