//! Cuts a file into batches of records, in order, passing over its header and trailer.

use std::collections::VecDeque;
use std::io::{Read, Seek, SeekFrom, Take};
use std::sync::Arc;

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

pub(super) struct Gatherer {
    file: Arc<File>,
    records: Records<Take<InputFile>>,
    /// The latest records, which may prove to be the trailer.
    held_back: VecDeque<(Vec<u8>, Origin)>,
    header_records: u64,
    data_records: u64,
    has_ended: bool,
}

impl Gatherer {
    pub fn new(file: &Arc<File>) -> Result<Gatherer> {
        let (mut bytes, start) = (file.bytes.clone(), file.options.header_bytes);
        bytes.seek(SeekFrom::Start(start))?;
        file.report.start(bytes.size_bytes());
        let records =
            Records::new(bytes.take(file.records_bytes), start, file.framing.clone(), file.record_bytes);
        Ok(Gatherer {
            file: Arc::clone(file),
            records,
            held_back: VecDeque::new(),
            header_records: 0,
            data_records: 0,
            has_ended: false,
        })
    }

    /// What the records so far, of which `batch` is the first, show of their framing.
    pub fn frames(&self, batch: &Batch) -> Frames {
        let mut frames = self.records.frames();
        let lengths = batch.lengths();
        match self.file.framing {
            Framing::Variable(_) if batch.has_short_record => frames.length = Length::Trimmed,
            Framing::Variable(_)
                if batch.has_long_record && lengths.clone().min() == lengths.clone().max() =>
            {
                frames.length = lengths.max().map_or(Length::Fields, Length::Always);
            }
            _ => {}
        }
        frames
    }

    /// The last batch, which may have no records, carries the file's ending.
    pub fn gather(&mut self) -> Result<Option<Batch>> {
        if self.has_ended {
            return Ok(None);
        }
        let file = &*self.file;
        let mut batch = Batch::new(&file.layout);
        batch.data.reserve(BATCH_WEIGHT);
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
