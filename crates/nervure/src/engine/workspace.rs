//! The plans and the working memory for one dispatcher.

use std::sync::Arc;

use nervure_compile::{Dispatcher, Form, Given, Plans, Specialisation};
use nervure_exec::{Advanced, Bindings, Bound, Context, Control, Runner, Tiles};

use super::padded::Padded;
use super::scripted::ScriptRun;
use super::{Feed, Surroundings};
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
    scratch: Scratch,
}

/// What a plan needs only while it runs. It never shrinks, so the segments of a script can share one.
#[derive(Default)]
pub(super) struct Scratch {
    runner: Runner,
    padded: Padded,
}

struct Recent {
    specialisation: Arc<Specialisation>,
    /// With their margins, or 0 if it has none.
    input_bytes: usize,
    script: Option<ScriptRun>,
}

impl Workspace {
    pub fn new(dispatcher: Arc<Dispatcher>, threads: usize) -> Self {
        let [inputs, outputs] = dispatcher.ports();
        let bindings = Bindings::new(inputs, outputs);
        let (recent, scratch) = Default::default();
        Self {
            dispatcher,
            threads,
            recent,
            ready: None,
            are_outputs_sized: false,
            bindings,
            scratch,
        }
    }

    /// Does some work with `scratch` in place of its own. It must be the same one each time.
    pub(super) fn with_scratch<T>(
        &mut self,
        scratch: &mut Scratch,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        std::mem::swap(&mut self.scratch, scratch);
        let result = work(self);
        std::mem::swap(&mut self.scratch, scratch);
        result
    }

