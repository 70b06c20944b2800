//! Convolution and pooling. A file's images are NHWC, and the registry's operators take NCHW.

use nervure_graph::{Attributes, TensorId};
use nervure_tensor::{Result, bail, ensure, error};

use super::{Family, Results};
use crate::translator::{Call, Operand, Size, Translator, emit};

pub const ALL: Family = &[
    ("AVERAGE_POOL_2D", |t, call| pool(t, call, "AveragePool", false)),
    ("CONV_2D", |t, call| convolve(t, call, &[0, 3, 1, 2])),
    ("CONV_3D", |t, call| convolve(t, call, &[4, 3, 0, 1, 2])),
    ("CONV_3D_TRANSPOSE", |t, call| transposed(t, call, &[4, 3, 0, 1, 2])),
    ("DEPTHWISE_CONV_2D", |t, call| convolve(t, call, &[3, 0, 1, 2])),
    ("L2_POOL_2D", |t, call| pool(t, call, "AveragePool", true)),
    ("LOCAL_RESPONSE_NORMALIZATION", normalise_locally),
    ("MAX_POOL_2D", |t, call| pool(t, call, "MaxPool", false)),
    ("TRANSPOSE_CONV", |t, call| transposed(t, call, &[3, 0, 1, 2])),
];

pub const CUSTOM: Family = &[("Convolution2DTransposeBias", transposed_with_bias)];

pub fn channels_second<'a>(
    t: &mut Translator<'a>,
    image: &Operand<'a>,
    rank: usize,
) -> Result<Operand<'a>> {
    t.transposed(image, &Vec::from_iter([0, rank - 1].into_iter().chain(1..rank - 1)))
}

pub fn channels_last(t: &mut Translator<'_>, image: TensorId, rank: usize) -> Results {
    let order = Vec::from_iter([0].into_iter().chain(2..rank as i64).chain([1]));
    Ok(vec![emit!(t, "Transpose", [image], perm = order)])
}

fn finish(t: &mut Translator<'_>, call: &Call<'_>, real: TensorId, rank: usize) -> Results {
    let is_shared = call.output(0)?.qparams().is_none_or(|qparams| qparams.scales.len() == 1);
    ensure!(is_shared, Unsupported, "with a scale for each channel of its result");
    let result = t.finish(call, real)?;
    channels_last(t, result[0], rank)
}

/// How a window moves along one axis.
#[derive(Clone, Copy)]
struct WindowAxis {
    kernel: i64,
    stride: i64,
    dilation: i64,
    is_padded: bool,
}

impl WindowAxis {
    fn all(call: &Call<'_>, kernel: &[i64]) -> Result<Vec<Self>> {
        let is_padded = match call.text("padding") {
            Some("SAME") => true,
            Some("VALID") => false,
            other => bail!(InvalidModel, "its padding is {}", other.unwrap_or("missing")),
        };
        let window = |(&kernel, axis): (&i64, &&str)| {
            let dilation = format!("dilation_{axis}_factor");
            let dilation = call.listed.options.get(&dilation).map_or(1, |_| call.int(&dilation));
            let stride = call.int(&format!("stride_{axis}"));
            let fits = [kernel, stride, dilation].iter().all(|n| (1..=i32::MAX.into()).contains(n));
            ensure!(
                fits,
                InvalidModel,
                "its window, its strides and its dilations must be positive"
            );
            Ok(Self { kernel, stride, dilation, is_padded })
        };
        kernel.iter().zip(&["d", "h", "w"][3 - kernel.len()..]).map(window).collect()
    }

    fn extent(self) -> i64 {
        (self.kernel - 1) * self.dilation + 1
    }

