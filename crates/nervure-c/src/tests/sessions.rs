use std::ptr::null_mut;

use nervure::{DType, Model, Options};
use nervure_tests::agents::{self, Export};
use nervure_tests::{noise, run, tensor};

use super::*;
use crate::budget::*;
use crate::run::*;
use crate::session::*;
use crate::state::*;
use crate::tensor::*;

fn wanted(name: &CStr) -> NervureTensor {
    NervureTensor { name: name.as_ptr(), dtype: 0, rank: 0, shape: null(), data: null(), bytes: 0 }
}

fn copy(tensor: &NervureTensor) -> Tensor {
    // SAFETY: it has just been lent.
    unsafe { tensor.view("it") }.unwrap().to_tensor().unwrap()
}

fn run_once(
    session: NervureSession,
    inputs: &[NervureTensor],
    outputs: &mut [NervureTensor],
) -> NervureStatus {
    // SAFETY: no test's arguments lie about memory.
    unsafe {
        nervure_session_run(
            session,
            inputs.as_ptr(),
            inputs.len(),
            outputs.as_mut_ptr(),
            outputs.len(),
        )
    }
}

fn run_into(session: NervureSession, input: NervureTensor, buffer: NervureBuffer) -> NervureStatus {
    // SAFETY: as above.
    unsafe { nervure_session_run_into(session, &input, 1, &buffer, 1) }
}

fn actions(room: &mut [i64]) -> NervureBuffer {
    let (bytes, data) = (size_of_val(room), room.as_mut_ptr().cast());
    NervureBuffer { name: c"action".as_ptr(), dtype: NERVURE_I64, data, bytes }
}

#[test]
fn each_way_to_run_gives_the_same_bits_and_allocates_nothing() {
    let (model, rows) = (cartpole(), noise(0, &[300, 4]));
    let expected = run(&Model::load(CARTPOLE).unwrap(), &rows);
    let session = made(|session| nervure_session_create(model, session));
    ok(nervure_model_destroy(model));
    ok(nervure_session_reserve(session, 3));
    let bound = NervureBound { name: c"batch".as_ptr(), is_of_input: false, axis: 0, most: 300 };
    // SAFETY: there is one bound.
    ok(unsafe { nervure_session_reserve_sizes(session, &bound, 1) });

    let (input, mut room) = (lent(c"observation", &rows), [0; 300]);
    assert_eq!(allocations(|| ok(run_into(session, input, actions(&mut room)))), 0);
    assert_eq!(room, expected["action"].as_slice::<i64>().unwrap());

    let mut outputs = [NervureTensor { name: null(), ..wanted(c"") }, wanted(c"action")];
    assert_eq!(allocations(|| ok(run_once(session, &[input], &mut outputs))), 0);
    assert!(outputs.iter().map(copy).eq(expected.values().cloned()));

    let (budget, mut frames) = (NervureBudget { unit: NERVURE_MULTIPLY_ADDS, amount: 1 }, 1);
    let mut output = wanted(c"action");
    // SAFETY: the arguments are as they say.
    let paused = || unsafe {
        ok(nervure_session_submit(session, &input, 1));
        while !made(|done| nervure_session_advance(session, budget, &mut output, 1, done)) {
            frames += 1;
        }
    };
    assert_eq!(allocations(paused), 0);
    assert!(frames > 4 && copy(&output) == expected["action"]);
    ok(nervure_session_destroy(session));
    fails(run_once(session, &[input], &mut []), NERVURE_STALE, "the session was destroyed");
}

