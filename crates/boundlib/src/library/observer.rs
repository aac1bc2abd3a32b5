//! Telling the program of each library that it opens, so that it can keep records of them.

use std::path::Path;
use std::sync::{Mutex, OnceLock};

use boundlib_io::fork_generation;

use super::Stats;
use crate::error::Error;
use crate::sync::lock;

/// How a library's use ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Ending<'a> {
    /// What it did, unless it failed to open.
    pub stats: Option<&'a Stats>,
    /// Why it failed to open or close, or else why the caller said that its job failed.
    pub failure: Option<String>,
}

/// Called once, when its library is closed or dropped, and only in the process that opened that.
pub type OnEnding = Box<dyn FnOnce(Ending) + Send>;

/// Called with a library's name and path as it is opened, or fails to be.
pub type Observer = fn(&str, Option<&Path>) -> Option<OnEnding>;

static OBSERVER: OnceLock<Observer> = OnceLock::new();

/// Installs, once for the process, a function that is told of every library that is opened from then on.
pub fn set_observer(observer: Observer) {
    let _ = OBSERVER.set(observer);
}

/// An open library that the observer has asked to hear of again.
pub(super) struct Observed {
    generation: u64,
    on_ending: Mutex<Option<OnEnding>>,
    /// Why the caller's job failed, if it did.
    failure: OnceLock<String>,
}

impl Observed {
    pub fn start(name: &str, path: Option<&Path>) -> Option<Observed> {
        let on_ending = Mutex::new(Some(OBSERVER.get()?(name, path)?));
        Some(Observed { generation: fork_generation(), on_ending, failure: OnceLock::new() })
    }

    pub fn note_failure(&self, cause: &str) {
        if self.generation == fork_generation() {
            self.failure.get_or_init(|| cause.to_owned());
        }
    }

    pub fn finish(&self, stats: Option<&Stats>, error: Option<&Error>) {
        if self.generation != fork_generation() {
            return;
        }
        let Some(on_ending) = lock(&self.on_ending).take() else { return };
        on_ending(Ending {
            stats,
            failure: error.map(Error::to_string).or_else(|| self.failure.get().cloned()),
        });
    }
}
