//! A model compiled for one signature.

use std::sync::{Arc, Mutex};

use nervure_compile::{Nested, ROWS, Tile};
use nervure_exec::{Size, SizeProgramBuilder};
use nervure_graph::Graph;
use nervure_tensor::{Result, ensure};

use super::lock;
use crate::planning::compiler::Compiler;
use crate::planning::plans::{GraphPorts, PlanSource};
use crate::signature::open_sizes::{OpenSizes, SizeValues};
use crate::signature::symbols::Symbols;
use crate::{Example, InputView, Pinned, Plans, PortSignature, Script};

/// A model compiled for one input signature.
pub struct Specialisation {
    /// What each input must be. A script that serves any inputs has none.
    pub inputs: Vec<PortSignature>,
    /// Which of the inputs' sizes are open, and the guards on those.
    pub sizes: OpenSizes,
    /// The sizes that would be open, if no operator needed them as plain numbers.
    pub pinned: Vec<Pinned>,
    /// How it runs.
    pub form: Form,
    /// The largest inputs that it has been given.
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

    /// Inputs with the largest of each size that it has been given. It is empty before the first.
    pub fn largest(&self) -> Vec<Example> {
        lock(&self.largest).clone()
    }

    /// Records inputs for [`Self::largest`]. `keeps_value` marks those whose values decide a shape.
    pub(crate) fn record_inputs<'a>(
        &self,
        input: &dyn Fn(usize) -> InputView<'a>,
        keeps_value: &[bool],
    ) -> Result<()> {
        let mut largest = lock(&self.largest);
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
        graph: &mut Graph,
        inputs: &[PortSignature],
        symbols: &Symbols,
    ) -> Result<Option<Self>> {
        let tile = Tile { rows: symbols.sizes[ROWS].clone(), is_lifted: false };
        Self::planned(compiler, graph, inputs, symbols, Ok(tile))
    }

    /// Prepares to compile a separate plan for each tile size, with no other size open.
    pub(crate) fn for_each_tile(
        compiler: &Compiler,
        graph: Graph,
        inputs: Vec<PortSignature>,
        is_lifted: bool,
    ) -> Result<Self> {
        let signatures = match is_lifted {
            true => inputs.iter().map(PortSignature::lifted).collect::<Result<_>>()?,
            false => inputs.clone(),
        };
        let ports =
            GraphPorts::of(&graph, &signatures, is_lifted, &mut SizeProgramBuilder::default())?;
        let source = PlanSource::for_each_tile(graph, inputs, compiler, is_lifted);
        let (sizes, mut example) = (OpenSizes::default(), SizeValues::default());
        sizes.evaluate(|port| signatures[port].example(), &mut example);
        let form = Form::Planned(Plans::new(source, ports, None, example)?.into());
        Ok(Self::new(signatures, sizes, form))
    }

    /// Lifts a model: each port gets a new first axis, with a row for each set of `inputs`.
    pub(crate) fn lifted(
        compiler: &Compiler,
        model: &Graph,
        inputs: Vec<PortSignature>,
    ) -> Result<Self> {
        let graph = compiler.fixed(model, &inputs, 1)?;
        ensure!(
            Script::first_data_dependent_in_signature(&graph)?.is_none(),
            Unsupported,
            "it depends on data"
        );
        Self::for_each_tile(compiler, graph, inputs, true)
    }

    /// Compiles for inputs that have no rows, unless a size gets pinned.
    pub(crate) fn whole(
        compiler: &Compiler,
        model: &Graph,
        inputs: &[PortSignature],
        symbols: &Symbols,
        row_obstacle: &str,
    ) -> Result<Option<Self>> {
        let mut graph = compiler.specialised(model, inputs, symbols, Some(1))?;
        // A branch that has been inlined may bring in what the model itself doesn't have.
        if model.each::<Nested>().next().is_some()
            && let Some(op) = Script::first_data_dependent_in_signature(&graph)?
        {
            let form = Form::Scripted(Script::new(&Arc::new(graph), compiler, op)?);
            let inputs = with_open_sizes(inputs, symbols);
            let sizes = OpenSizes::new(symbols, SizeProgramBuilder::default());
            return Ok(symbols.scope.pins().is_empty().then(|| Self::new(inputs, sizes, form)));
        }
        Self::planned(compiler, &mut graph, inputs, symbols, Err(row_obstacle.into()))
    }

    /// Lowers a specialised graph. `rows` is the tile, or else why the rows aren't independent.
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
        let inputs = with_open_sizes(inputs, symbols);
        let mut program = SizeProgramBuilder::default();
        let mut ports = GraphPorts::of(graph, &inputs, false, &mut program)?;
        let Some(emitted) = compiler.plan(graph, rows.clone().ok())? else { return Ok(None) };
        ports.add_states(&emitted, &mut program);
        let (sizes, mut example) = (OpenSizes::new(symbols, program), SizeValues::default());
        sizes.evaluate(|port| inputs[port].example(), &mut example);
        let plans = Plans::new(PlanSource::Open(emitted.plan), ports, rows.err(), example)?;
        Ok(Some(Self::new(inputs, sizes, Form::Planned(plans.into()))))
    }

    /// Its plans, unless it is a script.
    #[inline]
    pub fn plans(&self) -> Option<&Plans> {
        if let Form::Planned(plans) = &self.form { Some(plans) } else { None }
    }

    /// Its script, if it depends on data.
    pub fn script(&self) -> Option<&Script> {
        if let Form::Scripted(script) = &self.form { Some(script) } else { None }
    }

    /// The number of rows in some inputs, if they have its types and its fixed sizes. Without rows,
    /// it is 1.
    #[inline]
    pub fn rows_of<'a>(&self, input: impl Fn(usize) -> InputView<'a>) -> Option<usize> {
        let mut rows = None;
        let mut ports = self.inputs.iter().enumerate();
        let is_admitted = ports.all(|(port, signature)| signature.admits(input(port), &mut rows));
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

fn with_open_sizes(inputs: &[PortSignature], symbols: &Symbols) -> Vec<PortSignature> {
    let mut inputs = inputs.to_vec();
    let sizes: &[Size] = &symbols.sizes[ROWS + 1..];
    symbols
        .sources
        .iter()
        .zip(sizes)
        .for_each(|(&source, size)| inputs[source.port].open(source, size));
    inputs
}
