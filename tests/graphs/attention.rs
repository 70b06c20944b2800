//! Attention in each of its forms: its bits, and its memory.

use nervure::ecs::{Budget, Request};
use nervure::graph::{Attributes, Builder, Graph, TensorId};
use nervure::{DType, Dim, InstructionSet, Options, Tensor};
use nervure_tests::{assert_same_bits, noise, run, tensor};

const HEADS: usize = 2;
const WIDTH: usize = 4;

/// The ways in which a graph can attend. All but the last three are spelled out, as exporters do.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    /// A row of padding is added.
    Padded,
    /// A triangle of ones selects the scores.
    Triangle,
    /// Positions are compared, and a row that sees nothing is zeroed.
    Positions,
    /// The padding is expanded to a square first, and the heads are reshaped around it.
    Expanded,
    /// A square of flags that the caller gives selects the scores.
    Given,
    /// `Attention`, causal, with a square of flags and one head of keys.
    Standard,
    /// `Attention`, with a window and a count of keys.
    Windowed,
    /// `MultiHeadAttention`, causal, with a square of integers.
    Contrib,
}

const SPELLED_OUT: [Form; 5] =
    [Form::Padded, Form::Triangle, Form::Positions, Form::Expanded, Form::Given];
const OPERATORS: [Form; 3] = [Form::Standard, Form::Windowed, Form::Contrib];

fn is_kept(key: usize) -> bool {
    !key.is_multiple_of(7)
}

fn is_flagged(query: usize, key: usize) -> bool {
    query != 5 && !(query + 2 * key).is_multiple_of(5)
}

fn square<T: nervure::Element>(len: usize, element: impl Fn(usize, usize) -> T) -> Tensor {
    let elements = (0..len * len).map(|at| element(at / len, at % len));
    Tensor::from_vec(&[len, len], elements.collect()).unwrap()
}

/// A graph that is being built, with a value for each input.
struct Sketch {
    g: Builder,
    inputs: Vec<Tensor>,
    len: usize,
    is_open: bool,
}

impl Sketch {
    fn input(&mut self, value: Tensor) -> TensorId {
        let is_open = |size: usize| self.is_open && size == self.len;
        let dims = value
            .shape()
            .iter()
            .map(|&size| if is_open(size) { Dim::Unknown } else { size.into() });
        let dims = Vec::from_iter(dims);
        let id = self.g.input(&format!("x{}", self.inputs.len()), value.dtype(), dims).unwrap();
        self.inputs.push(value);
        id
    }

    fn with(&mut self, op: &str, attributes: Attributes, inputs: &[TensorId]) -> TensorId {
        self.g.op(op, attributes, inputs.iter().copied()).unwrap()
    }

    fn op(&mut self, op: &str, inputs: &[TensorId]) -> TensorId {
        self.with(op, Attributes::new(), inputs)
    }

    fn cast(&mut self, x: TensorId, to: DType) -> TensorId {
        self.with("Cast", Attributes::new().with("to", to), &[x])
    }

    fn scalar(&mut self, value: impl nervure::Element) -> TensorId {
        self.g.constant(None, Tensor::scalar(value))
    }

    fn list(&mut self, values: &[i64]) -> TensorId {
        self.g.constant(None, tensor(&[values.len()], values))
    }

    /// Some leading sizes, and then the length twice.
    fn square_shape(&mut self, leading: &[i64], len: TensorId) -> TensorId {
        let leading = self.list(leading);
        self.with("Concat", Attributes::new().with("axis", 0i64), &[leading, len, len])
    }

