use boundlib::Library;
use boundlib::arrow_schema::ArrowError;

/// The result of an import or an export.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an import or an export failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The library refused or failed.
    #[error(transparent)]
    Library(boundlib::Error),
    /// An outside file could not be read or written.
    #[error(transparent)]
    File(boundlib_formats::Error),
    /// The names and options make no sense together.
    #[error("{0}")]
    Usage(String),
}

// Each side wraps the errors of the stream that it was given, and the wrapping is undone here.

impl From<boundlib::Error> for Error {
    fn from(error: boundlib::Error) -> Self {
        match error {
            boundlib::Error::Source(source) => match source.downcast() {
                Ok(file) => Self::File(*file),
                Err(other) => Self::Library(boundlib::Error::Source(other)),
            },
            other => Self::Library(other),
        }
    }
}

impl From<boundlib_formats::Error> for Error {
    fn from(error: boundlib_formats::Error) -> Self {
        match error {
            boundlib_formats::Error::Stream(source) => match source.downcast() {
                Ok(library) => Self::Library(*library),
                Err(other) => Self::File(boundlib_formats::Error::Stream(other)),
            },
            other => Self::File(other),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        boundlib_formats::Error::from(error).into()
    }
}

/// [`Library::transaction`] for work that fails with an error of its own.
pub fn atomically<T, E>(library: &Library, work: impl FnOnce() -> Result<T, E>) -> Result<T, E>
where
    E: std::error::Error + From<boundlib::Error> + Send + Sync + 'static,
{
    let done = library.transaction(|| work().map_err(|error| boundlib::Error::Source(Box::new(error))));
    done.map_err(|error| match error {
        boundlib::Error::Source(source) => {
            source.downcast().map_or_else(|other| boundlib::Error::Source(other).into(), |own| *own)
        }
        other => other.into(),
    })
}

/// An I/O error on `path`.
pub(crate) fn at(path: &std::path::Path) -> impl Fn(std::io::Error) -> Error {
    move |source| Error::File(boundlib_formats::Error::Io { context: path.display().to_string(), source })
}
