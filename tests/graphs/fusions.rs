//! Each fusion: that it happens, and that no bit differs from the unoptimised graph's results.

use nervure::ecs::{Budget, Request};
use nervure::graph::{Attributes, Builder, TensorId};
use nervure::{DType, Dim, InstructionSet, Options, Outputs, Tensor};
use nervure_tests::{assert_same_bits, noise, numbers, run, seeded};
use proptest::prelude::*;

/// A graph of one input that is being built.
struct Sketch {
    g: Builder,
    x: TensorId,
    input: Tensor,
}

impl Sketch {
    fn new(shape: &[usize]) -> Self {
        let mut g = Builder::new("sketch");
        Self {
            x: g.input("x", DType::F32, shape.iter().copied()).unwrap(),
            g,
            input: noise(1, shape),
        }
    }

    fn with(&mut self, op: &str, attributes: Attributes, inputs: &[TensorId]) -> TensorId {
        self.g.op(op, attributes, inputs.iter().copied()).unwrap()
    }

    fn op(&mut self, op: &str, inputs: &[TensorId]) -> TensorId {
        self.with(op, Attributes::new(), inputs)
    }

    fn number(&mut self, value: f32) -> TensorId {
        self.g.constant(None, Tensor::scalar(value))
    }

    fn list(&mut self, values: &[i64]) -> TensorId {
        self.g.constant(None, Tensor::from_slice(&[values.len()], values).unwrap())
    }

    fn weights(&mut self, shape: &[usize]) -> TensorId {
        self.g.constant(None, noise(self.g.serial_count() as u64, shape))
    }

    /// Quantises and dequantises, along an axis if there are several scales.
    fn rounded(
        &mut self,
        x: TensorId,
        scales: &[f32],
        (dtype, zero): (DType, u8),
        axis: i64,
    ) -> TensorId {
        let shape = &[scales.len()][..usize::from(scales.len() > 1)];
        let scale = self.g.constant(None, Tensor::from_slice(shape, scales).unwrap());
        let zero = self
            .g
            .constant(None, Tensor::from_bytes(dtype, shape, &vec![zero; scales.len()]).unwrap());
        let quantised =
            self.with("QuantizeLinear", Attributes::new().with("axis", axis), &[x, scale, zero]);
        self.with(
            "DequantizeLinear",
            Attributes::new().with("axis", axis),
            &[quantised, scale, zero],
        )
    }

    /// Runs the graph in every way. Its plan must contain each of `texts`, or lack those that start
    /// with `!`.
    #[track_caller]
    fn check(mut self, outputs: &[TensorId], texts: &[&str]) -> Outputs {
        outputs.iter().for_each(|&output| self.g.output(None, output).unwrap());
        let (graph, input) = (self.g.finish(), self.input);
        let expected = run(&Options::new().optimize(false).compile(graph.clone()).unwrap(), &input);
        for set in InstructionSet::available() {
            let model = Options::new().simd(set).threads(2).compile(graph.clone()).unwrap();
            assert_same_bits(&run(&model, &input), &expected, set);
            let plan = model.compile(&input).unwrap().plan_text(1).unwrap();
            let labels = String::from_iter(plan.lines().filter_map(|line| line.split('#').next()));
            for text in texts {
                let (is_wanted, text) =
                    text.strip_prefix('!').map_or((true, *text), |text| (false, text));
                assert_eq!(labels.contains(text), is_wanted, "{text}: {plan}");
            }
            let mut request = Request::new(model.session());
            request.submit(&input).unwrap();
            while request.advance(&Budget::work(1)).is_none() {}
            assert_same_bits(request.result().unwrap().unwrap(), &expected, "in parts");
        }
        expected
    }
}

