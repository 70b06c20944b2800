//! Forms of operators that ONNX's tests lack, for [`check`] to shorten.

use nervure::Tensor;
use nervure::graph::{Attributes, Builder};
use nervure_tests::{noise, numbers, tensor};

use crate::shortened::check;

/// Each comes with how many ways there are to shorten it.
pub fn other_operators_shorten_too() {
    let (plain, floats) = (Attributes::new, |shapes: &[&[usize]]| {
        Vec::from_iter((0..).zip(shapes).map(|(seed, shape)| noise(seed, shape)))
    });
    let bytes = |shape: &[usize]| {
        let codes = (0..shape.iter().product()).map(|i: usize| (i * 37 % 251) as u8);
        tensor(shape, &Vec::from_iter(codes))
    };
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
    let heads = || plain().with("num_heads", 2i64);
    let (image, none) = (floats(&[&[1, 2, 9, 11]]), tensor::<f32>(&[0], &[]));
    let doubles = tensor(&[1, 9, 1], &numbers(noise(0, &[9]).view()));
    let cases = [
        ("Conv", same("SAME_LOWER"), floats(&[&[1, 2, 9, 11], &[2, 2, 2, 2]]), 3),
        (
            "ConvInteger",
            same("SAME_UPPER"),
            vec![bytes(&[1, 2, 9, 11]), bytes(&[2, 2, 2, 2]), Tensor::scalar(7u8)],
            3,
        ),
        (
            "ConvInteger",
            same("SAME_LOWER").with("group", 2i64),
            vec![bytes(&[1, 2, 9, 11]), bytes(&[2, 1, 2, 2]), Tensor::scalar(7u8)],
            3,
        ),
        ("MaxPool", pooling(same("SAME_UPPER")), vec![bytes(&[1, 2, 9, 11])], 3),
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
        ("RandomNormalLike", plain(), image, 3),
        ("Multinomial", plain().with("sample_size", 3i64), floats(&[&[5, 7]]), 3),
        ("ArgMax", plain().with("select_last_index", 1i64), vec![tensor(&[5], &[i32::MIN; 5])], 1),
        ("LayerNormalization", plain(), floats(&[&[2, 40], &[1]]), 1),
        ("DFT", plain(), vec![doubles], 1),
        (
            "Resize",
            plain().with("mode", "linear").with("axes", vec![2i64, 3]),
            vec![bytes(&[1, 2, 9, 11]), none, tensor(&[2], &[1.5f32, 0.7])],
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
        ("ConvTranspose", spread(), floats(&[&[2, 2, 2, 7], &[2, 2, 5, 4], &[2]]), 4),
        // On either side of the channels and the kernel with which Winograd's way is used.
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
            vec![bytes(&[2, 5, 2, 2]), bytes(&[7, 5, 3, 3]), Tensor::scalar(7u8), bytes(&[7])],
            5,
        ),
        (
            "QLinearConv",
            padded().with("group", 2i64),
            vec![
                bytes(&[2, 8, 2, 2]),
                Tensor::scalar(0.02f32),
                Tensor::scalar(120u8),
                bytes(&[2, 4, 3, 3]),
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
    for (key, attributes, inputs, ways) in cases {
        let mut g = Builder::new(key);
        let open = |(port, own): (usize, &Tensor)| {
            g.input(&format!("x{port}"), own.dtype(), own.shape().iter().copied()).unwrap()
        };
        let operands = Vec::from_iter(inputs.iter().enumerate().map(open));
        g.op(key, attributes, operands).and_then(|y| g.output("y", y)).unwrap();
        assert_eq!(check(&g.finish(), &inputs), ways, "{key}");
    }
}
