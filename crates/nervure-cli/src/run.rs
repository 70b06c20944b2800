//! `nervure run`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use nervure::{Model, Port, Result, Tensor, file_kind, npz};

use crate::destination::ensure_not_read;
use crate::elements::{summary, type_text};
use crate::expect::Expected;
use crate::progress::during;
use crate::setup::Setup;
use crate::table::table;
use crate::{invalid, port_name, stream};

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    setup: Setup,
    /// Write the outputs to a NumPy archive, whose keys are their names, or the only one to OUT.npy
    #[arg(long, value_name = "OUT.npz")]
    output: Option<PathBuf>,
    /// Compare the tensors that an archive names, inner ones too, and fail at the first that differs
    #[arg(long, value_name = "FILE.npz")]
    expect: Option<PathBuf>,
    /// The largest difference allowed in a float, as a share of its tensor's largest magnitude
    #[arg(long, value_name = "T", default_value_t = 1e-4, value_parser = tolerance, requires = "expect")]
    tolerance: f64,
    /// Take each input's first axis as steps, run them in turn in one session, and stack the outputs
    #[arg(long, conflicts_with_all = ["expect", "rows"])]
    stream: bool,
    /// With --stream, have each step's OUTPUT become the next step's INPUT, starting from zeros or empty
    #[arg(long, num_args = 2, value_names = ["OUTPUT", "INPUT"], requires = "stream")]
    feed_back: Vec<String>,
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&share| share >= 0.0).ok_or("it must be a number that isn't negative")
}

impl Run {
    pub fn execute(self) -> Result<String> {
        let (options, path) = (self.setup.options(), &self.setup.model.path);
        let (model, output_count, expected) = match &self.expect {
            Some(archive) => {
                let graph = self.setup.model.read()?;
                let output_count =
                    graph.main().outputs().iter().filter(|port| port.variable.is_none()).count();
                let (expected, graph) = Expected::expose(archive, graph)?;
                (during("loading", || options.compile(graph))?, output_count, Some(expected))
            }
            None => (during("loading", || options.load(path))?, usize::MAX, None),
        };
        if let Some(output) = &self.output {
            self.check_output(output, &model, model.outputs().len().min(output_count))?;
        }
        let inputs = self.setup.feed.gather(&model, self.setup.seed)?;
        let mut session = self.setup.session(&model);
        if self.stream {
            self.feed_back.chunks(2).try_for_each(|pair| session.feed_back(&pair[0], &pair[1]))?;
            let states = self.feed_back.iter().step_by(2);
            let states = states.map(|output| model.output(output).map(Port::position));
            let stacks = stream::run(&mut session, &inputs, &states.collect::<Result<Vec<_>>>()?)?;
            return self.report(model.outputs().iter().zip(&stacks));
        }
        let outputs = during("running", || session.run(&inputs))?;
        let report = self.report(outputs.items().take(output_count))?;
        let verdict =
            expected.map(|expected| expected.check(outputs, self.tolerance)).transpose()?;
        Ok(report + &verdict.unwrap_or_default())
    }

    /// Refuses a file for the outputs before any time is spent on a run.
    fn check_output(&self, output: &Path, model: &Model, count: usize) -> Result<()> {
        let model_files = model.graph().data_files().iter().chain([&self.setup.model.path]);
        let others = model_files.chain(&self.expect).map(|path| &**path);
        ensure_not_read(output, self.setup.feed.files(model).chain(others))?;
        match is_npy(output) {
            true if count == 1 => Ok(()),
            true => Err(invalid(format!("a `.npy` file holds one array, and the model has {count} outputs: end the name in `.npz`"))),
            false => file_kind::check_extension(output, "npz"),
        }
        .map_err(|error| error.context(format_args!("can't write `{}`", output.display())))
    }

    /// Summarises the outputs, and writes them if that is asked for.
    fn report<'a>(&self, outputs: impl Iterator<Item = (&'a Port, &'a Tensor)>) -> Result<String> {
        let named = Vec::from_iter(outputs.map(|(port, tensor)| (port_name(port), tensor)));
        if let Some(path) = self.output.as_deref().filter(|path| is_npy(path)) {
            let (_, only) = named[0];
            only.view().to_npy(path)?;
        } else if let Some(path) = &self.output {
            // A model may list an output twice.
            let mut seen = HashSet::new();
            let distinct = named.iter().filter(|(name, _)| seen.insert(name));
            npz::write(path, distinct.map(|(name, tensor)| (name.as_str(), tensor.view())))?;
        }
        let row = |(name, tensor): (String, &Tensor)| [name, type_text(tensor), summary(tensor)];
        Ok(table("", named.into_iter().map(row)))
    }
}

fn is_npy(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"))
}
