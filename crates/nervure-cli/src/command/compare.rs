//! `nervure compare`.

use std::path::{Path, PathBuf};

use clap::Parser;
use nervure::{Port, Result, Tensor, TensorView, npz};

use crate::command::progress::during;
use crate::command::setup::{Setup, Tuning};
use crate::command::source::Source;
use crate::command::{has_extension, print};
use crate::facts::port_name;
use crate::{Comparison, Probe, Tensors};

#[derive(clap::Args)]
pub struct Compare {
    #[command(flatten)]
    setup: Setup,
    /// Another model, or a NumPy archive whose keys are tensors' names [default: MODEL again]
    #[arg(value_name = "REFERENCE")]
    reference: Option<PathBuf>,
    /// The options of the reference model, such as "--half-weights". It takes none of MODEL's
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true, value_parser = ReferenceOptions::from_words)]
    reference_options: Option<ReferenceOptions>,
    /// Compare only these inner tensors of two models: names or indices with commas between
    #[arg(long, value_name = "LIST")]
    tensors: Option<String>,
    /// Compare only the outputs of two models
    #[arg(long, conflicts_with = "tensors")]
    outputs_only: bool,
    /// Fail if a float is off by more than this share of its tensor's largest magnitude, or anything else differs
    #[arg(long, value_name = "T", value_parser = tolerance)]
    tolerance: Option<f64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Parser, Clone)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct ReferenceOptions {
    #[command(flatten)]
    tuning: Tuning,
    #[arg(long)]
    signature: Option<String>,
}

impl ReferenceOptions {
    fn from_words(text: &str) -> Result<Self, String> {
        Self::try_parse_from(text.split_whitespace()).map_err(|error| {
            let message = error.to_string();
            message.lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned()
        })
    }
}

pub fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&share| share >= 0.0).ok_or("it must be a number that isn't negative")
}

impl Compare {
    pub fn execute(self) -> Result<String> {
        let comparison = match self.reference.as_deref().filter(|path| has_extension(path, "npz")) {
            Some(archive) => self.with_archive(archive)?,
            None => self.with_model()?,
        };
        print(&(if self.json { comparison.to_json() } else { comparison.to_string() } + "\n"))?;
        comparison.check().map(|()| String::new())
    }

    fn with_archive(&self, archive: &Path) -> Result<Comparison> {
        if self.reference_options.is_some() || self.tensors.is_some() || self.outputs_only {
            refuse!(
                "--reference-options, --tensors and --outputs-only are for two models: an archive's keys choose its tensors"
            );
        }
        let probe = self.setup.probe(&self.setup.model, &self.setup.tuning)?;
        let inputs = named(self.setup.feed.gather(probe.model(), self.setup.seed)?);
        with_archive(&probe, &inputs, archive, self.tolerance)
    }

    fn with_model(&self) -> Result<Comparison> {
        let Setup { model, tuning, feed, seed } = &self.setup;
        let defaults = || ReferenceOptions::from_words("").expect("every option has a default");
        let options = self.reference_options.clone().unwrap_or_else(defaults);
        let source = match &self.reference {
            Some(path) => Source { path: path.clone(), signature: options.signature },
            None => Source {
                path: model.path.clone(),
                signature: options.signature.or_else(|| model.signature.clone()),
            },
        };
        if self.reference.is_none()
            && source.signature == model.signature
            && options.tuning == *tuning
        {
            refuse!(
                "there is nothing to compare the model with: name a second model or an archive, or give an option such as --int8-weights"
            );
        }
        let (probe, reference) =
            (self.setup.probe(model, tuning)?, self.setup.probe(&source, &options.tuning)?);
        let inputs = named(feed.gather(probe.model(), *seed)?);
        let tensors = match &self.tensors {
            Some(list) => chosen_tensors(&probe, list),
            None if self.outputs_only => Tensors::Outputs,
            None => Tensors::All,
        };
        during("comparing", || {
            Comparison::with_model(&probe, &reference, &views(&inputs), &tensors, self.tolerance)
        })
    }
}

pub fn with_archive(
    probe: &Probe,
    inputs: &[(String, Tensor)],
    archive: &Path,
    tolerance: Option<f64>,
) -> Result<Comparison> {
    let arrays = npz::read(archive)?;
    during("comparing", || {
        Comparison::with_arrays(probe, &views(inputs), &views(&arrays), tolerance)
    })
    .map_err(|error| error.context(format_args!("can't compare with `{}`", archive.display())))
}

/// Reads the list of `--tensors`.
pub fn chosen_tensors(probe: &Probe, list: &str) -> Tensors {
    match list {
        "all" => Tensors::All,
        // A name may hold a comma.
        _ if probe.graph().tensor(list).is_ok() => Tensors::Named(vec![list.into()]),
        _ => Tensors::Named(list.split(',').map(String::from).collect()),
    }
}

pub fn named(inputs: Vec<(Port, Tensor)>) -> Vec<(String, Tensor)> {
    inputs.into_iter().map(|(port, tensor)| (port_name(&port), tensor)).collect()
}

pub fn views(arrays: &[(String, Tensor)]) -> Vec<(&str, TensorView<'_>)> {
    arrays.iter().map(|(name, tensor)| (name.as_str(), tensor.view())).collect()
}
