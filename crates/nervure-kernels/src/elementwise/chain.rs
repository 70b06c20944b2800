//! Element-wise `f32` expressions, evaluated in one pass.
//!
//! A chain works on a block at a time, small enough for its intermediate values to stay in the L1
//! cache. Each instruction is a tight loop over the block, so choosing it costs next to nothing.

#![allow(unsafe_code)]

mod ramp;

use fearless_simd::prelude::*;

use self::ramp::{Form, Ramp};
use crate::elementwise::sweep::{Sweep, Track};
use crate::pointwise::{Binary, Unary};
use crate::simd::isa::{Isa, dispatch};
use crate::simd::lanes::{Hardware, LANES, load, splat, store};
use crate::walk::Walk;

/// The most elements in a block.
const BLOCK: usize = 1024;

/// One value of an expression. Operands are the positions of earlier nodes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Node<C = f32> {
    /// The input at this position.
    Input(usize),
    Constant(C),
    Unary(Unary, usize),
    Binary(Binary, usize, usize),
}

impl<C> Node<C> {
    /// The nodes that this one reads.
    pub fn operands(self) -> impl Iterator<Item = usize> {
        match self {
            Self::Input(_) | Self::Constant(_) => [None, None],
            Self::Unary(_, x) => [Some(x), None],
            Self::Binary(_, a, b) => [Some(a), Some(b)],
        }
        .into_iter()
        .flatten()
    }
}

/// Where a node's value is during a block.
#[derive(Clone, Copy, Debug)]
enum Place {
    /// Read in place from a dense input.
    Input(usize),
    Constant([f32; LANES]),
    /// At this offset in the scratch space.
    Register(usize),
    Output,
}

#[derive(Clone, Debug)]
enum Instruction {
    /// Brings a block of a strided or repeated input into a register.
    Load {
        input: usize,
        walk: Walk<1>,
        register: usize,
        /// Every block is the same, so the first is kept.
        once: bool,
    },
    Unary(Unary, Place, Place),
    Binary(Binary, Place, Place, Place),
    Ramp(Ramp, Place, Place, Place),
}

/// An expression, laid out for one shape at a time.
#[derive(Clone, Debug)]
pub struct Chain {
    instructions: Vec<Instruction>,
    elements: usize,
    block: usize,
    scratch_len: usize,
    local_input: Option<usize>,
    layout: Box<Layout>,
}

/// What a chain is laid out from, and room to do that in.
#[derive(Clone, Debug)]
struct Layout {
    nodes: Vec<Node>,
    forms: Vec<Form>,
    /// For each input, its walk and after how many elements it repeats.
    inputs: Vec<(Walk<1>, usize)>,
    last_reader: Vec<usize>,
    places: Vec<Place>,
    free: Vec<usize>,
}

impl Chain {
    /// Compiles `nodes`, the last of which is the result and must be a function. It has no elements
    /// until it is resized.
    pub fn new(nodes: &[Node]) -> Self {
        assert!(matches!(nodes.last(), Some(Node::Unary(..) | Node::Binary(..))));
        let layout = Layout {
            nodes: nodes.into(),
            forms: Form::of(nodes),
            inputs: Vec::new(),
            last_reader: vec![0; nodes.len()],
            places: Vec::with_capacity(nodes.len()),
            free: Vec::with_capacity(nodes.len()),
        };
        let instructions = Vec::with_capacity(
            nodes.iter().filter(|node| !matches!(node, Node::Constant(_))).count(),
        );
        Self {
            instructions,
            elements: 0,
            block: BLOCK,
            scratch_len: 0,
            local_input: None,
            layout: layout.into(),
        }
    }

