//! What is measured.

use nervure::graph::{Attributes, Builder, Graph, TensorId};
use nervure::{DType, Dim, Result, Tensor};

/// The width of [`policy`]'s layers, its input included.
pub const POLICY_WIDTH: usize = 128;

/// The width of [`tower`]'s layers, which is small so that the graph costs more than its weights.
pub const TOWER_WIDTH: usize = 4;

pub fn noise(shape: &[usize]) -> Tensor {
    let mut random = fastrand::Rng::with_seed(0);
    let values = (0..shape.iter().product()).map(|_: usize| 0.2 * random.f32() - 0.1);
    Tensor::from_vec(shape, values.collect()).unwrap()
}

/// A stack of dense layers, whose weights are named `w0`, `w1` and so on.
pub fn policy(layers: usize, width: usize) -> Graph {
    stack(layers, width, |g, x, layer| {
        let weights = g.constant(&*format!("w{layer}"), noise(&[width, width]));
        let (product, bias) = (g.matmul(x, weights)?, g.constant(None, noise(&[width])));
        let sum = g.add(product, bias)?;
        g.tanh(sum)
    })
}

/// Blocks of ten operators, with something to fold, to drop, to merge and to fuse in each.
pub fn tower(operators: usize) -> Graph {
    stack(operators / 10, TOWER_WIDTH, |g, x, _| {
        let stored = g.constant(None, noise(&[TOWER_WIDTH, TOWER_WIDTH]));
        let weights = g.transpose(stored, &[1, 0])?;
        let (product, bias) = (g.matmul(x, weights)?, g.constant(None, noise(&[TOWER_WIDTH])));
        let sum = g.add(product, bias)?;
        let gate = g.sigmoid(sum)?;
        let swish = g.mul(sum, gate)?;
        let same = g.op("Identity", Attributes::new(), [swish])?;
        let (once, again) = (g.tanh(x)?, g.tanh(x)?);
        let square = g.mul(once, again)?;
        g.add(same, square)
    })
}

fn stack(
    layers: usize,
    width: usize,
    layer: impl Fn(&mut Builder, TensorId, usize) -> Result<TensorId>,
) -> Graph {
    let mut g = Builder::new("stack");
    let x = g.input("x", DType::F32, [Dim::named("batch"), width.into()]).unwrap();
    let y = (0..layers).try_fold(x, |x, number| layer(&mut g, x, number)).unwrap();
    g.output("y", y).unwrap();
    g.finish()
}
