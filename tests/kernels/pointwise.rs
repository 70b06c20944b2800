use nervure_kernels::Isa;
use nervure_kernels::chain::{Chain, Node};
use nervure_kernels::pointwise::{Binary, Unary};
use nervure_tensor::RandomKey;

use crate::support::{assert_same, edges, on_every_isa, same, spiked, ulps, values};

pub const UNARIES: [Unary; 25] = {
    use Unary::*;
    [
        Abs,
        Neg,
        Sign,
        Floor,
        Ceil,
        Round,
        Reciprocal,
        Sqrt,
        Exp,
        Log,
        Sin,
        Cos,
        Tan,
        Acos,
        Asinh,
        GeluByTanh,
        Erf,
        Tanh,
        Sigmoid,
        Silu,
        Softplus,
        Relu,
        LeakyRelu { alpha: 0.1 },
        Elu { alpha: 1.0 },
        Elu { alpha: -1.7 },
    ]
};

pub const BINARIES: [Binary; 8] = {
    use Binary::*;
    [Add, Sub, Mul, Div, Pow, Min, Max, PRelu]
};

/// Applies `op` on every instruction set, all of which must agree.
pub fn apply(op: Unary, inputs: &[f32]) -> Vec<f32> {
    on_every_isa(inputs.len(), |isa, values| {
        values.copy_from_slice(inputs);
        op.apply_in_place(isa, values);
    })
}

fn zip(isa: Isa, op: Binary, inputs: [&[f32]; 2], target: &mut [f32]) {
    let mut chain = Chain::new(&[Node::Input(0), Node::Input(1), Node::Binary(op, 0, 1)]);
    chain.resize(&[target.len()], [[1], [1]]);
    chain.run(isa, |i| inputs[i], 0, target, &mut []);
}

/// The reference for `op`, exact to the bit.
pub fn binary(op: Binary, a: f32, b: f32) -> f32 {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Pow if b == 2.0 => a * a,
        Binary::Pow if b == 3.0 => a * a * a,
        Binary::Pow if b == 4.0 => (a * a) * (a * a),
        // Other powers have a test of their own. Here they only must not depend on their neighbours.
        Binary::Pow => {
            let mut result = [0.0];
            zip(Isa::best(), op, [&[a], &[b]], &mut result);
            result[0]
        }
        Binary::Min if b < a || b.is_nan() => b,
        Binary::Max if b > a || b.is_nan() => b,
        Binary::PRelu if a < 0.0 => a * b,
        Binary::Min | Binary::Max | Binary::PRelu => a,
    }
}

/// Edges, ordinary values, and every exponent.
fn inputs() -> Vec<f32> {
    let spread = (0..=u32::MAX).step_by(1_000_003).map(f32::from_bits).collect();
    [edges(), values(RandomKey::new(0), 2000, 12.0), spread].concat()
}

#[test]
fn exact_functions_match_to_the_bit() {
    let check = |op, reference: &dyn Fn(f32) -> f32| {
        let expected: Vec<f32> = inputs().into_iter().map(reference).collect();
        assert_same(&apply(op, &inputs()), &expected, op);
    };
    check(Unary::Abs, &f32::abs);
    check(Unary::Neg, &|x| -x);
    check(Unary::Sign, &|x| if x == 0.0 { x } else { x.signum() });
    check(Unary::Floor, &f32::floor);
    check(Unary::Ceil, &f32::ceil);
    check(Unary::Round, &f32::round_ties_even);
    check(Unary::Reciprocal, &f32::recip);
    check(Unary::Sqrt, &f32::sqrt);
    check(Unary::Relu, &|x| if x < 0.0 { 0.0 } else { x });
    for alpha in [0.0, 0.1, -3.0] {
        check(Unary::LeakyRelu { alpha }, &|x| if x < 0.0 { x * alpha } else { x });
    }
}

#[test]
fn composed_functions_match_their_steps() {
    let inputs = inputs();
    let steps = |first, then: &dyn Fn(f32, f32) -> f32| -> Vec<f32> {
        inputs.iter().zip(apply(first, &inputs)).map(|(&x, y)| then(x, y)).collect()
    };
    assert_same(&apply(Unary::Silu, &inputs), &steps(Unary::Sigmoid, &|x, y| x * y), "silu");
    for alpha in [0.0, 1.7, -0.3] {
        let expected =
            steps(Unary::Elu { alpha: 1.0 }, &|x, y| if x < 0.0 { y * alpha } else { x });
        assert_same(&apply(Unary::Elu { alpha }, &inputs), &expected, alpha);
    }
}

#[test]
fn powers_keep_their_bounds() {
    let key = RandomKey::new(3);
    let points = [edges(), vec![4.0, -4.0, 5.0, -5.0, 10.0, 16_777_215.0, 1f32.next_up()]].concat();
    let mut pairs =
        Vec::from_iter(points.iter().flat_map(|&a| points.iter().map(move |&b| (a, b))));
    for (i, a) in
        inputs().into_iter().chain(values(key, 3000, 0.01).iter().map(|x| x + 1.0)).enumerate()
    {
        // The first exponent spreads the results over the whole range, and beyond it.
        let b = (key.uniform(i) * 300.0 - 160.0) / a.abs().log2();
        pairs.extend([b, b.round(), -1.0, 0.5, 1.0, 2.0, 2.2, 3.0, 4.0].map(|b| (a, b)));
    }
    let (a, b): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    let results = on_every_isa(a.len(), |isa, out| zip(isa, Binary::Pow, [&a, &b], out));
    for ((&a, &b), y) in a.iter().zip(&b).zip(results) {
        let (exact, bound) =
            (f64::from(a).powf(b.into()), if b == 3.0 || b == 4.0 { 2.0 } else { 0.51 });
        let has_sign = y.is_nan() || y.is_sign_negative() == exact.is_sign_negative();
        assert!(ulps(y, exact) <= bound && has_sign, "{a:e} ^ {b:e} = {y:e}");
    }
}

#[test]
fn a_result_does_not_depend_on_its_position() {
    let inputs = spiked(RandomKey::new(1), 150, 5.0, 0.2);
    for op in UNARIES {
        let mut alone = inputs.clone();
        alone.chunks_mut(1).for_each(|x| op.apply_in_place(Isa::best(), x));
        for len in 0..=inputs.len() {
            assert_same(&apply(op, &inputs[..len]), &alone[..len], (op, len));
        }
    }
}

#[test]
fn binary_functions_match_on_every_pair() {
    let points = [edges(), values(RandomKey::new(2), 21, 4.0)].concat();
    let a: Vec<f32> = points.iter().flat_map(|&a| vec![a; points.len()]).collect();
    let b = points.repeat(points.len());
    for op in BINARIES {
        let results = on_every_isa(a.len(), |isa, out| zip(isa, op, [&a, &b], out));
        for ((&a, &b), y) in a.iter().zip(&b).zip(results) {
            assert!(same(y, binary(op, a, b)), "{op:?}({a:e}, {b:e}) = {y:e}");
        }
    }
}
