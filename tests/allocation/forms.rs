//! Forms of operators that ONNX's tests lack, run at smaller sizes by [`check`].

use nervure::Tensor;
use nervure::graph::{Attributes, Builder};
use nervure_tests::{noise, numbers, tensor};

use crate::shortened::check;

fn floats(shapes: &[&[usize]]) -> Vec<Tensor> {
    Vec::from_iter((0..).zip(shapes).map(|(seed, shape)| noise(seed, shape)))
}

fn u8s(shape: &[usize]) -> Tensor {
    let values = (0..shape.iter().product()).map(|i: usize| (i * 37 % 251) as u8);
    tensor(shape, &Vec::from_iter(values))
}

/// Quantised values, with a scale and a zero point.
fn quantised(shape: &[usize]) -> Vec<Tensor> {
    vec![u8s(shape), Tensor::scalar(0.02f32), Tensor::scalar(120u8)]
}

/// Integers below 2.
fn ids(shape: &[usize]) -> Tensor {
    tensor(shape, &Vec::from_iter((0..shape.iter().product()).map(|i: usize| (i % 3 % 2) as i32)))
}

pub fn other_operators_shorten_too() {
    let plain = Attributes::new;
    let same = |side| plain().with("auto_pad", side).with("strides", vec![2i64, 3]);
    let pooling = |attributes: Attributes| attributes.with("kernel_shape", vec![3i64, 4]);
    let ceiling = || {
        pooling(plain())
            .with("ceil_mode", 1i64)
            .with("strides", vec![2i64, 3])
            .with("pads", vec![1i64, 2, 1, 0])
    };
    let (groups, padded) = (|| plain().with("group", 2i64), || plain().with("pads", vec![1i64; 4]));
    let spread = || padded().with("strides", vec![2i64, 3]).with("dilations", vec![2i64, 1]);
    let dilated = plain()
        .with("kernel_shape", vec![2i64])
        .with("dilations", vec![2i64])
        .with("strides", vec![2i64])
        .with("ceil_mode", 1i64)
        .with("count_include_pad", 1i64);
    let heads = || plain().with("num_heads", 2i64);
    let (image, none) = (floats(&[&[1, 2, 9, 11]]), tensor::<f32>(&[0], &[]));
    let doubles = tensor(&[1, 9, 1], &numbers(noise(0, &[9]).view()));
    let cases = [
        ("Conv", same("SAME_LOWER"), floats(&[&[1, 2, 9, 11], &[2, 2, 2, 2]]), 3),
        (
            "ConvInteger",
            same("SAME_UPPER"),
            vec![u8s(&[1, 2, 9, 11]), u8s(&[2, 2, 2, 2]), Tensor::scalar(7u8)],
            3,
        ),
        (
            "ConvInteger",
            same("SAME_LOWER").with("group", 2i64),
            vec![u8s(&[1, 2, 9, 11]), u8s(&[2, 1, 2, 2]), Tensor::scalar(7u8)],
            3,
        ),
        ("MaxPool", pooling(same("SAME_UPPER")), vec![u8s(&[1, 2, 9, 11])], 3),
        ("AveragePool", pooling(same("SAME_LOWER")), image.clone(), 3),
        ("AveragePool", ceiling(), image.clone(), 3),
        ("AveragePool", ceiling().with("count_include_pad", 1i64), image.clone(), 3),
        (
            "Softmax",
            plain().with("axis", 1i64).with("legacy_spans_later_axes", 1i64),
            image.clone(),
            3,
        ),
        (
            "Hardmax",
            plain().with("axis", 1i64).with("legacy_spans_later_axes", 1i64),
            image.clone(),
            3,
        ),
        // It refuses every other size.
        ("AveragePool", dilated, floats(&[&[1, 2, 9]]), 1),
        ("RandomNormalLike", plain(), image, 3),
        ("Multinomial", plain().with("sample_size", 3i64), floats(&[&[5, 7]]), 3),
        ("ArgMax", plain().with("select_last_index", 1i64), vec![tensor(&[5], &[i32::MIN; 5])], 1),
        ("LayerNormalization", plain(), floats(&[&[2, 40], &[1]]), 1),
        ("DFT", plain(), vec![doubles], 1),
        (
            "Resize",
            plain().with("mode", "linear").with("axes", vec![2i64, 3]),
            vec![u8s(&[1, 2, 9, 11]), none, tensor(&[2], &[1.5f32, 0.7])],
            3,
        ),
        ("Conv", plain(), floats(&[&[1, 5, 2, 2], &[7, 5, 1, 2], &[7]]), 2),
        ("Conv", groups(), floats(&[&[1, 8, 2, 2], &[12, 4, 1, 2], &[12]]), 1),
        ("ConvTranspose", groups(), floats(&[&[1, 8, 2, 2], &[8, 5, 1, 2]]), 2),
        (
            "Conv",
            same("SAME_UPPER").with("group", 2i64),
            floats(&[&[2, 4, 9, 2], &[2, 2, 5, 4], &[2]]),
            4,
        ),
        ("ConvTranspose", groups(), floats(&[&[2, 4, 2], &[4, 2, 5], &[4]]), 2),
        ("ConvTranspose", spread(), floats(&[&[2, 2, 2, 7], &[2, 2, 5, 4], &[2]]), 4),
        // Winograd convolution is used on one side of these channels and kernel sizes, and not on
        // the other.
        ("Conv", padded(), floats(&[&[2, 33, 2, 2], &[34, 33, 3, 3], &[34]]), 5),
        ("Conv", plain().with("auto_pad", "SAME_UPPER"), floats(&[&[1, 97, 2], &[96, 97, 4]]), 4),
        (
            "com.microsoft.FusedConv",
            padded().with("activation", "HardSigmoid").with("activation_params", vec![0.3f32, 0.4]),
            floats(&[&[1, 5, 2, 2], &[2, 5, 3, 3], &[2], &[1, 2, 2, 2]]),
            1,
        ),
        (
            "ConvInteger",
            padded(),
            vec![u8s(&[2, 5, 2, 2]), u8s(&[7, 5, 3, 3]), Tensor::scalar(7u8), u8s(&[7])],
            5,
        ),
        (
            "QLinearConv",
            padded().with("group", 2i64),
            vec![
                u8s(&[2, 8, 2, 2]),
                Tensor::scalar(0.02f32),
                Tensor::scalar(120u8),
                u8s(&[2, 4, 3, 3]),
                tensor(&[2], &[0.01f32, 0.03]),
                tensor(&[2], &[100u8, 140]),
                Tensor::scalar(0.3f32),
                Tensor::scalar(-3i8),
                tensor(&[2], &[500i32, -900]),
            ],
            3,
        ),
        (
            "DeformConv",
            padded(),
            floats(&[&[2, 5, 1, 1], &[7, 5, 3, 3], &[2, 18, 1, 1], &[7], &[2, 9, 1, 1]]),
            2,
        ),
        (
            "GroupNormalization",
            plain().with("num_groups", 2i64),
            floats(&[&[2, 12, 2, 2], &[12], &[12]]),
            1,
        ),
        ("Squeeze", plain(), floats(&[&[1, 7, 1, 5]]), 3),
        ("Div", plain(), vec![tensor(&[5], &[9i64; 5]), tensor(&[5], &[1i64, 2, 3, 4, 5])], 1),
        (
            "ai.onnx.ml.OneHotEncoder",
            plain().with("cats_int64s", vec![3i64, 4]).with("zeros", 0i64),
            vec![tensor(&[5], &[3i64, 4, 4, 3, 4])],
            1,
        ),
        (
            "MaxPool",
            pooling(plain()),
            vec![tensor(&[1, 1, 5, 6], &numbers(noise(0, &[30]).view()))],
            3,
        ),
        (
            "Einsum",
            plain().with("equation", "abc,bcd,ed->a"),
            floats(&[&[2, 5, 19], &[5, 19, 7], &[4, 7]]),
            4,
        ),
        ("Einsum", plain().with("equation", "abc->b"), floats(&[&[21, 2, 19]]), 3),
        (
            "DeformConv",
            plain().with("strides", vec![2i64, 1]),
            floats(&[&[1, 1, 7, 5], &[1, 1, 1, 1], &[1, 2, 4, 5]]),
            1,
        ),
        ("ReverseSequence", plain(), vec![noise(0, &[7, 2]), tensor(&[2], &[2i64, 3])], 1),
        ("com.microsoft.FusedMatMul", plain().with("transA", 1i64), floats(&[&[5, 3], &[5, 4]]), 3),
        (
            "com.microsoft.Attention",
            heads().with("unidirectional", 1i64),
            floats(&[&[1, 7, 2], &[2, 6]]),
            1,
        ),
        (
            "com.microsoft.MultiHeadAttention",
            heads(),
            floats(&[&[1, 5, 2], &[1, 7, 2], &[1, 7, 2]]),
            2,
        ),
    ];
    check_each(cases);
}

