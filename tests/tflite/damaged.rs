//! Files that must be refused, clearly and quickly.

use nervure::{DType, ErrorKind, Model, Options};
use nervure_tests::tflite::{Field, File, Subgraph, accumulator, code, dense, list, text};
use nervure_tests::{assert_refused, tensor};

#[track_caller]
fn check(mut file: File, damage: impl FnOnce(&mut File), message: &str) {
    damage(&mut file);
    assert_refused(Model::load_bytes(file.bytes()), message);
}

#[test]
fn each_fault_is_named() {
    let operator =
        |slot, field| move |file: &mut File| file.last().operators[0].push((slot, field));
    check(dense(), operator(0, Field::Number(7)), "operator 0: it refers to operator code 7");
    check(dense(), operator(1, list(&[0, 9])), "it refers to tensor 9, but there are 3");
    check(dense(), operator(1, list(&[0])), "FULLY_CONNECTED (node 0): input 1 is missing");
    check(dense(), operator(1, list(&[1, 2])), "it needs tensor 1, which nothing has written");
    check(dense(), operator(2, list(&[0])), "tensor 0 is defined twice");
    check(dense(), |file| file.set(2, 2, Field::Number(5)), "tensor 2: it refers to buffer 5");
    check(dense(), |file| file.set(2, 0, list(&[2, 2])), "has 8 bytes, but f32[2, 2] needs 16");
    check(dense(), |file| file.set(0, 0, list(&[1, -7])), "it has the shape [1, -7]");
    check(dense(), |file| file.set(0, 0, list(&[1, 3])), "f32[1, 3] can't take the shape");
    check(dense(), |file| file.rest.push((0, Field::Number(2))), "version 2 of the schema");
    check(dense(), |file| file.subgraphs.clear(), "it has no subgraph");
}

#[test]
fn what_is_not_implemented_is_named() {
    let code = |number| move |file: &mut File| file.codes[0].push((3, Field::Number(number)));
    check(dense(), code(15), "an operator isn't supported: LSH_PROJECTION (node 0)");
    check(dense(), code(900), "an operator isn't supported: BUILTIN_900 (node 0)");
    check(
        dense(),
        |file| file.set(1, 1, Field::Number(8)),
        "FULLY_CONNECTED on complex numbers (node 0)",
    );
    check(dense(), |file| file.set(1, 1, Field::Number(2)), "with a result of INT32");
    let option =
        |slot, value| move |file: &mut File| file.options(8, vec![(slot, Field::Number(value))]);
    check(dense(), option(0, 5), "with the activation SIGN_BIT");
    check(dense(), option(1, 1), "with weights in the format SHUFFLED4x16INT8");
    check(dense(), option(8, 1), "with an option that Nervure doesn't know");
    let custom = |file: &mut File| file.subgraphs[1].operators[1].push((0, Field::Number(3)));
    check(accumulator(), custom, "CALL_ONCE (node 0): in subgraph 1: ADD (node 1): ");
}

#[test]
fn no_cut_or_changed_byte_causes_a_panic() {
    let (bytes, x) = (accumulator().bytes(), tensor(&[1, 2], &[1.0f32, 2.0]));
    for len in 8..bytes.len() {
        assert_refused(Model::load_bytes(&bytes[..len]), "cut short or damaged");
    }
    let options = Options::new().memory_limit(1 << 16);
    let runs = |(at, byte): (usize, u8)| {
        let mut changed = bytes.clone();
        changed[at] = byte;
        options.load_bytes(changed).is_ok_and(|model| model.session().run(&x).is_ok())
    };
    let changes = (0..bytes.len()).flat_map(|at| [0, 1, 0x7f, 0xff].map(|byte| (at, byte)));
    let count = changes.filter(|&change| runs(change)).count();
    assert!(
        (bytes.len() / 2..2 * bytes.len()).contains(&count),
        "{count} of the changed files ran"
    );
}

/// Each subgraph runs the one that `next` gives, on both sides of a branch.
fn branching(count: i32, next: impl Fn(i32) -> i32) -> Vec<u8> {
    let mut file = File { subgraphs: Vec::new(), ..File::default() };
    for index in 0..count {
        file.subgraphs.push(Subgraph::default());
        let x = file.input("x", DType::Bool, &[]);
        file.operator(code::IF, &[x, x], &[]);
        file.options(92, [0, 1].map(|slot| (slot, Field::Number(next(index)))).into());
    }
    file.subgraphs.push(Subgraph::default());
    file.input("x", DType::Bool, &[]);
    file.bytes()
}

#[test]
fn a_small_file_can_not_unfold_without_end() {
    assert!(Model::load_bytes(branching(3, |index| index + 1)).is_ok());
    assert_refused(Model::load_bytes(branching(1, |_| 0)), "nest deeper than the limit of 32");
    let options = Options::new().inlining_limit(1000);
    assert_refused(options.load_bytes(branching(30, |index| index + 1)), "limit of 1000 nodes");

    let tensors = Field::Repeated(vec![(3, text(&"x".repeat(10_000)))], 10_000);
    let overlapping =
        |file: &mut File| file.rest.push((2, Field::Tables(vec![vec![(0, tensors)]])));
    check(dense(), overlapping, "its tables overlap");
}

#[test]
fn sparse_weights_and_variables_are_held_to_the_memory_limit() {
    let (mut file, options) = (dense(), Options::new().memory_limit(1 << 20));
    file.set(2, 0, list(&[1 << 30, 2]));
    file.set(2, 6, Field::Table(Vec::new()));
    assert_eq!(options.load_bytes(file.bytes()).unwrap_err().kind(), ErrorKind::Limit);
    file.set(2, 0, list(&[1, 2]));
    assert_refused(options.load_bytes(file.bytes()), "its sparse axes don't match its shape");

    let mut file = dense();
    let vast = file.output("vast", DType::F32, &[1 << 30, 64]);
    file.set(vast, 5, Field::Number(1));
    assert_refused(options.load_bytes(file.bytes()), "its variables need 274877906944 bytes");
}
