//! One run at a time.

use std::time::Duration;

use godot::prelude::*;
use nervure::ecs::{Budget, Request};
use nervure::{DType, Model, Outputs, Port, Result, Tensor};

use crate::error::{LastError, invalid};
use crate::model::{self, NervureModel};
use crate::{shape, values};

/// Runs a model on packed arrays, and keeps its recurrent state.
///
/// Get one from `NervureModel.create_session`. Any thread may use it, one at a time. A method that
/// fails logs why, and returns `false` or an empty value. `get_error` then has the message.
///
/// If its model is reloaded, it goes on with the new one, and its states start again.
#[derive(GodotClass)]
#[class(tool, no_init, base = RefCounted)]
pub struct NervureSession {
    resource: Gd<NervureModel>,
    running: Option<Running>,
    feedbacks: Vec<Feedback>,
    error: LastError,

    /// Chooses the random numbers that the model draws. The same seed gives the same ones everywhere.
    #[var]
    seed: i64,
}

struct Feedback {
    output: Variant,
    input: Variant,
}

/// A session of one revision of the model.
struct Running {
    revision: u64,
    model: Model,
    request: Request,
    /// A buffer for each input that a run gives.
    inputs: Vec<Tensor>,
    scratch: Vec<u8>,
}

impl Running {
    fn feed_back(&mut self, feedback: &Feedback) -> Result<()> {
        let output = model::output(&self.model, &feedback.output)?;
        self.request.session_mut().feed_back(output, model::input(&self.model, &feedback.input)?)
    }

    fn submit(&mut self, inputs: &Variant, feedbacks: &[Feedback]) -> Result<()> {
        let Self { model, request, inputs: tensors, scratch, .. } = self;
        let given = match inputs.get_type() {
            VariantType::DICTIONARY => {
                let by_key = |(key, value)| Ok((model::input(model, &key)?, value));
                Result::from_iter(inputs.to::<AnyDictionary>().iter_shared().map(by_key))?
            }
            _ => vec![(only_input(model, feedbacks)?, inputs.clone())],
        };
        tensors.resize_with(given.len(), Tensor::default);
        for ((port, value), tensor) in given.iter().zip(&mut *tensors) {
            shape::read(value, port, scratch, tensor)?;
        }
        request.submit(Vec::from_iter(given.iter().map(|&(port, _)| port).zip(&*tensors)))
    }

    fn outputs(&self) -> Result<&Outputs> {
        self.request.result().unwrap_or_else(|| Err(invalid("no run has finished")))
    }
}

/// The one input that isn't fed back.
fn only_input<'a>(model: &'a Model, feedbacks: &[Feedback]) -> Result<&'a Port> {
    let is_fed = |port| feedbacks.iter().any(|fed| model::input(model, &fed.input) == Ok(port));
    match Vec::from_iter(model.inputs().iter().filter(|&port| !is_fed(port)))[..] {
        [only] => Ok(only),
        ref ports => Err(invalid(format_args!("the model needs a dictionary of {ports:?}"))),
    }
}

fn dictionary(outputs: &Outputs) -> Result<VarDictionary> {
    let mut results = VarDictionary::new();
    for (port, tensor) in outputs.items() {
        results.set(&model::key(port), &value(tensor).map_err(|error| error.context(port))?);
    }
    Ok(results)
}

fn value(tensor: &Tensor) -> Result<Variant> {
    match tensor.dtype() {
        DType::Absent => Ok(Variant::nil()),
        DType::Sequence => {
            let items = tensor.items()?.map(|item| values::packed(item.dtype(), item.as_bytes()));
            Ok(Result::<VarArray>::from_iter(items)?.to_variant())
        }
        dtype => values::packed(dtype, tensor.as_bytes()),
    }
}

impl NervureSession {
    pub fn new(resource: Gd<NervureModel>) -> Self {
        Self {
            resource,
            running: None,
            feedbacks: Vec::new(),
            error: LastError::default(),
            seed: 0,
        }
    }

    /// Does some work with a session of the current model, and notes how it ends.
    fn attempt<T>(
        &mut self,
        work: impl FnOnce(&mut Running, &[Feedback]) -> Result<T>,
    ) -> Option<T> {
        let result = self.follow_model().and_then(|()| {
            work(self.running.as_mut().expect("it has just been made"), &self.feedbacks)
        });
        self.error.note(result)
    }

