//! hashbrown, with its own fast hasher, writing to a buffer that is kept.

use std::hint::black_box;
use std::time::Duration;

use anyhow::{Context, Result};
use hashbrown::HashMap;
use nervure_tensor::Tensor;

use super::{Engine, Runner, locked_version};
use crate::tables::DEFAULT;
use crate::timing::time_calls;
use crate::workload::Workload;

pub struct Hashbrown;

struct Loaded<'a> {
    pairs: &'a HashMap<i64, i64>,
    ids: &'a [i64],
    values: Vec<i64>,
}

impl Engine for Hashbrown {
    fn version(&self) -> String {
        locked_version("hashbrown")
    }

    fn load<'a>(&self, workload: &'a Workload) -> Result<Box<dyn Runner + 'a>> {
        let pairs = &workload.table.as_ref().context("it only looks ids up")?.pairs;
        let ids = workload.input("ids")?.as_slice()?;
        Ok(Box::new(Loaded { pairs, ids, values: vec![0; ids.len()] }))
    }
}

impl Runner for Loaded<'_> {
    fn outputs(&mut self) -> Result<Vec<Tensor>> {
        self.time(1)?;
        Ok(vec![Tensor::from_slice(&[self.values.len()], &self.values)?])
    }

    fn time(&mut self, calls: u32) -> Result<Duration> {
        time_calls(calls, || {
            for (value, id) in self.values.iter_mut().zip(black_box(self.ids)) {
                *value = self.pairs.get(id).copied().unwrap_or(DEFAULT);
            }
            black_box(&self.values);
            Ok(())
        })
    }
}
