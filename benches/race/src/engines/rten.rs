//! rten: weights packed at load, borrowed inputs, and the timing loop inside its thread pool.
//!
//! It has no way to fix shapes, and it computes with i32 where a model says i64.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use nervure_tensor::{DType, Tensor};
use rten::{Model, ModelOptions, NodeId, RunOptions, ThreadPool, Value};
use rten_tensor::prelude::*;

use super::{Engine, Runner, locked_version};
use crate::timing::time_calls;
use crate::workload::Workload;

pub struct Rten;

struct Loaded<'a> {
    model: Model,
    pool: Arc<ThreadPool>,
    inputs: Vec<(NodeId, Value)>,
    outputs: Vec<NodeId>,
    workload: &'a Workload,
}

impl Engine for Rten {
    fn version(&self) -> String {
        locked_version("rten")
    }

    fn load<'a>(&self, workload: &'a Workload) -> Result<Box<dyn Runner + 'a>> {
        let model =
            ModelOptions::with_all_ops().prepack_weights(true).load_file(&workload.model)?;
        let inputs = workload
            .inputs
            .iter()
            .map(|(name, tensor)| Ok((model.node_id(name)?, to_value(tensor)?)))
            .collect::<Result<_>>()?;
        let outputs =
            workload.expected.iter().map(|it| model.node_id(&it.name)).collect::<Result<_, _>>()?;
        let pool = Arc::new(ThreadPool::with_num_threads(workload.threads));
        Ok(Box::new(Loaded { model, pool, inputs, outputs, workload }))
    }
}

impl Loaded<'_> {
    fn run(&self) -> Result<Vec<Value>> {
        let inputs = self.inputs.iter().map(|(id, value)| (*id, value.into())).collect();
        let options = RunOptions::default().with_thread_pool(Some(Arc::clone(&self.pool)));
        Ok(self.model.run(inputs, &self.outputs, Some(options))?)
    }
}

impl Runner for Loaded<'_> {
    fn outputs(&mut self) -> Result<Vec<Tensor>> {
        let outputs = self.run()?.into_iter().zip(&self.workload.expected);
        outputs.map(|(value, expected)| to_tensor(value, expected.tensor.dtype())).collect()
    }

    fn time(&mut self, calls: u32) -> Result<Duration> {
        // From outside the pool, every call would pay for waking a worker.
        self.pool.run(|| time_calls(calls, || self.run().map(drop)))
    }
}

fn to_value(tensor: &Tensor) -> Result<Value> {
    let shape = tensor.shape();
    Ok(match tensor.dtype() {
        DType::F32 => Value::from_shape(shape, tensor.as_slice::<f32>()?.to_vec())?,
        DType::I64 => {
            let narrowed = tensor.as_slice::<i64>()?.iter().map(|&wide| i32::try_from(wide));
            Value::from_shape(shape, narrowed.collect::<Result<Vec<_>, _>>()?)?
        }
        other => bail!("the race can't pass {other} to rten"),
    })
}

fn to_tensor(value: Value, declared: DType) -> Result<Tensor> {
    Ok(match (value, declared) {
        (Value::FloatTensor(floats), _) => Tensor::from_vec(floats.shape(), floats.to_vec())?,
        (Value::Int32Tensor(narrow), DType::I64) => {
            Tensor::from_vec(narrow.shape(), narrow.iter().map(|&n| i64::from(n)).collect())?
        }
        (other, _) => bail!("the race can't take {} from rten as {declared}", other.dtype()),
    })
}