    fn follow_model(&mut self) -> Result<()> {
        let resource = self.resource.bind();
        let compiled = resource.compiled();
        if self.running.as_ref().is_none_or(|running| running.revision != compiled.revision) {
            let (revision, model) = (compiled.revision, compiled.model.clone()?);
            let (request, inputs, scratch) =
                (Request::new(model.session()), Vec::new(), Vec::new());
            let mut running = Running { revision, model, request, inputs, scratch };
            self.feedbacks.iter().try_for_each(|feedback| running.feed_back(feedback))?;
            self.running = Some(running);
        }
        Ok(())
    }

    fn start(&mut self, inputs: &Variant) -> bool {
        let seed = self.seed as u64;
        let submitted = self.attempt(|running, feedbacks| {
            running.request.session_mut().set_seed(seed);
            running.submit(inputs, feedbacks)
        });
        submitted.is_some()
    }
}

#[godot_api]
impl NervureSession {
    /// Runs the model, and returns a packed array for each output, by its name.
    ///
    /// `inputs` is a dictionary of values by name, or just the value if there is one input. A value
    /// is a packed array, a number, a vector, or an array of those, in row-major order. Its length
    /// gives the size of an open axis, such as the batch. If that isn't enough, give
    /// `{"shape": sizes, "data": value}` in the dictionary.
    #[func]
    fn run(&mut self, inputs: Variant) -> VarDictionary {
        if !self.start(&inputs) {
            return VarDictionary::new();
        }
        let outputs = self.attempt(|running, _| {
            running.request.advance(&Budget::UNLIMITED);
            dictionary(running.outputs()?)
        });
        outputs.unwrap_or_default()
    }

    /// Takes inputs as `run` does, for a run that `advance` spreads over frames.
    #[func]
    fn submit(&mut self, inputs: Variant) -> bool {
        self.start(&inputs)
    }

    /// Works on the submitted run for about this many microseconds. It returns `true` once the run
    /// has ended, even with an error, and `get_outputs` then has any results.
    #[func]
    fn advance(&mut self, budget_usec: i64) -> bool {
        let budget = Budget::time(Duration::from_micros(budget_usec.max(0) as u64));
        let has_ended = self.attempt(|running, _| {
            running.request.advance(&budget);
            if running.request.is_pending() { Ok(false) } else { running.outputs().map(|_| true) }
        });
        has_ended.unwrap_or(true)
    }

    /// Returns the outputs of the last run, as `run` does.
    #[func]
    fn get_outputs(&mut self) -> VarDictionary {
        self.attempt(|running, _| dictionary(running.outputs()?)).unwrap_or_default()
    }

    /// Returns the shape that an output had in the last run.
    #[func]
    fn get_output_shape(&mut self, output: Variant) -> PackedInt64Array {
        let sizes = self.attempt(|running, _| {
            running.outputs()?.get(model::output(&running.model, &output)?).map(shape::of_tensor)
        });
        sizes.unwrap_or_default()
    }

    /// Has each run's `output` become the next run's `input`, starting from zeros. Runs then leave
    /// that input out.
    #[func]
    fn feed_back(&mut self, output: Variant, input: Variant) -> bool {
        let feedback = Feedback { output, input };
        let is_done = self.attempt(|running, _| running.feed_back(&feedback)).is_some();
        self.feedbacks.extend(is_done.then_some(feedback));
        is_done
    }

    /// Returns what the next run will feed an input or a TFLite variable, as a dictionary of `shape`
    /// and `data`. It is empty before the first run and after a reset.
    #[func]
    fn get_state(&mut self, input: Variant) -> VarDictionary {
        let state = self.attempt(|running, _| {
            let (port, mut parts) = (model::input(&running.model, &input)?, VarDictionary::new());
            if let Some(state) = running.request.session().state(port)? {
                parts.set("shape", &shape::of_tensor(state));
                parts.set("data", &value(state)?);
            }
            Ok(parts)
        });
        state.unwrap_or_default()
    }

    /// Sets what the next run will feed an input, such as a state from `get_state`.
    #[func]
    fn set_state(&mut self, input: Variant, state: Variant) -> bool {
        let done = self.attempt(|running, _| {
            let (port, mut tensor) = (model::input(&running.model, &input)?, Tensor::default());
            shape::read(&state, port, &mut running.scratch, &mut tensor)?;
            running.request.session_mut().set_state(port, &tensor)
        });
        done.is_some()
    }

    /// Has every state start again, as at the start of an episode.
    #[func]
    fn reset_state(&mut self) {
        self.running.iter_mut().for_each(|running| running.request.session_mut().reset_state());
    }

    /// Says why the last call failed. It is empty if that worked.
    #[func]
    fn get_error(&self) -> GString {
        self.error.message()
    }
}
