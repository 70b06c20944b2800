//! `nervure convert` and `nervure extract`.

use std::path::PathBuf;

use nervure::Result;
use nervure::graph::{Graph, Saver, extract};

use crate::inspect::ports_table;
use crate::progress::during;
use crate::selection::{Selection, subgraph};
use crate::source::Source;

#[derive(clap::Args)]
pub struct Convert {
    #[command(flatten)]
    model: Source,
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
    /// The subgraph that they are in, if not the main one
    #[arg(long, value_name = "N")]
    subgraph: Option<usize>,
}

impl Convert {
    pub fn execute(self) -> Result<String> {
        self.save(&self.model.read()?).map(|()| String::new())
    }

    fn save(&self, graph: &Graph) -> Result<()> {
        let saver = Saver::new().optimize(self.optimize).external_data(self.external_data);
        during("saving", || saver.save(graph, &self.output))
    }
}

impl Extract {
    pub fn execute(self) -> Result<String> {
        let graph = self.convert.model.read()?;
        let part =
            extract(&graph, self.operators.operators(&graph, subgraph(&graph, self.subgraph)?)?)?;
        self.convert.save(&part)?;
        Ok(ports_table(&part, part.main(), ""))
    }
}
