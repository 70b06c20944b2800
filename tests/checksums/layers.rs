//! Small models that reach every family of kernels, at sizes that leave remainders.

use nervure::graph::{Attributes, Builder, Graph, TensorId};
use nervure::{DType, RemapTable, Result, Tensor};
use nervure_tests::decoders::Form;
use nervure_tests::{noise, tensor};

type Body = Box<dyn Fn(&mut Builder, TensorId) -> Result<TensorId> + Send>;

pub struct Layer {
    pub name: String,
    shape: &'static [usize],
    body: Body,
}

impl Layer {
    pub fn build(&self) -> (Graph, Tensor) {
        let mut g = Builder::new(&self.name);
        let x = g.input("x", DType::F32, self.shape.iter().copied()).unwrap();
        (self.body)(&mut g, x).and_then(|y| g.output("y", y)).unwrap();
        (g.finish(), noise(1, self.shape))
    }
}

const ROWS: &[usize] = &[19, 53];
const IMAGE: &[usize] = &[1, 36, 13, 11];

fn layer(
    name: &str,
    shape: &'static [usize],
    body: impl Fn(&mut Builder, TensorId) -> Result<TensorId> + Send + 'static,
) -> Layer {
    Layer { name: name.into(), shape, body: Box::new(body) }
}

/// One operator, whose other inputs are weights of these shapes.
fn weighted(
    name: &str,
    key: &'static str,
    attributes: Attributes,
    shape: &'static [usize],
    weights: &'static [&'static [usize]],
) -> Layer {
    layer(name, shape, move |g, x| {
        let weights = (2..).zip(weights).map(|(seed, shape)| g.constant(None, noise(seed, shape)));
        let inputs = Vec::from_iter([x].into_iter().chain(weights));
        g.op(key, attributes.clone(), inputs)
    })
}

/// Quantises and dequantises, as quantised exports do around each layer.
fn rounded(g: &mut Builder, x: TensorId, zero: Tensor) -> Result<TensorId> {
    let (scale, zero) = (g.scalar(0.03f32), g.constant(None, zero));
    let quantised = g.op("QuantizeLinear", Attributes::new(), [x, scale, zero])?;
    g.op("DequantizeLinear", Attributes::new(), [quantised, scale, zero])
}

