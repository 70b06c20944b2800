//! The plans and the working memory for one dispatcher.

use std::sync::Arc;

use nervure_dispatch::{Dispatcher, Form, InputView, Measured, Plans, SizedPlans, Specialisation};
use nervure_exec::{Advanced, Bindings, Bound, Context, Control, Runner, Tiles};

use super::scripted::ScriptRun;
use super::{Feed, RunContext};
use crate::{Result, Tensor};

pub(crate) struct Workspace {
    dispatcher: Arc<Dispatcher>,
    threads: usize,
    /// Most recently used first. Having a list of its own keeps a warm run off the model's lock.
    recent: Vec<Recent>,
    /// The rows and tiles that the runner is ready for, in the first of `recent`.
    ready: Option<(usize, Tiles)>,
    /// Whether the caller's outputs have the shapes for that.
    are_outputs_sized: bool,
    bindings: Bindings,
    runner: Runner,
}

struct Recent {
    specialisation: Arc<Specialisation>,
    script: Option<ScriptRun>,
    /// Its own plans, if they have sizes to follow besides the rows.
    sized: Option<SizedPlans>,
    measured: Measured,
    /// The last sizes for which room was made. That serves any smaller ones too.
    covered: Option<Vec<usize>>,
}

/// The sizes that decide how much room a run needs.
fn sizes(own: &Specialisation, input: Feed<'_, '_>, ports: usize) -> impl Iterator<Item = usize> {
    let values = own.sizes.sites().iter().map(|site| site.read(input(site.port)) as usize);
    (0..ports).flat_map(|port| input(port).shape.iter().copied()).chain(values)
}

impl Recent {
    /// Its plans at the sizes of the last run, unless it is a script.
    #[inline]
    fn sized(&self) -> Option<&SizedPlans> {
        self.sized.as_ref().or(self.specialisation.plans().map(Plans::example))
    }

    /// Whether room has been made for some inputs.
    fn covers(&self, input: Feed<'_, '_>, ports: usize) -> bool {
        let fits = |covered: &Vec<usize>| {
            sizes(&self.specialisation, input, ports).zip(covered).all(|(size, &most)| size <= most)
        };
        self.covered.as_ref().is_some_and(fits)
    }

    /// Sets the plans for some sizes of tile.
    fn set_tiles(&mut self, sizes: impl IntoIterator<Item = usize>) -> Result<&SizedPlans> {
        let plans = self.specialisation.plans().expect("it has no script");
        match &mut self.sized {
            Some(sized) => {
                let resized = plans.resize_tiles(sized, &mut self.measured, sizes);
                resized.inspect_err(|_| self.covered = None).map(|()| &*sized)
            }
            None => plans.set_tiles(sizes).map(|()| plans.example()),
        }
    }

    fn start_tiles(&mut self, runner: &mut Runner, tiles: Tiles) -> Result<()> {
        runner
            .reserve(self.set_tiles(tiles.sizes())?.program(), tiles)
            .map(|()| runner.start(tiles))
    }
}

impl Workspace {
    pub fn new(dispatcher: Arc<Dispatcher>, threads: usize) -> Self {
        let [inputs, outputs] = dispatcher.ports();
        let (bindings, (recent, runner)) = (Bindings::new(inputs, outputs), Default::default());
        Self {
            dispatcher,
            threads,
            recent,
            ready: None,
            are_outputs_sized: false,
            bindings,
            runner,
        }
    }

    pub fn dispatcher(&self) -> &Arc<Dispatcher> {
        &self.dispatcher
    }

    /// Does some work with `runner` in place of its own. It must be the same one each time.
    pub(super) fn with_runner<T>(
        &mut self,
        runner: &mut Runner,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        std::mem::swap(&mut self.runner, runner);
        let result = work(self);
        std::mem::swap(&mut self.runner, runner);
        result
    }

