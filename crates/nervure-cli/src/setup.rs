//! The arguments that say how to run a model.

use nervure::{InstructionSet, Model, Options, Session};

use crate::feed::Feed;
use crate::source::Source;

#[derive(clap::Args)]
pub struct Setup {
    #[command(flatten)]
    pub model: Source,
    #[command(flatten)]
    pub feed: Feed,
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
    /// The seed of random operators, and of inputs that are made up
    #[arg(long, value_name = "S", default_value_t = 0)]
    pub seed: u64,
}

impl Setup {
    pub fn options(&self) -> Options {
        let options = self.model.options().threads(self.threads.into());
        let options = options.half_weights(self.half_weights).int8_weights(self.int8_weights);
        self.simd.into_iter().fold(options, Options::simd)
    }

    pub fn session(&self, model: &Model) -> Session {
        let mut session = model.session();
        session.set_seed(self.seed);
        session
    }
}
