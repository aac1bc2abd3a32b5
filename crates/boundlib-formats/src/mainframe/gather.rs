//! Cuts a file into batches of records, in order, passing over its header and trailer.

use std::collections::VecDeque;
use std::io::{Read, Seek, SeekFrom, Take};
use std::ops::Range;
use std::sync::Arc;

use super::decode::SLACK_BYTES;
use super::habits::{Frames, Length};
use super::locate::{Batch, Origin};
use super::read::File;
use super::records::{Framing, Records};
use super::trailer::Ending;
use crate::input::InputFile;
use crate::{Error, Result};

/// A batch is decoded once for each column, so its bytes should stay in the processor's cache.
const BATCH_WEIGHT: usize = 1 << 20;
/// Below this many rows, a batch of very wide records costs more for its arrays than for its values.
const BATCH_ROWS_MIN: usize = 256;
const BATCH_WEIGHT_MAX: usize = 32 << 20;
/// Room for a line end, a few blank lines and the end-of-file mark of DOS.
const FILE_END_BYTES_MAX: u64 = 16;

/// A batch, or what another thread needs to read one.
pub(super) enum Gathered {
    Batch(Box<Batch>),
    /// These fixed records, counted from 0. They are best read by the core that decodes them.
    Unread(Range<u64>),
}

impl Gathered {
    pub fn into_batch(self, file: &File) -> Result<Batch> {
        let records = match self {
            Gathered::Batch(batch) => return Ok(*batch),
            Gathered::Unread(records) => records,
        };
        let size_bytes = (records.end - records.start) as usize * file.record_bytes;
        let first = Origin { number: records.start + 1, file_offset: offset_of(file, records.start) };
        let (mut bytes, mut data) = (file.bytes.clone(), vec![0; size_bytes + SLACK_BYTES]);
        data.truncate(size_bytes);
        bytes.seek(SeekFrom::Start(first.file_offset))?;
        bytes.read_exact(&mut data)?;
        Batch::of_alike(&file.layout, data, file.record_bytes, first).map_err(Error::Malformed)
    }
}

fn offset_of(file: &File, fixed_record: u64) -> u64 {
    file.options.header_bytes + fixed_record * file.record_bytes as u64
}

/// The records that fill whole batches without a look at them, and the rows of such a batch. There are some only if
/// each field lies at the same place in every record.
fn alike_records(file: &File) -> (Range<u64>, u64) {
    let plan = &file.layout.plan;
    if plan.selector.is_some() || plan.table_count > 0 || !matches!(file.framing, Framing::Fixed) {
        return (0..0, 0);
    }
    let weight = file.record_bytes + plan.runs.iter().map(|run| run.weight).sum::<usize>();
    let rows =
        BATCH_WEIGHT.div_ceil(weight).max(BATCH_ROWS_MIN).min(BATCH_WEIGHT_MAX.div_ceil(weight)) as u64;
    let (header, all) = (file.options.header_records, file.records_bytes / file.record_bytes as u64);
    match all.saturating_sub(header).saturating_sub(file.trailer.records) / rows {
        0 => (0..0, 0),
        batches => (header..header + batches * rows, rows),
    }
}

pub(super) struct Gatherer {
    file: Arc<File>,
    /// These come first, `alike_rows` at a time.
    alike: Range<u64>,
    alike_rows: u64,
    records: Records<Take<InputFile>>,
    /// The latest records, which may prove to be the trailer.
    held_back: VecDeque<(Vec<u8>, Origin)>,
    header_records: u64,
    data_records: u64,
    has_ended: bool,
}

impl Gatherer {
    pub fn new(file: &Arc<File>) -> Result<Gatherer> {
        let (alike, alike_rows) = alike_records(file);
        let (mut bytes, start) = (file.bytes.clone(), offset_of(file, alike.end));
        bytes.seek(SeekFrom::Start(start))?;
        file.report.start(bytes.size_bytes());
        let rest = bytes.take(file.options.header_bytes + file.records_bytes - start);
        Ok(Gatherer {
            file: Arc::clone(file),
            records: Records::new(rest, start, file.framing.clone(), file.record_bytes).after(alike.end),
            held_back: VecDeque::new(),
            header_records: alike.start,
            data_records: alike.end - alike.start,
            alike,
            alike_rows,
            has_ended: false,
        })
    }

