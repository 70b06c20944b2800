//! Constants, of which deferred ones call back into Python.

use nervure::graph::MakerError;
use pyo3::prelude::*;

use crate::error::{Failure, Outcome};
use crate::value::{dtype_of, to_tensor};

#[pyclass(frozen, module = "nervure._native")]
pub struct Constant(pub nervure::graph::Constant);

#[pymethods]
impl Constant {
    #[new]
    fn new(value: &Bound<'_, PyAny>, dtype: Option<i64>) -> Outcome<Self> {
        Ok(Self(to_tensor(value, dtype.map(dtype_of).transpose()?, "the constant")?.into()))
    }

    /// The engine may hold a lock while it calls `maker`, so whatever may wait for that lock must
    /// release the GIL first.
    #[staticmethod]
    fn deferred(dtype: i64, shape: Vec<usize>, maker: Py<PyAny>) -> Outcome<Self> {
        let dtype = dtype_of(dtype)?;
        let make = move || {
            let made = Python::attach(|py| {
                to_tensor(&maker.bind(py).call0()?, Some(dtype), "its maker's result")
            });
            made.map_err(|failure| match failure {
                Failure::Engine(error) => MakerError::from(error),
                other => PyErr::from(other).into(),
            })
        };
        Ok(Self(nervure::graph::Constant::deferred(dtype, &shape, make)?))
    }
}
