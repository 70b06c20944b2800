//! ONNX Runtime, on the same edited model. Where the export allows, each cache has one buffer that is bound
//! as both an input and an output, as onnxruntime-genai binds it.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use nervure::graph::{Saver, TensorType};
use ort::memory::MemoryInfo;
use ort::session::Session;
use ort::session::builder::GraphOptimizationLevel;
use ort::value::{DynValue, Tensor};

use super::nervure::{LIMIT, Nervure};
use super::{ANSWER, PROMPT, Rates, prompt};
use crate::engines::onnx_runtime::OnnxRuntime;

pub struct Peer {
    session: Session,
    /// What follows `present.` in the name of each cache.
    caches: Vec<String>,
    /// The heads of a cache, and their width.
    heads: [usize; 2],
    shares_buffers: bool,
}

impl Peer {
    pub fn load(
        runtime: &OnnxRuntime,
        ours: &Nervure,
        scratch: &Path,
        shares_buffers: bool,
    ) -> Result<Self> {
        let (graph, path) = (ours.graph()?, scratch.join("model.onnx"));
        Saver::new().save(&graph, &path)?;
        let open = || -> ort::Result<Session> {
            Session::builder(&runtime.environment)?
                .with_optimization_level(GraphOptimizationLevel::All)?
                .with_intra_threads(1)?
                .commit_from_file(&path)
        };
        let session = open()?;
        let names =
            session.outputs().iter().filter_map(|output| output.name().strip_prefix("present."));
        let cache = graph
            .get::<TensorType>(graph.main().outputs()[0].tensor)
            .context("a cache has no type")?;
        let [heads, width] =
            [1, 3].map(|axis| cache.dims[axis].known().context("a head's size is open"));
        Ok(Self {
            caches: names.map(str::to_owned).collect(),
            session,
            heads: [heads?, width?],
            shares_buffers,
        })
    }

    /// Reads a prompt and answers it. It also gives what it said.
    pub fn one(&mut self) -> Result<(Rates, Vec<i64>)> {
        let Self { session, caches, heads: [heads, width], shares_buffers } = self;
        let (mut binding, memory) = (session.create_binding()?, MemoryInfo::default());
        let has_positions = session.inputs().iter().any(|input| input.name() == "position_ids");
        for name in &*caches {
            let len = if *shares_buffers { LIMIT } else { 0 };
            let cache = Tensor::<f32>::new(session.allocator(), [1, *heads, len, *width])?;
            binding.bind_input(format!("past_key_values.{name}"), &cache)?;
            if *shares_buffers {
                binding.bind_output(format!("present.{name}"), cache)?;
            }
        }
        let (mut tokens, mut cached, mut times) = (prompt(0, PROMPT), 0, vec![Instant::now()]);
        for _ in 0..=ANSWER {
            let row = |values: Vec<i64>| Tensor::from_array(([1, values.len()], values));
            binding.bind_input("input_ids", &row(tokens[cached..].to_vec())?)?;
            binding.bind_input("attention_mask", &row(vec![1; tokens.len()])?)?;
            if has_positions {
                binding.bind_input(
                    "position_ids",
                    &row((cached as i64..tokens.len() as i64).collect())?,
                )?;
            }
            binding.bind_output_to_device("token", &memory)?;
            for name in caches.iter().filter(|_| !*shares_buffers) {
                binding.bind_output_to_device(format!("present.{name}"), &memory)?;
            }
            let mut outputs = session.run_binding(&binding)?;
            cached = tokens.len();
            tokens.push(outputs["token"].try_extract_tensor::<i64>()?.1[0]);
            let fed = caches.iter().filter(|_| !*shares_buffers);
            let fed = fed.map(|name| {
                Ok((name, outputs.remove(format!("present.{name}")).context("a cache is missing")?))
            });
            let fed = fed.collect::<Result<Vec<(_, DynValue)>>>()?;
            drop(outputs);
            for (name, cache) in fed {
                binding.bind_input(format!("past_key_values.{name}"), &cache)?;
            }
            times.push(Instant::now());
        }
        let rate = |count: usize, from: usize, to: usize| {
            count as f64 / (times[to] - times[from]).as_secs_f64()
        };
        Ok((
            Rates { prompt: rate(PROMPT, 0, 1), answer: rate(ANSWER, 1, ANSWER + 1) },
            tokens.split_off(PROMPT),
        ))
    }
}
