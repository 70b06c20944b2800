//! A suite's results as Markdown.

use std::fmt::{self, Display, Formatter};

use nervure_tensor::join;

use crate::engines::Entrant;
use crate::race::Heat;
use crate::suites::Suite;

const ABSENT: &str = "–";

/// A section with a table, the suite's figures, the machine, and the reason for each failure.
pub struct Report<'a> {
    pub suite: &'a Suite,
    pub entrants: &'a [&'a Entrant],
    pub heats: &'a [Heat],
}

impl Display for Report<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "### {}\n\n{}\n", self.suite.name, self.suite.description)?;
        self.write_table(f)?;
        self.write_figures(f)?;
        let versions =
            self.entrants.iter().map(|it| format!("{} {}", it.name, it.engine.version()));
        writeln!(f, "\nMedian times on {}, with {}.", describe_cpu(), join(versions))?;
        self.write_failures(f)
    }
}

impl Report<'_> {
    fn write_table(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let names: String = self.entrants.iter().map(|it| format!(" {} |", it.name)).collect();
        writeln!(f, "| Workload |{names} Fastest peer | Ratio |")?;
        writeln!(f, "|---|{}---|--:|", "--:|".repeat(self.entrants.len()))?;
        for heat in self.heats {
            write!(f, "| {} |", heat.workload)?;
            for (_, outcome) in &heat.outcomes {
                match outcome {
                    Ok(seconds) => write!(f, " {} |", format_time(*seconds))?,
                    Err(failure) => write!(f, " {} |", failure.summary)?,
                }
            }
            let peer = heat.fastest_peer().map_or(ABSENT.into(), |(name, _)| name.to_string());
            let ratio = heat.ratio().map_or(ABSENT.into(), |ratio| format!("{ratio:.2}×"));
            writeln!(f, " {peer} | {ratio} |")?;
        }
        Ok(())
    }

    fn write_figures(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let ratios: Vec<f64> = self.heats.iter().filter_map(Heat::ratio).collect();
        let Some(lowest) = ratios.iter().copied().reduce(f64::min) else { return Ok(()) };
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        writeln!(
            f,
            "\nGeometric mean **{mean:.2}×**, lowest {lowest:.2}×, over {} of {} workloads. \
             A ratio is the fastest peer's time divided by Nervure's.",
            ratios.len(),
            self.heats.len()
        )
    }

    fn write_failures(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for heat in self.heats {
            for (name, outcome) in &heat.outcomes {
                if let Err(failure) = outcome {
                    let cause = failure.cause.root_cause().to_string();
                    let one_line = cause.split_whitespace().collect::<Vec<_>>().join(" ");
                    writeln!(f, "\n- {name} on {}: {one_line}", heat.workload)?;
                }
            }
        }
        Ok(())
    }
}

/// Three significant figures, in the largest unit that leaves a whole part.
fn format_time(seconds: f64) -> String {
    let (value, unit) = [(1.0, "s"), (1e3, "ms"), (1e6, "µs")]
        .map(|(scale, unit)| (seconds * scale, unit))
        .into_iter()
        .find(|&(value, _)| value >= 1.0)
        .unwrap_or((seconds * 1e9, "ns"));
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {unit}")
}

pub fn describe_cpu() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    format!("{model} ({cpus} logical CPUs)")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_have_three_figures_and_a_fitting_unit() {
        let times = [2.5e-7, 4.444e-6, 0.0193, 1.5].map(format_time);
        assert_eq!(times, ["250 ns", "4.44 µs", "19.3 ms", "1.50 s"]);
    }
}
