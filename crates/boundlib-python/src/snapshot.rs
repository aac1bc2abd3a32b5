//! One pinned version of a table: every read of more than one row.

use std::sync::{Mutex, PoisonError};

use boundlib::arrow_array::RecordBatchReader;
use boundlib::arrow_schema::SchemaRef;
use boundlib_interchange::polars;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::arrow::{export_batch, export_schema, export_stream};
use crate::gil::{Held, released};
use crate::rows::{Plan, RowNumbers};
use crate::table::borrowed;

#[pyclass(frozen, mapping, module = "boundlib._native")]
pub struct TableSnapshot {
    inner: Held<boundlib::TableSnapshot>,
    #[pyo3(get)]
    name: String,
}

impl TableSnapshot {
    pub fn new(inner: boundlib::TableSnapshot, name: &str) -> Self {
        TableSnapshot { inner: Held::new(inner), name: name.to_owned() }
    }

    fn pyarrow_schema<'py>(&self, py: Python<'py>, schema: &SchemaRef) -> PyResult<Bound<'py, PyAny>> {
        if polars::has_enum(schema) {
            export_schema(py, &*released(py, || polars::complete_schema(&self.inner, schema))?)
        } else if SchemaRef::ptr_eq(schema, self.inner.schema()) {
            Plan::of(py, schema)?.pyarrow_schema(py)
        } else {
            export_schema(py, schema)
        }
    }
}

#[pymethods]
impl TableSnapshot {
    fn __len__(&self) -> PyResult<usize> {
        Ok(self.inner.len().try_into()?)
    }

    #[getter]
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.pyarrow_schema(py, self.inner.schema())
    }

    /// The rows as one or more `pyarrow.RecordBatch`.
    fn take<'py>(
        &self,
        rows: &Bound<'py, PyAny>,
        columns: Option<Vec<String>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (py, rows, columns) = (rows.py(), RowNumbers::new(rows)?, columns.as_deref().map(borrowed));
        let batches = released(py, || {
            self.inner.take_batches(&rows.resolve(self.inner.len(), &self.name)?, columns.as_deref())
        })?;
        let Some(first) = batches.first() else { return Ok(Vec::new()) };
        let schema = self.pyarrow_schema(py, first.schema_ref())?;
        batches.into_iter().map(|batch| export_batch(batch, &schema)).collect()
    }

    fn scan(&self, py: Python<'_>, columns: Option<Vec<String>>, start: u64, stop: u64) -> PyResult<Scan> {
        let columns = columns.as_deref().map(borrowed);
        let scan = released(py, || self.inner.scan(columns.as_deref(), start..stop))?;
        let schema = self.pyarrow_schema(py, &scan.schema())?.unbind();
        Ok(Scan { scan: Held::new(Mutex::new(Some(scan))), schema })
    }

    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        export_stream(py, released(py, || polars::complete_rows(&self.inner, self.inner.scan(None, ..)?))?)
    }
}

/// An iterator of `pyarrow.RecordBatch`. Unlike a C stream, it raises Boundlib's own exceptions.
#[pyclass(frozen, module = "boundlib._native")]
pub struct Scan {
    /// Emptied at the end, so that a finished scan no longer pins its snapshot.
    scan: Held<Mutex<Option<boundlib::Scan>>>,
    #[pyo3(get)]
    schema: Py<PyAny>,
}

#[pymethods]
impl Scan {
    fn __iter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        // pyarrow's `read_all` runs no bytecode between batches, so nothing else would see Ctrl-C.
        py.check_signals()?;
        let batch = released(py, || {
            let mut scan = self.scan.lock().unwrap_or_else(PoisonError::into_inner);
            let batch = scan.as_mut().map_or(Ok(None), boundlib::Scan::next_batch)?;
            if batch.is_none() {
                *scan = None;
            }
            Ok(batch)
        })?;
        batch.map(|batch| export_batch(batch, self.schema.bind(py))).transpose()
    }
}
