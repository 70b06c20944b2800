//! `MatMulNBits`, against plain code.

use nervure::graph::Attributes;
use nervure::{DType, Tensor, bf16};
use nervure_tensor::RandomKey;
use proptest::prelude::*;

use crate::bytes;
use crate::harness::{floats, run};
use crate::support::{assert_same, key, seeded};

#[derive(Clone, Copy, Debug)]
enum Zeros {
    Middle,
    Packed,
    Floats,
}

#[derive(Clone, Copy, Debug)]
struct Layer {
    k: usize,
    columns: usize,
    block: usize,
    bits: usize,
    zeros: Zeros,
    has_short_scales: bool,
}

fn layers(blocks: &'static [usize], bits: &'static [usize]) -> impl Strategy<Value = Layer> {
    let zeros = prop::sample::select(&[Zeros::Middle, Zeros::Packed, Zeros::Floats][..]);
    let columns = prop_oneof![4 => 1..80usize, 1 => 600..700usize];
    (
        1..200usize,
        columns,
        prop::sample::select(blocks),
        prop::sample::select(bits),
        zeros,
        any::<bool>(),
    )
        .prop_map(|(k, columns, block, bits, zeros, has_short_scales)| Layer {
            k,
            columns,
            block,
            bits,
            zeros,
            has_short_scales,
        })
}

/// A layer's inputs after the first.
struct Weights {
    layer: Layer,
    inputs: Vec<Tensor>,
}

impl Weights {
    fn new(layer @ Layer { k, columns, block, bits, .. }: Layer, key: RandomKey) -> Self {
        let blocks = k.div_ceil(block);
        let mut scales = floats(key.with(2), &[columns, blocks]);
        for scale in
            scales.as_mut_slice::<f32>().unwrap().iter_mut().filter(|_| layer.has_short_scales)
        {
            *scale = bf16::from_f32(*scale * 1e-6).to_f32();
        }
        let mut inputs =
            vec![bytes(key.with(1), DType::U8, &[columns, blocks, block * bits / 8]), scales];
        inputs.extend(match layer.zeros {
            Zeros::Middle => None,
            Zeros::Packed => {
                Some(bytes(key.with(3), DType::U8, &[columns, (blocks * bits).div_ceil(8)]))
            }
            Zeros::Floats => Some(floats(key.with(3), &[columns, blocks])),
        });
        Self { layer, inputs }
    }

    /// A number from a packed input that has as many bytes for each column.
    fn unpacked(&self, input: usize, column: usize, position: usize) -> i32 {
        let (bytes, Layer { bits, columns, .. }) = (self.inputs[input].as_bytes(), self.layer);
        i32::from(
            bytes[column * (bytes.len() / columns) + position * bits / 8] >> (position * bits % 8),
        ) % (1 << bits)
    }

    /// The scale and the zero point at a step along K.
    fn affine(&self, column: usize, step: usize) -> [f32; 2] {
        let Layer { k, block, bits, zeros, .. } = self.layer;
        let float = |input: usize| {
            self.inputs[input].as_slice::<f32>().unwrap()[column * k.div_ceil(block) + step / block]
        };
        match zeros {
            Zeros::Middle => [float(1), (1 << (bits - 1)) as f32],
            Zeros::Packed => [float(1), self.unpacked(2, column, step / block) as f32],
            Zeros::Floats => [float(1), float(2)],
        }
    }

    fn weight(&self, column: usize, step: usize) -> f32 {
        let [scale, zero] = self.affine(column, step);
        (self.unpacked(0, column, step) as f32 - zero) * scale
    }

    fn run(&self, a: &Tensor, accuracy: usize) -> Tensor {
        let Layer { k, columns, block, bits, .. } = self.layer;
        let sizes = [
            ("K", k),
            ("N", columns),
            ("bits", bits),
            ("block_size", block),
            ("accuracy_level", accuracy),
        ];
        let attributes =
            sizes.iter().fold(Attributes::new(), |all, &(name, size)| all.with(name, size as i64));
        run(
            "com.microsoft.MatMulNBits",
            &attributes,
            &[std::slice::from_ref(a), &self.inputs].concat(),
        )
    }

    /// One result from a row that is rounded block by block, and summed in groups of 32.
    fn rounded(&self, row: &[f32], column: usize) -> f32 {
        let (Layer { k, block, bits, .. }, mut sum) = (self.layer, 0.0);
        for first in (0..k).step_by(32) {
            let largest = row
                .chunks(block)
                .nth(first / block)
                .unwrap()
                .iter()
                .fold(0f32, |most, x| most.max(x.abs()));
            let rounded = |step: usize| (row[step] * (127.0 / largest)).round_ties_even() as i32;
            let (steps, middle, [scale, zero]) =
                (first..k.min(first + 32), 1 << (bits - 1), self.affine(column, first));
            let products: i32 = steps
                .clone()
                .map(|step| rounded(step) * (self.unpacked(0, column, step) - middle))
                .sum();
            let total = -steps.map(rounded).sum::<i32>() as f32;
            let exact = libm::fmaf(zero - middle as f32, total, products as f32);
            sum = libm::fmaf(exact, scale * (largest / 127.0), sum);
        }
        sum
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn a_low_bit_matmul_equals_that_of_the_dequantised_weights(layer in layers(&[16, 32, 64], &[2, 4, 8]), rows in 1..14usize, key in key()) {
        let (weights, a) = (Weights::new(layer, key), floats(key, &[rows, layer.k]));
        let product = |row: &[f32], column| (0..layer.k).fold(0.0, |sum, step| libm::fmaf(row[step], weights.weight(column, step), sum));
        let expected = a.as_slice()?.chunks(layer.k).flat_map(|row| (0..layer.columns).map(|column| product(row, column)));
        assert_same(weights.run(&a, 0).as_slice()?, &Vec::from_iter(expected), layer);
    }

    #[test]
    fn rounded_rows_are_summed_exactly(layer in layers(&[32, 128], &[4, 8]), rows in 1..14usize, key in key()) {
        let (weights, a) = (Weights::new(layer, key), floats(key, &[rows, layer.k]));
        let expected = a.as_slice()?.chunks(layer.k).flat_map(|row| (0..layer.columns).map(|column| weights.rounded(row, column)));
        assert_same(weights.run(&a, 4).as_slice()?, &Vec::from_iter(expected), layer);
    }
}

#[test]
fn extreme_rows_are_exact_and_affect_no_others() {
    for bits in [4, 8] {
        let layer = Layer {
            k: 64,
            columns: 3,
            block: 32,
            bits,
            zeros: Zeros::Middle,
            has_short_scales: false,
        };
        let mut weights = Weights::new(layer, RandomKey::new(0));
        weights.inputs[0].bytes_mut().unwrap().fill(0xff);
        let rows = [1.0, -1.0, 0.0, 1e-38, f32::INFINITY].map(|value| [value; 64]);
        let result = weights.run(&Tensor::from_slice(&[5, 64], rows.as_flattened()).unwrap(), 4);
        let result = result.as_slice::<f32>().unwrap().as_chunks::<3>().0;
        for row in 0..2 {
            assert_eq!(result[row], [0, 1, 2].map(|column| weights.rounded(&rows[row], column)));
        }
        assert!(result[2..4] == [[0.0; 3]; 2] && result[4].iter().all(|x| x.is_nan()));
    }
}
