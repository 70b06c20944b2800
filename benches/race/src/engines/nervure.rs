//! Nervure, through its public API: one session, with inputs by position.

use std::hint::black_box;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nervure::{Options, Session, Tensor, TensorView};

use super::crowd::Quadrupeds;
use super::{Engine, RunSet, Runner, locked_version};
use crate::suites::Measure;
use crate::timing::time_calls;
use crate::workload::{State, Workload};

pub struct Nervure(pub Options);

struct Loaded<'a> {
    session: Session,
    inputs: Vec<TensorView<'a>>,
    workload: &'a Workload,
}

impl Engine for Nervure {
    fn version(&self) -> String {
        locked_version("nervure")
    }

    fn load<'a>(&self, workload: &'a Workload) -> Result<Box<dyn Runner + 'a>> {
        let model = self.0.clone().threads(workload.threads).load(&workload.model)?;
        if let Measure::Agents(agents) = workload.measure {
            return Ok(Box::new(Quadrupeds::new(&model, workload, agents)?));
        }
        let mut session = model.session();
        for State { output, input } in &workload.states {
            session.feed_back(output.as_str(), input.as_str())?;
        }
        let is_fed = |name| workload.states.iter().any(|state| Some(state.input.as_str()) == name);
        let inputs = model
            .inputs()
            .iter()
            .filter(|port| !is_fed(port.name()))
            .map(|port| Ok(workload.input(port.name().context("an input has no name")?)?.view()))
            .collect::<Result<_>>()?;
        Ok(Box::new(Loaded { session, inputs, workload }))
    }

    fn open_sized<'a>(
        &self,
        workload: &'a Workload,
        inputs: Vec<Vec<Tensor>>,
    ) -> Result<RunSet<'a>> {
        let model = self.0.clone().threads(workload.threads).load(&workload.model)?;
        let ports = workload
            .inputs
            .iter()
            .map(|(name, _)| Ok(model.input(name)?.clone()))
            .collect::<Result<Vec<_>>>()?;
        let sets = Vec::from_iter(
            inputs.into_iter().map(|set| Vec::from_iter(ports.iter().cloned().zip(set))),
        );
        let (mut session, mut compiled) = (model.session(), None);
        Ok(Box::new(move |number| {
            black_box(session.run(&sets[number])?);
            ensure!(
                *compiled.get_or_insert(model.plans_compiled()) == model.plans_compiled(),
                "a smaller run compiled"
            );
            Ok(())
        }))
    }
}

impl Runner for Loaded<'_> {
    fn outputs(&mut self) -> Result<Vec<Tensor>> {
        for State { input, .. } in &self.workload.states {
            self.session.set_state(input.as_str(), self.workload.input(input)?)?;
        }
        let outputs = self.session.run(&self.inputs[..])?;
        self.workload.expected.iter().map(|it| Ok(outputs.get(it.name.as_str())?.clone())).collect()
    }

    fn time(&mut self, calls: u32) -> Result<Duration> {
        time_calls(calls, || {
            black_box(self.session.run(black_box(&self.inputs[..]))?);
            Ok(())
        })
    }
}
