//! Serving one crowd: who goes next, how many at a time, and where their batch is.

mod exchange;

use std::time::Duration;

use bevy_ecs::change_detection::Tick;
use bevy_ecs::prelude::*;
use nervure_exec::Control;

use self::exchange::Access;
use super::access::{Role, Roster};
use super::agent::{Cadence, Mind};
use super::budget::{Allowance, Cost};
use super::job::{Mailbox, Spawner};
use super::policy::Policy;
use super::turns::{Turn, Turns};
use super::{Report, Wiring};
use crate::engine::Batch;
use crate::{Model, Result};

/// The most bytes in a batch: few enough to stay in cache, or, if that means waking other threads,
/// so many that it is seldom done twice in a frame.
const BATCH_BYTES: [usize; 2] = [256 << 10, 256 << 20];

/// Until it has been measured, how fast work is taken to go.
const WORK_A_SECOND: f64 = 1e10;

/// What reading and writing an agent's components counts as, in multiply-adds.
const WORK_AN_AGENT: u64 = 2000;

pub(super) struct Server {
    policy: Policy,
    role: Role,
    /// It is out while a job has it.
    batch: Option<Box<Batch>>,
    background: Option<(Spawner, Mailbox)>,
    /// The agents in the batch.
    members: Vec<Turn>,
    /// The frame in which they were read, unless time has since been wound back.
    gathered_in: Option<u64>,
    /// If the batch is one large run, the frame from which it has waited to go on.
    paused_since: Option<u64>,
    turns: Turns,
    /// It is out while it is in use.
    access: Option<Access>,
    /// The work for one agent, if that is known ahead.
    work: Option<u64>,
    /// The seconds that recent batches took, and the agents that they had.
    pace: [f64; 2],
    crowd: Entity,
    frame: u64,
    report: Report,
}

impl Server {
    pub fn new(model: &Model, wiring: &Wiring) -> Result<Self> {
        let (policy, batch) = Policy::compile(model, wiring)?;
        let work = if wiring.background.is_some() { Some(0) } else { batch.work() };
        let work = work.map(|work| work.saturating_add(WORK_AN_AGENT));
        Ok(Self {
            policy,
            role: wiring.role,
            batch: Some(Box::new(batch)),
            background: wiring.background.clone().map(|spawn| (spawn, Mailbox::default())),
            members: Vec::new(),
            gathered_in: None,
            paused_since: None,
            turns: Turns::new(),
            access: None,
            work,
            pace: [work.unwrap_or(0) as f64 / WORK_A_SECOND, 1.0],
            crowd: Entity::PLACEHOLDER,
            frame: 0,
            report: Report::default(),
        })
    }

    pub fn is_batched(&self) -> bool {
        self.batch.as_ref().is_some_and(|batch| batch.work().is_some())
    }

    /// Catches up with what has happened to its agents since the last frame.
    pub fn begin(
        &mut self,
        world: &mut World,
        (crowd, frame): (Entity, u64),
        allowance: &Allowance,
    ) {
        let started = allowance.elapsed();
        self.access.take_if(|access| access.world != world.id());
        let is_in_step = self.access.is_some() && self.crowd == crowd && self.frame < frame;
        (self.crowd, self.frame) = (crowd, frame);
        self.gathered_in.take_if(|_| !is_in_step);
        if let Some((_, mailbox)) = self.background.as_ref().filter(|_| self.batch.is_none()) {
            self.batch = mailbox.exchange(None);
        }

        let mut access =
            self.access.take().unwrap_or_else(|| Access::new(world, self.role, &self.policy));
        self.reserve(access.roster.count(world));
        self.turns.wake(frame);
        if !(is_in_step && self.enrol(world, &mut *access.roster, Some(access.seen))) {
            self.turns.clear();
            self.enrol(world, &mut *access.roster, None);
        }
        self.access = Some(access);
        self.report =
            Report { time: allowance.elapsed().saturating_sub(started), ..Report::default() };
    }

    fn reserve(&mut self, agents: usize) {
        if agents > self.turns.agents() {
            self.turns.reserve(agents);
            self.policy.home.reserve(agents);
        }
        if let Some(batch) = self.batch.as_mut().filter(|_| self.members.is_empty()) {
            let columns = batch.inputs.iter().chain(&batch.results);
            let width = columns.map(|column| column.width).sum::<usize>() + size_of::<Turn>();
            let most =
                BATCH_BYTES[usize::from(batch.has_threads() || self.background.is_some())] / width;
            // With no memory for more, smaller batches will do.
            _ = batch.reserve(self.turns.agents().min(most.max(64)));
            self.members.reserve(batch.capacity());
        }
    }

