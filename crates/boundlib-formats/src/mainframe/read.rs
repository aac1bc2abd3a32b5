//! Import: the calling thread cuts the file into batches of records, and workers decode them on all cores.

use std::collections::{HashMap, VecDeque};
use std::io::{Read, Seek, SeekFrom, Take};
use std::iter;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Fields, Schema, SchemaRef};

use super::decode::{Decoder, SLACK_BYTES};
use super::framing::{self, SAMPLE_BYTES, Sample};
use super::habits::{self, Habits};
use super::locate::{Batch, Origin};

use super::Layout;
use super::records::{Framing, Records};
use super::tally::Tally;
use crate::input::{Input, InputFile};
use crate::parallel::Parallel;
use crate::source::Tables;
use crate::{BadValues, Error, ImportOptions, Result, Table};

/// A batch is decoded once for each column, so its bytes should stay in the processor's cache.
const BATCH_WEIGHT: usize = 1 << 20;
/// Below this many rows, a batch of very wide records costs more for its arrays than for its values.
const BATCH_ROWS_MIN: usize = 256;
const BATCH_WEIGHT_MAX: usize = 32 << 20;
const TRAILER_RECORDS_MAX: u64 = 100;

pub(crate) fn open(input: &Input, options: &ImportOptions) -> Result<Box<dyn Tables>> {
    if options.trailer_records > TRAILER_RECORDS_MAX {
        return Err(Error::Invalid(format!(
            "--trailer-records is at most {TRAILER_RECORDS_MAX}. Use --trailer-bytes."
        )));
    }
    let layout =
        Layout::load(&options.records, options.encoding.as_deref(), options.decimal, options.keep_filler)?;
    let mut file = input.seekable()?;
    let skipped = options.header_bytes.saturating_add(options.trailer_bytes);
    let total_bytes = file.size_bytes().checked_sub(skipped).ok_or_else(|| {
        Error::Invalid(format!(
            "its {} bytes are fewer than --header-bytes and --trailer-bytes.",
            file.size_bytes()
        ))
    })?;
    file.seek(SeekFrom::Start(options.header_bytes))?;
    let mut sample = Vec::new();
    file.clone().take(total_bytes.min(SAMPLE_BYTES)).read_to_end(&mut sample)?;
    let (framing, size) = framing::settle(&layout, options, Sample { bytes: &sample, total_bytes })?;
    input.report.start(file.size_bytes());

    let mut gatherer = Gatherer {
        records: Records::new(file.take(total_bytes), options.header_bytes, framing, size),
        framing,
        held_back: VecDeque::new(),
        layout: Arc::new(layout),
        options: options.clone(),
    };
    let layout = Arc::clone(&gatherer.layout);
    // The first batch shows the file's habits, which the schema carries.
    let first = gatherer.gather()?.unwrap_or_else(|| Batch::new(&layout));
    let habits = Habits::observe(&layout, &first);
    let metadata = habits.to_metadata(&layout).map(|json| (habits::METADATA_KEY.to_owned(), json));
    let fields: Fields = layout.plan.columns.iter().map(|column| column.field.clone()).collect();
    let schema = Arc::new(Schema::new_with_metadata(fields, metadata.into_iter().collect::<HashMap<_, _>>()));

    let converter = Converter {
        layout: Arc::clone(&layout),
        schema: Arc::clone(&schema),
        fills: habits.fills,
        options: options.clone(),
    };
    let gathered = iter::once(Ok(first)).chain(iter::from_fn(move || gatherer.gather().transpose()));
    let mut parts = Parallel::new(gathered, move |batch| converter.convert(batch));
    let (mut tally, report) = (Tally::default(), input.report.clone());
    let next_batch = move || {
        while let Some((batch, later)) = parts.next().transpose()? {
            tally.merge(later);
            if batch.num_rows() > 0 {
                return Ok(Some(batch));
            }
        }
        tally.leave_notes(&layout, &report);
        Ok(None)
    };
    Ok(Box::new(Some(Table::from_fn(schema, next_batch))))
}

/// Cuts the file into batches, in order.
struct Gatherer {
    layout: Arc<Layout>,
    options: ImportOptions,
    records: Records<Take<InputFile>>,
    framing: Framing,
    /// The latest records, which may prove to be the trailer.
    held_back: VecDeque<(Vec<u8>, Origin)>,
}

impl Gatherer {
    /// The next batch, which has no records if all were left out, or `None` at the end.
    fn gather(&mut self) -> Result<Option<Batch>> {
        let mut batch = Batch::new(&self.layout);
        batch.data.reserve(BATCH_WEIGHT);
        let open_ended = self.framing == Framing::Stream;
        loop {
            let (weight, rows) = (batch.weight, batch.records.len());
            if weight >= BATCH_WEIGHT_MAX || (weight >= BATCH_WEIGHT && rows >= BATCH_ROWS_MIN) {
                return Ok(Some(batch));
            }
            let Some((mut bytes, mut origin)) = self.records.next()? else {
                return Ok((batch.weight > 0).then_some(batch));
            };
            if origin.number <= self.options.header_records {
                continue;
            }
            let released;
            if self.options.trailer_records > 0 {
                self.held_back.push_back((bytes.to_vec(), origin));
                let is_spare = self.held_back.len() as u64 > self.options.trailer_records;
                let Some(oldest) = is_spare.then(|| self.held_back.pop_front()).flatten() else { continue };
                released = oldest;
                (bytes, origin) = (&released.0, released.1);
            }
            let located = batch.push(&self.layout, bytes, origin, open_ended);
            let located = located.map_err(|why| Error::Malformed(format!("{origin}: {why}.")))?;
            batch.left_out += u64::from(located.left_out);
            if open_ended {
                if !(1..=bytes.len()).contains(&located.size) {
                    return Err(Error::Malformed(format!(
                        "{origin} needs {} bytes, and the file has {} left. It was cut short, or the copybook is \
                         not this file's.",
                        located.size,
                        bytes.len()
                    )));
                }
                self.records.consume(located.size);
            }
        }
    }
}

/// Decodes batches, each by itself.
struct Converter {
    layout: Arc<Layout>,
    options: ImportOptions,
    schema: SchemaRef,
    /// By leaf, what usually fills a FILLER.
    fills: Vec<u8>,
}

impl Converter {
    fn convert(&self, mut batch: Batch) -> Result<(RecordBatch, Tally)> {
        batch.data.extend([0; SLACK_BYTES]);
        let (layout, keep_padding) = (&*self.layout, self.options.keep_padding);
        let mut decoder = Decoder { layout, batch: &mut batch, keep_padding, flawed: Vec::new() };
        let arrays = decoder.columns(&layout.plan.columns)?;
        let flawed = decoder.flawed;
        let mut tally =
            Tally::of_flaws(layout, &batch, flawed, self.options.bad_values == Some(BadValues::Null))?;
        tally.count_omissions(layout, &batch, &self.fills);
        Ok((RecordBatch::try_new(self.schema.clone(), arrays)?, tally))
    }
}
