//! Libraries and their transactions.

use std::path::PathBuf;

use boundlib::MemberKind;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};
use serde::Serialize;

use crate::blob::{BlobReader, FileSource};
use crate::errors::raise;
use crate::gil::{Held, released};
use crate::options;
use crate::rows::small_rows;
use crate::source::Source;
use crate::transaction::Transaction;

#[pyfunction]
pub fn open(path: PathBuf, mode: &Bound<'_, PyAny>, keywords: &Bound<'_, PyDict>) -> PyResult<Library> {
    let (mode, options) = (options::mode(mode)?, options::open_options(keywords)?);
    released(keywords.py(), || boundlib::Library::open_with(&path, mode, &options)).map(Library::from)
}

/// Copy all that is intact in a damaged library to a new one, and list what was lost.
#[pyfunction]
pub fn salvage(py: Python<'_>, path: PathBuf, new: PathBuf) -> PyResult<Bound<'_, PyAny>> {
    report(py, &released(py, || boundlib::Library::salvage(&path, &new))?)
}

#[pyfunction]
pub fn open_snapshot(token: &[u8], keywords: &Bound<'_, PyDict>) -> PyResult<Library> {
    let options = options::open_options(keywords)?;
    released(keywords.py(), || boundlib::Library::open_snapshot(token, &options)).map(Library::from)
}

/// A report as the dicts and lists that its `--json` form would load as.
pub fn report<'py>(py: Python<'py>, report: &impl Serialize) -> PyResult<Bound<'py, PyAny>> {
    let json = serde_json::to_string(report).map_err(|error| raise(py, "Error", error.to_string()))?;
    py.import("json")?.call_method1("loads", (json,))
}

/// The base of `boundlib.Library`.
#[pyclass(frozen, subclass, mapping, module = "boundlib._native")]
pub struct Library {
    pub inner: Held<boundlib::Library>,
}

impl From<boundlib::Library> for Library {
    fn from(inner: boundlib::Library) -> Self {
        Library { inner: Held::new(inner) }
    }
}

#[pymethods]
impl Library {
    #[new]
    #[pyo3(signature = (opened, *_rest))]
    fn new(opened: &Library, _rest: &Bound<'_, PyTuple>) -> Library {
        opened.inner.clone().into()
    }

    /// The library's name in messages: its path as it was given.
    #[getter]
    fn name(&self) -> &str {
        self.inner.name()
    }

    /// The library's file, or None for a temporary library.
    #[getter]
    fn path(&self) -> Option<PathBuf> {
        self.inner.path().map(PathBuf::from)
    }

    /// Whether this handle can make changes.
    #[getter]
    fn writable(&self, py: Python<'_>) -> bool {
        py.detach(|| self.inner.is_writable())
    }

    /// Whether `close` has been called.
    #[getter]
    fn closed(&self, py: Python<'_>) -> bool {
        py.detach(|| self.inner.is_closed())
    }

