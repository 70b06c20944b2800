//! A model compiled for one signature.

use std::sync::{Arc, Mutex, PoisonError};

use nervure_exec::{Size, SizeProgramBuilder};
use nervure_graph::Graph;
use nervure_tensor::{Result, ensure};

use crate::Pinned;
use crate::planning::compiler::Compiler;
use crate::planning::plans::{Ports, Source};
use crate::signature::open_sizes::{Measured, OpenSizes};
use crate::signature::symbols::Symbols;
use crate::{Example, InputView, Plans, PortSignature, Script};
use nervure_compile::Nested;
use nervure_compile::ROWS;
use nervure_compile::Tile;

/// What serves one signature.
pub struct Specialisation {
    /// What each input must be. A script that serves any inputs has none.
    pub inputs: Vec<PortSignature>,
    /// Which of their sizes are open, and what those must meet.
    pub sizes: OpenSizes,
    /// The sizes that would be open, if no operator needed them as plain numbers.
    pub pinned: Vec<Pinned>,
    /// How it runs.
    pub form: Form,
    /// The largest inputs that it has met.
    largest: Mutex<Vec<Example>>,
}

/// How a signature runs.
pub enum Form {
    /// Every shape follows from those of the inputs.
    Planned(Box<Plans>),
    /// Some shape or branch depends on data.
    Scripted(Script),
}

impl Specialisation {
    pub(crate) fn new(inputs: Vec<PortSignature>, sizes: OpenSizes, form: Form) -> Self {
        Self { inputs, sizes, pinned: Vec::new(), form, largest: Mutex::default() }
    }

    /// Inputs in which each size is the largest that it has met. There are none until it meets some.
    pub fn largest(&self) -> Vec<Example> {
        self.largest.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Takes note of some inputs that it serves. `keeps_value` says whose elements decide a shape.
    pub(crate) fn meet<'a>(
        &self,
        input: &dyn Fn(usize) -> InputView<'a>,
        keeps_value: &[bool],
    ) -> Result<()> {
        let mut largest = self.largest.lock().unwrap_or_else(PoisonError::into_inner);
        for (port, &keeps_value) in keeps_value.iter().enumerate() {
            match largest.get_mut(port) {
                Some(example) => example.cover(input(port))?,
                None => largest.push(Example::of(input(port), keeps_value)?),
            }
        }
        Ok(())
    }

    /// Compiles a graph whose rows have been proved independent, unless a size gets pinned.
    pub(crate) fn tiled(
        compiler: &Compiler,
        mut graph: Graph,
        inputs: &[PortSignature],
        symbols: &Symbols,
    ) -> Result<Option<Self>> {
        let tile = Tile { rows: symbols.sizes[ROWS].clone(), is_lifted: false };
        Self::planned(compiler, &mut graph, inputs, symbols, Ok(tile))
    }

    /// The same, with a plan for each size of tile and no other size open.
    pub(crate) fn for_each_tile(
        compiler: &Compiler,
        graph: Graph,
        inputs: Vec<PortSignature>,
        is_lifted: bool,
    ) -> Result<Self> {
        let given = match is_lifted {
            true => inputs.iter().map(PortSignature::lifted).collect::<Result<_>>()?,
            false => inputs.clone(),
        };
        let ports = Ports::of(&graph, &given, is_lifted, &mut SizeProgramBuilder::default())?;
        let (source, sizes, mut example) = (
            Source::for_each_tile(graph, inputs, compiler, is_lifted),
            OpenSizes::default(),
            Measured::default(),
        );
        sizes.measure(|port| given[port].example(), &mut example);
        let form = Form::Planned(Plans::new(source, ports, None, example)?.into());
        Ok(Self::new(given, sizes, form))
    }

    /// Compiles for any number of sets of inputs like `inputs`, which each port has as a new first axis.
    pub(crate) fn lifted(
        compiler: &Compiler,
        model: &Graph,
        inputs: Vec<PortSignature>,
    ) -> Result<Self> {
        let graph = compiler.fixed(model, &inputs, 1)?;
        ensure!(Script::later_obstacle(&graph)?.is_none(), Unsupported, "it depends on data");
        Self::for_each_tile(compiler, graph, inputs, true)
    }

    /// Compiles for inputs that have no rows, unless a size gets pinned.
    pub(crate) fn whole(
        compiler: &Compiler,
        model: &Graph,
        inputs: &[PortSignature],
        symbols: &Symbols,
        obstacle: String,
    ) -> Result<Option<Self>> {
        let mut graph = compiler.specialised(model, inputs, symbols, Some(1))?;
        // A branch that has been inlined may bring in what the model itself doesn't have.
        if model.each::<Nested>().next().is_some()
            && let Some(obstacle) = Script::later_obstacle(&graph)?
        {
            let form = Form::Scripted(Script::new(&Arc::new(graph), compiler, obstacle)?);
            let (inputs, sizes) =
                (opened(inputs, symbols), OpenSizes::new(symbols, SizeProgramBuilder::default()));
            return Ok(symbols.scope.pins().is_empty().then(|| Self::new(inputs, sizes, form)));
        }
        Self::planned(compiler, &mut graph, inputs, symbols, Err(obstacle))
    }

    /// `rows` has the tile, or else why the rows aren't independent.
    fn planned(
        compiler: &Compiler,
        graph: &mut Graph,
        inputs: &[PortSignature],
        symbols: &Symbols,
        rows: Result<Tile, String>,
    ) -> Result<Option<Self>> {
        nervure_compile::pin_unknown_sizes(graph)?;
        if !symbols.scope.pins().is_empty() {
            return Ok(None);
        }
        let (inputs, mut program) = (opened(inputs, symbols), SizeProgramBuilder::default());
        let mut ports = Ports::of(graph, &inputs, false, &mut program)?;
        let Some(emitted) = compiler.plan(graph, rows.clone().ok())? else { return Ok(None) };
        ports.keep_states(&emitted, &mut program);
        let (sizes, mut example) = (OpenSizes::new(symbols, program), Measured::default());
        sizes.measure(|port| inputs[port].example(), &mut example);
        let plans = Plans::new(Source::Open(emitted.plan), ports, rows.err(), example)?;
        Ok(Some(Self::new(inputs, sizes, Form::Planned(plans.into()))))
    }

    /// Its plans, unless it is a script.
    #[inline]
    pub fn plans(&self) -> Option<&Plans> {
        if let Form::Planned(plans) = &self.form { Some(plans) } else { None }
    }

    /// The number of rows in some inputs, if they have its types and its fixed sizes. Without rows,
    /// it is 1.
    #[inline]
    pub fn rows_of<'a>(&self, input: impl Fn(usize) -> InputView<'a>) -> Option<usize> {
        let mut rows = None;
        let is_admitted = self
            .inputs
            .iter()
            .enumerate()
            .all(|(port, pattern)| pattern.admits(input(port), &mut rows));
        is_admitted.then(|| rows.unwrap_or(1))
    }

    /// Compiles whatever any number of rows could need.
    pub fn complete(&self) -> Result<()> {
        match &self.form {
            Form::Planned(plans) => plans.complete(),
            Form::Scripted(script) => {
                script.dispatchers().iter().try_for_each(|inner| inner.complete())
            }
        }
    }
}

fn opened(inputs: &[PortSignature], symbols: &Symbols) -> Vec<PortSignature> {
    let mut inputs = inputs.to_vec();
    let sizes: &[Size] = &symbols.sizes[ROWS + 1..];
    symbols.sites.iter().zip(sizes).for_each(|(&site, size)| inputs[site.port].open(site, size));
    inputs
}