    fn spelled_out(&mut self, form: Form) -> TensorId {
        let len = self.len;
        let [queries, keys, values] =
            [1, 2, 3].map(|seed| self.input(noise(seed, &[HEADS, len, WIDTH])));
        let padding = Vec::from_iter((0..len).map(|key| i64::from(is_kept(key))));
        let padding = self.input(tensor(&[1, len], &padding));
        let size =
            self.with("Shape", Attributes::new().with("start", 1i64).with("end", 2i64), &[queries]);
        let [zero, one, least, hidden] =
            [0.0, 1.0, f32::MIN, f32::NEG_INFINITY].map(|x| self.scalar(x));
        let keys =
            self.with("Transpose", Attributes::new().with("perm", vec![0i64, 2, 1]), &[keys]);
        let (products, root) = (self.op("MatMul", &[queries, keys]), self.scalar(2.0f32));
        let scaled = self.op("Div", &[products, root]);
        let scores = match form {
            Form::Padded => {
                let is_kept = self.cast(padding, DType::Bool);
                let row = self.op("Where", &[is_kept, zero, least]);
                self.op("Add", &[scaled, row])
            }
            Form::Triangle => {
                let shape = self.square_shape(&[1], size);
                let ones = self.op("Expand", &[one, shape]);
                let triangle = self.with("Trilu", Attributes::new().with("upper", 0i64), &[ones]);
                let is_hidden = self.op("Equal", &[triangle, zero]);
                self.op("Where", &[is_hidden, hidden, scaled])
            }
            Form::Positions => {
                let ([first, step], end) =
                    ([0i64, 1].map(|x| self.scalar(x)), self.op("Squeeze", &[size]));
                let (key, axis) = (self.op("Range", &[first, end, step]), self.list(&[1]));
                let query = self.op("Unsqueeze", &[key, axis]);
                let is_past = self.op("GreaterOrEqual", &[query, key]);
                let is_kept = self.cast(padding, DType::Bool);
                let (is_seen, axis) = (self.op("And", &[is_past, is_kept]), self.list(&[0]));
                let is_seen = self.op("Unsqueeze", &[is_seen, axis]);
                let is_hidden = self.op("Not", &[is_seen]);
                let mask = self.op("Where", &[is_hidden, hidden, zero]);
                self.op("Add", &[scaled, mask])
            }
            Form::Expanded => {
                let shape = self.square_shape(&[1, 1], size);
                let flags = self.op("Expand", &[padding, shape]);
                let flags = self.cast(flags, DType::F32);
                let inverted = self.op("Sub", &[one, flags]);
                let is_hidden = self.cast(inverted, DType::Bool);
                let mask = self.op("Where", &[is_hidden, least, inverted]);
                let [split, joined] = [&[1, HEADS as i64][..], &[HEADS as i64]]
                    .map(|sizes| self.square_shape(sizes, size));
                let scaled = self.op("Reshape", &[scaled, split]);
                let scores = self.op("Add", &[scaled, mask]);
                self.op("Reshape", &[scores, joined])
            }
            _ => {
                let is_seen = self.input(square(len, is_flagged));
                self.op("Where", &[is_seen, scaled, least])
            }
        };
        let mut weights = self.op("Softmax", &[scores]);
        if form == Form::Positions {
            let is_nan = self.op("IsNaN", &[weights]);
            weights = self.op("Where", &[is_nan, zero, weights]);
        }
        self.op("MatMul", &[weights, values])
    }

