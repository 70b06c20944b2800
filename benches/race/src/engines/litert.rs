//! LiteRT, with its default XNNPACK delegate.
//!
//! Its wheel exports no C interface, so it runs in a Python process, which times `invoke` itself.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nervure_tensor::{Tensor, npz};
use tempfile::TempDir;

use super::{Engine, Runner};
use crate::workload::Workload;

const SERVER: &str = include_str!("litert.py");

pub struct LiteRt {
    python: OsString,
    version: String,
}

struct Loaded<'a> {
    server: Child,
    folder: TempDir,
    workload: &'a Workload,
}

impl LiteRt {
    pub fn start() -> Result<Self> {
        let python = std::env::var_os("LITERT_PYTHON").context("LITERT_PYTHON isn't set")?;
        let ask = "import ai_edge_litert; print(ai_edge_litert.__version__, end='')";
        let answer = Command::new(&python).args(["-c", ask]).output()?;
        ensure!(answer.status.success(), "{}", String::from_utf8_lossy(&answer.stderr));
        Ok(Self { python, version: String::from_utf8(answer.stdout)? })
    }
}

impl Engine for LiteRt {
    fn version(&self) -> String {
        self.version.clone()
    }

    fn load<'a>(&self, workload: &'a Workload) -> Result<Box<dyn Runner + 'a>> {
        let folder = tempfile::tempdir()?;
        let inputs = workload.inputs.iter().map(|(name, tensor)| (name.as_str(), tensor.view()));
        npz::write(folder.path().join("inputs.npz"), inputs)?;
        let server = Command::new(&self.python)
            .args(["-c", SERVER, &workload.threads.to_string()])
            .args([&workload.model, folder.path()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        Ok(Box::new(Loaded { server, folder, workload }))
    }
}

impl Loaded<'_> {
    /// Sends a line, and gives the one that comes back.
    fn ask(&mut self, request: impl std::fmt::Display) -> Result<String> {
        let pipes = self.server.stdin.as_mut().zip(self.server.stdout.as_mut());
        let ((requests, answers), mut answer) = (pipes.context("it has no pipes")?, String::new());
        requests.write_all(format!("{request}\n").as_bytes())?;
        ensure!(BufReader::new(answers).read_line(&mut answer)? > 0, "its process has ended");
        Ok(answer)
    }
}

impl Runner for Loaded<'_> {
    fn outputs(&mut self) -> Result<Vec<Tensor>> {
        self.ask("outputs")?;
        let outputs = npz::read(self.folder.path().join("outputs.npz"))?;
        let find = |name: &String| {
            outputs.iter().find_map(|(key, value)| (key == name).then(|| value.clone()))
        };
        self.workload
            .expected
            .iter()
            .map(|it| find(&it.name).context("an output is missing"))
            .collect()
    }

    fn time(&mut self, calls: u32) -> Result<Duration> {
        Ok(Duration::from_nanos(self.ask(calls)?.trim().parse()?))
    }
}

impl Drop for Loaded<'_> {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        _ = self.server.wait();
    }
}
