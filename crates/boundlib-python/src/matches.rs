//! Filters: the trees of `boundlib/_where/tree.py` in, and matching rows out.

use std::sync::{Arc, Mutex, PoisonError};

use boundlib::arrow_array::{ArrayRef, RecordBatch, RecordBatchReader};
use boundlib::{ColumnPath, Comparison, Filter, Literal, Matched};
use boundlib_interchange::{flags, polars};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule, PyString};

use crate::arrow::{export_batch, export_schema, export_stream, import_batch};
use crate::errors::{raise, to_py};
use crate::gil::{Held, released};
use crate::table::borrowed;

/// From SQL text, or from a tree.
pub fn filter(given: &Bound<'_, PyAny>) -> PyResult<Filter> {
    let py = given.py();
    if let Ok(text) = given.cast::<PyString>() {
        return text.to_cow()?.parse().map_err(|error| to_py(py, error));
    }
    let parts = || given.get_item(1)?.try_iter()?.map(|part| filter(&part?)).collect::<PyResult<Vec<_>>>();
    let path = |position: usize| {
        let names: Vec<String> = given.get_item(position)?.extract()?;
        let (first, fields) = names.split_first().ok_or_else(|| malformed(py))?;
        PyResult::Ok(fields.iter().fold(ColumnPath::from(first.as_str()), |path, name| path.field(name)))
    };
    let literals = |position: usize| {
        let batch = import_batch(&given.get_item(position)?)?;
        Literal::from_array(batch.columns().first().ok_or_else(|| malformed(py))?)
            .map_err(|error| to_py(py, error))
    };
    let comparison = || {
        Ok(match given.get_item(2)?.extract::<String>()?.as_str() {
            "=" => Comparison::Equal,
            "!=" => Comparison::NotEqual,
            "<" => Comparison::Less,
            "<=" => Comparison::LessOrEqual,
            ">" => Comparison::Greater,
            ">=" => Comparison::GreaterOrEqual,
            _ => return Err(malformed(py)),
        })
    };
    Ok(match given.get_item(0)?.extract::<String>()?.as_str() {
        "and" => Filter::And(parts()?),
        "or" => Filter::Or(parts()?),
        "not" => !filter(&given.get_item(1)?)?,
        "constant" => Filter::Constant(given.get_item(1)?.extract()?),
        "null" => Filter::IsNull(path(1)?),
        "compare" => {
            Filter::Compare(path(1)?, comparison()?, literals(3)?.pop().ok_or_else(|| malformed(py))?)
        }
        "columns" => Filter::CompareColumns(path(1)?, comparison()?, path(3)?),
        "in" => Filter::In(path(1)?, literals(2)?),
        "like" => {
            let pattern = given.get_item(2)?.extract()?;
            Filter::Like { column: path(1)?, pattern, escape: Some('\\'), ignores_case: false }
        }
        _ => return Err(malformed(py)),
    })
}

fn malformed(py: Python<'_>) -> PyErr {
    raise(py, "InvalidError", "a filter's tree is malformed")
}

/// The metadata of an Arrow file's schema, in order and with its repeated keys, which PyArrow's dict drops.
#[pyfunction]
pub fn schema_entries(py: Python<'_>, file: &[u8]) -> PyResult<Vec<(String, String)>> {
    let entries = || {
        // The file ends with its footer, the footer's length, and six bytes of magic.
        let (rest, trailer) = file.split_last_chunk::<10>()?;
        let length = arrow_ipc::reader::read_footer_length(*trailer).ok()?;
        let footer = arrow_ipc::root_as_footer(rest.get(rest.len().checked_sub(length)?..)?).ok()?;
        let entries = footer.schema()?.custom_metadata()?.iter();
        entries
            .map(|entry| Some((entry.key()?.to_owned(), entry.value()?.to_owned())))
            .collect::<Option<Vec<_>>>()
    };
    entries().ok_or_else(|| malformed(py))
}

