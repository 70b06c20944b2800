//! Joining components to ports.

use nervure::ecs::bevy_ecs::prelude::*;
use nervure::ecs::{Agent, Crowd, Wiring, run_models};
use nervure::graph::{Attributes, Builder};
use nervure::{DType, Dim, Model, Options};
use nervure_tests::agents::{Action, Export, Floats, Index, Senses, policy, wiring};
use nervure_tests::{assert_refused, tensor};

#[test]
fn a_wiring_that_doesnt_fit_is_refused_with_the_reason() {
    let bare = || Wiring::new().input::<Senses>("senses").input::<Index>("kind");
    let cases = [
        (bare(), "no output is wired"),
        (bare().output::<Action>("action"), "nothing is wired to input `memory`"),
        (wiring().input::<Senses>("senses"), "input `senses` is wired twice"),
        (wiring().output::<Action>("aim"), "there is no output `aim`"),
        (
            wiring().output::<Senses>("action"),
            "output `action` has 3 of f32 for an agent, which is 12 bytes, but `nervure_tests::agents::Floats<6>` is 24",
        ),
        (
            Wiring::new().input::<Floats<12>>(0).output::<Action>(0),
            "input `senses` has 6 of f32 for an agent, which is 24 bytes",
        ),
        (
            bare().output::<Action>(0).state("action", "memory"),
            "output `action` gives an agent 3 of f32, but input `memory` needs 384 of f32",
        ),
        (
            Wiring::new().output::<Action>(0).constant("kind", tensor(&[1], &[0f32])),
            "holds f32, but the model needs i64",
        ),
    ];
    for export in [Export::Batched, Export::Single, Export::Dynamic] {
        let model = policy(export, &Options::new());
        cases.iter().for_each(|(wiring, part)| assert_refused(Crowd::new(&model, wiring), part));
    }
}

/// `total` is the sum of `samples` times `gain`, and `entry` can only fail.
fn mixer() -> Model {
    let mut g = Builder::new("mixer");
    let samples =
        g.input("samples", DType::F32, [Dim::named("batch"), Dim::named("count")]).unwrap();
    let (gain, index) =
        (g.input("gain", DType::F32, [1]).unwrap(), g.input("index", DType::I64, [1]).unwrap());
    let (across, nothing) =
        (g.constant(None, tensor(&[1], &[1i64])), g.constant(None, tensor(&[0], &[0f32; 0])));
    let total = g
        .op("ReduceSum", Attributes::new(), [samples, across])
        .and_then(|sum| g.mul(sum, gain))
        .unwrap();
    let entry = g.gather(nothing, index, 0).unwrap();
    g.output("total", total).and_then(|()| g.output("entry", entry)).unwrap();
    Options::new().compile(g.finish()).unwrap()
}

#[test]
fn each_role_has_its_own_crowd_and_only_what_is_wired_is_computed() {
    struct Loud;
    let (mut world, model) = (World::new(), mixer());
    let samples = Wiring::new().input::<Floats<3>>("samples");
    let quiet =
        samples.clone().constant("gain", tensor(&[1], &[0.5f32])).output::<Floats<1, 1>>("total");
    // This input has no batch axis, and each agent still gets its own.
    let loud = samples.input::<Floats<1>>("gain").output::<Floats<1, 2>>("total").role::<Loud>();
    let [quiet, loud] =
        [quiet, loud].map(|wiring| world.spawn(Crowd::new(&model, &wiring).unwrap()).id());
    for (id, gain) in [(0, 10.0), (1, 100.0)] {
        let outputs = (Floats::<1, 1>([0.0]), Floats::<1, 2>([0.0]));
        world.spawn((
            Agent::new(quiet, id),
            Agent::<Loud>::in_role(loud, id),
            Floats::<3>([1.0, 2.0, id as f32]),
            Floats::<1>([gain]),
            outputs,
        ));
    }
    run_models(&mut world);
    let mut totals = world.query::<(&Floats<1, 1>, &Floats<1, 2>)>();
    assert_eq!(
        Vec::from_iter(totals.iter(&world).map(|own| (own.0.0[0], own.1.0[0]))),
        [(1.5, 30.0), (2.0, 400.0)]
    );
}
