//! Operators whose meaning in LiteRT isn't that of their namesakes in ONNX.

use nervure::{DType, Model, Tensor};
use nervure_tests::tflite::{Field, File, code, list};
use nervure_tests::{assert_refused, numbers, run, tensor};

use crate::load;

/// One operator of an input `x` and some constants. `y` is the tensor after those.
fn applied(code: i32, x: &Tensor, constants: &[Tensor], result: DType) -> File {
    let mut file = File::default();
    let shape = Vec::from_iter(x.shape().iter().map(|&size| size as i32));
    let mut inputs = vec![file.input("x", x.dtype(), &shape)];
    inputs.extend(constants.iter().map(|value| file.constant("", value)));
    let y = file.output("y", result, &[]);
    file.operator(code, &inputs, &[y]);
    file
}

#[track_caller]
fn result(file: &File, x: &Tensor) -> Vec<f64> {
    numbers(run(&load(file), x)[0].view())
}

#[test]
fn nearest_resizing_picks_the_pixels_that_litert_does() {
    let picked = |x: &Tensor, new: i32, is_open: bool| {
        let sizes = [tensor(&[2], &[1, new])];
        let mut file = applied(code::RESIZE_NEAREST_NEIGHBOR, x, &sizes, x.dtype());
        if is_open {
            file.set(0, 7, list(&[1, -1, -1, 1]));
        }
        result(&file, x)
    };
    for is_open in [false, true] {
        let row = tensor(&[1, 1, 28, 1], &Vec::from_iter((0..28u8).map(f32::from)));
        assert_eq!(picked(&row, 4, is_open), [0.0, 7.0, 14.0, 21.0]);
        // Pixel 41 of 82 is on the edge. In `f32` it falls just short, and in fixed point it doesn't.
        assert_eq!(picked(&tensor(&[1, 1, 2, 1], &[0f32, 1.0]), 82, is_open)[41], 0.0);
        assert_eq!(picked(&tensor(&[1, 1, 2, 1], &[0i8, 1]), 82, is_open)[41], 1.0);
    }
}

#[test]
fn quantised_values_are_resized_and_compared_whatever_their_scales() {
    let x = tensor(&[1, 1, 2, 1], &[10i8, 50]);
    let mut file = applied(code::RESIZE_BILINEAR, &x, &[tensor(&[2], &[1, 4])], DType::I8);
    file.quantise(0, 0.5, 3);
    file.quantise(2, 0.1, -9);
    assert_eq!(result(&file, &x), [10.0, 30.0, 50.0, 50.0]);

    let mut file = applied(code::MAXIMUM, &x, &[tensor(&[], &[20i8])], DType::I8);
    (0..).zip([0.5, 0.01, 0.1]).for_each(|(tensor, scale)| file.quantise(tensor, scale, 3));
    assert_eq!(result(&file, &x), [20.0, 50.0]);
}

#[test]
fn wide_integers_are_quantised_by_their_scale() {
    let x = tensor(&[4], &[105, -2995, 7005, i32::MAX]);
    let mut file = applied(code::QUANTIZE, &x, &[], DType::I8);
    file.quantise(0, 0.001, 5);
    file.quantise(1, 0.1, -1);
    assert_eq!(result(&file, &x), [0.0, -31.0, 69.0, 127.0]);
}

#[test]
fn an_int8_matmul_can_give_its_accumulators() {
    let x = tensor(&[1, 2], &[100i8, -128]);
    let mut file = applied(code::BATCH_MATMUL, &x, &[tensor(&[2, 1], &[127i8, -3])], DType::I32);
    (0..3).for_each(|tensor| file.quantise(tensor, 0.5, 7));
    assert_eq!(result(&file, &x), [13084.0]);
}

#[test]
fn a_mean_of_integers_does_not_overflow() {
    let x = tensor(&[3], &[i32::MAX, i32::MAX, i32::MAX - 3]);
    let file = applied(code::MEAN, &x, &[tensor(&[1], &[0])], DType::I32);
    assert_eq!(result(&file, &x), [f64::from(i32::MAX - 1)]);
}

#[test]
fn a_range_of_floats_is_counted_and_summed_in_f32() {
    let start = Tensor::scalar(0f32);
    let range =
        |step: f32| applied(code::RANGE, &start, &[1.0, step].map(Tensor::scalar), DType::F32);
    let sums = std::iter::successors(Some(0f32), |sum| Some(sum + 0.01));
    assert_eq!(result(&range(0.01), &start), Vec::from_iter(sums.take(100).map(f64::from)));
    assert!(load(&range(0.0)).session().run(&start).is_err());
}

#[test]
fn a_slice_by_lengths_may_start_from_the_end() {
    let x = tensor(&[6], &[0f32, 1.0, 2.0, 3.0, 4.0, 5.0]);
    let cut = |bounds: [i32; 3]| {
        let lists = bounds.map(|bound| tensor(&[1], &[bound]));
        let mut file = applied(code::STRIDED_SLICE, &x, &lists, DType::F32);
        file.options(32, vec![(5, Field::Number(1))]);
        result(&file, &x)
    };
    assert_eq!(cut([-3, 3, 1]), [3.0, 4.0, 5.0]);
    assert_eq!(cut([-9, 2, 1]), [0.0, 1.0]);
    assert_eq!(cut([1, -2, -1]), [1.0, 0.0]);
}

/// The magnitudes of the spectrum of `[1, 3]`, in a list.
fn spectrum(lengths: [i32; 2]) -> File {
    let mut file = File::default();
    let (x, y) = (file.input("x", DType::F32, &[1, 3]), file.output("y", DType::F32, &[]));
    let [bins, listed] = [""; 2].map(|name| file.tensor(name, DType::F32, &[]));
    [bins, listed].into_iter().for_each(|tensor| file.set(tensor, 1, Field::Number(8)));
    let lengths = file.constant("", &tensor(&[2], &lengths));
    let shape = file.constant("", &tensor(&[1], &[-1]));
    file.operator(code::RFFT2D, &[x, lengths], &[bins]);
    file.operator(code::RESHAPE, &[bins, shape], &[listed]);
    file.operator(code::COMPLEX_ABS, &[listed], &[y]);
    file
}

#[test]
fn a_spectrum_is_padded_and_its_complex_numbers_can_be_moved() {
    let x = tensor(&[1, 3], &[5f32, 4.0, 2.0]);
    assert_eq!(result(&spectrum([1, 4]), &x), [11.0, 5.0, 3.0]);
    assert_eq!(result(&spectrum([2, 2]), &x), [9.0, 1.0, 9.0, 1.0]);
    assert_refused(Model::load_bytes(spectrum([1, 0]).bytes()), "two lengths that are positive");
    let vast = Model::load_bytes(spectrum([1 << 30; 2]).bytes());
    assert_refused(vast.and_then(|model| model.session().run(&x).map(drop)), "limit");
}
