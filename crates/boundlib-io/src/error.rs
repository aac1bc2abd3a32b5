//! I/O errors that say more than the system's, and keep its error number.

use std::error::Error;
use std::{fmt, io};

/// The system's number for `error`, even if it has been reworded to name a volume or a spill directory.
pub fn errno(error: &io::Error) -> Option<i32> {
    std::iter::successors(Some(error as &(dyn Error + 'static)), |&error| error.source())
        .find_map(|error| error.downcast_ref::<io::Error>()?.raw_os_error())
}

pub(crate) fn invalid_input(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message.into())
}

/// An error that reads as `message`, in which [`errno`] finds the number of `cause`.
pub(crate) fn reworded(kind: io::ErrorKind, message: String, cause: &io::Error) -> io::Error {
    io::Error::new(kind, Reworded { message, cause: errno(cause).map(io::Error::from_raw_os_error) })
}

#[derive(Debug)]
struct Reworded {
    message: String,
    cause: Option<io::Error>,
}

impl fmt::Display for Reworded {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl Error for Reworded {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.cause.as_ref()?)
    }
}