    /// Close the library. Closing twice is harmless.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        released(py, || self.inner.close())
    }

    /// Move to the newest commit, and say whether there was a newer one.
    fn refresh(&self, py: Python<'_>) -> PyResult<bool> {
        released(py, || self.inner.refresh())
    }

    /// A `with` block whose changes, made in it or through its `as` value, are all or nothing.
    fn transaction(slf: Py<Self>) -> Transaction {
        Transaction::new(slf, None)
    }

    /// The same for long changes to one member, which let other members be committed meanwhile.
    fn _bulk_transaction(slf: Py<Self>, member: String) -> Transaction {
        Transaction::new(slf, Some(member))
    }

    fn _refreshes_itself(&self, py: Python<'_>) -> PyResult<bool> {
        released(py, || self.inner.refreshes_itself())
    }

    /// The members' names, sorted.
    fn keys(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        released(py, || self.inner.names())
    }

    /// Add rows to the end of a table, creating it if need be.
    #[pyo3(signature = (name, data, **keywords))]
    fn append(
        slf: &Bound<'_, Self>,
        name: &str,
        data: &Bound<'_, PyAny>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        let (py, library) = (slf.py(), &slf.get().inner);
        let find = || Ok(library.table(name).and_then(|table| Ok((table.schema()?, table))).ok());
        if keywords.is_none()
            && let Some((schema, table)) = released(py, find)?
            && let Some(rows) = small_rows(data, &schema)?
        {
            let append = || match rows.append_to(&table, &schema) {
                // Another writer has removed it, so it is to be created.
                Err(boundlib::Error::NoMember(_)) => Ok(false),
                appended => appended,
            };
            if released(py, append)? {
                return Ok(());
            }
        }
        slf.call_method(intern!(py, "_append"), (name, data), keywords).map(drop)
    }

    /// Give a member a new name. An existing member is overwritten only with `replace=True`.
    #[pyo3(signature = (old, new, *, replace = false))]
    fn rename(&self, py: Python<'_>, old: &str, new: &str, replace: bool) -> PyResult<()> {
        released(py, || self.inner.rename(old, new, replace))
    }

    /// Remove a member.
    fn remove(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        released(py, || self.inner.remove(name))
    }

    /// A blob's bytes.
    fn read_blob<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyBytes>> {
        let mut blob = released(py, || self.inner.open_blob(name))?;
        let length = blob.len();
        crate::blob::read_bytes(py, &mut blob, length)
    }

    /// Each member's name, kind, rows, columns, size, label, layout and compression.
    fn members<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        report(py, &released(py, || self.inner.members())?)
    }

    /// The use of space in the library, or the description of one member.
    #[pyo3(signature = (member = None))]
    fn info<'py>(&self, py: Python<'py>, member: Option<&str>) -> PyResult<Bound<'py, PyAny>> {
        match member {
            Some(name) => report(py, &released(py, || self.inner.member_info(name))?),
            None => report(py, &released(py, || self.inner.info())?),
        }
    }

    /// What this handle has read and written since it was opened, and how.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        report(py, &py.detach(|| self.inner.stats()))
    }

    /// Check every checksum and the block accounting. Damage is listed in `problems`, not raised.
    fn verify<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        report(py, &released(py, || self.inner.verify())?)
    }

    /// Restore scan order and shrink the file. `erase` wipes deleted values; `compression` converts.
    #[pyo3(signature = (*, erase = false, compression = None))]
    fn compact<'py>(
        &self,
        py: Python<'py>,
        erase: bool,
        compression: Option<&str>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let compact = || {
            let mut options = boundlib::CompactOptions::default();
            (options.erase, options.compression) = (erase, compression.map(str::parse).transpose()?);
            boundlib_interchange::polars::compact(&self.inner, &options)
        };
        report(py, &released(py, compact)?)
    }

    /// Name the whole library as it is now. The tag then costs only the pages that change.
    fn tag(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        released(py, || self.inner.tag(name))
    }

    /// Each tag's name, and when and by whom it was made, the oldest first. `info` adds their sizes.
    fn tags<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        report(py, &released(py, || self.inner.tags())?)
    }

    /// Remove a tag, and free what it alone held.
    fn drop_tag(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        released(py, || self.inner.drop_tag(name))
    }

    /// Have a member keep this many of the versions that are replaced, and drop any more that it has.
    fn keep_generations(&self, name: &str, keep: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, keep) = (keep.py(), options::keep(keep)?);
        released(py, || self.inner.keep_generations(name, keep))
    }

    /// The replaced versions that a member has, the newest first, each as `members` would describe it.
    fn generations<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        report(py, &released(py, || self.inner.generations(name))?)
    }

    /// Discard a member's current version, and put its newest generation in its place.
    fn roll_back(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        released(py, || self.inner.roll_back(name))
    }

    fn _restore(&self, py: Python<'_>, tag: &str, members: Option<Vec<String>>) -> PyResult<()> {
        let members: Option<Vec<&str>> =
            members.as_ref().map(|names| names.iter().map(String::as_str).collect());
        released(py, || self.inner.restore(tag, members.as_deref()))
    }

    fn _at(&self, py: Python<'_>, tag: &str) -> PyResult<Library> {
        released(py, || self.inner.at(tag)).map(Library::from)
    }

    fn _at_generation(&self, py: Python<'_>, name: &str, back: usize) -> PyResult<Library> {
        released(py, || self.inner.at_generation(name, back)).map(Library::from)
    }

    /// As `info`, without reading any page.
    fn _summary<'py>(&self, py: Python<'py>, member: &str) -> PyResult<Bound<'py, PyAny>> {
        report(py, &released(py, || self.inner.snapshot()?.member_info(member))?)
    }

    fn _kind(&self, py: Python<'_>, name: &str) -> PyResult<Option<&'static str>> {
        let kind = released(py, || self.inner.kind(name))?;
        Ok(kind.map(|kind| if matches!(kind, MemberKind::Table) { "table" } else { "blob" }))
    }

    fn _note_failure(&self, cause: &str) {
        self.inner.note_failure(cause);
    }

    fn _at_last_commit(&self, py: Python<'_>) -> PyResult<Library> {
        released(py, || self.inner.at_last_commit()).map(Library::from)
    }

    fn _is_uncommitted(&self, py: Python<'_>, name: Option<&str>) -> PyResult<bool> {
        released(py, || match name {
            Some(name) => Ok(self.inner.has_uncommitted_changes(name)),
            None => Ok(self.inner.snapshot()?.is_uncommitted()),
        })
    }

    fn _note_unfinished(&self) {
        self.inner.note_unfinished();
    }

    fn _token(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        released(py, || self.inner.snapshot()?.token())
    }

    fn _write(&self, name: &str, stream: &Bound<'_, PyAny>, keywords: &Bound<'_, PyDict>) -> PyResult<()> {
        let (source, options) = (Source::new(stream)?, options::write_options(keywords)?);
        released(stream.py(), || self.inner.write(name, source, &options).map(drop))
    }

    fn _copy_member(
        &self,
        name: &str,
        from: &Library,
        member: &str,
        if_exists: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let (py, if_exists) = (if_exists.py(), options::if_exists(if_exists)?);
        released(py, || self.inner.copy_member(name, &from.inner.snapshot()?, member, if_exists))
    }

    fn _write_blob(&self, py: Python<'_>, name: &str, data: &Bound<'_, PyAny>) -> PyResult<u64> {
        if let Ok(bytes) = data.extract::<&[u8]>() {
            return released(py, || self.inner.write_blob(name, bytes));
        }
        let file = FileSource(data.clone().unbind());
        released(py, || self.inner.write_blob(name, file))
    }

    fn _add_volume(&self, py: Python<'_>, path: PathBuf, max_bytes: Option<u64>) -> PyResult<()> {
        released(py, || self.inner.add_volume(&path, max_bytes))
    }

    fn _copy_to(&self, path: PathBuf, keywords: &Bound<'_, PyDict>) -> PyResult<()> {
        let options = options::open_options(keywords)?;
        released(keywords.py(), || self.inner.copy_to(&path, &options))
    }

    fn _open_blob(&self, py: Python<'_>, name: &str) -> PyResult<BlobReader> {
        released(py, || self.inner.open_blob(name)).map(BlobReader::from)
    }
}
