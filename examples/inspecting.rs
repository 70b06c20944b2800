//! Queries a model's entities: `cargo run --example inspecting [MODEL]`.

use nervure::graph::bevy_ecs::prelude::*;
use nervure::graph::{Constant, Names};
use nervure::{Options, Result};

const POLICY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../assets/cartpole.onnx");

fn main() -> Result<()> {
    let path = std::env::args().nth(1).filter(|argument| !argument.starts_with('-'));
    let mut graph = Options::new().read(path.as_deref().unwrap_or(POLICY))?;
    for (name, operators) in graph.operators_by_type(graph.subgraphs()[0]) {
        println!("{} × {name:?}", operators.len());
    }

    // The graph is a world, so any system can run on it. This one reads no weight.
    let weigh = |constants: Query<(&Names, &Constant)>| {
        // A query has no fixed order.
        let mut sizes =
            Vec::from_iter(constants.iter().map(|(names, it)| (it.bytes(), names.to_vec())));
        sizes.sort_unstable();
        sizes
            .iter()
            .rev()
            .take(5)
            .for_each(|(bytes, names)| println!("{bytes} bytes in {names:?}"));
    };
    Schedule::default().add_systems(weigh).run(graph.world_mut());
    Ok(())
}