    /// Lays it out for a shape, over which each input has some strides. Only the first call allocates.
    pub fn resize(
        &mut self,
        shape: &[usize],
        strides: impl IntoIterator<Item = impl AsRef<[isize]>>,
    ) {
        let Layout { nodes, forms, inputs, last_reader, places, free } = &mut *self.layout;
        let elements = shape.iter().product::<usize>();
        inputs.clear();
        inputs.extend(strides.into_iter().map(|strides| {
            (Walk::new(shape, [strides.as_ref()]), period(shape, strides.as_ref()))
        }));
        // An input that repeats along the leading axes is the same in all blocks of whole periods.
        let longest = inputs
            .iter()
            .map(|&(_, period)| period)
            .filter(|period| (1..=BLOCK).contains(period))
            .max();
        let block = block_len(longest.filter(|_| elements > BLOCK).unwrap_or(1));
        // A load may write a whole vector from a block's last element.
        let register_len = elements.min(block).next_multiple_of(LANES) + LANES;
        last_reader.fill(0);
        for (position, form) in forms.iter().enumerate() {
            form.operands().for_each(|operand| last_reader[operand] = position);
        }

        (self.elements, self.block, self.scratch_len) = (elements, block, 0);
        self.instructions.clear();
        places.clear();
        free.clear();
        for (position, &form) in forms.iter().enumerate() {
            for operand in form.operands() {
                if let Place::Register(register) = places[operand]
                    && last_reader[operand] == position
                    && !free.contains(&register)
                {
                    free.push(register);
                }
            }
            let mut register = |reuses: bool| {
                free.pop_if(|_| reuses).unwrap_or_else(|| {
                    self.scratch_len += register_len;
                    self.scratch_len - register_len
                })
            };
            let mut target = || {
                if position + 1 == nodes.len() {
                    Place::Output
                } else {
                    Place::Register(register(true))
                }
            };
            let (place, instruction) = match form {
                // Nothing reads it.
                Form::Absorbed => (Place::Output, None),
                Form::Ramp(ramp) => {
                    let (gate, target) = (
                        ramp.gate.map_or(Place::Constant([1.0; LANES]), |own| places[own]),
                        target(),
                    );
                    (target, Some(Instruction::Ramp(ramp, places[ramp.source], gate, target)))
                }
                Form::Plain(Node::Constant(value)) => (Place::Constant([value; LANES]), None),
                Form::Plain(Node::Input(input)) => match inputs[input].0.clone() {
                    walk if walk.is_one_run() && walk.run_strides() == [1] => {
                        (Place::Input(input), None)
                    }
                    walk => {
                        let once = elements > block && block.is_multiple_of(inputs[input].1);
                        if once {
                            // Nothing may write to its register, before or after.
                            last_reader[position] = usize::MAX;
                        }
                        let register = register(!once);
                        let load = Instruction::Load { input, walk, register, once };
                        (Place::Register(register), Some(load))
                    }
                },
                Form::Plain(Node::Unary(op, x)) => {
                    let target = target();
                    (target, Some(Instruction::Unary(op, places[x], target)))
                }
                Form::Plain(Node::Binary(op, a, b)) => {
                    let squares = op == Binary::Pow && nodes[b] == Node::Constant(2.0);
                    let (op, b) = if squares { (Binary::Mul, a) } else { (op, b) };
                    let target = target();
                    (target, Some(Instruction::Binary(op, places[a], places[b], target)))
                }
            };
            places.push(place);
            self.instructions.extend(instruction);
        }
    }

    /// Has a dense input start where each run's output does, rather than at the first element.
    #[must_use]
    pub fn with_local_input(self, position: usize) -> Self {
        Self { local_input: Some(position), ..self }
    }

    /// The elements of scratch space that [`Self::run`] needs.
    pub fn scratch_len(&self) -> usize {
        self.scratch_len
    }

    /// The most scratch space that it needs with no more elements than now, whatever the strides.
    pub fn max_scratch_len(&self) -> usize {
        let registers = self
            .layout
            .forms
            .iter()
            .filter(|form| !matches!(form, Form::Absorbed | Form::Plain(Node::Constant(_))));
        (registers.count() - 1) * (self.elements.min(BLOCK).next_multiple_of(LANES) + LANES)
    }

