//! Element-wise `f32` expressions, evaluated in one pass.
//!
//! A chain works on a block at a time, small enough for its intermediate values to stay in the L1
//! cache. Each instruction is a tight loop over the block, so choosing it costs next to nothing.

#![allow(unsafe_code)]

mod affine_clamp;

use fearless_simd::prelude::*;

use self::affine_clamp::{AffineClamp, Evaluation};
use crate::elementwise::map_loop::{MapLoop, Stream};
use crate::pointwise::{Binary, Unary};
use crate::simd::{Hardware, Isa, LANES, load, splat, store};
use crate::walk::Walk;

/// The most elements in a block.
const BLOCK: usize = 1024;

/// An input that keeps one value for this many elements, such as a channel's scale, is read as a
/// constant. Blocks then end where the value changes.
const MIN_CONSTANT_RUN: usize = 512;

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
enum Location {
    /// Read in place from a dense input.
    Input(usize),
    Constant([f32; LANES]),
    /// At this offset in the scratch space.
    Register(usize),
    /// One vector at this offset in the scratch space, which stands for the whole block.
    Repeated(usize),
    Output,
}

#[derive(Clone, Debug)]
enum Instruction {
    /// Brings a block of a strided or repeated input into a register.
    Load {
        input: usize,
        walk: Walk<1>,
        register: usize,
        /// Every block would load the same values, so only the first does.
        once: bool,
    },
    /// Brings the one value that an input has during a block into a register.
    Repeat {
        input: usize,
        walk: Walk<1>,
        register: usize,
    },
    MulAdd([Location; 3], Location),
    Unary(Unary, Location, Location),
    Binary(Binary, Location, Location, Location),
    AffineClamp(AffineClamp, Location, Location, Location),
}

/// An expression, laid out for one shape at a time.
#[derive(Clone, Debug)]
pub struct Chain {
    instructions: Vec<Instruction>,
    elements: usize,
    block: usize,
    /// No block crosses a multiple of this many elements.
    boundary: Option<usize>,
    scratch_len: usize,
    /// A bit for each input that starts at a run's first element.
    local_inputs: u64,
    layout: Box<Layout>,
}

/// The expression, and buffers that resizing reuses so as not to allocate.
#[derive(Clone, Debug)]
struct Layout {
    nodes: Vec<Node>,
    evaluations: Vec<Evaluation>,
    inputs: Vec<Input>,
    last_reader: Vec<usize>,
    locations: Vec<Location>,
    free: Vec<usize>,
}

#[derive(Clone, Debug)]
struct Input {
    walk: Walk<1>,
    /// The number of elements after which broadcasting repeats it.
    period: usize,
}

impl Chain {
    /// Compiles `nodes`. The last is the result, and must be a unary or binary function. Call
    /// [`Self::resize`] before running it.
    pub fn new(nodes: &[Node]) -> Self {
        assert!(matches!(nodes.last(), Some(Node::Unary(..) | Node::Binary(..))));
        let layout = Layout {
            nodes: nodes.into(),
            evaluations: Evaluation::of(nodes),
            inputs: Vec::new(),
            last_reader: vec![0; nodes.len()],
            locations: Vec::with_capacity(nodes.len()),
            free: Vec::with_capacity(nodes.len()),
        };
        let instructions = Vec::with_capacity(
            nodes.iter().filter(|node| !matches!(node, Node::Constant(_))).count(),
        );
        Self {
            instructions,
            elements: 0,
            block: BLOCK,
            boundary: None,
            scratch_len: 0,
            local_inputs: 0,
            layout: layout.into(),
        }
    }

