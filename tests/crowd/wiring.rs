//! Joining components to ports.

use nervure::ecs::bevy_ecs::{self, prelude::*};
use nervure::ecs::{Agent, Budget, Cadence, Crowd, Wiring, run_models};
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
        Vec::from_iter(totals.iter(&world).map(|(quiet, loud)| (quiet.0[0], loud.0[0]))),
        [(1.5, 30.0), (2.0, 400.0)]
    );
}

#[derive(Component)]
struct Unit {
    senses: Vec<f32>,
    kind: Option<i64>,
}

fn typed() -> Wiring {
    let kind = |unit: &Unit, row: &mut [i64]| {
        row[0] = unit.kind.ok_or("it has no kind")?;
        Ok(())
    };
    let wiring = Wiring::new().read("senses", |unit: &Unit| &unit.senses).read_with("kind", kind);
    wiring.state("next", "memory")
}

#[test]
fn a_field_of_another_type_or_length_is_refused() {
    #[derive(Component)]
    struct Wrong {
        ints: [i32; 6],
        square: [[f32; 2]; 2],
        action: [i32; 3],
    }
    let action = || Wiring::new().output::<Action>("action");
    let cases = [
        (action().read(0, |wrong: &Wrong| &wrong.ints), "input `senses` holds f32, but `"),
        (action().read(0, |wrong: &Wrong| &wrong.square), "has 6 of f32 for an agent, but `"),
        (action().read_with(1, |_: &Wrong, _: &mut [f64]| Ok(())), "Wrong` is wired to it as f64"),
        (typed().write(0, |wrong: &mut Wrong| &mut wrong.action), "Wrong` is wired to it as i32"),
        (typed().write(0, |wrong: &mut Wrong| &mut wrong.square), "Wrong` has 4"),
        (typed().write_with(0, |_: &mut Wrong, _: &[bool]| Ok(())), "is wired to it as bool"),
        (wiring().input_len("senses", 7), "but the wiring says 7"),
    ];
    for export in [Export::Batched, Export::Single, Export::Dynamic] {
        let model = policy(export, &Options::new());
        cases.iter().for_each(|(wiring, part)| assert_refused(Crowd::new(&model, wiring), part));
    }
}

#[test]
fn a_closure_fails_only_its_own_agent_and_the_others_decide_as_with_bytes() {
    let write = |action: &mut Action, values: &[f32]| {
        if action.0[0].is_nan() {
            return Err("it is broken".into());
        }
        action.0 = values.try_into()?;
        Ok(())
    };
    let budgets = [Budget::UNLIMITED, Budget::work(30_000)];
    for (export, budget) in
        [Export::Single, Export::Dynamic, Export::Batched].into_iter().zip(budgets.iter().cycle())
    {
        // A model that was lifted to any batch is wired as it was exported.
        let model = policy(export, &Options::new().any_batch(export == Export::Single));
        let mut world = World::new();
        world.insert_resource(budget.clone());
        let [crowd, untyped] = [typed().write_with("action", write), wiring()]
            .map(|wiring| world.spawn(Crowd::new(&model, &wiring).unwrap()).id());
        let once = |crowd, id| {
            let mut agent = Agent::new(crowd, id).with_cadence(Cadence::OnDemand);
            agent.request();
            agent
        };
        let units = [(5, Some(0), 0.0), (6, None, 0.0), (6, Some(0), f32::NAN), (6, Some(0), 0.0)];
        let agents = Vec::from_iter((0..).zip(units).map(|(id, (len, kind, action))| {
            let unit = Unit { senses: Senses::noise(id).0[..len].into(), kind };
            world.spawn((once(crowd, id), unit, Floats::<3>([action; 3]))).id()
        }));
        let reference = crate::spawn(&mut world, once(untyped, 3));
        (0..30).for_each(|_| run_models(&mut world));

        let parts =
            ["it has 5 elements, but the model has 6", "Unit`: it has no kind", "it is broken"];
        for (&entity, part) in agents.iter().zip(parts) {
            let agent = world.get::<Agent>(entity).unwrap();
            assert!(agent.error().unwrap().to_string().contains(part), "{agent:?}");
            assert!(agent.state().is_empty() && agent.stream().step() == 0);
        }
        assert_eq!(world.get::<Action>(agents[0]).unwrap().0, [0.0; 3]);
        assert_eq!(crate::decisions(&world, agents[3]), 1);
        assert_eq!(world.get::<Action>(agents[3]), world.get::<Action>(reference));
    }
}

#[test]
fn an_open_size_is_settled_by_an_array_or_a_stated_length() {
    let (mut world, model) = (World::new(), mixer());
    let total = Wiring::new()
        .constant("gain", tensor(&[1], &[2f32]))
        .write("total", |total: &mut Floats<1>| &mut total.0[0]);
    let listed = total.clone().read("samples", |samples: &Floats<3>| &samples.0[..]);
    assert_refused(Crowd::new(&model, &listed), "`Wiring::input_len`");
    let array = total.read("samples", |samples: &Floats<3>| &samples.0);
    for wiring in [array, listed.input_len("samples", 3)] {
        let crowd = world.spawn(Crowd::new(&model, &wiring).unwrap()).id();
        let agent = (Agent::new(crowd, 0), Floats::<3>([1.0, 2.0, 3.0]), Floats::<1>([0.0]));
        let agent = world.spawn(agent).id();
        run_models(&mut world);
        assert_eq!(world.get::<Floats<1>>(agent).unwrap().0, [12.0]);
    }
}

#[test]
fn an_input_with_a_default_keeps_it_unless_it_is_wired() {
    use nervure_tests::onnx::{file, graph, input, node, weight};
    let inputs = ["x", "gain"].map(|name| input(name, DType::F32, &[1]));
    let gain = weight("gain", tensor(&[1], &[2f32]));
    let bytes = file(18, graph(inputs, [gain], [node("Mul", "x gain", "y", [])], "y"));
    let plain = Wiring::new().input::<Floats<1>>("x").output::<Floats<1, 2>>("y");
    let cases = [
        (plain.clone().input_len("gain", 1), 6.0),
        (plain.clone().input::<Floats<1, 1>>("gain"), 15.0),
        (plain.constant("gain", tensor(&[1], &[7f32])), 21.0),
    ];
    for any_batch in [false, true] {
        let model = Options::new().any_batch(any_batch).load_bytes(bytes.clone()).unwrap();
        for (wiring, product) in &cases {
            let mut world = World::new();
            let crowd = world.spawn(Crowd::new(&model, wiring).unwrap()).id();
            let components = (Floats::<1>([3.0]), Floats::<1, 1>([5.0]), Floats::<1, 2>([0.0]));
            let agent = world.spawn((Agent::new(crowd, 0), components)).id();
            run_models(&mut world);
            assert_eq!(world.get::<Floats<1, 2>>(agent).unwrap().0, [*product]);
        }
    }
}
