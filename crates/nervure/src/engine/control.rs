//! Running an operator's subgraphs.

use nervure_compile::{Settings, truth};
use nervure_dispatch::{InputView, Script, Subgraphs};
use nervure_exec::Advanced;
use nervure_ops::dynamic::Control;
use nervure_tensor::{ensure, error};

use super::repeat::Repeat;
use super::scripted::Arguments;
use super::{RunContext, Workspace};
use crate::{Result, Tensor};

pub(super) struct ControlRun {
    settings: Settings,
    threads: usize,
    /// One for each subgraph that a run has reached.
    workspaces: [Option<Workspace>; 2],
    repeat: Repeat,
    /// Whether the subgraph is under way.
    is_started: bool,
}

impl ControlRun {
    pub fn new(settings: Settings, threads: usize) -> Self {
        Self {
            settings,
            threads,
            workspaces: [None, None],
            repeat: Repeat::new(settings),
            is_started: false,
        }
    }

    pub fn advance(
        &mut self,
        is_new: bool,
        (control, subgraphs): (&Control, &Subgraphs),
        argument: Arguments<'_, '_>,
        results: &mut [Tensor],
        around: RunContext<'_>,
    ) -> Result<Advanced> {
        if *control == Control::If {
            let condition =
                argument(0).ok_or_else(|| error!(InvalidModel, "it has no condition"))?;
            let taken = usize::from(!truth(condition.dtype, condition.bytes)?);
            let mut take =
                |number| self.branch((is_new, number), subgraphs, argument, results, around);
            return match around.rehearsed_branch.filter(|_| subgraphs.is_data(0)) {
                Some(last) => {
                    _ = take(1 - last);
                    take(last).or_else(|_| take(1 - last))
                }
                None => take(taken),
            };
        }
        let (workspace, routine) =
            (workspace(&mut self.workspaces, (subgraphs, 0), self.threads)?, subgraphs.get(0));
        let captured = |capture: usize| {
            argument(routine.captures[capture]).expect("a capture is never omitted")
        };
        if is_new {
            self.is_started = false;
            self.repeat.begin(control, routine, argument)?;
        }
        let is_unbounded = *control == Control::Loop
            && (subgraphs.is_data(0) || subgraphs.is_data(1) || !routine.keeps_condition());
        let is_sampled = is_unbounded && around.rehearsed_branch.is_some();
        if is_sampled {
            self.repeat.make_one_trip();
        }
        let (mut work, limit) = (0, self.settings.loop_limit);
        while self.repeat.has_more() {
            if !around.control.keeps_going(work) {
                return Ok(Advanced { finished: false, work });
            }
            let is_new = !std::mem::replace(&mut self.is_started, true);
            if is_new {
                around.trips.set(around.trips.get() + 1);
                ensure!(
                    around.trips.get() <= limit,
                    Limit,
                    "its loops make more than the limit of {limit} trips"
                );
                self.repeat.feed(control, argument)?;
            }
            let Repeat { fed, produced, trip, .. } = &mut self.repeat;
            let input = |port: usize| {
                fed.get(port).map_or_else(|| captured(port - fed.len()), InputView::from)
            };
            if is_new {
                workspace.start(input)?;
            }
            let randomness = &around.randomness.nested(*trip);
            if !around.part(&mut work, |around| {
                workspace.advance(input, produced, RunContext { randomness, ..around })
            })? {
                return Ok(Advanced { finished: false, work });
            }
            self.is_started = false;
            if is_sampled && self.repeat.grows() {
                return Err(Script::unforeseeable("its length"));
            }
            self.repeat.collect(control, results)?;
        }
        self.repeat.finish(control, routine, results).map(|()| Advanced { finished: true, work })
    }

    fn branch(
        &mut self,
        (is_new, number): (bool, usize),
        subgraphs: &Subgraphs,
        argument: Arguments<'_, '_>,
        results: &mut [Tensor],
        around: RunContext<'_>,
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
        workspace.advance(captured, results, around)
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
