use std::io::{BufReader, Seek, SeekFrom};

use arrow_array::{ArrayRef, RecordBatch, RecordBatchReader, make_array};
use arrow_buffer::MutableBuffer;
use arrow_ipc::CompressionType;
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_ipc::writer::{DictionaryHandling, FileWriter, IpcWriteOptions, StreamWriter};
use arrow_schema::{DataType, IntervalUnit};

use super::dictionaries::Dictionaries;
use super::{ipc_sizes, reading, unknown_codec};
use crate::export::Export;
use crate::input::{Input, InputFile};
use crate::source::Tables;
use crate::{Error, Format, Result, Table};

/// Reads either form, whatever the file's name said.
pub(crate) fn open(input: Input) -> Result<Box<dyn Tables>> {
    reading(Format::Arrow, || {
        let has_footer = input.head(6)? == b"ARROW1";
        let mut file = input.seekable()?;
        // After its signature, the file form begins as a stream does.
        file.seek(SeekFrom::Start(if has_footer { 8 } else { 0 }))?;
        let swapped = is_other_endian(file.clone());
        let mut reader: Box<dyn RecordBatchReader + Send> = if has_footer && !swapped {
            ipc_sizes::check_file(file.clone(), input.piece_limit())?;
            Box::new(FileReader::try_new(BufReader::new(file), None)?)
        } else {
            ipc_sizes::check_stream(file.clone(), input.piece_limit())?;
            Box::new(StreamReader::try_new(BufReader::new(file), None)?)
        };
        input.report.start(input.report.total_bytes());
        let schema = reader.schema();
        let widths = schema.fields().iter().filter(|_| swapped).map(|field| {
            swap_width(field.data_type()).ok_or_else(|| {
                Error::Unsupported(format!(
                    "the file is in the other byte order, in which only fixed-width columns can be read, and {:?} \
                     is not one. Rewrite the file with PyArrow, which converts it.",
                    field.name()
                ))
            })
        });
        let widths: Vec<_> = widths.collect::<Result<_>>()?;
        let mut next = move || match reader.next().transpose()? {
            Some(batch) if !widths.is_empty() => {
                let columns = batch.columns().iter().zip(&widths).map(|(array, &width)| swap(array, width));
                Ok(Some(RecordBatch::try_new(batch.schema(), columns.collect::<Result<_>>()?)?))
            }
            batch => Ok(batch),
        };
        Ok(Box::new(Some(Table::from_fn(schema, move || reading(Format::Arrow, &mut next))))
            as Box<dyn Tables>)
    })
}

/// Arrow's stream reader ignores the byte order, and would give wrong numbers.
fn is_other_endian(mut stream: InputFile) -> bool {
    let mut read = || {
        let message = ipc_sizes::read_header(&mut stream).ok()??;
        let schema = arrow_ipc::root_as_message(&message).ok()?.header_as_schema()?;
        Some(!schema.endianness().equals_to_target_endianness())
    };
    read().unwrap_or(false)
}

/// The size of the units whose bytes are reversed.
fn swap_width(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::Null | DataType::Boolean | DataType::FixedSizeBinary(_) => Some(1),
        DataType::Interval(IntervalUnit::DayTime) => Some(4),
        DataType::Interval(IntervalUnit::MonthDayNano) => None,
        other => other.primitive_width(),
    }
}

fn swap(array: &ArrayRef, width: usize) -> Result<ArrayRef> {
    let data = array.to_data();
    let buffers = data.buffers().iter().map(|buffer| {
        let mut bytes = MutableBuffer::new(buffer.len());
        bytes.extend_from_slice(buffer.as_slice());
        bytes.chunks_exact_mut(width).for_each(<[u8]>::reverse);
        bytes.into()
    });
    let buffers = buffers.collect();
    Ok(make_array(data.into_builder().buffers(buffers).build()?))
}

pub(crate) fn write(format: Format, export: Export<'_>) -> Result<()> {
    let compression = match export.options.compression.as_deref().unwrap_or("none") {
        "none" => None,
        "lz4" => Some(CompressionType::LZ4_FRAME),
        "zstd" => Some(CompressionType::ZSTD),
        other => return Err(unknown_codec(other, format, "none, lz4 or zstd")),
    };
    let options = IpcWriteOptions::default().try_with_compression(compression)?;
    if format == Format::ArrowStream {
        let mut writer = StreamWriter::try_new_with_options(export.output, &export.schema, options)?;
        for batch in export.batches {
            writer.write(&batch?)?;
        }
        return Ok(writer.finish()?);
    }
    let options = options.with_dictionary_handling(DictionaryHandling::Delta);
    let mut writer = FileWriter::try_new_with_options(export.output, &export.schema, options)?;
    let mut dictionaries = Dictionaries::default();
    for batch in export.batches {
        let batch = dictionaries.unify(batch?).map_err(|error| {
            Error::Unsupported(format!(
                "an Arrow file has one dictionary for each column, and this table's do not fit in one ({error}). \
                 Export a stream, .arrows, instead."
            ))
        })?;
        writer.write(&batch)?;
    }
    Ok(writer.finish()?)
}