    /// An operator's form. Its reference is `Attention` with every term written out, and with an
    /// output of scores, so that it takes separate steps.
    fn operator(&mut self, form: Form, is_reference: bool) -> TensorId {
        let (len, groups) = (self.len, if form == Form::Standard { 1 } else { HEADS });
        let queries = self.input(noise(1, &[1, len, HEADS * WIDTH]));
        let [keys, values] = [2, 3].map(|seed| self.input(noise(seed, &[1, len, groups * WIDTH])));
        let heads =
            Attributes::new().with("q_num_heads", HEADS as i64).with("kv_num_heads", groups as i64);
        let count = len - 9;
        if is_reference {
            let term = |query: usize, key: usize| match form {
                Form::Standard if key <= query && is_flagged(query, key) => 0.0,
                // The queries are the last of the keys that count.
                Form::Windowed
                    if key < count
                        && (query.saturating_sub(20)..=query + 3).contains(&(key + 9)) =>
                {
                    0.0
                }
                Form::Contrib if key <= query => {
                    if is_flagged(query, key) {
                        0.0
                    } else {
                        -10_000.0
                    }
                }
                _ => f32::NEG_INFINITY,
            };
            let inputs = [queries, keys, values, self.input(square(len, term))];
            let outputs = self.g.op_with_outputs("Attention", heads, inputs, 4).unwrap();
            self.g.output("scores", outputs[3]).unwrap();
            return outputs[0];
        }
        let (name, attributes, more) = match form {
            Form::Standard => (
                "Attention",
                heads.with("is_causal", 1i64),
                vec![Some(self.input(square(len, is_flagged)))],
            ),
            Form::Windowed => {
                let attributes =
                    heads.with("left_window_size", 20i64).with("right_window_size", 3i64);
                (
                    "Attention",
                    attributes,
                    vec![None, None, None, Some(self.input(tensor(&[1], &[count as i64])))],
                )
            }
            _ => {
                let flags = square(len, |query, key| i32::from(is_flagged(query, key)));
                let flags = self.input(tensor(&[1, len, len], flags.as_slice::<i32>().unwrap()));
                let attributes =
                    Attributes::new().with("num_heads", HEADS as i64).with("unidirectional", 1i64);
                ("com.microsoft.MultiHeadAttention", attributes, vec![None, Some(flags)])
            }
        };
        self.g
            .op(name, attributes, [queries, keys, values].map(Some).into_iter().chain(more))
            .unwrap()
    }
}

fn build(form: Form, len: usize, is_open: bool, is_reference: bool) -> (Graph, Vec<Tensor>) {
    let mut s = Sketch { g: Builder::new("attention"), inputs: Vec::new(), len, is_open };
    let y = if OPERATORS.contains(&form) {
        s.operator(form, is_reference)
    } else {
        s.spelled_out(form)
    };
    s.g.output("y", y).unwrap();
    (s.g.finish(), s.inputs)
}

#[test]
fn one_step_gives_the_bits_of_separate_ones() {
    // The first length has short masks, and the last has scores that don't fit on the stack.
    for (form, len) in SPELLED_OUT
        .into_iter()
        .chain(OPERATORS)
        .flat_map(|form| [90, 259, 1031].map(|len| (form, len)))
    {
        let (graph, inputs) = build(form, len, false, true);
        let separate = run(&Options::new().optimize(false).compile(graph).unwrap(), &inputs);
        let sets = InstructionSet::available().take(if len < 1000 { usize::MAX } else { 1 });
        for (set, is_open) in sets.flat_map(|set| [(set, false), (set, true)]) {
            let ((graph, inputs), how) =
                (build(form, len, is_open, false), format!("{form:?} of {len}, {set}, {is_open}"));
            let model = Options::new().simd(set).compile(graph).unwrap();
            let plan = model.compile(&inputs).unwrap().plan_text(1).unwrap();
            assert!(plan.contains("= attention"), "{how}: {plan}");
            let whole = run(&model, &inputs);
            assert!(whole["y"].as_bytes() == separate["y"].as_bytes(), "{how}");
            let mut request = Request::new(model.session());
            request.submit(&inputs).unwrap();
            while request.advance(&Budget::work(1)).is_none() {}
            assert_same_bits(request.result().unwrap().unwrap(), &whole, how);
        }
    }
}

#[test]
fn memory_grows_only_with_the_length() {
    for (form, is_open) in
        SPELLED_OUT.into_iter().chain(OPERATORS).flat_map(|form| [(form, false), (form, true)])
    {
        let [short, long] = [1200, 2400].map(|len| {
            let (graph, inputs) = build(form, len, is_open, false);
            Options::new().compile(graph).unwrap().compile(&inputs).unwrap().arena_bytes(1).unwrap()
        });
        assert!(long <= short * 21 / 10, "{form:?}, {is_open}: {short} bytes become {long}");
    }
}