#[test]
fn bad_arguments_are_refused_and_harm_nothing() {
    let (session, rows) = (made(|out| nervure_session_create(cartpole(), out)), noise(0, &[2, 4]));
    let good = lent(c"observation", &rows);
    let cases = [
        (NervureTensor { data: null(), ..good }, "the pointer to data is null"),
        (NervureTensor { shape: null(), ..good }, "the pointer to a shape is null"),
        (NervureTensor { bytes: 28, ..good }, "input `observation`: f32[2, 4] needs 32 bytes"),
        (NervureTensor { bytes: usize::MAX, ..good }, "too many"),
        (NervureTensor { dtype: 77, ..good }, "77 isn't a type"),
        (NervureTensor { dtype: NERVURE_I32, ..good }, "i32"),
    ];
    for (input, part) in cases {
        refused(run_once(session, &[input], &mut []), part);
    }
    let wider = noise(0, &[9]);
    let odd = NervureTensor { data: wider.as_bytes()[1..].as_ptr().cast(), ..good };
    refused(run_once(session, &[odd], &mut []), "a multiple of 4");
    fails(run_once(session, &[good], &mut [wanted(c"act")]), NERVURE_UNKNOWN_KEY, "`action`");
    refused(run_into(session, good, actions(&mut [0; 3])), "holds 3");
    let aliased = NervureBuffer { data: good.data.cast_mut(), ..actions(&mut [0; 2]) };
    refused(run_into(session, good, aliased), "overlaps");
    let (budget, mut done) = (NervureBudget { unit: 0, amount: 0 }, MaybeUninit::uninit());
    // SAFETY: there are no outputs.
    let idle = unsafe { nervure_session_advance(session, budget, null_mut(), 0, Some(&mut done)) };
    refused(idle, "no run has been submitted");

    assert_eq!(made(|step| nervure_session_step(session, step)), 0);
    ok(run_into(session, good, actions(&mut [0; 2])));
    let none = NervureTensor { shape: [0, 4].as_ptr(), data: null(), bytes: 0, ..good };
    ok(run_into(session, none, NervureBuffer { data: null_mut(), ..actions(&mut []) }));
}

#[test]
fn state_is_fed_back_and_rolls_back() {
    let model = NervureModel::keep(agents::policy(Export::Batched, &Options::new())).unwrap();
    let session = made(|session| nervure_session_create(model, session));
    let (senses, kind) = (noise(0, &[1, 6]), tensor(&[1], &[2i64]));
    let (inputs, mut state) = ([lent(c"senses", &senses), lent(c"kind", &kind)], wanted(c"memory"));
    let decide = || {
        let mut outputs = [wanted(c"action")];
        ok(run_once(session, &inputs, &mut outputs));
        copy(&outputs[0])
    };
    // SAFETY: the arguments are as they say.
    unsafe {
        ok(nervure_session_feed_back(session, c"next".as_ptr(), c"memory".as_ptr()));
        ok(nervure_session_state(session, Some(&mut state)));
        assert_eq!((state.dtype, state.bytes), (NERVURE_OTHER, 0));
        let first = decide();
        ok(nervure_session_state(session, Some(&mut state)));
        let saved = copy(&state);
        refused(nervure_session_set_state(session, Some(&state)), "own memory");
        refused(run_once(session, &[inputs[0], inputs[1], state], &mut []), "own memory");
        let second = decide();
        assert_ne!(first, second);

        ok(nervure_session_set_state(session, Some(&lent(c"memory", &saved))));
        ok(nervure_session_set_seed(session, 0, 1));
        assert_eq!(decide(), second);
        ok(nervure_session_reset_state(session));
        ok(nervure_session_set_streams(session, &NervureStream { id: 0, step: 0 }, 1));
        assert_eq!(decide(), first);
    }
}

#[test]
fn ports_are_described() {
    let model = cartpole();
    let counts = [NERVURE_INPUTS, NERVURE_OUTPUTS, NERVURE_VARIABLES]
        .map(|side| made(|count| nervure_model_port_count(model, side, count)));
    assert_eq!(counts, [1, 2, 0]);
    let port = made(|port| describe(model, NERVURE_INPUTS, 0, port));
    assert_eq!((dtype_of(port.dtype).unwrap(), port.rank, port.scale_count), (DType::F32, 2, 0));
    // SAFETY: the model is alive, and has two axes there.
    let (name, shape) = unsafe { (CStr::from_ptr(port.name), *port.shape.cast::<[i64; 2]>()) };
    assert_eq!((name, shape), (c"observation", [-1, 4]));
    let mut port = MaybeUninit::uninit();
    fails(describe(model, NERVURE_INPUTS, 1, Some(&mut port)), NERVURE_UNKNOWN_KEY, "1 of 1");
    refused(describe(model, -1, 0, Some(&mut port)), "isn't a side");
}
