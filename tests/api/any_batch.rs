//! Many rows of a model that was exported for one.

use nervure::graph::{Attributes, Builder};
use nervure::{DType, Dim, Options, Stream, Tensor};
use nervure_tests::agents::{Export, KINDS, UNITS, policy, policy_graph};
use nervure_tests::{CARTPOLE, assert_refused, noise, run, tensor};

fn row(tensor: &Tensor, number: usize) -> &[u8] {
    let width = tensor.as_bytes().len() / tensor.shape()[0];
    &tensor.as_bytes()[number * width..][..width]
}

#[test]
fn each_row_has_the_bits_that_it_would_have_alone() {
    let model = policy(Export::Single, &Options::new().threads(2).any_batch(true));
    let memory = [Dim::named("batch"), 2.into(), 1.into(), UNITS.into()];
    assert_eq!(model.input("memory").unwrap().shape().unwrap(), memory);
    assert_eq!(model.output("action").unwrap().shape().unwrap(), [Dim::named("batch"), 3.into()]);
    let (mut session, mut alone) =
        (model.session(), policy(Export::Single, &Options::new()).session());
    session.reserve(100).unwrap();
    let compiled = model.plans_compiled();
    for rows in [77, 0, 1, 100] {
        let kinds = Vec::from_iter((0..rows as i64).map(|row| row % KINDS));
        let inputs =
            [noise(1, &[rows, 6]), tensor(&[rows], &kinds), noise(2, &[rows, 2, 1, UNITS])];
        session.set_step(0);
        let outputs = session.run(&inputs).unwrap();
        assert_eq!(outputs["action"].shape(), [rows, 3]);
        assert_eq!(outputs["next"].shape(), [rows, 2, 1, UNITS]);
        for number in 0..rows {
            let one = |(input, shape): (&Tensor, &[usize])| {
                Tensor::from_bytes(input.dtype(), shape, row(input, number)).unwrap()
            };
            let shapes = [&[1, 6][..], &[1], &[2, 1, UNITS]];
            alone.set_streams([Stream::new(number as u64, 0)]);
            let expected = alone.run(Vec::from_iter(inputs.iter().zip(shapes).map(one))).unwrap();
            for (all, one) in outputs.values().zip(expected.values()) {
                assert_eq!(row(all, number), one.as_bytes());
            }
        }
    }
    assert_eq!(model.plans_compiled(), compiled);

    session.feed_back("next", "memory").unwrap();
    let inputs = [noise(1, &[5, 6]), tensor(&[5], &[0i64; 5])];
    (0..2).for_each(|_| assert_eq!(session.run(&inputs).unwrap()["action"].shape(), [5, 3]));
    assert_refused(
        model.session().run([
            noise(1, &[5, 6]),
            tensor(&[1], &[0i64]),
            noise(1, &[5, 2, 1, UNITS]),
        ]),
        "differ in their number of rows",
    );
}

#[test]
fn rows_stay_apart_where_the_model_would_mix_them() {
    let mut g = Builder::new("sum");
    let x = g.input("x", DType::F32, [1.into(), Dim::named("length")]).unwrap();
    let total = g.op("ReduceSum", Attributes::new().with("keepdims", 0), [x]).unwrap();
    let version = g.scalar(3f32);
    g.output("total", total).and_then(|()| g.output("version", version)).unwrap();
    let model = Options::new().any_batch(true).compile(g.finish()).unwrap();
    let outputs = run(&model, tensor(&[3, 2], &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0]));
    assert_eq!(outputs["total"], tensor(&[3], &[3f32, 7.0, 11.0]));
    assert_eq!(outputs["version"], tensor(&[3], &[3f32; 3]));
    assert_eq!(run(&model, tensor(&[2, 1], &[1f32, 2.0]))[0], tensor(&[2], &[1f32, 2.0]));
}

#[test]
fn an_open_batch_stays_and_what_cant_be_lifted_is_refused() {
    let options = Options::new().any_batch(true);
    let cartpole = options.load(CARTPOLE).unwrap();
    assert_eq!(run(&cartpole, noise(0, &[3, 4]))["action"].shape(), [3]);
    assert_refused(options.compile(policy_graph(Export::Dynamic)), "depends on data");
    assert_refused(options.load_bytes(nervure_tests::tflite::accumulator().bytes()), "variable");
}
