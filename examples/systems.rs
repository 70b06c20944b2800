//! Adds Bevy systems to the compiler, and reads a profile back: `cargo run --example systems [MODEL]`.

use nervure::graph::bevy_ecs::{self, prelude::*};
use nervure::graph::operators::Conv;
use nervure::graph::{
    Attributes, Builder, Graph, GraphRef, Id, Inputs, OpId, OperatorProfile, Phase, TensorType,
};
use nervure::{DType, Options, Tensor};

/// Our own fact about an operator.
#[derive(Component, Clone)]
struct WeightCount(usize);

/// Finds the convolutions, and notes how many weights each has.
fn count_weights(
    convolutions: Query<(Entity, &Inputs), With<Conv>>,
    types: Query<&TensorType>,
    mut commands: Commands,
) {
    for (entity, inputs) in &convolutions {
        let weights = inputs[1].and_then(|weights| types.get(weights.entity()).ok());
        commands
            .entity(entity)
            .insert(WeightCount(weights.and_then(TensorType::elements).unwrap_or(0)));
    }
}

fn report(graph: GraphRef, convolutions: Query<(&OpId, &Conv, &WeightCount)>) {
    // A query has no fixed order.
    for (&op, conv, WeightCount(count)) in convolutions.iter().sort::<&OpId>() {
        println!(
            "{}: {count} weights, {} groups, strides {:?}",
            graph.describe(op),
            conv.groups(),
            conv.strides()
        );
    }
}

fn small_network() -> nervure::Result<Graph> {
    let mut g = Builder::new("camera");
    let mut image = g.input("image", DType::F32, [1, 3, 32, 32])?;
    for (channels, stride) in [([8, 3], 2), ([16, 8], 1)] {
        let weights =
            g.constant(None, Tensor::zeros(DType::F32, &[channels[0], channels[1], 3, 3])?);
        image =
            g.op("Conv", Attributes::new().with("strides", vec![stride; 2]), [image, weights])?;
        image = g.relu(image)?;
    }
    g.output("features", image)?;
    Ok(g.finish())
}

fn main() -> Result {
    let options =
        Options::new().system(Phase::Simplify, count_weights).system(Phase::Simplify, report);
    if let Some(path) = std::env::args().nth(1).filter(|argument| !argument.starts_with('-')) {
        options.load(path)?;
        return Ok(());
    }
    let mut graph = small_network()?;
    let model = options.compile(graph.clone())?;
    let counts = model.graph().each::<WeightCount>().map(|(_, count)| count.0);
    assert!(counts.eq([8 * 3 * 9, 16 * 8 * 9]));

    let profile = model.session().profile(Tensor::zeros(DType::F32, &[1, 3, 32, 32])?, 10)?;
    OperatorProfile::attach(&mut graph, &profile);
    graph.run_system(|convolutions: Query<(&OpId, &OperatorProfile), With<Conv>>| {
        for (op, profile) in convolutions.iter().sort::<&OpId>() {
            println!("{op:?} took {:?} in 10 runs", profile.time);
        }
    })?;
    Ok(())
}
