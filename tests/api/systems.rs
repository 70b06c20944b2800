//! Users' systems in the compiler, and the facts that they can query.

use std::sync::{Arc, Mutex};

use nervure::graph::bevy_ecs::{self, prelude::*};
use nervure::graph::{
    Builder, Constant, GraphRef, Materialised, Names, OpId, OperatorProfile, OutputNames, Phase,
    TableLayout, TensorType,
};
use nervure::{DType, Dim, Error, ErrorKind, Options, RemapTable};
use nervure_tests::{CARTPOLE, assert_refused, noise, run, tensor};

#[test]
fn systems_run_on_the_graphs_world_in_the_order_of_their_phases() {
    #[derive(Component)]
    struct Seen;

    let log = Arc::new(Mutex::new(Vec::new()));
    let count = |phase| {
        let log = log.clone();
        move |operators: Query<Has<Seen>, With<OpId>>, names: Query<&OutputNames>| {
            let seen = operators.iter().filter(|&is_seen| is_seen).count();
            log.lock().unwrap().push((phase, seen, names.iter().count()));
        }
    };
    let mark = |operators: Query<Entity, With<OpId>>, mut commands: Commands| {
        operators.iter().for_each(|op| _ = commands.entity(op).insert(Seen));
    };
    let phases = [Phase::Materialise, Phase::NameOutputs, Phase::Simplify, Phase::Infer];
    let options = phases
        .into_iter()
        .fold(Options::new(), |options, phase| options.system(phase, count(phase)));
    let options = options.system(Phase::Infer, mark);

    // Options serve any number of models, though a system is tied to one world.
    for _ in 0..2 {
        let model = options.load(CARTPOLE).unwrap();
        let expected = [
            (Phase::Infer, 0, 0),
            (Phase::Simplify, 7, 0),
            (Phase::NameOutputs, 5, 0),
            (Phase::Materialise, 5, 2),
        ];
        assert_eq!(std::mem::take(&mut *log.lock().unwrap()), expected);
        for rows in [1, 9, 100] {
            run(&model, noise(0, &[rows, 4]));
        }
        assert_eq!(model.plans_compiled(), 1, "a system that runs once for a model pins no size");
    }
}

#[test]
fn a_system_can_refuse_a_model() {
    let refuse = |graph: GraphRef| -> Result {
        let first = graph.label(graph.order()?[0]);
        Err(Error::new(ErrorKind::Limit, "it is too wide").at(&first).into())
    };
    let error = Options::new().system(Phase::Simplify, refuse).load(CARTPOLE).unwrap_err();
    assert_eq!(
        (error.kind(), &*error.node().unwrap().file_nodes()[0].name),
        (ErrorKind::Limit, "layer1")
    );
    let refuse = || -> Result { Err("not today".into()) };
    assert_refused(Options::new().system(Phase::Simplify, refuse).load(CARTPOLE), "not today");
}

#[test]
fn types_tables_constants_and_names_are_components() {
    let mut g = Builder::new("facts");
    let ids = g.input("ids", DType::I64, [Dim::named("rows")]).unwrap();
    let table = RemapTable::new((0..100i64).map(|key| (key << 40, key))).unwrap();
    let slots = g.remap(ids, &table, None).unwrap();
    let made = Constant::deferred_fill::<f32>(&[100, 3], |_| Ok(())).unwrap();
    let (made, plain) = (g.constant("made", made), g.constant("plain", tensor(&[3], &[1f32; 3])));
    let vectors = g.gather(made, slots, 0).unwrap();
    let shifted = g.add(vectors, plain).unwrap();
    g.output("shifted", shifted).unwrap();
    let model = Options::new().compile(g.finish()).unwrap();

    let world = model.graph().world();
    let mut layouts = world.try_query::<&TableLayout>().unwrap();
    assert_eq!(
        layouts.single(world).map(|layout| (layout.kind, layout.keys)).unwrap(),
        ("hashed", 100)
    );
    let mut made = world.try_query_filtered::<&Names, With<Materialised>>().unwrap();
    assert_eq!(made.single(world).unwrap()[..], ["made".into()]);
    let mut outputs = world.try_query::<(&OutputNames, &TensorType)>().unwrap();
    let (names, ty) = outputs.single(world).unwrap();
    assert_eq!((&*names.0[0], &*ty.to_string()), ("shifted", "f32[rows, 1, 3]"));
}

#[test]
fn a_profile_is_a_component_of_each_operator() {
    let read = Options::new().read(CARTPOLE).unwrap();
    let model = Options::new().compile(read.clone()).unwrap();
    let profile = model.session().profile(noise(0, &[1, 4]), 3).unwrap();
    let as_read = [4 * 16, 4 * 16, 16 * 16, 16 * 16, 16 * 2, 0, 0];
    for (mut graph, expected) in
        [(read, &as_read[..]), (model.graph().clone(), &[4 * 16, 16 * 16, 16 * 2, 0, 0])]
    {
        OperatorProfile::attach(&mut graph, &profile);
        let found = Vec::from_iter(graph.each::<OperatorProfile>().map(|(_, profile)| profile));
        assert!(found.iter().all(|operator| operator.time == profile[operator.steps[0]].time));
        assert_eq!(
            Vec::from_iter(found.iter().map(|operator| operator.multiply_adds / 3)),
            expected
        );
    }
}
