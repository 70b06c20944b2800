//! States that stay in place, against the same ones fed back by hand.

use nervure::ecs::{Budget, Request};
use nervure::graph::{Attributes, Builder};
use nervure::{DType, Dim, Model, Options, Result, Session, Tensor};
use nervure_tests::{assert_same_bits, noise, tensor};

use crate::allocations;

/// Appends `new` to `past` along axis 2, and keeps all of the result or else a window of it. `y`
/// reads all of it or only the last two items. A bad `index` makes a run fail after the append.
fn model(window: Option<usize>, reads_all: bool) -> Result<Model> {
    let mut g = Builder::new("state");
    let dims = |len: Dim| [2.into(), 3.into(), len, 4.into()];
    let new = g.input("new", DType::F32, dims(Dim::named("steps")))?;
    let index = g.input("index", DType::I64, [1, 1])?;
    let past = g.input("past", DType::F32, dims(window.map_or(Dim::named("kept"), Dim::Known)))?;
    let new = g.tanh(new)?;
    let all = g.concat(&[past, new], 2)?;
    let mut tail = |len: usize| {
        let [start, end, axis] =
            [-(len as i64), i64::MAX, 2].map(|bound| g.constant(None, tensor(&[1], &[bound])));
        g.op("Slice", Attributes::new(), [all, start, end, axis])
    };
    let (present, read) =
        (window.map_or(Ok(all), &mut tail)?, if reads_all { all } else { tail(2)? });
    let y = g.softmax(read, 2).and_then(|shares| g.gather(shares, index, 0))?;
    g.output("y", y)?;
    g.output("present", present)?;
    Options::new().compile(g.finish())
}

fn inputs(seed: u64, steps: usize) -> [Tensor; 2] {
    [noise(seed, &[2, 3, steps, 4]), tensor(&[1, 1], &[1i64])]
}

fn feeding(model: &Model) -> Session {
    let mut session = model.session();
    session.feed_back("present", "past").unwrap();
    session
}

fn check(window: Option<usize>) {
    let model = model(window, true).unwrap();
    let (mut session, mut paused, mut by_hand) =
        (feeding(&model), Request::new(feeding(&model)), model.session());
    let bounds = [("steps", 9), ("kept", 200)];
    session.reserve_sizes(bounds.into_iter().take(if window.is_some() { 1 } else { 2 })).unwrap();
    for _ in 0..2 {
        let mut past = Tensor::zeros(DType::F32, &[2, 3, window.unwrap_or(0), 4]).unwrap();
        for (seed, steps) in (0..).zip([3, 1, 9, 0, 1, 7].repeat(8)) {
            let given = inputs(seed, steps);
            let expected = by_hand.run([&given[0], &given[1], &past]).unwrap();
            let mut outputs = None;
            assert_eq!(allocations(|| outputs = session.run(&given).ok()), 0, "in run {seed}");
            assert_eq!(outputs.unwrap()["y"], expected["y"]);
            paused.submit(&given).unwrap();
            while paused.advance(&Budget::work(1)).is_none() {}
            assert_same_bits(paused.result().unwrap().unwrap(), expected, seed);
            past = expected["present"].clone();
        }
        assert_eq!(session.state("past").unwrap(), Some(&past));
        session.reset_state();
        paused.session_mut().reset_state();
    }
}

pub fn caches_grow_in_place() {
    check(None);
}

pub fn windows_slide_in_place() {
    check(Some(5));
}

pub fn a_step_costs_what_is_new() {
    for slides in [false, true] {
        // The number of calls that a budget of work cuts a run into, and the memory that it needs.
        let cost = |kept: usize| {
            let model = model(slides.then_some(kept), false).unwrap();
            let mut request = Request::new(feeding(&model));
            request.session_mut().set_state("past", &noise(0, &[2, 3, kept, 4])).unwrap();
            request.submit(inputs(0, 1)).unwrap();
            let calls = std::iter::repeat_with(|| request.advance(&Budget::work(500)).is_some())
                .position(|is_done| is_done);
            (
                calls,
                Vec::from_iter(model.signatures().iter().map(|signature| {
                    (signature.arena_bytes(1), signature.plan_text(1).unwrap().lines().count())
                })),
            )
        };
        assert_eq!(cost(64), cost(4096));
    }
}

pub fn states_in_place_outlive_failures() {
    for window in [None, Some(5)] {
        let model = model(window, true).unwrap();
        let (mut session, mut undisturbed) = (feeding(&model), feeding(&model));
        let ([new, index], other) = (inputs(9, 2), noise(3, &[2, 3, 5, 4]));
        let stray = tensor(&[1, 1], &[2i64]);
        for seed in 0..6 {
            assert_same_bits(
                session.run(inputs(seed, 3)).unwrap(),
                undisturbed.run(inputs(seed, 3)).unwrap(),
                seed,
            );
            assert!(session.run([&new, &stray]).is_err());
            // A state that was given to a failed run doesn't replace the session's either.
            assert!(seed % 2 == 0 || session.run([&new, &stray, &other]).is_err());
        }
        let expected = model.session().run([&new, &index, &other]).unwrap().clone();
        assert_same_bits(session.run([&new, &index, &other]).unwrap(), &expected, "when given");
    }
}
