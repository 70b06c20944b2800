//! A priority queue for items that mostly come in order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

/// Gives its least item first. One that comes in order costs no more than in a plain queue.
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

    #[inline]
    pub fn push(&mut self, item: T) {
        match self.in_order.back() {
            Some(last) if item < *last => self.others.push(Reverse(item)),
            _ => self.in_order.push_back(item),
        }
    }

    #[inline]
    pub fn peek(&self) -> Option<T> {
        let other = self.others.peek().map(|own| own.0);
        self.in_order.front().map(|&own| other.map_or(own, |other| other.min(own))).or(other)
    }

    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        match (self.others.peek(), self.in_order.front()) {
            (Some(Reverse(other)), own) if own.is_none_or(|own| other < own) => {
                self.others.pop().map(|own| own.0)
            }
            _ => self.in_order.pop_front(),
        }
    }
}
