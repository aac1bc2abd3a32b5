//! Apache Parquet.

mod delta;
mod groups;
mod leaves;
mod pages;
mod read;
mod write;

use parquet::errors::ParquetError;
pub(crate) use read::open;
pub(crate) use write::write;

use crate::Error;

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(source) => match source.downcast::<std::io::Error>() {
                Ok(error) => (*error).into(),
                Err(other) => {
                    other.downcast().map_or_else(|other| Self::Malformed(other.to_string()), |own| *own)
                }
            },
            ParquetError::General(cause) => Self::Malformed(cause),
            other => Self::Malformed(other.to_string()),
        }
    }
}
