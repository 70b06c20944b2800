//! The arguments that say which model is meant.

use std::path::PathBuf;

use nervure::graph::Graph;
use nervure::{Options, Result};

use crate::command::progress::during;

#[derive(clap::Args)]
pub struct Source {
    /// The model's file: ONNX, TFLite or Circle
    #[arg(value_name = "MODEL")]
    pub path: PathBuf,
    /// Enter a TFLite model by this signature, instead of by its first subgraph
    #[arg(long, value_name = "NAME")]
    pub signature: Option<String>,
}

impl Source {
    pub fn options(&self) -> Options {
        self.signature.iter().fold(Options::new(), Options::entry_point)
    }

    pub fn read(&self) -> Result<Graph> {
        during("reading", || self.options().read(&self.path))
    }
}
