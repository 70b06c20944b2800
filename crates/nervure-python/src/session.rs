//! Runs.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use nervure::{AxisKey, Port, Result, Stream, TensorView};
use nervure_cli::{Profile, Trace};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};

use crate::error::{Outcome, guarded};
use crate::gil::{Pace, exclusive, released};
use crate::model::{Model, position, value_for, views};
use crate::value::to_python;

struct Runner {
    session: nervure::Session,
    pace: Pace,
}

impl Runner {
    fn new(model: &Model) -> Self {
        Self { session: model.model.session(), pace: Pace::default() }
    }

    /// Runs the model, and copies the outputs at some positions into new arrays.
    fn run<'py>(
        &mut self,
        py: Python<'py>,
        model: &nervure::Model,
        inputs: &[(&Port, TensorView<'_>)],
        wanted: Option<&[usize]>,
    ) -> Outcome<Bound<'py, PyList>> {
        let sizes = inputs.iter().flat_map(|(port, view)| {
            [port.position(), view.as_bytes().len()].into_iter().chain(view.shape().iter().copied())
        });
        let (session, slot) = (&mut self.session, &mut None);
        let result = &mut *slot;
        self.pace
            .run(py, model, sizes, move || session.run(inputs).map(|it| *result = Some(it)))?;
        let (outputs, arrays) = (slot.expect("the run has finished"), PyList::empty(py));
        for number in 0..wanted.map_or(outputs.len(), <[_]>::len) {
            let output = outputs.get(wanted.map_or(number, |wanted| wanted[number]))?;
            arrays.append(to_python(py, output.view())?)?;
        }
        Ok(arrays)
    }
}

#[pyclass(frozen, module = "nervure._native")]
pub struct Session {
    model: Py<Model>,
    /// The `PortIndex` of the inputs.
    index: Py<PyDict>,
    /// The positions of the outputs that a run returns.
    outputs: Vec<usize>,
    runner: Mutex<Runner>,
}

/// Some open axes: all of one name, or one of an input.
#[derive(FromPyObject)]
enum Axes {
    Named(String),
    Of(usize, usize),
}

#[pymethods]
impl Session {
    #[new]
    fn new(model: Py<Model>, index: Py<PyDict>, outputs: Vec<usize>) -> Self {
        Self { runner: Runner::new(model.get()).into(), model, index, outputs }
    }

    fn copy(&self, py: Python<'_>) -> Outcome<Self> {
        let original = &mut self.lock()?.session;
        let session = released(py, move || Ok(original.clone()))?;
        Ok(Self {
            model: self.model.clone_ref(py),
            index: self.index.clone_ref(py),
            outputs: self.outputs.clone(),
            runner: Runner { session, pace: Pace::default() }.into(),
        })
    }

