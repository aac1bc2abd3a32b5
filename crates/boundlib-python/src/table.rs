//! A table that follows its library: single rows, and every change.

use std::sync::{Arc, Mutex, PoisonError};

use boundlib::arrow_schema::SchemaRef;
use boundlib::{Error, IndexKind, MetadataChange, Row};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyInt, PyTuple};

use crate::arrow::import_batch;
use crate::engines::Askers;
use crate::gil::{Held, released};
use crate::library::Library;
use crate::options;
use crate::rows::{Plan, RowNumbers, resolve, small_changes, small_rows};
use crate::snapshot::TableSnapshot;
use crate::source::Source;

type Entries = Vec<(String, Option<String>)>;

/// The base of `boundlib.Table`.
#[pyclass(frozen, subclass, mapping, module = "boundlib._native")]
pub struct Table {
    inner: Held<boundlib::Table>,
    /// The library that holds the table.
    #[pyo3(get)]
    library: Py<Library>,
    askers: Askers,
    /// The schema of the last small append. Asking for it would give up the GIL a second time, which among threads costs
    /// more than the append. It is locked only under the GIL, and around no Python code.
    appended: Mutex<Option<SchemaRef>>,
    /// The same for the last lookup by key.
    keyed: Mutex<Option<Arc<Keyed>>>,
}

/// What it takes to convert a key.
struct Keyed {
    schema: SchemaRef,
    key_columns: Vec<usize>,
}

impl Keyed {
    fn of(table: &boundlib::TableSnapshot) -> boundlib::Result<Arc<Keyed>> {
        Ok(Arc::new(Keyed { schema: table.schema().clone(), key_columns: table.key_columns(None)? }))
    }
}

#[pymethods]
impl Table {
    #[new]
    fn new(py: Python<'_>, library: Py<Library>, name: &str) -> PyResult<Table> {
        let inner = released(py, || library.get().inner.table(name))?;
        let (askers, appended, keyed) = Default::default();
        Ok(Table { inner: Held::new(inner), library, askers, appended, keyed })
    }

    /// The table's name in its library.
    #[getter]
    fn name(&self) -> &str {
        self.inner.name()
    }

