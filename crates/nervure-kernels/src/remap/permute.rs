//! A table that lives in vector registers.

use fearless_simd::{prelude::*, u8x64};

use crate::simd::Isa;

/// The range of keys that the table covers, and also the number of keys that one permute looks up.
const WIDTH: usize = 64;

/// Each value is kept as its 16-bit distance from the default, so a key out of range gives zero.
pub struct Permute {
    first: i64,
    default: i64,
    low_bytes: [u8; WIDTH],
    high_bytes: [u8; WIDTH],
}

impl Permute {
    /// The table, if the keys and the values are close enough together.
    pub fn new(pairs: &[(i64, i64)], first: i64, default: i64) -> Option<Self> {
        let mut table = Self { first, default, low_bytes: [0; WIDTH], high_bytes: [0; WIDTH] };
        for &(key, value) in pairs {
            let place = usize::try_from(key.abs_diff(first)).ok().filter(|&place| place < WIDTH)?;
            let distance = i16::try_from(value.wrapping_sub(default)).ok()?;
            [table.low_bytes[place], table.high_bytes[place]] = distance.to_le_bytes();
        }
        Some(table)
    }

    pub fn run(&self, isa: Isa, keys: &[i64], values: &mut [i64]) {
        let Self { first, default, .. } = *self;
        let place = move |key: i64| key.wrapping_sub(first).cast_unsigned().min(WIDTH as u64) as u8;
        let value =
            move |low: u8, high: u8| default.wrapping_add(i16::from_le_bytes([low, high]).into());
        let ((whole_keys, last_keys), (whole_values, last_values)) =
            (keys.as_chunks::<WIDTH>(), values.as_chunks_mut::<WIDTH>());
        dispatch!(isa, simd => {
            let planes = [&self.low_bytes, &self.high_bytes].map(|bytes| u8x64::load_array_ref(simd, bytes));
            for (keys, values) in whole_keys.iter().zip(whole_values) {
                let mut places = [0; WIDTH];
                for (slot, &key) in places.iter_mut().zip(keys) {
                    *slot = place(key);
                }
                let places = u8x64::load_array(simd, places);
                let low = planes[0].swizzle_dyn_precise(places).to_array();
                let high = planes[1].swizzle_dyn_precise(places).to_array();
                for (lane, result) in values.iter_mut().enumerate() {
                    *result = value(low[lane], high[lane]);
                }
            }
        });
        for (&key, result) in last_keys.iter().zip(last_values) {
            let byte =
                |bytes: &[u8; WIDTH]| bytes.get(usize::from(place(key))).copied().unwrap_or(0);
            *result = value(byte(&self.low_bytes), byte(&self.high_bytes));
        }
    }
}
