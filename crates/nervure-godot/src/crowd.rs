//! Many agents that share one model.

mod layout;
mod monitors;
mod population;
mod settings;
mod snapshot;
mod tables;

use std::time::Duration;

use godot::prelude::*;
use nervure::Result;
use nervure::ecs::{Agent, Budget, Cadence, Report};

use self::monitors::Monitors;
use self::settings::Settings;
use self::tables::{Current, Tables};
use crate::error::{self, LastError, invalid};
use crate::model::NervureModel;

/// Runs one model for many agents, in batches and within a budget.
///
/// Add agents, and then in each frame call `set_input`, `step` and `get_output`. Each agent has a row
/// of those arrays, which stays the same while it lives. The crowd keeps each agent's recurrent state
/// and random stream, and its results are the same to the bit as it would get alone.
///
/// A method that fails logs why, and returns `false`, -1 or an empty value. `get_error` then has the
/// message. While a crowd is in the tree, it has graphs in the debugger's Monitors tab.
#[derive(GodotClass)]
#[class(init, base = Node)]
pub struct NervureCrowd {
    /// The model. If it is changed or reloaded, agents keep each state of the same name and size.
    #[export]
    model: Option<Gd<NervureModel>>,

    /// The recurrent states: each key is an output's name, and its value is the input that it feeds.
    #[export]
    states: VarDictionary,

    /// Inputs that are the same for every agent, by name, in the shape that one agent would give.
    #[export]
    constants: VarDictionary,

    /// The outputs to compute. If it is empty, they are all that aren't states.
    #[export]
    outputs: PackedStringArray,

    /// How many elements an agent has of an input or output, by name. It is needed only where the
    /// model leaves a size other than the batch open.
    #[export]
    lengths: VarDictionary,

    /// Chooses the random numbers that the model draws.
    #[export]
    seed: i64,

    /// The microseconds that a step may take, or 0 for no limit. Agents that don't get their turn keep
    /// their last outputs, and go first in the next step.
    #[export(range = (0.0, 16000.0, or_greater, suffix = "µs"))]
    budget_usec: i64,

    /// The multiply-adds that a step may do, or 0 to use `budget_usec`. This runs out at the same point
    /// on every machine, as lockstep and rollback need. A core does some 30 million in a millisecond.
    #[export]
    budget_work: i64,

    tables: Tables,
    report: Report,
    error: LastError,
    monitors: Monitors,
    base: Base<Node>,
}

#[godot_api]
impl INode for NervureCrowd {
    fn enter_tree(&mut self) {
        let node = self.to_gd().upcast();
        self.monitors.add(&node);
    }

    fn exit_tree(&mut self) {
        self.monitors.remove();
    }
}

impl NervureCrowd {
    fn current(&mut self) -> Result<Current<'_>> {
        let resource = self.model.as_ref().ok_or_else(|| invalid("the crowd has no `model`"))?;
        let compiled = resource.bind().compiled().clone();
        let settings = Settings {
            revision: compiled.revision,
            states: self.states.clone(),
            constants: self.constants.clone(),
            outputs: self.outputs.clone(),
            lengths: self.lengths.clone(),
            seed: self.seed,
        };
        self.tables.current(compiled.model?, settings)
    }

    fn attempt<T>(&mut self, work: impl FnOnce(&mut Current<'_>) -> Result<T>) -> Option<T> {
        let result = self.current().and_then(|mut current| work(&mut current));
        self.error.note(result)
    }

    fn change_agent(&mut self, row: i64, change: impl FnOnce(&mut Agent)) -> bool {
        let changed = self.tables.population.agent_mut(row).map(|mut agent| change(&mut agent));
        self.error.note(changed).is_some()
    }

    fn budget(&self) -> Budget {
        match (self.budget_work, self.budget_usec) {
            (work @ 1.., _) => Budget::work(work as u64),
            (_, time @ 1..) => Budget::time(Duration::from_micros(time as u64)),
            _ => Budget::UNLIMITED,
        }
    }

    fn serve(&mut self) -> Result<()> {
        self.report = Report::default();
        self.tables.population.forget_decisions();
        let budget = self.budget();
        self.report = self.current()?.step(budget)?;
        let Some((entity, error)) = self.report.first_failure.clone() else { return Ok(()) };
        let row = self.tables.population.row_of(entity).expect("it was just served");
        Err(error.context(format_args!("the agent in row {row}")))
    }
}

#[godot_api]
impl NervureCrowd {
    /// Adds an agent in the first free row, and returns that row. Its inputs and outputs start as zeros.
    ///
    /// The `id` chooses its random stream, so each agent needs its own. By default ids count up.
    #[func]
    fn add_agent(&mut self, #[opt(default = -1)] id: i64) -> i64 {
        let room = self.error.note(self.tables.population.ensure_room(1));
        room.map_or(-1, |()| self.tables.population.add(id.try_into().ok()) as i64)
    }

    /// Adds this many agents, and returns their rows.
    #[func]
    fn add_agents(&mut self, count: i64) -> PackedInt32Array {
        let count = count.max(0) as usize;
        let count =
            self.error.note(self.tables.population.ensure_room(count)).map_or(0, |()| count);
        (0..count).map(|_| self.tables.population.add(None) as i32).collect()
    }

    /// Removes an agent. Its row stays in the arrays, unused, until another agent takes it.
    #[func]
    fn remove_agent(&mut self, row: i64) -> bool {
        self.error.note(self.tables.population.remove(row)).is_some()
    }

