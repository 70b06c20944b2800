//! Chains of operators along an axis whose size is open.

#![allow(missing_docs)]

use nervure::graph::{Attributes, Builder, TensorId};
use nervure::{DType, Dim, Model, Options, Result, Tensor};
use proptest::prelude::*;

use crate::{noise, tensor};

pub const CHANNELS: usize = 16;
pub const LONGEST: usize = 90;

/// Each takes and gives `[1, CHANNELS, time]`.
#[derive(Clone, Copy, Debug)]
pub enum Link {
    Window { op: &'static str, kernel: usize, stride: i64, pads: [i64; 2] },
    Along(&'static str),
    Reduced(&'static str),
    Residual,
    Attention,
    Recurrent,
    Noise,
    Largest,
    Pad(&'static str, [i64; 2]),
    Resize(&'static str, f32),
    Pooled(&'static str),
    Instance,
    Groups,
    Triangle,
    OnesLike,
    Spectrum,
    Frames,
    DynamicConv,
    DynamicMatMul,
    QuantisedConv { groups: usize },
}

/// Every kind of link but the windows.
pub fn other_links() -> Vec<Link> {
    use Link::*;
    [
        ["Softmax", "LogSoftmax", "CumSum"].map(Along).as_slice(),
        &["ReduceL2", "ReduceLogSumExp", "ReduceL1", "ReduceMean"].map(Reduced),
        &["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"].map(Pooled),
        &[
            Pad("constant", [2, 0]),
            Pad("reflect", [3, 3]),
            Pad("edge", [-1, 2]),
            Pad("wrap", [0, 5]),
        ],
        &[Resize("nearest", 2.0), Resize("linear", 1.3), Resize("cubic", 0.7)],
        &[Residual, Attention, Recurrent, Noise, Largest, Instance, Groups, Triangle, OnesLike],
        &[Spectrum, Frames, DynamicConv, DynamicMatMul],
        &[1, CHANNELS].map(|groups| QuantisedConv { groups }),
    ]
    .concat()
}

pub fn links() -> impl Strategy<Value = Vec<Link>> {
    let ops =
        prop::sample::select(&["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"][..]);
    let window = (ops, 2..5usize, 1..3i64, [0..2i64, 0..2i64])
        .prop_map(|(op, kernel, stride, pads)| Link::Window { op, kernel, stride, pads });
    prop::collection::vec(prop_oneof![1 => window, 2 => prop::sample::select(other_links())], 1..5)
}

fn list(g: &mut Builder, integers: &[i64]) -> TensorId {
    g.constant(None, tensor(&[integers.len()], integers))
}

fn int8_weights(g: &mut Builder, shape: &[usize]) -> TensorId {
    let quantised = (0..shape.iter().product()).map(|i: usize| (i * 37 % 251) as i8);
    g.constant(None, tensor(shape, &Vec::from_iter(quantised)))
}

fn link(g: &mut Builder, x: TensorId, link: Link) -> Result<TensorId> {
    let (time, plain) = (list(g, &[2]), Attributes::new);
    let padded = || plain().with("pads", vec![1i64, 1]);
    match link {
        Link::Window { op, kernel, stride, pads } => {
            let mut attributes = plain()
                .with("kernel_shape", vec![kernel as i64])
                .with("strides", vec![stride])
                .with("pads", pads.to_vec());
            if op == "AveragePool" {
                attributes = attributes.with("count_include_pad", 1i64);
            }
            let filters = op
                .starts_with("Conv")
                .then(|| g.constant(None, noise(1, &[CHANNELS, CHANNELS, kernel])));
            g.op(op, attributes, [x].into_iter().chain(filters))
        }
        Link::Along("CumSum") => {
            let axis = g.scalar(2i64);
            g.op("CumSum", plain().with("reverse", 1i64), [x, axis])
        }
        Link::Along(op) => g.op(op, plain(), [x]),
        Link::Reduced(op) => g.op(op, plain(), [x, time]).and_then(|reduced| g.sub(x, reduced)),
        Link::Residual => {
            let same =
                self::link(g, x, Link::Window { op: "Conv", kernel: 3, stride: 1, pads: [1, 1] })?;
            g.add(x, same).and_then(|sum| g.tanh(sum))
        }
        Link::Attention => {
            let scores =
                g.transpose(x, &[0, 2, 1]).and_then(|transposed| g.matmul(transposed, x))?;
            g.softmax(scores, 1).and_then(|weights| g.matmul(x, weights))
        }
        Link::Recurrent => {
            let units = CHANNELS / 2;
            let [w, r] =
                [CHANNELS, units].map(|depth| g.constant(None, noise(2, &[2, 3 * units, depth])));
            let attributes =
                plain().with("hidden_size", units as i64).with("direction", "bidirectional");
            let sequence = g.transpose(x, &[2, 0, 1])?;
            let history = g.op("GRU", attributes, [sequence, w, r])?;
            let transposed = g.transpose(history, &[2, 1, 3, 0])?;
            g.reshape(transposed, &[1, CHANNELS as i64, -1])
        }
        Link::Noise => g.op("RandomNormalLike", plain(), [x]).and_then(|draws| g.add(x, draws)),
        Link::Largest => {
            let places = g.argmax(x, 2).and_then(|places| g.cast(places, DType::F32))?;
            g.reshape(places, &[1, CHANNELS as i64, 1]).and_then(|places| g.add(x, places))
        }
        Link::Pad(mode, [before, after]) => {
            let (pads, fill) = (list(g, &[0, 0, before, 0, 0, after]), g.scalar(0.5f32));
            g.op("Pad", plain().with("mode", mode), [x, pads, fill])
        }
        Link::Resize(mode, scale) => {
            let [none, scales] = [&[][..], &[1.0, 1.0, scale]]
                .map(|values| g.constant(None, tensor(&[values.len()], values)));
            g.op("Resize", plain().with("mode", mode), [x, none, scales])
        }
        Link::Pooled(op) => g.op(op, plain(), [x]).and_then(|pooled| g.sub(x, pooled)),
        Link::Instance | Link::Groups => {
            let [scale, bias] = [3, 4].map(|seed| g.constant(None, noise(seed, &[CHANNELS])));
            match link {
                Link::Instance => g.op("InstanceNormalization", plain(), [x, scale, bias]),
                _ => g.op("GroupNormalization", plain().with("num_groups", 4i64), [x, scale, bias]),
            }
        }
        Link::OnesLike => {
            let (shape, one) = (g.op("Shape", plain(), [x])?, tensor(&[1], &[1f32]));
            let ones = g.op("ConstantOfShape", plain().with("value", one), [shape])?;
            let padded = self::link(g, ones, Link::Pad("constant", [1, -1]))?;
            g.add(x, ones).and_then(|sum| g.mul(sum, padded))
        }
        Link::Triangle => g.op("Trilu", plain(), [x]),
        Link::Spectrum => {
            let last = list(g, &[3]);
            let signal = g.op("Unsqueeze", plain(), [x, last])?;
            let spectrum = g.op("DFT", plain(), [signal])?;
            g.op("ReduceSum", plain().with("keepdims", 0i64), [spectrum, last])
        }
        Link::Frames => {
            let (hop, window, rest) =
                (g.scalar(2i64), g.constant(None, noise(5, &[6])), list(g, &[2, 3]));
            let signal = g.transpose(x, &[1, 2, 0])?;
            let spectra = g.op("STFT", plain(), [signal, hop, window])?;
            let sums = g.op("ReduceSum", plain().with("keepdims", 0i64), [spectra, rest])?;
            let first = list(g, &[0]);
            g.op("Unsqueeze", plain(), [sums, first])
        }
        Link::DynamicConv => {
            let parts = g.op_with_outputs("DynamicQuantizeLinear", plain(), [x], 3)?;
            let (quantised, scale, zero) = (parts[0], parts[1], parts[2]);
            let filters = int8_weights(g, &[CHANNELS, CHANNELS, 3]);
            let sums = g.op("ConvInteger", padded(), [quantised, filters, zero])?;
            g.cast(sums, DType::F32).and_then(|sums| g.mul(sums, scale))
        }
        Link::DynamicMatMul => {
            let (weights, scale) = (int8_weights(g, &[CHANNELS, CHANNELS]), g.scalar(0.01f32));
            let rows = g.transpose(x, &[0, 2, 1])?;
            let rows =
                g.op("com.microsoft.DynamicQuantizeMatMul", plain(), [rows, weights, scale])?;
            g.transpose(rows, &[0, 2, 1])
        }
        Link::QuantisedConv { groups } => {
            let (scale, zero) = (g.scalar(0.02f32), g.scalar(100u8));
            let rounded = |g: &mut Builder, x| {
                let quantised = g.op("QuantizeLinear", plain(), [x, scale, zero])?;
                g.op("DequantizeLinear", plain(), [quantised, scale, zero])
            };
            let (image, filters) =
                (rounded(g, x)?, int8_weights(g, &[CHANNELS, CHANNELS / groups, 3]));
            let small = g.scalar(0.002f32);
            let filters = g.op("DequantizeLinear", plain(), [filters, small])?;
            let result = g.op("Conv", padded().with("group", groups as i64), [image, filters])?;
            rounded(g, result)
        }
    }
}

/// Where the length of a chain's signal comes from.
#[derive(Clone, Copy, Debug)]
pub enum Length {
    Fixed(usize),
    Open,
    /// `keep` picks the times of `x`.
    Picked,
}

/// A model of `x` and `keep`.
pub fn model(links: &[Link], length: Length, options: Options) -> Result<Model> {
    let mut g = Builder::new("chain");
    let time = match length {
        Length::Fixed(len) => len.into(),
        Length::Open => Dim::named("time"),
        Length::Picked => LONGEST.into(),
    };
    let mut x = g.input("x", DType::F32, [1.into(), CHANNELS.into(), time]).unwrap();
    let keep = g.input("keep", DType::Bool, [LONGEST]).unwrap();
    // Either way it is one node, so that later random nodes have the same indices and draw alike.
    x = match length {
        Length::Picked => g.op("Compress", Attributes::new().with("axis", 2i64), [x, keep]),
        _ => g.op("Identity", Attributes::new(), [x]),
    }
    .unwrap();
    let y = links.iter().try_fold(x, |x, &next| link(&mut g, x, next))?;
    g.output("y", y)?;
    options.compile(g.finish())
}

/// Keeps the first few times.
pub fn first(count: usize) -> Tensor {
    tensor(&[LONGEST], &Vec::from_iter((0..LONGEST).map(|i| i < count)))
}
