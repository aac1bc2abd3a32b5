//! Tables whose columns are guessed from their header or first rows, so that a tidy file is read once.
//!
//! When a later value proves the guess wrong, the stream fails, every row is examined, and the table is offered
//! again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::source::Tables;
use crate::{Error, Result, Table};

/// What a table's columns were chosen from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Basis {
    /// Whatever the findings don't allow for must fail the stream as [`Error::Misjudged`].
    Guess,
    EveryRow,
}

impl Basis {
    /// For readers that cannot tell a wrong guess from a bad row: a look at every row will.
    pub(crate) fn doubting(self, error: Error) -> Error {
        if self == Self::Guess && matches!(error, Error::Malformed(_)) { Error::Misjudged } else { error }
    }
}

/// One table of a file, which can be read more than once.
pub(crate) trait Guessed: Send + Sync + Sized + 'static {
    /// What some rows show of the columns.
    type Findings;

    /// `None` if the start is not enough to go on.
    fn guess(&self) -> Result<Option<Self::Findings>>;
    fn examine_every_row(self: &Arc<Self>) -> Result<Self::Findings>;
    fn read(self: &Arc<Self>, findings: Self::Findings, basis: Basis) -> Result<Table>;
}

pub(crate) fn tables(tables: impl IntoIterator<Item = impl Guessed>) -> Box<dyn Tables> {
    let waiting = tables.into_iter().map(Arc::new).collect();
    Box::new(Attempts { waiting, current: None, is_refuted: Arc::default() })
}

struct Attempts<T> {
    waiting: VecDeque<Arc<T>>,
    /// The table last handed out.
    current: Option<Arc<T>>,
    /// Set by its stream, where that failed on a guess.
    is_refuted: Arc<AtomicBool>,
}

impl<T: Guessed> Tables for Attempts<T> {
    fn next_table(&mut self) -> Result<Option<Table>> {
        let is_retry = std::mem::take(&mut self.is_refuted).load(Relaxed);
        if !is_retry {
            self.current = self.waiting.pop_front();
        }
        let Some(table) = &self.current else { return Ok(None) };
        let Some(guess) = (if is_retry { None } else { table.guess()? }) else {
            return table.read(table.examine_every_row()?, Basis::EveryRow).map(Some);
        };
        let is_refuted = Arc::clone(&self.is_refuted);
        let doubt = move |error: &Error| is_refuted.store(matches!(error, Error::Misjudged), Relaxed);
        Ok(Some(table.read(guess, Basis::Guess)?.inspect_errors(doubt)))
    }

    fn will_retry(&self) -> bool {
        self.is_refuted.load(Relaxed)
    }
}
