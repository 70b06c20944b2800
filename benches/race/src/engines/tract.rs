//! tract: fixed input facts, full optimisation, and one spawned state that is reused.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use nervure_tensor::{DType, Tensor};
use tract_linalg::multithread::Executor;
use tract_onnx::prelude::{
    DatumType, Framework, InferenceFact, InferenceModelExt, TValue, TVec, Tensor as TractTensor,
    TypedSimpleState,
};
use tract_onnx::tract_core::runtime::RunOptions;

use super::{Engine, Runner, locked_version};
use crate::timing::time_calls;
use crate::workload::Workload;

pub struct Tract;

struct Loaded {
    state: TypedSimpleState,
    inputs: TVec<TValue>,
}

impl Engine for Tract {
    fn version(&self) -> String {
        locked_version("tract-onnx")
    }

    fn load<'a>(&self, workload: &'a Workload) -> Result<Box<dyn Runner + 'a>> {
        // The file's other shapes name the batch, which would contradict fixed inputs.
        let importer =
            tract_onnx::onnx().with_ignore_output_shapes(true).with_ignore_value_info(true);
        let mut model = importer.model_for_path(&workload.model)?;

        let mut inputs = TVec::new();
        for (position, outlet) in model.input_outlets()?.to_vec().into_iter().enumerate() {
            let input = to_tract(workload.input(&model.node(outlet.node).name)?)?;
            let fact = InferenceFact::dt_shape(input.datum_type(), input.shape());
            model.set_input_fact(position, fact)?;
            inputs.push(input.into());
        }
        let outputs = workload.expected.iter().map(|it| model.find_outlet_label(&it.name));
        model.outputs = outputs.collect::<Option<_>>().context("an output is missing")?;

        let executor = (workload.threads > 1).then(|| Executor::multithread(workload.threads));
        let options = RunOptions { executor, ..RunOptions::default() };
        let state = model.into_optimized()?.into_runnable_with_options(&options)?.spawn()?;
        Ok(Box::new(Loaded { state, inputs }))
    }
}

impl Runner for Loaded {
    fn outputs(&mut self) -> Result<Vec<Tensor>> {
        self.state.run(self.inputs.clone())?.iter().map(|output| from_tract(output)).collect()
    }

    fn time(&mut self, calls: u32) -> Result<Duration> {
        // Cloning an input only counts a reference.
        time_calls(calls, || self.state.run(self.inputs.clone()).map(drop))
    }
}

fn to_tract(tensor: &Tensor) -> Result<TractTensor> {
    match tensor.dtype() {
        DType::F32 => TractTensor::from_shape(tensor.shape(), tensor.as_slice::<f32>()?),
        DType::I64 => TractTensor::from_shape(tensor.shape(), tensor.as_slice::<i64>()?),
        other => bail!("the race can't pass {other} to tract"),
    }
}

fn from_tract(tensor: &TractTensor) -> Result<Tensor> {
    let elements = tensor.try_as_plain_ram()?;
    Ok(match tensor.datum_type() {
        DatumType::F32 => Tensor::from_slice(tensor.shape(), elements.as_slice::<f32>()?)?,
        DatumType::I32 => Tensor::from_slice(tensor.shape(), elements.as_slice::<i32>()?)?,
        DatumType::I64 => Tensor::from_slice(tensor.shape(), elements.as_slice::<i64>()?)?,
        other => bail!("the race can't take {other:?} from tract"),
    })
}