#[pyclass(frozen, module = "boundlib._native")]
pub struct Matches(Held<boundlib::Matches>);

impl Matches {
    pub fn new(table: &boundlib::TableSnapshot, given: &Bound<'_, PyAny>) -> PyResult<Matches> {
        let filter = filter(given)?;
        released(given.py(), || table.matching(&filter)).map(|matches| Matches(Held::new(matches)))
    }
}

#[pymethods]
impl Matches {
    #[getter]
    fn columns(&self) -> Vec<String> {
        self.0.columns_tested()
    }

    fn count(&self, py: Python<'_>) -> PyResult<u64> {
        released(py, || self.0.count())
    }

    fn explain<'py>(&self, py: Python<'py>, columns: Option<Vec<String>>) -> PyResult<Bound<'py, PyAny>> {
        let columns = columns.as_deref().map(borrowed);
        crate::library::report(py, &released(py, || self.0.explain(columns.as_deref()))?)
    }

    /// A batch whose one column says which rows of `batch` match.
    fn test<'py>(&self, batch: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let (py, batch) = (batch.py(), import_batch(batch)?);
        let tested = released(py, move || {
            Ok(RecordBatch::try_from_iter([("matches", Arc::new(self.0.test(&batch)?) as ArrayRef)])?)
        })?;
        let schema = export_schema(py, tested.schema_ref())?;
        export_batch(tested, &schema)
    }

    fn scan(
        &self,
        py: Python<'_>,
        columns: Option<Vec<String>>,
        start: u64,
        stop: u64,
    ) -> PyResult<MatchScan> {
        let columns = columns.as_deref().map(borrowed);
        let scan = released(py, || self.0.scan(columns.as_deref(), start..stop))?;
        let schema = scan.schema();
        let schema = released(py, || polars::complete_schema(self.0.table(), &schema))?;
        let schema = export_schema(py, &schema)?.unbind();
        Ok(MatchScan { scan: Held::new(Mutex::new((scan, None))), schema })
    }

    /// `coded` is from the snapshot's `flags`.
    fn stream<'py>(
        &self,
        py: Python<'py>,
        columns: Option<Vec<String>>,
        coded: Vec<String>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let columns = columns.as_deref().map(borrowed);
        export_stream(py, flags::coded_rows(released(py, || self.0.scan(columns.as_deref(), ..))?, &coded))
    }
}

/// An iterator of `pyarrow.RecordBatch`.
#[pyclass(frozen, module = "boundlib._native")]
pub struct MatchScan {
    /// With the matches that it gave last.
    scan: Held<Mutex<(boundlib::MatchScan, Option<Matched>)>>,
    #[pyo3(get)]
    schema: Py<PyAny>,
}

impl MatchScan {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut boundlib::MatchScan, &mut Option<Matched>) -> boundlib::Result<T> + Send,
    ) -> PyResult<T> {
        released(py, || {
            let (scan, last) = &mut *self.scan.lock().unwrap_or_else(PoisonError::into_inner);
            work(scan, last)
        })
    }
}

#[pymethods]
impl MatchScan {
    fn __iter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        py.check_signals()?;
        let batch = self.with(py, |scan, last| {
            *last = scan.next_matched()?;
            Ok(last.as_ref().map(|matched| matched.batch.clone()))
        })?;
        batch.map(|batch| export_batch(batch, self.schema.bind(py))).transpose()
    }

    #[getter]
    fn position(&self, py: Python<'_>) -> PyResult<u64> {
        self.with(py, |scan, _| Ok(scan.reached()))
    }

    /// The row numbers of the last batch, as the bytes of an int64 array.
    fn numbers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let bytes: Vec<u8> = self.with(py, |_, last| {
            Ok(last.iter().flat_map(Matched::ranges).flatten().flat_map(u64::to_ne_bytes).collect())
        })?;
        Ok(PyBytes::new(py, &bytes))
    }
}
