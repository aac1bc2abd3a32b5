use std::{fmt, io};

use boundlib::arrow_schema::ArrowError;
use boundlib_interchange::Error as Product;

pub(crate) type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Why a command failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// A library or a file failed, or the arguments make no sense together, which is exit status 2.
    #[error(transparent)]
    Product(#[from] Product),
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
    pub(crate) fn usage(cause: String) -> Self {
        Product::Usage(cause).into()
    }

    pub(crate) fn failed(cause: impl fmt::Display) -> Self {
        Self::Failed(cause.to_string())
    }

    /// An I/O error on `path`. A bare `?` would blame standard output.
    pub(crate) fn at(path: &std::path::Path) -> impl FnOnce(io::Error) -> Self {
        move |source| boundlib_formats::Error::Io { context: path.display().to_string(), source }.into()
    }

    pub(crate) fn is_closed_pipe(&self) -> bool {
        let (Self::Output(source) | Self::Product(Product::File(boundlib_formats::Error::Io { source, .. }))) =
            self
        else {
            return false;
        };
        source.kind() == io::ErrorKind::BrokenPipe
    }
}

impl From<boundlib::Error> for Error {
    fn from(error: boundlib::Error) -> Self {
        Product::from(error).into()
    }
}

impl From<boundlib_formats::Error> for Error {
    fn from(error: boundlib_formats::Error) -> Self {
        Product::from(error).into()
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Product::from(error).into()
    }
}
