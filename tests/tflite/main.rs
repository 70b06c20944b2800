//! TFLite files. `tests/peers/check_tflite_operators.py` checks each operator's results against
//! LiteRT's.

mod as_found;
mod damaged;
mod detection;
mod operators;
mod plans;
mod ranks;
mod state;

use nervure::{Inputs, Model, Session};
use nervure_tests::tflite::File;

#[track_caller]
fn load(file: &File) -> Model {
    Model::load_bytes(file.bytes()).unwrap()
}

/// The elements of a run's first output.
#[track_caller]
fn floats(session: &mut Session, inputs: impl Inputs) -> Vec<f32> {
    session.run(inputs).unwrap()[0].as_slice().unwrap().to_vec()
}
