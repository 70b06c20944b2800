//! Dispatchers for many agents, each of which has a set of inputs to itself.

use std::sync::Arc;

use nervure_exec::{PortLayout, Price};
use nervure_graph::Constant;
use nervure_tensor::{Result, Tensor};

use super::Dispatcher;
use crate::planning::compiler::Compiler;
use crate::planning::price::price_of_rows;
use crate::{InputView, Plans, Specialisation};
use nervure_compile::Job;
use nervure_compile::pipeline::{self, NARROWED};

impl Dispatcher {
    /// The model with some inputs made constant, and only some outputs. Also gives the position here
    /// of each input that it still has, which are those that it reads.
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
        let mut kept = Vec::from_iter(
            (0..inputs.len()).filter(|&port| constants.iter().all(|own| own.0 != port)),
        );
        let terminals = |ports: &[usize]| ports.iter().map(|&port| inputs[port].clone()).collect();
        graph.edit_ports(main, |own_inputs, own_outputs| {
            *own_inputs = terminals(&kept);
            *own_outputs = outputs.iter().map(|&port| own_outputs[port].clone()).collect();
        });
        let job = Job { added_passes: Arc::default(), ..self.compiler.job.clone() };
        pipeline::run(&mut graph, NARROWED, Some(job))?;

        kept.retain(|&port| graph.uses(inputs[port].tensor).is_used());
        graph.edit_ports(main, |own, _| *own = terminals(&kept));
        let compiler =
            Compiler { is_frozen: Arc::default(), is_for_crowd: true, ..self.compiler.clone() };
        Ok((Self { is_inner: false, ..Self::inner(graph, &compiler)? }, kept))
    }

    /// What a run that has been started on some of its plans counts as, whichever those are.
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

    /// Every plan for any number of agents with inputs like `one`, unless they must run one by one.
    /// It uses the model's own rows if each agent has one, and otherwise lifts the model.
    pub fn for_agents(&self, one: &[InputView<'_>]) -> Result<Option<Arc<Specialisation>>> {
        if self.decides_shape.contains(&true) {
            return Ok(None);
        }
        self.check(|port| one[port])?;
        if self.specialisations().iter().any(|kept| kept.inputs.is_empty()) {
            return Ok(None);
        }
        // An agent's sizes never change.
        let own = Arc::new(self.compiled(one, || self.specialise_fixed(one))?);
        let rows = own.rows_of(|port| one[port]).expect("it was made for them");
        let Some(plans) = own.plans().filter(|_| !one.is_empty()) else { return Ok(None) };
        let has_rows = |port: &PortLayout| matches!(port, PortLayout::Rows { .. });
        if rows == 1 && plans.program().inputs().iter().all(has_rows) {
            return own.complete().map(|()| Some(own));
        }
        // Only a limit can stop it, such as on the number of axes, which one agent alone is within.
        let lifted =
            Specialisation::lifted(&self.compiler, self.graph(), self.patterns(one, |_| None)?);
        Ok(lifted.ok().filter(|lifted| lifted.complete().is_ok()).map(Arc::new))
    }
}
