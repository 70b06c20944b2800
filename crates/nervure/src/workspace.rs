//! The plans and the working memory of one session.

use std::sync::Arc;

use nervure_compile::{Given, Specialisation};
use nervure_exec::{Advanced, Bound, Context, Control, Randomness, Runner, Tiles};
use nervure_tensor::ensure;

use crate::{Model, Result};

pub(crate) struct Workspace {
    pub model: Model,
    pub randomness: Randomness,
    /// Most recently used first. Having a list of its own keeps a warm run off the model's lock.
    recent: Vec<Arc<Specialisation>>,
    /// The rows and tiles that the runner is ready for, in the first of `recent`.
    ready: Option<(usize, Tiles)>,
    runner: Runner,
}

impl Workspace {
    pub fn new(model: Model) -> Self {
        Self {
            model,
            randomness: Randomness::default(),
            recent: Vec::new(),
            ready: None,
            runner: Runner::default(),
        }
    }

    /// Begins a run. It says whether the outputs' shapes may differ from those of the last one.
    #[inline]
    pub fn start<'a>(&mut self, input: impl Fn(usize) -> Given<'a> + Copy) -> Result<bool> {
        let same = self.ready.filter(|&(rows, _)| self.recent[0].rows_of(input) == Some(rows));
        let (rows, tiles) = match same {
            Some(ready) => ready,
            None => self.switch(&input)?,
        };
        let streams = self.randomness.streams.len();
        ensure!(
            streams == 0 || streams == rows,
            InvalidInput,
            "the session has {streams} random streams, but the run needs {rows}"
        );
        self.ready = Some((rows, tiles));
        self.runner.start(tiles);
        Ok(same.is_none())
    }

    /// The specialisation and the row count of the run that has been started.
    #[inline]
    pub fn current(&self) -> (&Specialisation, usize) {
        (&self.recent[0], self.ready.expect("a run was started").0)
    }

    /// Goes on with the run that has been started.
    #[inline]
    pub fn advance(&mut self, bound: &mut Bound<'_>, control: Control<'_>) -> Result<Advanced> {
        let context = Context {
            program: self.recent[0].program(),
            randomness: &self.randomness,
            parallel: self.model.0.parallel.as_deref(),
            control,
        };
        let advanced = self.runner.advance(bound, context)?;
        if advanced.finished {
            self.randomness.advance();
        }
        Ok(advanced)
    }

    /// Prepares for any run of this specialisation with at most `rows` rows.
    pub fn reserve(&mut self, specialisation: &Arc<Specialisation>, rows: usize) -> Result<()> {
        self.check_outputs(specialisation, rows)?;
        specialisation.compile_tiles(specialisation.tile_sizes(rows))?;
        let (threads, is_alone) = match specialisation.obstacle() {
            Some(_) => (1, true),
            None => (self.threads().min(rows.max(1)), rows <= 1),
        };
        for size in specialisation.tile_sizes(rows) {
            self.runner.reserve_tile(specialisation.program(), size, threads, is_alone)?;
        }
        let streams = &mut self.randomness.streams;
        let room = streams.try_reserve(rows.saturating_sub(streams.len()));
        ensure!(room.is_ok(), Limit, "there is no memory for {rows} rows");
        self.recent.retain(|own| !Arc::ptr_eq(own, specialisation));
        self.remember(specialisation.clone());
        Ok(())
    }

    #[inline(never)]
    fn switch<'a>(&mut self, input: &dyn Fn(usize) -> Given<'a>) -> Result<(usize, Tiles)> {
        self.ready = None;
        let mut known = self.recent.iter().enumerate();
        let rows = match known.find_map(|(place, own)| Some((place, own.rows_of(input)?))) {
            Some((place, rows)) => {
                self.recent[..=place].rotate_right(1);
                rows
            }
            None => {
                let inputs: Vec<_> = (0..self.model.inputs().len()).map(input).collect();
                let (found, rows) = self.model.0.dispatcher.find(&inputs)?;
                self.remember(found);
                rows
            }
        };
        let (specialisation, program) = (&self.recent[0], self.recent[0].program());
        self.check_outputs(specialisation, rows)?;
        // How far to spread is judged by the plan for the largest tile.
        specialisation.compile_tiles(program.tiles(rows).sizes().take(1))?;
        let tiles = program.spread_tiles(rows, self.threads());
        specialisation.compile_tiles(tiles.sizes())?;
        self.runner.reserve(program, tiles)?;
        Ok((rows, tiles))
    }

    fn remember(&mut self, specialisation: Arc<Specialisation>) {
        self.ready = None;
        self.recent.insert(0, specialisation);
        self.recent.truncate(self.model.0.dispatcher.settings().max_signatures);
    }

    fn check_outputs(&self, specialisation: &Specialisation, rows: usize) -> Result<()> {
        let sizes = specialisation.outputs().iter().map(|output| output.bytes(rows));
        let bytes = sizes.fold(0, usize::saturating_add);
        self.model.0.dispatcher.settings().ensure_fits(bytes, || "the outputs".into())
    }

    fn threads(&self) -> usize {
        self.model.0.parallel.as_ref().map_or(1, |parallel| parallel.threads().max(1))
    }
}
