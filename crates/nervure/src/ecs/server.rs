//! Serving one crowd: who goes next, how many at a time, and where their batch is.

mod counted;
mod exchange;

use std::sync::Arc;
use std::time::Duration;

use bevy_ecs::prelude::*;

use self::counted::PausedRun;
pub(super) use self::counted::Share;
use self::exchange::{Access, Reading};
use super::access::{AgentQuery, Role};
use super::agent::AgentState;
use super::budget::{Allowance, Cost};
use super::fingerprint::Fingerprint;
use super::job::{Mailbox, Spawner};
use super::link::Members;
use super::policy::Policy;
use super::state_layout::StateLayout;
use super::turns::{Turn, Turns};
use super::{Report, Wiring};
use crate::engine::Batch;
use crate::{Model, Result};

/// The most bytes in a batch that runs on one thread, which is few enough to stay in cache.
const CACHED_BATCH_BYTES: usize = 256 << 10;

/// The most bytes in any other batch, which is so many that threads are seldom woken twice in a frame.
const MAX_BATCH_BYTES: usize = 256 << 20;

/// A batch may have this many agents however large they are.
const MIN_ROWS: usize = 64;

/// How many bytes a batch may grow by for each second of budget, so that allocating takes little of it.
const BATCH_BYTES_PER_SECOND: f64 = 256e6;

/// The assumed speed in multiply-adds, until one has been measured.
const WORK_PER_SECOND: f64 = 1e10;

/// What reading and writing an agent's components counts as, in multiply-adds.
const WORK_PER_AGENT: u64 = 2000;

pub(super) struct Server {
    policy: Policy,
    pub role: Role,
    /// `None` while a background job has it.
    batch: Option<Box<Batch>>,
    /// How many agents the batch should have room for.
    wanted_capacity: usize,
    background: Option<(Spawner, Mailbox)>,
    /// The agents in the batch. Under a budget of work it is empty between frames, since each agent
    /// then holds its paused run.
    members: Members,
    /// The frame in which their inputs were gathered, or `None` after a rollback.
    gathered_in: Option<u64>,
    /// If the batch is one large run that has paused, the frame since which it has waited.
    paused_since: Option<u64>,
    /// How far the batch has computed an agent's paused run.
    paused_run: Option<PausedRun>,
    turns: Turns,
    pub intake: Intake,
    /// The first turn in the queue that isn't stale.
    next: Option<Next>,
    /// Whether it can do more in this frame.
    can_go_on: bool,
    /// Whether it has shrunk since the last frame, so that the executor should too.
    pub has_shrunk: bool,
    /// Whether the batch is to shrink once its run has ended.
    is_batch_too_large: bool,
    /// `None` before the first frame, and while gathering.
    access: Option<Access>,
    /// The work for one agent, if that is known ahead.
    work: Option<u64>,
    /// The time that recent batches took, as a decaying sum.
    recent_seconds: f64,
    /// The agents in those batches, as a sum that decays alike.
    recent_agents: f64,
    pub crowd: Entity,
    frame: u64,
    /// The executor's count of its runs, when it last had this crowd.
    run: u64,
    pub report: Report,
}

/// Which of the agents that are being enrolled a crowd takes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Intake {
    Changed,
    /// No agents, since the crowd has emptied its queue and waits for a list of them all.
    WantsAll,
    All,
}

impl Intake {
    pub fn takes(self, is_changed: bool) -> bool {
        self == Self::All || (self == Self::Changed && is_changed)
    }
}

/// A claim on the budget. The least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Claim {
    pub rank: i64,
    /// A large run that has had its slice queues again, behind those that are due in the same frame.
    is_requeued: bool,
    /// The id of the agent whose turn it is, which breaks ties.
    id: u64,
}

impl Claim {
    pub fn requeued(rank: i64) -> Self {
        Self { rank, is_requeued: true, id: u64::MAX }
    }
}

#[derive(Clone, Copy)]
struct Next {
    claim: Claim,
    due: u64,
    is_paused: bool,
}

impl Server {
    pub fn new(model: &Model, wiring: &Wiring) -> Result<Self> {
        let (policy, mut batch) = Policy::compile(model, wiring)?;
        // Allocating an arena for each thread would take much of the first frame's budget, so it is
        // done here. A large model waits until the number of agents is known.
        let cached = CACHED_BATCH_BYTES / row_bytes(&batch);
        if batch.has_threads() && cached >= MIN_ROWS {
            _ = batch.reserve(cached);
        }
        let work = if wiring.background.is_some() { Some(0) } else { batch.work() };
        let work = work.map(|work| work.saturating_add(WORK_PER_AGENT));
        Ok(Self {
            policy,
            role: wiring.role,
            batch: Some(Box::new(batch)),
            wanted_capacity: 1,
            background: wiring.background.clone().map(|spawn| (spawn, Mailbox::default())),
            members: Members::default(),
            gathered_in: None,
            paused_since: None,
            paused_run: None,
            turns: Turns::new(),
            intake: Intake::WantsAll,
            next: None,
            can_go_on: false,
            has_shrunk: false,
            is_batch_too_large: false,
            access: None,
            work,
            recent_seconds: work.unwrap_or(0) as f64 / WORK_PER_SECOND,
            recent_agents: 1.0,
            crowd: Entity::PLACEHOLDER,
            frame: 0,
            run: 0,
            report: Report::default(),
        })
    }

