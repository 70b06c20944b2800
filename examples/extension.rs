//! Adds an operator and a pass from outside: `cargo run --example extension`.

use nervure::graph::bevy_ecs::{self, prelude::*};
use nervure::graph::{
    Arity, Attributes, Builder, ComputesInF32, Graph, Lowering, Needs, Node, Operator,
    OperatorType, Phase, RowAxis, Shapes, Target, Types, standard_registry,
};
use nervure::{DType, Dim, Error, ErrorKind, Options, Result, Tensor};

/// Zeroes what is within `radius` of zero, as for a joystick.
#[derive(Component, Clone, Debug, PartialEq)]
#[require(ComputesInF32)]
struct DeadZone {
    radius: f32,
}

impl Operator for DeadZone {
    fn infer(&self, node: &Node<'_>) -> Result<Types> {
        match node.input(0)? {
            // `f16` and `bf16` are widened before `lower` is called.
            input if matches!(input.dtype, DType::F32 | DType::F16 | DType::BF16) => {
                Ok(input.clone().into())
            }
            input => Err(Error::new(ErrorKind::Unsupported, format!("it can't take {input}"))),
        }
    }

    /// Each row depends on itself alone, so one compilation serves any number of agents.
    fn row_axis(&self, _: &Node<'_>, _: usize, rows: RowAxis, _: usize) -> Option<RowAxis> {
        Some(rows)
    }

    fn lower(&self, lowering: &mut Lowering<'_>) -> Result<()> {
        let input = lowering.input(0)?;
        let input = lowering.dense(&input)?;
        // `dims` leaves sizes open, so one plan serves all of them.
        let (output, radius) = (lowering.buffer(DType::F32, input.dims())?, self.radius);
        // This is called when a size changes. Threads and frames share out the chunks of a large step.
        let resize = |shapes: &Shapes<'_>| {
            Ok(((), Needs::of_rows(shapes, 1, 4 * shapes.output(0).elements())))
        };
        lowering.resizable_step("dead zone", [&input], [&output], resize, move |(), io| {
            let chunk = io.block::<f32>();
            let values = &io.input::<f32>(0)[chunk.rows()];
            for (result, &value) in chunk.into_slice().iter_mut().zip(values) {
                *result = if value.abs() <= radius { 0.0 } else { value };
            }
            Ok(())
        });
        lowering.set_output(0, output)
    }
}

/// Makes two dead zones in a row the wider of them, unless something else reads the first.
fn merge_dead_zones(graph: &mut Graph) -> Result<()> {
    for op in graph.candidates::<DeadZone>()? {
        if let Some(second) = graph.get::<DeadZone>(op)
            && let Some(source) = graph.sole_source(op, 0)
            && let Some(first) = graph.get::<DeadZone>(source)
        {
            let merged = DeadZone { radius: first.radius.max(second.radius) };
            let inputs = graph.inputs(source).to_vec();
            graph.rewrite(op, merged, &inputs, &[source]);
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let mut registry = standard_registry();
    let build =
        |attributes: &mut Attributes| Ok(DeadZone { radius: attributes.require("radius")? });
    registry.insert("game.DeadZone", OperatorType::new(Arity::inputs(1), build))?;
    let target = Target::new(|| registry);

    let mut g = Builder::new("steering").with_target(target.clone());
    let mut stick = g.input("stick", DType::F32, [Dim::named("agents"), 2.into()])?;
    for radius in [0.1, 0.25] {
        stick = g.op("game.DeadZone", Attributes::new().with("radius", radius), [stick])?;
    }
    g.output("steering", stick)?;

    let options = Options::new().target(target).pass(Phase::Simplify, merge_dead_zones);
    let model = options.compile(g.finish())?;
    println!("{}", model.graph());
    assert_eq!(model.graph().each::<DeadZone>().count(), 1);

    let mut session = model.session();
    let outputs = session.run(Tensor::from_slice(&[2, 2], &[0.2f32, -0.9, 0.05, 0.5])?)?;
    assert_eq!(outputs["steering"].as_slice::<f32>()?, [0.0, -0.9, 0.0, 0.5]);
    Ok(())
}
