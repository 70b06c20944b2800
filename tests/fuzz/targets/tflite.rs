//! Fuzzes the TFLite reader, the compiler and the executor.

#![no_main]

mod exercise;

use fastrand::Rng;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

fuzz_target!(|bytes: &[u8]| exercise::exercise(bytes));

// Moving any byte breaks the offsets around it, so most changes only replace a number where it lies.
fuzz_mutator!(|bytes: &mut [u8], len: usize, room: usize, seed: u32| {
    let mut random = Rng::with_seed(seed.into());
    if len < 16 || random.u8(..8) == 0 {
        return fuzzer_mutate(bytes, len, room);
    }
    let (words, _) = bytes[8..len].as_chunks_mut::<4>();
    for _ in 0..random.usize(1..4) {
        // Sizes, indices and options are small, and weights and names aren't.
        let tries = std::iter::repeat_with(|| random.usize(..words.len())).take(8);
        let at = tries.min_by_key(|&at| i32::from_le_bytes(words[at]).unsigned_abs() > 255);
        let word = &mut words[at.unwrap_or(0)];
        match random.u8(..4) {
            0 => word[random.usize(..4)] = random.u8(..12),
            _ => *word = integer(&mut random).to_le_bytes(),
        }
    }
    len
});

fn integer(random: &mut Rng) -> i32 {
    let edges = [i32::MAX, i32::MIN, 1 << 30, 1 << 20, 4096, 129, f32::NAN.to_bits() as i32];
    match random.u8(..8) {
        0 => edges[random.usize(..edges.len())],
        1 | 2 => random.i32(..).rem_euclid(210),
        _ => random.i32(-2..9),
    }
}
