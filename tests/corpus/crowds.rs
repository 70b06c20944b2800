//! Real policies as crowds.

use bytemuck::Pod;
use libtest_mimic::Trial;
use nervure::ecs::bevy_ecs::component::Mutable;
use nervure::ecs::bevy_ecs::prelude::*;
use nervure::ecs::{Agent, Crowd, Wiring, run_models};
use nervure::{Model, Options, Tensor};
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
    static SKIPS: Skips = Skips::expecting(26);
    let lifted = |name, case| SKIPS.trial(name, move || has_the_same_bits_lifted(&case));
    crowds.chain(trials_with("has_the_same_bits_lifted", &GROUPS, lifted)).collect()
}

fn has_the_same_bits_lifted(case: &Case) -> Result<(), Skipped> {
    let (model, mut inputs) = (Model::load(case.model()).unwrap(), case.inputs());
    inputs.sort_by_key(|(name, _)| model.input(name).unwrap().position());
    let graph = Options::new().read(case.model()).unwrap();
    let variables = graph.main().inputs().iter().filter_map(|port| port.variable.as_ref());
    let initial = variables.map(|own| Tensor::clone(&own.initial.value().unwrap()));
    check_lifting(&graph, &Vec::from_iter(inputs.into_iter().map(|own| own.1).chain(initial)))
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
        ((Index::<0>(ids[0]), Index::<1>(ids[1])), ids.map(|own| tensor(&[1, 1], &[own])).into())
    });
}

/// `inputs` gives an agent's as components, and as tensors.
fn check<Output: Component<Mutability = Mutable> + Pod, B: Bundle>(
    case: &Case,
    wiring: Wiring,
    inputs: impl Fn(u64) -> (B, Vec<Tensor>),
) {
    let (mut world, model) = (World::new(), Model::load(case.model()).unwrap());
    let crowd = Crowd::new(&model, &wiring.output::<Output>(0)).unwrap();
    assert!(crowd.is_batched());
    let crowd = world.spawn(crowd).id();
    let agents = Vec::from_iter(
        (0..AGENTS)
            .map(|id| world.spawn((Agent::new(crowd, id), inputs(id).0, Output::zeroed())).id()),
    );
    run_models(&mut world);
    for (id, agent) in (0..).zip(agents) {
        assert_eq!(
            bytemuck::bytes_of(world.get::<Output>(agent).unwrap()),
            run(&model, inputs(id).1)[0].as_bytes()
        );
    }
}
