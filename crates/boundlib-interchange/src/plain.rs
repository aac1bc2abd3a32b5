//! Values apart from how they are stored, for comparing and counting them.

use std::sync::Arc;

use arrow_cast::display::{ArrayFormatter, FormatOptions};
use boundlib::arrow_array::cast::AsArray;
use boundlib::arrow_array::types::Float64Type;
use boundlib::arrow_array::{Array, ArrayRef};
use boundlib::arrow_schema::{ArrowError, DataType, Field, FieldRef};

/// Without dictionaries, runs, the width of offsets, or the names and flags of lists' items.
pub(crate) fn plain_type(data_type: &DataType) -> DataType {
    use DataType::*;
    let named =
        |name: &str, field: &FieldRef| Arc::new(Field::new(name, plain_type(field.data_type()), true));
    match data_type {
        Dictionary(_, values) => plain_type(values),
        RunEndEncoded(_, values) => plain_type(values.data_type()),
        Utf8 => LargeUtf8,
        Binary => LargeBinary,
        List(item) | LargeList(item) => LargeList(named("item", item)),
        FixedSizeList(item, length) => FixedSizeList(named("item", item), *length),
        Struct(fields) => Struct(fields.iter().map(|field| named(field.name(), field)).collect()),
        other => other.clone(),
    }
}

pub(crate) fn plain(array: &dyn Array) -> Result<ArrayRef, ArrowError> {
    arrow_cast::cast(array, &plain_type(array.data_type()))
}

/// With one zero and one NaN, so that equal floats have equal bits.
pub(crate) fn canonical(array: ArrayRef) -> Result<ArrayRef, ArrowError> {
    if !array.data_type().is_floating() {
        return Ok(array);
    }
    let wide = arrow_cast::cast(&array, &DataType::Float64)?;
    let one = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 };
    arrow_cast::cast(&wide.as_primitive::<Float64Type>().unary::<_, Float64Type>(one), array.data_type())
}

/// `None` for a null.
pub(crate) fn text_of(array: &dyn Array, row: usize) -> Result<Option<String>, ArrowError> {
    let value = array.slice(row, 1);
    if value.logical_null_count() > 0 {
        return Ok(None);
    }
    ArrayFormatter::try_new(&value, &FormatOptions::new().with_null("null"))?
        .value(0)
        .try_to_string()
        .map(Some)
}
