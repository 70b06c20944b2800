//! `nervure run`.

use std::collections::HashSet;
use std::path::PathBuf;

use nervure::{Port, Result, Tensor, npz};

use crate::elements::{summary, type_text};
use crate::expect::Expected;
use crate::setup::Setup;
use crate::table::table;

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    setup: Setup,
    /// Write the outputs to a NumPy archive, whose keys are their names
    #[arg(long, value_name = "OUT.npz")]
    output: Option<PathBuf>,
    /// Compare the tensors that an archive names, inner ones too, and fail at the first that differs
    #[arg(long, value_name = "FILE.npz")]
    expect: Option<PathBuf>,
    /// The largest difference allowed in a float, as a share of its tensor's largest magnitude or of 1
    #[arg(long, value_name = "T", default_value_t = 1e-4, requires = "expect")]
    tolerance: f64,
}

impl Run {
    pub fn execute(self) -> Result<String> {
        let (options, path) = (self.setup.options(), &self.setup.model);
        let (model, own_outputs, expected) = match &self.expect {
            Some(archive) => {
                let graph = options.read(path)?;
                let own_outputs = graph.main().outputs().len();
                let (expected, graph) = Expected::expose(archive, graph)?;
                (options.compile(graph)?, own_outputs, Some(expected))
            }
            None => (options.load(path)?, usize::MAX, None),
        };
        let inputs = self.setup.feed.gather(&model, self.setup.seed)?;
        let mut session = self.setup.session(&model);
        let outputs = session.run(&inputs)?;
        let named: Vec<_> = outputs.items().take(own_outputs).map(named).collect();
        if let Some(path) = &self.output {
            // A model may list an output twice.
            let mut seen = HashSet::new();
            let distinct = named.iter().filter(|(name, _)| seen.insert(name));
            npz::write(path, distinct.map(|(name, tensor)| (name.as_str(), tensor.view())))?;
        }
        let row = |(name, tensor): (String, &Tensor)| [name, type_text(tensor), summary(tensor)];
        let verdict =
            expected.map(|expected| expected.check(outputs, self.tolerance)).transpose()?;
        Ok(table("", named.into_iter().map(row)) + &verdict.unwrap_or_default())
    }
}

fn named<'a>((port, tensor): (&Port, &'a Tensor)) -> (String, &'a Tensor) {
    (port.name().map_or(port.position().to_string(), str::to_owned), tensor)
}