    /// What the records so far, of which `batch` is the first, show of their framing.
    pub fn frames(&self, batch: &Batch) -> Result<Frames> {
        let mut frames = self.records.frames();
        let lengths = batch.lengths();
        match self.file.framing {
            Framing::Variable(_) if batch.has_short_record => frames.length = Length::Trimmed,
            Framing::Variable(_)
                if batch.has_long_record && lengths.clone().min() == lengths.clone().max() =>
            {
                frames.length = lengths.max().map_or(Length::Fields, Length::Always);
            }
            Framing::Lines(_) => {
                let line_end = frames.line_end.as_deref().unwrap_or("\n");
                frames.file_end = Some(self.file_end()?).filter(|end| end != line_end && lengths.count() > 0);
            }
            _ => {}
        }
        Ok(frames)
    }

    /// What follows the last of a file's lines.
    fn file_end(&self) -> Result<String> {
        let File { bytes, options, records_bytes, layout, .. } = &*self.file;
        let (mut bytes, size_bytes) = (bytes.clone(), FILE_END_BYTES_MAX.min(*records_bytes));
        bytes.seek(SeekFrom::Start(options.header_bytes + records_bytes - size_bytes))?;
        let last: String = bytes.read_vec(size_bytes)?.iter().map(|&byte| layout.page.char(byte)).collect();
        let ends: &[char] = if layout.page.is_ascii() { &['\r', '\n'] } else { &['\n', '\u{85}'] };
        // The mark of DOS is a record's own byte, unless it stands on a line by itself.
        let unmarked = last.strip_suffix('\x1a').filter(|rest| rest.ends_with(ends)).unwrap_or(&last);
        Ok(last[unmarked.trim_end_matches(ends).len()..].to_owned())
    }

    pub fn next(&mut self) -> Result<Option<Gathered>> {
        if self.alike.is_empty() {
            return Ok(self.gather()?.map(|batch| Gathered::Batch(Box::new(batch))));
        }
        self.alike.start += self.alike_rows;
        Ok(Some(Gathered::Unread(self.alike.start - self.alike_rows..self.alike.start)))
    }

    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        self.next()?.map(|gathered| gathered.into_batch(&self.file)).transpose()
    }

    /// The last batch, which may have no records, carries the file's ending.
    fn gather(&mut self) -> Result<Option<Batch>> {
        if self.has_ended {
            return Ok(None);
        }
        let file = &*self.file;
        let mut batch = Batch::new(&file.layout);
        batch.data.reserve(BATCH_WEIGHT.min(file.records_bytes as usize) + SLACK_BYTES);
        let open_ended = matches!(file.framing, Framing::Stream);
        let may_reject = file.report.takes_rejects() && !open_ended;
        loop {
            let (weight, rows) = (batch.weight, batch.records.len());
            if weight >= BATCH_WEIGHT_MAX || (weight >= BATCH_WEIGHT && rows >= BATCH_ROWS_MIN) {
                return Ok(Some(batch));
            }
            let Some((mut bytes, mut origin)) = self.records.next()? else {
                self.has_ended = true;
                batch.ending = Some(self.ending()?);
                return Ok(Some(batch));
            };
            if origin.number <= file.options.header_records {
                self.header_records = origin.number;
                continue;
            }
            let released;
            if file.trailer.records > 0 {
                self.held_back.push_back((bytes.to_vec(), origin));
                let is_spare = self.held_back.len() as u64 > file.trailer.records;
                let Some(oldest) = is_spare.then(|| self.held_back.pop_front()).flatten() else { continue };
                released = oldest;
                (bytes, origin) = (&released.0, released.1);
            }
            self.data_records += 1;
            if may_reject {
                batch.push_or_reject(&file.layout, bytes, origin);
                continue;
            }
            let size = batch.push(&file.layout, bytes, origin, open_ended);
            let size = size.map_err(|why| Error::Malformed(format!("{origin}: {why}.")))?;
            if open_ended {
                if !(1..=bytes.len()).contains(&size) {
                    return Err(Error::Malformed(format!(
                        "{origin} needs {size} bytes, and the file has {} left. It was cut short, or the copybook is \
                         not this file's.",
                        bytes.len()
                    )));
                }
                self.records.consume(size);
            }
        }
    }

    fn ending(&mut self) -> Result<Ending> {
        let wanted = self.file.options.header_records.saturating_add(self.file.trailer.records);
        let found = self.header_records + self.held_back.len() as u64;
        if found < wanted {
            return Err(Error::Malformed(format!(
                "it has {found} records, and its header and trailer alone should be {wanted}: it is empty or cut \
                 short. Fetch it again."
            )));
        }
        Ok(Ending { data_records: self.data_records, trailer: std::mem::take(&mut self.held_back).into() })
    }
}