    pub fn is_batched(&self) -> bool {
        self.batch.as_ref().is_some_and(|batch| batch.work().is_some())
    }

    pub fn is_in_background(&self) -> bool {
        self.background.is_some()
    }

    pub fn layout(&self) -> &StateLayout {
        &self.policy.layout
    }

    /// A key that orders crowds in the same way in every world.
    pub fn identity(&self) -> (Fingerprint, &'static str) {
        (self.policy.layout.format.fingerprint, self.role.name)
    }

    /// Begins a frame, and says whether the crowd is new, or has missed one of the executor's runs.
    pub fn begin(&mut self, world: &mut World, crowd: Entity, frame: u64, run: u64) -> bool {
        self.access.take_if(|access| access.world != world.id());
        let is_new = self.access.is_none() || self.crowd != crowd || self.run + 1 != run;
        if is_new || frame <= self.frame {
            self.gathered_in = None;
            self.forget_turns();
        }
        (self.crowd, self.frame, self.run, self.can_go_on) = (crowd, frame, run, true);
        if let Some((_, mailbox)) = self.background.as_ref().filter(|_| self.batch.is_none()) {
            self.batch = mailbox.exchange(None);
        }
        self.access.get_or_insert_with(|| Access::new(world, &self.policy));
        self.turns.wake(frame);
        is_new
    }

    /// Empties the queue, and asks for every agent to be enrolled again.
    fn forget_turns(&mut self) {
        self.turns.clear();
        self.intake = Intake::WantsAll;
    }

    /// Frees the memory that is sized by the number of agents. The next frame reserves what it needs.
    pub fn shrink(&mut self) {
        (self.policy.layout, self.turns) =
            (Arc::new(self.policy.layout.release_pool()), Turns::new());
        (self.intake, self.has_shrunk) = (Intake::WantsAll, true);
        self.shrink_batch();
    }

    fn shrink_batch(&mut self) {
        let idle = self.batch.as_mut().filter(|_| self.members.turns.is_empty());
        self.is_batch_too_large = idle.is_none();
        if let Some(batch) = idle {
            batch.shrink();
            (self.members, self.paused_run, self.wanted_capacity) = (Members::default(), None, 1);
        }
    }

    /// Makes room for that many agents under this frame's budget.
    pub fn reserve(&mut self, agents: usize, allowance: &Allowance) {
        let is_counted = allowance.work().is_some() && !self.is_in_background();
        if is_counted && !self.members.turns.is_empty() {
            // The budget was one of time until now. Drop its batch, and serve those agents again.
            self.members.clear();
            self.forget_turns();
        }
        if agents > self.turns.agents() {
            self.turns.reserve(agents);
            self.policy.layout.reserve(agents);
        }
        let Some(mut batch) = self.batch.take() else { return };
        let width = row_bytes(&batch);
        let [cached, most] =
            [CACHED_BATCH_BYTES, MAX_BATCH_BYTES].map(|bytes| (bytes / width).max(MIN_ROWS));
        let affordable = match (allowance.time(), allowance.work().zip(self.work)) {
            _ if !batch.has_threads() && !self.is_in_background() => 0,
            (Some(time), _) => {
                let growth = (time.as_secs_f64() * BATCH_BYTES_PER_SECOND) as usize / width;
                // A job is a single batch, so the batch grows until it holds all that a frame can
                // gather.
                let grown = batch.capacity().saturating_add(growth);
                if self.is_in_background() {
                    grown.min(allowance.room_for(self.cost()))
                } else {
                    growth
                }
            }
            (_, Some((allowed, work))) => usize::try_from(allowed / work).unwrap_or(usize::MAX),
            _ => most,
        };
        self.wanted_capacity = self.turns.agents().min(affordable.clamp(cached, most));
        if self.members.turns.is_empty() && self.paused_run.is_none() {
            self.fit_batch(&mut batch);
        }
        self.batch = Some(batch);
    }

    /// Gives the batch the room that it should have. No run may be under way.
    fn fit_batch(&mut self, batch: &mut Batch) {
        // If allocation fails, the crowd goes on with smaller batches.
        _ = batch.reserve(self.wanted_capacity);
        self.members.turns.reserve(batch.capacity());
        self.members.errors.reserve(batch.capacity());
    }

