//! Errors. Each message names the thing, the cause and the way out.

use std::fmt;
use std::io;
use std::ops::Range;

use arrow_schema::ArrowError;

/// The result of any call of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error of the caller's own.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call failed. A change that fails has not been made, unless it poisons the handle.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system refused.
    #[error("{context}: {source}")]
    Io {
        /// What was being done, and to what.
        context: String,
        /// What the system said.
        source: io::Error,
    },
    /// The file is not a library, or needs a newer release.
    #[error("{0}")]
    Format(String),
    /// Stored bytes are damaged or missing.
    #[error("{0}")]
    Corrupt(Box<Damage>),
    /// Another writer, or a reader, is in the way.
    #[error("{0}")]
    Locked(String),
    /// Another writer's change has overtaken this one, which has not been made.
    #[error("{0}")]
    Conflict(String),
    /// The library's file was deleted or replaced while it was open.
    #[error("{0}")]
    Replaced(String),
    /// The data doesn't fit the columns.
    #[error("{0}")]
    Schema(String),
    /// There is no member of that name.
    #[error("{0}")]
    NoMember(String),
    /// The table has no column of that name.
    #[error("{0}")]
    NoColumn(String),
    /// The library has no tag of that name.
    #[error("{0}")]
    NoTag(String),
    /// No row has that key.
    #[error("{0}")]
    NoKey(String),
    /// Several rows have, or would have, a value that must be one row's alone.
    #[error("{0}")]
    DuplicateKey(String),
    /// The name is taken.
    #[error("{0}")]
    Exists(String),
    /// A row is past the end.
    #[error("{0}")]
    OutOfRange(String),
    /// The handle can't make changes.
    #[error("{0}")]
    ReadOnly(String),
    /// The library was closed, or the transaction has ended.
    #[error("{0}")]
    Closed(String),
    /// An earlier flush failed, so this handle no longer knows what is on the disk.
    #[error("{0}")]
    Poisoned(String),
    /// A token's snapshot, or a forked child's, is gone.
    #[error("{0}")]
    SnapshotExpired(String),
    /// The input is past a stated limit.
    #[error("{0}")]
    Limit(String),
    /// A bad argument, or a call that is not allowed there.
    #[error("{0}")]
    Invalid(String),
    /// The caller's own stream, or interrupt check, failed.
    #[error("{0}")]
    Source(#[source] BoxError),
}

/// What is damaged, as far as it is known.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Damage {
    /// The name of the library.
    pub library: Option<String>,
    /// The name of the member.
    pub member: Option<String>,
    /// Rows of a table, or bytes of a blob.
    pub rows: Option<Range<u64>>,
    /// What is wrong with it.
    pub cause: String,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(library) = &self.library {
            write!(f, "{library}: ")?;
        }
        match (&self.member, &self.rows) {
            (Some(member), Some(rows)) => {
                write!(f, "member {member:?}, rows {}-{}: ", rows.start, rows.end.saturating_sub(1))?;
            }
            (Some(member), None) => write!(f, "member {member:?}: ")?,
            (None, _) => {}
        }
        write!(f, "{}. Restore a backup, or run `boundlib salvage` to copy out what is intact.", self.cause)
    }
}

impl Error {
    pub(crate) fn corrupt(cause: impl Into<String>) -> Error {
        Error::Corrupt(Box::new(Damage { cause: cause.into(), ..Damage::default() }))
    }

    pub(crate) fn io(context: impl Into<String>, source: io::Error) -> Error {
        Error::Io { context: context.into(), source }
    }

    pub(crate) fn out_of_memory(size_bytes: usize, source: io::Error) -> Error {
        Error::io(format!("can't allocate {size_bytes} bytes of memory"), source)
    }

    pub(crate) fn is_out_of_space(&self) -> bool {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        matches!(self, Error::Io { source, .. } if matches!(source.kind(), StorageFull | QuotaExceeded | FileTooLarge))
    }

    // Each layer adds what it knows of the place; the innermost, most exact, account stands.

    pub(crate) fn in_library(self, name: &str) -> Error {
        self.locate(|damage| _ = damage.library.get_or_insert_with(|| name.to_owned()))
    }

    pub(crate) fn in_member(self, name: &str) -> Error {
        self.locate(|damage| _ = damage.member.get_or_insert_with(|| name.to_owned()))
    }

    pub(crate) fn in_rows(self, rows: Range<u64>) -> Error {
        self.locate(|damage| _ = damage.rows.get_or_insert(rows))
    }

    fn locate(mut self, add: impl FnOnce(&mut Damage)) -> Error {
        if let Error::Corrupt(damage) = &mut self {
            add(damage);
        }
        self
    }

    /// An error out of a caller's stream, which may be one of this crate's passing through it.
    pub(crate) fn from_source(error: ArrowError) -> Error {
        match error {
            ArrowError::ExternalError(inner) => {
                inner.downcast::<Error>().map_or_else(Error::Source, |own| *own)
            }
            other => Error::Source(Box::new(other)),
        }
    }
}

/// For Arrow's kernels working on the caller's data.
impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Error {
        match error {
            ArrowError::ExternalError(_) => Error::from_source(error),
            other => Error::Invalid(other.to_string()),
        }
    }
}

impl From<Error> for ArrowError {
    fn from(error: Error) -> ArrowError {
        ArrowError::ExternalError(Box::new(error))
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> io::Error {
        let kind = match &error {
            Error::Io { source, .. } => source.kind(),
            Error::Corrupt(_) => io::ErrorKind::InvalidData,
            _ => io::ErrorKind::Other,
        };
        io::Error::new(kind, error)
    }
}

/// The first few names, quoted, for a message.
pub(crate) fn listing(names: impl Iterator<Item = impl AsRef<str>>) -> String {
    const SHOWN: usize = 12;
    let mut shown: Vec<String> = names.take(SHOWN + 1).map(|name| format!("{:?}", name.as_ref())).collect();
    if let Some(last) = shown.get_mut(SHOWN) {
        *last = "…".into();
    }
    if shown.is_empty() { "none".into() } else { shown.join(", ") }
}
