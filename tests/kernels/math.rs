//! Holds the elementary functions to the bounds and ranges that their docs state.

use std::f32::consts::PI;
use std::ops::RangeInclusive;

use nervure_kernels::Isa;
use nervure_kernels::pointwise::Unary;
use nervure_tensor::RandomKey;

use crate::pointwise::apply;
use crate::support::{assert_same, edges, ulps, values};

const INF: f32 = f32::INFINITY;

struct Claim {
    op: Unary,
    exact: fn(f64) -> f64,
    range: RangeInclusive<f32>,
    /// Each bound in ULP, with the least input that it holds for. The first that applies counts.
    bounds: &'static [(f32, f64)],
}

const CLAIMS: [Claim; 20] = [
    Claim { op: Unary::Sin, exact: libm::sin, range: -1.0..=1.0, bounds: &[(-INF, 2.5)] },
    Claim { op: Unary::Cos, exact: libm::cos, range: -1.0..=1.0, bounds: &[(-INF, 2.5)] },
    Claim { op: Unary::Tan, exact: libm::tan, range: -INF..=INF, bounds: &[(-INF, 4.5)] },
    Claim { op: Unary::Asin, exact: f64::asin, range: -INF..=INF, bounds: &[(-INF, 2.5)] },
    Claim { op: Unary::Acos, exact: f64::acos, range: 0.0..=PI, bounds: &[(-INF, 1.5)] },
    Claim { op: Unary::Atan, exact: f64::atan, range: -INF..=INF, bounds: &[(-INF, 2.5)] },
    Claim { op: Unary::Expm1, exact: f64::exp_m1, range: -1.0..=INF, bounds: &[(-INF, 2.5)] },
    Claim { op: Unary::Log1p, exact: f64::ln_1p, range: -INF..=INF, bounds: &[(-INF, 2.0)] },
    Claim { op: Unary::Sinh, exact: f64::sinh, range: -INF..=INF, bounds: &[(-INF, 3.0)] },
    Claim { op: Unary::Cosh, exact: f64::cosh, range: 1.0..=INF, bounds: &[(-INF, 2.5)] },
    Claim { op: Unary::Asinh, exact: libm::asinh, range: -INF..=INF, bounds: &[(-INF, 3.0)] },
    Claim {
        op: Unary::Acosh,
        exact: |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        range: 0.0..=INF,
        bounds: &[(-INF, 3.0)],
    },
    Claim { op: Unary::Atanh, exact: libm::atanh, range: -INF..=INF, bounds: &[(-INF, 3.0)] },
    Claim { op: Unary::Exp, exact: f64::exp, range: 0.0..=INF, bounds: &[(-INF, 1.5)] },
    Claim { op: Unary::Log, exact: f64::ln, range: -INF..=INF, bounds: &[(-INF, 1.5)] },
    Claim { op: Unary::Tanh, exact: f64::tanh, range: -1.0..=1.0, bounds: &[(-INF, 3.0)] },
    Claim { op: Unary::Erf, exact: libm::erf, range: -1.0..=1.0, bounds: &[(-INF, 2.0)] },
    Claim {
        op: Unary::Sigmoid,
        exact: |x| 1.0 / (1.0 + (-x).exp()),
        range: 0.0..=1.0,
        bounds: &[(-16.0, 3.0), (-87.3, 7.0), (-INF, 8_388_608.0)],
    },
    Claim {
        op: Unary::Softplus,
        exact: |x| if x > 40.0 { x } else { x.exp().ln_1p() },
        range: 0.0..=INF,
        bounds: &[(-INF, 3.0)],
    },
    Claim {
        op: Unary::Elu { alpha: 1.0 },
        exact: |x| if x < 0.0 { x.exp_m1() } else { x },
        range: -1.0..=INF,
        bounds: &[(0.0, 0.0), (-INF, 2.0)],
    },
];

impl Claim {
    /// Checks the range, and raises each bound's worst error and input so far.
    fn measure(&self, inputs: &[f32], outputs: &[f32], worst: &mut [(f64, f32)]) {
        for (&x, &y) in inputs.iter().zip(outputs) {
            assert!(y.is_nan() || self.range.contains(&y), "{:?}({x:e}) = {y:e}", self.op);
            let error = ulps(y, (self.exact)(x.into()));
            let piece = self.bounds.iter().position(|&(least, _)| x >= least).unwrap_or(0);
            if error > worst[piece].0 {
                worst[piece] = (error, x);
            }
        }
    }

    fn holds(&self, worst: &[(f64, f32)]) -> bool {
        println!("{:?}: worst (ULP, input) {worst:?}", self.op);
        self.bounds.iter().zip(worst).all(|((_, bound), (error, _))| error <= bound)
    }
}