    /// Gives a turn to each of its agents that has changed since a tick, unless there is no room.
    fn enrol(&mut self, world: &mut World, roster: &mut dyn Roster, since: Option<Tick>) -> bool {
        let (frame, mut has_room) = (self.frame, true);
        roster.visit(world, since, &mut |entity, mind| {
            if mind.crowd != self.crowd {
                return;
            }
            mind.memory.move_to(&self.policy.home);
            let is_new = mind.due == Mind::NEVER && mind.cadence != Cadence::OnDemand;
            mind.due =
                mind.due.min(if mind.has_asked || is_new { frame } else { mind.due_after(frame) });
            has_room &= !self.turns.is_full();
            if has_room {
                self.turns.add(entity, mind, frame);
            }
        });
        has_room
    }

    /// Its claim on the budget, if it has something to do. The least goes first.
    ///
    /// A large run that has had a slice queues again, behind those that are due in the same frame.
    pub fn claim(&self) -> Option<(i64, bool)> {
        self.batch.as_ref()?;
        Some(match (self.members.first(), self.paused_since) {
            (Some(member), Some(frame)) => (member.rank_from(frame), true),
            (Some(_), None) => (i64::MIN, false),
            (None, _) => (self.turns.peek()?.rank, false),
        })
    }

    /// Works on one batch, of agents with ranks up to `last_rank`. Says whether it could do more.
    pub fn serve(&mut self, world: &mut World, allowance: &mut Allowance, last_rank: i64) -> bool {
        let mut access = self.access.take().expect("the frame has begun");
        let can_go_on = self.serve_through((world, &mut access), allowance, last_rank);
        self.access = Some(access);
        can_go_on
    }

    fn serve_through(
        &mut self,
        (world, access): (&mut World, &mut Access),
        allowance: &mut Allowance,
        last_rank: i64,
    ) -> bool {
        let (started, Some(mut batch)) = (allowance.elapsed(), self.batch.take()) else {
            return false;
        };
        let cost = self.work.map(|work| Cost { seconds: self.pace[0] / self.pace[1], work });
        let is_large = self.background.is_none() && allowance.is_large(cost);
        let mut is_paid = false;
        if self.members.is_empty() {
            let room = if is_large { 1 } else { allowance.room_for(cost).min(batch.capacity()) };
            if room == 0 {
                self.batch = Some(batch);
                return false;
            }
            self.gather((world, access), &mut batch, room, last_rank);
            let work = self.work.unwrap_or(0).saturating_mul(self.members.len() as u64);
            is_paid = !is_large && work > 0 && allowance.prepay(work);
        }

        let is_done = match &self.background {
            _ if batch.is_finished() || self.gathered_in.is_none() => true,
            Some(_) => false,
            None if is_paid => batch.advance(Control::Free).finished,
            None => allowance.pace(|control| Ok(batch.advance(control))) == Ok(true),
        };
        let agents = if is_done { self.scatter((world, access), &mut batch) } else { 0 };
        self.paused_since = (is_large && !is_done).then_some(self.frame + 1);
        match self.background.as_ref().filter(|_| !is_done) {
            Some((spawn, mailbox)) => spawn(mailbox.job(batch)),
            None => self.batch = Some(batch),
        }
        self.spent(allowance.elapsed().saturating_sub(started), agents);
        is_done
    }

    fn spent(&mut self, time: Duration, agents: usize) {
        self.report.time += time;
        self.pace[0] += time.as_secs_f64();
        if agents > 0 {
            self.pace = [0.9 * self.pace[0], 0.9 * (self.pace[1] + agents as f64)];
        }
    }

    /// Ends the frame. What is changed from `now` on is the user's doing.
    pub fn end(&mut self, world: &mut World, now: Tick) -> Report {
        let (mut access, mut next) =
            (self.access.take().expect("the frame has begun"), self.turns.peek());
        access.roster.open(world, &mut |minds| {
            next = next.filter(|&turn| self.owner(minds, turn).is_some())
        });
        access.seen = now;
        self.access = Some(access);
        for turn in next.iter().chain(self.members.first()) {
            self.report.longest_wait =
                self.report.longest_wait.max(self.frame.saturating_sub(turn.due));
        }
        std::mem::take(&mut self.report)
    }
}
