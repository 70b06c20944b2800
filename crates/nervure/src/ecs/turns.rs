//! The order in which a crowd's agents are served.
//!
//! It follows from the agents alone, so restoring them restores it. An agent that changes just gets
//! another turn, and the old one is dropped when it comes up and no longer matches.

use bevy_ecs::prelude::*;

use super::agent::Mind;
use super::queue::Queue;

/// An agent's place in the queue. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    /// When it fell due, less its head start.
    pub rank: i64,
    id: u64,
    pub entity: Entity,
    priority: u16,
}

impl Turn {
    #[inline]
    pub fn of(entity: Entity, mind: &Mind) -> Self {
        let rank = mind.due.min(i64::MAX as u64) as i64 - i64::from(mind.priority);
        Self { rank, id: mind.stream.id(), entity, priority: mind.priority }
    }

    #[inline]
    pub fn due(self) -> u64 {
        (self.rank + i64::from(self.priority)) as u64
    }

    /// Its rank if it had fallen due in another frame.
    pub fn rank_from(self, frame: u64) -> i64 {
        frame as i64 - i64::from(self.priority)
    }
}

pub(super) struct Turns {
    due: Queue<Turn>,
    later: Queue<(u64, Turn)>,
    /// The most agents that there have been.
    agents: usize,
}

impl Turns {
    pub fn new() -> Self {
        Self { due: Queue::new(), later: Queue::new(), agents: 0 }
    }

    pub fn agents(&self) -> usize {
        self.agents
    }

    /// Makes room for that many agents, and for as many turns that no longer match.
    pub fn reserve(&mut self, agents: usize) {
        self.agents = agents;
        // Those that are being served come back on top of a full queue.
        self.due.reserve(3 * agents);
        self.later.reserve(3 * agents);
    }

    pub fn is_full(&self) -> bool {
        self.due.len() + self.later.len() >= 2 * self.agents
    }

    pub fn clear(&mut self) {
        self.due.clear();
        self.later.clear();
    }

    /// Gives an agent its turn, if it wants one.
    #[inline]
    pub fn add(&mut self, entity: Entity, mind: &Mind, frame: u64) {
        match mind.due {
            Mind::NEVER => {}
            due if due <= frame => self.due.push(Turn::of(entity, mind)),
            due => self.later.push((due, Turn::of(entity, mind))),
        }
    }

    /// Lets in those whose time has come.
    pub fn wake(&mut self, frame: u64) {
        while let Some((_, turn)) = self.later.peek().filter(|&(due, _)| due <= frame) {
            self.later.pop();
            self.due.push(turn);
        }
    }

    #[inline]
    pub fn peek(&self) -> Option<Turn> {
        self.due.peek()
    }

    /// Takes the first turn, and any copies of it.
    #[inline]
    pub fn pop(&mut self) -> Option<Turn> {
        let turn = self.due.pop()?;
        while self.due.peek() == Some(turn) {
            self.due.pop();
        }
        Some(turn)
    }
}
