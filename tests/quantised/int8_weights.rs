//! `Options::int8_weights`.

use nervure::graph::{Attributes, Builder, Graph};
use nervure::{DType, Dim, InstructionSet, Options, Tensor};
use nervure_tests::lifting::check_lifting_with;
use nervure_tests::threads::on_two_threads;
use nervure_tests::{CARTPOLE, assert_same_bits, noise, run, same_bits, seeded, shortened};
use proptest::prelude::*;

/// `relu(x × weights + bias)`, from weights that are `[columns, K]`.
fn layer(rows: Dim, weights: &Tensor, bias: &Tensor) -> Graph {
    let mut g = Builder::new("layer");
    let x = g.input("x", DType::F32, [rows, weights.shape()[1].into()]).unwrap();
    let [weights, bias] = [weights, bias].map(|value| g.constant(None, value.clone()));
    let sums = g.op("Gemm", Attributes::new().with("transB", true), [x, weights, bias]).unwrap();
    let y = g.relu(sums).unwrap();
    g.output("y", y).unwrap();
    g.finish()
}

fn int8() -> Options {
    Options::new().int8_weights(true)
}

/// The sum of a row's products with one output's weights, in plain code.
fn reference(row: &[f32], weights: &[f32]) -> f32 {
    let shares = Vec::from_iter(weights.iter().map(|weight| weight / 127.0));
    let pairs = shares.chunks(2).map(|pair| pair.iter().sum::<f32>());
    let weight_scale = pairs.chain(shares.iter().copied()).map(f32::abs).fold(0.0, f32::max);
    let [least, most] = [f32::min, f32::max].map(|extreme| row.iter().copied().fold(0.0, extreme));
    let row_scale = most * (1.0 / 254.0) - least * (1.0 / 254.0);
    let inverse = f64::from(1.0 / row_scale);
    let zero_point = f64::from(-least * inverse as f32).round_ties_even();
    let product = |(&x, &weight): (&f32, &f32)| {
        let quantised = (f64::from(x) * inverse + zero_point).round_ties_even();
        assert!((0.0..=255.0).contains(&quantised));
        (quantised - zero_point) * f64::from((weight / weight_scale).round_ties_even())
    };
    row.iter().zip(weights).map(product).sum::<f64>() as f32 * (weight_scale * row_scale)
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn a_layer_has_the_bits_of_plain_code(seed: u32, rows in 1..40usize, k in 92..200usize, columns in 92..150usize, is_extreme: bool) {
        let [mut x, mut weights, bias] = [&[rows, k][..], &[columns, k], &[columns]].map(|shape| noise(u64::from(seed) + shape[0] as u64, shape));
        if is_extreme {
            // These would saturate a sum of two products in 16 bits.
            for tensor in [&mut x, &mut weights] {
                tensor.as_mut_slice::<f32>().unwrap().iter_mut().for_each(|value| *value = if *value < -0.9 { -1.0 } else { 1.0 });
            }
        }
        let graph = layer(Dim::named("rows"), &weights, &bias);
        let [a, b, shifts] = [&x, &weights, &bias].map(|tensor| tensor.as_slice::<f32>().unwrap());
        let results = a.chunks(k).flat_map(|row| b.chunks(k).zip(shifts).map(|(weights, shift)| (reference(row, weights) + shift).max(0.0)));
        let expected = Tensor::from_vec(&[rows, columns], results.collect()).unwrap();
        let sets = InstructionSet::available().map(|set| int8().simd(set));
        for options in sets.chain([int8().optimize(false), on_two_threads(int8())]) {
            let model = options.compile(graph.clone()).unwrap();
            prop_assert!(same_bits(&run(&model, &x)[0], &expected), "{options:?}");
            prop_assert!(same_bits(&run(&model, shortened(&x, 0, 1))[0], &shortened(&expected, 0, 1)));
        }

        let exact = run(&Options::new().compile(graph).unwrap(), &x);
        let errors = exact[0].as_slice::<f32>().unwrap().iter().zip(expected.as_slice::<f32>().unwrap()).map(|(a, b)| (a - b).abs());
        let largest = exact[0].as_slice::<f32>().unwrap().iter().copied().fold(0.0, f32::max);
        prop_assert!(errors.fold(0.0, f32::max) < 0.02 * largest);
    }
}

#[test]
fn a_row_of_any_values_stays_apart_from_the_others() {
    let (weights, bias) = (noise(1, &[100, 100]), noise(2, &[100]));
    let model = int8().compile(layer(Dim::named("rows"), &weights, &bias)).unwrap();
    let plain = noise(3, &[5, 100]);
    let mut x = plain.clone();
    let values = x.as_mut_slice::<f32>().unwrap();
    values[100..200].fill(0.0);
    values[200..300].fill(1e-39);
    (values[399], values[400]) = (f32::NAN, f32::INFINITY);

    let (outputs, alone) = (run(&model, &x), run(&model, &plain));
    let rows = Vec::from_iter(outputs[0].as_slice::<f32>().unwrap().chunks(100));
    let only_bias =
        Vec::from_iter(bias.as_slice::<f32>().unwrap().iter().map(|shift| shift.max(0.0)));
    assert_eq!(rows[..3], [&alone[0].as_slice::<f32>().unwrap()[..100], &only_bias, &only_bias]);
    assert!(rows[3..].concat().iter().all(|value| value.is_nan()));
}

#[test]
fn a_batch_1_export_is_lifted() {
    let graph = layer(1.into(), &noise(1, &[100, 100]), &noise(2, &[100]));
    assert!(check_lifting_with(true, &graph, &[noise(3, &[1, 100])]).is_ok());
}

#[test]
fn small_policies_keep_their_bits() {
    let seeker = CARTPOLE.replace("cartpole", "seeker");
    let cases = [
        (CARTPOLE, vec![noise(0, &[9, 4])]),
        (&seeker, vec![noise(0, &[9, 4]), noise(1, &[1, 9, 32])]),
    ];
    for (path, inputs) in cases {
        let [exact, rounded] =
            [Options::new(), int8()].map(|options| run(&options.load(path).unwrap(), &inputs));
        assert_same_bits(&rounded, &exact, path);
    }
}
