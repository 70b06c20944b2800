//! Variables and lookup tables.

use std::collections::HashSet;
use std::hash::Hash;

use nervure_graph::{Attributes, TensorId};
use nervure_tensor::{DType, Result, Tensor, Text, bail, ensure, error};

use super::{Family, Results};
use crate::translator::{Call, Operand, Resource, Translator, emit, integers, scalar};

pub const ALL: Family = &[
    ("ASSIGN_VARIABLE", assign),
    ("HASHTABLE", |t, call| handle(t, Resource::Table(call.int("table_id")))),
    ("HASHTABLE_FIND", find),
    ("HASHTABLE_IMPORT", fill_table),
    ("HASHTABLE_LOOKUP", look_up),
    ("HASHTABLE_SIZE", table_size),
    ("READ_VARIABLE", read),
    ("VAR_HANDLE", |t, call| {
        let [container, name] =
            ["container", "shared_name"].map(|key| call.text(key).unwrap_or("").into());
        handle(t, Resource::Named { container, name })
    }),
];

fn handle(t: &mut Translator<'_>, resource: Resource) -> Results {
    let tensor = t.constant(Tensor::scalar(0i32));
    t.state.handles.insert(tensor, resource);
    Ok(vec![tensor])
}

fn read(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let variable = t.resource(call.input(0)?)?;
    Ok(vec![t.variable(&variable, call.output(0)?)?])
}

fn assign(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [handle, value] = call.exactly()?;
    let variable = t.resource(handle)?;
    if let Some(qparams) = &value.qparams {
        t.state.qparams.insert(variable.clone(), qparams.clone());
    }
    let copy = if t.is_initialising() { value.tensor } else { emit!(t, "Identity", [value]) };
    t.assign(&variable, copy, value.dtype).map(|()| Vec::new())
}

fn fill_table(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [handle, keys, values] = call.exactly()?;
    if !t.is_initialising() {
        t.ensure_outermost()?;
    }
    // A table is filled only once.
    let table = t.resource(handle)?;
    if !t.state.tables.contains_key(&table) {
        let pair = t.evaluated(&[keys.tensor, values.tensor])?;
        let fits = pair[0].shape().len() == 1 && pair[0].shape() == pair[1].shape();
        ensure!(fits, InvalidModel, "it needs a list of keys, and a value for each");
        let [keys, values] = [t.materialise(&pair[0])?, pair[1].clone()];
        t.state.tables.insert(table, [keys, values]);
    }
    Ok(Vec::new())
}

fn table(t: &mut Translator<'_>, call: &Call<'_>) -> Result<[nervure_graph::Constant; 2]> {
    let found = t.state.tables.get(&t.resource(call.input(0)?)?).cloned();
    found.ok_or_else(|| error!(Unsupported, "on a table that nothing has filled"))
}

fn table_size(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let keys = table(t, call)?[0].value()?;
    let count = Keys::of(t, &keys)?.rows.len() as i64;
    Ok(vec![t.constant(Tensor::from_slice(&[1], &[count])?)])
}

/// A table's keys, each with the row of its value. Of two that are equal, the first counts.
struct Keys {
    listed: Attributes,
    rows: Vec<i64>,
    count: usize,
}

impl Keys {
    fn of(t: &mut Translator<'_>, keys: &Tensor) -> Result<Self> {
        fn distinct<K: Clone + Eq + Hash>(keys: Vec<K>) -> (Vec<K>, Vec<i64>) {
            let mut seen = HashSet::new();
            keys.into_iter().zip(0..).filter(|(key, _)| seen.insert(key.clone())).unzip()
        }
        let (listed, count) = (Attributes::new(), keys.shape().iter().product());
        t.spend_on_elements(count)?;
        Ok(match keys.as_slice::<Text>() {
            Ok(texts) => {
                let (keys, rows) =
                    distinct(texts.iter().map(|key| key.as_str().to_owned()).collect());
                Self { listed: listed.with("keys_strings", keys), rows, count }
            }
            Err(_) => {
                let (keys, rows) = distinct(integers(keys)?);
                Self { listed: listed.with("keys_int64s", keys), rows, count }
            }
        })
    }

    /// The row of each query. An unknown key gets the row after the last.
    fn rows_of(self, t: &mut Translator<'_>, queries: &Operand<'_>) -> Result<TensorId> {
        let queries =
            if queries.dtype == DType::Text { queries.tensor } else { t.as_i64(queries)? };
        let attributes =
            self.listed.with("values_int64s", self.rows).with("default_int64", self.count as i64);
        Ok(t.operator("ai.onnx.ml.LabelEncoder", attributes, [queries], 1)?[0])
    }
}

fn find(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let ([keys, values], [_, queries, default]) = (table(t, call)?, call.exactly()?);
    let rows = Keys::of(t, &*keys.value()?)?.rows_of(t, queries)?;
    let parts = vec![t.constant(values), emit!(t, "Reshape", [default, [-1]])];
    Ok(vec![emit!(t, "Gather", [t.concat(parts, 0)?, rows])])
}

/// Gives each query's row of values, or zeros, and whether the key was found.
fn look_up(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [queries, keys, values] = call.exactly()?;
    let Some(keys) = t.value_of(keys)? else {
        bail!(Unsupported, "with keys computed during the run")
    };
    let (keys, rank) = (Keys::of(t, &keys)?, values.axis(-1)? + 1);
    let count = keys.count as i64;
    ensure!(values.likely_size(0)? == count, InvalidModel, "it needs a row for each key");
    let rows = keys.rows_of(t, queries)?;
    let mut amounts = vec![0; 2 * rank];
    amounts[rank] = 1;
    let blank = if values.dtype == DType::Text {
        Tensor::scalar(Text::default())
    } else {
        scalar(values.dtype, 0.0)?
    };
    let found = emit!(t, "Gather", [emit!(t, "Pad", [values, amounts, blank]), rows]);
    Ok(vec![found, emit!(t, "Cast", [emit!(t, "Less", [rows, count])], to = DType::U8)])
}
