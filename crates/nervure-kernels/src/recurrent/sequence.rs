//! One row of a small recurrent layer, through many steps in one call.
//!
//! Each step waits for the one before, so its time is that of its longest chain of dependent
//! instructions. All gates therefore accumulate side by side, and the state is padded to whole
//! vectors, whose stores forward to the next loads. The bits are those of a GEMM and a cell.

use bytemuck::cast_slice;
use fearless_simd::{f32x8, prelude::*};

use crate::gemm::{Half, Layout};
use crate::simd::{HALF, Hardware, Isa, LANES, Lanes, fma, load, splat, store};
use crate::{gru, lstm};

/// The most hidden units. A larger layer is bound by its matmul.
pub const MAX_UNITS: usize = 128;

/// The most panels that accumulate at once, which is enough to hide the latency of an FMA.
const MAX_PANELS: usize = 8;

/// The cells that have this kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    /// As [`lstm::cell`].
    Lstm,
    /// As [`gru::cell`].
    Gru,
}

/// The steps of one row.
#[derive(Clone, Copy, Debug)]
pub struct Sequence {
    /// What each step computes.
    pub cell: Cell,
    /// The layout of the recurrent weights, which must be a packed one.
    pub layout: Layout,
    /// The number of steps.
    pub steps: usize,
    /// The rows that lie side by side at each time, among the input's terms and in the history.
    pub rows: usize,
    /// Whether it goes from the last step to the first.
    pub backward: bool,
}

#[repr(align(64))]
struct Aligned<const N: usize>([f32; N]);

/// A number for each unit of each gate, and a vector more, into which the last gate's loads reach.
type Gates = Aligned<{ 4 * MAX_UNITS + LANES }>;

impl Sequence {
    /// Advances the states, and records the hidden state of each step. `from_input` and `history`
    /// start at the row's first time. A GRU's `memory` is empty.
    pub fn run(
        &self,
        isa: Isa,
        [weights, bias]: [&[f32]; 2],
        from_input: &[f32],
        [hidden, memory]: [&mut [f32]; 2],
        history: &mut [f32],
    ) {
        let (Self { cell, layout, steps, rows, backward }, units) = (*self, hidden.len());
        let width = units * if cell == Cell::Lstm { 4 } else { 3 };
        assert!(
            (1..=MAX_UNITS).contains(&units)
                && matches!(layout, Layout::Packed | Layout::PackedHalves(_))
        );
        let [mut biases, mut sums]: [Gates; 2] = [(); 2].map(|()| Aligned([0.0; _]));
        let [mut hiddens, mut cells] = [(); 2].map(|()| Aligned([0.0; MAX_UNITS]));
        biases.0[..width].copy_from_slice(bias);
        hiddens.0[..units].copy_from_slice(hidden);
        cells.0[..memory.len()].copy_from_slice(memory);
        let half = layout.half().unwrap_or(Half::F16);
        let product = Product { weights, half, biases: &biases, panels: width.div_ceil(LANES) };
        let times = (0..steps).map(|count| if backward { steps - 1 - count } else { count });
        if units == LANES && matches!(layout, Layout::Packed) {
            // Each gate is one panel, so neither the sums nor the cell state leave the registers.
            dispatch!(isa, simd => {
                let (product, history) = (product, &mut *history);
                let [mut hidden, mut memory] = [load(simd, &hiddens.0), load(simd, &cells.0)];
                for time in times {
                    let terms = from_input[time * rows * width..].as_chunks().0;
                    let term = inlined!(|gate: usize| Lanes::load_array_ref(simd, &terms[gate]));
                    if cell == Cell::Lstm {
                        let [i, o, f, c] = product.sums::<_, false, 4>(simd, &hiddens.0[..LANES], 0);
                        let terms = [[term(0), i], [term(1), o], [term(2), f], [term(3), c]];
                        [memory, hidden] = lstm::next(lstm::activate(terms), memory);
                    } else {
                        let [z, r, h] = product.sums::<_, false, 3>(simd, &hiddens.0[..LANES], 0);
                        hidden = gru::next([[term(0), z], [term(1), r], [term(2), h]], hidden);
                    }
                    store(hidden, &mut hiddens.0);
                    store(hidden, &mut history[time * rows * LANES..][..LANES]);
                }
                store(memory, &mut cells.0);
            });
        } else {
            dispatch!(isa, simd => {
                let (units, width, product) = (units, width, product);
                for time in times {
                    let terms = &from_input[time * rows * width..];
                    match layout {
                        Layout::Packed => product.run::<_, false>(simd, &hiddens.0[..units], &mut sums),
                        _ => product.run::<_, true>(simd, &hiddens.0[..units], &mut sums),
                    }
                    // Lanes past the last unit read other gates, and nothing reads their results.
                    let gate = inlined!(|start: usize| {
                        [load(simd, &terms[start..]), load_by_halves(simd, &sums.0[start..])]
                    });
                    let records = history[time * rows * units..][..units].chunks_mut(LANES);
                    for (vector, record) in records.enumerate() {
                        let at = vector * LANES;
                        let hidden = &mut hiddens.0[at..][..LANES];
                        let [a, b, c] = [gate(at), gate(units + at), gate(2 * units + at)];
                        let next = if cell == Cell::Lstm {
                            let memory = &mut cells.0[at..][..LANES];
                            let gates = lstm::activate([a, b, c, gate(3 * units + at)]);
                            let [kept, next] = lstm::next(gates, load(simd, memory));
                            store(kept, memory);
                            next
                        } else {
                            gru::next([a, b, c], load(simd, hidden))
                        };
                        store(next, hidden);
                        store(next, record);
                    }
                }
            });
        }
        hidden.copy_from_slice(&hiddens.0[..units]);
        memory.copy_from_slice(&cells.0[..memory.len()]);
    }
}

