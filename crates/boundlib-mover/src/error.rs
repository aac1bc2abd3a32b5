//! The one error type, which also crosses the wire.

use std::fmt::{self, Display};
use std::io;

use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, Error>;

/// Keeps a batch's worth of messages within one frame.
const MESSAGE_CHARS_MAX: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// Locations or options that make no sense together.
    Usage,
    /// A configuration, file or request that can't be used.
    Invalid,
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
    /// A library is damaged.
    Corrupt,
    /// The other end broke the protocol.
    Protocol,
    Cancelled,
    /// A file system failed, or a newer peer sent a kind that this version doesn't know.
    #[serde(other)]
    Io,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    errno: Option<i32>,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The operating system's error number, at whichever end it arose.
    pub fn errno(&self) -> Option<i32> {
        self.errno
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Error {
        let message = message.to_string().chars().take(MESSAGE_CHARS_MAX).collect();
        Error { kind, message, errno: None }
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
        Error { errno: cause.raw_os_error(), ..Error::new(kind, format_args!("{doing}: {cause}")) }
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
        formatter.write_str(&printable(&self.message))
    }
}

impl std::error::Error for Error {}

/// `text` with whatever would steer a terminal or forge a log line spelled out.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

pub(crate) trait Context<T> {
    /// Turns a system error into ours, saying what was being done.
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|cause| Error::io(doing, &cause.into()))
    }
}
