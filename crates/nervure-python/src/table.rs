//! Tables that remap ids.

use nervure::{DType, Element};
use pyo3::prelude::*;

use crate::error::Outcome;
use crate::gil::released;
use crate::value::{Value, to_python};

#[pyclass(frozen, module = "nervure._native")]
pub struct RemapTable(pub nervure::RemapTable);

#[pymethods]
impl RemapTable {
    /// The keys are an array of `i64` or of `u64`.
    #[new]
    fn new(keys: &Bound<'_, PyAny>, values: &Bound<'_, PyAny>, default: i64) -> Outcome<Self> {
        let py = keys.py();
        let keys = Value::new(keys, None, None, &"the keys")?;
        let values = Value::new(values, Some(DType::I64), None, &"the values")?;
        let (keys, values) = (keys.view()?, values.view()?.as_slice()?);
        let table = released(py, || match keys.dtype() {
            DType::U64 => table_of(keys.as_slice::<u64>()?, values),
            _ => table_of(keys.as_slice::<i64>()?, values),
        })?;
        Ok(Self(table.with_default(default)))
    }

    fn remap<'py>(
        &self,
        ids: &Bound<'py, PyAny>,
        column: Option<i64>,
    ) -> Outcome<Bound<'py, PyAny>> {
        let (py, ids) = (ids.py(), Value::new(ids, None, None, &"the ids")?);
        let ids = ids.view()?;
        to_python(py, released(py, || self.0.remap(ids, column))?.view())
    }
}

fn table_of<K: Element + Into<i128>>(
    keys: &[K],
    values: &[i64],
) -> nervure::Result<nervure::RemapTable> {
    nervure::RemapTable::new(keys.iter().copied().zip(values.iter().copied()))
}
