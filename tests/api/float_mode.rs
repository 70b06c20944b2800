//! The host's floating-point mode changes no result, whenever it was set.

#![cfg(target_arch = "x86_64")]
#![allow(unsafe_code)]

use nervure::graph::{Attributes, Builder, Constant, Saver};
use nervure::{DType, Model, Options, Outputs};
use nervure_tests::onnx::{file, graph, input, node, weight};
use nervure_tests::{noise, run, tensor};

/// MXCSR with flush-to-zero and denormals-are-zero, and with rounding down, up and toward zero.
const MODES: [u32; 4] = [0x9fc0, 0x3f80, 0x5f80, 0x7f80];

fn in_mode<T>(mode: u32, work: impl FnOnce() -> T) -> T {
    // SAFETY: no reserved bit is set, and every exception stays masked.
    let set = |mode: u32| unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const mode) };
    set(mode);
    let result = std::hint::black_box(work)();
    set(0x1f80);
    result
}

fn model() -> Vec<u8> {
    let weights = [
        weight("scales", tensor(&[4], &[1f32, 1.0, 0.7, 0.7])),
        weight("least", tensor(&[], &[1e-39f32])),
        weight("w", noise(1, &[1, 1, 3, 3])),
        weight("s", tensor(&[1], &[0.3f32])),
        weight("tiny", tensor(&[10, 2], &[1e-40f32; 20])),
    ];
    let nodes = [
        node("Resize", "x _ scales", "resized", []),
        node("Max", "x least", "positive", []),
        node("Log", "positive", "logs", []),
        node("Conv", "x w", "filtered", []),
        node("BatchNormalization", "filtered s s s s", "normalised", []),
        node("MatMul", "x tiny", "product", []),
    ];
    let x = input("x", DType::F32, &[1, 1, 10, 10]);
    file(17, graph([x], weights, nodes, "resized logs normalised product"))
}

#[test]
fn loading_editing_saving_and_compiling_ignore_the_hosts_mode() {
    let (bytes, x) = (model(), noise(0, &[1, 1, 10, 10]));
    let ways: [&dyn Fn() -> Outputs; 2] =
        [&|| run(&Model::load_bytes(bytes.clone()).unwrap(), &x), &|| {
            let mut g = Builder::edit(Options::new().read_bytes(bytes.clone()).unwrap());
            let thirds = Constant::deferred_fill::<f32>(&[1], |values| {
                values[0] = std::hint::black_box(1f32) / std::hint::black_box(3.0);
                Ok(())
            });
            let third = g.constant(None, thirds.unwrap());
            g.output("third", third).unwrap();
            let inputs = [Some(g.tensor("x").unwrap()), None, Some(g.tensor("scales").unwrap())];
            let again = g.op("Resize", Attributes::new(), inputs).unwrap();
            let (_, shape) = g.known_type(again).unwrap();
            assert_eq!(shape[..], [1, 1, 7, 7]);
            run(&Model::load_bytes(Saver::new().optimize(true).to_bytes(&g).unwrap()).unwrap(), &x)
        }];
    for way in ways {
        let expected = way();
        MODES.iter().for_each(|&mode| assert_eq!(in_mode(mode, way), expected, "{mode:#x}"));
    }
}
