//! Tiny numbers are flushed by rule, so that no multiplication meets a subnormal one.

#![allow(unsafe_code)]

use nervure::graph::{Attributes, Builder, Graph, Saver, TensorId};
use nervure::{DType, Dim, InstructionSet, Model, Options, Tensor};
use nervure_tests::{assert_same_bits, noise, run, tensor};

/// Runs `work`, and on x86 asserts that no instruction read a subnormal number or underflowed.
#[track_caller]
fn assert_all_normal(context: impl std::fmt::Display, work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    {
        const DENORMAL_AND_UNDERFLOW: u32 = 0x12;
        let mut word = 0x1f80u32;
        // SAFETY: this is the default mode, with its sticky flags cleared.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const word) };
        std::hint::black_box(work)();
        // SAFETY: it writes four bytes to a local of that size.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut word) };
        assert_eq!(word & DENORMAL_AND_UNDERFLOW, 0, "{context}");
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (context, work());
}

/// Noise in which every third element is replaced by `small` times itself.
fn speckled(seed: u64, shape: &[usize], small: f32) -> Tensor {
    let mut values = noise(seed, shape);
    values.as_mut_slice::<f32>().unwrap().iter_mut().step_by(3).for_each(|x| *x *= small);
    values
}

fn graph(shape: &[usize], body: impl Fn(&mut Builder, TensorId) -> TensorId) -> Graph {
    let mut g = Builder::new("subnormals");
    let x = g.input("x", DType::F32, shape.iter().copied()).unwrap();
    let y = body(&mut g, x);
    g.output("y", y).unwrap();
    g.finish()
}

/// Every way to compile, apart from scalar code, whose emulated FMA raises flags of its own.
fn vector_options() -> impl Iterator<Item = Options> {
    let sets = InstructionSet::available().filter(|&set| set != InstructionSet::Scalar);
    sets.flat_map(|set| [true, false].map(|optimize| Options::new().simd(set).optimize(optimize)))
}

/// Checks that a layer gives for tiny inputs and weights what it gives for zeros.
#[track_caller]
fn check_layer(shape: &[usize], layer: impl Fn(&mut Builder, TensorId, f32) -> TensorId) {
    let zeros = Options::new().compile(graph(shape, |g, x| layer(g, x, 0.0))).unwrap();
    let expected = run(&zeros, speckled(1, shape, 0.0));
    for small in [1e-39, 1e-36] {
        let (graph, x) = (graph(shape, |g, x| layer(g, x, small)), speckled(1, shape, small));
        let scalar = Options::new().simd(InstructionSet::Scalar).compile(graph.clone()).unwrap();
        assert_same_bits(&run(&scalar, &x), &expected, &graph);
        for options in vector_options() {
            let mut session = options.compile(graph.clone()).unwrap().session();
            assert_same_bits(session.run(&x).unwrap(), &expected, &graph);
            assert_all_normal(&graph, || _ = session.run(&x).unwrap());
        }
    }
}

#[test]
fn matmuls_flush_their_operands() {
    for (rows, k, columns) in [(1, 40, 32), (20, 33, 3), (70, 300, 20), (2, 13_000, 17)] {
        check_layer(&[rows, k], |g, x, small| {
            let weights = g.constant(None, speckled(2, &[k, columns], small));
            g.matmul(x, weights).unwrap()
        });
    }
    check_layer(&[3, 32], |g, x, small| {
        let weights = g.constant(None, speckled(2, &[2, 16, 16], small));
        let weights = g.op("Neg", Attributes::new(), [weights]).unwrap();
        let weights = g.reshape(weights, &[32, 16]).unwrap();
        g.matmul(x, weights).unwrap()
    });
}

#[test]
fn convolutions_flush_their_weights_and_the_models_input() {
    let layers: [(&[usize], &[usize], i64); 4] = [
        (&[1, 4, 40], &[8, 4, 3], 1),
        (&[2, 3, 9, 9], &[20, 3, 3, 3], 1),
        (&[1, 16, 9, 9], &[16, 1, 3, 3], 16),
        (&[1, 2, 90], &[1, 2, 31], 1),
    ];
    for (image, filters, groups) in layers {
        check_layer(image, |g, x, small| {
            let [weights, bias] =
                [filters, &filters[..1]].map(|shape| g.constant(None, speckled(2, shape, small)));
            g.op("Conv", Attributes::new().with("group", groups), [x, weights, bias]).unwrap()
        });
    }
}

#[test]
fn a_sharp_softmax_gives_no_subnormal_number() {
    for [rows, len] in [[1, 3], [40, 3], [2, 12], [9, 200]] {
        let graph = graph(&[rows, len], |g, x| {
            let (shares, values) =
                (g.softmax(x, 1).unwrap(), g.constant(None, noise(2, &[len, 8])));
            g.matmul(shares, values).unwrap()
        });
        let logit = |at: usize| if at % len == 1 { 0.0 } else { -95.0 + (at % 31) as f32 };
        let x = tensor(&[rows, len], &Vec::from_iter((0..rows * len).map(logit)));
        for options in vector_options() {
            let mut session = options.compile(graph.clone()).unwrap().session();
            session.run(&x).unwrap();
            assert_all_normal(&graph, || _ = session.run(&x).unwrap());
        }
    }
}

#[test]
fn a_state_decays_to_zero_without_becoming_subnormal() {
    const UNITS: usize = 20;
    let cells = [("LSTM", 4, None), ("GRU", 3, Some(1i64)), ("GRU", 3, Some(0)), ("RNN", 1, None)];
    for (name, gates, linear_before_reset) in cells {
        let mut g = Builder::new("decay");
        let x = g.input("x", DType::F32, [Dim::named("steps"), 1.into(), 1.into()]).unwrap();
        let states = &["h", "c"][..if name == "LSTM" { 2 } else { 1 }];
        let mut recurrent = noise(3, &[1, gates * UNITS, UNITS]);
        recurrent.as_mut_slice::<f32>().unwrap().iter_mut().for_each(|weight| *weight *= 0.1);
        let weights = [noise(2, &[1, gates * UNITS, 1]), recurrent].map(|it| g.constant(None, it));
        let mut inputs = vec![Some(x), Some(weights[0]), Some(weights[1]), None, None];
        inputs.extend(states.iter().map(|&state| g.input(state, DType::F32, [1, 1, UNITS]).ok()));
        let attributes = linear_before_reset
            .map_or(Attributes::new(), |flag| Attributes::new().with("linear_before_reset", flag));
        let outputs = g.op_with_outputs(name, attributes, inputs, 1 + states.len()).unwrap();
        for (state, &output) in states.iter().zip(&outputs[1..]) {
            g.output(&*format!("next {state}"), output).unwrap();
        }
        let graph = g.finish();
        for (options, steps) in vector_options().zip([1, 50, 50, 1]) {
            let mut session = options.compile(graph.clone()).unwrap().session();
            for &state in states {
                session.feed_back(&*format!("next {state}"), state).unwrap();
            }
            session.run(noise(4, &[steps, 1, 1])).unwrap();
            let silence = Tensor::zeros(DType::F32, &[steps, 1, 1]).unwrap();
            assert_all_normal(name, || (0..500 / steps).for_each(|_| _ = session.run(&silence)));
            let last = session.state("h").unwrap().unwrap().as_slice::<f32>().unwrap();
            assert_eq!(last, [0.0; UNITS], "{name}");
            session.set_state("h", &tensor(&[1, 1, UNITS], &[1e-40f32; UNITS])).unwrap();
            assert_all_normal(name, || _ = session.run(&silence).unwrap());
        }
    }
}

#[test]
fn other_readers_and_saved_files_see_the_true_values() {
    let weights = speckled(2, &[4, 16], 1e-39);
    let graph = graph(&[1, 4], |g, x| {
        let weights = g.constant(Some("weights"), weights.clone());
        let logarithms = g.op("Log", Attributes::new(), [x]).unwrap();
        g.output("logarithms", logarithms).unwrap();
        g.matmul(x, weights).unwrap()
    });
    let model = Options::new().compile(graph.clone()).unwrap();
    let outputs = run(&model, tensor(&[1, 4], &[1e-39f32; 4]));
    assert!((outputs["logarithms"].as_slice::<f32>().unwrap()[0] + 89.80082).abs() < 1e-4);
    let saved = Options::new().read_bytes(Saver::new().to_bytes(&graph).unwrap()).unwrap();
    assert_eq!(*saved.value(saved.tensor("weights").unwrap()).unwrap(), weights);
}

#[test]
fn small_normal_operands_are_kept() {
    let graph = graph(&[1, 1], |g, x| {
        let weights = g.constant(None, tensor(&[1, 2], &[2f32.powi(100), 2f32.powi(-20)]));
        g.matmul(x, weights).unwrap()
    });
    let model: Model = Options::new().compile(graph).unwrap();
    let outputs = run(&model, tensor(&[1, 1], &[2f32.powi(-100)]));
    assert_eq!(outputs["y"], tensor(&[1, 2], &[1.0, 2f32.powi(-120)]));
}