    /// Queues an agent. A new agent, or one with a request, counts as waiting since `waiting_from`.
    #[inline]
    pub fn enrol(&mut self, entity: Entity, agent: &mut AgentState, waiting_from: u64) {
        if let Err(error) = agent.memory.move_to(&self.policy.layout) {
            agent.error = Some(Arc::new(error));
        }
        agent.fall_due(waiting_from, self.frame);
        if self.turns.is_full() {
            self.forget_turns();
        } else {
            self.turns.add(entity, agent, self.frame);
        }
    }

    /// Drops stale turns from the front of the queue, and records the first live one. Stale turns
    /// depend on history that a snapshot doesn't hold, so they mustn't affect the claim.
    pub fn find_next(&mut self, world: &mut World, query: &mut dyn AgentQuery) {
        self.next = None;
        query.open(world, &mut |agents| {
            while let Some(turn) = self.turns.peek() {
                let Some((agent, _)) = self.agent_for(agents, turn) else {
                    self.turns.pop_up_to(i64::MAX);
                    continue;
                };
                let progress = agent.memory.progress();
                let claim = Claim {
                    rank: agent.rank_from(progress.map_or(agent.due, |run| run.waits_from)),
                    is_requeued: progress.is_some_and(|run| run.slices > 1),
                    id: agent.stream.id(),
                };
                self.next = Some(Next { claim, due: agent.due, is_paused: progress.is_some() });
                break;
            }
        });
    }

    /// Its claim on the budget, if it has something to do.
    pub fn claim(&self) -> Option<Claim> {
        self.batch.as_ref().filter(|_| self.can_go_on)?;
        Some(match (self.members.turns.first(), self.paused_since) {
            (Some(member), Some(frame)) => Claim::requeued(member.rank_from(frame)),
            (Some(_), None) => Claim { rank: i64::MIN, is_requeued: false, id: 0 },
            (None, _) => self.next?.claim,
        })
    }

    fn cost(&self) -> Option<Cost> {
        self.work.map(|work| Cost { seconds: self.recent_seconds / self.recent_agents, work })
    }

    /// Works on one batch of agents with ranks up to `last_rank`. It is for every case but a budget
    /// of work in the foreground, which is [`Self::serve_counted`].
    pub fn serve(
        &mut self,
        world: &mut World,
        query: &mut dyn AgentQuery,
        allowance: &mut Allowance,
        last_rank: i64,
    ) {
        let (started, cost) = (allowance.elapsed(), self.cost());
        let mut batch = self.batch.take().expect("it has a claim");
        let is_large = !self.is_in_background() && allowance.is_large(cost);
        if self.members.turns.is_empty() {
            let room = if is_large { 1 } else { allowance.room_for(cost) };
            if room == 0 {
                (self.batch, self.can_go_on) = (Some(batch), false);
                return;
            }
            self.gather(world, query, &mut batch, Reading::Afresh { room }, last_rank);
            if self.is_in_background() {
                allowance.deduct(WORK_PER_AGENT * self.members.turns.len() as u64);
            }
        }

        let is_useless =
            self.gathered_in.is_none() || self.members.errors.iter().all(Option::is_some);
        let is_done = is_useless
            || batch.is_finished()
            || (!self.is_in_background()
                && allowance.pace(|control| Ok(batch.advance(control))) == Ok(true));
        let agents = if is_done { self.scatter(world, query, &mut batch) } else { 0 };
        if !self.is_in_background() {
            // Agents that failed before running took time too. Counting them lets the budget run out.
            allowance.deduct(agents as u64);
        }
        self.paused_since = (is_large && !is_done).then_some(self.frame.saturating_add(1));
        match self.background.as_ref().filter(|_| !is_done) {
            Some((spawn, mailbox)) => spawn(mailbox.job(batch)),
            None => self.batch = Some(batch),
        }
        if is_done && self.is_batch_too_large {
            self.shrink_batch();
        }
        self.can_go_on = is_done;
        self.find_next(world, query);
        self.record_time(allowance.elapsed().saturating_sub(started), agents);
    }

    fn record_time(&mut self, time: Duration, agents: usize) {
        self.report.time += time;
        self.recent_seconds += time.as_secs_f64();
        if agents > 0 {
            self.recent_seconds *= 0.9;
            self.recent_agents = 0.9 * (self.recent_agents + agents as f64);
        }
    }

    /// Ends the frame.
    pub fn end(&mut self) -> Report {
        let waiting = self.members.turns.first().map(|turn| turn.due);
        for due in self.next.map(|next| next.due).into_iter().chain(waiting) {
            self.report.longest_wait = self.report.longest_wait.max(self.frame.saturating_sub(due));
        }
        std::mem::take(&mut self.report)
    }
}

/// The memory that a batch takes for each agent.
fn row_bytes(batch: &Batch) -> usize {
    let columns = batch.inputs.iter().chain(&batch.results);
    columns.map(|column| column.width).sum::<usize>() + size_of::<Turn>()
}
