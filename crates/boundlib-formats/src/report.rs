use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// How far an import or export has come, and what its user should be told. Clones share their state.
#[derive(Clone, Debug, Default)]
pub struct Report(Arc<State>);

#[derive(Debug, Default)]
struct State {
    done_bytes: AtomicU64,
    total_bytes: AtomicU64,
    notes: Mutex<Vec<String>>,
}

impl Report {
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

    fn lock_notes(&self) -> MutexGuard<'_, Vec<String>> {
        self.0.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
