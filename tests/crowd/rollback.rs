//! Under a budget of work, a game that rolls back, or moves to another world, goes as one that doesn't.

use std::collections::BTreeMap;

use nervure::ecs::bevy_ecs::entity_disabling::Disabled;
use nervure::ecs::bevy_ecs::prelude::*;
use nervure::ecs::{Agent, Budget, Cadence, Crowd, FrameNumber, Request, Wiring, run_models};
use nervure::{InstructionSet, Model, Options};
use nervure_tests::agents::{self, Action, Export, Index, KINDS, Senses};
use nervure_tests::{CARTPOLE, noise, seeded};
use proptest::prelude::*;

const FRAMES: u64 = 36;

#[derive(Clone, Copy, Debug)]
enum Brain {
    Policy(Export),
    /// A model whose cost depends on its inputs.
    Attentive,
}

impl Brain {
    fn compile(self, options: &Options) -> Crowd {
        let (model, wiring) = match self {
            Self::Policy(export) => (agents::policy(export, options), agents::wiring()),
            Self::Attentive => (
                agents::attentive(options),
                Wiring::new().input::<Senses>("senses").output::<Action>("action"),
            ),
        };
        Crowd::new(&model, &wiring).unwrap()
    }
}

/// Everything that happens in a game follows from these rules and the frame's number.
#[derive(Clone, Debug)]
struct Rules {
    brains: Vec<Brain>,
    budget: u64,
    seed: u64,
}

/// An agent's crowd and id. Crowds use the same ids.
type Name = (usize, u64);

/// What the manual says to save, and the game's own component.
#[derive(Clone)]
struct Saved {
    agent: Agent,
    action: Action,
    is_disabled: bool,
}

#[derive(Clone)]
struct Snapshot {
    frame: FrameNumber,
    agents: BTreeMap<Name, Saved>,
}

struct Game {
    rules: Rules,
    world: World,
    crowds: Vec<Entity>,
    agents: BTreeMap<Name, Entity>,
}

impl Game {
    /// Each `machine` has other threads, instructions and entities, and some have a request pending.
    fn new(rules: &Rules, machine: usize) -> Self {
        let sets = Vec::from_iter(InstructionSet::available());
        let options = Options::new().threads(1 + machine % 3).simd(sets[machine % sets.len()]);
        let mut world = World::new();
        world.insert_resource(Budget::work(rules.budget));
        world.init_resource::<FrameNumber>();
        let mut crowds = Vec::from_iter(rules.brains.iter().map(|_| world.spawn_empty().id()));
        if machine % 2 == 1 {
            crowds.reverse();
            let mut request = Request::new(Model::load(CARTPOLE).unwrap().session());
            request.submit(noise(0, &[500, 4])).unwrap();
            world.spawn(request);
        }
        for (&crowd, brain) in crowds.iter().zip(&rules.brains) {
            world.entity_mut(crowd).insert(brain.compile(&options));
        }
        Self { rules: rules.clone(), world, crowds, agents: BTreeMap::new() }
    }

    fn frame_number(&self) -> u64 {
        self.world.resource::<FrameNumber>().0
    }

    /// Plays a frame. With a `guess` other than 0 different things happen, as when a prediction is
    /// wrong.
    fn play(&mut self, guess: u64) {
        let frame = self.frame_number();
        let mut random = fastrand::Rng::with_seed(self.rules.seed ^ frame << 8 ^ guess << 32);
        let cadences =
            [Cadence::Every(1), Cadence::Every(3), Cadence::Staggered(4), Cadence::OnDemand];
        for number in 0..if frame == 0 { 8 } else { random.u64(..8) / 6 } {
            let (id, cadence) = (8 * frame + number, cadences[random.usize(..4)]);
            let priority = random.u16(..3);
            for (place, &crowd) in self.crowds.iter().enumerate() {
                let agent = Agent::new(crowd, id).with_cadence(cadence).with_priority(priority);
                self.agents.insert((place, id), self.world.spawn((agent, Action::noise(0))).id());
            }
        }
        self.agents.retain(|_, &mut entity| {
            let mut entity = self.world.entity_mut(entity);
            let kind = if random.u8(..40) == 0 { KINDS } else { random.i64(0..KINDS) };
            entity.insert((Senses::noise(random.u64(..)), Index::<0>(kind)));
            let mut agent = entity.get_mut::<Agent>().unwrap();
            match random.u8(..150) {
                0 => {
                    entity.despawn();
                    return false;
                }
                1 => _ = entity.insert(Disabled),
                2 => agent.reset_state(),
                3 => agent.set_cadence(cadences[random.usize(..4)]),
                4..8 => agent.set_priority(random.u16(..5)),
                8..20 => agent.request(),
                20..50 => _ = entity.remove::<Disabled>(),
                _ => {}
            }
            true
        });
        run_models(&mut self.world);
    }

