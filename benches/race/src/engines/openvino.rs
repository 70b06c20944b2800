//! OpenVINO: fixed shapes, f32, tuned for latency, and one request that keeps its tensors.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use nervure_tensor::{DType, Tensor};
use openvino::{Core, DeviceType, ElementType, InferRequest, PartialShape, RwPropertyKey};

use super::{Engine, Runner, signed_shape, unsigned_shape};
use crate::timing::time_calls;
use crate::workload::Workload;

pub struct OpenVino;

struct Loaded<'a> {
    request: InferRequest,
    workload: &'a Workload,
}

impl OpenVino {
    pub fn start() -> Result<Self> {
        // Making a core loads the library.
        Core::new()?;
        Ok(Self)
    }
}

impl Engine for OpenVino {
    fn version(&self) -> String {
        openvino::version().build_number.split('-').take(1).collect()
    }

    fn load<'a>(&self, workload: &'a Workload) -> Result<Box<dyn Runner + 'a>> {
        let mut core = Core::new()?;
        let threads = workload.threads.to_string();
        let settings = [
            (RwPropertyKey::HintPerformanceMode, "LATENCY"),
            // Left alone, it picks bf16 where the CPU has it.
            (RwPropertyKey::HintInferencePrecision, "f32"),
            (RwPropertyKey::InferenceNumThreads, &threads),
            // It would pin the calling thread, which the other engines share.
            (RwPropertyKey::HintEnableCpuPinning, "NO"),
        ];
        core.set_properties(&DeviceType::CPU, settings)?;

        let path = workload.model.to_str().context("the model's path isn't UTF-8")?;
        let mut model = core.read_model_from_file(path, "")?;
        let mut shapes = Vec::new();
        for (name, tensor) in &workload.inputs {
            let dims = signed_shape(tensor);
            shapes.push((name.as_str(), PartialShape::new_static(dims.len() as i64, &dims)?));
        }
        model.reshape(&shapes.iter().map(|(name, shape)| (*name, shape)).collect::<Vec<_>>())?;

        let request = core.compile_model(&model, DeviceType::CPU)?.create_infer_request()?;
        for (name, tensor) in &workload.inputs {
            request.get_tensor(name)?.get_raw_data_mut()?.copy_from_slice(tensor.as_bytes());
        }
        Ok(Box::new(Loaded { request, workload }))
    }
}

impl Runner for Loaded<'_> {
    fn outputs(&mut self) -> Result<Vec<Tensor>> {
        self.request.infer()?;
        self.workload.expected.iter().map(|it| copy(&self.request.get_tensor(&it.name)?)).collect()
    }

    fn time(&mut self, calls: u32) -> Result<Duration> {
        time_calls(calls, || Ok(self.request.infer()?))
    }
}

fn copy(output: &openvino::Tensor) -> Result<Tensor> {
    let dtype = match output.get_element_type()? {
        ElementType::F32 => DType::F32,
        ElementType::Boolean => DType::Bool,
        ElementType::I8 => DType::I8,
        ElementType::I32 => DType::I32,
        ElementType::I64 => DType::I64,
        ElementType::U8 => DType::U8,
        other => bail!("the race can't take {other:?} from OpenVINO"),
    };
    let shape = unsigned_shape(output.get_shape()?.get_dimensions())?;
    let mut tensor = Tensor::default();
    tensor.resize(dtype, &shape)?.copy_from_slice(output.get_raw_data()?);
    Ok(tensor)
}
