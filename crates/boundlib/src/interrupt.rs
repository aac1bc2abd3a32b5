//! Stopping long calls from outside.

use std::sync::OnceLock;
use std::time::Duration;

use crate::error::{BoxError, Error, Result};

/// The longest that a waiting call goes without asking whether to stop.
pub(crate) const POLL: Duration = Duration::from_millis(50);

static CHECK: OnceLock<fn() -> Result<(), BoxError>> = OnceLock::new();

/// Installs, once for the process, a check that long calls run now and then on the calling thread.
/// Its error ends the call as [`Error::Source`], and the call's changes are undone.
pub fn set_interrupt_check(check: fn() -> Result<(), BoxError>) {
    let _ = CHECK.set(check);
}

/// Must not be called with a mutex held: the check may run the host's own code.
pub(crate) fn check() -> Result<()> {
    CHECK.get().map_or(Ok(()), |check| check().map_err(Error::Source))
}
