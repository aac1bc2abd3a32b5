//! What readers and writers of every format do with Arrow arrays.

use arrow_array::{Array, ArrayRef};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType};

/// Fails where a value does not fit, which Arrow's own default would turn into null.
pub(crate) fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// A validity mask that costs nothing until the first null.
pub(crate) struct Nulls {
    rows: usize,
    valid: Option<BooleanBufferBuilder>,
}

impl Nulls {
    pub(crate) fn new(rows: usize) -> Self {
        Self { rows, valid: None }
    }

    pub(crate) fn set(&mut self, row: usize) {
        let valid = self.valid.get_or_insert_with(|| {
            let mut valid = BooleanBufferBuilder::new(self.rows);
            valid.append_n(self.rows, true);
            valid
        });
        valid.set_bit(row, false);
    }

    pub(crate) fn finish(&mut self) -> Option<NullBuffer> {
        self.valid.take().map(|mut valid| valid.finish().into())
    }
}
