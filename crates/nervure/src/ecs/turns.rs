//! The order in which a crowd's agents are served.
//!
//! The order depends only on the agents, so restoring them restores it. An agent that changes just
//! gets another turn. Its old turn is then stale, and is dropped when it comes up.

use bevy_ecs::prelude::*;

use super::agent::AgentState;
use super::queue::Queue;

/// An agent's place in the queue. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    /// The due frame minus the priority. A paused run comes before all others in its crowd.
    pub rank: i64,
    id: u64,
    /// Stored as bits: a turn that has only 64-bit fields is copied without store-forwarding stalls.
    entity: u64,
    pub due: u64,
}

impl Turn {
    #[inline]
    pub fn of(entity: Entity, agent: &AgentState) -> Self {
        let is_paused = agent.memory.progress().is_some();
        let rank = if is_paused { i64::MIN } else { agent.rank_from(agent.due) };
        Self { rank, id: agent.stream.id(), entity: entity.to_bits(), due: agent.due }
    }

    #[inline]
    pub fn entity(self) -> Entity {
        Entity::from_bits(self.entity)
    }

    /// Makes the turn name no entity, so that its result is dropped.
    pub fn cancel(&mut self) {
        self.entity = Entity::PLACEHOLDER.to_bits();
    }

    /// Its rank if it had fallen due in another frame.
    pub fn rank_from(self, frame: u64) -> i64 {
        self.rank.wrapping_add(frame.wrapping_sub(self.due) as i64)
    }
}

pub(super) struct Turns {
    due: Queue<Turn>,
    /// The turns that are due in the next frame, as most are.
    next: Queue<Turn>,
    later: Queue<(u64, Turn)>,
    /// The most agents that there have been.
    agents: usize,
}

impl Turns {
    pub fn new() -> Self {
        Self { due: Queue::new(), next: Queue::new(), later: Queue::new(), agents: 0 }
    }

    pub fn agents(&self) -> usize {
        self.agents
    }

    /// Makes room for a turn for each agent, and for as many stale turns.
    pub fn reserve(&mut self, agents: usize) {
        self.agents = agents;
        // The agents that are being served are queued again on top of those.
        self.due.reserve(3 * agents);
        self.next.reserve(3 * agents);
        self.later.reserve(3 * agents);
    }

    pub fn is_full(&self) -> bool {
        self.due.len() + self.next.len() + self.later.len() >= 2 * self.agents
    }

    pub fn clear(&mut self) {
        self.due.clear();
        self.next.clear();
        self.later.clear();
    }

    /// Gives an agent its turn, if it wants one.
    #[inline(always)]
    pub fn add(&mut self, entity: Entity, agent: &AgentState, frame: u64) {
        match agent.due {
            AgentState::NEVER => {}
            due if due <= frame => self.due.push(Turn::of(entity, agent)),
            due if due - 1 == frame => self.next.push(Turn::of(entity, agent)),
            due => self.later.push((due, Turn::of(entity, agent))),
        }
    }

    /// Moves the turns that have fallen due to `due`. Call it before adding any turn in this frame.
    pub fn wake(&mut self, frame: u64) {
        if self.due.len() == 0 {
            std::mem::swap(&mut self.due, &mut self.next);
        }
        while let Some(turn) = self.next.pop_if(|_| true) {
            self.due.push(turn);
        }
        while let Some((_, turn)) = self.later.pop_if(|&(due, _)| due <= frame) {
            self.due.push(turn);
        }
    }

    #[inline]
    pub fn peek(&self) -> Option<Turn> {
        self.due.peek()
    }

    /// Takes the first turn and any copies of it, unless its rank is past `last_rank`.
    #[inline(always)]
    pub fn pop_up_to(&mut self, last_rank: i64) -> Option<Turn> {
        let turn = self.due.pop_if(|turn| turn.rank <= last_rank)?;
        while self.due.pop_if(|next| *next == turn).is_some() {}
        Some(turn)
    }
}
