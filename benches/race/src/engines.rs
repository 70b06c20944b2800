//! The engines, each in its best set-up behind the same two traits.

mod crowd;
mod hashbrown;
mod litert;
mod nervure;
pub mod onnx_runtime;
mod openvino;
mod rten;
mod tract;

use std::fmt;
use std::time::Duration;

use ::nervure::{InstructionSet, Options};
use anyhow::{Context, Result, bail};
use nervure_tensor::Tensor;

use crate::workload::Workload;

/// An engine whose library is loaded.
pub trait Engine {
    fn version(&self) -> String;

    /// Opens the workload's model and binds its inputs.
    fn load<'a>(&self, workload: &'a Workload) -> Result<Box<dyn Runner + 'a>>;

    /// Opens the workload's model with its sizes left open, for some sets of inputs in the workload's order.
    fn open_sized<'a>(&self, _: &'a Workload, _inputs: Vec<Vec<Tensor>>) -> Result<RunSet<'a>> {
        bail!("the race can't change this engine's inputs")
    }
}

/// Runs the set of inputs with the given index.
pub type RunSet<'a> = Box<dyn FnMut(usize) -> Result<()> + 'a>;

/// A model that is ready to run on a workload's inputs.
pub trait Runner {
    /// Runs once and copies the outputs, in the order of [`Workload::expected`].
    fn outputs(&mut self) -> Result<Vec<Tensor>>;

    /// Times `calls` runs in a row, each of which computes every output.
    fn time(&mut self, calls: u32) -> Result<Duration>;
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub enum Name {
    #[value(skip)]
    Nervure,
    #[value(alias = "ort")]
    OnnxRuntime,
    OpenVino,
    LiteRt,
    Rten,
    Tract,
    Hashbrown,
    /// Nervure, held to AVX2.
    Avx2,
    /// Nervure, with `f16` weights.
    Half,
    /// Nervure, with int8 weights.
    Int8,
    /// The same, held to AVX2.
    Int8Avx2,
}

impl Name {
    /// Whether it is Nervure with other options. A variant is timed only on request, and isn't a peer.
    pub fn is_variant(self) -> bool {
        matches!(self, Self::Avx2 | Self::Half | Self::Int8 | Self::Int8Avx2)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nervure => "Nervure",
            Self::OnnxRuntime => "ONNX Runtime",
            Self::OpenVino => "OpenVINO",
            Self::LiteRt => "LiteRT",
            Self::Rten => "rten",
            Self::Tract => "tract",
            Self::Hashbrown => "hashbrown",
            Self::Avx2 => "On AVX2",
            Self::Half => "With `f16`",
            Self::Int8 => "With int8",
            Self::Int8Avx2 => "With int8 on AVX2",
        })
    }
}

/// An engine in a race.
pub struct Entrant {
    pub name: Name,
    pub engine: Box<dyn Engine>,
}

impl Entrant {
    pub fn start(name: Name) -> Result<Self> {
        let advice = || format!("can't load {name}'s library, which `benches/race/run` installs");
        let engine: Box<dyn Engine> = match name {
            Name::Nervure => Box::new(nervure::Nervure(Options::new())),
            Name::Avx2 => Box::new(nervure::Nervure(Options::new().simd(InstructionSet::Avx2))),
            Name::Half => Box::new(nervure::Nervure(Options::new().half_weights(true))),
            Name::Int8 => Box::new(nervure::Nervure(Options::new().int8_weights(true))),
            Name::Int8Avx2 => Box::new(nervure::Nervure(
                Options::new().int8_weights(true).simd(InstructionSet::Avx2),
            )),
            Name::OnnxRuntime => Box::new(onnx_runtime::OnnxRuntime::start().with_context(advice)?),
            Name::OpenVino => Box::new(openvino::OpenVino::start().with_context(advice)?),
            Name::LiteRt => Box::new(litert::LiteRt::start().with_context(advice)?),
            Name::Rten => Box::new(rten::Rten),
            Name::Tract => Box::new(tract::Tract),
            Name::Hashbrown => Box::new(hashbrown::Hashbrown),
        };
        Ok(Self { name, engine })
    }
}

/// The newest version of a crate that this program was built with.
fn locked_version(package: &str) -> String {
    let entry = include_str!("../Cargo.lock").rsplit_once(&format!("name = \"{package}\"\n"));
    entry.and_then(|(_, rest)| rest.split('"').nth(1)).unwrap_or("of unknown version").to_owned()
}

/// A shape as the C interfaces take it.
fn signed_shape(tensor: &Tensor) -> Vec<i64> {
    tensor.shape().iter().map(|&dim| dim as i64).collect()
}

fn unsigned_shape(dims: &[i64]) -> Result<Vec<usize>> {
    Ok(dims.iter().map(|&dim| dim.try_into()).collect::<Result<_, _>>()?)
}
