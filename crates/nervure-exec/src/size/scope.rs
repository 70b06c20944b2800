//! The symbols of one compilation, and the guards and pins that its plan relies on.
//!
//! A *guard* is a condition on sizes that each run must meet. A *pin* fixes a symbol to one value.
//! Each size points to its scope, so comparing two sizes records the guard, and reading one as a
//! plain number records the pin. No operator can forget to.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nervure_tensor::NodeLabel;

use super::{Form, Size};

/// Makes symbols, and gathers guards and pins.
#[derive(Debug, Default)]
pub struct Scope(Mutex<Constraints>);

#[derive(Debug, Default)]
struct Constraints {
    guards: Vec<Guard>,
    conditions: HashSet<Size>,
    pins: Vec<Pin>,
    /// How many of the guards, and how many of the pins, have been attributed to nodes.
    attributed: [usize; 2],
    pin_count: usize,
}

/// A condition on a run's sizes.
#[derive(Clone, Debug)]
pub struct Guard {
    /// An expression that is 0 in the runs that fail the guard.
    pub condition: Size,
    /// What a failure means.
    pub kind: GuardKind,
    /// The node that it comes from.
    pub node: NodeLabel,
}

/// What it means for a guard to fail.
#[derive(Clone, Debug)]
pub enum GuardKind {
    /// The model can't take such sizes. Each `{}` in the message stands for one of the two sizes.
    Requirement(&'static str, [Size; 2]),
    /// The model does something else for such sizes, which takes another plan.
    Assumption,
}

/// A symbol that had to be read as a plain number.
#[derive(Clone, Debug)]
pub struct Pin {
    /// The symbol's number.
    pub symbol: usize,
    /// The first node that read it.
    pub node: NodeLabel,
}

impl Scope {
    /// Makes the symbol with this number, whose value is never less than `least`.
    pub fn symbol(
        self: &Arc<Self>,
        number: usize,
        name: Arc<str>,
        least: i64,
        example: i64,
    ) -> Size {
        let scope = Some(Arc::downgrade(self));
        Size::from_parts(Form::Symbol { name, number }, [least, Size::MOST], example, scope)
    }

    /// Attributes the guards and pins that were added since the last call to a node.
    pub fn attribute(&self, node: impl FnOnce() -> NodeLabel) {
        let Constraints { guards, pins, attributed, .. } = &mut *self.constraints();
        let [first_guard, first_pin] = std::mem::replace(attributed, [guards.len(), pins.len()]);
        if *attributed != [first_guard, first_pin] {
            let node = node();
            guards[first_guard..].iter_mut().for_each(|guard| guard.node = node.clone());
            pins[first_pin..].iter_mut().for_each(|pin| pin.node = node.clone());
        }
    }

    /// The guards, in the order that they were found.
    pub fn guards(&self) -> Vec<Guard> {
        self.constraints().guards.clone()
    }

    /// The symbols that have been pinned.
    pub fn pins(&self) -> Vec<Pin> {
        self.constraints().pins.clone()
    }

    /// How many times an open size has been pinned, counting repeats.
    pub fn pin_count(&self) -> usize {
        self.constraints().pin_count
    }

    fn constraints(&self) -> MutexGuard<'_, Constraints> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Size {
    fn scope(&self) -> Option<Arc<Scope>> {
        self.node()?.scope.as_ref()?.upgrade()
    }

    /// Whether it depends on a compilation's symbols, rather than on a file's names or on nothing.
    #[doc(hidden)]
    pub fn has_scope(&self) -> bool {
        self.node().is_some_and(|node| node.scope.is_some())
    }

    /// The size as a plain number. If it is open, this *pins* it: the plan then holds for only this
    /// value, and a run with another value compiles another plan.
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
        let Constraints { pins, pin_count, .. } = &mut *scope.constraints();
        *pin_count += 1;
        for symbol in self.symbols() {
            if pins.iter().all(|pin| pin.symbol != symbol) {
                pins.push(Pin { symbol, node: NodeLabel::default() });
            }
        }
    }

    fn guard(&self, kind: impl FnOnce() -> GuardKind) {
        let Some(scope) = self.scope() else { return };
        let Constraints { guards, conditions, .. } = &mut *scope.constraints();
        if conditions.insert(self.clone()) {
            let (condition, node) = (self.clone(), NodeLabel::default());
            guards.push(Guard { condition, kind: kind(), node });
        }
    }

    /// Refuses the runs in which this condition is 0, with a message that shows two sizes. Returns
    /// false if the inputs that are being compiled for fail it.
    #[must_use]
    #[doc(hidden)]
    pub fn is_required(&self, message: &'static str, shown: [&Self; 2]) -> bool {
        self.guard(|| GuardKind::Requirement(message, shown.map(Self::clone)));
        self.example() != 0 || (self.node().is_some() && !self.has_scope())
    }

    /// Whether this condition holds for the inputs that are being compiled for. Runs in which that
    /// differs take another plan. Returns `None` if it depends on a file's names for sizes.
    #[doc(hidden)]
    pub fn decide(&self) -> Option<bool> {
        let holds = self.example() != 0;
        if self.has_scope() {
            (if holds { self.clone() } else { self.equals(0) }).guard(|| GuardKind::Assumption);
        }
        (self.has_scope() || self.known().is_some()).then_some(holds)
    }

    /// Refuses the runs in which two sizes differ, and returns the simpler one. Returns `None` if
    /// they differ for the inputs that are being compiled for.
    pub fn merge(&self, other: &Self) -> Option<Self> {
        let is_simpler = other.known().is_some() || other.depth() < self.depth();
        (self == other
            || self.equals(other).is_required("a size is {}, where it must be {}", [self, other]))
        .then(|| if is_simpler { other } else { self }.clone())
    }

    /// Refuses the runs in which it is less than `least`. Returns false if this run is one.
    #[must_use]
    pub fn must_reach(&self, least: impl Into<Self>) -> bool {
        let least = least.into();
        self.reaches(&least)
            .is_required("a size comes to {}, and must be at least {}", [self, &least])
    }

    /// Refuses the runs in which it is neither 1 nor `target`. Returns false if this run is one.
    #[must_use]
    pub fn must_broadcast_to(&self, target: &Self) -> bool {
        let message = "sizes {} and {} don't broadcast";
        self == target
            || *self == 1
            || self.equals(target).at_least(self.equals(1)).is_required(message, [self, target])
    }

    /// The size that two sizes broadcast to. Runs in which they don't are refused, and it returns
    /// `None` if this run is one.
    pub fn broadcast(&self, other: &Self) -> Option<Self> {
        let result = self.broadcast_unchecked(other);
        (self.must_broadcast_to(&result) && other.must_broadcast_to(&result)).then_some(result)
    }
}