    fn run<'py>(&self, inputs: &Bound<'py, PyDict>) -> Outcome<Bound<'py, PyList>> {
        let (py, model) = (inputs.py(), self.model.get());
        let values = model.values(self.index.bind(py), inputs)?;
        self.lock()?.run(py, &model.model, &views(&values)?, Some(&self.outputs))
    }

    /// Returns the profile as text, and as JSON.
    fn profile(&self, inputs: &Bound<'_, PyDict>, runs: usize) -> Outcome<(String, String)> {
        let values = self.model.get().values(self.index.bind(inputs.py()), inputs)?;
        let (views, session) = (views(&values)?, &mut self.change()?.session);
        let profile = released(inputs.py(), || Profile::measure(session, &views[..], runs))?;
        Ok((profile.to_string(), profile.to_json()))
    }

    fn trace(&self, inputs: &Bound<'_, PyDict>, runs: usize) -> Outcome<String> {
        let values = self.model.get().values(self.index.bind(inputs.py()), inputs)?;
        let (views, session) = (views(&values)?, &mut self.change()?.session);
        released(inputs.py(), || Ok(Trace::record(session, &views[..], runs)?.to_string()))
    }

    fn reserve(&self, py: Python<'_>, rows: usize) -> Outcome {
        let session = &mut self.lock()?.session;
        released(py, || session.reserve(rows))
    }

    fn reserve_sizes(&self, py: Python<'_>, bounds: Vec<(Axes, usize)>) -> Outcome {
        let (session, model) = (&mut self.lock()?.session, self.model.get());
        released(py, || {
            let keyed = bounds.into_iter().map(|(axes, most)| {
                let key: Box<dyn AxisKey> = match axes {
                    Axes::Named(name) => Box::new(name),
                    Axes::Of(input, axis) => Box::new((model.input(input)?, axis)),
                };
                Ok((key, most))
            });
            session.reserve_sizes(keyed.collect::<Result<Vec<_>>>()?)
        })
    }

    fn feed_back(&self, py: Python<'_>, output: usize, input: usize) -> Outcome {
        let (session, input) = (&mut self.change()?.session, self.model.get().input(input)?);
        released(py, || session.feed_back(output, input))
    }

    fn state<'py>(&self, py: Python<'py>, input: usize) -> Outcome<Option<Bound<'py, PyAny>>> {
        let (runner, input) = (self.lock()?, self.model.get().input(input)?);
        let state = guarded(|| runner.session.state(input))?;
        state.map(|state| to_python(py, state.view())).transpose()
    }

    fn set_state(&self, input: usize, value: &Bound<'_, PyAny>) -> Outcome {
        let input = self.model.get().input(input)?;
        let value = value_for(input, value)?;
        guarded(|| self.change()?.session.set_state(input, value.view()?))
    }

    fn reset_state(&self) -> Outcome {
        self.change()?.session.reset_state();
        Ok(())
    }

    fn truncate_state(&self, len: usize) -> Outcome {
        guarded(|| self.change()?.session.truncate_state(len))
    }

    fn set_seed(&self, seed: u64) -> Outcome {
        self.lock()?.session.set_seed(seed);
        Ok(())
    }

    fn step(&self) -> Outcome<u64> {
        Ok(self.lock()?.session.step())
    }

    fn set_step(&self, step: u64) -> Outcome {
        self.lock()?.session.set_step(step);
        Ok(())
    }

    fn streams(&self) -> Outcome<Vec<(u64, u64)>> {
        Ok(self.lock()?.session.streams().iter().map(|it| (it.id(), it.step())).collect())
    }

    fn set_streams(&self, streams: Vec<(u64, u64)>) -> Outcome {
        self.lock()?.session.set_streams(streams.iter().map(|&(id, step)| Stream::new(id, step)));
        Ok(())
    }
}

impl Session {
    fn lock(&self) -> Result<MutexGuard<'_, Runner>> {
        exclusive(&self.runner, "session")
    }

    /// Locks it for a change to its state, after which the last run says nothing of the next.
    fn change(&self) -> Result<MutexGuard<'_, Runner>> {
        let mut runner = self.lock()?;
        runner.pace = Pace::default();
        Ok(runner)
    }
}

/// Runs with no state, from any number of threads. Each call borrows a session that is idle.
#[pyclass(frozen, module = "nervure._native")]
pub struct SessionPool {
    model: Py<Model>,
    input_index: Py<PyDict>,
    output_index: Py<PyDict>,
    seed: u64,
    /// The next run's step. The sessions share it, so that no two runs draw the same numbers.
    step: AtomicU64,
    /// It is locked only while the GIL is held, so a `fork` never finds it locked.
    #[expect(clippy::vec_box, reason = "a call takes the box itself")]
    idle: Mutex<Vec<Box<Runner>>>,
}

#[pymethods]
impl SessionPool {
    #[new]
    fn new(
        model: Py<Model>,
        input_index: Py<PyDict>,
        output_index: Py<PyDict>,
        seed: u64,
        step: u64,
    ) -> Self {
        Self { model, input_index, output_index, seed, step: step.into(), idle: Mutex::default() }
    }

    /// Gives the outputs that have some keys, or else all of them.
    fn run<'py>(
        &self,
        keys: Option<&Bound<'py, PyAny>>,
        inputs: &Bound<'py, PyDict>,
    ) -> Outcome<Bound<'py, PyList>> {
        let (py, model) = (inputs.py(), self.model.get());
        let positions = |keys: &Bound<'py, PyAny>| -> PyResult<Vec<_>> {
            keys.try_iter()?.map(|key| position(self.output_index.bind(py), &key?)).collect()
        };
        let wanted = keys.map(positions).transpose()?;
        let values = model.values(self.input_index.bind(py), inputs)?;
        let views = views(&values)?;

        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let mut runner = idle().pop().unwrap_or_else(|| Box::new(Runner::new(model)));
        runner.session.set_seed(self.seed);
        runner.session.set_step(self.step.fetch_add(1, Relaxed));
        let outputs = runner.run(py, &model.model, &views, wanted.as_deref());
        idle().push(runner);
        outputs
    }

    fn step(&self) -> u64 {
        self.step.load(Relaxed)
    }
}
