//! Limits that every importer enforces.

use nervure_tensor::{Result, ensure};

/// Limits on what a file may expand to, past which it is refused.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How deep subgraphs and calls of functions may nest.
    pub nesting: usize,
    /// How many nodes inlining functions, or copying subgraphs, may make.
    pub inlined_nodes: usize,
}

impl Limits {
    /// Refuses a subgraph or a call at this depth, if that is too deep.
    pub fn check_nesting(self, depth: usize) -> Result<()> {
        let most = self.nesting;
        ensure!(
            depth <= most,
            Limit,
            "subgraphs or functions nest deeper than the limit of {most}"
        );
        Ok(())
    }
}
