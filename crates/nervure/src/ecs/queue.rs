//! A priority queue for items that mostly come in order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

/// Yields its least item first. An item that is pushed in order costs no more than in a plain queue.
pub(super) struct Queue<T> {
    in_order: VecDeque<T>,
    others: BinaryHeap<Reverse<T>>,
}

impl<T: Ord + Copy> Queue<T> {
    pub fn new() -> Self {
        Self { in_order: VecDeque::new(), others: BinaryHeap::new() }
    }

    pub fn len(&self) -> usize {
        self.in_order.len() + self.others.len()
    }

    pub fn clear(&mut self) {
        self.in_order.clear();
        self.others.clear();
    }

    /// Makes room for that many items in all, in any order.
    pub fn reserve(&mut self, len: usize) {
        self.in_order.reserve(len.saturating_sub(self.in_order.len()));
        self.others.reserve(len.saturating_sub(self.others.len()));
    }

    #[inline(always)]
    pub fn push(&mut self, item: T) {
        match self.in_order.back() {
            Some(last) if item < *last => self.push_other(item),
            _ => self.in_order.push_back(item),
        }
    }

    #[inline]
    pub fn peek(&self) -> Option<T> {
        let other = self.others.peek().map(|&Reverse(item)| item);
        self.in_order.front().map(|&front| other.map_or(front, |other| other.min(front))).or(other)
    }

    /// Takes the least item, if it is wanted.
    #[inline(always)]
    pub fn pop_if(&mut self, is_wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        match (self.others.peek(), self.in_order.front()) {
            (Some(Reverse(other)), front) if front.is_none_or(|front| other < front) => {
                is_wanted(other).then(|| self.pop_other())?
            }
            (_, front) => is_wanted(front?).then(|| self.in_order.pop_front())?,
        }
    }

    #[inline(never)]
    fn pop_other(&mut self) -> Option<T> {
        self.others.pop().map(|Reverse(item)| item)
    }

    #[inline(never)]
    fn push_other(&mut self, item: T) {
        self.others.push(Reverse(item));
    }
}