fn quantised(
    name: &str,
    key: &'static str,
    attributes: Attributes,
    shapes: [&'static [usize]; 2],
) -> Layer {
    layer(name, shapes[0], move |g, x| {
        let values = noise(2, shapes[1]);
        let quantised = values.as_slice::<f32>()?.iter().map(|value| (128.0 * value) as i8);
        let quantised = g.constant(None, Tensor::from_vec(shapes[1], quantised.collect())?);
        let (x, scale) = (rounded(g, x, Tensor::scalar(120u8))?, g.scalar(0.002f32));
        let weights = g.op("DequantizeLinear", Attributes::new(), [quantised, scale])?;
        let y = g.op(key, attributes.clone(), [x, weights])?;
        let y = rounded(g, y, Tensor::scalar(131u8)).and_then(|y| g.tanh(y))?;
        rounded(g, y, Tensor::scalar(128u8))
    })
}

fn functions() -> impl Iterator<Item = Layer> {
    let keys = "Acos Asinh Atan Cos Cosh Elu Erf Exp Floor Gelu HardSwish Log LogSoftmax Mish Reciprocal \
                ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceSum Round Selu Sigmoid Sin Softmax \
                Softplus Sqrt Tan Tanh ArgMax RandomNormalLike RandomUniformLike";
    keys.split_whitespace().map(|key| {
        layer(key, ROWS, move |g, x| {
            // Each column has another magnitude, from subnormal to huge.
            let scales = (0..53).map(|column| match column {
                0 => 1e-40,
                1 if !key.starts_with("Reduce") && !key.ends_with("Softmax") => 1e30,
                _ => 0.25 * column as f32,
            });
            let scales = g.constant(None, Tensor::from_vec(&[53], scales.collect())?);
            g.mul(x, scales).and_then(|x| g.op(key, Attributes::new(), [x]))
        })
    })
}

pub fn all() -> Vec<Layer> {
    let none = Attributes::new;
    let padded = || none().with("pads", vec![1i64; 4]);
    let window = || padded().with("kernel_shape", vec![3i64; 2]).with("strides", vec![2i64; 2]);
    let hidden = || none().with("hidden_size", 21i64);
    let mut all = vec![
        weighted("one-row", "Gemm", none(), &[1, 53], &[&[53, 70], &[70]]),
        weighted("rows", "Gemm", none(), ROWS, &[&[53, 70], &[70]]),
        weighted("narrow", "Gemm", none(), ROWS, &[&[53, 3]]),
        weighted("power", "Pow", none(), ROWS, &[&[53]]),
        weighted("layer-norm", "LayerNormalization", none(), ROWS, &[&[53], &[53]]),
        weighted("lstm", "LSTM", hidden(), &[4, 3, 9], &[&[1, 84, 9], &[1, 84, 21], &[1, 168]]),
        weighted("gru", "GRU", hidden(), &[4, 3, 9], &[&[1, 63, 9], &[1, 63, 21], &[1, 126]]),
        weighted(
            "attention",
            "Attention",
            none(),
            &[1, 2, 9, 20],
            &[&[1, 2, 23, 20], &[1, 2, 23, 20]],
        ),
        weighted("first-layer", "Conv", window(), &[1, 3, 21, 19], &[&[20, 3, 3, 3], &[20]]),
        weighted("pointwise", "Conv", none(), IMAGE, &[&[40, 36, 1, 1]]),
        weighted("winograd", "Conv", padded(), IMAGE, &[&[34, 36, 3, 3], &[34]]),
        weighted("depthwise", "Conv", padded().with("group", 36i64), IMAGE, &[&[36, 1, 3, 3]]),
        weighted("transposed", "ConvTranspose", window(), IMAGE, &[&[36, 5, 3, 3]]),
        weighted("max-pool", "MaxPool", window(), IMAGE, &[]),
        weighted("average-pool", "AveragePool", window(), IMAGE, &[]),
        weighted("fourier", "DFT", none(), &[3, 48, 2], &[]),
        quantised("byte-product", "MatMul", none(), [ROWS, &[53, 70]]),
        quantised("byte-convolution", "Conv", padded(), [IMAGE, &[20, 36, 3, 3]]),
        quantised("byte-depthwise", "Conv", padded().with("group", 36i64), [IMAGE, &[36, 1, 3, 3]]),
        layer("halves", ROWS, |g, x| {
            let half = g.cast(x, DType::F16).and_then(|half| g.tanh(half))?;
            g.cast(half, DType::BF16)
        }),
        layer("doubles", ROWS, |g, x| {
            let wide = g.cast(x, DType::F64).and_then(|wide| g.exp(wide))?;
            g.transpose(wide, &[1, 0]).and_then(|other| g.matmul(wide, other))
        }),
        layer("decoder", &[1, 37], |g, x| {
            let (spread, one) = (g.scalar(90f32), g.scalar(1f32));
            let ids =
                g.add(x, one).and_then(|x| g.mul(x, spread)).and_then(|x| g.cast(x, DType::I64))?;
            let mut inputs = vec![ids, g.constant(None, tensor(&[1, 42], &[1i64; 42]))];
            inputs.extend((2..6).map(|seed| g.constant(None, noise(seed, &[1, 2, 5, 16]))));
            Ok(g.inline(&Form::Genai.graph(), &inputs)?[0])
        }),
        layer("remap", &[1007], |g, x| {
            let spread = g.constant(None, tensor(&[], &[300f32]));
            let ids = g.mul(x, spread).and_then(|x| g.cast(x, DType::I64))?;
            let table = RemapTable::new((-9..9).map(|key| (key * key * key, key)))?;
            g.remap(ids, &table, None)
        }),
    ];
    all.extend(functions());
    all
}
