//! Spectra, and the windows and filter banks that go with them. All compute in `f64`.

mod dft;
mod frames;
mod mel;
mod stft;
mod window;

use nervure_graph::Arity;

use self::dft::Dft;
use self::mel::MelWeightMatrix;
use self::stft::Stft;
use self::window::Window;
use crate::catalogue::{ONE, TWO, catalogue};

catalogue! {
    "BlackmanWindow": ONE, Window::blackman;
    "DFT": ONE.optional(2), Dft::new;
    "HammingWindow": ONE, Window::hamming;
    "HannWindow": ONE, Window::hann;
    "MelWeightMatrix": Arity::inputs(5), MelWeightMatrix::new;
    "STFT": TWO.optional(2), Stft::new;
}
