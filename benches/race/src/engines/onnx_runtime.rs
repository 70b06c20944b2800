//! ONNX Runtime: full optimisation, free dimensions fixed, and inputs and outputs bound.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nervure_tensor::{DType, Tensor, with_element};
use ort::environment::Environment;
use ort::logging::LogLevel;
use ort::session::builder::GraphOptimizationLevel;
use ort::session::{IoBinding, Session, SessionOutputs};
use ort::value::{DynTensor, ValueType};

use super::{Engine, RunSet, Runner, signed_shape, unsigned_shape};
use crate::suites::Measure;
use crate::timing::time_calls;
use crate::workload::{Expected, State, Workload};

/// [`with_element`] over the types that `ort` shares with us.
macro_rules! with_shared_element {
    ($dtype:expr, $T:ident => $body:expr) => {{
        let dtype: DType = $dtype;
        with_element!(dtype, $T in [F32: f32, F64: f64, Bool: bool, I8: i8, I32: i32, I64: i64, U8: u8]
            => $body, else bail!("the race can't pass {dtype} to ONNX Runtime"))
    }};
}

pub struct OnnxRuntime {
    pub environment: Environment,
    library: PathBuf,
}

struct Loaded<'a> {
    binding: IoBinding,
    /// If there are states, the binding for the next run, which has their two buffers exchanged.
    next_binding: Option<IoBinding>,
    session: Session,
    /// Outputs that some exports declare with the wrong shape. ONNX Runtime refuses a bound buffer
    /// for them, even the one that it allocated in the run before.
    misdeclared: Vec<&'a str>,
    workload: &'a Workload,
}

impl OnnxRuntime {
    pub fn start() -> Result<Self> {
        let library = std::env::var_os("ORT_DYLIB_PATH").context("ORT_DYLIB_PATH isn't set")?;
        let environment = ort::init_from(&library)?.with_telemetry(false).build()?;
        environment.set_log_level(LogLevel::Error);
        Ok(Self { environment, library: library.into() })
    }

    fn open(&self, workload: &Workload, fixed_dims: &[(String, i64)]) -> ort::Result<Session> {
        let mut builder = Session::builder(&self.environment)?
            .with_optimization_level(GraphOptimizationLevel::All)?
            .with_intra_threads(workload.threads)?;
        for (name, size) in fixed_dims {
            builder = builder.with_dimension_override(name, *size)?;
        }
        builder.commit_from_file(&workload.model)
    }

    /// The size that the workload gives to each named dimension of the model's inputs.
    fn named_dims(&self, workload: &Workload) -> Result<Vec<(String, i64)>> {
        let mut dims = Vec::new();
        for input in self.open(workload, &[])?.inputs() {
            if let ValueType::Tensor { dimension_symbols, .. } = input.dtype() {
                let sizes = signed_shape(workload.input(input.name())?);
                dims.extend(dimension_symbols.iter().cloned().zip(sizes));
            }
        }
        dims.retain(|(name, _)| !name.is_empty());
        Ok(dims)
    }
}

impl Engine for OnnxRuntime {
    fn version(&self) -> String {
        let library = self.library.to_string_lossy();
        library.rsplit_once(".so.").map_or("of unknown version", |(_, version)| version).to_owned()
    }

