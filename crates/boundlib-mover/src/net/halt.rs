//! Stopping threads that wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::{Error, Result};

/// The longest that any thread waits without looking at its `Halt`.
pub(crate) const TICK: Duration = Duration::from_millis(100);

/// A flag that is also raised by that of its parent.
#[derive(Clone, Debug, Default)]
pub(crate) struct Halt {
    pub flag: Arc<AtomicBool>,
    parent: Option<Arc<Halt>>,
}

impl Halt {
    pub fn child(&self) -> Halt {
        Halt { flag: Arc::default(), parent: Some(Arc::new(self.clone())) }
    }

    pub fn raise(&self) {
        self.flag.store(true, Ordering::Relaxed);
    }

    pub fn is_raised(&self) -> bool {
        self.flag.load(Ordering::Relaxed) || self.parent.as_ref().is_some_and(|parent| parent.is_raised())
    }

    pub fn check(&self) -> Result<()> {
        if self.is_raised() { Err(Error::cancelled()) } else { Ok(()) }
    }

    pub fn sleep(&self, duration: Duration) -> Result<()> {
        let started = Instant::now();
        while let Some(left) = duration.checked_sub(started.elapsed()) {
            self.check()?;
            std::thread::sleep(left.min(TICK));
        }
        Ok(())
    }
}
