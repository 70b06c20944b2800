//! Users' operators keep the same promises as the built-in ones.

use std::sync::Mutex;
use std::time::Duration;

use nervure::ecs::bevy_ecs::{self, prelude::*};
use nervure::ecs::{Budget, Request};
use nervure::graph::operators::{Elementwise, Formula, Unary};
use nervure::graph::{
    Arity, Attributes, Builder, ComputesInF32, Lowering, Needs, Node, Operator, OperatorType,
    Shapes, Target, Types, standard_registry,
};
use nervure::{DType, Dim, Model, Options, Result, f16};
use nervure_tests::{noise, run, tensor};
use stats_alloc::Region;

use crate::ALLOCATOR;

/// How many elements each call of the kernel has computed.
static CHUNKS: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// The difference between each sample and the next. It says nothing of rows.
#[derive(Component, Clone, Debug, PartialEq)]
#[require(ComputesInF32)]
struct Slope;

impl Operator for Slope {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        let mut ty = node.input(0)?.clone();
        ty.dims[0] = ty.dims[0].map(|samples| (samples - 1).at_least(0));
        Ok(ty.into())
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let input = lowering.input(0).and_then(|input| lowering.dense(&input))?;
        let output = lowering.buffer(DType::F32, &lowering.output_dims(0)?)?;
        let resize = |shapes: &Shapes<'_>| {
            Ok(((), Needs::of_rows(shapes, 1, 64 * shapes.output(0).elements())))
        };
        lowering.resizable_step("slope", [&input], [&output], resize, |(), io| {
            let chunk = io.block::<f32>();
            let pairs = io.input::<f32>(0)[chunk.rows().start..].windows(2);
            CHUNKS.lock().unwrap().push(chunk.rows().len());
            chunk
                .into_slice()
                .iter_mut()
                .zip(pairs)
                .for_each(|(result, pair)| *result = pair[1] - pair[0]);
            Ok(())
        });
        lowering.set_output(0, output)
    }
}

/// A slope, an operator that is only a formula, and a built-in one.
fn model(dtype: DType, threads: usize) -> Model {
    let mut registry = standard_registry();
    registry.insert("game.Slope", OperatorType::new(Arity::inputs(1), |_| Ok(Slope))).unwrap();
    let fold = |attributes: &mut Attributes| {
        Ok(Elementwise(Formula::input(0).map(Unary::Abs) - attributes.require::<f32>("at")?))
    };
    registry.insert("game.Fold", OperatorType::new(Arity::inputs(1), fold)).unwrap();
    let target = Target::new(|| registry);
    let mut g = Builder::new("signal").with_target(target.clone());
    let signal = g.input("signal", dtype, [Dim::named("samples")]).unwrap();
    let slope = g.op("game.Slope", Attributes::new(), [signal]).unwrap();
    let folded = g.op("game.Fold", Attributes::new().with("at", 0.5), [slope]).unwrap();
    let result = g.relu(folded).unwrap();
    g.output("result", result).unwrap();
    Options::new().target(target).threads(threads).compile(g.finish()).unwrap()
}

fn expected(signal: &[f32]) -> Vec<f32> {
    signal.windows(2).map(|pair| ((pair[1] - pair[0]).abs() - 0.5).max(0.0)).collect()
}

pub fn users_operators_follow_sizes_and_are_fused() {
    let model = model(DType::F32, 1);
    let mut session = model.session();
    session.reserve(300).unwrap();
    CHUNKS.lock().unwrap().reserve(64);
    for samples in [300, 0, 17, 1, 2, 299] {
        let (signal, region) = (noise(1, &[samples]), Region::new(ALLOCATOR));
        let outputs = session.run(&signal).unwrap();
        assert_eq!(region.change().allocations + region.change().reallocations, 0);
        assert_eq!(outputs[0].as_slice::<f32>().unwrap(), expected(signal.as_slice().unwrap()));
    }
    assert_eq!(model.plans_compiled(), 1);
    let steps = session.profile(noise(1, &[300]), 1).unwrap();
    assert_eq!(
        Vec::from_iter(steps.iter().map(|step| step.node.operator())),
        ["Slope", "Elementwise"]
    );

    let halves = |values: &[f32]| {
        tensor(&[values.len()], &Vec::from_iter(values.iter().copied().map(f16::from_f32)))
    };
    assert_eq!(run(&self::model(DType::F16, 1), halves(&[0.0, 2.0, 1.75]))[0], halves(&[1.5, 0.0]));
}

pub fn users_operators_are_split_over_threads_and_frames() {
    let signal = noise(2, &[100_001]);
    let expected = expected(signal.as_slice().unwrap());
    let assert_chunked = || {
        let chunks = std::mem::take(&mut *CHUNKS.lock().unwrap());
        assert!(chunks.len() > 4 && chunks.iter().sum::<usize>() == 100_000, "{chunks:?}");
    };
    CHUNKS.lock().unwrap().clear();
    assert_eq!(run(&model(DType::F32, 2), &signal)[0].as_slice::<f32>().unwrap(), expected);
    assert_chunked();

    let mut request = Request::new(model(DType::F32, 1).session());
    request.submit(&signal).unwrap();
    for frame in 1..=4 {
        assert!(request.advance(&Budget::time(Duration::ZERO)).is_none());
        assert_eq!(CHUNKS.lock().unwrap().len(), frame);
    }
    assert_eq!(
        request.advance(&Budget::UNLIMITED).unwrap().unwrap()[0].as_slice::<f32>().unwrap(),
        expected
    );
    assert_chunked();
}
