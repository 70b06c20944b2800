//! Writing a graph as ONNX.

use std::path::Path;

use nervure_compile::Job;
use nervure_compile::pipeline::{self, PORTABLE};
pub use nervure_onnx::Saved;
use nervure_tensor::in_default_float_mode;

use super::Graph;
use crate::{Options, Result};

/// Writes graphs as standard ONNX.
///
/// Names, metadata and operators that Nervure can't run are kept. So is the opset, unless an edit
/// has added operators: then every node is brought to opset 21, or to a later one that it needs.
/// Each deferred constant is made, written and dropped before the next.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Saver {
    external_data: bool,
    optimize: bool,
}

impl Saver {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to put the weights in a file beside the model even when it is under 2 GiB.
    pub fn external_data(self, external_data: bool) -> Self {
        Self { external_data, ..self }
    }

    /// Whether to fold constants, and drop identities and repeats, first. The default is not to.
    pub fn optimize(self, optimize: bool) -> Self {
        Self { optimize, ..self }
    }

    /// Saves to a file. If it fails or is killed, a model that was there stays as it was. It never
    /// removes or overwrites a data file.
    pub fn save(&self, graph: &Graph, path: impl AsRef<Path>) -> Result<()> {
        self.save_reporting(graph, path).map(drop)
    }

    /// Saves as [`Self::save`] does, and reports the data file in use and any left over.
    pub fn save_reporting(&self, graph: &Graph, path: impl AsRef<Path>) -> Result<Saved> {
        let path = path.as_ref();
        let saved = self.with_prepared(graph, |graph| {
            nervure_onnx::write_file(graph, path, self.external_data)
        });
        saved.map_err(|error| error.context(format_args!("can't save `{}`", path.display())))
    }

    /// The bytes of one file that holds everything.
    pub fn to_bytes(&self, graph: &Graph) -> Result<Vec<u8>> {
        let bytes = self.with_prepared(graph, nervure_onnx::write);
        bytes.map_err(|error| error.context("can't save the model"))
    }

    fn with_prepared<T>(
        &self,
        graph: &Graph,
        write: impl FnOnce(&Graph) -> Result<T>,
    ) -> Result<T> {
        in_default_float_mode(
            || if self.optimize { write(&optimized(graph)?) } else { write(graph) },
        )
    }
}

fn optimized(graph: &Graph) -> Result<Graph> {
    graph.verify_components()?;
    let mut graph = graph.clone();
    // Nothing may be folded that an override would change.
    let overridable = Vec::from_iter(graph.overridable().map(|(tensor, _)| tensor));
    let defaults = graph.open_defaults(&overridable)?;
    let job = Job { is_for_saving: true, ..Options::new().job()? };
    pipeline::run(&mut graph, PORTABLE, Some(job))?;
    graph.close_defaults(defaults);
    Ok(graph)
}
