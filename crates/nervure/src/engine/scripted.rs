//! Working through a script.

use nervure_compile::Settings;
use nervure_dispatch::{Action, InputView, Script, Source, Task};
use nervure_exec::{Advanced, Price, Runner};
use nervure_ops::dynamic::Operands;
use nervure_tensor::in_default_float_mode;

use super::control::ControlRun;
use super::{InputFn, RunContext, Workspace};
use crate::{Error, Result, Tensor};

/// A function that returns an action's input at a position, unless that is omitted.
pub(super) type Arguments<'a, 'f> = &'f dyn Fn(usize) -> Option<InputView<'a>>;

/// The progress and the memory of a script. Each action's results are kept, so that a run no larger
/// than an earlier one allocates nothing.
pub(super) struct ScriptRun {
    settings: Settings,
    states: Vec<State>,
    results: Vec<Vec<Tensor>>,
    /// The runner, and so the arena, that all segments share.
    runner: Runner,
    next: usize,
    /// Whether the next action is under way.
    is_started: bool,
}

enum State {
    Segment(Box<Workspace>),
    /// An operator that runs between plans, with its scratch space.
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
        input: InputFn<'_, '_>,
        outputs: &mut [Tensor],
        context: RunContext<'_>,
    ) -> Result<Advanced> {
        let mut work = 0;
        while let Some(action) = script.actions.get(self.next) {
            let is_done = context.control.keeps_going(work)
                && context.part(&mut work, |context| self.run_action(action, input, context))?;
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

    fn run_action(
        &mut self,
        action: &Action,
        input: InputFn<'_, '_>,
        context: RunContext<'_>,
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
                    workspace.advance(input, results, context)
                })
            }
            (Task::Evaluate(evaluator), State::Operator(scratch)) => {
                let get = |position| argument(position).map(InputView::view);
                let operands = Operands { count: action.inputs.len(), get: &get };
                let evaluate =
                    || evaluator(&operands, &mut self.settings.results(results), scratch);
                in_default_float_mode(evaluate).map(|()| {
                    let work = results.iter().map(|result| result.as_bytes().len() as u64).sum();
                    context.charge(|| Price { work, parts: 1 });
                    Advanced { finished: true, work }
                })
            }
            (Task::Control(control, subgraphs), State::Control(run)) => {
                run.advance(is_new, (control, subgraphs), &argument, results, context)
            }
            _ => unreachable!("each state was made for its task"),
        };
        advanced.map_err(|error| action.origin.iter().fold(error, Error::at))
    }
}

fn find<'a: 'b, 'b>(
    source: &'b Source,
    input: InputFn<'a, '_>,
    results: &'b [Vec<Tensor>],
) -> InputView<'b> {
    match *source {
        Source::Input(port) => input(port),
        Source::Constant(ref value) => InputView::from(&**value),
        Source::Result { action, port } => InputView::from(&results[action][port]),
    }
}