    /// Begins a run, and gives its number of rows.
    #[inline]
    pub fn start<'a>(&mut self, input: impl Fn(usize) -> Given<'a> + Copy) -> Result<usize> {
        let suits = |&(rows, _): &(usize, Tiles)| {
            let last = &self.recent[0].specialisation;
            match last.margins() {
                None => last.rows_of(input) == Some(rows),
                Some(_) => self.tightest(&input) == Some((0, rows)),
            }
        };
        match self.ready.filter(suits) {
            Some((rows, tiles)) => {
                self.scratch.runner.start(tiles);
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
        input: impl Fn(usize) -> Given<'a>,
        outputs: &mut [Tensor],
        around: Surroundings<'_>,
    ) -> Result<Advanced> {
        if let Recent { specialisation, script: Some(run), .. } = &mut self.recent[0]
            && let Form::Scripted(script) = &specialisation.form
        {
            return run.advance(script, &input, outputs, around);
        }
        if let Some((plans, (rows, _))) = self.recent[0].specialisation.plans().zip(self.ready)
            && self.scratch.runner.is_fresh()
        {
            around.charge(|| self.dispatcher.price(plans, rows, &input));
        }
        if self.recent[0].specialisation.margins().is_some() {
            return self.advance_padded(&input, outputs, around);
        }
        self.advance_planned(input, outputs, around)
    }

    fn advance_padded(
        &mut self,
        input: Feed<'_, '_>,
        outputs: &mut [Tensor],
        around: Surroundings<'_>,
    ) -> Result<Advanced> {
        let specialisation = self.recent[0].specialisation.clone();
        let margins = specialisation.margins().expect("the caller checked");
        if self.scratch.runner.is_fresh() {
            self.scratch.padded.take_in((margins, &specialisation.inputs), input, outputs.len())?;
        }
        let mut held =
            [&mut self.scratch.padded.inputs, &mut self.scratch.padded.outputs].map(std::mem::take);
        let [inputs, results] = &mut held;
        self.forget_outputs();
        let advanced = self.advance_planned(|port| Given::from(&inputs[port]), results, around);
        [self.scratch.padded.inputs, self.scratch.padded.outputs] = held;
        match advanced {
            Ok(Advanced { finished: true, .. }) => {
                self.scratch.padded.give_out(margins, outputs).and(advanced)
            }
            Ok(_) => advanced,
            // What lay in a margin may be the cause, and a message should give the real sizes.
            Err(error) => {
                let inputs = Vec::from_iter((0..specialisation.inputs.len()).map(input));
                self.remember(self.dispatcher.find_exact(&inputs).map_err(|_| error)?.0);
                self.switch(input)?;
                self.advance_planned(input, outputs, around)
            }
        }
    }

    #[inline]
    fn advance_planned<'a>(
        &mut self,
        input: impl Fn(usize) -> Given<'a>,
        outputs: &mut [Tensor],
        around: Surroundings<'_>,
    ) -> Result<Advanced> {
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

    /// Whether the run that has been started knows the shapes of its outputs.
    pub fn is_planned(&self) -> bool {
        self.ready.is_some()
    }

    /// As [`Self::advance`] for a planned run, whose outputs `bind` gives for its plans and rows.
    #[inline]
    pub fn advance_into<'a: 'b, 'b>(
        &'b mut self,
        input: impl Fn(usize) -> Given<'a>,
        Surroundings { randomness, parallel, control, .. }: Surroundings<'_>,
        bind: impl FnOnce(&mut Bound<'b>, &Plans, usize) -> Result<()>,
    ) -> Result<Advanced> {
        let planned = self.recent[0].specialisation.plans().zip(self.ready);
        let (plans, (rows, tiles)) = planned.expect("a planned run was started");
        // A budget of work must end in the same place however many threads there are.
        if matches!(control, Control::Counted(_))
            && self.scratch.runner.is_fresh()
            && tiles != plans.program().tiles(rows)
        {
            start_tiles(&mut self.scratch.runner, plans, plans.program().tiles(rows))?;
        }
        let (program, mut bound) = (plans.program(), self.bindings.bind());
        (0..program.inputs().len()).for_each(|port| bound.set_input(port, input(port).bytes));
        bind(&mut bound, plans, rows)?;
        let lengths = &self.scratch.padded.lengths;
        self.scratch
            .runner
            .advance(&mut bound, Context { program, randomness, lengths, parallel, control })
    }

    /// Prepares for any run of a planned specialisation with at most `rows` rows.
    pub fn reserve(&mut self, specialisation: &Arc<Specialisation>, rows: usize) -> Result<()> {
        self.recent.retain(|own| !Arc::ptr_eq(&own.specialisation, specialisation));
        self.remember(specialisation.clone());
        specialisation.plans().map_or(Ok(()), |plans| self.make_room(plans, rows))
    }

    fn make_room(&mut self, plans: &Plans, rows: usize) -> Result<()> {
        self.check_outputs(plans, rows)?;
        plans.compile_tiles(plans.tile_sizes(rows))?;
        let most_rows = if plans.obstacle().is_some() { 1 } else { rows.max(1) };
        let (threads, is_alone) = (self.threads.min(most_rows), most_rows == 1);
        plans.tile_sizes(rows).try_for_each(|size| {
            self.scratch.runner.reserve_tile(plans.program(), size, threads, is_alone)
        })
    }

    /// The place of a recent specialisation that takes some inputs, and their rows. Of those with
    /// margins it is the smallest, since a loop that lengthens a value starts short in each run.
    #[inline(never)]
    fn tightest(&self, input: Feed<'_, '_>) -> Option<(usize, usize)> {
        let (mut found, mut least) = (None, usize::MAX);
        for (place, Recent { specialisation, input_bytes, .. }) in self.recent.iter().enumerate() {
            if let Some(rows) =
                (*input_bytes < least).then(|| specialisation.rows_of(input)).flatten()
            {
                (found, least) = (Some((place, rows)), *input_bytes);
            }
        }
        found
    }

    #[inline(never)]
    fn switch(&mut self, input: Feed<'_, '_>) -> Result<usize> {
        (self.ready, self.are_outputs_sized) = (None, false);
        let rows = match self.tightest(input) {
            Some((place, rows)) => {
                self.recent[..=place].rotate_right(1);
                rows
            }
            None => {
                let inputs: Vec<_> = (0..self.dispatcher.ports()[0]).map(input).collect();
                let (found, rows) = self.dispatcher.find(&inputs)?;
                self.remember(found);
                rows
            }
        };
        if let Some(run) = &mut self.recent[0].script {
            run.restart();
            return self.dispatcher.check(input).map(|()| rows);
        }

        let specialisation = self.recent[0].specialisation.clone();
        let plans = specialisation.plans().expect("it has no script");
        // A segment's rows depend on data, and a later run with fewer must be warm too.
        if self.dispatcher.is_inner() {
            self.make_room(plans, rows)?;
        }
        self.check_outputs(plans, rows)?;
        // How far to spread is judged by the plan for the largest tile.
        plans.compile_tiles(plans.program().tiles(rows).sizes().take(1))?;
        let tiles = plans.program().spread_tiles(rows, self.threads);
        start_tiles(&mut self.scratch.runner, plans, tiles)?;
        self.ready = Some((rows, tiles));
        Ok(rows)
    }

    fn remember(&mut self, specialisation: Arc<Specialisation>) {
        let settings = self.dispatcher.settings();
        let script = match &specialisation.form {
            Form::Scripted(script) => Some(ScriptRun::new(script, settings, self.threads)),
            Form::Planned(_) => None,
        };
        self.ready = None;
        let input_bytes = specialisation
            .margins()
            .map_or(0, |_| specialisation.inputs.iter().map(|own| own.bytes(1)).sum());
        self.recent.insert(0, Recent { specialisation, input_bytes, script });
        self.recent.truncate(settings.max_signatures);
    }

    fn check_outputs(&self, plans: &Plans, rows: usize) -> Result<()> {
        let bytes =
            plans.outputs().iter().map(|output| output.bytes(rows)).fold(0, usize::saturating_add);
        self.dispatcher.settings().ensure_fits(bytes, || "the outputs".into())
    }
}

fn start_tiles(runner: &mut Runner, plans: &Plans, tiles: Tiles) -> Result<()> {
    plans.compile_tiles(tiles.sizes())?;
    runner.reserve(plans.program(), tiles).map(|()| runner.start(tiles))
}
