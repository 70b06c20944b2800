//! The arguments that say how to run a model.

use std::path::Path;

use nervure::{InstructionSet, Model, Options, Result, Session};

use crate::Probe;
use crate::command::feed::Feed;
use crate::command::progress::during;
use crate::command::source::Source;

#[derive(clap::Args)]
pub struct Setup {
    #[command(flatten)]
    pub model: Source,
    #[command(flatten)]
    pub feed: Feed,
    #[command(flatten)]
    pub tuning: Tuning,
    /// The seed of random operators, and of inputs that are made up
    #[arg(long, value_name = "S", default_value_t = 0)]
    pub seed: u64,
}

/// The choices that are made when a model is compiled.
#[derive(clap::Args, Clone, PartialEq)]
pub struct Tuning {
    /// How many threads a run may use
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: u16,
    /// Use avx512, avx2, neon or scalar, instead of the fastest that this CPU has
    #[arg(long, value_name = "SET")]
    simd: Option<InstructionSet>,
    /// Round the weights of dense and recurrent layers to f16, which is faster and less exact
    #[arg(long)]
    half_weights: bool,
    /// Compute large dense layers in 8-bit integers, which is faster still, and less exact
    #[arg(long)]
    int8_weights: bool,
    /// Skip the passes that only make a model faster
    #[arg(long)]
    no_optimize: bool,
}

impl Setup {
    pub fn options(&self) -> Options {
        self.tuning.applied_to(self.model.options())
    }

    pub fn session(&self, model: &Model) -> Session {
        let mut session = model.session();
        session.set_seed(self.seed);
        session
    }

    /// The files that the model and its inputs are read from.
    pub fn files<'a>(&'a self, model: &'a Model) -> impl Iterator<Item = &'a Path> {
        let model_files = model.graph().data_files().iter().chain([&self.model.path]);
        self.feed.files(model).chain(model_files.map(|path| &**path))
    }

    /// Loads a model so that its inner tensors can be read.
    pub fn probe(&self, source: &Source, tuning: &Tuning) -> Result<Probe> {
        let (graph, options) = (source.read()?, tuning.applied_to(source.options()));
        let probe = during("loading", || Probe::new(graph, options));
        let in_file = format_args!("can't load `{}`", source.path.display());
        Ok(probe.map_err(|error| error.context(in_file))?.seed(self.seed))
    }
}

impl Tuning {
    fn applied_to(&self, options: Options) -> Options {
        let options = options.threads(self.threads.into()).optimize(!self.no_optimize);
        let options = options.half_weights(self.half_weights).int8_weights(self.int8_weights);
        self.simd.into_iter().fold(options, Options::simd)
    }
}
