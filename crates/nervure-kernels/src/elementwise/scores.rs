//! What attention does to its scores ahead of the softmax: scaling, and masks that are worked out
//! as they are needed, so that none takes memory for every pair of a query and a key.
//!
//! Every value is an `f32`. A condition is 1 or 0.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use nervure_tensor::{DType, dense_strides};

use crate::cast::{Converter, converter};
use crate::chain::{Chain, Node};
use crate::simd::Isa;
use crate::walk::{Walk, advance};

/// The elements that each piece works on in turn.
const SEGMENT: usize = 512;

/// A comparison, which is false for a NaN unless it is `Unequal`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Test {
    Equal,
    Unequal,
    Less,
    LessOrEqual,
}

/// What a formula reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// The result of an earlier piece.
    Piece(usize),
    /// An `f32` input.
    Input(usize),
}

/// One value of an expression. Unless it says otherwise, its numbers are those of earlier pieces.
#[derive(Clone, Debug, PartialEq)]
pub enum Piece<F> {
    /// The products of the queries and the keys. It is the first piece, and no other.
    Products,
    /// A number.
    Constant(f32),
    /// An input of any primitive type, converted.
    Load(usize),
    /// A formula, and its inputs.
    Formula(F, Vec<Operand>),
    /// A comparison.
    Compare(Test, [usize; 2]),
    /// A comparison of two `i64` inputs, such as positions.
    CompareIntegers(Test, [usize; 2]),
    /// The second where the first isn't zero, and the third elsewhere.
    Select([usize; 3]),
}

/// An input's shape and strides. Every input has an element for each score, in the scores' order.
pub trait Strided {
    /// The size of each axis.
    fn shape(&self) -> &[usize];
    /// The stride of each axis.
    fn strides(&self) -> &[isize];
}

/// An expression whose last piece gives the scores, laid out for one shape at a time.
pub struct Scoring {
    pieces: Vec<Piece<Chain>>,
    types: Vec<DType>,
    /// For each piece that reads inputs itself, the walk over them.
    walks: Vec<Option<Walk<2>>>,
}

impl Scoring {
    /// Compiles pieces, for inputs of these types. Call [`Self::resize`] before running it.
    pub fn new(pieces: &[Piece<Vec<Node>>], types: &[DType]) -> Self {
        let compile = |piece: &Piece<Vec<Node>>| {
            piece.with_formula(|nodes, operands| {
                let is_local = |&position: &usize| matches!(operands[position], Operand::Piece(_));
                let local = (0..operands.len()).filter(is_local);
                (local.fold(Chain::new(nodes), Chain::with_local_input), operands.to_vec())
            })
        };
        let pieces = Vec::from_iter(pieces.iter().map(compile));
        Self { walks: vec![None; pieces.len()], pieces, types: types.to_vec() }
    }

    /// Plans `count` scores, and returns the most scratch space that so many need.
    pub fn resize<G: Strided>(&mut self, count: usize, input: impl Fn(usize) -> G) -> usize {
        let mut chain_scratch = 0;
        for (piece, walk) in self.pieces.iter_mut().zip(&mut self.walks) {
            match piece {
                &mut (Piece::Load(a @ b) | Piece::CompareIntegers(_, [a, b])) => {
                    let (a, b) = (input(a), input(b));
                    *walk = Some(Walk::new(a.shape(), [a.strides(), b.strides()]));
                }
                Piece::Formula(chain, operands) => {
                    let strided = |operand: &Operand| match *operand {
                        Operand::Input(position) => Some(input(position)),
                        Operand::Piece(_) => None,
                    };
                    let (first, flat) = (operands.iter().find_map(strided), [count]);
                    let shape = first.as_ref().map_or(&flat[..], G::shape);
                    let strides = operands.iter().map(|operand| match strided(operand) {
                        Some(input) => input.strides().into(),
                        None => dense_strides(shape),
                    });
                    chain.resize(shape, strides);
                    chain_scratch = chain.max_scratch_len().max(chain_scratch);
                }
                _ => {}
            }
        }
        self.registers() * SEGMENT + chain_scratch
    }

    /// The first piece and the last need no register.
    fn registers(&self) -> usize {
        self.pieces.len().saturating_sub(2)
    }

    /// Turns the products from the one numbered `first` on into scores. `input` gives an input's span.
    pub fn run<'a>(
        &self,
        isa: Isa,
        input: &dyn Fn(usize) -> &'a [u8],
        first: usize,
        products: &[f32],
        scores: &mut [f32],
        scratch: &mut [f32],
    ) {
        if self.pieces.len() == 1 {
            return scores.copy_from_slice(products);
        }
        let (registers, scratch) = scratch.split_at_mut(self.registers() * SEGMENT);
        let step = if registers.is_empty() { scores.len().max(1) } else { SEGMENT };
        let segments = products.chunks(step).zip(scores.chunks_mut(step));
        for (first, (products, scores)) in (first..).step_by(step).zip(segments) {
            for (number, piece) in self.pieces.iter().enumerate().skip(1) {
                let (earlier, later) = registers.split_at_mut((number - 1) * SEGMENT);
                let target = later.get_mut(..products.len()).unwrap_or(&mut *scores);
                let value = |piece: usize| match piece {
                    0 => products,
                    _ => &earlier[(piece - 1) * SEGMENT..][..products.len()],
                };
                let walk = || self.walks[number].as_ref().expect("it has been resized");
                match *piece {
                    Piece::Products => unreachable!("it is only the first"),
                    Piece::Constant(value) => dispatch!(isa, _simd => target.fill(value)),
                    Piece::Load(position) => {
                        load(walk(), first, self.types[position], input(position), target);
                    }
                    Piece::Formula(ref chain, ref operands) => {
                        let operand = |position: usize| match operands[position] {
                            Operand::Piece(piece) => value(piece),
                            Operand::Input(position) => cast_slice(input(position)),
                        };
                        chain.run(isa, operand, first, target, scratch);
                    }
                    Piece::Compare(test, operands) => {
                        compare(isa, test, operands.map(value), target)
                    }
                    Piece::CompareIntegers(test, inputs) => {
                        let inputs = inputs.map(|position| cast_slice(input(position)));
                        compare_integers(isa, test, walk(), first, inputs, target);
                    }
                    Piece::Select(operands) => select(isa, operands.map(value), target),
                }
            }
        }
    }
}

