//! Arithmetic on pairs of quantised values, with the bits of dequantising, computing and quantising.

use bytemuck::cast_slice;
use fearless_simd::prelude::*;

use super::affine::{Quantisation, UNBOUNDED};
use crate::pointwise::Binary;
use crate::simd::{Convert, Hardware, Isa, LANES, Lanes, load, math};

/// Two vectors go through the kernel together, which hides the latency of its division.
const STEP: usize = 2 * LANES;

/// A function of two operands, whose result is clamped and quantised.
#[derive(Clone, Copy, Debug)]
pub struct Int8Binary {
    /// Any function but a power.
    pub function: Binary,
    /// How each operand is quantised. With `None`, it holds `f32`s.
    pub operands: [Option<Quantisation>; 2],
    /// The lower bound and the upper one, which are applied in that order.
    pub bounds: [f32; 2],
    /// How the result is quantised.
    pub result: Quantisation,
}

impl Int8Binary {
    /// Combines as many adjacent elements of each operand as the target holds.
    pub fn run(self, isa: Isa, operands: [&[u8]; 2], target: &mut [u8]) {
        if let Some(flip) = self.choice_of_bytes() {
            let pairs = target.iter_mut().zip(operands[0].iter().zip(operands[1]));
            return pairs.for_each(|(y, (a, b))| *y = (a ^ flip).max(b ^ flip) ^ flip);
        }
        let (whole, rest) = target.as_chunks_mut::<STEP>();
        self.run_steps(isa, operands, whole);
        if !rest.is_empty() {
            let (mut padded, mut results) = ([[0f32; STEP]; 2], [[0; STEP]]);
            for ((padded, bytes), quantisation) in
                padded.iter_mut().zip(operands).zip(self.operands)
            {
                let size = if quantisation.is_some() { 1 } else { size_of::<f32>() };
                let tail = &bytes[whole.len() * STEP * size..][..rest.len() * size];
                bytemuck::bytes_of_mut(padded)[..tail.len()].copy_from_slice(tail);
            }
            self.run_steps(isa, padded.each_ref().map(bytemuck::bytes_of), &mut results);
            rest.copy_from_slice(&results[0][..rest.len()]);
        }
    }

    /// Whether both operands are quantised, and nothing that is computed from them can overflow.
    fn is_moderate(self) -> bool {
        self.operands
            .iter()
            .all(|operand| operand.is_some_and(|it| (1e-15..1e15).contains(&it.scale)))
    }

    /// If the result is simply one of the two bytes, the mask that makes it the larger by XOR.
    /// TFLite quantises the operands and the result of a maximum or a minimum alike.
    fn choice_of_bytes(self) -> Option<u8> {
        let is_alike = self.operands == [Some(self.result); 2] && self.bounds == UNBOUNDED;
        match self.function {
            _ if !is_alike || !self.is_moderate() => None,
            Binary::Max => Some(self.result.sign_flip()),
            Binary::Min => Some(!self.result.sign_flip()),
            _ => None,
        }
    }

    #[inline(never)]
    fn run_steps(self, isa: Isa, operands: [&[u8]; 2], target: &mut [[u8; STEP]]) {
        let [a, b] = [0, 1].map(|side| match self.operands[side] {
            Some(quantisation) => Operand::Quantised(quantisation, operands[side].as_chunks().0),
            None => Operand::Real(cast_slice(operands[side]).as_chunks().0),
        });
        let may_be_nan = self.function == Binary::Div || !self.is_moderate();
        let quantiser = self.result.quantiser(self.bounds, may_be_nan);
        dispatch!(isa, simd => {
            // Copies can stay in registers, whatever the loop stores.
            let (a, b, quantiser, function) = (a, b, quantiser, self.function);
            for (step, target) in target.iter_mut().enumerate() {
                let ([a0, a1], [b0, b1]) = (a.load(simd, step), b.load(simd, step));
                macro_rules! both {
                    (|$a:ident, $b:ident| $body:expr) => {
                        [{ let ($a, $b) = (a0, b0); $body }, { let ($a, $b) = (a1, b1); $body }]
                    };
                }
                let results = match function {
                    Binary::Add => both!(|a, b| a + b),
                    Binary::Sub => both!(|a, b| a - b),
                    Binary::Mul => both!(|a, b| a * b),
                    Binary::Div => both!(|a, b| a / b),
                    Binary::Min => both!(|a, b| math::min(a, b)),
                    Binary::Max => both!(|a, b| math::max(a, b)),
                    Binary::PRelu => both!(|a, b| a.simd_lt(0.0).select(a * b, a)),
                    Binary::Pow => unreachable!("a power has no int8 kernel"),
                };
                let [first, second] = quantiser.quantise(results);
                Convert::store_bytes(first, &mut target[..LANES]);
                Convert::store_bytes(second, &mut target[LANES..]);
            }
        });
    }
}

#[derive(Clone, Copy)]
enum Operand<'a> {
    Quantised(Quantisation, &'a [[u8; STEP]]),
    Real(&'a [[f32; STEP]]),
}

impl Operand<'_> {
    #[inline(always)]
    fn load<S: Hardware>(self, simd: S, step: usize) -> [Lanes<S>; 2] {
        match self {
            Self::Quantised(quantisation, steps) => [
                quantisation.centred(simd, &steps[step]) * quantisation.scale,
                quantisation.centred(simd, &steps[step][LANES..]) * quantisation.scale,
            ],
            Self::Real(steps) => [load(simd, &steps[step]), load(simd, &steps[step][LANES..])],
        }
    }
}
