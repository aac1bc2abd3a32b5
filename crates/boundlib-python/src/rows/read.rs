//! One row as a dict, with the values that pyarrow's `to_pylist` would give.

use boundlib::arrow_array::RecordBatch;
use boundlib::{Row, Value};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyString};

use super::plan::{Kind, Plan, decimal_class};
use super::temporal;
use crate::arrow::export_batch;
use crate::errors::{from_arrow, to_py};

/// A sign, 39 digits and an exponent.
const DECIMAL_TEXT_BYTES_MAX: usize = 48;

impl Plan {
    pub fn dict<'py>(&self, py: Python<'py>, row: &Row) -> PyResult<Bound<'py, PyDict>> {
        let dict = self.blank_row.bind(py).copy()?;
        let mut failure = None;
        row.for_each(|index, value| {
            if let Err(error) = self.set(&dict, row, index, value) {
                failure.get_or_insert(error);
            }
        })
        .map_err(|error| to_py(py, error))?;
        failure.map_or(Ok(dict), Err)
    }

    /// The same with only some columns, if any are given.
    pub fn dict_of<'py>(
        &self,
        py: Python<'py>,
        row: &Row,
        columns: Option<&[usize]>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let Some(columns) = columns else { return self.dict(py, row) };
        let dict = PyDict::new(py);
        for &index in columns {
            self.set(&dict, row, index, row.get(index).map_err(|error| to_py(py, error))?)?;
        }
        Ok(dict)
    }

    #[inline(always)]
    fn set(&self, dict: &Bound<'_, PyDict>, row: &Row, index: usize, value: Value<'_>) -> PyResult<()> {
        let (py, column) = (dict.py(), &self.columns[index]);
        let object = match (&column.kind, value) {
            (Kind::Plain, Value::Float(number)) => PyFloat::new(py, number).into_any(),
            (Kind::Plain, Value::Int(number)) => PyInt::new(py, number).into_any(),
            (Kind::Plain, Value::UInt(number)) => PyInt::new(py, number).into_any(),
            (Kind::Plain, Value::Str(text)) => PyString::new(py, text).into_any(),
            (Kind::Plain, Value::Bytes(bytes)) => PyBytes::new(py, bytes).into_any(),
            (Kind::Plain, Value::Bool(flag)) => PyBool::new(py, flag).to_owned().into_any(),
            (_, Value::Null) => py.None().into_bound(py),
            (kind, value) => self.object(py, kind, value, row, index)?,
        };
        dict.set_item(column.key.bind(py), object)
    }

    #[inline(never)]
    fn object<'py>(
        &self,
        py: Python<'py>,
        kind: &Kind,
        value: Value<'_>,
        row: &Row,
        index: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        if let Value::Int(count) = value
            && let Some(object) = temporal::to_python(py, kind, count)?
        {
            return Ok(object);
        }
        if let Kind::Decimal(exponent) = kind
            && let Some(digits) = row.decimal(index).map_err(|error| to_py(py, error))?
        {
            let mut text = String::with_capacity(DECIMAL_TEXT_BYTES_MAX);
            text.extend([itoa::Buffer::new().format(digits), exponent]);
            return decimal_class(py)?.call1((text,));
        }
        let array = row.array(index).map_err(|error| to_py(py, error))?;
        let schema = self.schema.project(&[index]).map_err(|error| from_arrow(py, error))?;
        let batch =
            RecordBatch::try_new(schema.into(), vec![array]).map_err(|error| from_arrow(py, error))?;
        let schema = crate::arrow::export_schema(py, batch.schema_ref())?;
        export_batch(batch, &schema)?.get_item(0)?.get_item(0)?.call_method0("as_py")
    }
}
