//! Import.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, make_array};
use arrow_schema::{DataType, SchemaRef, TimeUnit};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ProjectionMask};
use parquet::basic::{ConvertedType, Type};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;

use super::leaves::{self, EXTENSION_METADATA_KEY, EXTENSION_NAME_KEY, EXTENSIONS, INTERVAL};
use super::pages::{Pages, VALUE_BYTES};
use crate::columnar::reading;
use crate::input::Input;
use crate::source::Tables;
use crate::{Error, Format, Result, Table};

const BATCH_BYTES: u64 = 4 << 20;
const BATCH_ROWS_MAX: u64 = 1 << 14;
/// A batch may swell to this, should each of its rows hold the longest value of every dictionary.
const BATCH_BYTES_AT_WORST: u64 = 64 << 20;

pub(crate) fn open(input: Input) -> Result<Box<dyn Tables>> {
    let pages = Pages::new(input.seekable()?, input.piece_limit());
    reading(Format::Parquet, || pages.unless_refused(table(&input, pages.clone())))
        .map(|table| Box::new(Some(table)) as _)
}

fn table(input: &Input, pages: Pages) -> Result<Table> {
    let found = ArrowReaderMetadata::load(&pages, ArrowReaderOptions::new())?;
    let (pages, intervals) = (pages.laid_out_as(found.metadata()), whole_intervals(&found));
    let mut metadata = corrected(found.metadata(), &intervals)?;
    let batch_rows = batch_rows(&pages, metadata.metadata())?;
    if let Some(coarser) = in_microseconds_if_needed(&pages, &metadata)? {
        input
            .report
            .note("INT96 timestamps go past the years 1677 to 2262, so they were read in microseconds");
        metadata = coarser;
    }
    input.report.start(parquet::file::reader::Length::len(&pages));
    let schema = table_schema(&metadata, &intervals);
    let mut rows_left = metadata.metadata().file_metadata().num_rows();
    let mut reader = super::groups::reader(&pages, &metadata, batch_rows)?;
    let converted = Arc::clone(&schema);
    let mut next = move || {
        let batch = pages.unless_refused(reader.next().transpose().map_err(Error::from))?;
        rows_left -= batch.as_ref().map_or(0, |batch| batch.num_rows() as i64);
        if rows_left < 0 || (batch.is_none() && rows_left > 0) {
            return Err(Error::Malformed("its pages do not hold the rows that its row groups count".into()));
        }
        batch.map(|batch| leaves::convert_batch(&batch, &converted).map_err(Error::Malformed)).transpose()
    };
    Ok(Table::from_fn(schema, move || reading(Format::Parquet, &mut next)))
}

/// The INTERVAL columns that may use all three parts: those for which no Arrow schema names a narrower type.
fn whole_intervals(found: &ArrowReaderMetadata) -> HashSet<usize> {
    let mut entries = found.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    let has_arrow_schema = entries.any(|entry| entry.key == ARROW_SCHEMA_META_KEY);
    let mut intervals = HashSet::new();
    leaves::map_schema(found.schema(), |position, leaf| {
        let column = found.parquet_schema().columns().get(position);
        if column.is_some_and(|column| column.converted_type() == ConvertedType::INTERVAL)
            && (!has_arrow_schema || *leaf.data_type() == INTERVAL)
        {
            intervals.insert(position);
        }
        leaf
    });
    intervals
}

/// Has `intervals` read as bytes, and counts the rows by their groups: some writers leave the file's own count 0.
fn corrected(found: &ParquetMetaData, intervals: &HashSet<usize>) -> Result<ArrowReaderMetadata> {
    let file = found.file_metadata();
    let as_bytes = |position| intervals.contains(&position).then_some((None, ConvertedType::NONE));
    let file = FileMetaData::new(
        file.version(),
        found.row_groups().iter().map(RowGroupMetaData::num_rows).fold(0, i64::saturating_add),
        file.created_by().map(String::from),
        file.key_value_metadata().cloned(),
        Arc::new(leaves::annotate(file.schema_descr(), as_bytes)?),
        file.column_orders().cloned(),
    );
    let metadata = ParquetMetaData::new(file, found.row_groups().to_vec());
    Ok(ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new())?)
}

