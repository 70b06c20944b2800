//! Variables, in sessions and in crowds.

use nervure::ecs::bevy_ecs::prelude::*;
use nervure::ecs::{Agent, Budget, Crowd, Request, Wiring, run_models};
use nervure::graph::{Builder, Saver};
use nervure::{DType, Model, Options};
use nervure_tests::agents::Floats;
use nervure_tests::tflite::{Field, File, accumulator, code};
use nervure_tests::{assert_refused, noise, tensor};

use crate::{floats, load};

#[test]
fn each_session_keeps_its_own_variables() {
    let (model, x) = (load(&accumulator()), tensor(&[1, 2], &[1.0f32, 2.0]));
    assert_eq!([model.inputs().len(), model.outputs().len()], [1, 1]);
    let [total] = model.variables() else { panic!("it has {:?}", model.variables()) };
    assert_eq!(total.to_string(), "variable `total`");

    let (mut session, mut other) = (model.session(), model.session());
    assert_eq!(floats(&mut session, &x), [11.0, 22.0]);
    assert_eq!(floats(&mut session, &x), [12.0, 24.0]);
    assert_eq!(floats(&mut other, &x), [11.0, 22.0]);
    assert_refused(session.run([&x, &x]), "there is no input at position 1");
    other.set_state("total", session.state(total).unwrap().unwrap()).unwrap();
    assert_eq!(floats(&mut other, &x), [13.0, 26.0]);

    session.reset_state();
    let mut y = [0.0f32; 2];
    session.run_into(&x, [("y", &mut y)]).unwrap();
    assert_eq!(y, [11.0, 22.0]);
    let mut request = Request::new(session);
    request.submit(&x).unwrap();
    let outputs = request.advance(&Budget::work(1 << 30)).unwrap().unwrap();
    assert!(outputs.values().eq([&tensor(&[1, 2], &[12.0f32, 24.0])]));
}

#[test]
fn variables_outlast_edits_and_are_saved_with_their_initial_values() {
    let (graph, x) = (
        Options::new().read_bytes(accumulator().bytes()).unwrap(),
        tensor(&[1, 2], &[1.0f32, 2.0]),
    );
    let saved = Model::load_bytes(Saver::new().to_bytes(&graph).unwrap()).unwrap();
    assert_eq!(saved.session().run(&x).unwrap()["total/next"], tensor(&[1, 2], &[11.0f32, 22.0]));

    let mut g = Builder::edit(graph);
    let (before, more) =
        (g.tensor("before").unwrap(), g.input("more", DType::F32, [1, 2]).unwrap());
    g.add(before, more).and_then(|sum| g.output("sum", sum)).unwrap();
    let mut session = Options::new().compile(g.finish()).unwrap().session();
    session.run([&x, &x]).unwrap();
    let outputs = session.run([&x, &tensor(&[1, 2], &[100.0f32; 2])]).unwrap();
    assert_eq!(outputs.to_array::<2>().unwrap()[1], &tensor(&[1, 2], &[111.0f32, 122.0]));
}

/// A recurrent layer from `[1, 2]` to `[1, 2]`, whose state is a variable tensor.
fn recurrent() -> File {
    let mut file = File::default();
    let (x, y) = (file.input("x", DType::F32, &[1, 2]), file.output("y", DType::F32, &[1, 2]));
    let shapes = [(0, &[2, 2][..]), (1, &[2, 2]), (2, &[2])];
    let [weights, recurrent, bias] =
        shapes.map(|(seed, shape)| file.constant("", &noise(seed, shape)));
    let state = file.tensor("state", DType::F32, &[1, 2]);
    file.set(state, 5, Field::Number(1));
    file.operator(code::RNN, &[x, weights, recurrent, bias, state], &[y]);
    file
}

fn wiring() -> Wiring {
    Wiring::new().input::<Floats<2>>("x").output::<Floats<2, 1>>("y")
}

