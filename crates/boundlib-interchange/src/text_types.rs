//! How the types of a text file's columns, which are guessed, meet those of the table that it goes to.

use std::sync::Arc;

use boundlib::arrow_schema::{DECIMAL128_MAX_PRECISION, DataType, Field, Schema, SchemaRef};
use boundlib::{Mismatch, UNTYPED_KEY};
use boundlib_formats::ImportOptions;

/// The columns of `table`, with the types that the file is to be read with. A null type is left to be guessed.
pub(crate) fn to_read_like(table: &Schema, mismatch: Mismatch) -> SchemaRef {
    use DataType::*;
    let fields = table.fields().iter().map(|field| {
        Field::clone(field).with_data_type(match field.data_type() {
            _ if field.metadata().contains_key(UNTYPED_KEY) => Null,
            own if mismatch == Mismatch::Refuse => own.clone(),
            // A guess finds these again, or the wider type that the file needs.
            Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 => Null,
            Date32 | Date64 | Time32(_) | Time64(_) | Timestamp(..) | Struct(_) | List(_) => Null,
            // A guess would be a float, which has fewer digits.
            Decimal128(_, scale) => Decimal128(DECIMAL128_MAX_PRECISION, *scale),
            own => own.clone(),
        })
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// An empty column is read as text for want of anything better. So text is marked as a guess, until the core
/// sees the column's first value.
pub(crate) fn with_guesses_marked(file: &Schema, options: &ImportOptions) -> SchemaRef {
    let fields = file.fields().iter().map(|field| {
        let mut field = Field::clone(field);
        if field.data_type() == &DataType::Utf8 && !options.types.contains_key(field.name()) {
            field.metadata_mut().insert(UNTYPED_KEY, "true");
        }
        field
    });
    Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), file.metadata.clone()))
}