    /// The padding at the start and the end of an axis of `size`. An odd total puts more at the end.
    fn padding(self, t: &mut Translator<'_>, size: Size) -> Result<[Size; 2]> {
        let total = match self.stride {
            _ if !self.is_padded => Size::Known(0),
            1 => Size::Known(self.extent() - 1),
            stride => {
                let last = t.calculate("Sub", size, 1)?;
                let moves = t.calculate("Div", last, stride)?;
                let start = t.calculate("Mul", moves, stride)?;
                let covered = t.calculate("Sub", size, start)?;
                let lacking = t.calculate("Sub", self.extent(), covered)?;
                t.calculate("Max", lacking, 0)?
            }
        };
        let before = t.calculate("Div", total, 2)?;
        Ok([before, t.calculate("Sub", total, before)?])
    }

    fn attributes(windows: &[Self]) -> Attributes {
        let list = |field: fn(&Self) -> i64| Vec::from_iter(windows.iter().map(field));
        Attributes::new()
            .with("kernel_shape", list(|axis| axis.kernel))
            .with("strides", list(|axis| axis.stride))
            .with("dilations", list(|axis| axis.dilation))
    }
}

/// All the starts and then all the ends, if they are known.
fn listed(pads: &[[Size; 2]]) -> Option<Vec<i64>> {
    [0, 1].iter().flat_map(|&side| pads.iter().map(move |pair| pair[side].known())).collect()
}

/// The attributes of a window over an image whose channels are second.
fn window(
    t: &mut Translator<'_>,
    call: &Call<'_>,
    image: &Operand<'_>,
    kernel: &[i64],
) -> Result<Attributes> {
    let (windows, mut pads) = (WindowAxis::all(call, kernel)?, Vec::new());
    for (axis, window) in (2..).zip(&windows) {
        let size = t.extent(image, axis)?;
        pads.push(window.padding(t, size)?);
    }
    Ok(match listed(&pads) {
        Some(pads) => WindowAxis::attributes(&windows).with("pads", pads),
        None => WindowAxis::attributes(&windows).with("auto_pad", "SAME_UPPER"),
    })
}

/// Filters with their axes in the registry's order, and the sizes of their window.
fn filters<'a>(
    t: &mut Translator<'a>,
    stored: &Operand<'a>,
    order: &[usize],
) -> Result<(Operand<'a>, Vec<i64>)> {
    let kernel = order[2..].iter().map(|&axis| stored.likely_size(axis));
    Ok((t.transposed(stored, order)?, kernel.collect::<Result<_>>()?))
}

fn convolve<'a>(t: &mut Translator<'a>, call: &Call<'a>, order: &[usize]) -> Results {
    let (x, stored, rank) = (call.input(0)?, call.input(1)?, order.len());
    let (image, (weights, kernel)) = (channels_second(t, x, rank)?, filters(t, stored, order)?);
    // The run checks the channels, so if they aren't known the usual grouping is assumed.
    let groups = match (x.likely_size(rank - 1), call.int("depth_multiplier")) {
        (Ok(channels), _) => channels.checked_div(stored.likely_size(order[1])?),
        (Err(_), 0) => Some(1),
        (Err(_), multiplier) => stored.likely_size(order[0])?.checked_div(multiplier),
    };
    let groups = groups.ok_or_else(|| error!(InvalidModel, "its filters have no channels"))?;
    let attributes = window(t, call, &image, &kernel)?.with("group", groups);
    let (real, weights) = (t.real(&image)?, t.weights(&weights, x)?);
    let operands = [Some(real), Some(weights), t.bias(call.optional(2), x, stored)?];
    let result = t.operator("Conv", attributes, operands, 1)?[0];
    finish(t, call, result, rank)
}

fn transposed<'a>(t: &mut Translator<'a>, call: &Call<'a>, order: &[usize]) -> Results {
    let (shape, rank) = (t.sizes(call.input(0)?)?, order.len());
    ensure!(shape.len() == rank, InvalidModel, "the shape of its result must have {rank} axes");
    conv_transpose(t, call, call.input(2)?, call.optional(3), order, &shape[1..rank - 1])
}

