//! What readers and writers of every format do with Arrow arrays.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, make_array};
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

/// The batch in slices whose values take about `bytes` each once they are written out, as a dictionary's are
/// once for every row.
pub(crate) fn slices(batch: RecordBatch, bytes: usize) -> impl Iterator<Item = RecordBatch> {
    let rows = batch.num_rows();
    let total_bytes =
        batch.columns().iter().map(|array| spelled_out_bytes(array)).fold(0, usize::saturating_add);
    let step = (bytes / (total_bytes / rows.max(1)).max(1)).max(1);
    (0..rows).step_by(step).map(move |at| batch.slice(at, step.min(rows - at)))
}

/// An upper estimate, in which every value costs something, however little it is stored in.
fn spelled_out_bytes(array: &dyn Array) -> usize {
    const VALUE_BYTES: usize = 8;
    let data = array.to_data();
    let children = data.child_data().iter().map(|child| make_array(child.clone()));
    let own_bytes = match (array.data_type(), value_lengths(array)) {
        (_, Some(lengths)) => lengths.sum(),
        (DataType::Dictionary(..) | DataType::RunEndEncoded(..), _) => {
            let longest = |values: ArrayRef| match value_lengths(&values) {
                Some(lengths) => lengths.max().unwrap_or(0),
                None if values.data_type().is_primitive() => 0,
                None => spelled_out_bytes(&values),
            };
            children.map(longest).sum::<usize>().saturating_mul(array.len())
        }
        (DataType::FixedSizeBinary(size), _) => *size as usize * array.len(),
        _ => children.map(|child| spelled_out_bytes(&child)).fold(0, usize::saturating_add),
    };
    own_bytes.saturating_add(VALUE_BYTES * array.len())
}

/// For text and bytes.
fn value_lengths(array: &dyn Array) -> Option<Box<dyn Iterator<Item = usize> + '_>> {
    Some(match array.data_type() {
        DataType::Utf8 => Box::new(array.as_string::<i32>().offsets().lengths()),
        DataType::LargeUtf8 => Box::new(array.as_string::<i64>().offsets().lengths()),
        DataType::Binary => Box::new(array.as_binary::<i32>().offsets().lengths()),
        DataType::LargeBinary => Box::new(array.as_binary::<i64>().offsets().lengths()),
        DataType::Utf8View => Box::new(array.as_string_view().lengths().map(|length| length as usize)),
        DataType::BinaryView => Box::new(array.as_binary_view().lengths().map(|length| length as usize)),
        _ => return None,
    })
}
