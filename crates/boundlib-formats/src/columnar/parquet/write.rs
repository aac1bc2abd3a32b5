//! Export.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, TimeUnit};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::{Compression, ConvertedType};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

use super::leaves::{self, EXTENSION_NAME_KEY, EXTENSIONS, INTERVAL, STORED_INTERVAL};
use crate::columnar::unknown_codec;
use crate::export::Export;
use crate::{Error, Format, Result};

const ROW_GROUP_BYTES: usize = 64 << 20;

pub(crate) fn write(export: Export<'_>) -> Result<()> {
    let compression = match export.options.compression.as_deref().unwrap_or("zstd") {
        "none" => Compression::UNCOMPRESSED,
        "snappy" => Compression::SNAPPY,
        "lz4" => Compression::LZ4_RAW,
        "zstd" => Compression::ZSTD(Default::default()),
        "gzip" => Compression::GZIP(Default::default()),
        "brotli" => Compression::BROTLI(Default::default()),
        other => {
            return Err(unknown_codec(other, Format::Parquet, "none, snappy, lz4, zstd, gzip or brotli"));
        }
    };
    let mut lacking = None;
    // Parquet has no name for the first three, and other readers would see bare integers.
    let described = leaves::map_schema(&export.schema, |_, leaf| {
        let data_type = match leaf.data_type() {
            DataType::Timestamp(TimeUnit::Second, zone) => {
                DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
            }
            DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
            DataType::Date64 => DataType::Date32,
            DataType::RunEndEncoded(_, values) => values.data_type().clone(),
            union @ DataType::Union(..) => lacking.insert(union.clone()).clone(),
            other => other.clone(),
        };
        leaf.with_data_type(data_type)
    });
    if let Some(data_type) = lacking {
        return Err(unsupported(format!("Parquet has no type for {data_type}")));
    }
    let mut annotations = HashMap::new();
    let stored = leaves::map_schema(&described, |position, leaf| {
        let extension = leaf.metadata().get(EXTENSION_NAME_KEY).map(String::as_str);
        if let Some((_, logical)) = EXTENSIONS.iter().find(|(name, _)| Some(*name) == extension) {
            annotations.insert(position, (Some(logical.clone()), ConvertedType::NONE));
        } else if *leaf.data_type() == INTERVAL {
            annotations.insert(position, (None, ConvertedType::INTERVAL));
            return leaf.with_data_type(STORED_INTERVAL);
        }
        leaf
    });
    let plain = ArrowSchemaConverter::new().convert(&stored).map_err(refused)?;
    let annotated =
        leaves::annotate(&plain, |position| annotations.get(&position).cloned()).map_err(refused)?;
    let properties = WriterProperties::builder().set_compression(compression);
    let mut properties = properties.set_max_row_group_bytes(Some(ROW_GROUP_BYTES)).build();
    add_encoded_arrow_schema_to_metadata(&described, &mut properties);
    let options = ArrowWriterOptions::new()
        .with_properties(properties)
        .with_parquet_schema(annotated)
        .with_skip_arrow_metadata(true);
    let mut writer =
        ArrowWriter::try_new_with_options(export.output, Arc::clone(&stored), options).map_err(refused)?;
    for batch in export.batches {
        writer.write(&leaves::convert_batch(&batch?, &stored).map_err(unsupported)?).map_err(refused)?;
    }
    writer.close().map(drop).map_err(refused)
}

fn unsupported(cause: String) -> Error {
    Error::Unsupported(format!("{cause}. Leave the column out with --columns, or export to Arrow."))
}

fn refused(error: ParquetError) -> Error {
    match Error::from(error) {
        Error::Malformed(cause) => unsupported(cause),
        other => other,
    }
}
