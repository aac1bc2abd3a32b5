//! One pinned version of a table: every read of more than one row.

use std::sync::{Mutex, PoisonError};

use boundlib::arrow_array::{RecordBatch, RecordBatchReader};
use boundlib::arrow_schema::SchemaRef;
use boundlib::{IndexInfo, IndexKind};
use boundlib_interchange::{flags, polars};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};

use crate::arrow::{export_batch, export_schema, export_stream, import_batch};
use crate::errors::to_py;
use crate::gil::{Held, released};
use crate::matches::Matches;
use crate::options;
use crate::rows::{Plan, RowNumbers};
use crate::table::borrowed;

/// An index's columns, whether it is unique, whether it is the key, and its size.
type IndexParts = (Vec<String>, bool, bool, u64);

#[pyclass(frozen, mapping, module = "boundlib._native")]
pub struct TableSnapshot {
    pub inner: Held<boundlib::TableSnapshot>,
    #[pyo3(get)]
    name: String,
}

impl TableSnapshot {
    pub fn new(inner: boundlib::TableSnapshot, name: &str) -> Self {
        TableSnapshot { inner: Held::new(inner), name: name.to_owned() }
    }

    fn export<'py>(&self, py: Python<'py>, batches: Vec<RecordBatch>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let Some(first) = batches.first() else { return Ok(Vec::new()) };
        let schema = self.pyarrow_schema(py, first.schema_ref())?;
        batches.into_iter().map(|batch| export_batch(batch, &schema)).collect()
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
    fn commit(&self) -> u64 {
        self.inner.commit_number()
    }

    #[getter]
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.pyarrow_schema(py, self.inner.schema())
    }

    /// The columns that an engine is better given as dictionaries.
    fn flags(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        released(py, || flags::columns(&self.inner))
    }

    fn coded_schema<'py>(&self, py: Python<'py>, coded: Vec<String>) -> PyResult<Bound<'py, PyAny>> {
        export_schema(py, &flags::coded_schema(self.inner.schema(), &coded))
    }

    fn prefetch(&self, py: Python<'_>, columns: Option<Vec<String>>) -> PyResult<()> {
        released(py, || self.inner.prefetch(columns.as_deref().map(borrowed).as_deref()))
    }

    fn fits_in_memory(&self, py: Python<'_>, columns: Option<Vec<String>>) -> PyResult<bool> {
        released(py, || self.inner.fits_in_memory(columns.as_deref().map(borrowed).as_deref()))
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
        self.export(py, batches)
    }

    /// The columns `by`, or else those of the table's key.
    fn key_names(&self, py: Python<'_>, by: Option<Vec<String>>) -> PyResult<Vec<&str>> {
        let columns = self
            .inner
            .key_columns(by.as_deref().map(borrowed).as_deref())
            .map_err(|error| to_py(py, error))?;
        Ok(columns.into_iter().map(|column| self.inner.schema().field(column).name().as_str()).collect())
    }

    fn get<'py>(
        &self,
        by: Option<Vec<String>>,
        key: &Bound<'py, PyAny>,
        columns: Option<Vec<String>>,
    ) -> PyResult<Option<Bound<'py, PyDict>>> {
        let (py, key, by) = (key.py(), import_batch(key)?, by.as_deref().map(borrowed));
        let columns = columns
            .map(|names| self.inner.positions(&borrowed(&names)))
            .transpose()
            .map_err(|error| to_py(py, error))?;
        let row = released(py, || self.inner.get_by(by.as_deref(), key.columns()))?;
        row.map(|row| Plan::of(py, row.schema())?.dict_of(py, &row, columns.as_deref())).transpose()
    }

    /// The rows as one or more `pyarrow.RecordBatch`.
    fn get_many<'py>(
        &self,
        by: Option<Vec<String>>,
        keys: &Bound<'py, PyAny>,
        columns: Option<Vec<String>>,
        missing: &Bound<'py, PyAny>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (py, keys, missing) = (keys.py(), import_batch(keys)?, options::if_missing(missing)?);
        let (by, columns) = (by.as_deref().map(borrowed), columns.as_deref().map(borrowed));
        self.export(
            py,
            released(py, || self.inner.get_many(by.as_deref(), keys.columns(), columns.as_deref(), missing))?,
        )
    }

    fn indexes(&self, py: Python<'_>) -> PyResult<Vec<IndexParts>> {
        let parts = |index: IndexInfo| {
            (index.columns, index.kind != IndexKind::Plain, index.kind == IndexKind::Key, index.size_bytes)
        };
        Ok(self.inner.indexes().map_err(|error| to_py(py, error))?.into_iter().map(parts).collect())
    }

    fn scan(&self, py: Python<'_>, columns: Option<Vec<String>>, start: u64, stop: u64) -> PyResult<Scan> {
        let columns = columns.as_deref().map(borrowed);
        let scan = released(py, || self.inner.scan(columns.as_deref(), start..stop))?;
        let schema = self.pyarrow_schema(py, &scan.schema())?.unbind();
        Ok(Scan { scan: Held::new(Mutex::new(Some(scan))), schema })
    }

    fn matching(&self, filter: &Bound<'_, PyAny>) -> PyResult<Matches> {
        Matches::new(&self.inner, filter)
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
