//! A key of plain Python values, for lookups that must cost little more than reading their row.
//!
//! Anything else gives `None`, and the general path then converts it or words the error.

use boundlib::Value;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyString};

use super::plan::{Kind, Plan};
use super::temporal;

impl Plan {
    /// `parts` should have a value for each of `columns`.
    pub fn key<'a>(&self, parts: &'a [Bound<'_, PyAny>], columns: &[usize]) -> Option<Vec<Value<'a>>> {
        let values = parts.iter().zip(columns).map(|(part, &column)| value(part, &self.columns[column].kind));
        values.collect::<Option<Vec<_>>>().filter(|_| parts.len() == columns.len())
    }
}

fn value<'a>(part: &'a Bound<'_, PyAny>, kind: &Kind) -> Option<Value<'a>> {
    if !matches!(kind, Kind::Plain) {
        temporal::from_python(kind, part).map(Value::Int)
    } else if let Ok(text) = part.cast::<PyString>() {
        text.to_str().ok().map(Value::Str)
    } else if let Ok(bytes) = part.cast::<PyBytes>() {
        Some(Value::Bytes(bytes.as_bytes()))
    } else if let Ok(flag) = part.cast::<PyBool>() {
        Some(Value::Bool(flag.is_true()))
    } else if let Ok(number) = part.cast::<PyFloat>() {
        Some(Value::Float(number.value()))
    } else {
        part.extract().map(Value::Int).or_else(|_| part.extract().map(Value::UInt)).ok()
    }
}
