//! The operators that users can query, and those that they define by a formula.

use nervure::graph::bevy_ecs::component::Component;
use nervure::graph::operators::{
    Activation, Attention, AutoPad, Binary, Conv, Direction, Elementwise, Formula, Gemm,
    GlobalPool, Gru, Pool, PoolKind, Unary,
};
use nervure::graph::{Arity, Attributes, Builder, OperatorType, Target, standard_registry};
use nervure::{DType, Dim, Options, Result, Tensor};
use nervure_tests::numbers;

/// The component of a node whose `f32` inputs have these shapes.
fn component<T: Component + Clone>(key: &str, attributes: Attributes, shapes: &[&[usize]]) -> T {
    let mut g = Builder::new("node");
    let mut input = |(number, shape): (usize, &&[usize])| {
        g.input(&format!("x{number}"), DType::F32, shape.iter().map(|&size| Dim::Known(size)))
            .unwrap()
    };
    let inputs = Vec::from_iter(shapes.iter().enumerate().map(&mut input));
    g.op(key, attributes, inputs).unwrap();
    let graph = g.finish();
    let (_, component) = graph.each::<T>().next().unwrap();
    component.clone()
}

#[test]
fn accessors_give_the_attributes() {
    let (none, image): (_, &[usize]) = (Attributes::new, &[1, 4, 9, 9]);
    let given =
        none().with("strides", vec![2i64, 1]).with("pads", vec![1i64, 0, 2, 3]).with("group", 2i64);
    let conv: Conv = component("ConvTranspose", given, &[image, &[4, 3, 3, 3]]);
    assert_eq!((conv.strides(), conv.pads(), conv.groups()), (&[2, 1][..], &[1, 0, 2, 3][..], 2));
    assert!(conv.is_transposed() && conv.kernel_shape().is_none() && conv.dilations().is_empty());

    let given = none().with("kernel_shape", vec![2i64, 3]).with("auto_pad", "SAME_LOWER");
    let pool: Pool = component("LpPool", given, &[image]);
    assert_eq!((pool.kind(), pool.kernel_shape()), (PoolKind::Lp(2), &[2, 3][..]));
    assert_eq!(pool.auto_pad(), Some(AutoPad::SameLower));
    assert_eq!(component::<GlobalPool>("GlobalMaxPool", none(), &[image]).kind(), PoolKind::Max);

    let gemm: Gemm =
        component("Gemm", none().with("transB", 1i64).with("beta", 0.5f32), &[&[2, 3], &[4, 3]]);
    assert_eq!((gemm.alpha(), gemm.beta()), (1.0, 0.5));
    assert!(gemm.transposes_b() && !gemm.transposes_a());

    let given = none().with("hidden_size", 2i64).with("direction", "reverse");
    let gru: Gru = component("GRU", given, &[&[5, 1, 3], &[1, 6, 3], &[1, 6, 2]]);
    assert_eq!((gru.hidden_size(), gru.direction()), (Some(2), Direction::Reverse));

    let given = none().with("q_num_heads", 4i64).with("kv_num_heads", 2i64).with("is_causal", 1i64);
    let attention: Attention = component("Attention", given, &[&[1, 3, 8], &[1, 3, 4], &[1, 3, 4]]);
    assert_eq!((attention.num_heads(), attention.kv_num_heads()), (Some(4), Some(2)));
    assert!(attention.is_causal() && attention.scale().is_none());

    let gate: Activation = component("HardSigmoid", none().with("alpha", 0.25f32), &[image]);
    assert_eq!(gate.name(), "HardSigmoid");
    assert_eq!(gate.parameters(), [("alpha", 0.25), ("beta", 0.5)]);
}

/// Runs `Neg(formula(a, b))` in `dtype`, where `a` is `[1, 2, 3]` and `b` is the column `[10, 20]`.
/// The negation gives fusion something to join the formula to.
fn negated(formula: &Formula, dtype: DType) -> Result<Vec<f64>> {
    let (mut registry, formula) = (standard_registry(), formula.clone());
    let build = move |_: &mut Attributes| Ok(Elementwise(formula.clone()));
    registry.insert("test.Formula", OperatorType::new(Arity::inputs(2), build))?;
    let target = Target::new(|| registry);

    let mut g = Builder::new("formula").with_target(target.clone());
    let a = g.input("a", DType::F32, [Dim::Known(3)])?;
    let b = g.input("b", DType::F32, [Dim::named("rows"), Dim::Known(1)])?;
    let to = || Attributes::new().with("to", dtype);
    let (a, b) = (g.op("Cast", to(), [a])?, g.op("Cast", to(), [b])?);
    let y = g.op("test.Formula", Attributes::new(), [a, b])?;
    let y = g.op("Neg", Attributes::new(), [y])?;
    g.output("y", y)?;

    let mut session = Options::new().target(target).compile(g.finish())?.session();
    let a = Tensor::from_slice(&[3], &[1f32, 2.0, 3.0])?;
    let b = Tensor::from_slice(&[2, 1], &[10f32, 20.0])?;
    let outputs = session.run([("a", a), ("b", b)])?;
    assert_eq!((outputs["y"].dtype(), outputs["y"].shape()), (dtype, &[2, 3][..]));
    Ok(numbers(outputs["y"].view()))
}

#[test]
fn any_formula_runs_in_any_float_type() {
    let x = Formula::input;
    let long = (0..1000).fold(x(0), |sum, _| sum + 1.0) + x(1);
    let cases = [
        (x(0) * 2.0 + x(1), [12, 14, 16, 22, 24, 26]),
        (x(0).zip(Binary::Max, 2.0), [2, 2, 3, 2, 2, 3]),
        (x(1), [10, 10, 10, 20, 20, 20]),
        (Formula::from(7.0), [7; 6]),
        (Formula::from(9.0).map(Unary::Sqrt), [3; 6]),
        (long, [1011, 1012, 1013, 1021, 1022, 1023]),
    ];
    for (number, (formula, expected)) in cases.iter().enumerate() {
        for dtype in [DType::F32, DType::F16, DType::F64] {
            let expected = expected.map(|value| -f64::from(value));
            assert_eq!(negated(formula, dtype).unwrap(), expected, "case {number} in {dtype}");
        }
    }
}

#[test]
fn a_formula_is_refused_for_integers_or_a_missing_input() {
    let refusal = |formula, dtype| negated(&formula, dtype).unwrap_err().to_string();
    assert!(refusal(Formula::input(2), DType::F32).contains("reads input 2, which is missing"));
    assert!(refusal(Formula::input(0), DType::I32).contains("isn't supported for i32"));
}
