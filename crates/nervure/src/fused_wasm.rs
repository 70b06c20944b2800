//! Refuses a build with the feature `fused-wasm` that `hosts/web/replace-relaxed.js` hasn't finished.

use std::arch::wasm32::*;
use std::hint::black_box;

use nervure_tensor::{Result, ensure};

/// The compiler takes the relaxed minimum to pass over a NaN, as only its replacement does.
pub fn check_module() -> Result<()> {
    let [a, b] = black_box([f32x4(f32::NAN, 1.0, 1.0, 1.0), f32x4(1.0, f32::NAN, 1.0, 1.0)]);
    ensure!(
        i32x4_all_true(f32x4_eq(f32x4_relaxed_min(a, b), f32x4_splat(1.0))),
        Unsupported,
        "this module has the feature `fused-wasm`, so finish it with `hosts/web/replace-relaxed.js`"
    );
    Ok(())
}
