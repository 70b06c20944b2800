//! The symbols of one compilation, and what it has come to rely on.
//!
//! Each size knows its scope, so a rule that compares two sizes records the guard by itself, and
//! one that reads a size as a plain number can't forget to pin it.

use nervure_tensor::NodeLabel;
use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Form, Size};

/// Makes symbols, and gathers guards and pins.
#[derive(Debug, Default)]
pub struct Scope(Mutex<Record>);

#[derive(Debug, Default)]
struct Record {
    guards: Vec<Guard>,
    conditions: HashSet<Size>,
    pins: Vec<Pin>,
    /// How many of the guards and the pins have been given their nodes.
    attributed: [usize; 2],
    pinnings: usize,
}

/// A condition on a run's sizes.
#[derive(Clone, Debug)]
pub struct Guard {
    /// It is 0 in a run that breaks it.
    pub condition: Size,
    /// What that means.
    pub kind: GuardKind,
    /// The node that it comes from.
    pub node: NodeLabel,
}

/// What it means for a guard to fail.
#[derive(Clone, Debug)]
pub enum GuardKind {
    /// The model can't take such sizes. Each `{}` in the complaint stands for one of the two.
    Requirement(&'static str, [Size; 2]),
    /// The model does something else for such sizes, which takes another plan.
    Assumption,
}

/// A symbol that had to be read as a plain number.
#[derive(Clone, Debug)]
pub struct Pin {
    /// Its number.
    pub symbol: usize,
    /// The first node that read it.
    pub node: NodeLabel,
}

impl Scope {
    /// The symbol with this number. It is never less than `least`.
    pub fn symbol(
        self: &Arc<Self>,
        number: usize,
        name: Arc<str>,
        least: i64,
        example: i64,
    ) -> Size {
        Size::from_parts(
            Form::Symbol { name, number },
            [least, Size::MOST],
            example,
            Some(Arc::downgrade(self)),
        )
    }

    /// Names the node that the latest guards and pins come from.
    pub fn attribute(&self, node: impl FnOnce() -> NodeLabel) {
        let Record { guards, pins, attributed, .. } = &mut *self.record();
        let [first_guard, first_pin] = std::mem::replace(attributed, [guards.len(), pins.len()]);
        if *attributed != [first_guard, first_pin] {
            let node = node();
            guards[first_guard..].iter_mut().for_each(|guard| guard.node = node.clone());
            pins[first_pin..].iter_mut().for_each(|pin| pin.node = node.clone());
        }
    }

    /// The guards, in the order that they were found.
    pub fn guards(&self) -> Vec<Guard> {
        self.record().guards.clone()
    }

    /// The symbols that have been pinned.
    pub fn pins(&self) -> Vec<Pin> {
        self.record().pins.clone()
    }

    /// How often a size has been pinned, the same one or not.
    pub fn pinnings(&self) -> usize {
        self.record().pinnings
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Size {
    fn scope(&self) -> Option<Arc<Scope>> {
        self.node()?.scope.as_ref()?.upgrade()
    }

    /// Whether it depends on a compilation's symbols, rather than on a file's names or on nothing.
    pub fn has_scope(&self) -> bool {
        self.node().is_some_and(|node| node.scope.is_some())
    }

    /// It as a plain number. If it is open, the plan is compiled again with its symbols fixed.
    #[inline]
    pub fn pin(&self) -> usize {
        if self.node().is_some() {
            self.pin_symbols();
        }
        usize::try_from(self.example().max(0)).unwrap_or(usize::MAX)
    }

    #[cold]
    fn pin_symbols(&self) {
        let Some(scope) = self.scope() else { return };
        let Record { pins, pinnings, .. } = &mut *scope.record();
        *pinnings += 1;
        for symbol in self.symbols() {
            if pins.iter().all(|pin| pin.symbol != symbol) {
                pins.push(Pin { symbol, node: NodeLabel::default() });
            }
        }
    }

    fn guard(&self, kind: impl FnOnce() -> GuardKind) {
        let Some(scope) = self.scope() else { return };
        let Record { guards, conditions, .. } = &mut *scope.record();
        if conditions.insert(self.clone()) {
            guards.push(Guard {
                condition: self.clone(),
                kind: kind(),
                node: NodeLabel::default(),
            });
        }
    }

    /// Has runs be refused in which this condition is 0, with a complaint about two sizes. It says
    /// whether the inputs in hand, or any at all, may meet it.
    #[must_use]
    pub fn is_required(&self, complaint: &'static str, shown: [&Self; 2]) -> bool {
        self.guard(|| GuardKind::Requirement(complaint, shown.map(Self::clone)));
        self.example() != 0 || (self.node().is_some() && !self.has_scope())
    }

    /// Whether this condition holds for the inputs in hand. Runs in which that differs take another
    /// plan. There is no answer if it rests on a file's names.
    pub fn decide(&self) -> Option<bool> {
        let holds = self.example() != 0;
        if self.has_scope() {
            (if holds { self.clone() } else { self.equals(0) }).guard(|| GuardKind::Assumption);
        }
        (self.has_scope() || self.known().is_some()).then_some(holds)
    }

    /// Requires two sizes to be equal, and gives the simpler.
    pub fn merge(&self, other: &Self) -> Option<Self> {
        let is_simpler = other.known().is_some() || other.depth() < self.depth();
        (self == other
            || self.equals(other).is_required("a size is {}, where it must be {}", [self, other]))
        .then(|| if is_simpler { other } else { self }.clone())
    }

    /// Requires it to be no less than another size.
    #[must_use]
    pub fn must_reach(&self, least: impl Into<Self>) -> bool {
        let least = least.into();
        self.reaches(&least)
            .is_required("a size comes to {}, and must be at least {}", [self, &least])
    }

    /// Requires it to be 1 or `target`.
    #[must_use]
    pub fn must_broadcast_to(&self, target: &Self) -> bool {
        self == target
            || *self == 1
            || self
                .equals(target)
                .at_least(self.equals(1))
                .is_required("sizes {} and {} don't broadcast", [self, target])
    }

    /// Requires two sizes to broadcast, and gives the result.
    pub fn broadcast(&self, other: &Self) -> Option<Self> {
        let result = self.broadcast_unchecked(other);
        (self.must_broadcast_to(&result) && other.must_broadcast_to(&result)).then_some(result)
    }
}