    /// Evaluates the expression for the elements from `first` on, as many as `output` holds.
    /// `input` gives the span of the input at a position.
    pub fn run<'a>(
        &self,
        isa: Isa,
        input: impl Fn(usize) -> &'a [f32],
        first: usize,
        output: &mut [f32],
        scratch: &mut [f32],
    ) {
        let end = first + output.len();
        assert!(end <= self.elements && scratch.len() >= self.scratch_len);
        let mut start = first;
        while start < end {
            let len = self.block.min(end - start);
            let output = &mut output[start - first..][..len];
            for instruction in &self.instructions {
                let (outputs, registers) = (output.as_mut_ptr(), scratch.as_mut_ptr());
                // Left to the compiler, this may become a call, which a small policy feels.
                let track = {
                    #[inline(always)]
                    |place: &Place| match place {
                        Place::Input(position) => {
                            let skipped =
                                if self.local_input == Some(*position) { first } else { 0 };
                            Track::exact(input(*position)[start - skipped..][..len].as_ptr(), len)
                        }
                        Place::Constant(lanes) => Track::repeated(lanes),
                        Place::Register(offset) => Track::padded(registers.wrapping_add(*offset)),
                        Place::Output => Track::exact(outputs, len),
                    }
                };
                // SAFETY: inputs and the output cover the block, and the scratch space holds every
                // register, padded to whole vectors. Only registers and the output are targets.
                let sweep = |tracks| unsafe { Sweep::new(tracks, len) };
                match instruction {
                    Instruction::Load { once: true, .. } if start > first => {}
                    Instruction::Load { input: position, walk, register, .. } => {
                        let (source, register) = (input(*position), &mut scratch[*register..]);
                        dispatch!(isa, simd => gather(simd, walk, source, start, len, register));
                    }
                    Instruction::Unary(op, x, target) => {
                        let x = track(x);
                        op.apply(isa, &sweep([x, x, track(target)]));
                    }
                    Instruction::Binary(op, a, b, target) => {
                        op.apply(isa, &sweep([track(a), track(b), track(target)]));
                    }
                    Instruction::Ramp(ramp, x, gate, target) => {
                        ramp.apply(isa, &sweep([track(x), track(gate), track(target)]));
                    }
                }
            }
            start += len;
        }
    }
}

/// After how many elements an input repeats, by way of leading axes that it is broadcast along.
fn period(shape: &[usize], strides: &[isize]) -> usize {
    let axes = shape.iter().zip(strides);
    axes.skip_while(|&(&size, &stride)| size == 1 || stride == 0).map(|(size, _)| size).product()
}

/// The longest block of whole periods, and of whole vectors too if there is one.
fn block_len(period: usize) -> usize {
    let longest = BLOCK / period * period;
    (period..=longest).rev().step_by(period).find(|len| len % LANES == 0).unwrap_or(longest)
}

/// Copies `len` elements of a walk, from the one numbered `start`, into a padded register.
#[inline(always)]
fn gather<S: Hardware>(
    simd: S,
    walk: &Walk<1>,
    source: &[f32],
    start: usize,
    len: usize,
    register: &mut [f32],
) {
    let (run_len, [stride]) = (walk.run_len(), walk.run_strides());
    let (first, mut skipped) = if start == 0 { (0, 0) } else { (start / run_len, start % run_len) };
    // Whole vectors overshoot, into what the next run or nobody will use.
    if run_len <= LANES && matches!(stride, 0 | 1) {
        let (mut filled, mut count) = (0, run_len - skipped);
        for [run] in walk.runs_from(first) {
            let from = run + (run_len - count) * stride as usize;
            let vector =
                if stride == 0 { splat(simd, source[from]) } else { load(simd, &source[from..]) };
            store(vector, &mut register[filled..][..LANES]);
            (filled, count) = (filled + count, run_len);
            if filled >= len {
                return;
            }
        }
    }
    let mut filled = 0;
    for [run] in walk.runs_from(first) {
        let count = (run_len - skipped).min(len - filled);
        let from = run.wrapping_add_signed(skipped as isize * stride);
        let target = &mut register[filled..][..count.next_multiple_of(LANES)];
        match stride {
            0 => {
                let value = splat(simd, source[from]);
                for vector in target.as_chunks_mut().0 {
                    value.store_array(vector);
                }
            }
            1 => target[..count].copy_from_slice(&source[from..][..count]),
            _ => {
                for (i, element) in target[..count].iter_mut().enumerate() {
                    *element = source[from.wrapping_add_signed(i as isize * stride)];
                }
            }
        }
        (filled, skipped) = (filled + count, 0);
        if filled == len {
            break;
        }
    }
}
