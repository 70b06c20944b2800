//! Real policies as crowds.

use bytemuck::Pod;
use libtest_mimic::Trial;
use nervure::ecs::bevy_ecs::component::Mutable;
use nervure::ecs::bevy_ecs::prelude::*;
use nervure::ecs::{Agent, Budget, Crowd, FrameNumber, Wiring, run_models};
use nervure::{Dim, InstructionSet, Model, Options, Port, Tensor};
use nervure_tests::agents::{Floats, Index};
use nervure_tests::corpus::{Case, GROUPS, trials, trials_with};
use nervure_tests::lifting::check_lifting;
use nervure_tests::skips::{Skipped, Skips};
use nervure_tests::{run, tensor};

const AGENTS: u64 = 77;

pub fn all() -> Vec<Trial> {
    let exports: [(_, fn(&Case)); 7] = [
        ("policies/lite3-ppo", dense::<45, 12>),
        ("policies/mujoco-go1", dense::<48, 12>),
        ("policies/mujoco-leap-hand", dense::<57, 16>),
        ("policies/ros2-policy-external-data", dense::<13, 2>),
        ("policies/unitree-g1-velocity", dense::<480, 29>),
        ("policies/wildbg-contact", dense::<202, 6>),
        ("policies/ncf-recommender", recommender),
    ];
    let crowds =
        exports.into_iter().flat_map(|(case, test)| trials("runs_as_a_crowd", &[case], test));
    let rollbacks = [
        trials("rolls_back_exactly", &["policies/mlagents-hallway"], hallway),
        trials("rolls_back_exactly", &["models/mlagents-gridworld"], gridworld),
        trials("counts_alike_on_every_instruction_set", &PRICED, counts_alike),
    ];
    static SKIPS: Skips = Skips::expecting(31);
    let lifted = |name, case| SKIPS.trial(name, move || has_the_same_bits_lifted(&case));
    let lifts = trials_with("has_the_same_bits_lifted", &GROUPS[..6], lifted);
    crowds.chain(rollbacks.into_iter().flatten()).chain(lifts).collect()
}

/// Models whose steps differ between instruction sets, and two whose steps don't.
const PRICED: [&str; 7] = [
    "exports/board-resnet-qdq",
    "exports/board-resnet-dynamic-int8",
    "models/tinyhack-cinecla-qdq",
    "tflite/microwakeword-vad",
    "tflite/mlperf-resnet8-int8",
    "models/mlagents-gridworld",
    "policies/mlagents-walker",
];

fn counts_alike(case: &Case) {
    let schedules = Vec::from_iter(InstructionSet::available().map(|set| {
        let model = Options::new().simd(set).load(case.model()).unwrap();
        let zeros = |port: &Port| {
            let shape = Vec::from_iter(port.shape().unwrap().iter().map(Dim::least));
            Tensor::zeros(port.dtype().unwrap(), &shape).unwrap()
        };
        let inputs = Vec::from_iter(model.inputs().iter().map(zeros));
        let bytes = run(&model, &inputs)[0].as_bytes().len();
        let mut wiring = Wiring::new().output_with(0, bytes, |_: &mut Index, _| {});
        for (port, input) in inputs.iter().enumerate() {
            wiring = wiring.input_with(port, input.as_bytes().len(), |_: &Index, row| row.fill(0));
        }
        let mut world = World::new();
        let crowd = world.spawn(Crowd::new(&model, &wiring).unwrap()).id();
        let agent = world.spawn((Agent::new(crowd, 0), Index::<0>(0))).id();
        Vec::from_iter([1, 300_000].into_iter().flat_map(|work| [work; 60]).map(|work| {
            world.insert_resource(Budget::work(work));
            run_models(&mut world);
            world.get::<Agent>(agent).unwrap().to_bytes()
        }))
    }));
    assert!(schedules.iter().all(|schedule| *schedule == schedules[0]));
    assert!(
        Agent::from_bytes(Entity::PLACEHOLDER, &schedules[0][119]).unwrap().stream().step() > 0
    );
}

fn hallway(case: &Case) {
    let wiring = Wiring::new().input::<Floats<105>>("obs_0").input::<Floats<3>>("obs_1");
    let wiring = wiring.state("recurrent_out", "recurrent_in");
    rolls_back(case, wiring, 500, 1_000_000, |seed| {
        (Floats::<105>::noise(seed), Floats::<3>::noise(seed))
    });
}

fn gridworld(case: &Case) {
    type Image = Floats<{ 3 * 64 * 84 }>;
    for budget in [20_000_000, 1_000_000] {
        rolls_back(case, Wiring::new().input::<Image>("obs_0"), 20, budget, Image::noise);
    }
}