pub fn classical_operators_shorten_too() {
    let (plain, list) =
        (Attributes::new, |len: usize| noise(9, &[len]).as_slice::<f32>().unwrap().to_vec());
    let (rows, classes) = (floats(&[&[7, 5]]), || plain().with("classlabels_ints", vec![4i64, 6]));
    let vectors = |attributes: Attributes| {
        attributes
            .with("kernel_type", "RBF")
            .with("kernel_params", vec![0.3f32, 0.0, 3.0])
            .with("support_vectors", list(10))
            .with("coefficients", list(2))
            .with("rho", list(1))
    };
    let mapping =
        plain().with("cats_int64s", vec![1i64]).with("cats_strings", vec!["one".to_owned()]);
    check_each([
        ("Concat", plain().with("axis", 1i64), floats(&[&[7, 5], &[7, 4]]), 3),
        ("Sum", plain(), floats(&[&[7, 5], &[7, 5], &[5]]), 2),
        (
            "Where",
            plain(),
            [vec![tensor(&[5], &[true, false, true, true, false])], floats(&[&[7, 5], &[7, 1]])]
                .concat(),
            2,
        ),
        ("NonZero", plain(), rows.clone(), 3),
        ("RandomUniformLike", plain(), rows.clone(), 3),
        ("GlobalLpPool", plain(), floats(&[&[3, 4, 7, 5]]), 10),
        (
            "MaxRoiPool",
            plain().with("pooled_shape", vec![2i64, 2]),
            vec![noise(0, &[3, 4, 7, 6]), tensor(&[3, 5], &[0f32, 0.0, 1.0, 3.0, 4.0].repeat(3))],
            12,
        ),
        ("SimplifiedLayerNormalization", plain(), floats(&[&[7, 5], &[5]]), 2),
        ("ai.onnx.ml.CategoryMapper", mapping, vec![tensor(&[5], &[1i64, 0, 1, 1, 2])], 1),
        (
            "ai.onnx.ml.FeatureVectorizer",
            plain().with("inputdimensions", vec![4i64, 6]),
            floats(&[&[7, 5], &[7, 4]]),
            3,
        ),
        ("ai.onnx.ml.Imputer", plain().with("imputed_value_floats", list(1)), rows.clone(), 3),
        ("ai.onnx.ml.Normalizer", plain().with("norm", "L2"), rows.clone(), 3),
        ("ai.onnx.ml.Normalizer", plain().with("norm", "MAX"), rows.clone(), 3),
        (
            "ai.onnx.ml.Scaler",
            plain().with("scale", list(1)).with("offset", list(1)),
            rows.clone(),
            3,
        ),
        ("ai.onnx.ml.LinearRegressor", plain().with("coefficients", list(5)), rows.clone(), 1),
        (
            "ai.onnx.ml.LinearClassifier",
            classes().with("coefficients", list(10)).with("intercepts", list(2)),
            rows.clone(),
            1,
        ),
        ("ai.onnx.ml.SVMRegressor", vectors(plain().with("n_supports", 2i64)), rows.clone(), 1),
        (
            "ai.onnx.ml.SVMClassifier",
            vectors(classes().with("vectors_per_class", vec![1i64, 1])),
            rows,
            1,
        ),
    ]);
}

