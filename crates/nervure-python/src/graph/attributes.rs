//! Operators' attributes as Python's values.

use nervure::graph::{Attribute, Attributes};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::Outcome;
use crate::value::{to_python, to_tensor};

/// Each attribute's name, kind and value. `graph.py` decides the kinds.
pub type Listed<'py> = Vec<(String, String, Bound<'py, PyAny>)>;

pub fn from_python(listed: Listed<'_>) -> Outcome<Attributes> {
    let mut attributes = Attributes::new();
    for (name, kind, value) in listed {
        let attribute = match &*kind {
            "int" => Attribute::Int(value.extract()?),
            "float" => Attribute::Float(value.extract()?),
            "text" => Attribute::Text(value.extract()?),
            "ints" => Attribute::Ints(value.extract()?),
            "floats" => Attribute::Floats(value.extract()?),
            "texts" => Attribute::Texts(value.extract()?),
            _ => Attribute::Tensor(to_tensor(&value, None, &format!("attribute `{name}`"))?),
        };
        attributes.insert(name, attribute);
    }
    Ok(attributes)
}

/// It leaves out those that only a file format understands.
pub fn to_dict<'py>(py: Python<'py>, attributes: &Attributes) -> Outcome<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    for (name, attribute) in attributes.iter() {
        let value = match attribute {
            Attribute::Int(value) => value.into_bound_py_any(py)?,
            Attribute::Float(value) => value.into_bound_py_any(py)?,
            Attribute::Text(value) => value.into_bound_py_any(py)?,
            Attribute::Ints(value) => value.into_bound_py_any(py)?,
            Attribute::Floats(value) => value.into_bound_py_any(py)?,
            Attribute::Texts(value) => value.into_bound_py_any(py)?,
            Attribute::Tensor(tensor) => to_python(py, tensor.view())?,
            _ => continue,
        };
        dict.set_item(name, value)?;
    }
    Ok(dict)
}