    fn snapshot(&self) -> Snapshot {
        let save = |(&name, &entity): (&Name, &Entity)| {
            let entity = self.world.entity(entity);
            let (agent, action) = (entity.get::<Agent>().unwrap().clone(), *entity.get().unwrap());
            (name, Saved { agent, action, is_disabled: entity.contains::<Disabled>() })
        };
        Snapshot { frame: *self.world.resource(), agents: self.agents.iter().map(save).collect() }
    }

    fn restore(&mut self, snapshot: Snapshot) {
        self.world.insert_resource(snapshot.frame);
        self.agents.retain(|name, &mut entity| {
            snapshot.agents.contains_key(name) || !self.world.despawn(entity)
        });
        for (name, Saved { mut agent, action, is_disabled }) in snapshot.agents.into_iter().rev() {
            // The snapshot may be from another world.
            let (place, _) = name;
            agent.set_crowd(self.crowds[place]);
            let entity = *self.agents.entry(name).or_insert_with(|| self.world.spawn_empty().id());
            let mut entity = self.world.entity_mut(entity);
            entity.insert((agent, action)).remove::<Disabled>();
            if is_disabled {
                entity.insert(Disabled);
            }
        }
    }

    /// Takes a snapshot, which may be another world's, through bytes.
    fn load(&mut self, mut snapshot: Snapshot) {
        for (&(place, _), saved) in &mut snapshot.agents {
            saved.agent = Agent::from_bytes(self.crowds[place], &saved.agent.to_bytes()).unwrap();
            self.world.get::<Crowd>(self.crowds[place]).unwrap().check(&saved.agent).unwrap();
        }
        self.restore(snapshot);
    }

    /// Everything that can be seen of its agents and of the last frame.
    fn outcome(&self) -> impl PartialEq + std::fmt::Debug + use<> {
        let agents =
            self.snapshot().agents.into_iter().map(|(name, Saved { agent, action, .. })| {
                (name, agent.stream().step(), agent.due(), action, agent.to_bytes())
            });
        let reports = self.crowds.iter().map(|&crowd| {
            let report = self.world.get::<Crowd>(crowd).unwrap().report();
            (report.served, report.failed, report.longest_wait)
        });
        (Vec::from_iter(reports), Vec::from_iter(agents))
    }

    fn decisions(&self) -> u64 {
        self.snapshot().agents.values().map(|saved| saved.agent.stream().step()).sum()
    }
}

#[derive(Clone, Copy, Debug)]
enum Upset {
    None,
    /// Goes back this many frames, or to the start.
    RollBack(usize),
    /// Plays some frames wrongly, and takes them back.
    Mispredict(usize),
    /// Goes back, through bytes, and on in a new world.
    Move(usize),
}

fn rules() -> impl Strategy<Value = Rules> {
    let exports = [Export::Batched, Export::Single, Export::Dynamic].map(Brain::Policy);
    let brain = prop::sample::select([&exports[..], &[Brain::Attentive]].concat());
    // One agent takes some 100,000.
    let budget = (8..22u32).prop_flat_map(|power| (1u64 << power) - 256..2 << power);
    (prop::collection::vec(brain, 1..4), budget, any::<u64>())
        .prop_map(|(brains, budget, seed)| Rules { brains, budget, seed })
}

