//! Saves a model that never is in memory whole: `cargo run --release --example deferred`.
//!
//! `-- LAYERS WIDTH FILE` chooses the model and keeps it. 48 layers of width 4096 make 3 GiB.

use std::error::Error;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nervure::DType;
use nervure::graph::{Builder, Constant, Saver};

static MADE: AtomicUsize = AtomicUsize::new(0);

fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let (layers, width, path) = match &Vec::from_iter(std::env::args().skip(1))[..] {
        [layers, width, path] => (layers.parse()?, width.parse()?, PathBuf::from(path)),
        _ => (8, 256, folder.path().join("rotations.onnx")),
    };

    let mut g = Builder::new("rotations");
    let mut x = g.input("x", DType::F32, [1, width])?;
    for layer in 0..layers {
        // Each layer moves every element one place along.
        let rotation = Constant::deferred_fill(&[width, width], move |weights: &mut [f32]| {
            MADE.fetch_add(1, Relaxed);
            (0..width).for_each(|row| weights[row * width + (row + 1) % width] = 1.0);
            Ok(())
        })?;
        let weights = g.constant(&*format!("w{layer}"), rotation);
        x = g.matmul(x, weights)?;
    }
    g.output("y", x)?;
    assert_eq!(MADE.load(Relaxed), 0, "building makes none");

    Saver::new().save(&g, &path)?;
    assert_eq!(MADE.load(Relaxed), layers, "saving makes each once");
    println!("saved {layers} weights of {} KiB, one at a time", width * width * 4 / 1024);
    Ok(())
}
