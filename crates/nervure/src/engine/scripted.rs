//! Working through a script.

use crate::Error;
use nervure_compile::Settings;
use nervure_dispatch::{Action, InputView, Script, Source, Task};
use nervure_exec::{Advanced, Price};

use super::control::ControlRun;

use super::{Feed, RunContext, Workspace};
use crate::{Result, Tensor};
use nervure_exec::Runner;
use nervure_ops::dynamic::{Operands, Results};
use nervure_tensor::in_default_float_mode;

/// Gives an action's input at a position, unless it is omitted.
pub(super) type Arguments<'a, 'f> = &'f dyn Fn(usize) -> Option<InputView<'a>>;

/// Each action's results are kept, so that a run no larger than an earlier one allocates nothing.
pub(super) struct ScriptRun {
    settings: Settings,
    states: Vec<State>,
    results: Vec<Vec<Tensor>>,
    /// The segments share it.
    runner: Runner,
    next: usize,
    /// Whether the next action is under way.
    is_started: bool,
}

enum State {
    Segment(Box<Workspace>),
    /// With its scratch space.
    Operator(Vec<usize>),
    Control(Box<ControlRun>),
}

impl ScriptRun {
    pub fn new(script: &Script, settings: Settings, threads: usize) -> Self {
        let state = |action: &Action| match &action.task {
            Task::Run(dispatcher) => {
                State::Segment(Box::new(Workspace::new(dispatcher.clone(), threads)))
            }
            Task::Evaluate(_) => State::Operator(Vec::new()),
            Task::Control(..) => State::Control(Box::new(ControlRun::new(settings, threads))),
        };
        let results =
            script.actions.iter().map(|action| vec![Tensor::default(); action.results]).collect();
        Self {
            settings,
            states: script.actions.iter().map(state).collect(),
            results,
            runner: Runner::default(),
            next: 0,
            is_started: false,
        }
    }

    pub fn restart(&mut self) {
        (self.next, self.is_started) = (0, false);
    }

    pub fn advance(
        &mut self,
        script: &Script,
        input: Feed<'_, '_>,
        outputs: &mut [Tensor],
        around: RunContext<'_>,
    ) -> Result<Advanced> {
        let mut work = 0;
        while let Some(action) = script.actions.get(self.next) {
            let is_done = around.control.keeps_going(work)
                && around.part(&mut work, |around| self.act(action, input, around))?;
            if !is_done {
                return Ok(Advanced { finished: false, work });
            }
            (self.next, self.is_started) = (self.next + 1, false);
        }
        for (output, source) in outputs.iter_mut().zip(&script.outputs) {
            find(source, input, &self.results).copy_to(output)?;
        }
        Ok(Advanced { finished: true, work })
    }

    fn act(
        &mut self,
        action: &Action,
        input: Feed<'_, '_>,
        around: RunContext<'_>,
    ) -> Result<Advanced> {
        let (earlier, rest) = self.results.split_at_mut(self.next);
        let (earlier, results) = (&*earlier, &mut rest[0][..]);
        let argument =
            |position: usize| Some(find(action.inputs.get(position)?.as_ref()?, input, earlier));
        let is_new = !std::mem::replace(&mut self.is_started, true);
        let advanced = match (&action.task, &mut self.states[self.next]) {
            (_, State::Segment(workspace)) => {
                let input = |port| argument(port).expect("a segment has all of its inputs");
                workspace.with_runner(&mut self.runner, |workspace| {
                    if is_new {
                        workspace.start(input)?;
                    }
                    workspace.advance(input, results, around)
                })
            }
            (Task::Evaluate(evaluator), State::Operator(scratch)) => {
                let (get, Settings { memory_limit, isa, .. }) =
                    (|position| argument(position).map(InputView::view), self.settings);
                let operands = Operands { count: action.inputs.len(), get: &get };
                in_default_float_mode(|| {
                    evaluator(
                        &operands,
                        &mut Results { tensors: results, memory_limit, isa },
                        scratch,
                    )
                })
                .map(|()| {
                    let bytes = results.iter().map(|result| result.as_bytes().len() as u64);
                    let work = bytes.sum();
                    around.charge(|| Price { work, parts: 1 });
                    Advanced { finished: true, work }
                })
            }
            (Task::Control(control, subgraphs), State::Control(run)) => {
                run.advance(is_new, (control, subgraphs), &argument, results, around)
            }
            _ => unreachable!("each state was made for its task"),
        };
        advanced.map_err(|error| action.origin.iter().fold(error, Error::at))
    }
}

fn find<'a: 'b, 'b>(
    source: &'b Source,
    input: Feed<'a, '_>,
    results: &'b [Vec<Tensor>],
) -> InputView<'b> {
    match *source {
        Source::Input(port) => input(port),
        Source::Constant(ref value) => InputView::from(&**value),
        Source::Result { action, port } => InputView::from(&results[action][port]),
    }
}
