//! Dispatchers for many agents, each of which has a set of inputs to itself.

use std::sync::Arc;

use nervure_compile::Job;
use nervure_compile::pipeline::{self, NARROWED};
use nervure_exec::{PortLayout, Price};
use nervure_graph::Constant;
use nervure_tensor::{Result, Tensor};

use super::Dispatcher;
use crate::planning::compiler::Compiler;
use crate::planning::price::price_of_rows;
use crate::{InputView, Plans, Specialisation};

impl Dispatcher {
    /// A copy of the model with some inputs made constant, and only some outputs. Inputs that it no
    /// longer reads are dropped, so it comes with the original position of each that remains.
    pub fn narrowed(
        &self,
        constants: &[(usize, Tensor)],
        outputs: &[usize],
    ) -> Result<(Self, Vec<usize>)> {
        let mut graph = self.graph().clone();
        let (main, inputs) = (graph.subgraphs()[0], graph.main().inputs().to_vec());
        for (port, value) in constants {
            graph.set_constant(inputs[*port].tensor, Constant::new(value.clone()));
        }
        let is_variable = |&port: &usize| constants.iter().all(|&(fixed, _)| fixed != port);
        let mut kept = Vec::from_iter((0..inputs.len()).filter(is_variable));
        let terminals = |ports: &[usize]| ports.iter().map(|&port| inputs[port].clone()).collect();
        graph.edit_ports(main, |new_inputs, new_outputs| {
            *new_inputs = terminals(&kept);
            *new_outputs = outputs.iter().map(|&port| new_outputs[port].clone()).collect();
        });
        let job = Job { added_passes: Arc::default(), ..self.compiler.job.clone() };
        pipeline::run(&mut graph, NARROWED, Some(job))?;

        kept.retain(|&port| graph.uses(inputs[port].tensor).is_used());
        graph.edit_ports(main, |new_inputs, _| *new_inputs = terminals(&kept));
        let compiler =
            Compiler { is_frozen: Arc::default(), is_for_crowd: true, ..self.compiler.clone() };
        Ok((Self { is_inner: false, ..Self::inner(graph, &compiler)? }, kept))
    }

    /// What a run is charged against a budget. It doesn't depend on the sizes of earlier runs.
    pub fn price<'a>(
        &self,
        plans: &Plans,
        rows: usize,
        input: impl Fn(usize) -> InputView<'a>,
    ) -> Price {
        match &self.estimate {
            Some(estimate) if self.is_inner || plans.is_resizable() => estimate.price(input),
            _ => price_of_rows(plans.program(), rows),
        }
    }

    /// Compiles the plans that run any number of agents with inputs like `one` as a batch, or
    /// returns `None` if agents must run one by one. It uses the model's row axis if each agent has
    /// one row, and otherwise lifts the model.
    pub fn for_agents(&self, one: &[InputView<'_>]) -> Result<Option<Arc<Specialisation>>> {
        if self.decides_shape.contains(&true) {
            return Ok(None);
        }
        self.check(|port| one[port])?;
        if self.specialisations().iter().any(|cached| cached.inputs.is_empty()) {
            return Ok(None);
        }
        // An agent's sizes never change.
        let fixed = Arc::new(self.compiled(one, || self.specialise_fixed(one))?);
        let rows = fixed.rows_of(|port| one[port]).expect("it was made for them");
        let Some(plans) = fixed.plans().filter(|_| !one.is_empty()) else { return Ok(None) };
        let has_rows = |port: &PortLayout| matches!(port, PortLayout::Rows { .. });
        if rows == 1 && plans.program().inputs().iter().all(has_rows) {
            return fixed.complete().map(|()| Some(fixed));
        }
        // Lifting fails only on a limit, such as the number of axes, which one agent alone is
        // within.
        let lifted =
            Specialisation::lifted(&self.compiler, self.graph(), self.signatures(one, |_| None)?);
        Ok(lifted.ok().filter(|lifted| lifted.complete().is_ok()).map(Arc::new))
    }
}
