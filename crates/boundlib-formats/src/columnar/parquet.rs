use std::io::{BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, RecordBatch, RecordBatchOptions, make_array};
use arrow_schema::{DataType, FieldRef, Schema, TimeUnit};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Type};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{ChunkReader, Length};

use super::{reading, unknown_codec};
use crate::export::Export;
use crate::input::{Input, InputFile};
use crate::source::Tables;
use crate::{Error, Format, Result, Table};

const BATCH_BYTES: i64 = 4 << 20;
const ROW_GROUP_BYTES: usize = 64 << 20;

pub(crate) fn open(input: Input) -> Result<Box<dyn Tables>> {
    reading(Format::Parquet, || {
        let file = input.seekable()?;
        let mut metadata = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new())?;
        if let Some(coarser) = in_microseconds_if_needed(&file, &metadata)? {
            input
                .report
                .note("INT96 timestamps go past the years 1677 to 2262, so they were read in microseconds");
            metadata = coarser;
        }
        input.report.start(file.size_bytes());
        let schema = Arc::clone(metadata.schema());
        let groups = metadata.metadata().row_groups().iter();
        let row_bytes =
            groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max().unwrap_or(0);
        // Encoded values can be far smaller than decoded ones.
        let row_bytes = row_bytes.max(8 * metadata.parquet_schema().num_columns() as i64).max(256);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
        let mut reader = builder.with_batch_size((BATCH_BYTES / row_bytes).max(1) as usize).build()?;
        let next = move || reading(Format::Parquet, || Ok(reader.next().transpose()?));
        Ok(Box::new(Some(Table::from_fn(schema, next))) as Box<dyn Tables>)
    })
}

/// INT96 holds nanoseconds over any range of years, and wraps silently when read as 64-bit nanoseconds.
fn in_microseconds_if_needed(
    file: &InputFile,
    metadata: &ArrowReaderMetadata,
) -> Result<Option<ArrowReaderMetadata>> {
    let columns = metadata.parquet_schema().columns();
    let is_int96: Vec<_> = columns.iter().map(|column| column.physical_type() == Type::INT96).collect();
    if !is_int96.contains(&true) {
        return Ok(None);
    }
    let mut leaves = is_int96.iter();
    let schema = map_schema(metadata.schema(), &mut |leaf| match (leaves.next(), leaf) {
        (Some(true), DataType::Timestamp(TimeUnit::Nanosecond, zone)) => {
            DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        _ => leaf.clone(),
    });
    let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
    let coarser = ArrowReaderMetadata::try_new(Arc::clone(metadata.metadata()), options)?;
    let mask =
        ProjectionMask::leaves(metadata.parquet_schema(), (0..columns.len()).filter(|&leaf| is_int96[leaf]));
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), coarser.clone());
    for batch in builder.with_projection(mask).build()? {
        if batch?.columns().iter().any(|array| overflows_nanoseconds(array)) {
            return Ok(Some(coarser));
        }
    }
    Ok(None)
}

fn overflows_nanoseconds(array: &dyn Array) -> bool {
    match array.as_primitive_opt::<TimestampMicrosecondType>() {
        Some(times) => times.iter().flatten().any(|time| time.unsigned_abs() >= i64::MAX as u64 / 1000),
        None => {
            array.to_data().child_data().iter().any(|child| overflows_nanoseconds(&make_array(child.clone())))
        }
    }
}

fn map_schema(schema: &Schema, map_leaf: &mut dyn FnMut(&DataType) -> DataType) -> Schema {
    let fields: Vec<_> = schema.fields().iter().map(|field| map_field(field, map_leaf)).collect();
    Schema::new_with_metadata(fields, schema.metadata().clone())
}

/// Visits the leaves in Parquet's order.
fn map_field(field: &FieldRef, map_leaf: &mut dyn FnMut(&DataType) -> DataType) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(item) => DataType::List(map_field(item, map_leaf)),
        DataType::LargeList(item) => DataType::LargeList(map_field(item, map_leaf)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(map_field(item, map_leaf), *size),
        DataType::Map(entries, sorted) => DataType::Map(map_field(entries, map_leaf), *sorted),
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| map_field(field, map_leaf)).collect())
        }
        leaf => map_leaf(leaf),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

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
    let schema = Arc::new(map_schema(&export.schema, &mut |leaf| match leaf {
        DataType::Timestamp(TimeUnit::Second, zone) => {
            DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
        }
        DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
        DataType::Date64 => DataType::Date32,
        DataType::RunEndEncoded(_, values) => values.data_type().clone(),
        DataType::Union(..) | DataType::Interval(arrow_schema::IntervalUnit::MonthDayNano) => {
            lacking.insert(leaf.clone()).clone()
        }
        other => other.clone(),
    }));
    let unsupported = |cause: String| {
        Error::Unsupported(format!("{cause}. Leave the column out with --columns, or export to Arrow."))
    };
    if let Some(data_type) = lacking {
        return Err(unsupported(format!("Parquet has no type for {data_type}")));
    }
    let refused = |error| match Error::from(error) {
        Error::Malformed(cause) => unsupported(cause),
        other => other,
    };
    let properties = WriterProperties::builder()
        .set_compression(compression)
        .set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
    let mut writer = ArrowWriter::try_new(export.output, Arc::clone(&schema), Some(properties.build()))
        .map_err(refused)?;
    for batch in export.batches {
        let batch = batch?;
        let columns = batch.columns().iter().zip(schema.fields()).map(|(array, field)| {
            crate::arrays::cast(array, field.data_type())
                .map_err(|error| unsupported(format!("column {:?}: {error}", field.name())))
        });
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let batch =
            RecordBatch::try_new_with_options(Arc::clone(&schema), columns.collect::<Result<_>>()?, &rows)?;
        writer.write(&batch).map_err(refused)?;
    }
    writer.close().map(drop).map_err(refused)
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(source) => match source.downcast::<std::io::Error>() {
                Ok(error) => (*error).into(),
                Err(other) => Self::Malformed(other.to_string()),
            },
            ParquetError::General(cause) => Self::Malformed(cause),
            other => Self::Malformed(other.to_string()),
        }
    }
}

impl Length for InputFile {
    fn len(&self) -> u64 {
        self.size_bytes()
    }
}

impl ChunkReader for InputFile {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        let mut file = self.clone();
        file.seek(SeekFrom::Start(start))?;
        // It is used for page headers, and what it reads ahead counts as progress.
        Ok(BufReader::with_capacity(256, file))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(length as u64) > self.size_bytes() {
            return Err(ParquetError::General("a page lies past the end of the file".into()));
        }
        let mut bytes = vec![0; length];
        self.get_read(start)?.into_inner().read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
