//! The rule that keeps the extension free of deadlocks: the core is never entered with the GIL.
//!
//! The core may hold its own locks while it pulls a Python source, frees a NumPy buffer or looks
//! for Ctrl-C, and each of those takes the GIL. A thread that waited for one of those locks while
//! holding the GIL would close the cycle. That goes for destructors too, hence [`Held`].

use std::cell::Cell;
use std::ops::Deref;
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::errors::to_py;
use crate::transaction::handles_of_caller;

/// Taking the GIL from a busy thread costs 5 ms, so signals are not checked more often than this.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum Call {
    /// Python is not waiting for this thread: it may be an engine's worker, whose owner has the GIL.
    Foreign,
    Started,
    CheckedAt(Instant),
}

thread_local! {
    static CALL: Cell<Call> = const { Cell::new(Call::Foreign) };
}

/// Runs `work` without the GIL and in the caller's transactions, lets Ctrl-C stop it, and turns its error into
/// an exception.
pub fn released<T: Send>(py: Python<'_>, work: impl FnOnce() -> boundlib::Result<T> + Send) -> PyResult<T> {
    let handles = handles_of_caller(py)?;
    let result = interruptible(py, move || match handles.is_empty() {
        true => work(),
        false => run_under(&handles, Box::new(work)),
    });
    result.map_err(|error| to_py(py, error))
}

fn run_under<T>(handles: &[boundlib::Library], work: Box<dyn FnOnce() -> T + '_>) -> T {
    match handles {
        [] => work(),
        [outer, inner @ ..] => outer.run(|| run_under(inner, work)),
    }
}

/// Runs `work` without the GIL, and lets Ctrl-C stop it.
pub fn interruptible<T: Send>(py: Python<'_>, work: impl FnOnce() -> T + Send) -> T {
    let outer = CALL.replace(Call::Started);
    let result = py.detach(work);
    CALL.set(outer);
    result
}

/// Runs Python's signal handlers; the core calls this now and then during a long call.
pub fn check_interrupt() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    match CALL.get() {
        Call::Foreign => return Ok(()),
        Call::CheckedAt(then) if then.elapsed() < SIGNAL_INTERVAL => return Ok(()),
        Call::CheckedAt(_) => Python::try_attach(|py| py.check_signals()).transpose()?,
        Call::Started => None,
    };
    CALL.set(Call::CheckedAt(Instant::now()));
    Ok(())
}

/// A core value owned by a Python object, and dropped without the GIL.
pub struct Held<T: Send>(Option<T>);

impl<T: Send> Held<T> {
    pub fn new(value: T) -> Self {
        Held(Some(value))
    }

    /// The value, which the caller must not drop with the GIL.
    pub fn into_inner(mut self) -> T {
        self.0.take().expect("only this and drop take the value")
    }
}

impl<T: Send> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only into_inner and drop take the value")
    }
}

impl<T: Send> Drop for Held<T> {
    fn drop(&mut self) {
        if self.0.is_some() {
            Python::try_attach(|py| py.detach(|| self.0 = None));
        }
    }
}
