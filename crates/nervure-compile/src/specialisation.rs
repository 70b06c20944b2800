//! A model compiled for one signature.

use std::sync::{Arc, Mutex};

use nervure_graph::Graph;
use nervure_tensor::{Result, ensure};

use crate::blueprint::Blueprint;
use crate::compiler::Compiler;
use crate::margins::Proven;
use crate::nested::Nested;
use crate::plans::Tiling;
use crate::{Given, Margins, Pattern, Plans, Script};

/// What serves one signature.
pub struct Specialisation {
    /// What each input must be. A script that serves any inputs has none.
    pub inputs: Vec<Pattern>,
    /// How it runs.
    pub form: Form,
}

/// How a signature runs.
pub enum Form {
    /// Every shape is known ahead.
    Planned(Box<Plans>),
    /// Some shape or branch depends on data.
    Scripted(Script),
}

impl Specialisation {
    /// Proves that the rows which `inputs` mark are independent, or says why they may not be.
    pub(crate) fn tiled(
        compiler: &Compiler,
        (blueprint, model): (&Blueprint, &Graph),
        inputs: Vec<Pattern>,
    ) -> Result<Self> {
        let tiling = Tiling {
            graph: Mutex::new(Some(compiler.with_rows(model, &inputs)?)),
            blueprint: blueprint.clone(),
            inputs: inputs.clone(),
            compiler: compiler.clone(),
            is_lifted: false,
        };
        Ok(Self::planned(Plans::in_tiles(tiling, &inputs)?, inputs))
    }

    /// Compiles for any number of sets of inputs like `inputs`, which each port has as a new first axis.
    pub(crate) fn lifted(
        compiler: &Compiler,
        model: &Blueprint,
        inputs: Vec<Pattern>,
    ) -> Result<Self> {
        let graph = compiler.specialised(&model.whole, &inputs, Some(1))?;
        ensure!(Script::later_obstacle(&graph)?.is_none(), Unsupported, "it depends on data");
        let ports = inputs.iter().map(Pattern::lifted).collect::<Result<Vec<_>>>()?;
        let tiling = Tiling {
            graph: Mutex::new(Some(graph)),
            blueprint: model.clone(),
            inputs,
            compiler: compiler.clone(),
            is_lifted: true,
        };
        Ok(Self::planned(Plans::in_tiles(tiling, &ports)?, ports))
    }

    /// Compiles for inputs that have no rows.
    pub(crate) fn whole(
        compiler: &Compiler,
        model: &Graph,
        inputs: Vec<Pattern>,
        obstacle: String,
    ) -> Result<Self> {
        let graph = compiler.specialised(model, &inputs, Some(1))?;
        // A branch that has been inlined may bring in what the model itself doesn't have.
        if model.each::<Nested>().next().is_some()
            && let Some(obstacle) = Script::later_obstacle(&graph)?
        {
            let script = Script::new(&Arc::new(graph), compiler, obstacle)?;
            return Ok(Self { inputs, form: Form::Scripted(script) });
        }
        Ok(Self::planned(Plans::whole(compiler, graph, &inputs, obstacle)?, inputs))
    }

    /// Compiles the one plan that a proof allows.
    pub(crate) fn with_margins(
        compiler: &Compiler,
        Proven { margins, marked, inputs }: Proven,
    ) -> Option<Self> {
        let graph = compiler.specialised(&marked, &inputs, Some(1)).ok()?;
        let mut plans =
            Plans::whole(compiler, graph, &inputs, "its sizes depend on data".into()).ok()?;
        plans.margins = Some(margins);
        Some(Self::planned(plans, inputs))
    }

    fn planned(plans: Plans, inputs: Vec<Pattern>) -> Self {
        Self { inputs, form: Form::Planned(Box::new(plans)) }
    }

    /// Its margins, if it is one plan that has some.
    #[inline]
    pub fn margins(&self) -> Option<&Margins> {
        self.plans()?.margins.as_ref()
    }

    /// Its plans, unless it is a script.
    #[inline]
    pub fn plans(&self) -> Option<&Plans> {
        if let Form::Planned(plans) = &self.form { Some(plans) } else { None }
    }

    /// The number of rows in some inputs, if they have this signature. Without rows, it is 1.
    #[inline]
    pub fn rows_of<'a>(&self, input: impl Fn(usize) -> Given<'a>) -> Option<usize> {
        if let Some(margins) = self.margins() {
            return margins.admits(&self.inputs, input).then_some(1);
        }
        let mut rows = None;
        self.inputs
            .iter()
            .enumerate()
            .all(|(port, own)| own.admits(input(port), &mut rows))
            .then(|| rows.unwrap_or(1))
    }

    /// Compiles whatever any number of rows could need.
    pub fn complete(&self) -> Result<()> {
        match &self.form {
            Form::Planned(plans) => plans.compile_tiles(plans.tile_sizes(usize::MAX)),
            Form::Scripted(script) => {
                script.dispatchers().iter().try_for_each(|inner| inner.complete())
            }
        }
    }
}
