//! The system that shares a frame's budget among crowds and requests.

use bevy_ecs::prelude::*;

use super::budget::Allowance;
use super::server::Server;
use super::{Budget, Crowd, Request};

/// The number of the next frame, which [`run_models`] counts up from 0.
///
/// An agent knows the frame in which it is due. To replay a schedule, restore this with the agents.
#[derive(Resource, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrameNumber(pub u64);

/// Does one frame's work for a world's [`Crowd`]s and [`Request`]s, within its [`Budget`] if it has one.
///
/// Whoever has waited longest goes first. It is a system, and also a plain function.
pub fn run_models(world: &mut World) {
    let mut allowance = world.get_resource().unwrap_or(&Budget::UNLIMITED).start();
    let frame = world.get_resource_or_init::<FrameNumber>().0;
    let kept = world.get_resource_or_init::<Kept>().0.take();
    let mut executor = kept.unwrap_or_else(|| Box::new(Executor::new(world)));
    executor.run(world, frame, &mut allowance);
    world.resource_mut::<Kept>().0 = Some(executor);
    world.resource_mut::<FrameNumber>().0 = frame + 1;
}

#[derive(Resource, Default)]
struct Kept(Option<Box<Executor>>);

struct Executor {
    crowds: QueryState<(Entity, &'static mut Crowd)>,
    requests: QueryState<(Entity, &'static mut Request)>,
    /// Each crowd's server, and whether it can do more in this frame.
    servers: Vec<(Entity, Box<Server>, bool)>,
    /// The pending requests, newest first.
    pending: Vec<(u64, Entity)>,
    /// The frame from which they have waited. They queue as one, and take all that is left.
    waiting_since: u64,
}

impl Executor {
    fn new(world: &mut World) -> Self {
        let (servers, pending, waiting_since) = Default::default();
        Self { crowds: world.query(), requests: world.query(), servers, pending, waiting_since }
    }

    fn run(&mut self, world: &mut World, frame: u64, allowance: &mut Allowance) {
        let crowds = self.crowds.iter_mut(world);
        self.servers.extend(
            crowds.filter_map(|(entity, mut crowd)| Some((entity, crowd.server.take()?, true))),
        );
        self.servers.sort_unstable_by_key(|own| own.0.index_u32());
        for (entity, server, _) in &mut self.servers {
            server.begin(world, (*entity, frame), allowance);
        }
        self.pending.clear();
        self.pending.extend(
            self.requests
                .iter(world)
                .filter_map(|(entity, request)| Some((request.ticket()?, entity))),
        );
        self.pending.sort_unstable_by(|a, b| b.cmp(a));
        self.waiting_since =
            if self.pending.is_empty() { frame + 1 } else { self.waiting_since.min(frame) };

        while !allowance.is_spent() && self.serve_next(world, frame, allowance) {}

        let now = world.increment_change_tick();
        for (entity, mut server, _) in self.servers.drain(..) {
            let report = server.end(world, now);
            let mut crowd = world.get_mut::<Crowd>(entity).expect("nothing has been despawned");
            (crowd.server, crowd.report) = (Some(server), report);
        }
    }

    /// Serves the best claim until the next best is as good, and says whether there was one.
    fn serve_next(&mut self, world: &mut World, frame: u64, allowance: &mut Allowance) -> bool {
        let crowds =
            self.servers.iter().map(|(_, server, can_go_on)| server.claim().filter(|_| *can_go_on));
        let requests = self.pending.last().map(|_| (self.waiting_since as i64, true));
        let claims =
            crowds.chain([requests]).enumerate().filter_map(|(place, claim)| Some((claim?, place)));
        let Some((_, best)) = claims.clone().min() else { return false };
        let others = claims.filter(|&(_, place)| place != best && allowance.is_limited());
        let last_rank = others.map(|((rank, _), _)| rank).min().unwrap_or(i64::MAX);

        if let Some((_, server, can_go_on)) = self.servers.get_mut(best) {
            *can_go_on = server.serve(world, allowance, last_rank);
            return true;
        }
        self.waiting_since = frame + 1;
        while let Some((_, entity)) = self.pending.pop().filter(|_| !allowance.is_spent()) {
            world.get_mut::<Request>(entity).expect("it was just listed").spend(allowance);
        }
        true
    }
}
