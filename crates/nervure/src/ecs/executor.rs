//! The system that shares a frame's budget among crowds and requests.

use bevy_ecs::prelude::*;
#[cfg(feature = "reflect")]
use bevy_reflect::std_traits::ReflectDefault;

use super::access::{AgentQuery, Role, Roles};
use super::budget::Allowance;
use super::directory::Directory;
use super::enrolment::Enrolment;
use super::server::{Claim, Share};
use super::speaker::round;
use super::{Budget, RenderedFrame, Request, Speaker};

/// Under a budget of work, requests and speakers get at least 1/8 of it, on top of what crowds take.
const REQUESTS_SHARE: u64 = 8;

/// The number of the next frame, which [`run_models`] counts up from 0.
///
/// An agent knows the frame in which it is due. To replay a schedule, restore this with the agents.
#[derive(Resource, Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(
    feature = "reflect",
    derive(bevy_reflect::Reflect),
    reflect(Resource, Clone, Debug, Default, PartialEq)
)]
pub struct FrameNumber(pub u64);

/// Does one frame's work for a world's [`Crowd`](super::Crowd)s, [`Request`]s and [`Speaker`]s, within
/// its [`Budget`] if it has one.
///
/// Whoever has waited longest goes first. It is a system, and also a plain function.
pub fn run_models(world: &mut World) {
    let budget = world.get_resource().unwrap_or(&Budget::UNLIMITED);
    let mut allowance = budget.start_in(world.get_resource());
    let frame = world.get_resource_or_init::<FrameNumber>().0;
    let stored = world.get_resource_or_init::<StoredExecutor>().0.take();
    let mut executor = stored.unwrap_or_else(|| Box::new(Executor::new(world)));
    if allowance.is_spent() {
        executor.directory.clear_reports(world);
    } else {
        executor.run(world, frame, &mut allowance);
        if let Some(mut rendered) = world.get_resource_mut::<RenderedFrame>() {
            rendered.record(&allowance);
        }
    }
    world.resource_mut::<StoredExecutor>().0 = Some(executor);
    world.resource_mut::<FrameNumber>().0 = frame.wrapping_add(1);
}

#[derive(Resource, Default)]
struct StoredExecutor(Option<Box<Executor>>);

struct Executor {
    directory: Directory,
    /// One for each role.
    enrolments: Vec<Enrolment>,
    requests: QueryState<(Entity, &'static mut Request)>,
    /// The pending requests with their tickets, newest first.
    pending: Vec<(u64, Entity)>,
    speakers: QueryState<&'static mut Speaker>,
    /// Whether a speaker is busy, and has yet to be served in this frame.
    has_speakers: bool,
    /// Whether speakers go ahead of requests. The two take turns.
    are_speakers_first: bool,
    /// The frame since which requests and speakers have waited. They queue against crowds as one group, and
    /// their turn takes all of the budget that is left.
    waiting_since: u64,
}

impl Executor {
    fn new(world: &mut World) -> Self {
        world.init_resource::<Roles>();
        let (enrolments, pending, has_speakers, are_speakers_first, waiting_since) =
            Default::default();
        let (directory, requests, speakers) = (Directory::new(world), world.query(), world.query());
        Self {
            directory,
            enrolments,
            requests,
            pending,
            speakers,
            has_speakers,
            are_speakers_first,
            waiting_since,
        }
    }

    /// Whether any request or speaker waits.
    fn has_backlog(&self) -> bool {
        self.has_speakers || !self.pending.is_empty()
    }

    fn run(&mut self, world: &mut World, frame: u64, allowance: &mut Allowance) {
        self.enrol(world, frame, allowance);
        self.pending.clear();
        let tickets = self.requests.iter(world);
        self.pending.extend(tickets.filter_map(|(entity, run)| Some((run.ticket()?, entity))));
        self.pending.sort_unstable_by(|a, b| b.cmp(a));
        self.has_speakers = self.speakers.iter(world).any(Speaker::is_busy);
        let next_frame = frame.saturating_add(1);
        self.waiting_since =
            if self.has_backlog() { self.waiting_since.min(frame) } else { next_frame };

        if let Some(work) = allowance.work() {
            // Snapshots don't hold requests, so requests mustn't affect the crowds' schedule.
            while !allowance.is_spent() && self.serve_crowds(world, allowance, None) {}
            if self.has_backlog() {
                allowance.leave(work / REQUESTS_SHARE);
                self.serve_backlog(world, allowance);
            }
        } else if allowance.time().is_some() {
            while !allowance.is_spent() {
                let since = self.waiting_since as i64;
                let rival = self.has_backlog().then(|| Claim::requeued(since));
                if !self.serve_crowds(world, allowance, rival) {
                    if rival.is_none() {
                        break;
                    }
                    self.waiting_since = next_frame;
                    self.serve_backlog(world, allowance);
                }
            }
        } else {
            self.serve_all(world, allowance);
            self.waiting_since = next_frame;
        }

        let now = world.increment_change_tick();
        self.enrolments.iter_mut().for_each(|enrolment| enrolment.end(now));
        self.directory.close(world);
    }

