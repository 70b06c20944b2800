//! `nervure convert` and `nervure extract`.

use std::path::PathBuf;

use nervure::graph::{Graph, Saver, extract};
use nervure::{Options, Result};

use crate::inspect::ports_table;
use crate::selection::{Selection, subgraph};

#[derive(clap::Args)]
pub struct Convert {
    /// The model's file
    model: PathBuf,
    /// The file to write
    #[arg(value_name = "OUT.onnx")]
    output: PathBuf,
    /// Fold constants, and drop identities and repeats
    #[arg(long)]
    optimize: bool,
    /// Put the weights in a file beside it, as is always done past 2 GiB
    #[arg(long)]
    external_data: bool,
}

#[derive(clap::Args)]
pub struct Extract {
    #[command(flatten)]
    convert: Convert,
    /// The operators' indices in the file, such as 3-9,12
    #[arg(long, value_name = "LIST")]
    operators: Selection,
    /// The subgraph that they are in
    #[arg(long, value_name = "N", default_value_t = 0)]
    subgraph: usize,
}

impl Convert {
    pub fn execute(self) -> Result<String> {
        self.save(&Options::new().read(&self.model)?).map(|()| String::new())
    }

    fn save(&self, graph: &Graph) -> Result<()> {
        Saver::new()
            .optimize(self.optimize)
            .external_data(self.external_data)
            .save(graph, &self.output)
    }
}

impl Extract {
    pub fn execute(self) -> Result<String> {
        let graph = Options::new().read(&self.convert.model)?;
        let part =
            extract(&graph, self.operators.operators(&graph, subgraph(&graph, self.subgraph)?)?)?;
        self.convert.save(&part)?;
        Ok(ports_table(&part, part.main(), ""))
    }
}
