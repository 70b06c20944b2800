//! The plans and the working memory for one dispatcher.

use std::sync::Arc;

use nervure_dispatch::{
    Dispatcher, Form, InputView, Plans, SizeValues, SizedPlans, Specialisation,
};
use nervure_exec::{Advanced, Bindings, Bound, BoundRun, Context, Control, Runner, Tiles};

use super::scripted::ScriptRun;
use super::{InputFn, RunContext};
use crate::{Result, Tensor};

pub(crate) struct Workspace {
    dispatcher: Arc<Dispatcher>,
    threads: usize,
    /// The specialisations in use, most recent first. This list spares a warm run the model's lock.
    recent: Vec<Recent>,
    /// The rows and tiles that the runner is ready for, in the first of `recent`.
    ready: Option<(usize, Tiles)>,
    /// Whether the caller's output tensors have the shapes for `ready` already.
    are_outputs_sized: bool,
    bindings: Bindings,
    runner: Runner,
}

/// A specialisation, with what a workspace needs to run it.
struct Recent {
    specialisation: Arc<Specialisation>,
    script: Option<ScriptRun>,
    /// This workspace's resized plans, if any size besides the rows is open.
    sized: Option<SizedPlans>,
    size_values: SizeValues,
    /// The last sizes that memory was reserved for, which serves any smaller ones too.
    covered: Option<Vec<usize>>,
}

/// The sizes that decide how much memory a run needs.
fn sizes(
    specialisation: &Specialisation,
    input: InputFn<'_, '_>,
    ports: usize,
) -> impl Iterator<Item = usize> {
    let values = specialisation
        .sizes
        .sources()
        .iter()
        .map(|source| source.read(input(source.port)) as usize);
    (0..ports).flat_map(|port| input(port).shape.iter().copied()).chain(values)
}

impl Recent {
    /// Its plans at the sizes of the last run, unless it is a script.
    #[inline]
    fn sized(&self) -> Option<&SizedPlans> {
        self.sized.as_ref().or(self.specialisation.plans().map(Plans::example))
    }

    /// Whether enough memory has been reserved for some inputs.
    fn covers(&self, input: InputFn<'_, '_>, ports: usize) -> bool {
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
                let resized = plans.resize_tiles(sized, &mut self.size_values, sizes);
                resized.inspect_err(|_| self.covered = None).map(|()| &*sized)
            }
            None => plans.set_tiles(sizes).map(|()| plans.example()),
        }
    }

    fn start_tiles(&mut self, runner: &mut Runner, tiles: Tiles) -> Result<()> {
        runner.reserve(self.set_tiles(tiles.sizes())?.program(), tiles)?;
        runner.start(tiles);
        Ok(())
    }
}

impl Workspace {
    pub fn new(dispatcher: Arc<Dispatcher>, threads: usize) -> Self {
        let [inputs, outputs] = dispatcher.ports();
        Self {
            dispatcher,
            threads,
            recent: Vec::new(),
            ready: None,
            are_outputs_sized: false,
            bindings: Bindings::new(inputs, outputs),
            runner: Runner::default(),
        }
    }

    pub fn dispatcher(&self) -> &Arc<Dispatcher> {
        &self.dispatcher
    }

