//! Ids of any integer type, read where they lie.

use bytemuck::Pod;
use nervure_kernels::Isa;
use nervure_kernels::remap::Lookup;
use nervure_tensor::{DType, Result, bail, with_element};

/// How many ids are widened at a time.
pub const BLOCK: usize = 1024;

/// Evenly spaced ids.
#[derive(Clone, Copy)]
pub struct Ids {
    count: usize,
    stride: usize,
    size: usize,
    widen: fn(&[u8], usize, &mut [i64]),
}

impl Ids {
    pub fn new(dtype: DType, count: usize, stride: usize) -> Result<Self> {
        let widen = with_element!(dtype, T in integers => widen::<T> as _, else bail!(InvalidModel, "ids must be integers, not {dtype}"));
        Ok(Self { count, stride, size: dtype.size(), widen })
    }

    /// Looks all of them up. `bytes` starts at the first.
    pub fn remap(self, isa: Isa, lookup: &Lookup, bytes: &[u8], values: &mut [i64]) {
        self.remap_from(0, isa, lookup, bytes, &mut values[..self.count]);
    }

    /// Looks up as many as fill `values`, from the one numbered `first`.
    pub fn remap_from(
        self,
        first: usize,
        isa: Isa,
        lookup: &Lookup,
        bytes: &[u8],
        values: &mut [i64],
    ) {
        let from = |id: usize| &bytes[id * self.stride * self.size..];
        match values.len() {
            0 => {}
            len if (self.size, self.stride) == (8, 1) => {
                lookup.run(isa, &bytemuck::cast_slice(from(first))[..len], values);
            }
            _ => {
                let mut keys = [0; BLOCK];
                for (number, values) in values.chunks_mut(BLOCK).enumerate() {
                    let keys = &mut keys[..values.len()];
                    (self.widen)(from(first + number * BLOCK), self.stride, keys);
                    lookup.run(isa, keys, values);
                }
            }
        }
    }
}

fn widen<T: Pod + Into<i128>>(bytes: &[u8], stride: usize, keys: &mut [i64]) {
    let ids = bytemuck::cast_slice::<_, T>(bytes);
    if stride == 1 {
        keys.iter_mut().zip(ids).for_each(|(key, &id)| *key = id.into() as i64);
    } else {
        keys.iter_mut().enumerate().for_each(|(i, key)| *key = ids[i * stride].into() as i64);
    }
}
