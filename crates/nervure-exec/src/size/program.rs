//! Sizes as a flat list of instructions, which resizing runs without allocating.

use std::collections::HashMap;

use super::{Binary, Form, Size};

/// Where a size's value is, once its program has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// The size has this value in every run.
    Known(i64),
    /// The size is at this position among the program's values.
    Value(usize),
}

impl Slot {
    pub(crate) fn position(self) -> Option<usize> {
        if let Self::Value(position) = self { Some(position) } else { None }
    }

    /// The size's value, given the values that its program has computed.
    #[inline]
    pub fn get(self, values: &[i64]) -> i64 {
        match self {
            Self::Known(value) => value,
            Self::Value(position) => values[position],
        }
    }

    /// The size's value, with a negative one taken as 0.
    #[inline]
    pub fn count(self, values: &[i64]) -> usize {
        usize::try_from(self.get(values).max(0)).unwrap_or(usize::MAX)
    }
}

#[derive(Clone, Copy, Debug)]
enum Instruction {
    Symbol(usize),
    /// Computes `a + b * c` from `[a, b, c]`.
    MultiplyAdd([Slot; 3]),
    Binary(Binary, Slot, Slot),
    Broadcast(Slot, Slot),
}

/// Computes sizes from the values of the symbols. Each instruction gives one value.
#[derive(Clone, Debug, Default)]
pub struct SizeProgram(Vec<Instruction>);

impl SizeProgram {
    /// Fills `values` with each instruction's result. Only the first call allocates.
    pub fn run(&self, symbols: &[i64], values: &mut Vec<i64>) {
        values.clear();
        values.reserve(self.0.len());
        for instruction in &self.0 {
            let get = |slot: Slot| slot.get(values);
            let value = match *instruction {
                Instruction::Symbol(number) => symbols[number],
                Instruction::MultiplyAdd([sum, a, b]) => {
                    get(sum).saturating_add(get(a).saturating_mul(get(b)))
                }
                Instruction::Binary(function, a, b) => function.apply(get(a), get(b)),
                Instruction::Broadcast(a, b) => get(if get(a) == 1 { b } else { a }),
            };
            values.push(value);
        }
    }
}

/// Makes a [`SizeProgram`], in which each distinct size is worked out once.
#[derive(Default)]
pub struct SizeProgramBuilder {
    program: SizeProgram,
    slots: HashMap<Size, Slot>,
}

impl SizeProgramBuilder {
    /// Adds the instructions that compute a size, and returns where its value will be.
    #[inline]
    pub fn slot(&mut self, size: &Size) -> Slot {
        size.form().map_or(Slot::Known(size.example()), |form| self.open_slot(size, form))
    }

    fn open_slot(&mut self, size: &Size, form: &Form) -> Slot {
        if let Some(&slot) = self.slots.get(size) {
            return slot;
        }
        let operands =
            Vec::from_iter(form.operands().into_iter().map(|operand| self.slot(operand)));
        let mut push = |instruction| {
            self.program.0.push(instruction);
            Slot::Value(self.program.0.len() - 1)
        };
        let first = operands.first().copied().unwrap_or(Slot::Known(0));
        let others = operands.iter().skip(1);
        let slot = match form {
            Form::Symbol { number, .. } => push(Instruction::Symbol(*number)),
            Form::Sum(constant, terms) => {
                let add = |sum, (&term, &(_, times))| {
                    push(Instruction::MultiplyAdd([sum, term, Slot::Known(times)]))
                };
                operands.iter().zip(terms).fold(Slot::Known(*constant), add)
            }
            Form::Product(_) => {
                others.fold(first, |a, &b| push(Instruction::MultiplyAdd([Slot::Known(0), a, b])))
            }
            Form::Binary(function, ..) => push(Instruction::Binary(*function, first, operands[1])),
            Form::Broadcast(_) => others.fold(first, |a, &b| push(Instruction::Broadcast(a, b))),
        };
        self.slots.insert(size.clone(), slot);
        slot
    }

    /// Returns the finished program.
    pub fn finish(self) -> SizeProgram {
        self.program
    }
}
