//! Writing a graph as ONNX.

use std::borrow::Cow;
use std::path::Path;

use nervure_compile::Job;
use nervure_compile::pipeline::{self, PORTABLE};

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

    /// Saves to a file. If it fails or is killed, a model that was there stays as it was.
    pub fn save(&self, graph: &Graph, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let saved = self
            .prepared(graph)
            .and_then(|graph| nervure_onnx::write_file(&graph, path, self.external_data));
        saved.map_err(|error| error.context(format_args!("can't save `{}`", path.display())))
    }

    /// The bytes of one file that holds everything.
    pub fn to_bytes(&self, graph: &Graph) -> Result<Vec<u8>> {
        let bytes = self.prepared(graph).and_then(|graph| nervure_onnx::write(&graph));
        bytes.map_err(|error| error.context("can't save the model"))
    }

    fn prepared<'a>(&self, graph: &'a Graph) -> Result<Cow<'a, Graph>> {
        let mut graph = Cow::Borrowed(graph);
        if self.optimize {
            let job = Job { is_for_saving: true, ..Options::new().job()? };
            pipeline::run(graph.to_mut(), PORTABLE, Some(job))?;
        }
        Ok(graph)
    }
}