    /// Removes all agents and their rows.
    #[func]
    fn clear_agents(&mut self) {
        self.tables.population.clear();
    }

    /// Returns whether a row has an agent.
    #[func]
    fn has_agent(&self, row: i64) -> bool {
        self.tables.population.entity(row).is_ok()
    }

    /// Returns how many agents there are.
    #[func]
    fn get_agent_count(&self) -> i64 {
        self.tables.population.agent_count() as i64
    }

    /// Returns how many rows the arrays have, including those of agents that were removed.
    #[func]
    fn get_row_count(&self) -> i64 {
        self.tables.population.row_count() as i64
    }

    /// Sets an input of all agents from one packed array, row after row. It lasts until it is set again.
    #[func]
    fn set_input(&mut self, input: Variant, values: Variant) -> bool {
        self.attempt(|tables| tables.set_input(None, &input, &values)).is_some()
    }

    /// Sets an input of one agent, from a packed array, a number, a vector, or an array of those.
    #[func]
    fn set_agent_input(&mut self, row: i64, input: Variant, values: Variant) -> bool {
        self.attempt(|tables| tables.set_input(Some(row), &input, &values)).is_some()
    }

    /// Compiles the crowd now, rather than in the first step. Each input must have been set once, if
    /// only to an empty array while there are no agents.
    #[func]
    fn compile(&mut self) -> bool {
        self.attempt(|tables| tables.compile()).is_some()
    }

    /// Does one frame's work: serves the agents that have waited longest, until the budget is spent.
    /// It returns `false` if the crowd can't run, or if any agent got an error rather than a decision.
    #[func]
    fn step(&mut self) -> bool {
        let served = self.serve();
        self.error.note(served).is_some()
    }

    /// Returns an output of all agents as one packed array, row after row. An agent's row is from its
    /// last decision.
    #[func]
    fn get_output(&mut self, output: Variant) -> Variant {
        self.attempt(|tables| tables.output(None, &output)).unwrap_or_else(empty)
    }

    /// Returns an output of one agent's last decision, as a packed array.
    #[func]
    fn get_agent_output(&mut self, row: i64, output: Variant) -> Variant {
        self.attempt(|tables| tables.output(Some(row), &output)).unwrap_or_else(empty)
    }

    /// Returns the rows of the agents that got a decision in the last step.
    #[func]
    fn get_decided_rows(&mut self) -> PackedInt32Array {
        self.tables.population.decided().into()
    }

    /// Has an agent decide once in this many steps, or only after `request_decision` if that is 0.
    /// Staggered agents are spread evenly over the steps by their ids. The others decide at once, and
    /// then count from each decision.
    #[func]
    fn set_agent_cadence(
        &mut self,
        row: i64,
        steps: i64,
        #[opt(default = true)] staggered: bool,
    ) -> bool {
        let cadence = match steps.clamp(0, u32::MAX.into()) as u32 {
            0 => Cadence::OnDemand,
            steps if staggered => Cadence::Staggered(steps),
            steps => Cadence::Every(steps),
        };
        self.change_agent(row, |agent| agent.set_cadence(cadence))
    }

    /// Gives an agent a head start in the queue, as if it had waited this many steps more.
    #[func]
    fn set_agent_priority(&mut self, row: i64, steps: i64) -> bool {
        self.change_agent(row, |agent| agent.set_priority(steps.clamp(0, u16::MAX.into()) as u16))
    }

    /// Asks for a decision for an agent, as soon as the budget allows.
    #[func]
    fn request_decision(&mut self, row: i64) -> bool {
        self.change_agent(row, Agent::request)
    }

    /// Has an agent's recurrent states start again, as at the start of an episode.
    #[func]
    fn reset_agent_state(&mut self, row: i64) -> bool {
        self.change_agent(row, Agent::reset_state)
    }

    /// Says why an agent's last turn gave no decision. It is empty if that gave one.
    #[func]
    fn get_agent_error(&self, row: i64) -> GString {
        match self.tables.population.agent(row) {
            Ok(agent) => error::message(agent.error()),
            Err(missing) => error::message(Some(&missing)),
        }
    }

    /// Returns all the agents as bytes, with their rows, inputs, outputs, states, random streams and
    /// places in the queue. Use it for rollback or a saved game. Every later release loads it.
    #[func]
    fn snapshot(&self) -> PackedByteArray {
        self.tables.population.save().as_slice().into()
    }

    /// Replaces all the agents with those of a snapshot. Set the crowd's properties as they were
    /// first. Bytes that are damaged or of another model are refused, and nothing changes.
    #[func]
    fn restore(&mut self, snapshot: PackedByteArray) -> bool {
        self.attempt(|tables| tables.restore(snapshot.as_slice())).is_some()
    }

    /// Returns how many agents got a decision in the last step.
    #[func]
    fn get_served_count(&self) -> i64 {
        self.report.served as i64
    }

    /// Returns the most steps by which a decision was late, as of the last step.
    #[func]
    fn get_longest_wait(&self) -> i64 {
        self.report.longest_wait as i64
    }

    /// Returns the microseconds that the last step spent serving agents.
    #[func]
    fn get_step_usec(&self) -> i64 {
        self.report.time.as_micros() as i64
    }

    /// Says why the last call failed. It is empty if that worked.
    #[func]
    fn get_error(&self) -> GString {
        self.error.message()
    }
}

/// An empty array rather than `null`, which would stop a script that has declared the result's type.
fn empty() -> Variant {
    VarArray::new().to_variant()
}