    /// Brings every crowd's queue up to date.
    fn enrol(&mut self, world: &mut World, frame: u64, allowance: &Allowance) {
        let started = allowance.elapsed();
        let have_crowds_changed = self.directory.open(world, frame);
        let mut roles = world.get_resource_or_init::<Roles>();
        self.directory.servers.iter().for_each(|server| roles.add(server.role));
        let is_new = |enrolments: &[Enrolment], role: &Role| {
            enrolments.iter().all(|enrolment| enrolment.role.id != role.id)
        };
        while let Some(&role) =
            world.resource::<Roles>().0.iter().find(|role| is_new(&self.enrolments, role))
        {
            self.enrolments.push(Enrolment::new(world, role));
        }
        for enrolment in &mut self.enrolments {
            enrolment.wants_all |= have_crowds_changed;
            enrolment.run(world, &mut self.directory, frame, allowance);
            for server in self.directory.servers_in(enrolment.role) {
                server.find_next(world, &mut *enrolment.query);
            }
        }
        let (servers, time) =
            (&mut self.directory.servers, allowance.elapsed().saturating_sub(started));
        let share = time / servers.len().max(1) as u32;
        servers.iter_mut().for_each(|server| server.report.time += share);
    }

    /// Serves the crowd with the best claim until another claim ranks as high. It returns false,
    /// having done nothing, if no crowd's claim is as good as `rival`.
    fn serve_crowds(
        &mut self,
        world: &mut World,
        allowance: &mut Allowance,
        rival: Option<Claim>,
    ) -> bool {
        let servers = &mut self.directory.servers;
        let claims =
            servers.iter().enumerate().filter_map(|(place, server)| Some((server.claim()?, place)));
        let best =
            claims.clone().min().filter(|&(best, _)| rival.is_none_or(|rival| best <= rival));
        let Some((best, first)) = best else { return false };
        let others = claims.clone().filter(|&(_, place)| place != first).map(|(claim, _)| claim);
        let last_rank = others.chain(rival).map(|claim| claim.rank).min();
        let last_rank = last_rank.unwrap_or(i64::MAX);

        let Some(work) = allowance.work() else {
            let server = &mut servers[first];
            server.serve(world, query_for(&mut self.enrolments, server.role), allowance, last_rank);
            return true;
        };
        // Breaking a tie by entity would differ between worlds, so tied crowds get equal shares.
        let ties = claims.filter(|&(claim, _)| claim == best).count() as u64;
        let share =
            Share { work: allowance.work_left().div_ceil(ties).max(1), of_frame: work / ties };
        for server in servers.iter_mut().filter(|server| server.claim() == Some(best)) {
            let query = query_for(&mut self.enrolments, server.role);
            if server.is_in_background() {
                server.serve(world, query, allowance, last_rank);
            } else {
                let started = allowance.elapsed();
                allowance.deduct(server.serve_counted(world, query, share, last_rank));
                server.report.time += allowance.elapsed().saturating_sub(started);
            }
        }
        true
    }

    /// With no budget the order matters only where one crowd reads what another writes.
    fn serve_all(&mut self, world: &mut World, allowance: &mut Allowance) {
        self.directory.servers.sort_unstable_by_key(|server| (server.claim(), server.identity()));
        for server in &mut self.directory.servers {
            let query = query_for(&mut self.enrolments, server.role);
            while server.claim().is_some() {
                server.serve(world, query, allowance, i64::MAX);
            }
        }
        self.serve_backlog(world, allowance);
    }

    fn serve_backlog(&mut self, world: &mut World, allowance: &mut Allowance) {
        self.are_speakers_first ^= true;
        if !self.are_speakers_first {
            self.serve_requests(world, allowance);
        }
        while self.has_speakers && !allowance.is_spent() {
            let busy = self.speakers.iter_mut(world).filter(|speaker| speaker.is_busy());
            self.has_speakers = round::serve(busy.map(Mut::into_inner), allowance);
        }
        self.serve_requests(world, allowance);
    }

    fn serve_requests(&mut self, world: &mut World, allowance: &mut Allowance) {
        while let Some((_, entity)) = self.pending.pop_if(|_| !allowance.is_spent()) {
            world.get_mut::<Request>(entity).expect("it was just listed").spend(allowance);
        }
    }
}

fn query_for(enrolments: &mut [Enrolment], role: Role) -> &mut dyn AgentQuery {
    let found = enrolments.iter_mut().find(|enrolment| enrolment.role.id == role.id);
    &mut *found.expect("each crowd's role is enrolled").query
}
