//! llama.cpp, through its own benchmarks.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{ANSWER, CROWD, PROMPT, Rates, SHORT_ANSWER, SHORT_PROMPT};

pub struct LlamaCpp {
    programs: PathBuf,
    model: PathBuf,
}

impl LlamaCpp {
    pub fn new(programs: Option<&Path>, model: &Path) -> Result<Self> {
        let model =
            model.canonicalize().with_context(|| format!("can't find `{}`", model.display()))?;
        Ok(Self { programs: programs.unwrap_or(Path::new("")).into(), model })
    }

    /// Runs a program on one thread, and reads a number from the line of JSON that it prints.
    fn measure(&self, program: &str, arguments: &str, field: &str) -> Result<f64> {
        let mut command = Command::new(self.programs.join(program));
        let output = command
            .arg("-m")
            .arg(&self.model)
            .args(["-t", "1"])
            .args(arguments.split(' '))
            .output();
        let output = output.with_context(|| {
            format!("can't start `{program}`: install llama.cpp, or give `--llama-cpp`")
        })?;
        ensure!(
            output.status.success(),
            "`{program}` failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        let printed = String::from_utf8_lossy(&output.stdout);
        let found = printed
            .lines()
            .find_map(|line| serde_json::from_str::<Value>(line).ok()?[field].as_f64());
        found.with_context(|| format!("`{program}` printed no `{field}`"))
    }

    pub fn one(&self) -> Result<Rates> {
        let rate = |sizes: String| {
            self.measure("llama-bench", &format!("{sizes} -r 1 -o jsonl"), "avg_ts")
        };
        Ok(Rates {
            prompt: rate(format!("-p {PROMPT} -n 0"))?,
            answer: rate(format!("-p 0 -n {ANSWER} -d {PROMPT}"))?,
        })
    }

    /// The tokens a second of many sequences together.
    pub fn crowd(&self) -> Result<f64> {
        let sizes = format!("-npp {SHORT_PROMPT} -ntg {SHORT_ANSWER} -npl {CROWD}");
        self.measure(
            "llama-batched-bench",
            &format!("-tb 1 -c 4096 {sizes} --output-format jsonl"),
            "speed_tg",
        )
    }
}
