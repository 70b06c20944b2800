//! Fused multiply-add on 128-bit vectors that have no instruction for it: SSE2 and plain WebAssembly.
//!
//! The product of two `f32`s is exact in `f64`, so only its sum with a third is rounded twice: to
//! `f64`, and then to `f32`. That goes wrong only if the first rounding gives a tie between two
//! `f32`s. So the quick code here looks for ties, and leaves those to more careful code.

#![allow(unsafe_code)]

use fearless_simd::{f32x4, f64x2, i16x8, i32x4, mask32x4, mask64x2, prelude::*, u32x4, u64x2};

use crate::simd::{Hardware, Lanes};

// The vectors that every CPU of the target has.
cfg_select! {
    all(target_arch = "x86_64", target_feature = "sse2") => {
        type Vectors = fearless_simd::Sse2;
        // SAFETY: the whole build assumes SSE2.
        const VECTORS: Vectors = unsafe { Vectors::assume_supported() };
    }
    target_feature = "simd128" => {
        type Vectors = fearless_simd::WasmSimd128;
        const VECTORS: Vectors = Vectors::assume_supported();
    }
    _ => {
        type Vectors = fearless_simd::Fallback;
        const VECTORS: Vectors = Vectors::new();
    }
}

/// Sixteen lanes, as they lie in registers.
type Quads = [[f32; 4]; 4];

/// Four lanes in `f64`.
type WideQuad = [f64x2<Vectors>; 2];

/// The bits of an `f64` that an `f32` lacks.
const EXTRA_BITS: u32 = f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS;

/// Half of the last place of a normal `f32`, in last places of an `f64`.
const HALF_PLACE: u64 = 1 << (EXTRA_BITS - 1);

/// `a * b + c`, rounded once.
#[inline(always)]
pub fn fma<S: Hardware>(a: Lanes<S>, b: Lanes<S>, c: Lanes<S>) -> Lanes<S> {
    lanes(a.simd, fma_of_quads(&quads(a), &quads(b), &quads(c)))
}

// It is too long to repeat at every use.
#[inline(never)]
fn fma_of_quads(a: &Quads, b: &Quads, c: &Quads) -> Quads {
    let mut is_doubtful = mask32x4::splat(VECTORS, false);
    let mut results = [[0.0; 4]; 4];
    for (i, result) in results.iter_mut().enumerate() {
        let (a, b, c) = (widen(&a[i]), widen(&b[i]), widen(&c[i]));
        let sums = [a[0] * b[0] + c[0], a[1] * b[1] + c[1]];
        is_doubtful |= is_tie(sums) | is_subnormal(sums);
        *result = narrow(sums);
    }
    if is_doubtful.any_true() { fma_of_doubtful_quads(a, b, c) } else { results }
}

#[inline(never)]
fn fma_of_doubtful_quads(a: &Quads, b: &Quads, c: &Quads) -> Quads {
    fma_if_exact(inlined!(|i: usize| [widen(&a[i]), widen(&b[i]), widen(&c[i])]))
        .unwrap_or_else(|| fma_slowly(a, b, c))
}

/// Ties are common where a factor has few bits, but those sums are exact, and so are rounded only once.
#[inline(always)]
fn fma_if_exact(operands: impl Fn(usize) -> [WideQuad; 3]) -> Option<Quads> {
    let mut is_exact = mask64x2::splat(VECTORS, true);
    let mut results = [[0.0; 4]; 4];
    for (i, result) in results.iter_mut().enumerate() {
        let [a, b, c] = operands(i);
        let mut sum = inlined!(|half: usize| {
            let (product, term) = (a[half] * b[half], c[half]);
            let sum = product + term;
            // Subtracting the larger of the two is exact, so it shows any error.
            is_exact &= (sum - product).simd_eq(term) & (sum - term).simd_eq(product);
            sum
        });
        *result = narrow([sum(0), sum(1)]);
    }
    is_exact.all_true().then_some(results)
}

#[cold]
#[inline(never)]
fn fma_slowly(a: &Quads, b: &Quads, c: &Quads) -> Quads {
    std::array::from_fn(|i| {
        let [a, b, c] = [a, b, c].map(|x| f32x4::load_array_ref(VECTORS, &x[i]));
        a.mul_add_precise(b, c).to_array()
    })
}

/// Some lines of a GEMM's panel, widened once for all the rows that use them.
pub struct Lines {
    wide: [[WideQuad; 4]; Self::CAPACITY],
    are_moderate: bool,
}

