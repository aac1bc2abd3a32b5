//! Types are guessed from the first chunk, so that a tidy file is read once. When a later value proves the guess
//! wrong, the stream fails, the whole file is surveyed, and the table is offered again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::decode::Text;
use crate::source::Tables;
use crate::{Error, Result, Table};

pub(super) trait TextFile: Send + Sync + Sized + 'static {
    /// What some rows show of the columns.
    type Findings: Send;

    fn text(&self) -> &Text;
    /// The same file, in another encoding.
    fn with_text(&self, text: Text) -> Result<Self>;
    /// `None` if the first chunk is not enough to go on.
    fn guess(&self) -> Result<Option<Self::Findings>>;
    fn survey(self: &Arc<Self>) -> Result<Self::Findings>;
    /// While `guessing`, whatever the findings don't allow for must fail the stream as [`Error::Malformed`].
    fn read(self: &Arc<Self>, findings: Self::Findings, guessing: bool) -> Result<Pass>;
}

/// One reading of a file.
pub(super) struct Pass {
    pub(super) schema: SchemaRef,
    pub(super) next_batch: Box<dyn FnMut() -> Result<Option<RecordBatch>> + Send>,
}

pub(super) fn open(file: impl TextFile) -> Result<Box<dyn Tables>> {
    let guess = file.guess()?;
    Ok(Box::new(Attempts { file: Arc::new(file), guess, doubted: Arc::default(), finished: false }))
}

struct Attempts<F: TextFile> {
    file: Arc<F>,
    /// Until it has been tried.
    guess: Option<F::Findings>,
    /// Set by a stream that failed where a survey may do better.
    doubted: Arc<AtomicBool>,
    finished: bool,
}

impl<F: TextFile> Attempts<F> {
    fn survey(&mut self) -> Result<F::Findings> {
        let mut text = self.file.text().clone();
        match self.file.survey() {
            Err(Error::Malformed(_)) if text.fall_back()? => {
                self.file = Arc::new(self.file.with_text(text)?);
                self.file.survey()
            }
            surveyed => surveyed,
        }
    }
}

impl<F: TextFile> Tables for Attempts<F> {
    fn next_table(&mut self) -> Result<Option<Table>> {
        if std::mem::replace(&mut self.finished, true) {
            return Ok(None);
        }
        let (guessing, doubted) = (self.guess.is_some(), Arc::clone(&self.doubted));
        let findings = self.guess.take().map_or_else(|| self.survey(), Ok)?;
        let Pass { schema, mut next_batch } = self.file.read(findings, guessing)?;
        let doubt =
            move |error: &Error| doubted.store(guessing && matches!(error, Error::Malformed(_)), Relaxed);
        Ok(Some(Table::new(schema, std::iter::from_fn(move || next_batch().inspect_err(&doubt).transpose()))))
    }

    fn retyped(&mut self) -> bool {
        self.finished = !self.doubted.swap(false, Relaxed);
        !self.finished
    }
}
