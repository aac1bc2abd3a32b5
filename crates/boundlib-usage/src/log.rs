//! Appending records to a log that other threads, processes and hosts append to as well.
//!
//! A record is one `write` to a file opened for appending. The file is opened for each record, so it can
//! be rotated at any time.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::fs::{FlockOperation, Mode, OFlags};
use rustix::io::Errno;

use crate::Record;

/// The environment variable that names the log.
pub const LOG_VARIABLE: &str = "BOUNDLIB_USAGE_LOG";

/// A stopped process that holds the lock delays a record by this many milliseconds at most.
const LOCK_ATTEMPTS: u32 = 200;

/// A JSON Lines file, or a directory that gets one for each host and account.
#[derive(Clone, Debug)]
pub struct UsageLog {
    path: PathBuf,
}

impl UsageLog {
    /// A relative path is taken from the working directory as it is now.
    pub fn new(path: impl AsRef<Path>) -> UsageLog {
        let path = path.as_ref();
        UsageLog { path: std::path::absolute(path).unwrap_or_else(|_| path.to_owned()) }
    }

    /// The log that `BOUNDLIB_USAGE_LOG` names, if it is set.
    pub fn from_env() -> Option<UsageLog> {
        std::env::var_os(LOG_VARIABLE).filter(|path| !path.is_empty()).map(UsageLog::new)
    }

    /// Appends a record. A failure never fails the job: the process's first is told on standard error.
    pub fn append(&self, record: &Record) {
        static WARNED: AtomicBool = AtomicBool::new(false);
        if let Err(error) = self.try_append(record)
            && !WARNED.swap(true, Ordering::Relaxed)
        {
            let path = self.path.display();
            let _ = writeln!(io::stderr(), "warning: {path}: a usage record was not written: {error}");
        }
    }

    /// Appends a record, and says why if it could not.
    pub fn try_append(&self, record: &Record) -> io::Result<()> {
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        let mut file = self.open()?;
        // Appends are atomic on a local file system. The lock is for NFS, and for the look at the last byte.
        let locked = lock(&file);
        if locked && ends_in_torn_line(&file) {
            line.insert(0, b'\n');
        }
        let written = file.write_all(&line);
        if locked {
            // Closing would not unlock it if another thread has forked meanwhile.
            let _ = rustix::fs::flock(&file, FlockOperation::Unlock);
        }
        written
    }

    fn open(&self) -> io::Result<File> {
        let mut path = self.path.clone();
        if path.is_dir() {
            let uid = rustix::process::geteuid().as_raw();
            path.push(format!("usage-{}-{uid}.jsonl", boundlib_io::process::host().replace('/', "_")));
        }
        // Without NONBLOCK, a pipe that nobody reads would hang the job.
        let flags = OFlags::APPEND | OFlags::CREATE | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let open = |access| rustix::fs::open(&path, flags | access, Mode::from_raw_mode(0o666));
        // A shared log may let its users write but not read.
        let opened = if path.is_file() { open(OFlags::RDWR) } else { Err(Errno::ACCESS) };
        Ok(opened.or_else(|_| open(OFlags::WRONLY))?.into())
    }
}

fn lock(file: &File) -> bool {
    for _ in 0..LOCK_ATTEMPTS {
        match rustix::fs::flock(file, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => return true,
            Err(Errno::WOULDBLOCK | Errno::INTR) => std::thread::sleep(Duration::from_millis(1)),
            Err(_) => break,
        }
    }
    false
}

fn ends_in_torn_line(file: &File) -> bool {
    let mut last = [0];
    let size = file.metadata().map_or(0, |metadata| metadata.len());
    size > 0 && file.read_exact_at(&mut last, size - 1).is_ok() && last != *b"\n"
}
