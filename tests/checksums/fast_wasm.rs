//! The `fast-wasm` feature against scalar code, which keeps the same bits in that build.

mod layers;

use nervure::{InstructionSet, Options};
use nervure_tests::{numbers, run};

/// Of each element, or of 1 if that is larger.
const TOLERANCE: f64 = 1e-4;

#[test]
#[cfg_attr(not(target_feature = "simd128"), ignore = "the feature acts only on WebAssembly")]
fn results_differ_only_by_rounding() {
    let mut worst = 0.0;
    for layer in layers::all() {
        let (graph, input) = layer.build();
        let [fast, exact] = [Options::new(), Options::new().simd(InstructionSet::Scalar)]
            .map(|options| run(&options.compile(graph.clone()).unwrap(), &input));
        let (fast, exact) = (&fast["y"], &exact["y"]);
        assert_eq!(fast.shape(), exact.shape(), "{}", layer.name);
        for (a, b) in numbers(fast.view()).into_iter().zip(numbers(exact.view())) {
            if a != b && !(a.is_nan() && b.is_nan()) {
                let error = (a - b).abs() / b.abs().max(1.0);
                assert!(error <= TOLERANCE, "{} gives {a}, not {b}", layer.name);
                worst = error.max(worst);
            }
        }
    }
    assert!(worst > 0.0, "nothing differs, so the feature is off");
    println!("the largest error is {worst:.1e}");
}
