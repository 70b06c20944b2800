//! Tables from 64-bit keys to 64-bit values, laid out for looking up many keys at once.
//!
//! No layout branches on a key, so a miss costs what a hit does, and no pattern of keys is slow.

mod direct;
mod hash;
mod perfect;
mod permute;

use nervure_tensor::Result;

use self::direct::Direct;
use self::perfect::Perfect;
use self::permute::Permute;
use crate::Isa;

/// The most pairs in a table.
pub const MAX_PAIRS: usize = 1 << 28;

/// A direct table with up to this many entries for each pair is no larger than a hashed one.
const MAX_SPREAD: u64 = 4;

/// A direct table this long fits the L1 cache, however few of its entries are used.
const ALWAYS_DIRECT: u64 = 4096;

/// A table in the layout that suits its keys.
pub struct Lookup(Layout);

enum Layout {
    Permute(Box<Permute>),
    Direct32(Direct<i32>),
    Direct64(Direct<i64>),
    Hashed(Perfect),
}

impl Lookup {
    /// Lays out pairs that are sorted by key, with no key twice. Any other key gives `default`.
    pub fn new(pairs: &[(i64, i64)], default: i64) -> Result<Self> {
        assert!(pairs.len() <= MAX_PAIRS && pairs.is_sorted_by(|a, b| a.0 < b.0));
        let (first, last) = pairs.first().zip(pairs.last()).map_or((0, 0), |(a, b)| (a.0, b.0));
        let reach = last.abs_diff(first);
        Ok(Self(if let Some(permute) = Permute::new(pairs, first, default) {
            Layout::Permute(Box::new(permute))
        } else if reach >= ALWAYS_DIRECT.max(MAX_SPREAD * pairs.len() as u64) {
            Layout::Hashed(Perfect::new(pairs, default)?)
        } else if let Some(narrow) = Direct::new(pairs, first, reach as usize + 1, default) {
            Layout::Direct32(narrow)
        } else {
            let wide = Direct::new(pairs, first, reach as usize + 1, default);
            Layout::Direct64(wide.expect("every value fits"))
        }))
    }

    /// What the layout is called.
    pub fn layout(&self) -> &'static str {
        match self.0 {
            Layout::Permute(_) => "permuted",
            Layout::Direct32(_) | Layout::Direct64(_) => "direct",
            Layout::Hashed(_) => "hashed",
        }
    }

    /// Looks up each key.
    pub fn run(&self, isa: Isa, keys: &[i64], values: &mut [i64]) {
        assert_eq!(keys.len(), values.len());
        match &self.0 {
            Layout::Permute(table) => table.run(isa, keys, values),
            Layout::Direct32(table) => table.run(isa, keys, values),
            Layout::Direct64(table) => table.run(isa, keys, values),
            Layout::Hashed(table) => table.run(isa, keys, values),
        }
    }
}

/// `len` copies of `value`, on huge pages if there are any, since lookups read it at random.
fn filled<T: Copy>(value: T, len: usize) -> Vec<T> {
    let mut table = Vec::with_capacity(len);
    nervure_tensor::prefer_huge_pages(table.spare_capacity_mut());
    table.resize(len, value);
    table
}
