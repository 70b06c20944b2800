//! Serving a crowd under a budget of work, by a schedule that follows from its agents alone.
//!
//! Each decision has a price. An agent whose price doesn't fit what is left of a frame pays what it
//! can, keeps the inputs that were read, and decides in the frame in which it has paid it all. The
//! batch computes in step with the payments, but it is only a cache: after a rollback it may be ahead
//! of them, or have to start again, and neither changes a decision or its frame.

use bevy_ecs::prelude::*;
use nervure_exec::Control;

use super::exchange::Reading;
use super::{Server, WORK_PER_AGENT};
use crate::Stream;
use crate::ecs::access::AgentQuery;
use crate::ecs::budget::SMALL_SHARE;
use crate::engine::Batch;

/// The part of a budget that a crowd is offered.
#[derive(Clone, Copy)]
pub(in crate::ecs) struct Share {
    pub work: u64,
    /// The crowd's share of a whole frame's budget.
    pub of_frame: u64,
}

/// The run in the batch's first row, whose inputs are still there.
#[derive(Clone, Copy)]
pub(super) struct PausedRun {
    pub stream: Stream,
    /// The work that has really been done.
    done: u64,
}

impl Server {
    /// Serves agents with ranks up to `last_rank` from a share of the budget, and returns the work
    /// spent.
    pub fn serve_counted(
        &mut self,
        world: &mut World,
        query: &mut dyn AgentQuery,
        share: Share,
        last_rank: i64,
    ) -> u64 {
        let (mut batch, mut left) = (self.batch.take().expect("it has a claim"), share.work);
        while let Some(next) = self.next.filter(|next| next.claim.rank <= last_rank && left > 0) {
            match self.work.filter(|_| !next.is_paused) {
                Some(price) if price <= left => {
                    let room = usize::try_from(left / price).unwrap_or(usize::MAX);
                    self.gather(world, query, &mut batch, Reading::Afresh { room }, last_rank);
                    batch.advance(Control::Free);
                    left -= price * self.scatter(world, query, &mut batch) as u64;
                }
                // The run is small, so it waits whole rather than having its inputs read a frame early.
                Some(price) if price <= share.of_frame / SMALL_SHARE => {
                    self.can_go_on = left < share.work;
                    break;
                }
                _ => {
                    self.gather(world, query, &mut batch, Reading::OneRun, last_rank);
                    left -= self.pay(world, query, &mut batch, left);
                }
            }
            self.find_next(world, query);
        }
        self.batch = Some(batch);
        share.work - left
    }

    /// Pays up to `offered` towards the run of the batch's one agent, and returns the amount paid.
    fn pay(
        &mut self,
        world: &mut World,
        query: &mut dyn AgentQuery,
        batch: &mut Batch,
        offered: u64,
    ) -> u64 {
        let Some(&turn) = self.members.turns.first() else { return 0 };
        if self.members.errors[0].is_some() {
            self.scatter(world, query, batch);
            return WORK_PER_AGENT.min(offered);
        }
        let (mut before, mut slices) = (0, 1);
        query.open(world, &mut |agents| {
            let (agent, _) = agents.find(turn.entity()).expect("it was just gathered");
            if let Some(progress) = agent.memory.progress() {
                (before, slices) = (progress.paid, progress.slices.saturating_add(1));
            }
        });
        let paid = before.saturating_add(offered);
        let mut done = self.paused_run.take().map_or(0, |run| run.done);

        // After a rollback the computation may lag the payments. It catches up evenly over those
        // that remain.
        let remaining = batch.work().unwrap_or(0).saturating_sub(before).max(offered);
        let lag = u128::from(before.saturating_sub(done));
        let made_up = (lag * u128::from(offered) / u128::from(remaining)) as u64;
        let mut allowed = paid.saturating_sub(done).min(offered.saturating_add(made_up));
        // If the price depends on data, it grows as the run goes on, so it may exceed the payments
        // before the run ends. Each slice buys at least one part, so that any budget finishes the
        // run.
        let price = loop {
            done = done.saturating_add(batch.advance(Control::Counted(allowed)).work);
            let price = batch.price();
            let work = price.work.saturating_add(WORK_PER_AGENT);
            if work > paid && price.parts > slices {
                break None;
            }
            if batch.is_finished() {
                break Some(work);
            }
            allowed = price.work.saturating_sub(done);
        };
        if let Some(price) = price {
            self.scatter(world, query, batch);
            return price.saturating_sub(before).clamp(1, offered);
        }

        query.open(world, &mut |agents| {
            let (mut agent, _) = agents.find(turn.entity()).expect("it was just gathered");
            // After its first slice it keeps its place, since it may merely have come last in the
            // frame.
            let waits_from = if slices > 1 { self.frame.saturating_add(1) } else { agent.due };
            let progress = agent.memory.pause_run(&self.policy.layout);
            (progress.paid, progress.slices, progress.waits_from) = (paid, slices, waits_from);
            if progress.inputs.is_empty() {
                let columns = self.policy.component_columns().map(|column| &batch.inputs[column]);
                columns.for_each(|column| progress.inputs.extend_from_slice(column.row(0)));
            }
            self.turns.add(turn.entity(), &agent, self.frame);
        });
        self.members.clear();
        self.paused_run = Some(PausedRun { stream: batch.streams[0], done });
        self.can_go_on = false;
        offered
    }
}
