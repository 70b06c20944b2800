//! A folder in which to run the command.

use std::ffi::OsStr;
use std::process::Command;

use nervure::graph::{Graph, Saver};
use nervure::{DType, Tensor, npz};
use nervure_tests::onnx::{file, graph, input, node};
use nervure_tests::{CARTPOLE, tensor};
use serde_json::Value;
use tempfile::TempDir;

/// What the command wrote to standard output and to standard error.
#[derive(PartialEq)]
pub struct Printed {
    pub printed: String,
    pub noted: String,
}

/// A folder to run in, which has the cart-pole policy as `m.onnx`.
pub struct Desk(pub TempDir);

impl Desk {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::copy(CARTPOLE, folder.path().join("m.onnx")).unwrap();
        Self(folder)
    }

    pub fn write(&self, name: &str, bytes: Vec<u8>) {
        std::fs::write(self.0.path().join(name), bytes).unwrap();
    }

    pub fn save(&self, name: &str, graph: &Graph) {
        Saver::new().save(graph, self.0.path().join(name)).unwrap();
    }

    pub fn arrays(&self, name: &str, arrays: &[(&str, &Tensor)]) {
        let views = arrays.iter().map(|(key, value)| (*key, value.view()));
        npz::write(self.0.path().join(name), views).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<(String, Tensor)> {
        npz::read(self.0.path().join(name)).unwrap()
    }

    /// Runs the command, checks its status, and returns its standard output and standard error.
    #[track_caller]
    pub fn exits(
        &self,
        status: i32,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Printed {
        let output = Command::new(env!("CARGO_BIN_EXE_nervure"))
            .current_dir(&self.0)
            .args(arguments)
            .output()
            .unwrap();
        let [printed, noted] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "{noted}");
        Printed { printed, noted }
    }

    #[track_caller]
    pub fn says(&self, status: i32, line: &str, part: &str) {
        let Printed { printed, noted } = self.exits(status, line.split(' '));
        assert!(printed.contains(part) || noted.contains(part), "{printed}{noted}");
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.exits(0, line.split(' ')).printed.parse().unwrap()
    }
}

/// `y = -abs(relu(x))`.
pub fn with_chain() -> Desk {
    let desk = Desk::new();
    let nodes = [node("Relu", "x", "a", []), node("Abs", "a", "b", []), node("Neg", "b", "y", [])];
    desk.write("c.onnx", file(13, graph([input("x", DType::F32, &[2])], [], nodes, "y")));
    desk.arrays("x.npz", &[("x", &tensor(&[2], &[-1f32, 2.0]))]);
    desk
}