fn sample() -> Vec<f32> {
    let spread = (0..=u32::MAX).step_by(65_521).map(f32::from_bits).collect();
    let dense = [1.0, 5.0, 20.0, 110.0].map(|scale| values(RandomKey::new(0), 30_000, scale));
    // Reducing an angle loses the most near the multiples of π/2.
    let turns = (0..6000).map(|i| (1.003f64.powi(i).round() * std::f64::consts::FRAC_PI_2) as f32);
    let ends = [1f32.next_down(), 1f32.next_up(), -1f32.next_down(), 88.72, 88.73, 89.41, 89.42];
    [edges(), spread, dense.concat(), turns.chain(ends).collect()].concat()
}

#[test]
fn bounds_hold_on_a_sample() {
    let inputs = sample();
    let broken = CLAIMS.iter().filter(|claim| {
        let mut worst = vec![(0.0, 0.0); claim.bounds.len()];
        claim.measure(&inputs, &apply(claim.op, &inputs), &mut worst);
        !claim.holds(&worst)
    });
    assert_eq!(broken.map(|claim| claim.op).collect::<Vec<_>>(), []);
}

#[test]
#[ignore = "takes minutes: run it with --release after changing a function"]
fn bounds_hold_on_every_input() {
    let broken = CLAIMS.iter().filter(|claim| {
        let mut worst = vec![(0.0, 0.0); claim.bounds.len()];
        for first in (0..=u32::MAX).step_by(2048) {
            let inputs: [f32; 2048] = std::array::from_fn(|i| f32::from_bits(first + i as u32));
            let mut outputs = inputs;
            claim.op.apply_in_place(Isa::best(), &mut outputs);
            claim.measure(&inputs, &outputs, &mut worst);
        }
        !claim.holds(&worst)
    });
    assert_eq!(broken.map(|claim| claim.op).collect::<Vec<_>>(), []);
}

#[test]
fn odd_functions_are_odd() {
    let negated = |values: Vec<f32>| values.into_iter().map(|x| -x).collect::<Vec<_>>();
    use Unary::*;
    for op in [Tanh, Erf, Sin, Tan, Asin, Atan, Sinh, Asinh, Atanh] {
        assert_same(&apply(op, &negated(sample())), &negated(apply(op, &sample())), op);
    }
}

#[test]
fn limits_and_zeros_are_exact() {
    let inputs = [-INF, -200.0, -0.0, 0.0, 200.0, INF];
    for (op, expected) in [
        (Unary::Exp, [0.0, 0.0, 1.0, 1.0, INF, INF]),
        (Unary::Tanh, [-1.0, -1.0, -0.0, 0.0, 1.0, 1.0]),
        (Unary::Erf, [-1.0, -1.0, -0.0, 0.0, 1.0, 1.0]),
        (Unary::Sigmoid, [0.0, 0.0, 0.5, 0.5, 1.0, 1.0]),
        (Unary::Elu { alpha: 1.0 }, [-1.0, -1.0, -0.0, 0.0, 200.0, INF]),
    ] {
        assert_same(&apply(op, &inputs), &expected, op);
    }
    assert_same(&apply(Unary::Log, &[-0.0, 0.0, 1.0, INF]), &[-INF, -INF, 0.0, INF], "log");
    use Unary::*;
    for op in [Sin, Tan, Asin, Atan, Sinh, Asinh, Atanh, Expm1, Log1p] {
        let tiny = [-0.0, 0.0, f32::from_bits(1), -1e-40, 1e-30];
        assert_same(&apply(op, &tiny), &tiny, op);
    }
    for (op, x, y) in
        [(Cos, 0.0, 1.0), (Cosh, 0.0, 1.0), (Acos, 1.0, 0.0), (Acos, -1.0, PI), (Acosh, 1.0, 0.0)]
    {
        assert_same(&apply(op, &[x]), &[y], op);
    }
    assert_same(&apply(Unary::Softplus, &[-INF, 200.0, INF]), &[0.0, 200.0, INF], "softplus");
}

#[test]
fn gelu_keeps_its_bound() {
    let inputs = sample();
    for (&x, y) in inputs.iter().zip(apply(Unary::Gelu, &inputs)).filter(|(x, _)| x.is_finite()) {
        let exact = 0.5 * f64::from(x) * libm::erfc(-f64::from(x) / 2f64.sqrt());
        assert!(
            (f64::from(y) - exact).abs() <= 1.5e-7 * f64::from(x.clamp(1.0, INF)),
            "{y:e} at {x:e}"
        );
    }
    assert_same(&apply(Unary::Gelu, &[0.0, INF, f32::NAN]), &[0.0, INF, f32::NAN], "gelu");
}

#[test]
fn gelu_by_tanh_keeps_its_bound() {
    let inputs = Vec::from_iter(sample().into_iter().filter(|x| x.is_finite()));
    for (&x, y) in inputs.iter().zip(apply(Unary::GeluByTanh, &inputs)) {
        let x = f64::from(x);
        let gate = ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044_715 * x.powi(3))).tanh();
        assert!(
            (f64::from(y) - 0.5 * x * (1.0 + gate)).abs() <= 2e-7 * x.max(1.0),
            "{y:e} at {x:e}"
        );
    }
}