    /// The columns, their types and all metadata, as a `pyarrow.Schema`.
    #[getter]
    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Plan::of(py, &released(py, || self.inner.schema())?)?.pyarrow_schema(py)
    }

    fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(released(py, || self.inner.len())?.try_into()?)
    }

    fn __getitem__<'py>(slf: &Bound<'py, Self>, key: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = slf.py();
        let is_number =
            key.is_exact_instance_of::<PyInt>() || !(key.is_instance_of::<PyBool>() || key.len().is_ok());
        let Some(number) = is_number.then(|| key.extract::<i64>().ok()).flatten() else {
            return slf.call_method1(intern!(py, "_select"), (key,));
        };
        let table = &slf.get().inner;
        let row = released(py, || match u64::try_from(number) {
            Ok(number) => table.row(number),
            Err(_) => {
                let snapshot = table.snapshot()?;
                snapshot.row(resolve(number, snapshot.len(), table.name())?)
            }
        })?;
        Plan::of(py, row.schema())?.dict(py, &row).map(Bound::into_any)
    }

    /// The row with this key as a dict, or None. A key of several columns is a tuple.
    ///
    /// `by` names other columns to go by. It is an error if several rows match.
    #[pyo3(signature = (key, columns = None, *, by = None))]
    fn get<'py>(
        slf: &Bound<'py, Self>,
        key: &Bound<'py, PyAny>,
        columns: Option<&Bound<'py, PyAny>>,
        by: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Option<Bound<'py, PyDict>>> {
        if by.is_none()
            && let Some(answer) = slf.get().get_plainly(key, columns)?
        {
            return Ok(answer);
        }
        Ok(slf.call_method1(intern!(slf.py(), "_get"), (key, columns, by))?.cast_into().ok())
    }

    /// Add rows to the end. Columns are matched by name, and cast where nothing is lost.
    ///
    /// With `evolve`, new columns are added, absent ones are null, and types widen to hold the values.
    #[pyo3(signature = (data, *, evolve = false, progress = None))]
    fn append(
        slf: &Bound<'_, Self>,
        data: &Bound<'_, PyAny>,
        evolve: bool,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<()> {
        let py = slf.py();
        if progress.is_none() && !evolve && slf.get().append_small(data)? {
            return Ok(());
        }
        slf.call_method1(intern!(py, "_append"), (data, evolve, progress)).map(drop)
    }

    fn _snapshot(&self, py: Python<'_>) -> PyResult<TableSnapshot> {
        Ok(TableSnapshot::new(released(py, || self.inner.snapshot())?, self.name()))
    }

    /// `_snapshot` for a call that an engine may make from a thread of its own.
    fn _engine_snapshot(&self, py: Python<'_>) -> PyResult<TableSnapshot> {
        Ok(TableSnapshot::new(self.askers.snapshot(py, &self.inner)?, self.name()))
    }

    fn _is_renumbered_since(&self, py: Python<'_>, commit: u64) -> PyResult<bool> {
        released(py, || self.inner.is_renumbered_since(commit))
    }

    fn _append_stream(&self, stream: &Bound<'_, PyAny>, evolve: bool) -> PyResult<u64> {
        let source = Source::new(stream)?;
        released(stream.py(), || self.inner.append_with(source, options::mismatch(evolve)))
    }

    fn _update(&self, rows: &Bound<'_, PyAny>, values: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, rows, values) = (rows.py(), RowNumbers::new(rows)?, import_batch(values)?);
        released(py, || self.with_rows(rows, |rows| self.inner.update(rows, &values)))
    }

    fn _update_by(
        slf: &Bound<'_, Self>,
        keys: Vec<String>,
        values: &Bound<'_, PyAny>,
        missing: &Bound<'_, PyAny>,
    ) -> PyResult<(u64, u64, u64)> {
        let (py, table, missing) = (slf.py(), &slf.get().inner, options::missing(missing)?);
        let values = match small_changes(values, &released(py, || table.schema())?)? {
            Some(batch) => batch,
            None => import_batch(&slf.call_method1(intern!(py, "_new_values"), (values,))?)?,
        };
        let counts = released(py, || table.update_by(&borrowed(&keys), &values, missing))?;
        Ok((counts.updated, counts.appended, counts.ignored))
    }

    fn _upsert(&self, stream: &Bound<'_, PyAny>) -> PyResult<(u64, u64, u64)> {
        let source = Source::new(stream)?;
        let counts = released(stream.py(), || self.inner.upsert(source))?;
        Ok((counts.updated, counts.appended, counts.ignored))
    }

    fn _create_index(
        &self,
        py: Python<'_>,
        columns: Vec<String>,
        unique: bool,
        report: Option<Py<PyAny>>,
    ) -> PyResult<()> {
        let kind = if unique { IndexKind::Unique } else { IndexKind::Plain };
        released(py, || {
            self.inner.create_index_with(&borrowed(&columns), kind, &mut |done, total| match &report {
                Some(report) => Ok(Python::attach(|py| report.call1(py, (done, total)).map(drop))?),
                None => Ok(()),
            })
        })
    }

    fn _drop_index(&self, py: Python<'_>, columns: Vec<String>) -> PyResult<()> {
        released(py, || self.inner.drop_index(&borrowed(&columns)))
    }

    fn _delete(&self, rows: &Bound<'_, PyAny>) -> PyResult<u64> {
        let (py, rows) = (rows.py(), RowNumbers::new(rows)?);
        released(py, || self.with_rows(rows, |rows| self.inner.delete(rows)))
    }

    fn _delete_where(&self, filter: &Bound<'_, PyAny>) -> PyResult<u64> {
        let (py, filter) = (filter.py(), crate::matches::filter(filter)?);
        released(py, || self.inner.delete_where(&filter))
    }

    fn _delete_range(&self, py: Python<'_>, start: u64, stop: u64) -> PyResult<u64> {
        released(py, || self.inner.delete_range(start..stop))
    }

    fn _add_columns(&self, stream: &Bound<'_, PyAny>) -> PyResult<()> {
        let source = Source::new(stream)?;
        released(stream.py(), || self.inner.add_columns(source))
    }

    fn _cast_columns(&self, types: &Bound<'_, PyAny>) -> PyResult<()> {
        let schema = crate::arrow::import_schema(types)?;
        released(types.py(), || self.inner.cast_columns(schema.fields()))
    }

    fn _drop_columns(&self, py: Python<'_>, names: Vec<String>) -> PyResult<()> {
        released(py, || self.inner.drop_columns(&borrowed(&names)))
    }

    fn _rename_columns(&self, py: Python<'_>, names: Vec<(String, String)>) -> PyResult<()> {
        let pairs: Vec<_> = names.iter().map(|(old, new)| (old.as_str(), new.as_str())).collect();
        released(py, || self.inner.rename_columns(&pairs))
    }

    fn _set_metadata(&self, py: Python<'_>, table: Entries, columns: Vec<(String, Entries)>) -> PyResult<()> {
        let mut change = MetadataChange::default();
        (change.table, change.columns) = (table, columns);
        released(py, || self.inner.set_metadata(&change))
    }
}

