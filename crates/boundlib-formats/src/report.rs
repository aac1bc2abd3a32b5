//! Progress and notes, and the means to stop an import.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use crate::{Error, ExportOptions, ImportOptions, Result};

/// With more bad records than this, it is more likely the options that are wrong.
const REJECTS_MAX_USUAL: usize = 1000;

type Cause = Box<dyn std::error::Error + Send + Sync>;
type Look = dyn Fn(&Report) -> Result<(), Cause> + Send + Sync;

/// Is called at each read of the file, in every pass over it, and at each batch. Some calls may come
/// from another thread. An error stops the import or export, and comes back as [`Error::Stream`].
#[derive(Clone)]
pub struct Watch(Arc<Look>);

impl Watch {
    /// `look` should be quick, as it is called often.
    pub fn new(look: impl Fn(&Report) -> Result<(), Cause> + Send + Sync + 'static) -> Self {
        Self(Arc::new(look))
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Watch")
    }
}

/// A record that was set aside, so that the others could be imported.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reject {
    /// The record's number or, in a text file, its line. Both count from 1.
    pub record: u64,
    /// Where a mainframe record starts in the file.
    pub offset: Option<u64>,
    /// What is wrong with it.
    pub cause: String,
    /// The row's text, or the record's bytes in hexadecimal.
    pub data: String,
}

/// How far an import or export has come, and what its user should be told. Clones share their state.
#[derive(Clone, Debug, Default)]
pub struct Report(Arc<State>);

#[derive(Debug, Default)]
struct State {
    file_name: String,
    done_bytes: AtomicU64,
    total_bytes: AtomicU64,
    notes: Mutex<Vec<String>>,
    rejects: Mutex<Vec<Reject>>,
    /// `None` if a bad record ends the import.
    rejects_max: Option<usize>,
    watch: Option<Watch>,
    is_stopped: AtomicBool,
    /// The watch's error, until it is handed back. Decoders would reword it on the way.
    stop_cause: Mutex<Option<Cause>>,
}

impl Report {
    /// The file being imported, as messages name it.
    pub fn file_name(&self) -> &str {
        &self.0.file_name
    }

    /// The bytes of the file read or written so far.
    pub fn done_bytes(&self) -> u64 {
        self.0.done_bytes.load(Relaxed)
    }

    /// The size of the file being read.
    pub fn total_bytes(&self) -> u64 {
        self.0.total_bytes.load(Relaxed)
    }

    /// What was guessed, skipped or left as text. Complete once the streams have ended.
    pub fn notes(&self) -> Vec<String> {
        self.lock_notes().clone()
    }

    /// The records that were set aside, in order. Complete once the streams have ended.
    pub fn rejects(&self) -> Vec<Reject> {
        self.lock_rejects().clone()
    }

    pub(crate) fn of_import(file_name: String, options: &ImportOptions) -> Self {
        let rejects_max = options.reject.as_ref().map(|_| options.reject_limit.unwrap_or(REJECTS_MAX_USUAL));
        Self(Arc::new(State { file_name, watch: options.watch.clone(), rejects_max, ..State::default() }))
    }

    pub(crate) fn of_export(options: &ExportOptions) -> Self {
        Self(Arc::new(State { watch: options.watch.clone(), ..State::default() }))
    }

    pub(crate) fn takes_rejects(&self) -> bool {
        self.0.rejects_max.is_some()
    }

    pub(crate) fn rejects_max(&self) -> usize {
        self.0.rejects_max.unwrap_or(0)
    }

    /// Sets a record aside, or fails with `refusal` if none may be.
    pub(crate) fn reject(&self, reject: Reject, refusal: String) -> Result<()> {
        let mut rejects = self.lock_rejects();
        match self.0.rejects_max {
            None => Err(Error::Malformed(refusal)),
            Some(most) if rejects.len() >= most => {
                let first = rejects.first().unwrap_or(&reject);
                Err(Error::Limit(format!(
                    "more records are bad than the limit of {most}. The first is number {}: {}. Check the options, or \
                     raise --reject-limit.",
                    first.record, first.cause
                )))
            }
            Some(_) => {
                rejects.push(reject);
                Ok(())
            }
        }
    }

    pub(crate) fn reject_count(&self) -> usize {
        self.lock_rejects().len()
    }

    /// For a table that is read again.
    pub(crate) fn forget_rejects_after(&self, count: usize) {
        self.lock_rejects().truncate(count);
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.0.is_stopped.load(Relaxed)
    }

    /// Consults the watch. Once that has failed, so does every call.
    pub(crate) fn check(&self) -> io::Result<()> {
        let State { watch, is_stopped, stop_cause, .. } = &*self.0;
        if let (Some(watch), false) = (watch, is_stopped.load(Relaxed))
            && let Err(cause) = watch.0(self)
        {
            *stop_cause.lock().unwrap_or_else(PoisonError::into_inner) = Some(cause);
            is_stopped.store(true, Relaxed);
        }
        if is_stopped.load(Relaxed) { Err(io::Error::other("it was stopped")) } else { Ok(()) }
    }

    /// `result`, unless the watch has failed, which then explains whatever came of it.
    pub(crate) fn unless_stopped<T>(&self, result: Result<T>) -> Result<T> {
        let checked = self.check();
        match self.0.stop_cause.lock().unwrap_or_else(PoisonError::into_inner).take() {
            Some(cause) => Err(Error::Stream(cause)),
            None => checked.map_err(Error::from).and(result),
        }
    }

    pub(crate) fn note(&self, note: impl Into<String>) {
        let (note, mut notes) = (note.into(), self.lock_notes());
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub(crate) fn advance(&self, bytes: u64) {
        self.0.done_bytes.fetch_add(bytes, Relaxed);
    }

    /// Begins a pass over a file of `total_bytes`.
    pub(crate) fn start(&self, total_bytes: u64) {
        self.0.done_bytes.store(0, Relaxed);
        self.0.total_bytes.store(total_bytes, Relaxed);
    }

    fn lock_rejects(&self) -> MutexGuard<'_, Vec<Reject>> {
        self.0.rejects.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock_notes(&self) -> MutexGuard<'_, Vec<String>> {
        self.0.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
