//! Operators that are large enough to be divided, in parts against whole.

use nervure::ecs::{Budget, Request};
use nervure::graph::{Attributes, Builder};
use nervure::{DType, Options, Tensor};
use nervure_tests::threads::on_two_threads;
use nervure_tests::{assert_same_bits, noise, run, seeded};
use proptest::prelude::*;

/// Runs an operator and a `Tanh` whole, on two threads, and a part at a time. It gives the number of
/// calls that a budget of `work` needs, which mustn't depend on the threads.
fn check(op: &str, attributes: Attributes, shapes: &[&[usize]], work: u64) -> usize {
    let mut g = Builder::new(op);
    let x = g.input("x", DType::F32, shapes[0].iter().copied()).unwrap();
    let constants: Vec<_> =
        (1..).zip(&shapes[1..]).map(|(seed, shape)| g.constant(None, noise(seed, shape))).collect();
    let y = g.op(op, attributes, [x].into_iter().chain(constants)).and_then(|y| g.tanh(y)).unwrap();
    g.output("y", y).unwrap();

    let (graph, x): (_, Tensor) = (g.finish(), noise(0, shapes[0]));
    let [alone, shared] = [Options::new(), on_two_threads(Options::new())]
        .map(|options| options.compile(graph.clone()).unwrap());
    let expected = run(&alone, &x);
    assert_same_bits(&run(&shared, &x), &expected, "on two threads");
    let calls = [alone, shared].map(|model| {
        let mut request = Request::new(model.session());
        request.submit(&x).unwrap();
        let calls = (1..).find(|_| request.advance(&Budget::work(work)).is_some()).unwrap();
        assert_same_bits(request.result().unwrap().unwrap(), &expected, "in parts");
        calls
    });
    assert_eq!(calls[0], calls[1]);
    calls[0]
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn convolutions_have_the_same_bits_in_parts(
        (channels, columns, groups) in prop::sample::select(&[(200, 70, 1), (24, 130, 1), (96, 2, 1), (1, 1, 150), (20, 9, 3)][..]),
        (batch, height, width) in (1..3usize, 1..50usize, 20..70usize),
        (stride, pad, is_transposed) in (1..3i64, 1..3i64, any::<bool>()),
        work in prop::sample::select(&[1, 5_000_000][..]),
    ) {
        let attributes = Attributes::new().with("group", groups as i64).with("strides", vec![stride; 2]).with("pads", vec![1, pad, 1, pad]);
        let (op, filters) = match is_transposed {
            true => ("ConvTranspose", [groups * channels, columns, 3, 3]),
            false => ("Conv", [groups * columns, channels, 3, 3]),
        };
        check(op, attributes, &[&[batch, groups * channels, height, width], &filters, &[groups * columns]], work);
    }
}

#[test]
fn each_kind_of_large_step_can_pause_inside() {
    let plain = Attributes::new;
    let cases: [(_, _, &[&[usize]]); 9] = [
        ("Conv", plain(), &[&[1, 256, 9, 9], &[256, 256, 3, 3]]),
        ("MatMul", plain(), &[&[1, 2000], &[2000, 1001]]),
        ("MatMul", plain(), &[&[7, 150, 200], &[7, 200, 90]]),
        ("MaxPool", plain().with("kernel_shape", vec![9i64, 9]), &[&[1, 17, 90, 91]]),
        ("Softmax", plain(), &[&[1001, 333]]),
        ("GlobalMaxPool", plain(), &[&[3, 333, 50, 51]]),
        ("Transpose", plain(), &[&[1500, 1301]]),
        ("Abs", plain(), &[&[999, 1001]]),
        (
            "GRU",
            plain().with("hidden_size", 99i64).with("direction", "reverse"),
            &[&[500, 1, 2], &[1, 297, 2], &[1, 297, 99]],
        ),
    ];
    for (op, attributes, shapes) in cases {
        let calls = check(op, attributes, shapes, 1);
        assert!(calls > 4, "{op} took {calls} calls");
    }
}
