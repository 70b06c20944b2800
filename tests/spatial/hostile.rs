//! Absurd attributes and shapes give a result or an error, and never a panic or a hang.

use nervure::graph::Attributes;
use nervure::{DType, Options, Tensor};
use nervure_tensor::RandomKey;
use proptest::prelude::*;
use proptest::sample::select;

use crate::harness::run_with;
use crate::support::{key, seeded, spiked};

const WINDOW: &str = "kernel_shape strides dilations pads auto_pad";

/// Each operator, its attributes, and its inputs: a type and a rank, or a list of that length.
const OPERATORS: &[(&str, [&str; 2], &str)] = &[
    ("AffineGrid", ["align_corners", ""], "f3 L4"),
    ("AveragePool", [WINDOW, "ceil_mode count_include_pad"], "f4"),
    ("CausalConvWithState", ["dilation", ""], "f3 f3"),
    ("CenterCropPad", ["", ""], "f3 L3"),
    ("Col2Im", ["strides dilations pads", ""], "f3 L2 L2"),
    ("Conv", [WINDOW, "group"], "f4 f4"),
    ("ConvInteger", [WINDOW, "group"], "i4 u4"),
    ("ConvTranspose", [WINDOW, "group output_padding output_shape"], "f4 f4"),
    ("DeformConv", ["strides dilations pads", "group offset_group"], "f4 f4 f4"),
    ("DepthToSpace", ["blocksize", ""], "f4"),
    ("DequantizeLinear", ["axis block_size", ""], "u2 f2"),
    ("DynamicQuantizeLinear", ["", ""], "f3"),
    ("GlobalLpPool", ["p", ""], "f4"),
    ("GridSample", ["align_corners", ""], "f4 f4"),
    ("GroupNormalization", ["num_groups", ""], "f4 f1 f1"),
    ("LRN", ["size", ""], "f4"),
    ("LpPool", [WINDOW, "ceil_mode p"], "f4"),
    ("MatMulInteger", ["", ""], "u3 u3 u0 u1"),
    ("MatMulInteger", ["", ""], "i1 i3"),
    ("MaxPool", [WINDOW, "ceil_mode"], "d4"),
    ("MaxRoiPool", ["pooled_shape", ""], "f4 B5"),
    ("MaxUnpool", ["kernel_shape strides pads", ""], "f4 l4"),
    ("Pack", ["radix group_size axis", ""], "u2"),
    ("Pad", ["", ""], "f3 L6"),
    ("Pad", ["reflect", ""], "f2 L4"),
    ("QLinearConv", [WINDOW, "group"], "u4 f0 u0 i4 f1 i1 f0 u0"),
    ("QLinearMatMul", ["", ""], "u3 f0 u0 i1 f1 i1 f0 u0"),
    ("QuantizeLinear", ["axis block_size", ""], "f2 f1"),
    ("Resize", ["linear antialias", ""], "f3 f0 F3"),
    ("Resize", ["crop", ""], "f2 F4 F0 L2"),
    ("RoiAlign", ["output_height sampling_ratio", ""], "f4 B4 l1"),
    ("SpaceToDepth", ["blocksize", ""], "f4"),
    ("Unpack", ["bits axis", ""], "u2 L1"),
    ("com.microsoft.DynamicQuantizeMatMul", ["", ""], "f3 u2 f1 u1 f1"),
    ("com.microsoft.QLinearAveragePool", ["kernel_shape pads", "channels_last"], "u4 f0 u0 f0 u0"),
    ("com.microsoft.QLinearSoftmax", ["axis opset", ""], "u3 f0 u0 f0 u0"),
];

/// Seeded choices, mostly tame so that an operator gets past its first check.
struct Dice {
    key: RandomKey,
    rolls: usize,
}

impl Dice {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        self.rolls += 1;
        choices[(self.key.uniform(self.rolls) * choices.len() as f32) as usize]
    }

    fn number(&mut self) -> i64 {
        let wild = self.pick(&[0, -1, -3, 9, 70_000, i32::MAX.into(), 1 << 39, i64::MAX, i64::MIN]);
        self.pick(&[1, 1, 1, 1, 2, 2, 3, wild])
    }

    fn numbers(&mut self, len: usize) -> Vec<i64> {
        (0..len).map(|_| self.number()).collect()
    }

    fn attribute(&mut self, given: Attributes, name: &str) -> Attributes {
        match name {
            "auto_pad" => {
                given.with(name, self.pick(&["NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER"]))
            }
            "linear" | "reflect" => given.with("mode", name),
            "crop" => given.with("coordinate_transformation_mode", "tf_crop_and_resize"),
            _ if self.pick(&[true, false, false]) => given,
            "pads" => given.with(name, self.numbers(4)),
            "strides" | "dilations" | "output_padding" => given.with(name, self.numbers(2)),
            _ if name.ends_with("shape") => given.with(name, self.numbers(2)),
            _ => given.with(name, self.number()),
        }
    }

    fn input(&mut self, kind: &str) -> nervure::Result<Tensor> {
        let count = kind[1..].parse().unwrap();
        let mut shape: Vec<usize> =
            (0..count).map(|_| self.pick(&[0, 1, 1, 1, 1, 2, 2, 2, 2, 4])).collect();
        match &kind[..1] {
            "L" => return Tensor::from_vec(&[count], self.numbers(count)),
            "l" => return Tensor::from_vec(&shape, self.numbers(shape.iter().product())),
            "d" => return Tensor::zeros(DType::F64, &shape),
            "i" => return Tensor::zeros(DType::I8, &shape),
            "u" => return Tensor::zeros(DType::U8, &shape),
            "F" => shape = vec![count],
            "B" => shape = vec![1, count],
            _ => {}
        }
        let values = spiked(self.key.with(self.rolls as u64), shape.iter().product(), 2.0, 0.2);
        let is_positive = self.pick(&[true, true, false]);
        Tensor::from_vec(
            &shape,
            values.iter().map(|&x| if is_positive { x.abs() } else { x }).collect(),
        )
    }
}

proptest! {
    #![proptest_config(seeded(4000))]

    #[test]
    fn nothing_panics((name, attributes, inputs) in select(OPERATORS), key in key()) {
        let mut dice = Dice { key, rolls: 0 };
        let names = attributes.into_iter().flat_map(str::split_whitespace);
        let attributes = names.fold(Attributes::new(), |given, name| dice.attribute(given, name));
        let inputs = inputs.split(' ').map(|kind| dice.input(kind)).collect::<Result<Vec<_>, _>>()?;
        let options = Options::new().memory_limit(1 << 22).optimize(dice.pick(&[true, false]));
        _ = run_with(options, name, &attributes, &inputs, dice.pick(&[true, false]));
    }
}