impl Lines {
    /// The most lines that it holds.
    pub const CAPACITY: usize = 128;

    pub fn new() -> Self {
        Self { wide: [[widen(&[0.0; 4]); 4]; Self::CAPACITY], are_moderate: true }
    }

    /// Replaces its first lines. The rest mustn't be used.
    #[inline(always)]
    pub fn set<S: Hardware>(&mut self, lines: impl Iterator<Item = Lanes<S>>) {
        self.are_moderate = true;
        for (wide, line) in self.wide.iter_mut().zip(lines) {
            self.are_moderate &= is_moderate(line.as_slice());
            *wide = widen_all(&quads(line));
        }
    }

    /// Adds each factor times its line to `start`, in order and with the bits of [`fma`]. Only the
    /// first `width` lanes are sure to be computed.
    #[inline(always)]
    pub fn accumulate<S: Hardware>(
        &self,
        start: Lanes<S>,
        factors: &[f32],
        width: usize,
    ) -> Lanes<S> {
        let (sums, lines) = (quads(start), &self.wide[..factors.len()]);
        let is_quick = self.are_moderate && is_moderate(factors) && is_moderate(start.as_slice());
        let sums = match width {
            _ if !is_quick => accumulate_any(&sums, factors, lines),
            ..=4 => accumulate_moderate::<1>(&sums, factors, lines),
            _ => accumulate_moderate::<4>(&sums, factors, lines),
        };
        lanes(start.simd, sums)
    }
}

/// Whether each number is zero, or between 2⁻⁵¹ and 2³¹ in magnitude.
///
/// A product of two such numbers is a multiple of the least `f32`, and their sums are far from
/// overflowing. So a sum rounds to 24 bits just as it rounds to an `f32`.
#[inline(always)]
fn is_moderate(numbers: &[f32]) -> bool {
    const LEAST: f32 = 1.0 / (1u64 << 51) as f32;
    const LARGEST: f32 = (1u64 << 31) as f32;
    let check = inlined!(|quad: &[f32; 4]| {
        let magnitude = f32x4::load_array_ref(VECTORS, quad).abs();
        magnitude.simd_le(LARGEST) & (magnitude.simd_ge(LEAST) | magnitude.simd_eq(0.0))
    });
    let (quads, rest) = numbers.as_chunks();
    let last = check(&std::array::from_fn(|i| rest.get(i).copied().unwrap_or(0.0)));
    quads.iter().fold(last, |all, quad| all & check(quad)).all_true()
}

/// Whether a number has at most 8 significant bits, and isn't zero.
#[inline(always)]
fn is_short(number: f32) -> bool {
    // It is one comparison, since a branch on zeros would be mispredicted after each ReLU.
    (1..1 << 15).contains(&(number.to_bits() << 1).rotate_right(17))
}

#[inline(never)]
fn accumulate_any(start: &Quads, factors: &[f32], lines: &[[WideQuad; 4]]) -> Quads {
    let add = |sums, (&factor, line)| fma_of_quads(&[[factor; 4]; 4], &narrow_all(line), &sums);
    factors.iter().zip(lines).fold(*start, add)
}

/// Keeps the sums in `f64` and rounds them in place, which saves all the conversions. It looks for
/// ties once in several steps, and does those steps again if there may have been one.
#[inline(never)]
fn accumulate_moderate<const QUADS: usize>(
    start: &Quads,
    mut factors: &[f32],
    mut lines: &[[WideQuad; 4]],
) -> Quads {
    const STEPS: usize = 16;
    // The sums before the current steps. There are too few registers for them, so they stay in memory.
    let mut before = widen_all(start);
    let before = std::hint::black_box(&mut before);
    while let Some(&first) = factors.first() {
        let mut done = 0;
        // A factor of few bits nearly always gives a tie, and finding that out takes longer.
        if is_short(first) {
            add_short(before, first, &lines[0]);
            done = 1;
        } else {
            let (mut sums, mut ties) = (*before, Ties::new());
            for (&factor, line) in factors.iter().zip(lines).take(STEPS) {
                if is_short(factor) {
                    break;
                }
                let factor = f64x2::splat(VECTORS, f64::from(factor));
                for (sums, [low, high]) in sums[..QUADS].iter_mut().zip(line) {
                    let unrounded = [*low * factor + sums[0], *high * factor + sums[1]];
                    ties.look_at(unrounded);
                    *sums = [round_to_24_bits(unrounded[0]), round_to_24_bits(unrounded[1])];
                }
                done += 1;
            }
            if ties.are_possible() {
                *before = widen_all(&accumulate_any(&narrow_all(before), &factors[..done], lines));
            } else {
                before[..QUADS].copy_from_slice(&sums[..QUADS]);
            }
        }
        (factors, lines) = (&factors[done..], &lines[done..]);
    }
    narrow_all(before)
}