#[test]
fn each_agent_keeps_its_own_variables() {
    for model in [load(&accumulator()), load(&recurrent())] {
        let (mut world, crowd) = (World::new(), Crowd::new(&model, &wiring()).unwrap());
        assert!(crowd.is_batched());
        let (crowd, mut agents) = (world.spawn(crowd).id(), Vec::new());
        for frame in 0..6 {
            for id in 30 * frame..30 * (frame + 1) {
                let parts =
                    (Agent::new(crowd, id), Floats::<2>::noise(id), Floats::<2, 1>([0.0; 2]));
                agents.push((world.spawn(parts).id(), model.session()));
            }
            let (entity, session) = &mut agents[frame as usize];
            world.get_mut::<Agent>(*entity).unwrap().reset_state();
            session.reset_state();
            run_models(&mut world);
            for (entity, session) in &mut agents {
                let x = tensor(&[1, 2], &world.get::<Floats<2>>(*entity).unwrap().0);
                assert_eq!(world.get::<Floats<2, 1>>(*entity).unwrap().0[..], floats(session, &x));
                let state = session.state(&model.variables()[0]).unwrap().unwrap();
                assert_eq!(world.get::<Agent>(*entity).unwrap().state(), state.as_bytes());
            }
        }
    }
}

#[test]
fn an_agent_that_moves_starts_new_variables_from_their_initial_values() {
    let mut world = World::new();
    let [first, second] = [recurrent(), accumulator()]
        .map(|file| world.spawn(Crowd::new(&load(&file), &wiring()).unwrap()).id());
    let agent =
        world.spawn((Agent::new(first, 0), Floats::<2>([1.0, 2.0]), Floats::<2, 1>([0.0; 2]))).id();
    run_models(&mut world);
    world.get_mut::<Agent>(agent).unwrap().set_crowd(second);
    run_models(&mut world);
    assert_eq!(world.get::<Floats<2, 1>>(agent).unwrap().0, [11.0, 22.0]);
    let wired = wiring().input::<Floats<2, 2>>("total");
    assert_refused(
        Crowd::new(&load(&accumulator()), &wired),
        "variable `total` is each agent's own",
    );
}

#[test]
fn a_saved_agent_has_its_variables_in_the_order_of_their_first_use() {
    let mut file = File::default();
    let (x, y) = (file.input("x", DType::F32, &[1, 2]), file.output("y", DType::F32, &[1, 2]));
    let [late, early, between] =
        ["late", "early", "between"].map(|name| file.tensor(name, DType::F32, &[1, 2]));
    let identity = file.constant("", &tensor(&[2, 2], &[1f32, 0.0, 0.0, 1.0]));
    let bias = file.constant("", &tensor(&[2], &[0f32; 2]));
    // Each layer adds its input to its state.
    for (input, state, output) in [(x, early, between), (between, late, y)] {
        file.set(state, 5, Field::Number(1));
        file.operator(code::RNN, &[input, identity, identity, bias, state], &[output]);
    }
    let mut world = World::new();
    let crowd = world.spawn(Crowd::new(&load(&file), &wiring()).unwrap()).id();
    let mut agent = Agent::new(crowd, 0);
    agent.set_state(bytemuck::cast_slice(&[10f32, 20.0, 100.0, 200.0]));
    let agent = world.spawn((agent, Floats::<2>([1.0, 2.0]), Floats::<2, 1>([0.0; 2]))).id();
    run_models(&mut world);
    let expected = [11f32, 22.0, 111.0, 222.0];
    assert_eq!(
        world.get::<Agent>(agent).unwrap().state(),
        bytemuck::cast_slice::<_, u8>(&expected)
    );
}

#[test]
fn variables_stay_variables_once_converted() {
    let graph = Options::new().read_bytes(accumulator().bytes()).unwrap();
    for optimize in [false, true] {
        let convert =
            |graph| nervure::graph::Saver::new().optimize(optimize).to_bytes(graph).unwrap();
        let once = Options::new().read_bytes(convert(&graph)).unwrap();
        let [original, converted] =
            [accumulator().bytes(), convert(&once)].map(|bytes| Model::load_bytes(bytes).unwrap());
        assert_eq!(
            (converted.inputs().len(), converted.variables().len(), converted.outputs().len()),
            (1, 1, 1)
        );
        let mut sessions = [original.session(), converted.session(), converted.session()];
        // Other engines need this, and here it does no harm.
        sessions[2].feed_back("total/next", "total").unwrap();
        for step in 0..100 {
            let [expected, plain, fed] = sessions
                .each_mut()
                .map(|session| session.run(nervure_tests::noise(step, &[1, 2])).unwrap());
            assert!(plain == expected && fed == expected, "in step {step}");
        }
    }
}
