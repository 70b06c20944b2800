//! Reading the FlexBuffers map that holds a custom operator's options.

use nervure_graph::{Attribute, Attributes};

// The codes of the types. An indirect number is an offset that leads to the number.
const NULL: u8 = 0;
const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const INDIRECT_INT: u8 = 6;
const INDIRECT_FLOAT: u8 = 8;
const MAP: u8 = 9;
const BOOL: u8 = 26;

/// A place in the buffer that holds a number of `width` bytes.
#[derive(Clone, Copy)]
struct Slot<'a> {
    bytes: &'a [u8],
    at: usize,
    width: usize,
}

impl Slot<'_> {
    fn unsigned(self) -> Option<u64> {
        let mut wide = [0; 8];
        let stored = self.bytes.get(self.at..)?.get(..self.width)?;
        self.width.is_power_of_two().then_some(())?;
        wide.get_mut(..self.width)?.copy_from_slice(stored);
        Some(u64::from_le_bytes(wide))
    }

    fn size(self) -> Option<usize> {
        self.unsigned()?.try_into().ok()
    }

    /// The slot that lies `count` slots after this one.
    fn moved(self, count: isize) -> Option<Self> {
        let at = self.at.checked_add_signed(count.checked_mul(self.width as isize)?)?;
        Some(Self { at, ..self })
    }

    /// The slot that this slot's offset points to. Offsets always point backward.
    fn follow(self, width: usize) -> Option<Self> {
        Some(Self { at: self.at.checked_sub(self.size()?)?, width, ..self })
    }

    /// `tag` has the type's code in its upper six bits. The lower two give the width of an indirect
    /// value.
    fn number(self, tag: u8) -> Option<Attribute> {
        let (slot, kind) = match tag >> 2 {
            kind @ INDIRECT_INT..=INDIRECT_FLOAT => {
                (self.follow(1 << (tag & 3))?, kind - INDIRECT_INT + INT)
            }
            kind => (self, kind),
        };
        let (bits, spare) = (slot.unsigned()?, 64 - 8 * slot.width);
        Some(match (kind, slot.width) {
            (INT, _) => Attribute::Int((bits << spare).cast_signed() >> spare),
            (UINT | BOOL, _) => Attribute::Int(bits.try_into().ok()?),
            (FLOAT, 4) => Attribute::Float(f32::from_bits(bits as u32)),
            (FLOAT, 8) => Attribute::Float(f64::from_bits(bits) as f32),
            _ => return None,
        })
    }
}

/// Reads the wanted keys of a map. It gives `None` if the map is damaged or a value isn't a number.
pub fn numbers(bytes: &[u8], wanted: &[&str]) -> Option<Attributes> {
    let [ref body @ .., tag, width] = *bytes else { return None };
    let root = Slot { bytes, at: body.len().checked_sub(width.into())?, width: width.into() };
    let values = root.follow(1 << (tag & 3)).filter(|_| tag >> 2 == MAP)?;
    // Ahead of the values lie the offset of the keys, their width and their count.
    let count = values.moved(-1)?.size()?;
    let keys = values.moved(-3)?.follow(values.moved(-2)?.size().filter(|&width| width <= 8)?)?;
    let tags = bytes.get(values.moved(count.try_into().ok()?)?.at..)?.get(..count)?;

    let mut found = Attributes::new();
    for (position, &tag) in (0..).zip(tags).filter(|&(_, tag)| tag >> 2 != NULL) {
        let key = &bytes[keys.moved(position)?.follow(1)?.at..];
        let is_key = |name: &&&str| {
            key.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.first() == Some(&0))
        };
        if let Some(&name) = wanted.iter().find(is_key) {
            found.insert(name, values.moved(position)?.number(tag)?);
        }
    }
    Some(found)
}
