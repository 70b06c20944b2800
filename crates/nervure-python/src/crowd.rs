//! A game's crowd, with arrays in place of components.

mod columns;
mod population;

use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard};

use nervure::ecs::Wiring;
use nervure::{DType, Port, Result};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use self::columns::Columns;
use self::population::Population;
use crate::array::NewArray;
use crate::error::{Outcome, exception, guarded, invalid};
use crate::gil::{Pace, exclusive, released};
use crate::model::{Model, value_for};
use crate::value::{Value, dtype_of, typed};

#[pyclass(frozen, module = "nervure._native")]
pub struct Crowd(Mutex<Inner>);

struct Inner {
    population: Population,
    wired: Option<Wired>,
}

struct Wired {
    model: nervure::Model,
    inputs: Vec<Layout>,
    outputs: Vec<Layout>,
    columns: Columns,
    pace: Pace,
}

/// One agent's row of a port.
struct Layout {
    port: Port,
    dtype: DType,
    shape: Vec<usize>,
    bytes: usize,
}

/// A port's position, and the type and shape of one agent's row.
#[derive(FromPyObject)]
struct RowType(usize, i64, Vec<usize>);

impl Layout {
    fn new(port: &Port, code: i64, shape: Vec<usize>) -> Result<Self> {
        let dtype = dtype_of(code)?;
        let bytes = shape.iter().copied().fold(dtype.size(), usize::saturating_mul);
        Ok(Self { port: port.clone(), dtype, shape, bytes })
    }
}

