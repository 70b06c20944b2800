//! `nervure run`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use nervure::{DType, Escaped, Model, Port, Result, Session, Tensor, file_kind, npz};

use crate::command::compare::{chosen_tensors, named, tolerance, with_archive};
use crate::command::destination::{cant_write, ensure_not_read};
use crate::command::progress::during;
use crate::command::setup::Setup;
use crate::command::{has_extension, print, stream, tell};
use crate::elements::{summary, type_text};
use crate::facts::port_name;
use crate::probe::input_port;
use crate::text::table;
use crate::{Tensors, invalid};

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    setup: Setup,
    /// Write the outputs to a NumPy archive, whose keys are their names, or the only one to OUT.npy
    #[arg(long, value_name = "OUT.npz")]
    output: Option<PathBuf>,
    /// Also show and write inner tensors: all, or names or indices with commas between
    #[arg(long, value_name = "LIST", num_args = 0..=1, default_missing_value = "all")]
    tensors: Option<String>,
    /// Compare the tensors that an archive names, inner ones too, in a table, and fail if any differs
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

impl Run {
    pub fn execute(self) -> Result<String> {
        let Setup { model: source, feed, tuning, seed } = &self.setup;
        // A plain run needn't keep the graph as it was read.
        if self.tensors.is_none() && self.expect.is_none() {
            let model = during("loading", || self.setup.options().load(&source.path))?;
            self.check_output(&model, model.outputs().len())?;
            let values =
                self.run(&mut self.setup.session(&model), &named(feed.gather(&model, *seed)?))?;
            return self.report(model.outputs().iter().map(port_name).zip(values).collect());
        }

        let probe = self.setup.probe(source, tuning)?;
        let tensors = self.tensors.as_ref().map(|list| chosen_tensors(&probe, list));
        let taps = probe.taps(&tensors.unwrap_or(Tensors::Outputs))?;
        self.check_output(probe.model(), taps.len())?;
        let inputs = named(feed.gather(probe.model(), *seed)?);
        let values = probe.read_with(&taps, &|session| self.run(session, &inputs))?;
        let report = self.report(taps.into_iter().map(|tap| tap.name).zip(values).collect())?;
        let Some(archive) = &self.expect else { return Ok(report) };
        let comparison = with_archive(&probe, &inputs, archive, Some(self.tolerance))?;
        print(&format!("{report}\n{comparison}\n"))?;
        comparison.check().map(|()| String::new())
    }

    /// The values of all of a session's outputs.
    fn run(&self, session: &mut Session, inputs: &[(String, Tensor)]) -> Result<Vec<Tensor>> {
        let model = session.model().clone();
        let inputs = inputs.iter().map(|(name, value)| Ok((input_port(&model, name)?, value)));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        if !self.stream {
            return Ok(during("running", || session.run(&inputs))?.values().cloned().collect());
        }
        self.feed_back.chunks(2).try_for_each(|pair| session.feed_back(&pair[0], &pair[1]))?;
        let states = self.feed_back.iter().step_by(2);
        let states = states.map(|output| model.output(output).map(Port::position));
        stream::run(session, &inputs, &states.collect::<Result<Vec<_>>>()?)
    }

    /// Refuses a file for `count` arrays before any time is spent on a run.
    fn check_output(&self, model: &Model, count: usize) -> Result<()> {
        let Some(output) = &self.output else { return Ok(()) };
        ensure_not_read(output, self.setup.files(model).chain(self.expect.as_deref()))?;
        let arrays = match self.tensors {
            Some(_) => format!("there are {count} to write"),
            None => format!("the model has {count} outputs"),
        };
        match has_extension(output, "npy") {
            true if count == 1 => Ok(()),
            true => Err(invalid(format!(
                "a `.npy` file holds one array, and {arrays}: end the name in `.npz`"
            ))),
            false => file_kind::check_extension(output, "npz"),
        }
        .map_err(|error| error.context(cant_write(output)))
    }

    /// Summarises some tensors, and writes them if that is asked for.
    fn report(&self, tensors: Vec<(String, Tensor)>) -> Result<String> {
        self.output.iter().try_for_each(|path| self.write(path, &tensors))?;
        let row =
            |(name, tensor): (String, Tensor)| [name, type_text(tensor.view()), summary(&tensor)];
        Ok(table("", tensors.into_iter().map(row)))
    }

    fn write(&self, path: &Path, tensors: &[(String, Tensor)]) -> Result<()> {
        if let ([(_, only)], true) = (tensors, has_extension(path, "npy")) {
            return only.view().to_npy(path);
        }
        let (mut seen, takes_all) = (HashSet::new(), self.tensors.as_deref() == Some("all"));
        let mut arrays = Vec::new();
        // A model may list an output twice. An output keeps its name if an inner tensor has that too.
        for (name, tensor) in tensors.iter().rev().filter(|(name, _)| seen.insert(name)) {
            if takes_all && !is_in_numpy(tensor.dtype()) {
                let (name, dtype) = (Escaped(name), tensor.dtype());
                tell(format_args!("note: `{name}` isn't written, since NumPy has no {dtype} type"));
            } else {
                arrays.push((name.as_str(), tensor.view()));
            }
        }
        npz::write(path, arrays.into_iter().rev())
    }
}

fn is_in_numpy(dtype: DType) -> bool {
    matches!(dtype, DType::F64 | DType::F32 | DType::F16 | DType::Bool | DType::Text)
        || (dtype.is_integer() && dtype.bits() >= 8)
}
