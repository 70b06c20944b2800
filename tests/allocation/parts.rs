//! Sizes that depend on data and are multiples of each other: heads, gates, groups and pairs.

use nervure::graph::{Attributes, Builder, TensorId};
use nervure::{DType, Model, Options, Result};
use nervure_tests::{assert_same_bits, noise, run, tensor};

use crate::allocations;

const MOST: usize = 10;

/// The sizes of an input. A negative one is that many times the count, and no sizes omit the input.
type Sizes<'a> = &'a [i64];

/// One operator over parts of its inputs, whose count is known ahead or else comes with the run.
fn model(
    (key, outputs): (&str, usize),
    attributes: &Attributes,
    inputs: &[Sizes<'_>],
    count: Option<usize>,
) -> Result<Model> {
    let mut g = Builder::new(key);
    let (zero, given) = (g.input("zero", DType::F32, [1])?, g.input("count", DType::F32, [1])?);
    let count = match count {
        Some(count) => g.constant(None, tensor(&[1], &[count as i64])),
        None => g.op("Cast", Attributes::new().with("to", DType::I64.code()), [given])?,
    };
    let list = |g: &mut Builder, own: i64| g.constant(None, tensor(&[1], &[own]));
    let mut operands = Vec::<Option<TensorId>>::new();
    for (seed, sizes) in (0..).zip(inputs) {
        let whole = |&size: &i64| {
            if size < 0 { size.unsigned_abs() as usize * MOST } else { size as usize }
        };
        let values = g.constant(None, noise(seed, &Vec::from_iter(sizes.iter().map(whole))));
        let mut operand = g.add(values, zero)?;
        for (axis, &size) in (0..).zip(*sizes).filter(|own| *own.1 < 0) {
            let [start, factor, axis] = [0, -size, axis].map(|own| list(&mut g, own));
            let end = g.mul(count, factor)?;
            operand = g.op("Slice", Attributes::new(), [operand, start, end, axis])?;
        }
        // A margin starts as zeros. As NaNs, it spoils any result that reads it.
        let ones = g.div(operand, operand)?;
        operands.push(Some(g.mul(operand, ones)?).filter(|_| !sizes.is_empty()));
    }
    for output in g.op_with_outputs(key, attributes.clone(), operands, outputs)? {
        g.output(None, output)?;
    }
    Options::new().compile(g.finish())
}

fn check(operator: (&str, usize), attributes: &Attributes, inputs: &[Sizes<'_>]) {
    let given = |count: usize| [0f32, count as f32].map(|own| tensor(&[1], &[own]));
    let mut session = model(operator, attributes, inputs, None).unwrap().session();
    session.run(given(MOST)).unwrap();
    for count in [9, 2, 7, 1] {
        let (given, mut outputs) = (given(count), None);
        let made = allocations(|| outputs = Some(session.run(&given).unwrap()));
        let exact = model(operator, attributes, inputs, Some(count)).unwrap();
        assert_same_bits(
            outputs.unwrap(),
            &run(&exact, &given),
            format_args!("{operator:?} of {count}"),
        );
        assert_eq!(made, 0, "{operator:?} of {count} in {inputs:?}");
    }
}

pub fn narrower_heads_allocate_nothing() {
    let heads = Attributes::new().with("q_num_heads", 4i64).with("kv_num_heads", 2i64);
    let past: Sizes<'_> = &[2, 2, 5, -1];
    check(("Attention", 4), &heads, &[&[2, 3, -4], &[2, 4, -2], &[2, 4, -2], &[], past, past]);
    check(
        ("Attention", 3),
        &Attributes::new(),
        &[&[2, -3, 3, 4], &[2, -1, 5, 4], &[2, -1, 5, 2], &[-3, 1, 5]],
    );
    let gated = heads.with("update_rule", "gated");
    check(
        ("LinearAttention", 2),
        &gated,
        &[&[2, 3, -4], &[2, 3, -2], &[2, 3, -4], &[2, 2, -1, -2], &[2, 3, -2]],
    );

    let heads = Attributes::new().with("num_heads", 2i64);
    check(("com.microsoft.Attention", 1), &heads, &[&[2, 3, -1], &[-1, -6], &[-6]]);
    let own: Sizes<'_> = &[2, 3, -2];
    check(
        ("com.microsoft.MultiHeadAttention", 3),
        &heads,
        &[own, own, own, &[-6], &[], &[], past, past],
    );
    check(("com.microsoft.MultiHeadAttention", 1), &heads, &[own, own, &[2, 3, -6], &[-10]]);
    for interleaved in [0i64, 1] {
        let turning = heads.clone().with("interleaved", interleaved);
        check(("RotaryEmbedding", 1), &turning, &[&[2, 3, -4], &[2, 3, -1], &[2, 3, -1]]);
        check(
            ("RotaryEmbedding", 1),
            &turning.with("rotary_embedding_dim", 2i64),
            &[&[2, 3, -6], &[2, 3, 1], &[2, 3, 1]],
        );
    }
}

pub fn fewer_units_allocate_nothing() {
    let (both, state): (_, Sizes<'_>) =
        (Attributes::new().with("direction", "bidirectional"), &[2, 3, -1]);
    let with_gates = |operator, attributes: &Attributes, gates: i64, more: &[Sizes<'_>]| {
        let first: [Sizes<'_>; 6] =
            [&[4, 3, 5], &[2, -gates, 5], &[2, -gates, -1], &[2, -2 * gates], &[], state];
        check(operator, attributes, &[&first, more].concat());
    };
    with_gates(("RNN", 2), &both, 1, &[]);
    with_gates(("GRU", 2), &both, 3, &[]);
    with_gates(("GRU", 2), &both.clone().with("linear_before_reset", 1i64), 3, &[]);
    with_gates(("LSTM", 3), &both, 4, &[]);
    with_gates(("LSTM", 3), &both, 4, &[state, &[2, -3]]);
}

pub fn smaller_groups_allocate_nothing() {
    let groups = Attributes::new().with("group", 3i64);
    check(("Conv", 1), &groups, &[&[2, -3, 6], &[-6, -1, 2], &[-6]]);
    check(("ConvTranspose", 1), &groups, &[&[2, -3, 6], &[-3, -2, 2], &[-6]]);
    check(
        ("GroupNormalization", 1),
        &Attributes::new().with("num_groups", 3i64),
        &[&[2, -3, -1], &[-3], &[-3]],
    );
}
