//! Suite `decode`: a small language model, token by token, on one thread.

mod llama_cpp;
mod nervure;
mod onnx_runtime;

use std::path::Path;

use anyhow::{Context, Result, ensure};

use self::llama_cpp::LlamaCpp;
use self::nervure::Nervure;
use self::onnx_runtime::Peer;
use crate::engines::Engine;
use crate::engines::onnx_runtime::OnnxRuntime;
use crate::report::describe_cpu;
use crate::timing::median;

pub const NAME: &str = "decode";

/// The tokens in one speaker's prompt, and in its answer.
const PROMPT: usize = 256;
const ANSWER: usize = 48;

/// The speakers in a crowd, and the tokens in each one's prompt and answer.
const CROWD: usize = 16;
const SHORT_PROMPT: usize = 64;
const SHORT_ANSWER: usize = 32;

const TURNS: usize = 5;

/// One speaker's rates, in tokens a second.
struct Rates {
    prompt: f64,
    answer: f64,
}

/// Tokens that any vocabulary has.
fn prompt(seed: u64, len: usize) -> Vec<i64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.i64(100..10_000)).collect()
}

/// Each engine's rates in one workload: Nervure's, ONNX Runtime's and llama.cpp's.
struct Row {
    name: &'static str,
    rates: [Vec<f64>; 3],
}

impl Row {
    fn new(name: &'static str) -> Self {
        Self { name, rates: Default::default() }
    }

    fn print(self) {
        let rates = self.rates.map(|rates| (!rates.is_empty()).then(|| median(rates)));
        let Some(ours) = rates[0] else { return };
        let [onnx_runtime, llama_cpp] = [rates[1], rates[2]].map(|rate| {
            rate.map_or("–".into(), |rate| format!("{rate:.0} ({:.2}×)", ours / rate))
        });
        println!("| {} | {ours:.0} | {onnx_runtime} | {llama_cpp} |", self.name);
    }
}

/// Races the workloads whose names (`int4`, `crowd` and `f32`) are in `only`, or all of them.
pub fn race(folder: &Path, llama_cpp: Option<&Path>, only: &[String]) -> Result<()> {
    let wants = |name: &str| only.is_empty() || only.iter().any(|wanted| wanted == name);
    let ours = Nervure::load(&folder.join("int4"))?;
    let memory = ours.peak_memory()?;
    let (runtime, scratch) = (OnnxRuntime::start()?, tempfile::tempdir()?);
    let llama_cpp = LlamaCpp::new(llama_cpp, &folder.join("q4.gguf"))?;
    let [mut reading, mut decoding, mut crowd, mut floats] =
        ["int4, reading the prompt", "int4, decoding", "int4, 16 speakers in all", "f32, decoding"]
            .map(Row::new);
    let mut frames = Vec::new();
    if wants("int4") {
        let mut peer = Peer::load(&runtime, &ours, scratch.path(), true)?;
        for _ in 0..TURNS {
            for (engine, rates) in
                [ours.one()?.0, peer.one()?.0, llama_cpp.one()?].into_iter().enumerate()
            {
                reading.rates[engine].push(rates.prompt);
                decoding.rates[engine].push(rates.answer);
            }
        }
    }
    for _ in (0..TURNS).filter(|_| wants("crowd")) {
        crowd.rates[0].push(ours.crowd(&mut frames)?);
        crowd.rates[2].push(llama_cpp.crowd()?);
    }
    if wants("f32") {
        let ours = Nervure::load(&folder.join("f32"))?;
        let mut peer = Peer::load(&runtime, &ours, scratch.path(), false)?;
        for _ in 0..TURNS {
            let [(ours, said), (theirs, expected)] = [ours.one()?, peer.one()?];
            ensure!(said == expected, "Nervure says {said:?}, and ONNX Runtime {expected:?}");
            floats.rates[0].push(ours.answer);
            floats.rates[1].push(theirs.answer);
        }
    }
    println!(
        "### {NAME}\n\n| Tokens a second | Nervure | ONNX Runtime | llama.cpp, Q4_0 |\n|---|--:|--:|--:|"
    );
    [reading, decoding, crowd, floats].into_iter().for_each(Row::print);
    println!(
        "\nMedians of {TURNS} turns on {}, with ONNX Runtime {}. {memory}",
        describe_cpu(),
        runtime.version()
    );
    frames.sort_by(f64::total_cmp);
    if !frames.is_empty() {
        let late = frames.get(frames.len() * 99 / 100).context("there are frames")?;
        println!(
            "The crowd's frames have a budget of 4 ms, and 99 in 100 take at most {:.2} ms.",
            late * 1e3
        );
    }
    Ok(())
}