fn upsets() -> impl Strategy<Value = Vec<Upset>> {
    let upset = prop_oneof![
        12 => Just(Upset::None),
        6 => (0..4usize).prop_map(Upset::RollBack),
        2 => (0..FRAMES as usize).prop_map(Upset::RollBack),
        6 => (1..6usize).prop_map(Upset::Mispredict),
        1 => (0..3usize).prop_map(Upset::Move),
    ];
    prop::collection::vec(upset, FRAMES as usize)
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 40, ..seeded(48) })]

    #[test]
    fn the_same_decisions_come_in_the_same_frames(rules in rules(), upsets in upsets()) {
        let mut straight = Game::new(&rules, 0);
        let expected = Vec::from_iter((0..FRAMES).map(|_| { straight.play(0); straight.outcome() }));
        prop_assert!(straight.decisions() > 0 || rules.budget < 20_000);

        let (mut machine, mut snapshots) = (1, Vec::new());
        let mut game = Game::new(&rules, machine);
        for (frame, upset) in upsets.into_iter().enumerate() {
            snapshots.push(game.snapshot());
            match upset {
                Upset::None => {}
                Upset::RollBack(depth) => game.restore(snapshots[frame.saturating_sub(depth)].clone()),
                Upset::Mispredict(frames) => {
                    (0..frames).for_each(|_| game.play(1));
                    game.restore(snapshots[frame].clone());
                }
                Upset::Move(depth) => {
                    machine += 1;
                    game = Game::new(&rules, machine);
                    game.load(snapshots[frame.saturating_sub(depth)].clone());
                }
            }
            for replayed in game.frame_number() as usize..=frame {
                snapshots[replayed] = game.snapshot();
                game.play(0);
                prop_assert!(game.outcome() == expected[replayed], "in frame {} of {}", replayed, frame);
            }
        }
    }
}

#[test]
fn a_crowd_that_rolls_back_every_frame_decides_as_often() {
    for brain in [Brain::Policy(Export::Batched), Brain::Policy(Export::Dynamic), Brain::Attentive]
    {
        let rules = Rules { brains: vec![brain], budget: 20_000, seed: 1 };
        let [mut straight, mut rolled] = [0, 0].map(|machine| Game::new(&rules, machine));
        for _ in 0..60 {
            let snapshot = rolled.snapshot();
            (0..2).for_each(|_| rolled.play(0));
            rolled.restore(snapshot);
            rolled.play(0);
            straight.play(0);
        }
        assert_eq!(rolled.outcome(), straight.outcome());
        assert!((3..30).contains(&rolled.decisions()), "{brain:?}: {}", rolled.decisions());
    }
}

#[test]
fn a_paused_run_keeps_the_inputs_that_it_read() {
    let actions = [Budget::UNLIMITED, Budget::work(20_000)].map(|budget| {
        let mut world = World::new();
        let crowd = crate::spawn_crowd(&mut world, Export::Batched);
        let agent = crate::spawn(&mut world, Agent::new(crowd, 0));
        world.insert_resource(budget);
        let mut frames = 1;
        while crate::frame(&mut world, crowd).served == 0 {
            world.entity_mut(agent).insert(Senses::noise(frames));
            frames += 1;
        }
        (frames > 1, *world.get::<Action>(agent).unwrap())
    });
    let [(_, unpaused), _] = actions;
    assert_eq!(actions, [(false, unpaused), (true, unpaused)]);
}

#[test]
fn a_run_that_data_makes_longer_takes_more_frames() {
    let frames = [1.0, -1.0].map(|sense| {
        let mut world = World::new();
        world.insert_resource(Budget::work(200_000));
        let crowd = world.spawn(Brain::Attentive.compile(&Options::new())).id();
        for id in 0..20 {
            let senses = agents::Floats::<6>([1.0, sense, sense, sense, sense, sense]);
            world.spawn((Agent::new(crowd, id), senses, Action::noise(0)));
        }
        let mut served = 0;
        (1..).find(|_| {
            served += crate::frame(&mut world, crowd).served;
            served >= 20
        })
    });
    // Each positive sense costs a matmul of 192 × 192.
    let [six, one] = frames.map(Option::unwrap);
    assert!((22..33).contains(&six) && (4..7).contains(&one), "{frames:?}");
}
