//! The executor system, and random streams.

use std::time::Duration;

use nervure::ecs::bevy_ecs::prelude::*;
use nervure::ecs::{Budget, Request, run_models};
use nervure::graph::{Attributes, Builder};
use nervure::{DType, Dim, Model, Options, Stream};
use nervure_tests::{CARTPOLE, assert_refused, noise, run, tensor};

fn pending(model: &Model, input: &nervure::Tensor) -> Request {
    let mut request = Request::new(model.session());
    request.submit(input).unwrap();
    request
}

#[test]
fn the_oldest_request_is_served_first_and_none_starves() {
    let (model, input) = (Model::load(CARTPOLE).unwrap(), noise(0, &[100, 4]));
    let (mut world, mut schedule) = (World::new(), Schedule::default());
    let [older, newer] = [pending(&model, &input), pending(&model, &input)];
    let (newer, older) = (world.spawn(newer).id(), world.spawn(older).id());
    world.insert_resource(Budget::time(Duration::ZERO));
    schedule.add_systems(run_models);

    let mut frames = [0, 0];
    for (entity, frames) in [older, newer].into_iter().zip(&mut frames) {
        while world.get::<Request>(entity).unwrap().is_pending() {
            schedule.run(&mut world);
            *frames += 1;
        }
        assert_eq!(
            *world.get::<Request>(entity).unwrap().result().unwrap().unwrap(),
            run(&model, &input)
        );
    }
    assert!(frames[0] > 3 && frames[0] == frames[1], "{frames:?}");
}

#[test]
fn a_failed_request_keeps_its_error_and_can_be_used_again() {
    let mut g = Builder::new("lookup");
    let (index, entries) =
        (g.input("index", DType::I64, [2]).unwrap(), g.constant(None, tensor(&[2], &[7f32, 8.0])));
    let entry = g.gather(entries, index, 0).unwrap();
    g.output("entry", entry).unwrap();
    let mut request =
        pending(&Options::new().compile(g.finish()).unwrap(), &tensor(&[2], &[0i64, 2]));
    assert_refused(
        request.advance(&Budget::UNLIMITED).unwrap(),
        "index 2 is out of range for 2 entries",
    );
    request.submit(tensor(&[2], &[1i64, -2])).unwrap();
    assert_eq!(
        request.advance(&Budget::UNLIMITED).unwrap().unwrap()[0],
        tensor(&[2], &[8f32, 7.0])
    );
}

#[test]
fn draws_follow_the_seed_the_step_and_the_stream() {
    let mut g = Builder::new("noise");
    let x = g.input("x", DType::F32, [Dim::named("batch")]).unwrap();
    let drawn = g.op("RandomUniformLike", Attributes::new(), [x]).unwrap();
    g.output("drawn", drawn).unwrap();
    let (mut session, x) = (Options::new().compile(g.finish()).unwrap().session(), noise(0, &[3]));
    let draw = |session: &mut nervure::Session| {
        <[f32; 3]>::try_from(session.run(&x).unwrap()[0].as_slice().unwrap()).unwrap()
    };

    let (first, second) = (draw(&mut session), draw(&mut session));
    assert!(first != second && session.step() == 2);
    session.set_step(1);
    assert_eq!(draw(&mut session), second);
    session.set_streams([Stream::new(2, 0), Stream::new(0, 1), Stream::new(0, 0)]);
    assert_eq!(draw(&mut session), [first[2], second[0], first[0]]);
    assert_eq!(session.streams()[0], Stream::new(2, 1));
    assert_refused(
        session.run(noise(0, &[4])),
        "the session has 3 random streams, but the run needs 4",
    );
    session.set_streams([]);
    session.set_step(0);
    session.set_seed(1);
    assert_ne!(draw(&mut session), first);
}