/// The arrays of a call's outputs, and the row and the exception of each agent that failed.
#[derive(IntoPyObject)]
struct Decisions<'py>(Vec<Bound<'py, PyAny>>, Vec<(usize, Bound<'py, PyAny>)>);

#[pymethods]
impl Crowd {
    #[new]
    fn new() -> Self {
        Self(Mutex::new(Inner { population: Population::new(), wired: None }))
    }

    /// Compiles a model for the agents, who keep their states. If it fails, nothing changes.
    fn wire(
        &self,
        model: &Bound<'_, Model>,
        inputs: Vec<RowType>,
        outputs: Vec<RowType>,
        states: Vec<(usize, usize)>,
        constants: Vec<(usize, Bound<'_, PyAny>)>,
        seed: u64,
    ) -> Outcome {
        let (py, ports, model) = (model.py(), model.get(), model.get().model.clone());
        let input = |RowType(at, code, shape)| Layout::new(ports.input(at)?, code, shape);
        let output = |RowType(at, code, shape)| Layout::new(model.output(at)?, code, shape);
        let inputs = inputs.into_iter().map(input).collect::<Result<Vec<_>>>()?;
        let outputs = outputs.into_iter().map(output).collect::<Result<Vec<_>>>()?;

        let (mut wiring, mut columns) = (Wiring::new().seed(seed), Columns::default());
        for Layout { port, bytes, .. } in &inputs {
            wiring = columns.wire_input(wiring, port, *bytes);
        }
        for Layout { port, bytes, .. } in &outputs {
            wiring = columns.wire_output(wiring, port, *bytes);
        }
        for (output, input) in states {
            wiring = wiring.state(model.output(output)?, ports.input(input)?);
        }
        for (input, value) in &constants {
            let port = ports.input(*input)?;
            wiring = wiring.constant(port, value_for(port, value)?.view()?.to_tensor()?);
        }
        let crowd = released(py, || nervure::ecs::Crowd::new(&model, &wiring))?;
        let mut inner = self.lock()?;
        inner.population.set_crowd(crowd);
        inner.wired = Some(Wired { model, inputs, outputs, columns, pace: Pace::default() });
        Ok(())
    }

    /// Has some agents decide. `inputs` are in the order of wiring, with a row for each id.
    fn run<'py>(
        &self,
        ids: &Bound<'py, PyAny>,
        reset: Option<&Bound<'py, PyAny>>,
        inputs: Vec<Bound<'py, PyAny>>,
    ) -> Outcome<Decisions<'py>> {
        let (py, inner) = (ids.py(), &mut *self.lock()?);
        let (population, wired) = (&mut inner.population, inner.wired.as_mut());
        let wired = wired.filter(|wired| wired.inputs.len() == inputs.len());
        let wired = wired.ok_or_else(|| invalid("the crowd isn't wired for these inputs"))?;
        let ids = Value::new(ids, Some(DType::U64), None, &"the ids")?;
        let ids = ids.view()?.as_slice::<u64>()?;
        let reset = reset.map(|mask| Value::new(mask, Some(DType::Bool), None, &"the mask"));
        let reset = reset.transpose()?;
        let reset = reset.as_ref().map_or(Ok(&[][..]), |mask| mask.view()?.as_slice::<bool>())?;

        let values = wired.inputs.iter().zip(&inputs).map(|(it, value)| value_for(&it.port, value));
        let values = values.collect::<Outcome<Vec<_>>>()?;
        let mut sources = Vec::new();
        for (Layout { port, dtype, bytes, .. }, value) in wired.inputs.iter().zip(&values) {
            let view = value.view()?;
            if (view.dtype(), view.as_bytes().len()) != (*dtype, bytes.saturating_mul(ids.len())) {
                return Err(invalid(format_args!("{port} needs a row for each agent")).into());
            }
            sources.push(view.as_bytes());
        }
        let new = |it: &Layout| NewArray::new(py, it.dtype, &[&[ids.len()], &*it.shape].concat());
        let mut arrays = wired.outputs.iter().map(new).collect::<PyResult<Vec<_>>>()?;
        let mut targets = Vec::from_iter(arrays.iter_mut().map(NewArray::bytes_mut));

        let mut failures = Vec::new();
        wired.pace.run(py, &wired.model, [ids.len()].into_iter(), || {
            population.activate(ids)?;
            population.reset_rows(reset);
            wired.columns.lend(&sources, &mut targets, || failures = population.decide());
            Ok(())
        })?;

        let mut errors = Vec::new();
        for (row, error) in failures {
            for (target, Layout { bytes, .. }) in targets.iter_mut().zip(&wired.outputs) {
                target[row * bytes..][..*bytes].fill(MaybeUninit::new(0));
            }
            errors.push((row, exception(py, &error)?));
        }
        let arrays = arrays.into_iter().zip(&wired.outputs).map(|(it, row)| typed(it, row.dtype));
        Ok(Decisions(arrays.collect::<PyResult<_>>()?, errors))
    }

    fn ids(&self) -> Outcome<Vec<u64>> {
        Ok(self.lock()?.population.ids())
    }

    fn contains(&self, id: u64) -> Outcome<bool> {
        Ok(self.lock()?.population.agent(id).is_some())
    }

    fn step(&self, id: u64) -> Outcome<u64> {
        Ok(self.lock()?.population.known_agent(id)?.stream().step())
    }

    fn state<'py>(&self, py: Python<'py>, id: u64) -> Outcome<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, self.lock()?.population.known_agent(id)?.state()))
    }

    fn reset(&self, ids: Vec<u64>) -> Outcome {
        let population = &mut self.lock()?.population;
        ids.into_iter().for_each(|id| population.reset(id));
        Ok(())
    }

    fn remove(&self, ids: Vec<u64>) -> Outcome {
        let population = &mut self.lock()?.population;
        ids.into_iter().for_each(|id| population.remove(id));
        Ok(())
    }

    fn save_agent(&self, id: u64) -> Outcome<Vec<u8>> {
        guarded(|| self.lock()?.population.save(id))
    }

    fn load_agent(&self, saved: &[u8], is_trusted: bool) -> Outcome<u64> {
        guarded(|| self.lock()?.population.load(saved, is_trusted))
    }
}

impl Crowd {
    fn lock(&self) -> Result<MutexGuard<'_, Inner>> {
        exclusive(&self.0, "crowd")
    }
}