fn byte_type() -> impl Strategy<Value = (DType, u8)> {
    prop::sample::select(
        &[(DType::U8, 128), (DType::U8, 101), (DType::I8, 0), (DType::I8, 245)][..],
    )
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn a_convolution_absorbs_what_is_around_it(
        (channels, groups) in prop::sample::select(&[(5, 1), (40, 1), (20, 20), (3, 3)][..]),
        (height, width) in (1..50usize, 1..30usize),
        is_normalised: bool,
    ) {
        let mut s = Sketch::new(&[2, channels, height, width]);
        let (pads, w) = (s.list(&[0, 0, 2, 1, 0, 0, 2, 1]), s.weights(&[channels, channels / groups, 3, 3]));
        let padded = s.op("Pad", &[s.x, pads]);
        let y = s.with("Conv", Attributes::new().with("group", groups as i64), &[padded, w]);
        let cut = [0, -2, 2].map(|bound| s.list(&[bound]));
        let y = s.op("Slice", &[y, cut[0], cut[1], cut[2]]);
        let [a, b, c] = [(); 3].map(|()| s.weights(&[channels, 1, 1][..if is_normalised { 1 } else { 3 }]));
        let y = if is_normalised {
            let variance = s.op("Abs", &[c]);
            s.op("BatchNormalization", &[y, a, b, c, variance])
        } else {
            let scaled = s.op("Mul", &[a, y]);
            s.op("Add", &[scaled, b])
        };
        let y = s.op("Sum", &[s.x, y]);
        let y = s.op("Relu", &[y]);
        s.check(&[y], &["× scale + shift + residual, Clamp", "!pad", "!map"]);
    }

    #[test]
    fn a_layer_norm_is_one_step(rows in 1..9usize, len in 32..100usize, is_exposed: bool) {
        let mut s = Sketch::new(&[2, rows, len]);
        let [two, epsilon] = [2.0, 1e-5].map(|value| s.number(value));
        let (axes, scale, bias) = (s.list(&[-1]), s.weights(&[len]), s.weights(&[1, len]));
        let mean = s.op("ReduceMean", &[s.x, axes]);
        let centred = s.op("Sub", &[s.x, mean]);
        let mut y = centred;
        for (op, others) in [("Pow", &[two][..]), ("ReduceMean", &[axes]), ("Add", &[epsilon]), ("Sqrt", &[])] {
            y = s.op(op, &[&[y], others].concat());
        }
        let y = s.op("Div", &[centred, y]);
        let y = s.op("Mul", &[scale, y]);
        let y = s.op("Add", &[y, bias]);
        s.check(&[y, centred][..1 + usize::from(is_exposed)], &["normalise rows", "!Sqrt"]);
    }

    #[test]
    fn attention_is_one_step(tokens in 20..90usize, depth in 1..40usize, is_masked: bool) {
        let mut s = Sketch::new(&[2, tokens, 16, depth]);
        let transposed = |s: &mut Sketch, order: [i64; 4]| s.with("Transpose", Attributes::new().with("perm", order.to_vec()), &[s.x]);
        let (queries, keys) = (transposed(&mut s, [0, 2, 1, 3]), transposed(&mut s, [0, 2, 3, 1]));
        let mut scores = s.op("MatMul", &[queries, keys]);
        if is_masked {
            let (root, mask) = (s.number(3.0), s.weights(&[2, 1, 1, tokens]));
            scores = s.op("Div", &[scores, root]);
            scores = s.op("Add", &[mask, scores]);
        }
        let weights = s.op("Softmax", &[scores]);
        let y = s.op("MatMul", &[weights, queries]);
        s.check(&[y], &["attention", "!softmax", "!gemm"]);
    }

    #[test]
    fn dequantised_layers_use_integers(
        (channels, groups) in prop::sample::select(&[(3, 1), (37, 1), (20, 20), (12, 2)][..]),
        (kernel, types) in (1..5usize, [byte_type(), byte_type(), byte_type()]),
    ) {
        let mut s = Sketch::new(&[2, channels, 7, 11]);
        let scales = Vec::from_iter((0..channels).map(|i| 0.01 + 0.001 * i as f32));
        let (w, bias) = (s.weights(&[channels, channels / groups, kernel, kernel]), s.weights(&[channels]));
        let (x, w) = (s.rounded(s.x, &[0.01], types[0], 0), s.rounded(w, &scales, types[1], 0));
        let attributes = Attributes::new().with("group", groups as i64).with("pads", vec![1i64; 4]);
        // `Identity` hides the pattern, which leaves the float layer to compare with.
        let hidden = s.op("Identity", &[x]);
        let [real, plain] = [x, hidden].map(|x| s.with("Conv", attributes.clone(), &[x, w, bias]));
        let other_bias = s.weights(&[channels]);
        let y = s.with("Conv", attributes, &[x, w, other_bias]);
        let y = s.op("Relu", &[y]);
        let y = s.rounded(y, &[0.07], types[2], 0);

        let (v, rows) = (s.weights(&[11, channels]), s.rounded(s.x, &[0.02], types[0], 0));
        let (v, hidden) = (s.rounded(v, &scales, types[1], 1), s.op("Identity", &[rows]));
        let [product, plain_product] = [rows, hidden].map(|x| s.op("MatMul", &[x, v]));
        let outputs = s.check(&[real, plain, product, plain_product, y], &["int8 conv", "]), to ", "int8 conv 1,"]);
        for pair in [0, 2] {
            let [exact, rounded] = [pair, pair + 1].map(|port| numbers(outputs[port].view()));
            prop_assert!(exact.iter().zip(rounded).all(|(a, b)| (a - b).abs() < 1e-4));
        }
    }

    #[test]
    fn functions_and_joins_of_bytes_are_tables(len in 1..700usize, types in [byte_type(), byte_type()]) {
        let mut s = Sketch::new(&[3, len]);
        let (x, gain) = (s.rounded(s.x, &[0.008], types[0], 0), s.number(2.5));
        let y = s.op("Mul", &[x, gain]);
        let y = s.op("Tanh", &[y]);
        let y = s.rounded(y, &[0.005], types[1], 0);
        let joined = s.with("Concat", Attributes::new().with("axis", 1i64), &[x, y]);
        let y = s.rounded(joined, &[0.006], types[0], 0);
        s.check(&[y], &["int8 lookup", "!map"]);
    }

    #[test]
    fn arithmetic_on_bytes_is_one_step(
        op in prop::sample::select(&["Add", "Sub", "Mul", "Max"][..]),
        (rows, len, is_constant, clamp) in (1..900usize, 1..90usize, any::<bool>(), 0..3),
        types in [byte_type(), byte_type(), byte_type()],
    ) {
        let mut s = Sketch::new(&[rows, len]);
        let other = if is_constant { s.weights(&[len]) } else { s.x };
        let (a, b) = (s.rounded(s.x, &[0.008], types[0], 0), s.rounded(other, &[0.013], types[1], 0));
        let (y, [low, high]) = (s.op(op, &[b, a]), [-0.2, 0.6].map(|bound| s.number(bound)));
        let y = match clamp {
            0 => y,
            1 => s.op("Relu", &[y]),
            _ => s.op("Clip", &[y, low, high]),
        };
        let y = s.rounded(y, &[0.011], types[2], 0);
        s.check(&[y], &[&format!("int8 {op}"), "!map"]);
    }

    #[test]
    fn work_along_channels_has_the_same_bits_in_either_layout(
        op in prop::sample::select(&["Softmax", "LogSoftmax", "ArgMax", "LayerNormalization", "GroupNormalization"][..]),
        (groups, len) in (8..20usize, 32..200usize),
    ) {
        let mut s = Sketch::new(&[2, 4 * groups, len]);
        let swap = |s: &mut Sketch, x| s.with("Transpose", Attributes::new().with("perm", vec![0i64, 2, 1]), &[x]);
        let (x, list) = (s.x, s.weights(&[4 * groups]));
        let planar = swap(&mut s, x);
        // Joining two halves leaves a dense copy, which has its channels last.
        let [start, middle, end, axis] = [0, 9, 1000, 1].map(|value| s.list(&[value]));
        let halves = [[start, middle], [middle, end]].map(|[from, to]| s.op("Slice", &[planar, from, to, axis]));
        let copied = s.with("Concat", Attributes::new().with("axis", 1i64), &halves);
        let outputs = [planar, copied].map(|x| match op {
            "GroupNormalization" => {
                let x = swap(&mut s, x);
                s.with(op, Attributes::new().with("num_groups", groups as i64), &[x, list, list])
            }
            "LayerNormalization" => s.op(op, &[x, list, list]),
            _ => s.with(op, Attributes::new().with("axis", -1i64), &[x]),
        });
        let outputs = s.check(&outputs, &[]);
        prop_assert_eq!(&outputs[0], &outputs[1]);
    }
}

