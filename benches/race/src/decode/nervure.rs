//! Nervure's speakers, which choose the likeliest token.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nervure::Options;
use nervure::ecs::bevy_ecs::world::World;
use nervure::ecs::{Budget, Decoder, Speaker, run_models};
use nervure::graph::{Builder, Graph, Sampling};

use super::{ANSWER, CROWD, PROMPT, Rates, SHORT_ANSWER, SHORT_PROMPT, prompt};

pub const LIMIT: usize = PROMPT + ANSWER + 1;

const FRAME: Duration = Duration::from_millis(4);

pub struct Nervure {
    folder: PathBuf,
    decoder: Decoder,
}

/// The export, with the chosen token as an output in place of the logits.
fn edited(folder: &Path) -> Result<Graph> {
    let mut g = Builder::edit(Options::new().read(folder.join("model.onnx"))?);
    let token = g.sample(g.tensor("logits")?, Sampling::GREEDY)?;
    g.output("token", token)?;
    g.remove_output("logits")?;
    Ok(g.finish())
}

/// Serves a speaker until it has said `count` tokens, and returns the seconds that it took.
fn say(speaker: &mut Speaker, count: usize) -> Result<f64> {
    let start = Instant::now();
    speaker.speak(count);
    while speaker.is_busy() {
        Speaker::advance_all(std::slice::from_mut(speaker), &Budget::UNLIMITED);
    }
    speaker.error().map_or(Ok(start.elapsed().as_secs_f64()), |error| Err(error.clone().into()))
}

impl Nervure {
    pub fn load(folder: &Path) -> Result<Self> {
        let decoder = Decoder::new(&Options::new().compile(edited(folder)?)?, LIMIT)?;
        Ok(Self { folder: folder.into(), decoder })
    }

    /// The graph that it runs, for a peer to run too.
    pub fn graph(&self) -> Result<Graph> {
        edited(&self.folder)
    }

    /// Reads a prompt and answers it. It also gives what it said.
    pub fn one(&self) -> Result<(Rates, Vec<i64>)> {
        let mut speaker = Speaker::new(&self.decoder, 0)?;
        speaker.listen(&prompt(0, PROMPT))?;
        let rates = Rates {
            prompt: PROMPT as f64 / say(&mut speaker, 1)?,
            answer: ANSWER as f64 / say(&mut speaker, ANSWER)?,
        };
        Ok((rates, speaker.tokens()[PROMPT..].to_vec()))
    }

    /// The tokens a second that a crowd says in frames of 4 ms, whose lengths it adds to `frames`.
    pub fn crowd(&self, frames: &mut Vec<f64>) -> Result<f64> {
        let (decoder, mut world) =
            (Decoder::new(self.decoder.model(), SHORT_PROMPT + SHORT_ANSWER + 1)?, World::new());
        world.insert_resource(Budget::time(FRAME));
        for id in 0..CROWD as u64 {
            let mut speaker = Speaker::new(&decoder, id)?;
            speaker.listen(&prompt(id, SHORT_PROMPT))?;
            world.spawn(speaker);
        }
        let (mut speakers, mut seconds) = (world.query::<&mut Speaker>(), 0.0);
        for count in [1, SHORT_ANSWER] {
            speakers.iter_mut(&mut world).for_each(|mut speaker| speaker.speak(count));
            let first = frames.len();
            while speakers.iter(&world).any(Speaker::is_busy) {
                let start = Instant::now();
                run_models(&mut world);
                frames.push(start.elapsed().as_secs_f64());
            }
            seconds = frames[first..].iter().sum();
        }
        ensure!(
            speakers.iter(&world).all(|speaker| speaker.tokens().len() == decoder.limit()),
            "a speaker failed"
        );
        Ok((CROWD * SHORT_ANSWER) as f64 / seconds)
    }

    /// Has one speaker answer, and describes the most memory that the process has held so far.
    pub fn peak_memory(&self) -> Result<String> {
        self.one()?;
        let status = std::fs::read_to_string("/proc/self/status")?;
        let peak =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
        let peak = peak.context("the system doesn't report peak memory")?.parse::<f64>()? / 1024.0;
        let mebibytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
        let files = ["model.onnx", "model.onnx.data"].map(|name| self.folder.join(name).metadata());
        let file = mebibytes(files.iter().flatten().map(|file| file.len()).sum());
        let caches = self.decoder.model().graph().main().outputs().iter().filter_map(|output| {
            let ty = self
                .decoder
                .model()
                .graph()
                .get::<nervure::graph::TensorType>(output.tensor)
                .filter(|ty| ty.rank() == 4)?;
            Some(
                ty.dims.iter().filter_map(|dim| dim.known()).product::<usize>()
                    * ty.dtype.size()
                    * LIMIT,
            )
        });
        let caches = mebibytes(caches.sum::<usize>() as u64);
        let ratio = (peak - caches) / file;
        Ok(format!(
            "With int4 the process peaks at {peak:.0} MiB. Beside {caches:.0} MiB of cache, that is {ratio:.2}× the file's {file:.0} MiB."
        ))
    }
}
