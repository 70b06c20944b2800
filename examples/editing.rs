//! Fits a trained policy to a game: `cargo run --example editing`.

use nervure::graph::Builder;
use nervure::{Options, Result, Tensor};

const POLICY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../assets/cartpole.onnx");

fn main() -> Result<()> {
    let mut g = Builder::edit(Options::new().read(POLICY)?);

    // The game measures angles in degrees, and the policy in radians.
    let to_radians = 1f32.to_radians();
    let raw = g.tensor("observation")?;
    let units = g.constant("units", Tensor::from_slice(&[4], &[1.0, 1.0, to_radians, to_radians])?);
    let converted = g.mul(raw, units)?;
    g.replace(raw, converted)?;
    g.output("converted", converted)?;
    g.rename("action", "push_right")?;

    let leaning_right = Tensor::from_slice(&[1, 4], &[0.0f32, 0.0, 6.0, 30.0])?;
    let model = Options::new().compile(g.clone())?;
    let mut session = model.session();
    let outputs = session.run(&leaning_right)?;
    println!("{outputs:#?}");
    assert_eq!(outputs["push_right"].as_slice::<i64>()?, [1]);

    // In a mirrored level, swap one constant. The packed weights are shared with `model`.
    g.set_constant(units, Tensor::from_slice(&[4], &[-1.0, -1.0, -to_radians, -to_radians])?)?;
    let mut mirrored = Options::new().compile(g.clone())?.session();
    assert_eq!(mirrored.run(&leaning_right)?["push_right"].as_slice::<i64>()?, [0]);
    Ok(())
}