#[test]
fn a_dynamically_quantised_layer_is_finished_in_its_own_step() {
    let mut s = Sketch::new(&[5, 40]);
    let parts =
        s.g.op_with_outputs("DynamicQuantizeLinear", Attributes::new(), [Some(s.x)], 3).unwrap();
    let w = s.g.constant(
        None,
        Tensor::from_vec(&[40, 20], (0..800).map(|i| (i * 37) as i8).collect()).unwrap(),
    );
    let (scales, bias) = (s.weights(&[20]), s.weights(&[20]));
    let (sums, scale) =
        (s.op("MatMulInteger", &[parts[0], w, parts[2]]), s.op("Mul", &[parts[1], scales]));
    let y = s.with("Cast", Attributes::new().with("to", DType::F32), &[sums]);
    let y = s.op("Mul", &[y, scale]);
    let y = s.op("Add", &[bias, y]);
    let y = s.op("Gelu", &[y]);
    s.check(&[y], &["× scale + shift, Gelu", "!cast"]);
}

#[test]
fn a_gelu_is_recognised_in_any_order() {
    for order in [[0, 1, 2], [1, 2, 0], [2, 0, 1]] {
        let mut s = Sketch::new(&[3, 50]);
        let [root, one, half] = [std::f32::consts::SQRT_2, 1.0, 0.5].map(|value| s.number(value));
        let gate = s.op("Div", &[s.x, root]);
        let gate = s.op("Erf", &[gate]);
        let factors = [s.x, s.op("Add", &[gate, one]), half];
        let y = s.op("Mul", &[factors[order[0]], factors[order[1]]]);
        let outputs = [s.op("Mul", &[y, factors[order[2]]]), s.op("Gelu", &[s.x])];
        let outputs = s.check(&outputs, &["!Erf"]);
        assert_eq!(outputs[0], outputs[1]);
    }
}