    fn load<'a>(&self, workload: &'a Workload) -> Result<Box<dyn Runner + 'a>> {
        let fixed_dims = match workload.measure {
            Measure::WarmRun | Measure::Agents(_) | Measure::Block(_) => {
                self.named_dims(workload)?
            }
            // Learning the names takes a second load, which would be on the clock.
            Measure::FirstResult | Measure::Sizes => Vec::new(),
        };
        let session = self.open(workload, &fixed_dims)?;
        let (mut binding, misdeclared) = bind(workload, &session)?;
        let mut next_binding = None;
        if !workload.states.is_empty() {
            let (next, _) = next_binding.insert(bind(workload, &session)?);
            for State { output, input } in &workload.states {
                let state = || copy_of(workload.input(input)?, &session);
                let (old, new) = (state()?, state()?);
                binding.bind_input(input, &old)?;
                next.bind_input(input, &new)?;
                binding.bind_output(output, new)?;
                next.bind_output(output, old)?;
            }
        }
        let next_binding = next_binding.map(|(binding, _)| binding);
        Ok(Box::new(Loaded { binding, next_binding, session, misdeclared, workload }))
    }

    fn open_sized<'a>(
        &self,
        workload: &'a Workload,
        inputs: Vec<Vec<Tensor>>,
    ) -> Result<RunSet<'a>> {
        let mut session = self.open(workload, &[])?;
        let copies = |set: &Vec<Tensor>| {
            set.iter().map(|tensor| copy_of(tensor, &session)).collect::<Result<Vec<_>>>()
        };
        let sets = inputs.iter().map(copies).collect::<Result<Vec<_>>>()?;
        Ok(Box::new(move |number| {
            let names = workload.inputs.iter().map(|(name, _)| name.as_str());
            session.run(Vec::from_iter(names.zip(&sets[number])))?;
            Ok(())
        }))
    }
}

/// Binds the inputs and the outputs, and lists the outputs that can't be bound.
fn bind<'a>(workload: &'a Workload, session: &Session) -> Result<(IoBinding, Vec<&'a str>)> {
    let mut binding = session.create_binding()?;
    for (name, tensor) in &workload.inputs {
        binding.bind_input(name, &copy_of(tensor, session)?)?;
    }
    let mut misdeclared = Vec::new();
    for Expected { name, tensor, .. } in &workload.expected {
        if fits_declaration(session, name, tensor) {
            binding.bind_output(name, allocate_like(tensor, session)?)?;
        } else {
            misdeclared.push(name.as_str());
        }
    }
    Ok((binding, misdeclared))
}

fn copy_of(tensor: &Tensor, session: &Session) -> Result<DynTensor> {
    let mut copy = allocate_like(tensor, session)?;
    with_shared_element!(tensor.dtype(), T => {
        let (_, elements) = copy.try_extract_tensor_mut::<T>()?;
        elements.copy_from_slice(tensor.as_slice()?);
    });
    Ok(copy)
}

fn fits_declaration(session: &Session, name: &str, tensor: &Tensor) -> bool {
    let output = session.outputs().iter().find(|output| output.name() == name);
    output.and_then(|output| output.dtype().tensor_shape()).is_some_and(|declared| {
        let sizes = signed_shape(tensor);
        declared.len() == sizes.len()
            && declared.iter().zip(sizes).all(|(&dim, size)| dim < 0 || dim == size)
    })
}

fn allocate_like(tensor: &Tensor, session: &Session) -> Result<DynTensor> {
    with_shared_element!(tensor.dtype(), T => {
        Ok(ort::value::Tensor::<T>::new(session.allocator(), signed_shape(tensor))?.upcast())
    })
}

impl Loaded<'_> {
    fn run(&mut self) -> Result<SessionOutputs<'_>> {
        for &name in &self.misdeclared {
            self.binding.bind_output_to_device(name, &self.session.allocator().memory_info())?;
        }
        Ok(self.session.run_binding(&self.binding)?)
    }
}

impl Runner for Loaded<'_> {
    fn outputs(&mut self) -> Result<Vec<Tensor>> {
        let (workload, outputs) = (self.workload, self.run()?);
        let mut copies = Vec::new();
        for expected in &workload.expected {
            let output = outputs.get(&expected.name).context("a bound output is missing")?;
            copies.push(with_shared_element!(expected.tensor.dtype(), T => {
                let (shape, elements) = output.try_extract_tensor::<T>()?;
                Tensor::from_slice(&unsigned_shape(shape)?, elements)?
            }));
        }
        Ok(copies)
    }

    fn time(&mut self, calls: u32) -> Result<Duration> {
        time_calls(calls, || {
            self.run()?;
            if let Some(next) = &mut self.next_binding {
                std::mem::swap(&mut self.binding, next);
            }
            Ok(())
        })
    }
}
