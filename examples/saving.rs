//! Cuts the first layer out of a policy, and saves it as ONNX: `cargo run --example saving`.

use std::error::Error;

use nervure::graph::{Builder, Saver, extract};
use nervure::{Model, Options, Tensor};

const POLICY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../assets/cartpole.onnx");

fn main() -> Result<(), Box<dyn Error>> {
    let policy = Options::new().read(POLICY)?;
    let first_layer = extract(&policy, policy.order()?.into_iter().take(2))?;
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("first-layer.onnx");
    Saver::new().optimize(true).save(&first_layer, &path)?;

    // The part gives what the whole computes inside.
    let part = Model::load(&path)?;
    let name = part.outputs()[0].name().ok_or("the output has no name")?;
    let mut whole = Builder::edit(policy);
    whole.output(name, whole.tensor(name)?)?;
    let (mut whole, mut part) = (Options::new().compile(whole.finish())?.session(), part.session());
    let observation = Tensor::from_slice(&[1, 4], &[0.0f32, 0.0, 0.1, 0.5])?;
    assert_eq!(part.run(&observation)?[name], whole.run(&observation)?[name]);
    println!("saved and ran:\n{first_layer}");
    Ok(())
}
