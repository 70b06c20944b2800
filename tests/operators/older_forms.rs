//! Forms that newer opsets have dropped. Each must run, and be saved for its own opset or a newer one.

use nervure::graph::Saver;
use nervure::{DType, Options, Tensor};
use nervure_tests::onnx::{file, int, ints, model, node, proto};
use nervure_tests::tensor;
use prost::Message;

use crate::harness::{apply, assert_near, float, floats, output, single};

fn saved(bytes: &[u8]) -> Vec<u8> {
    Saver::new().to_bytes(&Options::new().read_bytes(bytes).unwrap()).unwrap()
}

/// A file with a function of a newer opset beside its node, so that saving must update the node.
fn mixed(mut main: proto::Graph) -> Vec<u8> {
    let function = proto::Function {
        domain: "acme".into(),
        name: "Same".into(),
        inputs: vec!["a".into()],
        outputs: vec!["b".into()],
        nodes: vec![node("Identity", "a", "b", [])],
        opsets: vec![proto::Opset { domain: String::new(), version: 21 }],
        ..Default::default()
    };
    main.nodes[0].outputs[0] = "result".into();
    main.nodes.push(node("acme.Same", "result", "y", []));
    proto::Model { functions: vec![function], ..model(8, main) }.encode_to_vec()
}

/// Checks a node of opset 8, and gives the nodes that stand for it in a newer one.
#[track_caller]
fn check(
    operator: &str,
    attributes: impl Into<Vec<proto::Attribute>>,
    inputs: &[Tensor],
    expected: &[f64],
) -> String {
    let main = single(operator, attributes, inputs);
    let (original, updated) = (file(8, main.clone()), saved(&mixed(main)));
    for bytes in [&original, &saved(&original), &updated] {
        assert_near(&output(bytes, inputs), expected);
    }
    let nodes = proto::Model::decode(&updated[..]).unwrap().graph.unwrap().nodes;
    let names = nodes.into_iter().map(|node| node.operator).filter(|name| name != "Identity");
    Vec::from_iter(names).join(" ")
}

/// `[1, 2, 2, 2]`, counting from 0.
fn image(dtype: DType) -> Tensor {
    let counted = Tensor::from_vec(&[1, 2, 2, 2], (0..8).collect::<Vec<i32>>()).unwrap();
    apply(17, "Cast", [int("to", dtype.code())], &[counted])
}

#[test]
fn attributes_of_f32_suit_any_float() {
    for dtype in [DType::F16, DType::F64] {
        let clipped = [1.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 6.0];
        let nodes =
            check("Clip", [float("min", 1.0), float("max", 6.0)], &[image(dtype)], &clipped);
        assert_eq!(nodes, "CastLike CastLike Clip");
        let attributes = [ints("pads", &[0, 0, -1, 1, 0, -1, 0, 0]), float("value", 0.5)];
        assert_eq!(check("Pad", attributes, &[image(dtype)], &[0.5, 2.0, 3.0]), "CastLike Pad");
    }
    assert_near(&apply(9, "Clip", [], &[Tensor::scalar(f32::INFINITY)]), &[f32::MAX.into()]);
}

#[test]
fn images_are_scaled_and_cropped_as_for_winml() {
    for dtype in [DType::F16, DType::F32] {
        let (attributes, image) =
            ([float("scale", 2.0), floats("bias", &[1.0, -8.0])], [image(dtype)]);
        let nodes =
            check("ImageScaler", attributes, &image, &[1.0, 3.0, 5.0, 7.0, 0.0, 2.0, 4.0, 6.0]);
        assert_eq!(nodes, "CastLike Mul CastLike Add");
        assert_eq!(check("Crop", [ints("border", &[1, 0, 0, 1])], &image, &[1.0, 5.0]), "Slice");
        let sized = [ints("border", &[0, 1, 0, 0]), ints("scale", &[1, 2])];
        check("Crop", sized, &image, &[2.0, 3.0, 6.0, 7.0]);
    }
}

#[test]
fn experimental_operators_run() {
    let (x, factors) =
        ([tensor(&[2], &[-1f32, 2.0])], || [float("alpha", 3.0), float("beta", 0.5)]);
    let each = |function: fn(f64) -> f64| [-1.0, 2.0].map(function);
    check("Affine", factors(), &x, &each(|x| 3.0 * x + 0.5));
    check("Scale", [float("scale", 3.0)], &x, &each(|x| 3.0 * x));
    check("ScaledTanh", factors(), &x, &each(|x| 3.0 * libm::tanh(0.5 * x)));
    check("ParametricSoftplus", factors(), &x, &each(|x| 3.0 * libm::log1p(libm::exp(0.5 * x))));
    check("ThresholdedRelu", [], &x, &[0.0, 2.0]);
    let inputs = [x[0].clone(), tensor(&[1], &[1i64]), tensor(&[1], &[2i64])];
    assert_eq!(check("DynamicSlice", [], &inputs, &[2.0]), "Slice");
}

#[test]
fn a_mean_is_taken_off_across_channels_or_within_each() {
    let image = [tensor(&[1, 2, 1, 2], &[1f32, 1.0, 5.0, 5.0])];
    let operator = "MeanVarianceNormalization";
    check(operator, [int("across_channels", 1)], &image, &[-1.0, -1.0, 1.0, 1.0]);
    let centres = |across| [int("across_channels", across), int("normalize_variance", 0)];
    check(operator, centres(1), &image, &[-2.0, -2.0, 2.0, 2.0]);
    check(operator, centres(0), &image, &[0.0; 4]);
}

#[test]
fn statistics_may_be_given_for_each_element() {
    let normalise = |shape: &[usize], means: &[f32], expected: &[f64]| {
        let all = |value: f32| tensor(shape, &vec![value; means.len()]);
        let x = tensor(&[1, 2, 2], &[1f32, 2.0, 3.0, 4.0]);
        let inputs = [x, all(4.0), all(1.0), tensor(shape, means), all(4.0)];
        check("BatchNormalization", [int("spatial", 0), float("epsilon", 0.0)], &inputs, expected)
    };
    normalise(&[2, 2], &[1.0, 1.0, 0.0, 4.0], &[1.0, 3.0, 7.0, 1.0]);
    // MXNet wrote the attribute for statistics of whole channels too.
    assert_eq!(normalise(&[2], &[1.0, 3.0], &[1.0, 3.0, 1.0, 3.0]), "BatchNormalization");
}

#[test]
fn an_old_mask_has_the_type_of_its_input() {
    let x = [tensor(&[2], &[3f32, 4.0])];
    let mut main = single("Dropout", [], &x);
    main.nodes[0].outputs.push("unread".into());
    assert_eq!(output(&saved(&mixed(main.clone())), &x), x[0]);
    main.nodes[0].outputs.reverse();
    assert_eq!(output(&file(9, main.clone()), &x), tensor(&[2], &[1f32; 2]));
    assert_eq!(output(&file(10, main), &x), tensor(&[2], &[true; 2]));
}
