//! Small integers packed into a stream of bits, least significant first.

use std::ops::{BitOrAssign, Shl};

use crate::reduce::Axis;

/// Treats each group of values as the digits of one number, and stores those numbers end to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BitPacker {
    radix: u64,
    group: usize,
    /// The bits of one number.
    width: usize,
}

impl BitPacker {
    /// A packer, unless the radix is outside 2 to 256 or a group's number wouldn't fit an `i64`.
    pub fn new(radix: i64, group: i64) -> Option<Self> {
        ((2..=256).contains(&radix) && group > 0).then_some(())?;
        let largest = radix.checked_pow(group.try_into().ok()?)? - 1;
        Some(Self {
            radix: radix as u64,
            group: group as usize,
            width: largest.ilog2() as usize + 1,
        })
    }

    /// How many words of `word_bits` hold that many values.
    pub fn words(&self, values: usize, word_bits: usize) -> usize {
        values.div_ceil(self.group).saturating_mul(self.width).div_ceil(word_bits)
    }

    /// Packs the values along an axis. The error is the first value that isn't below the radix.
    pub fn pack<W>(&self, axis: Axis, values: &[u8], words: &mut [W]) -> Result<(), u8>
    where
        W: Copy + From<bool> + Shl<usize, Output = W> + BitOrAssign,
    {
        if let Some(&value) = values.iter().find(|&&value| u64::from(value) >= self.radix) {
            return Err(value);
        }
        words.fill(false.into());
        self.for_each_group::<W>(axis, values.len(), |digits, bits| {
            let digits = digits.rev().map(|at| u64::from(values[at]));
            let number = digits.fold(0, |number, digit| number * self.radix + digit);
            for (bit, (word, shift)) in bits.enumerate() {
                words[word] |= W::from(number >> bit & 1 == 1) << shift;
            }
        });
        Ok(())
    }

    /// Undoes [`Self::pack`]. The axis describes the unpacked values.
    pub fn unpack<W: Copy + Into<u64>>(&self, axis: Axis, words: &[W], values: &mut [u8]) {
        self.for_each_group::<W>(axis, values.len(), |digits, bits| {
            let bits = bits.map(|(word, shift)| words[word].into() >> shift & 1);
            let mut number = bits.enumerate().map(|(place, bit)| bit << place).sum::<u64>();
            for at in digits {
                (values[at], number) = ((number % self.radix) as u8, number / self.radix);
            }
        });
    }

    /// Visits each group: where its values are, and the word and the shift of each of its bits.
    fn for_each_group<W>(
        &self,
        Axis { len, inner }: Axis,
        values: usize,
        mut visit: impl FnMut(
            &mut dyn DoubleEndedIterator<Item = usize>,
            &mut dyn Iterator<Item = (usize, usize)>,
        ),
    ) {
        let word_bits = 8 * size_of::<W>();
        let words = self.words(len, word_bits);
        for line in 0..values.checked_div(len).unwrap_or(0) {
            let locate = |len: usize, at: usize| (line / inner * len + at) * inner + line % inner;
            for (number, first) in (0..len).step_by(self.group).enumerate() {
                let bits = number * self.width..(number + 1) * self.width;
                visit(
                    &mut (first..len.min(first + self.group)).map(|at| locate(len, at)),
                    &mut bits.map(|bit| (locate(words, bit / word_bits), bit % word_bits)),
                );
            }
        }
    }
}
