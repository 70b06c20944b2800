//! What the translation adds, the compiler must take out again.

use nervure::graph::Constant;
use nervure::{DType, Options, Tensor};
use nervure_tests::tflite::{Field, File, code, list};
use nervure_tests::{assert_same_bits, noise, run, tensor};

use crate::load;

/// The label of each step. The plan must give the bits of one that isn't optimised.
#[track_caller]
fn steps(file: &File, x: &Tensor) -> Vec<String> {
    let (model, plain) =
        (load(file), Options::new().optimize(false).load_bytes(file.bytes()).unwrap());
    assert_same_bits(&run(&model, x), &run(&plain, x), "once optimised");
    model.session().profile(x, 1).unwrap().into_iter().map(|step| step.label.to_string()).collect()
}

fn convolve(file: &mut File, inputs: &[i32], result: i32) {
    file.operator(code::CONV_2D, inputs, &[result]);
    file.options(1, [0, 1, 2].map(|slot| (slot, Field::Number(1))).into());
}

#[test]
fn a_residual_block_is_one_step() {
    let (mut file, shape) = (File::default(), [1, 6, 6, 4]);
    let (x, y) = (file.input("x", DType::F32, &shape), file.output("y", DType::F32, &shape));
    let [padded, convolved, sum] = [""; 3].map(|name| file.tensor(name, DType::F32, &shape));
    let amounts = file.constant("", &tensor(&[4, 2], &[0, 0, 2, 0, 1, 1, 0, 0]));
    let filters = file.constant("", &noise(0, &[4, 3, 3, 4]));
    file.operator(code::PAD, &[x, amounts], &[padded]);
    convolve(&mut file, &[padded, filters, -1], convolved);
    file.operator(code::ADD, &[x, convolved], &[sum]);
    file.operator(code::RELU, &[sum], &[y]);
    let steps = steps(&file, &noise(1, &[1, 6, 6, 4]));
    // A model's first convolution has its image checked for tiny numbers.
    assert!(
        matches!(&steps[..], [check, block] if check == "flush" && block.starts_with("conv")),
        "{steps:?}"
    );
}

#[test]
fn int8_goes_through_integer_kernels_and_tables() {
    let (mut file, shape) = (File::default(), [1, 4, 4, 16]);
    let (x, y) = (file.input("x", DType::I8, &shape), file.output("y", DType::I8, &shape));
    let every_value = Vec::from_iter(i8::MIN..=i8::MAX);
    let filters = file.constant("", &tensor(&[16, 1, 1, 16], &every_value));
    let convolved = file.tensor("", DType::I8, &shape);
    for (tensor, scale, zero) in
        [(x, 0.02, 3), (filters, 0.001, 0), (convolved, 0.05, -9), (y, 1.0 / 256.0, -128)]
    {
        file.quantise(tensor, scale, zero);
    }
    convolve(&mut file, &[x, filters, -1], convolved);
    file.operator(code::LOGISTIC, &[convolved], &[y]);
    let steps = steps(&file, &tensor(&[1, 4, 4, 16], &every_value));
    let [.., layer, function] = &steps[..] else { panic!("{steps:?}") };
    assert!(layer.starts_with("int8") && function == "int8 lookup", "{steps:?}");
}

#[test]
fn layers_that_share_weights_prepare_them_once() {
    let (mut file, shape) = (File::default(), [1, 2, 2, 32]);
    let (mut x, weights) = (file.input("x", DType::F32, &shape), [3i8; 32 * 32]);
    let filters = file.constant("", &tensor(&[32, 1, 1, 32], &weights));
    file.set(filters, 4, Field::Table(vec![(2, list(&[0.01f32; 32]))]));
    for _ in 0..20 {
        let result = file.tensor("", DType::F32, &shape);
        convolve(&mut file, &[x, filters, -1], result);
        x = result;
    }
    file.last().outputs.push(x);
    let model = load(&file);
    let constants = model.graph().main().tensors().filter_map(|id| model.graph().get(id));
    assert_eq!(constants.map(Constant::bytes).sum::<usize>(), 4 * weights.len());
}