/// Runs two worlds, of which one runs two frames ahead and rolls back before each frame.
fn rolls_back<B: Bundle>(
    case: &Case,
    wiring: Wiring,
    agents: u64,
    budget: u64,
    senses: fn(u64) -> B,
) {
    let wiring = wiring.constant("action_masks", tensor(&[1, 5], &[1f32; 5]));
    let (model, wiring) =
        (Model::load(case.model()).unwrap(), wiring.output::<Index>("discrete_actions"));
    let [straight, rolled] = [0, 2].map(|ahead| {
        let mut world = World::new();
        world.insert_resource(Budget::work(budget));
        let crowd = world.spawn(Crowd::new(&model, &wiring).unwrap()).id();
        let agents = Vec::from_iter(
            world.spawn_batch((0..agents).map(|id| (Agent::new(crowd, id), Index::<0>(-1)))),
        );
        let snapshot = |world: &World| {
            let save = |&entity| {
                (world.get::<Agent>(entity).unwrap().clone(), *world.get::<Index>(entity).unwrap())
            };
            Vec::from_iter(agents.iter().map(save))
        };
        let play = |world: &mut World, frame: u64| {
            (frame << 16..)
                .zip(&agents)
                .for_each(|(seed, &entity)| _ = world.entity_mut(entity).insert(senses(seed)));
            run_models(world);
        };
        Vec::from_iter((0..30).map(|frame| {
            let saved = snapshot(&world);
            (0..ahead).for_each(|more| play(&mut world, frame + more));
            if ahead > 0 {
                world.insert_resource(FrameNumber(frame));
                agents
                    .iter()
                    .zip(saved)
                    .for_each(|(&entity, saved)| _ = world.entity_mut(entity).insert(saved));
            }
            play(&mut world, frame);
            Vec::from_iter(
                snapshot(&world).into_iter().map(|(agent, action)| (agent.stream().step(), action)),
            )
        }))
    });
    assert!(straight == rolled && rolled[29].iter().map(|&(step, _)| step).sum::<u64>() >= 5);
}

fn has_the_same_bits_lifted(case: &Case) -> Result<(), Skipped> {
    let (model, mut inputs) = (Model::load(case.model()).unwrap(), case.inputs());
    inputs.sort_by_key(|(name, _)| model.input(name).unwrap().position());
    let graph = Options::new().read(case.model()).unwrap();
    let variables = graph.main().inputs().iter().filter_map(|port| port.variable.as_ref());
    let initial = variables.map(|variable| Tensor::clone(&variable.initial.value().unwrap()));
    check_lifting(
        &graph,
        &Vec::from_iter(inputs.into_iter().map(|(_, value)| value).chain(initial)),
    )
}

fn dense<const INPUTS: usize, const OUTPUTS: usize>(case: &Case) {
    check::<Floats<OUTPUTS>, _>(case, Wiring::new().input::<Floats<INPUTS>>(0), |id| {
        let senses = Floats::<INPUTS>::noise(id);
        (senses, vec![tensor(&[1, INPUTS], &senses.0)])
    });
}

fn recommender(case: &Case) {
    check::<Floats<1>, _>(case, Wiring::new().input::<Index<0>>(0).input::<Index<1>>(1), |id| {
        let ids = [id as i64 % 7, id as i64 % 11];
        ((Index::<0>(ids[0]), Index::<1>(ids[1])), ids.map(|id| tensor(&[1, 1], &[id])).into())
    });
}

/// `inputs` gives an agent's inputs both as components and as tensors.
fn check<Output: Component<Mutability = Mutable> + Pod, B: Bundle>(
    case: &Case,
    wiring: Wiring,
    inputs: impl Fn(u64) -> (B, Vec<Tensor>),
) {
    let (mut world, model) = (World::new(), Model::load(case.model()).unwrap());
    let crowd = Crowd::new(&model, &wiring.output::<Output>(0)).unwrap();
    assert!(crowd.is_batched());
    let crowd = world.spawn(crowd).id();
    let spawn = |id| {
        let (components, tensors) = inputs(id);
        (world.spawn((Agent::new(crowd, id), components, Output::zeroed())).id(), tensors)
    };
    let agents = Vec::from_iter((0..AGENTS).map(spawn));
    run_models(&mut world);
    for (agent, tensors) in agents {
        let actual = bytemuck::bytes_of(world.get::<Output>(agent).unwrap());
        assert_eq!(actual, run(&model, tensors)[0].as_bytes());
    }
}
