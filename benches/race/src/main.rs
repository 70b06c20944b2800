//! Races Nervure against other engines, and prints the results as Markdown. Start it with `run`.

mod check;
mod decode;
mod engines;
mod idle;
mod race;
mod report;
mod sizes;
mod suites;
mod tables;
mod timing;
mod workload;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::engines::{Entrant, Name};
use crate::suites::{SUITES, Source, Suite};
use crate::workload::Workload;

/// Races Nervure against other engines, and prints the results as Markdown.
#[derive(Parser)]
#[command(bin_name = "benches/race/run")]
struct Arguments {
    /// A suite to race; repeat it for more. `decode` must be alone [default: all others]
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(SUITES.iter().map(|suite| suite.name).chain([decode::NAME])))]
    suite: Vec<String>,
    /// Race only the workloads whose names contain one of these, with commas between
    #[arg(long, value_name = "SUBSTRING", value_delimiter = ',')]
    only: Vec<String>,
    /// The peers to race, with commas between [default: all other engines]
    #[arg(long, value_delimiter = ',')]
    peers: Vec<Name>,
    /// How long to time each engine on each workload
    #[arg(long, value_name = "S", default_value = "1", value_parser = parse_seconds)]
    seconds: Duration,
    /// The folder of cases, each GROUP/NAME/{model.*, inputs.npz, expected.npz, case.json}
    #[arg(long, value_name = "FOLDER", env = "NERVURE_CORPUS")]
    corpus: PathBuf,
    /// The folder of large cases, which `tests/peers/large_cases.py` writes
    #[arg(long, value_name = "FOLDER", default_value = "target/large-cases")]
    large: PathBuf,
    /// The folder of single operators, which `tests/peers/operator_cases.py` writes
    #[arg(long, value_name = "FOLDER", default_value = "target/operator-cases")]
    operators: PathBuf,
    /// The folder of language models, which `tests/peers/export_decoders.sh` writes
    #[arg(long, value_name = "FOLDER", default_value = "target/decoders")]
    decoders: PathBuf,
    /// The folder of llama.cpp's `llama-bench` and `llama-batched-bench` [default: on the path]
    #[arg(long, value_name = "FOLDER", env = "LLAMA_CPP")]
    llama_cpp: Option<PathBuf>,
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl Arguments {
    fn suites(&self) -> impl Iterator<Item = &Suite> {
        let is_wanted =
            |name| self.suite.is_empty() || self.suite.iter().any(|asked| asked == name);
        SUITES.iter().filter(move |suite| is_wanted(suite.name))
    }

    fn engines(&self, suite: &Suite) -> impl Iterator<Item = Name> {
        let is_wanted = |peer: &Name| self.peers.is_empty() || self.peers.contains(peer);
        let variants = self.peers.iter().copied().filter(|name| name.is_variant());
        [Name::Nervure]
            .into_iter()
            .chain(variants)
            .chain(suite.peers.iter().copied().filter(is_wanted))
    }

    fn workloads(&self, suite: &Suite) -> Result<Vec<Workload>> {
        let folder = match suite.source {
            Source::Corpus(group) => self.corpus.join(group),
            Source::Large => self.large.clone(),
            Source::Operators => self.operators.clone(),
            Source::Named | Source::Tables => self.corpus.clone(),
        };
        let cases = if suite.cases.is_empty() { cases_in(&folder)? } else { suite.cases.to_vec() };
        let is_wanted =
            |case: &&str| self.only.is_empty() || self.only.iter().any(|part| case.contains(part));
        let load = |case: &'static str| match suite.source {
            Source::Tables => tables::workload(suite, case),
            _ if case.starts_with("large/") => Workload::load(&self.large, suite, case),
            _ => Workload::load(&folder, suite, case),
        };
        cases.into_iter().filter(is_wanted).map(load).collect()
    }
}

fn cases_in(folder: &Path) -> Result<Vec<&'static str>> {
    let entries =
        folder.read_dir().with_context(|| format!("can't list `{}`", folder.display()))?;
    let names = entries.map(|entry| Ok(&*entry?.file_name().to_string_lossy().into_owned().leak()));
    let mut names = names.collect::<Result<Vec<_>>>()?;
    names.sort_unstable();
    Ok(names)
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if arguments.suite.iter().any(|suite| suite == decode::NAME) {
        ensure!(
            arguments.suite.len() == 1,
            "suite `decode` measures the process's memory, so it must run alone"
        );
        return decode::race(&arguments.decoders, arguments.llama_cpp.as_deref(), &arguments.only);
    }
    let mut heats = Vec::new();
    // ONNX Runtime can start only once in a process.
    let mut started = Vec::<Entrant>::new();
    for suite in arguments.suites() {
        let workloads = arguments.workloads(suite)?;
        if workloads.is_empty() {
            continue;
        }
        for name in arguments.engines(suite) {
            if started.iter().all(|entrant| entrant.name != name) {
                started.push(Entrant::start(name)?);
            }
        }
        let find = |name| started.iter().find(|entrant| entrant.name == name);
        let entrants: Vec<_> = arguments.engines(suite).filter_map(find).collect();
        let first = heats.len();
        for workload in &workloads {
            eprintln!("racing {}: {}", suite.name, workload.name);
            heats.push(race::race(workload, &entrants, arguments.seconds)?);
        }
        println!("{}", report::Report { suite, entrants: &entrants, heats: &heats[first..] });
    }
    ensure!(!heats.is_empty(), "no workload's name contains the text given to `--only`");
    let failed = heats.iter().filter(|heat| heat.nervure_time().is_none()).count();
    ensure!(failed == 0, "Nervure failed {failed} of {} workloads", heats.len());
    Ok(())
}
