//! Whatever happens around it, an agent decides as it would alone.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nervure::ecs::bevy_ecs::{self, prelude::*};
use nervure::ecs::{Agent, Budget, Cadence, Crowd, FrameNumber, Job, run_models};
use nervure::{Model, Options, Stream, Tensor};
use nervure_tests::agents::{Action, Export, Index, KINDS, Senses, UNITS, policy, wiring};
use nervure_tests::{seeded, tensor};
use proptest::prelude::*;

const SEED: u64 = 7;

#[derive(Clone, Debug)]
enum Event {
    Frames(usize),
    Spawn {
        count: usize,
        cadence: Cadence,
        priority: u16,
    },
    /// Each of these is done to every n-th agent.
    Despawn(usize),
    Reset(usize),
    Request(usize),
    Spoil(usize),
    Budget(Budget),
    Snapshot,
    Restore {
        rewinds: bool,
    },
    Swap(Export, usize),
}

fn exports() -> impl Strategy<Value = Export> {
    prop::sample::select(&[Export::Batched, Export::Single, Export::Dynamic][..])
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let cadence =
        prop::sample::select(&[Cadence::Every(1), Cadence::Every(3), Cadence::OnDemand][..]);
    let ticking = |ticks| {
        let now = AtomicU64::new(0);
        Budget::time(Duration::from_micros(ticks))
            .with_clock(move || Duration::from_micros(now.fetch_add(1, Relaxed)))
    };
    let budget = prop_oneof![
        Just(Budget::UNLIMITED),
        (14..25u32).prop_map(|power| Budget::work(1 << power)),
        (0..60u64).prop_map(ticking),
    ];
    let event = prop_oneof![
        6 => (1..5usize).prop_map(Event::Frames),
        2 => (1..80usize, cadence, 0..4u16).prop_map(|(count, cadence, priority)| Event::Spawn { count, cadence, priority }),
        3 => (prop::sample::select(&[Event::Despawn, Event::Reset, Event::Request, Event::Spoil][..]), 1..9usize)
            .prop_map(|(event, every)| event(every)),
        2 => budget.prop_map(Event::Budget),
        1 => Just(Event::Snapshot),
        1 => any::<bool>().prop_map(|rewinds| Event::Restore { rewinds }),
        1 => (exports(), 1..3usize).prop_map(|(export, threads)| Event::Swap(export, threads)),
    ];
    prop::collection::vec(event, 30)
}

/// What an agent should have, worked out with a session.
#[derive(Component, Clone)]
struct Expected {
    stream: Stream,
    memory: Tensor,
    action: Action,
}

type Saved = (Agent, Senses, Index, Action, Expected);

struct Simulation {
    world: World,
    crowd: Entity,
    model: Model,
    jobs: Option<Arc<Mutex<Vec<Job>>>>,
    agents: Vec<Entity>,
    saved_frame: FrameNumber,
    saved: Vec<(Entity, Saved)>,
    decisions: usize,
}

fn zeros() -> Tensor {
    tensor(&[2, 1, UNITS], &[0f32; 2 * UNITS])
}

impl Simulation {
    fn swap(&mut self, export: Export, threads: usize) {
        self.model = policy(export, &Options::new().threads(threads));
        let mut wiring = wiring().seed(SEED);
        if let Some(jobs) = self.jobs.clone() {
            wiring = wiring.background(move |job| jobs.lock().unwrap().push(job));
        }
        let crowd = Crowd::new(&self.model, &wiring).unwrap();
        assert_eq!(crowd.is_batched(), export != Export::Dynamic);
        self.world.entity_mut(self.crowd).insert(crowd);
    }

