//! Ctrl-C as an error, for commands that have a temporary file to remove.

use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use boundlib::arrow_array::{RecordBatchIterator, RecordBatchReader};
use boundlib::arrow_schema::ArrowError;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// Set by a signal, and outside [`Deferred`]. A signal that finds it set ends the process as usual.
static STOPPING: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
    let stopping = Arc::new(AtomicBool::new(true));
    for signal in [SIGINT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal)) {
        // Without the handlers a signal still ends the process, only less tidily.
        let _ = flag::register_conditional_default(signal, Arc::clone(&stopping))
            .and_then(|_| flag::register(signal, Arc::clone(&stopping)));
    }
    stopping
});

/// A shell starts background jobs with Ctrl-C ignored, and they must stay so.
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

/// Fails if a signal has come, for work that is done while a [`Deferred`] lives.
pub(crate) fn check() -> io::Result<()> {
    if STOPPING.load(SeqCst) { Err(io::Error::other("interrupted; nothing was changed")) } else { Ok(()) }
}

/// While this lives, the first signal fails the streams that it guards, and only a second ends the process.
pub(crate) struct Deferred(());

impl Deferred {
    pub(crate) fn new() -> Self {
        STOPPING.store(false, SeqCst);
        Self(())
    }

    pub(crate) fn check(&self) -> io::Result<()> {
        check()
    }

    pub(crate) fn batches(&self, mut batches: impl RecordBatchReader) -> impl RecordBatchReader {
        let schema = batches.schema();
        let next = move || match (batches.next(), self.check()) {
            (_, Err(error)) => Some(Err(ArrowError::ExternalError(Box::new(error)))),
            (batch, Ok(())) => batch,
        };
        RecordBatchIterator::new(std::iter::from_fn(next), schema)
    }

    pub(crate) fn bytes(&self, bytes: impl Read) -> impl Read {
        Guarded(self, bytes)
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        STOPPING.store(true, SeqCst);
    }
}

struct Guarded<'a, R>(&'a Deferred, R);

impl<R: Read> Read for Guarded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.1.read(buffer)?;
        self.0.check().map(|()| length)
    }
}
