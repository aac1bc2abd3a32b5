//! Import: a file of records as a stream of batches.

use std::collections::{HashMap, VecDeque};
use std::io::{Read, Seek, SeekFrom, Take};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Fields, Schema, SchemaRef};

use super::decode::{Decoder, Flawed, SLACK_BYTES};
use super::framing::{self, SAMPLE_BYTES, Sample};
use super::habits::{self, Habits};
use super::locate::{Batch, Origin};
use super::plan::{Leaf, View};
use super::records::{Framing, Records};
use super::segments::hex;
use super::{Layout, ahead};
use crate::input::{Input, InputFile};
use crate::source::Tables;
use crate::{BadValues, Error, ImportOptions, Report, Result, Table};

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

    let mut reader = Reader {
        records: Records::new(file.take(total_bytes), options.header_bytes, framing, size),
        framing,
        held_back: VecDeque::new(),
        batch: Batch::new(&layout),
        schema: Arc::new(Schema::empty()),
        fills: Vec::new(),
        tallies: layout.plan.leaves.iter().map(|_| Tally::default()).collect(),
        left_out: 0,
        layout,
        options: options.clone(),
        report: input.report.clone(),
    };
    // The first batch shows the file's habits, which the schema carries.
    reader.gather()?;
    let habits = Habits::observe(&reader.layout, &reader.batch);
    let metadata = habits.to_metadata(&reader.layout).map(|json| (habits::METADATA_KEY.to_owned(), json));
    let fields: Fields = reader.layout.plan.columns.iter().map(|column| column.field.clone()).collect();
    reader.schema =
        Arc::new(Schema::new_with_metadata(fields, metadata.into_iter().collect::<HashMap<_, _>>()));
    reader.fills = habits.fills;
    let schema = reader.schema.clone();
    Ok(Box::new(Some(match total_bytes {
        ..=SAMPLE_BYTES => Table::new(schema, std::iter::from_fn(move || reader.next_batch().transpose())),
        _ => Table::new(schema, ahead::batches(move || reader.next_batch())?),
    })))
}

/// The values of one field that were not imported as they stood.
#[derive(Default)]
struct Tally {
    count: u64,
    first: Option<String>,
}

struct Reader {
    layout: Layout,
    options: ImportOptions,
    records: Records<Take<InputFile>>,
    framing: Framing,
    /// The latest records, which may prove to be the trailer.
    held_back: VecDeque<(Vec<u8>, Origin)>,
    batch: Batch,
    schema: SchemaRef,
    fills: Vec<u8>,
    /// By leaf.
    tallies: Vec<Tally>,
    left_out: u64,
    report: Report,
}

impl Reader {
    fn gather(&mut self) -> Result<()> {
        let open_ended = self.framing == Framing::Stream;
        loop {
            let (weight, rows) = (self.batch.weight, self.batch.records.len());
            if weight >= BATCH_WEIGHT_MAX || (weight >= BATCH_WEIGHT && rows >= BATCH_ROWS_MIN) {
                return Ok(());
            }
            let Some((mut bytes, mut origin)) = self.records.next()? else {
                return Ok(());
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
            let located = self.batch.push(&self.layout, bytes, origin, open_ended);
            let located = located.map_err(|why| Error::Malformed(format!("{origin}: {why}.")))?;
            self.left_out += u64::from(located.left_out);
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

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.batch.records.is_empty() {
            self.batch.clear();
            self.gather()?;
            if self.batch.weight == 0 {
                self.leave_notes();
                return Ok(None);
            }
        }
        self.batch.data.extend([0; SLACK_BYTES]);
        let keep_padding = self.options.keep_padding;
        let mut decoder =
            Decoder { layout: &self.layout, batch: &mut self.batch, keep_padding, flawed: Vec::new() };
        let arrays = decoder.columns(&self.layout.plan.columns)?;
        let flawed = decoder.flawed;
        self.judge(flawed)?;
        self.watch_filler();
        self.batch.clear();
        Ok(Some(RecordBatch::try_new(self.schema.clone(), arrays)?))
    }

    /// Fails on the batch's first bad value, or counts them all.
    fn judge(&mut self, mut flawed: Vec<Flawed>) -> Result<()> {
        let leaves = &self.layout.plan.leaves;
        let position = |flawed: &Flawed| flawed.first.0.at as usize + leaves[flawed.leaf].offset;
        flawed.sort_by_key(position);
        for flawed in &flawed {
            let (leaf, (slot, flaw)) = (&leaves[flawed.leaf], flawed.first);
            let (origin, offset) = self.batch.origin_of(position(flawed));
            let (name, bytes) = (leaf.name(), hex(slot.bytes(leaf, &self.batch.data)));
            let what = format!("{origin}: field {name} at offset {offset} has {}: {bytes}", flaw.describe());
            if leaf.view != View::Other && self.options.bad_values != Some(BadValues::Null) {
                let advice = match leaf.view {
                    View::First => {
                        "Its bytes are redefined, so say which records it applies to with --segment-field"
                    }
                    _ => "Check the copybook and --codepage",
                };
                return Err(Error::Malformed(format!("{what}. {advice}, or give --bad-values null.")));
            }
            self.tallies[flawed.leaf].count += flawed.count;
            self.tallies[flawed.leaf].first.get_or_insert(what);
        }
        Ok(())
    }

    fn watch_filler(&mut self) {
        let watched = |(_, leaf): &(usize, &Leaf)| !leaf.is_column && leaf.view == View::Sole;
        for (index, leaf) in self.layout.plan.leaves.iter().enumerate().filter(watched) {
            let fill = self.fills[index];
            let values = self.batch.slots[leaf.run].iter().map(|slot| slot.bytes(leaf, &self.batch.data));
            let differs = |bytes: &&[u8]| bytes.iter().fold(0, |all, byte| all | (byte ^ fill)) != 0;
            self.tallies[index].count += values.filter(differs).count() as u64;
        }
    }

    fn leave_notes(&self) {
        let tallied =
            || self.layout.plan.leaves.iter().zip(&self.tallies).filter(|(_, tally)| tally.count > 0);
        let mut redefined = Vec::new();
        for (leaf, Tally { count, first }) in tallied() {
            match first {
                Some(_) if leaf.view == View::Other => redefined.push(format!("{} ({count})", leaf.name())),
                Some(first) => self
                    .report
                    .note(format!("Bad values of {} made null: {count}. First in {first}.", leaf.name())),
                None => {}
            }
        }
        if !redefined.is_empty() {
            self.report.note(format!(
                "Redefinitions are null where their bytes hold something else: {}. --segment-field says which applies.",
                shortened(redefined)
            ));
        }
        let fillers =
            tallied().filter(|(leaf, _)| !leaf.is_column).map(|(leaf, _)| leaf.nominal_offset.to_string());
        let fillers = shortened(fillers.collect());
        if !fillers.is_empty() {
            self.report.note(format!(
                "FILLER at offset {fillers} holds data, which was left out. --keep-filler keeps it."
            ));
        }
        if self.left_out > 0 {
            self.report.note(format!("Records left out by --segment: {}.", self.left_out));
        }
    }
}

fn shortened(mut items: Vec<String>) -> String {
    const SHOWN: usize = 8;
    if items.len() > SHOWN {
        let more = items.split_off(SHOWN).len();
        items.push(format!("and {more} more"));
    }
    items.join(", ")
}