    fn each(&mut self, every: usize, change: impl Fn(EntityWorldMut<'_>)) {
        for &entity in self.agents.iter().step_by(every) {
            self.world.get_entity_mut(entity).into_iter().for_each(&change);
        }
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Frames(count) => (0..count).for_each(|_| self.frame()),
            Event::Spawn { count, cadence, priority } => (0..count).for_each(|_| {
                let id = self.agents.len() as u64;
                let agent =
                    Agent::new(self.crowd, id).with_cadence(cadence).with_priority(priority);
                let expected =
                    Expected { stream: agent.stream(), memory: zeros(), action: Action::noise(0) };
                let bundle = (
                    Senses::noise(id),
                    Index::<0>(id as i64 % KINDS),
                    expected.action,
                    expected,
                    agent,
                );
                self.agents.push(self.world.spawn(bundle).id());
            }),
            Event::Despawn(every) => self.each(every + 1, |entity| entity.despawn()),
            Event::Reset(every) => self.each(every, |mut entity| {
                entity.get_mut::<Agent>().unwrap().reset_state();
                entity.get_mut::<Expected>().unwrap().memory = zeros();
            }),
            Event::Request(every) => {
                self.each(every, |mut entity| entity.get_mut::<Agent>().unwrap().request())
            }
            // A run that is under way has read the old kind, so they become new agents.
            Event::Spoil(every) => self.each(every + 2, |mut entity| {
                let stream =
                    Stream::new(entity.get::<Agent>().unwrap().stream().id() + (1 << 32), 0);
                entity.get_mut::<Agent>().unwrap().set_stream(stream);
                entity.get_mut::<Expected>().unwrap().stream = stream;
                entity.insert(Index::<0>(KINDS));
            }),
            Event::Budget(budget) => self.world.insert_resource(budget),
            Event::Snapshot => {
                let mut all =
                    self.world.query::<(Entity, (&Agent, &Senses, &Index, &Action, &Expected))>();
                let saved = all.iter(&self.world).map(
                    |(entity, (agent, senses, kind, action, expected))| {
                        (entity, (agent.clone(), *senses, *kind, *action, expected.clone()))
                    },
                );
                (self.saved_frame, self.saved) = (*self.world.resource(), saved.collect());
            }
            Event::Restore { rewinds } => {
                if rewinds {
                    self.world.insert_resource(self.saved_frame);
                }
                for (entity, saved) in self.saved.clone() {
                    self.world
                        .get_entity_mut(entity)
                        .map(|mut entity| _ = entity.insert(saved))
                        .ok();
                }
            }
            Event::Swap(export, threads) => self.swap(export, threads),
        }
    }

    /// An agent's senses change only with its decisions, so it doesn't matter when they were read.
    fn frame(&mut self) {
        run_models(&mut self.world);
        let frame = self.world.resource::<FrameNumber>().0;
        for jobs in self.jobs.iter().filter(|_| !frame.is_multiple_of(3)) {
            // Some are lost, and must be offered again.
            jobs.lock().unwrap().drain(..).filter(|_| !frame.is_multiple_of(7)).for_each(Job::run);
        }

        let mut all = self.world.query::<(&Agent, &mut Senses, &Index, &Action, &mut Expected)>();
        let mut session = self.model.session();
        session.set_seed(SEED);
        for (agent, mut senses, kind, action, mut expected) in all.iter_mut(&mut self.world) {
            if agent.stream() != expected.stream {
                session.set_streams([expected.stream]);
                let outputs = session
                    .run([&tensor(&[1, 6], &senses.0), &tensor(&[1], &[kind.0]), &expected.memory])
                    .unwrap();
                expected.action.0.copy_from_slice(outputs["action"].as_slice().unwrap());
                expected.memory = outputs["next"].clone();
                expected.stream = session.streams()[0];
                *senses = Senses::noise(expected.stream.id() << 20 | expected.stream.step());
                self.decisions += 1;
            }
            assert_eq!((agent.stream(), action), (expected.stream, &expected.action));
            assert!(
                agent.state() == expected.memory.as_bytes()
                    || (agent.state().is_empty() && expected.memory == zeros())
            );
            assert!(agent.error().is_none() || kind.0 == KINDS);
        }
    }
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn each_decision_has_the_bits_of_that_agent_run_alone(
        (export, threads, in_background) in (exports(), 1..4usize, prop::bool::weighted(0.2)),
        events in events(),
    ) {
        let mut world = World::new();
        world.init_resource::<FrameNumber>();
        let (crowd, model) = (world.spawn_empty().id(), policy(export, &Options::new()));
        let (agents, saved_frame, saved, decisions) = Default::default();
        let jobs = in_background.then(Arc::default);
        let mut simulation = Simulation { world, crowd, model, jobs, agents, saved_frame, saved, decisions };
        simulation.swap(export, threads);
        simulation.apply(Event::Spawn { count: 50, cadence: Cadence::Every(1), priority: 0 });
        events.into_iter().for_each(|event| simulation.apply(event));

        // No agent has been lost on the way.
        let streams = |world: &mut World| {
            let mut all = world.query::<(&Agent, &Index)>();
            let is_waiting = |(agent, kind): &(&Agent, &Index)| agent.cadence() != Cadence::OnDemand && kind.0 < KINDS;
            Vec::from_iter(all.iter(world).filter(is_waiting).map(|(agent, _)| agent.stream()))
        };
        let before = streams(&mut simulation.world);
        simulation.apply(Event::Budget(Budget::UNLIMITED));
        simulation.apply(Event::Frames(12));
        prop_assert!(before.iter().zip(streams(&mut simulation.world)).all(|(old, new)| new.step() > old.step()));
        prop_assert!(simulation.decisions >= before.len());
    }
}