/// MediaPipe's transposed convolution. It has no input for its result's shape, so LiteRT takes the
/// shape that the file declares.
fn transposed_with_bias<'a>(t: &mut Translator<'a>, call: &Call<'a>) -> Results {
    let (x, result) = (call.input(0)?.of_rank(4)?, call.output(0)?);
    let is_fixed = result.dims.len() == 4 && (1..3).all(|axis| x.size(axis).is_some());
    ensure!(is_fixed, Unsupported, "on an image whose size isn't fixed");
    let sizes = [1, 2].map(|axis| Size::Known(result.shape[axis] as i64));
    conv_transpose(t, call, x, call.optional(2), &[3, 0, 1, 2], &sizes)
}

/// The transpose of the convolution that would take an image of `sizes` to `x`.
fn conv_transpose<'a>(
    t: &mut Translator<'a>,
    call: &Call<'a>,
    x: &Operand<'a>,
    bias: Option<&Operand<'a>>,
    order: &[usize],
    sizes: &[Size],
) -> Results {
    let (stored, rank) = (call.input(1)?, order.len());
    let (image, (weights, kernel)) = (channels_second(t, x, rank)?, filters(t, stored, order)?);
    let (windows, mut cuts, mut pads) = (WindowAxis::all(call, &kernel)?, Vec::new(), Vec::new());
    for (axis, (window, &size)) in (2..).zip(windows.iter().zip(sizes)) {
        let ([start, _], len) = (window.padding(t, size)?, t.extent(&image, axis)?);
        let (end, reach) =
            (t.calculate("Add", start, size)?, t.calculate("Mul", len, window.stride)?);
        let whole = t.calculate("Add", reach, window.extent() - window.stride)?;
        pads.push([start, t.calculate("Sub", whole, end)?]);
        cuts.push([start, end]);
    }
    let operands = [Some(t.real(&image)?), Some(t.weights(&weights, x)?), t.bias(bias, x, stored)?];
    let result = match listed(&pads) {
        Some(pads) => {
            let extra =
                Vec::from_iter(pads[rank - 2..].iter().map(|pad| pad.saturating_neg().max(0)));
            let pads = Vec::from_iter(pads.iter().map(|&pad| pad.max(0)));
            let attributes = WindowAxis::attributes(&windows).with("pads", pads);
            t.operator("ConvTranspose", attributes.with("output_padding", extra), operands, 1)?[0]
        }
        // The padding depends on the run, so the largest possible result is computed and then sliced.
        None => {
            let extra = Vec::from_iter(windows.iter().map(|window| window.stride - 1));
            let attributes = WindowAxis::attributes(&windows).with("output_padding", extra);
            let whole = t.operator("ConvTranspose", attributes, operands, 1)?[0];
            let [starts, ends] = [0, 1].map(|side| t.list(cuts.iter().map(|cut| cut[side])));
            emit!(t, "Slice", [whole, starts?, ends?, Vec::from_iter(2..rank as i64)])
        }
    };
    finish(t, call, result, rank)
}

fn pool<'a>(t: &mut Translator<'a>, call: &Call<'a>, key: &str, is_of_squares: bool) -> Results {
    let call = &call.with_output_qparams()?;
    let image = channels_second(t, call.input(0)?, 4)?;
    let attributes =
        window(t, call, &image, &[call.int("filter_height"), call.int("filter_width")])?;
    let mut values = t.real(&image)?;
    if is_of_squares {
        values = emit!(t, "Mul", [values, values]);
    }
    values = t.operator(key, attributes, [values], 1)?[0];
    if is_of_squares {
        values = emit!(t, "Sqrt", [values]);
    }
    finish(t, call, values, 4)
}

fn normalise_locally<'a>(t: &mut Translator<'a>, call: &Call<'a>) -> Results {
    let (image, size) = (channels_second(t, call.input(0)?, 4)?, 2 * call.int("radius") + 1);
    // ONNX scales the mean of the squares, and TFLite their sum.
    let (alpha, beta, bias) =
        (call.float("alpha") * size as f32, call.float("beta"), call.float("bias"));
    let result =
        emit!(t, "LRN", [t.real(&image)?], size = size, alpha = alpha, beta = beta, bias = bias);
    finish(t, call, result, 4)
}