pub fn microsofts_operators_shorten_too() {
    let (plain, result) = (Attributes::new, vec![Tensor::scalar(0.013f32), Tensor::scalar(99u8)]);
    let (one, two) = (
        [quantised(&[3, 4, 7, 5]), result.clone()].concat(),
        [quantised(&[7, 5]), quantised(&[5]), result.clone()].concat(),
    );
    let channels_last = || plain().with("channels_last", 1i64);
    let skipping = floats(&[&[2, 7, 5], &[2, 7, 5], &[5]]);
    let [left, right] = [quantised(&[7, 5]), quantised(&[5, 4])];
    let in_turn = Vec::from_iter((0..3).flat_map(|at| [left[at].clone(), right[at].clone()]));
    let bits =
        plain().with("K", 16i64).with("N", 4i64).with("bits", 4i64).with("block_size", 16i64);
    let tables = floats(&[&[2, 6], &[9, 6], &[2, 6], &[6], &[6]]);
    let cases = [
        ("BiasGelu", plain(), floats(&[&[7, 5], &[5]]), 2),
        ("FastGelu", plain(), floats(&[&[7, 5], &[5]]), 2),
        ("QuickGelu", plain(), floats(&[&[7, 5]]), 3),
        ("FusedGemm", plain().with("activation", "Relu"), floats(&[&[7, 5], &[5, 4], &[4]]), 3),
        ("SkipLayerNormalization", plain(), skipping.clone(), 2),
        ("SkipSimplifiedLayerNormalization", plain(), skipping, 2),
        (
            "EmbedLayerNormalization",
            plain(),
            [vec![ids(&[3, 7]); 2], tables, vec![ids(&[3, 7])]].concat(),
            4,
        ),
        ("DynamicQuantizeMatMul", plain(), [floats(&[&[7, 5]]), right.clone()].concat(), 3),
        ("MatMulIntegerToFloat", plain(), in_turn, 3),
        ("MatMulNBits", bits, vec![noise(0, &[3, 7, 16]), u8s(&[4, 1, 8]), noise(1, &[4])], 3),
        ("QGemm", plain(), [&left[..], &right].concat(), 3),
        ("QLinearAdd", plain(), two.clone(), 2),
        ("QLinearMul", plain(), two.clone(), 2),
        (
            "QLinearWhere",
            plain(),
            [vec![tensor(&[5], &[true, false, true, true, false])], two].concat(),
            2,
        ),
        (
            "QLinearConcat",
            plain().with("axis", 1i64),
            [result, left, quantised(&[7, 4])].concat(),
            3,
        ),
        ("QLinearAveragePool", plain().with("kernel_shape", vec![2i64, 2]), one.clone(), 10),
        (
            "QLinearAveragePool",
            channels_last().with("kernel_shape", vec![2i64, 2]).with("pads", vec![1i64; 4]),
            one.clone(),
            10,
        ),
        ("QLinearGlobalAveragePool", plain(), one.clone(), 10),
        ("QLinearGlobalAveragePool", channels_last(), one.clone(), 10),
        ("QLinearSoftmax", plain().with("opset", 11i64).with("axis", 2i64), one.clone(), 10),
        ("QLinearLeakyRelu", plain(), one.clone(), 10),
        ("QLinearSigmoid", plain(), one.clone(), 10),
        ("QLinearSoftmax", plain().with("opset", 13i64), one, 10),
    ];
    check_each(cases.map(|(name, attributes, inputs, ways)| {
        (format!("com.microsoft.{name}"), attributes, inputs, ways)
    }));
}

/// Each case ends with the number of ways in which its inputs can be shortened.
fn check_each<const N: usize>(cases: [(impl AsRef<str>, Attributes, Vec<Tensor>, usize); N]) {
    for (key, attributes, inputs, ways) in cases {
        let (key, mut g) = (key.as_ref(), Builder::new("form"));
        let open = |(port, input): (usize, &Tensor)| {
            g.input(&format!("x{port}"), input.dtype(), input.shape().iter().copied()).unwrap()
        };
        let operands = Vec::from_iter(inputs.iter().enumerate().map(open));
        g.op(key, attributes, operands).and_then(|y| g.output("y", y)).unwrap();
        assert_eq!(check(&g.finish(), &inputs), ways, "{key}");
    }
}
