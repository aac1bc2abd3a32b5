//! The one error type, which also crosses the wire.

use std::fmt::{self, Display};
use std::io;

use boundlib_usage::terminal::printable;
use serde::{Deserialize, Serialize};

/// What the mover's calls return.
pub type Result<T> = std::result::Result<T, Error>;

/// Keeps a batch's worth of messages within one frame.
const MESSAGE_CHARS_MAX: usize = 1000;

/// What went wrong, as far as a caller may want to act on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// Locations or options that make no sense together.
    Usage,
    /// A configuration, file or request that can't be used.
    Invalid,
    /// A source, a member or a share that isn't there.
    NotFound,
    /// The destination exists, and replacing it was not asked for.
    Exists,
    /// An unknown key, a share that isn't granted, or a path that leaves it.
    Denied,
    /// The connection could not be made, broke or fell silent.
    Link,
    /// The server is at a limit, or something else is writing the destination.
    Busy,
    /// The source changed while it was being read.
    Changed,
    /// Data arrived with the wrong checksum.
    Checksum,
    /// A library's copy has commits of its own.
    Diverged,
    /// A library's copy lacks pages that it was taken to have. The next attempt sends them all.
    Lacking,
    /// A library is damaged.
    Corrupt,
    /// The other end broke the protocol.
    Protocol,
    /// The caller asked for the copy to stop.
    Cancelled,
    /// A file system failed, or a newer peer sent a kind that this version doesn't know.
    #[serde(other)]
    Io,
}

/// A failure at either end of a copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    errno: Option<i32>,
    /// What this end's user or log is told besides. It may name local paths, so it never crosses the wire.
    #[serde(skip)]
    aside: Option<String>,
}

impl Error {
    /// What kind of failure it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The operating system's error number, at whichever end it arose.
    pub fn errno(&self) -> Option<i32> {
        self.errno
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Error {
        let message = message.to_string().chars().take(MESSAGE_CHARS_MAX).collect();
        Error { kind, message, errno: None, aside: None }
    }

    pub(crate) fn invalid(message: impl Display) -> Error {
        Error::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn usage(message: impl Display) -> Error {
        Error::new(ErrorKind::Usage, message)
    }

    pub(crate) fn denied(message: impl Display) -> Error {
        Error::new(ErrorKind::Denied, message)
    }

    pub(crate) fn protocol(what: impl Display) -> Error {
        Error::new(ErrorKind::Protocol, format_args!("the other end broke the protocol: {what}"))
    }

    pub(crate) fn cancelled() -> Error {
        Error::new(ErrorKind::Cancelled, "the copy was cancelled; run it again to resume")
    }

    pub(crate) fn io(doing: impl Display, cause: &io::Error) -> Error {
        let kind = match cause.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::PermissionDenied => ErrorKind::Denied,
            _ => ErrorKind::Io,
        };
        Error { errno: boundlib_io::errno(cause), ..Error::new(kind, format_args!("{doing}: {cause}")) }
    }

    /// Tells the other end only `message`, and keeps the present one for this end.
    pub(crate) fn concealed(self, message: impl Display) -> Error {
        Error { errno: self.errno, aside: Some(self.message), ..Error::new(self.kind, message) }
    }

    /// Names the thing that the error is about.
    pub(crate) fn about(self, thing: impl Display) -> Error {
        Error { message: format!("{thing}: {}", self.message), ..self }
    }

    pub(crate) fn and(self, more: impl Display) -> Error {
        Error { message: format!("{}{more}", self.message), ..self }
    }
}

/// Messages may hold names and words that a peer chose.
impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&printable(&self.message))?;
        self.aside.iter().try_for_each(|aside| write!(formatter, " ({})", printable(aside)))
    }
}

impl std::error::Error for Error {}

pub(crate) trait Context<T> {
    /// Turns a system error into ours, saying what was being done.
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|cause| Error::io(doing, &cause.into()))
    }
}
