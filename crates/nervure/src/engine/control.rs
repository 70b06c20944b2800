//! Running an operator's subgraphs.

use nervure_compile::{Settings, read_condition};
use nervure_dispatch::{InputView, Script, Subgraphs};
use nervure_exec::Advanced;
use nervure_ops::dynamic::Control;
use nervure_tensor::{ensure, error};

use super::loops::LoopState;
use super::scripted::Arguments;
use super::{RunContext, Workspace};
use crate::{Result, Tensor};

/// The progress of one `If`, `Loop`, `Scan` or `SequenceMap`.
pub(super) struct ControlRun {
    settings: Settings,
    threads: usize,
    /// A workspace for each subgraph that a run has reached.
    workspaces: [Option<Workspace>; 2],
    iteration: LoopState,
    /// Whether a trip of the loop's body is under way.
    is_started: bool,
}

impl ControlRun {
    pub fn new(settings: Settings, threads: usize) -> Self {
        let iteration = LoopState::new(settings);
        Self { settings, threads, workspaces: [None, None], iteration, is_started: false }
    }

    pub fn advance(
        &mut self,
        is_new: bool,
        (control, subgraphs): (&Control, &Subgraphs),
        argument: Arguments<'_, '_>,
        results: &mut [Tensor],
        context: RunContext<'_>,
    ) -> Result<Advanced> {
        if *control == Control::If {
            let condition =
                argument(0).ok_or_else(|| error!(InvalidModel, "it has no condition"))?;
            let taken = usize::from(!read_condition(condition.dtype, condition.bytes)?);
            let mut take =
                |number| self.branch((is_new, number), subgraphs, argument, results, context);
            return match context.warm_up_branch.filter(|_| subgraphs.is_data(0)) {
                Some(last) => {
                    _ = take(1 - last);
                    take(last).or_else(|_| take(1 - last))
                }
                None => take(taken),
            };
        }
        let workspace = workspace(&mut self.workspaces, (subgraphs, 0), self.threads)?;
        let body = subgraphs.get(0);
        let captured =
            |capture: usize| argument(body.captures[capture]).expect("a capture is never omitted");
        if is_new {
            self.is_started = false;
            self.iteration.begin(control, body, argument)?;
        }
        let is_unbounded = *control == Control::Loop
            && (subgraphs.is_data(0) || subgraphs.is_data(1) || !body.keeps_condition());
        let is_sampled = is_unbounded && context.warm_up_branch.is_some();
        if is_sampled {
            self.iteration.make_one_trip();
        }
        let (mut work, limit) = (0, self.settings.loop_limit);
        while self.iteration.has_more() {
            if !context.control.keeps_going(work) {
                return Ok(Advanced { finished: false, work });
            }
            let is_new = !std::mem::replace(&mut self.is_started, true);
            if is_new {
                let trips = context.trips.get() + 1;
                context.trips.set(trips);
                ensure!(
                    trips <= limit,
                    Limit,
                    "its loops make more than the limit of {limit} trips"
                );
                self.iteration.feed(control, argument)?;
            }
            let LoopState { fed, produced, trip, .. } = &mut self.iteration;
            let input = |port: usize| {
                fed.get(port).map_or_else(|| captured(port - fed.len()), InputView::from)
            };
            if is_new {
                workspace.start(input)?;
            }
            let randomness = &context.randomness.nested(*trip);
            let context = RunContext { randomness, ..context };
            if !context.part(&mut work, |context| workspace.advance(input, produced, context))? {
                return Ok(Advanced { finished: false, work });
            }
            self.is_started = false;
            if is_sampled && self.iteration.grows() {
                return Err(Script::unbounded_error("its length"));
            }
            self.iteration.collect(control, results)?;
        }
        self.iteration.finish(control, body, results).map(|()| Advanced { finished: true, work })
    }

    fn branch(
        &mut self,
        (is_new, number): (bool, usize),
        subgraphs: &Subgraphs,
        argument: Arguments<'_, '_>,
        results: &mut [Tensor],
        context: RunContext<'_>,
    ) -> Result<Advanced> {
        let workspace = workspace(&mut self.workspaces, (subgraphs, number), self.threads)?;
        let captured = |capture: usize| {
            argument(subgraphs.get(number).captures[capture]).expect("a capture is never omitted")
        };
        if is_new {
            workspace.start(captured)?;
            // The other branch may have written them last.
            workspace.forget_outputs();
        }
        workspace.advance(captured, results, context)
    }
}

fn workspace<'a>(
    workspaces: &'a mut [Option<Workspace>],
    (subgraphs, number): (&Subgraphs, usize),
    threads: usize,
) -> Result<&'a mut Workspace> {
    Ok(match &mut workspaces[number] {
        Some(workspace) => workspace,
        empty => empty.insert(Workspace::new(subgraphs.dispatcher(number)?, threads)),
    })
}
