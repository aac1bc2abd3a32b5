use std::{fmt, io};

use boundlib::arrow_schema::ArrowError;

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Why a command failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The library refused or failed.
    #[error(transparent)]
    Library(boundlib::Error),
    /// An outside file could not be read or written.
    #[error(transparent)]
    File(boundlib_formats::Error),
    /// The arguments make no sense together: exit status 2.
    #[error("{0}")]
    Usage(String),
    /// A comparison found differences, and has printed them.
    #[error("they differ")]
    Differ,
    /// Any other failure.
    #[error("{0}")]
    Failed(String),
    /// Standard output could not be written.
    #[error("standard output: {0}")]
    Output(#[from] io::Error),
}

impl Error {
    pub(crate) fn failed(cause: impl fmt::Display) -> Self {
        Self::Failed(cause.to_string())
    }

    /// An I/O error on `path`. A bare `?` would blame standard output.
    pub(crate) fn at(path: &std::path::Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::File(boundlib_formats::Error::Io { context: path.display().to_string(), source })
    }

    pub(crate) fn is_closed_pipe(&self) -> bool {
        let (Self::Output(source) | Self::File(boundlib_formats::Error::Io { source, .. })) = self else {
            return false;
        };
        source.kind() == io::ErrorKind::BrokenPipe
    }
}

impl From<boundlib_interchange::Error> for Error {
    fn from(error: boundlib_interchange::Error) -> Self {
        match error {
            boundlib_interchange::Error::Library(error) => Self::Library(error),
            boundlib_interchange::Error::File(error) => Self::File(error),
            boundlib_interchange::Error::Usage(cause) => Self::Usage(cause),
        }
    }
}

impl From<boundlib::Error> for Error {
    fn from(error: boundlib::Error) -> Self {
        boundlib_interchange::Error::from(error).into()
    }
}

impl From<boundlib_formats::Error> for Error {
    fn from(error: boundlib_formats::Error) -> Self {
        boundlib_interchange::Error::from(error).into()
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        boundlib_interchange::Error::from(error).into()
    }
}
