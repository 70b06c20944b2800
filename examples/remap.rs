//! Turns sparse entity kinds into rows of an embedding: `cargo run --example remap`.

use nervure::graph::Builder;
use nervure::{DType, Dim, Options, RemapTable, Result, Tensor};

const WOLF: u64 = 0x9d3f_71c2_55aa_0001;
const SHEEP: u64 = 42;

fn main() -> Result<()> {
    // Row 0 is for kinds that the table doesn't have.
    let kinds = RemapTable::new([(WOLF, 1), (SHEEP, 2)])?;
    let mut rows = [0; 3];
    kinds.remap_into(&[SHEEP, 7, WOLF], &mut rows)?;
    println!("on its own: {rows:?}");
    assert_eq!(rows, [2, 0, 1]);

    // Each entity is an id and a kind. The lookup and the gather compile to one step.
    let mut g = Builder::new("embedding");
    let entities = g.input("entities", DType::U64, [Dim::named("count"), 2.into()])?;
    let vectors = Tensor::from_slice(&[3, 2], &[0.0f32, 0.0, 1.0, -1.0, -0.5, 0.5])?;
    let vectors = g.constant("vectors", vectors);
    let rows = g.remap(entities, &kinds, Some(1))?;
    let embedded = g.gather(vectors, rows, 0)?;
    g.output("embedded", embedded)?;

    let mut session = Options::new().compile(g.finish())?.session();
    let outputs = session.run(Tensor::from_slice(&[2, 2], &[100, SHEEP, 101, WOLF])?)?;
    println!("in a model: {:?}", outputs["embedded"]);
    assert_eq!(outputs["embedded"].as_slice::<f32>()?, [-0.5, 0.5, 1.0, -1.0]);
    Ok(())
}