    /// Begins a run, and gives its number of rows.
    #[inline]
    pub fn start<'a>(&mut self, input: impl Fn(usize) -> InputView<'a> + Copy) -> Result<usize> {
        let suits = |&(rows, _): &(usize, Tiles)| {
            let Recent { specialisation: last, measured, .. } = &self.recent[0];
            last.rows_of(input) == Some(rows) && last.sizes.is_unchanged(measured, input)
        };
        match self.ready.filter(suits) {
            Some((rows, tiles)) => {
                self.runner.start(tiles);
                Ok(rows)
            }
            None => self.switch(&input),
        }
    }

    /// Says that the next run's outputs may not be the tensors that the last one's were.
    pub fn forget_outputs(&mut self) {
        self.are_outputs_sized = false;
    }

    /// Goes on with the run that has been started, with the same inputs and outputs each time.
    #[inline]
    pub fn advance<'a>(
        &mut self,
        input: impl Fn(usize) -> InputView<'a>,
        outputs: &mut [Tensor],
        around: RunContext<'_>,
    ) -> Result<Advanced> {
        if let Recent { specialisation, script: Some(run), .. } = &mut self.recent[0]
            && let Form::Scripted(script) = &specialisation.form
        {
            return run.advance(script, &input, outputs, around);
        }
        if let Some((plans, (rows, _))) = self.recent[0].specialisation.plans().zip(self.ready)
            && self.runner.is_fresh()
        {
            around.charge(|| self.dispatcher.price(plans, rows, &input));
        }
        let were_sized = std::mem::take(&mut self.are_outputs_sized);
        let advanced = self.advance_into(input, around, |bound, plans, rows| {
            for (port, (tensor, pattern)) in outputs.iter_mut().zip(plans.outputs()).enumerate() {
                let bytes = if were_sized {
                    tensor.bytes_mut()
                } else {
                    tensor.resize(pattern.dtype(), &pattern.shape(rows)?)
                };
                bound.set_output(port, bytes?);
            }
            Ok(())
        });
        self.are_outputs_sized = advanced.is_ok();
        advanced
    }

    /// The plans and the rows of the run that has been started, unless it depends on data.
    #[inline]
    pub fn planned(&self) -> Option<(&SizedPlans, usize)> {
        Some((self.ready.and(self.recent.first())?.sized()?, self.ready?.0))
    }

    /// As [`Self::advance`] for a planned run, whose outputs `bind` gives for its plans and rows.
    #[inline]
    pub fn advance_into<'a: 'b, 'b>(
        &'b mut self,
        input: impl Fn(usize) -> InputView<'a>,
        RunContext { randomness, parallel, control, .. }: RunContext<'_>,
        bind: impl FnOnce(&mut Bound<'b>, &SizedPlans, usize) -> Result<()>,
    ) -> Result<Advanced> {
        let ((rows, tiles), last) =
            (self.ready.expect("a planned run was started"), &mut self.recent[0]);
        // A budget of work must end in the same place however many threads there are.
        if matches!(control, Control::Counted(_))
            && self.runner.is_fresh()
            && let Some(alone) = last
                .sized()
                .map(|plans| plans.program().tiles(rows))
                .filter(|alone| *alone != tiles)
        {
            last.start_tiles(&mut self.runner, alone)?;
        }
        let plans = last.sized().expect("it has no script");
        let (program, mut bound) = (plans.program(), self.bindings.bind());
        (0..program.inputs().len()).for_each(|port| bound.set_input(port, input(port).bytes));
        bind(&mut bound, plans, rows)?;
        self.runner.advance(&mut bound, Context { program, randomness, parallel, control })
    }

    /// Prepares for any run with at most `rows` rows of a planned specialisation whose other sizes are fixed.
    pub fn reserve(&mut self, specialisation: &Arc<Specialisation>, rows: usize) -> Result<()> {
        self.recent.retain(|own| !Arc::ptr_eq(&own.specialisation, specialisation));
        self.remember(specialisation.clone());
        self.check_outputs(rows)?;
        self.make_room(rows)
    }

    /// Whether the last run's specialisation serves some inputs and has room, or else the error for them.
    pub fn serves(&self, input: Feed<'_, '_>) -> Result<bool> {
        let rows = self.recent.first().map(|last| {
            self.dispatcher.rows_in(&last.specialisation, input, &mut Measured::default())
        });
        Ok(rows.transpose()?.flatten().is_some()
            && self.recent[0].covers(input, self.dispatcher.ports()[0]))
    }

    /// Sets every plan that a run of at most `rows` rows may use, and makes room for them.
    fn make_room(&mut self, rows: usize) -> Result<()> {
        let last = &mut self.recent[0];
        let (Some(plans), Some(sized)) = (last.specialisation.plans(), last.sized()) else {
            return Ok(());
        };
        let most_rows = if plans.obstacle().is_some() { 1 } else { rows.max(1) };
        let (threads, mut sizes) =
            (self.threads.min(most_rows), plans.tile_sizes(sized.program(), rows));
        sizes.try_for_each(|size| {
            self.runner.reserve_tile(
                last.set_tiles([size])?.program(),
                size,
                threads,
                most_rows == 1,
            )
        })
    }

    #[inline(never)]
    fn switch(&mut self, input: Feed<'_, '_>) -> Result<usize> {
        (self.ready, self.are_outputs_sized) = (None, false);
        let rows = self.select(input)?;
        let Recent { specialisation, script, sized, measured, .. } = &mut self.recent[0];
        if let Some((plans, sized)) = specialisation.plans().zip(sized.as_mut()) {
            plans.resize_ports(sized, measured);
        }
        if let Some(run) = script {
            run.restart();
            self.dispatcher.check(input)?;
        }
        let ports = self.dispatcher.ports()[0];
        if !self.recent[0].covers(input, ports) {
            let Recent { specialisation, covered, .. } = &mut self.recent[0];
            let mut kept = covered.take().unwrap_or_default();
            kept.clear();
            kept.extend(sizes(specialisation, input, ports));
            if !self.dispatcher.is_inner() {
                self.dispatcher.meet(specialisation, input)?;
            }
            self.check_outputs(rows)?;
            self.make_room(rows)?;
            self.recent[0].covered = Some(kept);
        }
        let Some(program) = self.recent[0].sized().map(SizedPlans::program) else {
            return Ok(rows);
        };
        // How far to spread is judged by the plan for the largest tile.
        let largest = program.tiles(rows).sizes().take(1);
        let tiles = self.recent[0].set_tiles(largest)?.program().spread_tiles(rows, self.threads);
        self.recent[0].start_tiles(&mut self.runner, tiles)?;
        self.ready = Some((rows, tiles));
        Ok(rows)
    }

    /// Puts the specialisation for some inputs first, with their sizes measured, and gives their rows.
    fn select(&mut self, input: Feed<'_, '_>) -> Result<usize> {
        let (ports, mut best) = (self.dispatcher.ports()[0], None);
        // Several may serve them, and one that has room already needs no more.
        for (place, own) in self.recent.iter_mut().enumerate() {
            if let Ok(Some(rows)) =
                self.dispatcher.rows_in(&own.specialisation, input, &mut own.measured)
            {
                best = best.or(Some((place, rows)));
                if own.covers(input, ports) {
                    best = Some((place, rows));
                    break;
                }
            }
        }
        if let Some((place, rows)) = best {
            self.recent[..=place].rotate_right(1);
            return Ok(rows);
        }
        let (found, rows) = self.dispatcher.find(&Vec::from_iter((0..ports).map(input)))?;
        self.remember(found);
        let Recent { specialisation, measured, .. } = &mut self.recent[0];
        specialisation.sizes.measure(input, measured);
        Ok(rows)
    }

    fn remember(&mut self, specialisation: Arc<Specialisation>) {
        let settings = self.dispatcher.settings();
        let (script, sized) = match &specialisation.form {
            Form::Scripted(script) => (Some(ScriptRun::new(script, settings, self.threads)), None),
            Form::Planned(plans) => (None, plans.is_resizable().then(|| plans.blank())),
        };
        self.ready = None;
        self.recent.insert(
            0,
            Recent { specialisation, script, sized, measured: Measured::default(), covered: None },
        );
        self.recent.truncate(settings.max_signatures);
    }

    fn check_outputs(&self, rows: usize) -> Result<()> {
        let outputs = self.recent[0].sized().map_or(&[][..], SizedPlans::outputs);
        let bytes = outputs.iter().map(|output| output.bytes(rows)).fold(0, usize::saturating_add);
        self.dispatcher.settings().ensure_fits(bytes, || "the outputs".into())
    }
}
