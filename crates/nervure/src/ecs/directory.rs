//! Finds the crowd that an agent names, or the reason why there is none, during a run of the executor.

use bevy_ecs::archetype::Archetype;
use bevy_ecs::change_detection::Tick;
use bevy_ecs::prelude::*;

use super::access::{Role, disabling, query};
use super::server::Server;
use super::{Crowd, CrowdStatus, Report};
use crate::Error;

pub(super) struct Directory {
    crowds: QueryState<(Entity, &'static mut Crowd, &'static Archetype)>,
    statuses: QueryState<(Entity, Ref<'static, CrowdStatus>, Has<Crowd>, &'static Archetype)>,
    /// Sorted by model and role, so that the order depends on entities only if two crowds are alike.
    #[expect(clippy::vec_box, reason = "each goes back to its crowd in its box")]
    pub servers: Vec<Box<Server>>,
    /// Every entity with a crowd or a status, sorted by entity.
    places: Vec<(Entity, Place)>,
    /// `places` as it was in the last frame, to detect changes.
    last_places: Vec<(Entity, Place)>,
    failures: Vec<(Entity, Error)>,
    /// How many times the executor has run.
    runs: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// An enabled crowd, with its position in `servers`.
    Server(usize),
    Disabled,
    /// A [`CrowdStatus`] with no crowd, with the tick at which it last changed.
    Status(Tick),
}

/// The result of looking up an agent's crowd.
pub(super) enum Entry<'a> {
    Server(&'a mut Server),
    Disabled,
    Loading,
    Failed(&'a Error),
    Nothing,
}

impl Directory {
    pub fn new(world: &mut World) -> Self {
        let (servers, places, last_places, failures, runs) = Default::default();
        let (crowds, statuses) = (query(world), query(world));
        Self { crowds, statuses, servers, places, last_places, failures, runs }
    }

    /// Takes out the crowds' servers, and says whether any crowd has come, gone or been replaced.
    pub fn open(&mut self, world: &mut World, frame: u64) -> bool {
        self.runs += 1;
        self.last_places.clone_from(&self.places);
        self.places.clear();
        for (entity, _, archetype) in self.crowds.iter(world) {
            let place =
                if is_disabled(world, archetype) { Place::Disabled } else { Place::Server(0) };
            self.places.push((entity, place));
        }
        let mut has_changed = false;
        // Each server's position is known only once they have all been taken and sorted.
        for &(entity, place) in &self.places {
            let mut crowd = world.get_mut::<Crowd>(entity).expect("it was just listed");
            crowd.report = Report::default();
            if let Some(mut server) = crowd.server.take_if(|_| place != Place::Disabled) {
                has_changed |= server.begin(world, entity, frame, self.runs);
                self.servers.push(server);
            }
        }
        self.servers.sort_unstable_by_key(|server| (server.identity(), server.crowd.index_u32()));
        self.places.retain(|&(_, place)| place == Place::Disabled);
        let servers = self.servers.iter().enumerate();
        self.places.extend(servers.map(|(place, server)| (server.crowd, Place::Server(place))));
        for (entity, status, has_crowd, archetype) in self.statuses.iter(world) {
            let place = if is_disabled(world, archetype) {
                Place::Disabled
            } else {
                Place::Status(status.last_changed())
            };
            self.places.extend((!has_crowd).then_some((entity, place)));
        }
        self.places.sort_unstable_by_key(|&(entity, _)| entity);
        self.last_places.reserve(self.places.len().saturating_sub(self.last_places.len()));

        if self.places == self.last_places {
            return has_changed;
        }
        self.failures.clear();
        for (entity, status, ..) in self.statuses.iter(world) {
            if let CrowdStatus::Failed(error) = &*status {
                self.failures.push((entity, error.clone()));
            }
        }
        true
    }

    /// Gives the servers back to their crowds, with what each did.
    pub fn close(&mut self, world: &mut World) {
        for mut server in self.servers.drain(..) {
            let mut crowd = world.get_mut::<Crowd>(server.crowd).expect("nothing is despawned");
            crowd.report = server.end();
            crowd.server = Some(server);
        }
    }

    /// Resets every crowd's report, for a frame in which nothing ran.
    pub fn clear_reports(&mut self, world: &mut World) {
        self.crowds.iter_mut(world).for_each(|(_, mut crowd, _)| crowd.report = Report::default());
    }

    pub fn servers_in(&mut self, role: Role) -> impl Iterator<Item = &mut Server> {
        self.servers.iter_mut().map(Box::as_mut).filter(move |server| server.role.id == role.id)
    }

    #[inline]
    pub fn find(&mut self, crowd: Entity) -> Entry<'_> {
        let found = self.places.binary_search_by_key(&crowd, |&(entity, _)| entity);
        match found.map(|found| self.places[found]).map(|(_, place)| place) {
            Err(_) => Entry::Nothing,
            Ok(Place::Server(place)) => Entry::Server(&mut self.servers[place]),
            Ok(Place::Disabled) => Entry::Disabled,
            Ok(Place::Status(_)) => {
                let failure = self.failures.iter().find(|(entity, _)| *entity == crowd);
                failure.map_or(Entry::Loading, |(_, error)| Entry::Failed(error))
            }
        }
    }
}

fn is_disabled(world: &World, archetype: &Archetype) -> bool {
    disabling(world).any(|id| archetype.contains(id))
}