    /// Assigns registers for a shape, given each input's strides. Only the first call allocates.
    pub fn resize(
        &mut self,
        shape: &[usize],
        strides: impl IntoIterator<Item = impl AsRef<[isize]>>,
    ) {
        let Layout { nodes, evaluations, inputs, last_reader, locations, free } = &mut *self.layout;
        let elements = shape.iter().product::<usize>();
        inputs.clear();
        inputs.extend(strides.into_iter().map(|strides| Input {
            walk: Walk::new(shape, [strides.as_ref()]),
            period: period(shape, strides.as_ref()),
        }));
        // If blocks hold whole periods of a broadcast input, it is the same in every block.
        let longest = inputs
            .iter()
            .map(|input| input.period)
            .filter(|period| (1..=BLOCK).contains(period))
            .max();
        let block = block_len(longest.filter(|_| elements > BLOCK).unwrap_or(1), BLOCK);
        // Shorter blocks would put a periodic input out of step.
        let may_cut = longest.is_none_or(|period| period == 1);
        self.boundary = None;
        // A load may write a whole vector from a block's last element.
        let register_len = elements.min(block).next_multiple_of(LANES) + LANES;
        last_reader.fill(0);
        for (position, evaluation) in evaluations.iter().enumerate() {
            evaluation.operands().for_each(|operand| last_reader[operand] = position);
        }

        (self.elements, self.block, self.scratch_len) = (elements, block, 0);
        self.instructions.clear();
        locations.clear();
        free.clear();
        for (position, &evaluation) in evaluations.iter().enumerate() {
            for operand in evaluation.operands() {
                if let Location::Register(register) = locations[operand]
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
                    Location::Output
                } else {
                    Location::Register(register(true))
                }
            };
            let (location, instruction) = match evaluation {
                // No instruction reads a fused node, so its location doesn't matter.
                Evaluation::Fused => (Location::Output, None),
                Evaluation::AffineClamp(clamp) => {
                    let (gate, target) = (
                        clamp.gate.map_or(Location::Constant([1.0; LANES]), |gate| locations[gate]),
                        target(),
                    );
                    (
                        target,
                        Some(Instruction::AffineClamp(
                            clamp,
                            locations[clamp.source],
                            gate,
                            target,
                        )),
                    )
                }
                Evaluation::MulAdd(operands) => {
                    let target = target();
                    (target, Some(Instruction::MulAdd(operands.map(|at| locations[at]), target)))
                }
                Evaluation::Plain(Node::Constant(value)) => {
                    (Location::Constant([value; LANES]), None)
                }
                Evaluation::Plain(Node::Input(input)) => match inputs[input].walk.clone() {
                    walk if walk.is_one_run() && walk.run_strides() == [1] => {
                        (Location::Input(input), None)
                    }
                    walk if walk.run_strides() == [0]
                        && (walk.is_one_run() || may_cut && walk.run_len() >= MIN_CONSTANT_RUN) =>
                    {
                        if !walk.is_one_run() {
                            // Each run spans some trailing axes, so the shortest divides the others.
                            self.boundary =
                                Some(walk.run_len().min(self.boundary.unwrap_or(elements)));
                        }
                        let register = register(false);
                        (
                            Location::Repeated(register),
                            Some(Instruction::Repeat { input, walk, register }),
                        )
                    }
                    walk => {
                        let once = elements > block && block.is_multiple_of(inputs[input].period);
                        if once {
                            // Nothing may write to its register, before or after.
                            last_reader[position] = usize::MAX;
                        }
                        let register = register(!once);
                        let load = Instruction::Load { input, walk, register, once };
                        (Location::Register(register), Some(load))
                    }
                },
                Evaluation::Plain(Node::Unary(op, x)) => {
                    let target = target();
                    (target, Some(Instruction::Unary(op, locations[x], target)))
                }
                Evaluation::Plain(Node::Binary(op, a, b)) => {
                    let target = target();
                    (target, Some(Instruction::Binary(op, locations[a], locations[b], target)))
                }
            };
            locations.push(location);
            self.instructions.extend(instruction);
        }
    }

    /// Makes a dense input's slice start at each run's `first` element, rather than at element 0.
    /// It must be among the first 64.
    #[must_use]
    pub fn with_local_input(self, position: usize) -> Self {
        Self { local_inputs: self.local_inputs | 1 << position, ..self }
    }

    /// The elements of scratch space that [`Self::run`] needs.
    pub fn scratch_len(&self) -> usize {
        self.scratch_len
    }

    /// The most scratch space that a shape with no more elements needs, whatever its strides.
    pub fn max_scratch_len(&self) -> usize {
        let registers = self.layout.evaluations.iter().filter(|evaluation| {
            !matches!(evaluation, Evaluation::Fused | Evaluation::Plain(Node::Constant(_)))
        });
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
            let room = self.boundary.map_or(self.block, |run| self.block.min(run - start % run));
            let len = room.min(end - start);
            let output = &mut output[start - first..][..len];
            for instruction in &self.instructions {
                let (outputs, registers) = (output.as_mut_ptr(), scratch.as_mut_ptr());
                // If this became a call, a small policy would be measurably slower.
                let stream = inlined!(|location: &Location| match location {
                    Location::Input(position) => {
                        let is_local = self.local_inputs.unbounded_shr(*position as u32) & 1 == 1;
                        let skipped = if is_local { first } else { 0 };
                        Stream::exact(input(*position)[start - skipped..][..len].as_ptr(), len)
                    }
                    Location::Constant(lanes) => Stream::repeated(lanes.as_ptr()),
                    Location::Repeated(offset) => Stream::repeated(registers.wrapping_add(*offset)),
                    Location::Register(offset) => Stream::padded(registers.wrapping_add(*offset)),
                    Location::Output => Stream::exact(outputs, len),
                });
                // SAFETY: inputs and the output cover the block, and the scratch space holds every
                // register, padded to whole vectors. Only registers and the output are targets.
                let map_loop = |streams| unsafe { MapLoop::new(streams, len) };
                match instruction {
                    Instruction::Load { once: true, .. } if start > first => {}
                    Instruction::Load { input: position, walk, register, .. } => {
                        let (source, register) = (input(*position), &mut scratch[*register..]);
                        dispatch!(isa, simd => gather(simd, walk, source, start, len, register));
                    }
                    Instruction::Repeat { walk, .. } if start > first && walk.is_one_run() => {}
                    Instruction::Repeat { input: position, walk, register } => {
                        let mut runs =
                            walk.runs_from(if start == 0 { 0 } else { start / walk.run_len() });
                        let [at] = runs.next().expect("runs never end");
                        let (value, register) =
                            (input(*position)[at], &mut scratch[*register..][..LANES]);
                        repeat(isa, value, register);
                    }
                    Instruction::MulAdd([a, b, c], target) => {
                        // SAFETY: as for the other streams.
                        unsafe {
                            mul_add(
                                isa,
                                &map_loop([stream(a), stream(b), stream(target)]),
                                stream(c),
                            )
                        };
                    }
                    Instruction::Unary(op, x, target) => {
                        let x = stream(x);
                        op.apply(isa, &map_loop([x, x, stream(target)]));
                    }
                    Instruction::Binary(op, a, b, target) => {
                        op.apply(isa, &map_loop([stream(a), stream(b), stream(target)]));
                    }
                    Instruction::AffineClamp(clamp, x, gate, target) => {
                        clamp.apply(isa, &map_loop([stream(x), stream(gate), stream(target)]));
                    }
                }
            }
            start += len;
        }
    }
}

/// Fills a vector by one store, which the loads that follow can be forwarded from.
fn repeat(isa: Isa, value: f32, vector: &mut [f32]) {
    dispatch!(isa, simd => store(splat(simd, value), vector));
}

/// Multiplies a loop's operands, and adds a third.
///
/// # Safety
///
/// `term` must be readable as the loop's operands are.
unsafe fn mul_add(isa: Isa, map_loop: &MapLoop<'_>, term: Stream) {
    // SAFETY: the caller vouches for it.
    dispatch!(isa, simd => unsafe { map_loop.map_with(simd, term, inlined!(|a, b, c| a * b + c)) });
}

/// The number of elements after which an input repeats, because its leading axes are broadcast.
pub(super) fn period(shape: &[usize], strides: &[isize]) -> usize {
    let axes = shape.iter().zip(strides);
    axes.skip_while(|&(&size, &stride)| size == 1 || stride == 0).map(|(size, _)| size).product()
}

/// The longest block that is a multiple of the period, and of the vector width too if possible.
pub(super) fn block_len(period: usize, limit: usize) -> usize {
    let longest = limit / period * period;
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
    // Each store writes a whole vector. The excess is overwritten by the next run, or never read.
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