impl Table {
    /// False if the data needs the general path.
    fn append_small(&self, data: &Bound<'_, PyAny>) -> PyResult<bool> {
        let (py, appended) = (data.py(), || self.appended.lock().unwrap_or_else(PoisonError::into_inner));
        let known = appended().clone();
        let schema = known.map_or_else(|| released(py, || self.inner.schema()), Ok)?;
        let is_done = match small_rows(data, &schema)? {
            Some(rows) => released(py, || rows.append_to(&self.inner, &schema))?,
            None => false,
        };
        *appended() = is_done.then_some(schema);
        Ok(is_done)
    }

    /// The answer to `get`, unless its arguments need converting.
    fn get_plainly<'py>(
        &self,
        key: &Bound<'py, PyAny>,
        columns: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Option<Option<Bound<'py, PyDict>>>> {
        let py = key.py();
        let Ok(names) = columns.map(|names| names.extract::<Vec<String>>()).transpose() else {
            return Ok(None);
        };
        let keyed = || self.keyed.lock().unwrap_or_else(PoisonError::into_inner);
        let known = keyed().clone();
        let known = known.map_or_else(|| released(py, || Keyed::of(&self.inner.snapshot()?)), Ok)?;
        let (plan, tuple) = (Plan::of(py, &known.schema)?, key.cast::<PyTuple>().ok());
        let parts = tuple.map(|tuple| tuple.iter().collect::<Vec<_>>());
        let values = plan.key(parts.as_deref().unwrap_or(std::slice::from_ref(key)), &known.key_columns);
        let found = released(py, || {
            let table = self.inner.snapshot()?;
            let is_same =
                Arc::ptr_eq(table.schema(), &known.schema) && table.key_columns(None)? == known.key_columns;
            let Some(values) = values.filter(|_| is_same) else { return Ok(None) };
            let columns = names.map(|names| table.positions(&borrowed(&names))).transpose()?;
            match table.get(&values) {
                Err(Error::Schema(_)) => Ok(None),
                row => Ok(Some((row?, columns))),
            }
        })?;
        *keyed() = found.is_some().then_some(known);
        let dict = |(row, columns): (Option<Row>, Option<Vec<usize>>)| {
            row.map(|row| plan.dict_of(py, &row, columns.as_deref())).transpose()
        };
        found.map(dict).transpose()
    }

    /// Counting from the end and making the change are one transaction, or another thread's append
    /// could come between them.
    fn with_rows<T>(
        &self,
        rows: RowNumbers,
        change: impl FnOnce(&[u64]) -> boundlib::Result<T>,
    ) -> boundlib::Result<T> {
        let counts_from_end = rows.counts_from_end();
        let apply = || change(&rows.resolve(self.inner.len()?, self.name())?);
        if counts_from_end { self.inner.library().transaction(apply) } else { apply() }
    }
}

pub fn borrowed(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}
