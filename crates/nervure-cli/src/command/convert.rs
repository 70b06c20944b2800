//! `nervure convert` and `nervure extract`.

use std::path::PathBuf;

use nervure::graph::{Graph, Saver, extract};
use nervure::{Escaped, Result};

use crate::command::destination::ensure_not_read;
use crate::command::inspect::ports_table;
use crate::command::progress::during;
use crate::command::selection::{Selection, listing_of, subgraph};
use crate::command::source::Source;
use crate::command::tell;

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
        let graph = self.model.read()?;
        // An ONNX file that is converted in place is still the same model.
        if listing_of(&graph, graph.main()).is_some() {
            ensure_not_read(&self.output, [&*self.model.path])?;
        }
        self.save(&graph).map(|()| String::new())
    }

    fn save(&self, graph: &Graph) -> Result<()> {
        ensure_not_read(&self.output, graph.data_files().iter().map(|path| &**path))?;
        let saver = Saver::new().optimize(self.optimize).external_data(self.external_data);
        for path in during("saving", || saver.save_reporting(graph, &self.output))?.left_over {
            tell(format_args!(
                "note: `{}` is left over from the model that was replaced: remove it if no other model uses it",
                Escaped(&path.to_string_lossy())
            ));
        }
        Ok(())
    }
}

impl Extract {
    pub fn execute(self) -> Result<String> {
        let Convert { model, output, .. } = &self.convert;
        ensure_not_read(output, [&*model.path])?;
        let graph = model.read()?;
        let part =
            extract(&graph, self.operators.operators(&graph, subgraph(&graph, self.subgraph)?)?)?;
        self.convert.save(&part)?;
        Ok(ports_table(&part, part.main(), ""))
    }
}