#[test]
fn a_gelu_by_tanh_is_recognised_however_it_is_spelled() {
    for (spelling, cubic) in
        [(0, 0.044_715), (1, 0.044_715), (2, 0.044_715), (3, 0.044_715), (0, 0.045)]
    {
        let mut s = Sketch::new(&[3, 50]);
        let [root, k, one, half, three] =
            [0.797_884_6, cubic, 1.0, 0.5, 3.0].map(|value| s.number(value));
        let (x, whole) = (s.x, s.g.constant(None, Tensor::scalar(3i64)));
        let product = |s: &mut Sketch, factors: &[TensorId]| {
            factors[1..].iter().fold(factors[0], |product, &next| s.op("Mul", &[product, next]))
        };
        let argument = if spelling == 3 {
            let square = product(&mut s, &[k, x, x]);
            let sum = s.op("Add", &[one, square]);
            product(&mut s, &[x, root, sum])
        } else {
            let cube = match spelling {
                2 => product(&mut s, &[x, x, x]),
                _ => s.op("Pow", &[x, [three, whole][spelling]]),
            };
            let term = product(&mut s, &[cube, k]);
            let sum = s.op("Add", &[x, term]);
            product(&mut s, &[root, sum])
        };
        let gate = s.op("Tanh", &[argument]);
        let mut factors = [x, half, s.op("Add", &[gate, one])];
        factors.rotate_left(spelling % 3);
        let attributes = Attributes::new().with("approximate", "tanh");
        let outputs = [product(&mut s, &factors), s.with("Gelu", attributes, &[x])];
        let outputs = s.check(&outputs, &[if cubic == 0.045 { " Tanh" } else { "! Tanh" }]);
        assert_eq!(outputs[0] == outputs[1], cubic != 0.045);
    }
}

#[test]
fn a_product_of_doubles_can_be_cut_within_a_matrix() {
    let mut s = Sketch::new(&[3, 101, 70]);
    let weights = s.weights(&[3, 70, 67]);
    let wide =
        [s.x, weights].map(|x| s.with("Cast", Attributes::new().with("to", DType::F64), &[x]));
    let outputs = [s.op("MatMul", &wide), s.op("MatMul", &[s.x, weights])];
    let outputs = s.check(&outputs, &["f64 gemm"]);
    let [wide, narrow] = [0, 1].map(|port| numbers(outputs[port].view()));
    assert!(wide.iter().zip(narrow).all(|(a, b)| (a - b).abs() < 1e-4));
}

