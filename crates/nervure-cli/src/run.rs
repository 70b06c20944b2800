//! `nervure run`.

use std::collections::HashSet;
use std::path::PathBuf;

use nervure::{Port, Result, Tensor, npz};

use crate::elements::summary;
use crate::setup::Setup;
use crate::table::table;

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    setup: Setup,
    /// Write the outputs to a NumPy archive, whose keys are their names
    #[arg(long, value_name = "OUT.npz")]
    output: Option<PathBuf>,
}

impl Run {
    pub fn execute(self) -> Result<String> {
        let model = self.setup.options().load(&self.setup.model)?;
        let inputs = self.setup.feed.gather(&model, self.setup.seed)?;
        let mut session = self.setup.session(&model);
        let named: Vec<_> = session.run(&inputs)?.items().map(named).collect();
        if let Some(path) = &self.output {
            // A model may list an output twice.
            let mut seen = HashSet::new();
            let distinct = named.iter().filter(|(name, _)| seen.insert(name));
            npz::write(path, distinct.map(|(name, tensor)| (name.as_str(), tensor.view())))?;
        }
        let row = |(name, tensor): (String, &Tensor)| {
            [name, format!("{}{:?}", tensor.dtype(), tensor.shape()), summary(tensor)]
        };
        Ok(table("", named.into_iter().map(row)))
    }
}

fn named<'a>((port, tensor): (&Port, &'a Tensor)) -> (String, &'a Tensor) {
    (port.name().map_or(port.position().to_string(), str::to_owned), tensor)
}