impl<F> Piece<F> {
    /// This piece, with any formula and its operands in another form.
    pub fn with_formula<G>(
        &self,
        change: impl FnOnce(&F, &[Operand]) -> (G, Vec<Operand>),
    ) -> Piece<G> {
        match *self {
            Self::Products => Piece::Products,
            Self::Constant(value) => Piece::Constant(value),
            Self::Load(input) => Piece::Load(input),
            Self::Formula(ref formula, ref operands) => {
                let (formula, operands) = change(formula, operands);
                Piece::Formula(formula, operands)
            }
            Self::Compare(test, operands) => Piece::Compare(test, operands),
            Self::CompareIntegers(test, inputs) => Piece::CompareIntegers(test, inputs),
            Self::Select(operands) => Piece::Select(operands),
        }
    }
}

/// The runs that hold `len` elements from `first` on: where each starts, and which of those it holds.
#[inline(always)]
fn runs(
    walk: &Walk<2>,
    first: usize,
    len: usize,
) -> impl Iterator<Item = ([usize; 2], Range<usize>)> {
    let (mut skipped, mut done) = (first % walk.run_len(), 0);
    walk.runs_from(first / walk.run_len()).map_while(move |starts| {
        let part = done..len.min(done + walk.run_len() - skipped);
        let starts = advance(starts, walk.run_strides(), skipped as isize);
        (skipped, done) = (0, part.end);
        (!part.is_empty()).then_some((starts, part))
    })
}

fn load(walk: &Walk<2>, first: usize, dtype: DType, source: &[u8], target: &mut [f32]) {
    let convert: Converter = converter(dtype, DType::F32).expect("its type is primitive");
    let read = |at: usize, target: &mut [f32]| {
        convert(
            &source[at * dtype.size()..][..target.len() * dtype.size()],
            cast_slice_mut(target),
        );
    };
    for ([start, _], part) in runs(walk, first, target.len()) {
        let target = &mut target[part];
        match walk.run_strides() {
            [0, _] => {
                read(start, &mut target[..1]);
                target.fill(target[0]);
            }
            [1, _] => read(start, target),
            [stride, _] => {
                for (i, element) in target.chunks_mut(1).enumerate() {
                    read(start.wrapping_add_signed(i as isize * stride), element);
                }
            }
        }
    }
}

impl Test {
    /// It has no branch, so that a loop of it is vectorised.
    #[inline(always)]
    fn of<T: PartialOrd>(self, a: T, b: T) -> f32 {
        let (less, equal) = (a < b, a == b);
        let holds = (less & matches!(self, Self::Less | Self::LessOrEqual))
            | (equal & matches!(self, Self::Equal | Self::LessOrEqual))
            | (!equal & (self == Self::Unequal));
        if holds { 1.0 } else { 0.0 }
    }
}

fn compare(isa: Isa, test: Test, [a, b]: [&[f32]; 2], target: &mut [f32]) {
    dispatch!(isa, _simd => {
        let test = { test };
        for (result, (&a, &b)) in target.iter_mut().zip(a.iter().zip(b)) {
            *result = test.of(a, b);
        }
    });
}

fn compare_integers(
    isa: Isa,
    test: Test,
    walk: &Walk<2>,
    first: usize,
    [a, b]: [&[i64]; 2],
    target: &mut [f32],
) {
    for (starts @ [i, j], part) in runs(walk, first, target.len()) {
        let (results, x, y) = (target[part].iter_mut(), a[i], b[j]);
        dispatch!(isa, _simd => {
            let (test, x, y) = (test, x, y);
            match walk.run_strides() {
                [1, 0] => results.zip(&a[i..]).for_each(|(result, &x)| *result = test.of(x, y)),
                [0, 1] => results.zip(&b[j..]).for_each(|(result, &y)| *result = test.of(x, y)),
                strides => {
                    for (step, result) in results.enumerate() {
                        let [i, j] = advance(starts, strides, step as isize);
                        *result = test.of(a[i], b[j]);
                    }
                }
            }
        });
    }
}

fn select(isa: Isa, [conditions, a, b]: [&[f32]; 3], target: &mut [f32]) {
    dispatch!(isa, _simd => {
        for ((result, &condition), (&a, &b)) in target.iter_mut().zip(conditions).zip(a.iter().zip(b)) {
            *result = std::hint::select_unpredictable(condition != 0.0, a, b);
        }
    });
}