#[inline(never)]
fn add_short(sums: &mut [WideQuad; 4], factor: f32, line: &[WideQuad; 4]) {
    let wide = widen(&[factor; 4]);
    let slowly = || fma_slowly(&[[factor; 4]; 4], &narrow_all(line), &narrow_all(sums));
    *sums = widen_all(
        &fma_if_exact(inlined!(|i: usize| [wide, line[i], sums[i]])).unwrap_or_else(slowly),
    );
}

/// Watches many sums for ties, in fewer instructions than [`is_tie`] takes.
///
/// The first 16 extra bits of a tie are those of `i16::MIN`, so it is enough to keep a minimum. One
/// other sum in 65,536 has them too.
struct Ties(i16x8<Vectors>);

impl Ties {
    #[inline(always)]
    fn new() -> Self {
        Self(i16x8::splat(VECTORS, 0))
    }

    #[inline(always)]
    fn look_at(&mut self, sums: WideQuad) {
        self.0 = self.0.min((last_bits(sums) << (u32::BITS - EXTRA_BITS)).bitcast::<i16x8<_>>());
    }

    #[inline(always)]
    fn are_possible(&self) -> bool {
        (self.0.bitcast::<i32x4<Vectors>>() >> i16::BITS).simd_eq(i32::from(i16::MIN)).any_true()
    }
}

#[inline(always)]
fn quads<S: Hardware>(lanes: Lanes<S>) -> Quads {
    bytemuck::cast(lanes.to_array())
}

#[inline(always)]
fn lanes<S: Hardware>(simd: S, quads: Quads) -> Lanes<S> {
    Lanes::load_array(simd, bytemuck::cast(quads))
}

#[inline(always)]
fn widen(quad: &[f32; 4]) -> WideQuad {
    // Taken two at a time, they are widened straight from memory with no shuffle.
    let pair = |at: usize| f64x2::load_array(VECTORS, [quad[at].into(), quad[at + 1].into()]);
    [pair(0), pair(2)]
}

#[inline(always)]
fn narrow([low, high]: WideQuad) -> [f32; 4] {
    low.narrow(high).to_array()
}

#[inline(always)]
fn widen_all([a, b, c, d]: &Quads) -> [WideQuad; 4] {
    [widen(a), widen(b), widen(c), widen(d)]
}

#[inline(always)]
fn narrow_all(&[a, b, c, d]: &[WideQuad; 4]) -> Quads {
    [narrow(a), narrow(b), narrow(c), narrow(d)]
}

/// Rounds to the nearest number of 24 bits, and ties away from zero.
#[inline(always)]
fn round_to_24_bits(x: f64x2<Vectors>) -> f64x2<Vectors> {
    ((x.bitcast::<u64x2<Vectors>>() + HALF_PLACE) & (u64::MAX << EXTRA_BITS)).bitcast()
}

/// The low 32 bits of each lane.
#[inline(always)]
fn last_bits([low, high]: WideQuad) -> u32x4<Vectors> {
    low.bitcast::<u32x4<Vectors>>().unzip_low(high.bitcast::<u32x4<Vectors>>())
}

/// Which lanes lie halfway between two numbers of 24 bits.
#[inline(always)]
fn is_tie(sums: WideQuad) -> mask32x4<Vectors> {
    (last_bits(sums) & !(u32::MAX << EXTRA_BITS)).simd_eq(HALF_PLACE as u32)
}

/// Which lanes aren't zero, but are below the least normal `f32`, where ties have other bits.
#[inline(always)]
fn is_subnormal([low, high]: WideQuad) -> mask32x4<Vectors> {
    const LEAST_NORMAL: i32 = ((f32::MIN_POSITIVE as f64).to_bits() >> 32) as i32;
    let first_bits = low.bitcast::<i32x4<Vectors>>().unzip_high(high.bitcast::<i32x4<Vectors>>());
    // The sum takes zero to the largest integer, and wraps the rest around to the least.
    ((first_bits & i32::MAX) + i32::MAX).simd_lt(LEAST_NORMAL.wrapping_add(i32::MAX))
}
