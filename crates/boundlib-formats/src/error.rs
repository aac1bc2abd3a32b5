use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow_schema::ArrowError;

use crate::Format;

/// The result of reading or writing an outside file.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a file could not be read or written. The message names the thing, the cause and the way out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused.
    #[error("{context}: {source}")]
    Io {
        /// The file, and what was being done with it.
        context: String,
        /// The system's error.
        source: io::Error,
    },
    /// An option is missing, unknown, or does not suit the file.
    #[error("{0}")]
    Invalid(String),
    /// The file is not what its format says it must be.
    #[error("{0}")]
    Malformed(String),
    /// The format cannot hold a name, a type or a value.
    #[error("{0}")]
    Unsupported(String),
    /// The file is past a stated limit.
    #[error("{0}")]
    Limit(String),
    /// The file to write exists, and replacing it was not asked for.
    #[error("{0}")]
    Exists(String),
    /// A later row shows that a table's columns were guessed wrong. [`Source::read`](crate::Source::read) offers
    /// the table again, so this reaches its caller only if the file changes meanwhile.
    #[error("the file changed while it was being read.")]
    Misjudged,
    /// The stream being exported, or the watch on an import, failed with this error of its own.
    #[error(transparent)]
    Stream(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    pub(crate) fn io(context: impl Into<String>, source: io::Error) -> Self {
        Self::Io { context: context.into(), source }
    }

    /// Puts the file's name in front, so that readers and writers need not carry it.
    pub(crate) fn in_file(self, name: &str) -> Self {
        match self {
            Self::Io { context, source } if context.is_empty() => Self::io(name, source),
            Self::Io { context, source } => Self::io(format!("{name}: {context}"), source),
            Self::Invalid(message) => Self::Invalid(format!("{name}: {message}")),
            Self::Malformed(message) => Self::Malformed(format!("{name}: {message}")),
            Self::Unsupported(message) => Self::Unsupported(format!("{name}: {message}")),
            Self::Limit(message) => Self::Limit(format!("{name}: {message}")),
            Self::Exists(message) => Self::Exists(format!("{name}: {message}")),
            Self::Misjudged | Self::Stream(_) => self,
        }
    }
}

impl From<io::Error> for Error {
    fn from(source: io::Error) -> Self {
        // Decoders report bad bytes as I/O errors of their own making, which carry no errno.
        match source.kind() {
            _ if source.raw_os_error().is_some() => Self::io("", source),
            io::ErrorKind::UnexpectedEof => {
                Self::Malformed("the file ends too soon: it was cut short. Fetch or export it again.".into())
            }
            io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => Self::Malformed(source.to_string()),
            _ => Self::io("", source),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::IoError(_, source) => source.into(),
            ArrowError::ExternalError(source) => {
                source.downcast::<Self>().map_or_else(Self::Stream, |own| *own)
            }
            other => Self::Malformed(other.to_string()),
        }
    }
}

impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        Self::ExternalError(Box::new(error))
    }
}

/// Runs a step of another library's reader, which may panic on a damaged file, and words its failure.
pub(crate) fn reading<T>(format: Format, step: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(step));
    outcome.unwrap_or_else(|_| Err(Error::Malformed("its parts do not agree".into()))).map_err(|error| match error {
        Error::Malformed(_) | Error::Stream(_) => Error::Malformed(format!(
            "not a readable {format} file: {}. It may be damaged or cut short; if it is of another kind, give --format.",
            error.to_string().trim_end_matches('.')
        )),
        other => other,
    })
}
