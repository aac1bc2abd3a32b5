//! A stream of batches that Python produces and the core pulls.

use boundlib::arrow_array::{RecordBatch, RecordBatchReader};
use boundlib::arrow_schema::{ArrowError, SchemaRef};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyIterator;

use crate::arrow::{import_batch, import_schema};

/// Any iterable of batches with a `schema`. It is pulled as a Python iterator, not as a C stream,
/// because that would turn the producer's exception into a string.
pub struct Source {
    schema: SchemaRef,
    batches: Py<PyIterator>,
}

impl Source {
    pub fn new(stream: &Bound<'_, PyAny>) -> PyResult<Source> {
        let schema = import_schema(&stream.getattr(intern!(stream.py(), "schema"))?)?;
        Ok(Source { schema, batches: stream.try_iter()?.unbind() })
    }

    fn pull(&self, py: Python<'_>) -> PyResult<Option<RecordBatch>> {
        py.check_signals()?;
        self.batches.bind(py).clone().next().map(|batch| import_batch(&batch?)).transpose()
    }
}

impl Iterator for Source {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        Python::attach(|py| self.pull(py))
            .map_err(|error| ArrowError::ExternalError(error.into()))
            .transpose()
    }
}

impl RecordBatchReader for Source {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}