fn table_schema(metadata: &ArrowReaderMetadata, intervals: &HashSet<usize>) -> SchemaRef {
    leaves::map_schema(metadata.schema(), |position, mut leaf| {
        let logical =
            metadata.parquet_schema().columns().get(position).and_then(|column| column.logical_type_ref());
        if let Some((name, _)) = EXTENSIONS.iter().find(|(_, known)| Some(known) == logical)
            && !leaf.metadata().contains_key(EXTENSION_NAME_KEY)
            && !matches!(leaf.data_type(), DataType::Dictionary(..))
        {
            leaf.metadata_mut().insert(EXTENSION_NAME_KEY.to_owned(), (*name).to_owned());
            leaf.metadata_mut().insert(EXTENSION_METADATA_KEY.to_owned(), String::new());
        }
        if intervals.contains(&position) { leaf.with_data_type(INTERVAL) } else { leaf }
    })
}

/// Encoded values can be far smaller than decoded ones, so a batch is sized by both.
fn batch_rows(pages: &Pages, metadata: &ParquetMetaData) -> Result<usize> {
    let mut rows_max = BATCH_ROWS_MAX;
    for group in metadata.row_groups().iter().filter(|group| group.num_rows() > 0) {
        let (rows, mut usual_bytes, mut worst_bytes) = (group.num_rows() as u64, 0u64, 0u64);
        for chunk in group.columns() {
            let values = (chunk.num_values().max(0) as u64).div_ceil(rows);
            let value_bytes = VALUE_BYTES.max(chunk.column_descr().type_length().max(0) as u64);
            usual_bytes = usual_bytes.saturating_add(values.saturating_mul(value_bytes));
            worst_bytes =
                worst_bytes.saturating_add(values.saturating_mul(longest_in_dictionary(pages, chunk)?));
        }
        pages.limit.check("a row", usual_bytes)?;
        let usual_bytes = usual_bytes.max(group.total_byte_size().max(0) as u64 / rows);
        rows_max =
            rows_max.min(BATCH_BYTES / usual_bytes.max(1)).min(BATCH_BYTES_AT_WORST / worst_bytes.max(1));
    }
    Ok(rows_max.max(1) as usize)
}

fn longest_in_dictionary(pages: &Pages, chunk: &ColumnChunkMetaData) -> Result<u64> {
    if chunk.column_type() != Type::BYTE_ARRAY || chunk.dictionary_page_offset().is_none() {
        return Ok(0);
    }
    let first = SerializedPageReader::new(Arc::new(pages.clone()), chunk, 0, None)?.get_next_page()?;
    let Some(Page::DictionaryPage { buf, .. }) = first else { return Ok(0) };
    // Each value follows its length.
    let (mut rest, mut longest) = (&buf[..], 0);
    while let Some((length, after)) = rest.split_first_chunk() {
        let length = after.len().min(u32::from_le_bytes(*length) as usize);
        (rest, longest) = (&after[length..], longest.max(length));
    }
    Ok(longest as u64)
}

/// INT96 holds nanoseconds over any range of years, and wraps silently when read as 64-bit nanoseconds.
fn in_microseconds_if_needed(
    pages: &Pages,
    metadata: &ArrowReaderMetadata,
) -> Result<Option<ArrowReaderMetadata>> {
    let columns = metadata.parquet_schema().columns();
    let int96: Vec<_> =
        (0..columns.len()).filter(|&leaf| columns[leaf].physical_type() == Type::INT96).collect();
    if int96.is_empty() {
        return Ok(None);
    }
    let schema = leaves::map_schema(metadata.schema(), |position, leaf| match leaf.data_type().clone() {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) if int96.binary_search(&position).is_ok() => {
            leaf.with_data_type(DataType::Timestamp(TimeUnit::Microsecond, zone))
        }
        _ => leaf,
    });
    let options = ArrowReaderOptions::new().with_schema(schema);
    let coarser = ArrowReaderMetadata::try_new(Arc::clone(metadata.metadata()), options)?;
    let mask = ProjectionMask::leaves(metadata.parquet_schema(), int96);
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(pages.clone(), coarser.clone());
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