    /// Calls `work` with `runner` swapped in. The caller must pass the same runner each time.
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
            let Recent { specialisation: last, size_values, .. } = &self.recent[0];
            last.rows_of(input) == Some(rows) && last.sizes.is_unchanged(size_values, input)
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
        context: RunContext<'_>,
    ) -> Result<Advanced> {
        if let Recent { specialisation, script: Some(run), .. } = &mut self.recent[0]
            && let Form::Scripted(script) = &specialisation.form
        {
            return run.advance(script, &input, outputs, context);
        }
        if let Some((plans, (rows, _))) = self.recent[0].specialisation.plans().zip(self.ready)
            && self.runner.is_fresh()
        {
            context.charge(|| self.dispatcher.price(plans, rows, &input));
        }
        let were_sized = std::mem::take(&mut self.are_outputs_sized);
        let advanced = self.advance_into(input, context, |bound, plans, rows| {
            for (port, (tensor, output)) in outputs.iter_mut().zip(plans.outputs()).enumerate() {
                let bytes =
                    if were_sized { tensor.bytes_mut() } else { output.resize(tensor, rows) };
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
        let (rows, _) = self.ready?;
        Some((self.recent.first()?.sized()?, rows))
    }

    /// Goes on with a run that has no script. `bind` binds its outputs, given its plans and its
    /// rows.
    #[inline]
    pub fn advance_into<'a: 'b, 'b>(
        &'b mut self,
        input: impl Fn(usize) -> InputView<'a>,
        context: RunContext<'b>,
        bind: impl FnOnce(&mut Bound<'b>, &SizedPlans, usize) -> Result<()>,
    ) -> Result<Advanced> {
        self.bind(input, context, bind)?.advance()
    }

    /// Binds the buffers of such a run, and leaves it to the caller to advance.
    #[inline]
    pub fn bind<'a: 'b, 'b>(
        &'b mut self,
        input: impl Fn(usize) -> InputView<'a>,
        RunContext { randomness, parallel, control, .. }: RunContext<'b>,
        bind: impl FnOnce(&mut Bound<'b>, &SizedPlans, usize) -> Result<()>,
    ) -> Result<BoundRun<'b>> {
        let (rows, tiles) = self.ready.expect("a planned run was started");
        let last = &mut self.recent[0];
        // A budget of work must end in the same place however many threads there are.
        if matches!(control, Control::Counted(_))
            && self.runner.is_fresh()
            && let Some(alone) = last.sized().map(|plans| plans.program().tiles(rows))
            && alone != tiles
        {
            last.start_tiles(&mut self.runner, alone)?;
        }
        let plans = last.sized().expect("it has no script");
        let (program, mut bound) = (plans.program(), self.bindings.bind());
        (0..program.inputs().len()).for_each(|port| bound.set_input(port, input(port).bytes));
        bind(&mut bound, plans, rows)?;
        Ok(BoundRun::new(
            &mut self.runner,
            bound,
            Context { program, randomness, parallel, control },
        ))
    }

    /// Prepares for any run with at most `rows` rows of a planned specialisation whose other sizes are fixed.
    pub fn reserve(&mut self, specialisation: &Arc<Specialisation>, rows: usize) -> Result<()> {
        self.recent.retain(|recent| !Arc::ptr_eq(&recent.specialisation, specialisation));
        self.push_recent(specialisation.clone());
        self.check_outputs(rows)?;
        self.reserve_tiles(rows)
    }

    /// Whether some inputs can run on the last run's specialisation, with the memory that it has.
    /// It is an error if the model can't take them.
    pub fn serves(&self, input: InputFn<'_, '_>) -> Result<bool> {
        let Some(last) = self.recent.first() else { return Ok(false) };
        let rows =
            self.dispatcher.rows_in(&last.specialisation, input, &mut SizeValues::default())?;
        Ok(rows.is_some() && last.covers(input, self.dispatcher.ports()[0]))
    }

    /// Sets every plan that a run of at most `rows` rows may use, and reserves their memory.
    fn reserve_tiles(&mut self, rows: usize) -> Result<()> {
        let last = &mut self.recent[0];
        let (Some(plans), Some(sized)) = (last.specialisation.plans(), last.sized()) else {
            return Ok(());
        };
        let most_rows = if plans.row_obstacle().is_some() { 1 } else { rows.max(1) };
        let threads = self.threads.min(most_rows);
        plans.tile_sizes(sized.program(), rows).try_for_each(|size| {
            let program = last.set_tiles([size])?.program();
            self.runner.reserve_tile(program, size, threads, most_rows == 1)
        })
    }

    /// Begins a run whose sizes differ from the last one's. This is the slow path of `start`.
    #[inline(never)]
    fn switch(&mut self, input: InputFn<'_, '_>) -> Result<usize> {
        (self.ready, self.are_outputs_sized) = (None, false);
        let rows = self.select(input)?;
        let Recent { specialisation, script, sized, size_values, .. } = &mut self.recent[0];
        if let Some((plans, sized)) = specialisation.plans().zip(sized.as_mut()) {
            plans.resize_ports(sized, size_values);
        }
        if let Some(run) = script {
            run.restart();
            self.dispatcher.check(input)?;
        }
        let ports = self.dispatcher.ports()[0];
        if !self.recent[0].covers(input, ports) {
            let Recent { specialisation, covered, .. } = &mut self.recent[0];
            let mut reserved = covered.take().unwrap_or_default();
            reserved.clear();
            reserved.extend(sizes(specialisation, input, ports));
            if !self.dispatcher.is_inner() {
                self.dispatcher.record_inputs(specialisation, input)?;
            }
            self.check_outputs(rows)?;
            self.reserve_tiles(rows)?;
            self.recent[0].covered = Some(reserved);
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

    /// Moves the specialisation for some inputs to the front, evaluates their sizes, and returns
    /// their row count.
    fn select(&mut self, input: InputFn<'_, '_>) -> Result<usize> {
        let (ports, mut best) = (self.dispatcher.ports()[0], None);
        // Several may serve the inputs. Prefer one that has enough memory already.
        for (place, recent) in self.recent.iter_mut().enumerate() {
            if let Ok(Some(rows)) =
                self.dispatcher.rows_in(&recent.specialisation, input, &mut recent.size_values)
            {
                best = best.or(Some((place, rows)));
                if recent.covers(input, ports) {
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
        self.push_recent(found);
        let Recent { specialisation, size_values, .. } = &mut self.recent[0];
        specialisation.sizes.evaluate(input, size_values);
        Ok(rows)
    }

    fn push_recent(&mut self, specialisation: Arc<Specialisation>) {
        let settings = self.dispatcher.settings();
        let (script, sized) = match &specialisation.form {
            Form::Scripted(script) => (Some(ScriptRun::new(script, settings, self.threads)), None),
            Form::Planned(plans) => (None, plans.is_resizable().then(|| plans.blank())),
        };
        self.ready = None;
        let size_values = SizeValues::default();
        self.recent.insert(0, Recent { specialisation, script, sized, size_values, covered: None });
        self.recent.truncate(settings.max_signatures);
    }

    fn check_outputs(&self, rows: usize) -> Result<()> {
        let outputs = self.recent[0].sized().map_or(&[][..], SizedPlans::outputs);
        let bytes = outputs.iter().map(|output| output.bytes(rows)).fold(0, usize::saturating_add);
        self.dispatcher.settings().ensure_fits(bytes, || "the outputs".into())
    }
}
