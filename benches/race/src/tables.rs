//! Workloads that look ids up in a table.

use anyhow::{Context, Result};
use fastrand::Rng;
use hashbrown::HashMap;
use nervure::graph::{Attributes, Builder, Saver};
use nervure::{DType, Dim, Tensor};
use tempfile::NamedTempFile;

use crate::suites::Suite;
use crate::workload::{Expected, Workload};

const QUERIES: usize = 1 << 20;

/// What an absent key gives.
pub const DEFAULT: i64 = -1;

struct TableCase {
    name: &'static str,
    keys: usize,
    /// Whether the keys count up from 0.
    is_dense: bool,
}

const TABLES: [TableCase; 5] = [
    TableCase { name: "64 small ids", keys: 64, is_dense: true },
    TableCase { name: "200,000 dense ids", keys: 200_000, is_dense: true },
    TableCase { name: "1,000 sparse keys", keys: 1_000, is_dense: false },
    TableCase { name: "100,000 sparse keys", keys: 100_000, is_dense: false },
    TableCase { name: "4,000,000 sparse keys", keys: 4_000_000, is_dense: false },
];

pub const NAMES: [&str; 5] =
    [TABLES[0].name, TABLES[1].name, TABLES[2].name, TABLES[3].name, TABLES[4].name];

/// A table, and the model file that holds it as a `LabelEncoder`.
pub struct Table {
    pub pairs: HashMap<i64, i64>,
    file: NamedTempFile,
}

pub fn workload(suite: &Suite, name: &'static str) -> Result<Workload> {
    let &TableCase { keys: len, is_dense, .. } =
        TABLES.iter().find(|table| table.name == name).context("no such table")?;
    let mut random = Rng::with_seed(0);
    // The last fifth of the keys are left out of the table.
    let key = |number: usize| if is_dense { number as i64 } else { random.i64(..) };
    let keys: Vec<_> = (0..len + len / 4).map(key).collect();
    let mut values: Vec<_> = (0..len as i64).collect();
    random.shuffle(&mut values);
    let queries: Vec<_> = (0..QUERIES).map(|_| keys[random.usize(..keys.len())]).collect();

    let pairs: HashMap<_, _> = keys.iter().copied().zip(values.iter().copied()).collect();
    let answers = queries.iter().map(|key| pairs.get(key).copied().unwrap_or(DEFAULT)).collect();
    let tensor = Tensor::from_vec(&[QUERIES], answers)?;
    let table = Table { pairs, file: label_encoder(&keys[..len], &values)? };
    Ok(Workload {
        name,
        model: table.file.path().into(),
        inputs: vec![("ids".into(), Tensor::from_vec(&[QUERIES], queries)?)],
        expected: vec![Expected { name: "values".into(), tensor, tolerance: Some(0.0) }],
        threads: suite.threads,
        measure: suite.measure,
        table: Some(table),
        states: Vec::new(),
    })
}

fn label_encoder(keys: &[i64], values: &[i64]) -> Result<NamedTempFile> {
    let mut g = Builder::new("remap");
    let ids = g.input("ids", DType::I64, [Dim::named("count")])?;
    let pairs = Attributes::new().with("keys_int64s", keys).with("values_int64s", values);
    let found = g.op("ai.onnx.ml.LabelEncoder", pairs.with("default_int64", DEFAULT), [ids])?;
    g.output("values", found)?;
    let file = NamedTempFile::with_suffix(".onnx")?;
    Saver::new().save(&g, file.path())?;
    Ok(file)
}
