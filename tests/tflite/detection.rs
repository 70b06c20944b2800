//! The operators that end a detector.

use std::collections::BTreeMap;

use nervure::{DType, Model, Options, Tensor};
use nervure_tests::tflite::{File, code, list, text};
use nervure_tests::{assert_refused, numbers, run, tensor};

use crate::load;

/// A FlexBuffers map of floats, with offsets of four bytes.
fn flexbuffer(entries: &[(&str, f32)]) -> Vec<u8> {
    fn push(bytes: &mut Vec<u8>, word: usize) {
        bytes.extend((word as u32).to_le_bytes());
    }
    fn point(bytes: &mut Vec<u8>, target: usize) {
        push(bytes, bytes.len() - target);
    }
    let (mut bytes, mut starts) = (Vec::new(), Vec::new());
    for (key, _) in entries {
        starts.push(bytes.len());
        bytes.extend(key.bytes().chain([0]));
    }
    push(&mut bytes, entries.len());
    let keys = bytes.len();
    starts.into_iter().for_each(|start| point(&mut bytes, start));
    point(&mut bytes, keys);
    [4, entries.len()].into_iter().for_each(|word| push(&mut bytes, word));
    let values = bytes.len();
    bytes.extend(entries.iter().flat_map(|(_, value)| value.to_le_bytes()));
    bytes.extend(entries.iter().map(|_| 3 << 2 | 2));
    point(&mut bytes, values);
    bytes.extend([9 << 2 | 2, 4]);
    bytes
}

/// The usual options, with some changed or added.
fn options(changes: &[(&str, f32)]) -> Vec<u8> {
    let usual = [
        ("max_detections", 4.0),
        ("max_classes_per_detection", 1.0),
        ("num_classes", 2.0),
        ("nms_score_threshold", 0.25),
        ("nms_iou_threshold", 0.4),
    ];
    let scales = ["y_scale", "x_scale", "h_scale", "w_scale"].map(|name| (name, 2.0));
    let entries = BTreeMap::from_iter([&usual, &scales[..], changes].concat());
    flexbuffer(&Vec::from_iter(entries))
}

/// A detector of three boxes. The first two overlap by a half, and the third is moved from its anchor.
fn detector(options: &[u8]) -> Vec<u8> {
    let mut file = File::default();
    let deltas = [[0f32; 4], [0.0; 4], [1.0, 0.0, 0.0, 0.0]];
    let anchors = [[1f32, 1.0, 2.0, 2.0], [1.0, 2.0, 2.0, 4.0], [8.0, 8.0, 2.0, 2.0]];
    let inputs = [
        file.constant("", &tensor(&[1, 3, 4], deltas.as_flattened())),
        file.input("scores", DType::F32, &[1, 3, 3]),
        file.constant("", &tensor(&[3, 4], anchors.as_flattened())),
    ];
    let outputs = [""; 4].map(|name| file.output(name, DType::F32, &[]));
    file.operator(code::CUSTOM, &inputs, &outputs).push((5, list(options)));
    file.codes[0].push((1, text("TFLite_Detection_PostProcess")));
    file.bytes()
}

fn scores() -> Tensor {
    tensor(&[1, 3, 3], &[1f32, 0.75, 0.125, 1.0, 0.375, 0.5, 1.0, 0.0, 0.25])
}

fn all_numbers(model: &Model, input: Tensor) -> Vec<Vec<f64>> {
    run(model, input).values().map(|value| numbers(value.view())).collect()
}

#[test]
fn a_detector_decodes_boxes_and_keeps_the_best() {
    let detect =
        |changes| all_numbers(&Model::load_bytes(detector(&options(changes))).unwrap(), scores());
    let [first, second, third] =
        [[0.0, 0.0, 2.0, 2.0], [0.0, 0.0, 2.0, 4.0], [8.0, 7.0, 10.0, 9.0]];
    let fast = detect(&[]);
    assert_eq!(fast[0], [first, third, [0.0; 4], [0.0; 4]].concat());
    assert_eq!(fast[1..], [&[0.0, 1.0, 0.0, 0.0][..], &[0.75, 0.25, 0.0, 0.0], &[2.0]]);

    let regular = detect(&[("use_regular_nms", 1.0)]);
    assert_eq!(regular[0], [first, second, third, [0.0; 4]].concat());
    assert_eq!(regular[1..], [&[0.0, 1.0, 1.0, 0.0][..], &[0.75, 0.5, 0.25, 0.0], &[3.0]]);

    let several = detect(&[("max_detections", 2.0), ("max_classes_per_detection", 2.0)]);
    assert_eq!(several[0], [first, first, third, third].concat());
    assert_eq!(several[1..], [&[0.0, 1.0, 1.0, 0.0][..], &[0.75, 0.125, 0.25, 0.0], &[2.0]]);
}