#[test]
fn a_reshape_stops_measuring_only_where_it_keeps_a_size() {
    for (axes, measures_itself) in [([0, 1], true), ([1, 0], true), ([0, 1], false)] {
        let mut g = Builder::new("sketch");
        let x = g.input("x", DType::F32, [Dim::Unknown, Dim::Unknown, Dim::Known(6)]).unwrap();
        let mut s = Sketch { g, x, input: noise(1, &[4, 5, 6]) };
        let other = s.with("Transpose", Attributes::new().with("perm", vec![1i64, 0, 2]), &[x]);
        let shape = s.op("Shape", &[if measures_itself { x } else { other }]);
        let (front, rest) = (s.list(&[0]), s.list(&[2, -1]));
        let [a, b] = axes.map(|axis: i64| {
            let index = s.g.constant(None, Tensor::scalar(axis));
            let size = s.op("Gather", &[shape, index]);
            s.op("Unsqueeze", &[size, front])
        });
        let list = s.with("Concat", Attributes::new().with("axis", 0i64), &[a, b, rest]);
        let y = s.op("Reshape", &[x, list]);
        s.g.output(None, y).unwrap();

        let model = Options::new().compile(s.g.finish()).unwrap();
        let keeps_sizes = measures_itself && axes == [0, 1];
        assert_eq!(model.graph().main().operators().count() == 1, keeps_sizes);
        let outputs = run(&model, &s.input);
        assert_eq!(outputs[0].shape(), if keeps_sizes { [4, 5, 2, 3] } else { [5, 4, 2, 3] });
        assert_eq!(outputs[0].as_bytes(), s.input.as_bytes());
    }
}

#[test]
fn the_parts_of_a_join_are_written_in_place() {
    let mut s = Sketch::new(&[1, 30, 50]);
    let (a, b) = (s.op("Tanh", &[s.x]), s.op("Exp", &[s.x]));
    let (axis, reader) = (|| Attributes::new().with("axis", 1i64), s.op("Neg", &[a]));
    let inner = s.with("Concat", axis(), &[a, b]);
    let outer = s.with("Concat", axis(), &[inner, reader]);
    s.check(&[outer], &["!concat", "!copy", "arena: 0"]);
}

#[test]
fn half_weights_give_the_bits_of_rounded_ones() {
    let layer = |weights: Tensor, rows| {
        let mut s = Sketch::new(&[rows, 70]);
        let w = s.g.constant(None, weights);
        let y = s.op("MatMul", &[s.x, w]);
        (s, y)
    };
    for (rows, columns) in [(1, 150), (19, 35), (32, 66)] {
        let weights = noise(2, &[70, columns]);
        let rounded = weights
            .as_slice()
            .unwrap()
            .iter()
            .map(|&weight| nervure::f16::from_f32(weight).to_f32());
        let (s, y) = layer(Tensor::from_vec(&[70, columns], rounded.collect()).unwrap(), rows);
        let expected = s.check(&[y], &["70, 8]"]);
        let (mut s, y) = layer(weights, rows);
        s.g.output(None, y).unwrap();
        let [exact, halved] = [false, true].map(|half| {
            run(&Options::new().half_weights(half).compile(s.g.clone()).unwrap(), &s.input)
        });
        assert!(halved[0] == expected[0] && exact[0] != expected[0]);
    }
}

#[test]
fn operators_on_one_tensor_are_merged_only_with_their_equals() {
    let mut s = Sketch::new(&[4, 5]);
    let outputs = [0.0, 0.2, -0.0, 0.0, 0.2, -0.0]
        .map(|alpha| s.with("LeakyRelu", Attributes::new().with("alpha", alpha), &[s.x]));
    outputs.iter().for_each(|&output| s.g.output(None, output).unwrap());
    let model = Options::new().compile(s.g.clone()).unwrap();
    assert_eq!(model.graph().main().operators().len(), 3);
    s.check(&[], &[]);
}