/// A load that straddles two recent stores must wait for both to reach the cache. Most layers have
/// a multiple of 8 units, and then neither half does.
#[inline(always)]
fn load_by_halves<S: Hardware>(simd: S, source: &[f32]) -> Lanes<S> {
    let (low, high) = source[..LANES].split_at(HALF);
    f32x8::from_slice(simd, low).combine(f32x8::from_slice(simd, high))
}

/// The hidden state's term of every gate.
#[derive(Clone, Copy)]
struct Product<'a> {
    weights: &'a [f32],
    /// The type of the weights, if they have 16 bits.
    half: Half,
    biases: &'a Gates,
    panels: usize,
}

impl Product<'_> {
    #[inline(always)]
    fn run<S: Hardware, const IS_HALF: bool>(self, simd: S, hidden: &[f32], sums: &mut Gates) {
        let (most, mut first) = (MAX_PANELS.min(S::ACCUMULATORS), 0);
        while first < self.panels {
            // The last two passes share what is left, so that neither has few accumulators.
            let left = self.panels - first;
            let count = if left <= most { left } else { most.min(left.div_ceil(2)) };
            macro_rules! passes {
                ($($count:literal)+) => {
                    match count {
                        $($count if const { S::ACCUMULATORS >= $count } => {
                            let target = &mut sums.0.as_chunks_mut().0[first..][..$count];
                            let sums = self.sums::<S, IS_HALF, $count>(simd, hidden, first);
                            for p in 0..$count {
                                sums[p].store_array(&mut target[p]);
                            }
                        })+
                        _ => unreachable!("it is at most `MAX_PANELS`"),
                    }
                };
            }
            passes!(1 2 3 4 5 6 7 8);
            first += count;
        }
    }

    /// The terms of some panels, from `first` on.
    #[inline(always)]
    fn sums<S: Hardware, const IS_HALF: bool, const PANELS: usize>(
        self,
        simd: S,
        hidden: &[f32],
        first: usize,
    ) -> [Lanes<S>; PANELS] {
        let units = hidden.len();
        let (mut floats, mut halves) = ([&[][..]; PANELS], [&[][..]; PANELS]);
        for p in 0..PANELS {
            let start = (first + p) * units;
            if IS_HALF {
                halves[p] = &cast_slice(self.weights).as_chunks().0[start..][..units];
            } else {
                floats[p] = &self.weights.as_chunks().0[start..][..units];
            }
        }
        let mut sums = [splat(simd, 0.0); PANELS];
        for unit in 0..units {
            let factor = splat(simd, hidden[unit]);
            for (p, sum) in sums.iter_mut().enumerate() {
                let weights = match IS_HALF {
                    true => self.half.load(simd, &halves[p][unit]),
                    false => Lanes::load_array_ref(simd, &floats[p][unit]),
                };
                *sum = fma(factor, weights, *sum);
            }
        }
        let biases = &self.biases.0.as_chunks().0[first..][..PANELS];
        for (sum, bias) in sums.iter_mut().zip(biases) {
            *sum += Lanes::load_array_ref(simd, bias);
        }
        sums
    }
}
