//! Row numbers, which count from the end when negative.

use boundlib::Error;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

pub struct RowNumbers(Vec<i64>);

impl RowNumbers {
    /// Reads the bytes of an int64 array: the stable ABI of Python 3.10 has no buffer protocol.
    pub fn new(rows: &Bound<'_, PyAny>) -> PyResult<RowNumbers> {
        let (numbers, _) = rows.cast::<PyBytes>()?.as_bytes().as_chunks();
        Ok(RowNumbers(numbers.iter().copied().map(i64::from_ne_bytes).collect()))
    }

    pub fn counts_from_end(&self) -> bool {
        self.0.iter().any(|&number| number < 0)
    }

    pub fn resolve(self, length: u64, table: &str) -> boundlib::Result<Vec<u64>> {
        self.0.into_iter().map(|number| resolve(number, length, table)).collect()
    }
}

/// Numbers past the end are left for the core to refuse.
pub fn resolve(number: i64, length: u64, table: &str) -> boundlib::Result<u64> {
    u64::try_from(number).ok().or_else(|| length.checked_add_signed(number)).ok_or_else(|| {
        Error::OutOfRange(format!("row {number} is out of range: table {table:?} has {length} rows"))
    })
}