#[test]
fn a_detectors_bad_options_are_named() {
    for (name, value, message) in [
        ("max_detections", -1.0, "`max_detections` is -1, but must be at least 0"),
        ("max_detections", 2e9, "the limit is 1048576"),
        ("max_classes_per_detection", 0.0, "`max_classes_per_detection` is 0"),
        ("num_classes", 7.0, "`num_classes` is 7, but each box has 3 scores"),
        ("nms_iou_threshold", f32::NAN, "`nms_iou_threshold` is NaN"),
        ("h_scale", 0.0, "can't divide by its `h_scale` of 0"),
    ] {
        assert_refused(Model::load_bytes(detector(&options(&[(name, value)]))), message);
    }
    assert_refused(Model::load_bytes(detector(b"options")), "aren't a FlexBuffers map of numbers");
}

#[test]
fn no_changed_byte_of_a_detectors_options_causes_a_panic() {
    let usual = options(&[]);
    let loads = |&(at, byte): &(usize, u8)| {
        let mut changed = usual.clone();
        changed[at] = byte;
        Options::new().read_bytes(detector(&changed)).is_ok()
    };
    let changes = (0..usual.len()).flat_map(|at| [0, 1, 0x7f, 0xff].map(|byte| (at, byte)));
    let count = changes.filter(loads).count();
    assert!((1..4 * usual.len()).contains(&count), "{count} of the changed files were read");
}

/// The first two of three boxes overlap by a half.
fn suppressed(threshold: f32, sigma: Option<f32>) -> Vec<Vec<f64>> {
    let mut file = File::default();
    let boxes = [[0f32, 0.0, 2.0, 2.0], [2.0, 4.0, 0.0, 0.0], [7.0, 7.0, 9.0, 9.0]];
    let mut inputs = vec![
        file.constant("", &tensor(&[3, 4], boxes.as_flattened())),
        file.input("scores", DType::F32, &[3]),
        file.constant("", &Tensor::scalar(4)),
    ];
    let settings = [threshold, 0.0].into_iter().chain(sigma);
    inputs.extend(settings.map(|value| file.constant("", &Tensor::scalar(value))));
    let (code, dtypes) = match sigma {
        Some(_) => (code::NON_MAX_SUPPRESSION_V5, &[DType::I32, DType::F32, DType::I32][..]),
        None => (code::NON_MAX_SUPPRESSION_V4, &[DType::I32; 2][..]),
    };
    let outputs = Vec::from_iter(dtypes.iter().map(|&dtype| file.output("", dtype, &[])));
    file.operator(code, &inputs, &outputs);
    all_numbers(&load(&file), tensor(&[3], &[0.75f32, 1.0, 0.5]))
}

#[test]
fn an_overlap_at_the_threshold_is_suppressed() {
    assert_eq!(suppressed(0.51, None), [&[1.0, 0.0, 2.0, 0.0][..], &[3.0]]);
    assert_eq!(suppressed(0.5, None), [&[1.0, 2.0, 0.0, 0.0][..], &[2.0]]);
    assert_eq!(suppressed(0.0, None), [&[1.0, 0.0, 0.0, 0.0][..], &[1.0]]);
    assert_eq!(suppressed(0.5, Some(0.0))[1], [1.0, 0.5, 0.0, 0.0]);
}

#[test]
fn soft_suppression_lowers_scores() {
    let found = suppressed(1.0, Some(0.125));
    assert_eq!([&found[0][..], &found[2]], [&[1.0, 2.0, 0.0, 0.0][..], &[3.0]]);
    assert_eq!([0, 1, 3].map(|place| found[1][place]), [1.0, 0.5, 0.0]);
    assert!((found[1][2] - 0.75 * (-1f64).exp()).abs() < 1e-6, "{found:?}");
}
