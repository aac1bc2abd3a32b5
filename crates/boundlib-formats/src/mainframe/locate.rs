//! Gathers records into a batch and notes where each run of fields lies, so that decoding can go column by column.

use arrow_buffer::NullBufferBuilder;

use super::Layout;
use super::field::Kind;
use super::plan::{Leaf, Step, Table, VALUE_WEIGHT, View};
use super::segments::{hex, spelled};
use super::trailer::Ending;
use crate::Reject;

/// Where a run starts in the batch's bytes, and where its record ends. Both are 0 for a run that is absent.
#[derive(Clone, Copy, Default)]
pub(super) struct Slot {
    pub at: u32,
    pub end: u32,
}

impl Slot {
    /// As much of the field as the record holds.
    #[inline]
    pub fn bytes<'a>(self, leaf: &Leaf, data: &'a [u8]) -> &'a [u8] {
        let at = self.at as usize + leaf.offset;
        data.get(at..(at + leaf.size).min(self.end as usize)).unwrap_or_default()
    }
}

/// Where a record came from.
#[derive(Clone, Copy, Default)]
pub(super) struct Origin {
    /// Counted from 1, header records included.
    pub number: u64,
    pub file_offset: u64,
}

impl Origin {
    pub fn reject(self, cause: String, bytes: &[u8]) -> Reject {
        let data = bytes.iter().map(|byte| format!("{byte:02X}")).collect();
        Reject { record: self.number, offset: Some(self.file_offset), cause, data }
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "record {} (at byte {} of the file)", self.number, self.file_offset)
    }
}

pub(super) struct Lists {
    pub lengths: Vec<usize>,
    pub nulls: NullBufferBuilder,
}

/// A record that is a row of its batch.
#[derive(Clone, Copy)]
pub(super) struct Placed {
    /// In the batch's bytes.
    pub start: usize,
    pub origin: Origin,
    pub segment: usize,
}

pub(super) struct Batch {
    pub data: Vec<u8>,
    pub records: Vec<Placed>,
    /// By run, one for each record or table element.
    pub slots: Vec<Vec<Slot>>,
    /// By table.
    pub lists: Vec<Lists>,
    /// The last byte of the first record that is longer than its fields.
    pub tail: Option<u8>,
    pub weight: usize,
    /// The records of each segment, those that are left out included.
    pub by_segment: Vec<u64>,
    /// The segment value of the first record that was left out.
    pub left_out_value: Option<String>,
    /// Records whose fields could not be found, each with the message for an import that takes no rejects.
    pub rejects: Vec<(Reject, String)>,
    /// Whether some record ends before its last field does, or after it.
    pub has_short_record: bool,
    pub has_long_record: bool,
    /// Where the declared fields of the latest record end.
    fields_end: usize,
    /// Set in a file's last batch.
    pub ending: Option<Ending>,
}

#[derive(Clone, Copy)]
struct Record {
    start: usize,
    end: usize,
    segment: usize,
}

impl Batch {
    pub fn new(layout: &Layout) -> Batch {
        let lists = (0..layout.plan.table_count)
            .map(|_| Lists { lengths: Vec::new(), nulls: NullBufferBuilder::new(0) });
        let slots = vec![Vec::new(); layout.plan.runs.len()];
        Batch {
            data: Vec::new(),
            records: Vec::new(),
            slots,
            lists: lists.collect(),
            tail: None,
            weight: 0,
            by_segment: vec![0; layout.segments.count()],
            left_out_value: None,
            rejects: Vec::new(),
            has_short_record: false,
            has_long_record: false,
            fields_end: 0,
            ending: None,
        }
    }

    /// A batch of records of `size` bytes, under a plan with no table or segment. The first shows where the fields of all lie.
    pub fn of_alike(layout: &Layout, data: Vec<u8>, size: usize, first: Origin) -> Result<Batch, String> {
        let (mut batch, rows) = (Batch::new(layout), data.len() / size);
        batch.push(layout, &data[..size], first, false)?;
        for slots in &mut batch.slots {
            let Some(&Slot { at, end }) = slots.first() else { continue };
            slots.extend(
                (1..rows).map(|row| (row * size) as u32).map(|by| Slot { at: at + by, end: end + by }),
            );
        }
        batch.records.extend((1..rows).map(|row| {
            let start = row * size;
            let origin =
                Origin { number: first.number + row as u64, file_offset: first.file_offset + start as u64 };
            Placed { start, origin, segment: 0 }
        }));
        Ok(Batch { data, weight: batch.weight * rows, ..batch })
    }

    /// Adds a record, or else sets it aside.
    pub fn push_or_reject(&mut self, layout: &Layout, bytes: &[u8], origin: Origin) {
        let data_bytes = self.data.len();
        let Err(cause) = self.push(layout, bytes, origin, false) else { return };
        self.data.truncate(data_bytes);
        self.keep_first(&layout.plan.steps, self.records.len());
        self.weight += bytes.len();
        self.rejects.push((origin.reject(cause.clone(), bytes), cause));
    }

    /// Forgets all but the first `count` records or elements that `steps` have located.
    fn keep_first(&mut self, steps: &[Step], count: usize) {
        for step in steps {
            match step {
                &Step::Run(index) => self.slots[index].truncate(count),
                Step::Table(table) => {
                    let lists = &mut self.lists[table.index];
                    lists.lengths.truncate(count);
                    lists.nulls.truncate(count);
                    let elements = lists.lengths.iter().sum();
                    self.keep_first(&table.steps, elements);
                }
                Step::Overlay { alternatives, .. } => {
                    alternatives.iter().for_each(|alternative| self.keep_first(&alternative.steps, count));
                }
            }
        }
    }

    /// Adds a record, and returns the bytes that its fields take. If `open_ended`, `bytes` may run on into the records after it.
    pub fn push(
        &mut self,
        layout: &Layout,
        bytes: &[u8],
        origin: Origin,
        open_ended: bool,
    ) -> Result<usize, String> {
        let mut segment = 0;
        if let Some(leaf) = layout.plan.selector.map(|leaf| &layout.plan.leaves[leaf]) {
            let value = bytes.get(leaf.offset..leaf.offset + leaf.size).ok_or_else(|| {
                format!("its {} bytes end before the segment field {}", bytes.len(), leaf.name())
            })?;
            segment = layout.segments.find(&leaf.kind, value, layout.page)?;
            self.by_segment[segment] += 1;
            if layout.segments.is_left_out(segment) {
                self.left_out_value.get_or_insert_with(|| spelled(&leaf.kind, value, layout.page));
                self.weight += bytes.len();
                return Ok(layout.plan.size);
            }
        }
        let start = self.data.len();
        let record = Record { start, end: start + bytes.len(), segment };
        if !open_ended {
            self.data.extend_from_slice(bytes);
        }
        self.fields_end = start;
        let size = self.walk(layout, &layout.plan.steps, record, bytes, start)? - start;
        if open_ended {
            self.data.extend_from_slice(&bytes[..size.min(bytes.len())]);
        } else if self.tail.is_none() && size < bytes.len() {
            self.tail = bytes.last().copied();
        }
        self.weight += self.data.len() - start;
        self.has_short_record |= record.end < self.fields_end;
        self.has_long_record |= record.end > self.fields_end;
        self.records.push(Placed { start, origin, segment });
        Ok(size)
    }

    /// Returns the position after the steps.
    fn walk(
        &mut self,
        layout: &Layout,
        steps: &[Step],
        record: Record,
        bytes: &[u8],
        mut at: usize,
    ) -> Result<usize, String> {
        for step in steps {
            match step {
                &Step::Run(index) => {
                    let run = &layout.plan.runs[index];
                    self.slots[index].push(Slot { at: at as u32, end: record.end as u32 });
                    self.weight += run.weight;
                    if run.declared_size > 0 {
                        self.fields_end = self.fields_end.max(at + run.declared_size);
                    }
                    at += run.size;
                }
                Step::Table(table) => {
                    let count = match self.count(layout, table, record, bytes) {
                        Err(_) if table.view == View::Other => None,
                        count => count?,
                    };
                    let lists = &mut self.lists[table.index];
                    lists.lengths.push(count.unwrap_or(0));
                    lists.nulls.append(count.is_some());
                    self.weight += VALUE_WEIGHT;
                    let full_end = at + table.max * table.element_size;
                    let must_exist = table.counter.is_some() && table.view != View::Other;
                    let count = count.unwrap_or(0);
                    for element in 0..count {
                        let start = at;
                        at = self.walk(layout, &table.steps, record, bytes, at)?;
                        if must_exist && (record.end..at).contains(&start) {
                            return Err(format!(
                                "the count of {} is {count}, but the record ends after {element} of them. Check \
                                 that the copybook and --recfm fit the file",
                                table.name
                            ));
                        }
                    }
                    if layout.plan.choices.fixed_occurs {
                        at = full_end;
                    }
                }
                Step::Overlay { alternatives, size } => {
                    let mut end = at + size;
                    for alternative in alternatives {
                        if alternative.applies_to(record.segment) {
                            end = end.max(self.walk(layout, &alternative.steps, record, bytes, at)?);
                        } else {
                            self.skip(layout, &alternative.steps);
                        }
                    }
                    at = end;
                }
            }
        }
        Ok(at)
    }

    fn skip(&mut self, layout: &Layout, steps: &[Step]) {
        for step in steps {
            match step {
                &Step::Run(index) => {
                    self.slots[index].push(Slot::default());
                    self.weight += VALUE_WEIGHT * layout.plan.runs[index].leaves.len();
                }
                Step::Table(table) => {
                    self.lists[table.index].lengths.push(0);
                    self.lists[table.index].nulls.append_null();
                    self.weight += VALUE_WEIGHT;
                }
                Step::Overlay { alternatives, .. } => {
                    alternatives.iter().for_each(|alternative| self.skip(layout, &alternative.steps));
                }
            }
        }
    }

    /// The number of elements of a table, or `None` if the record lacks it.
    fn count(
        &self,
        layout: &Layout,
        table: &Table,
        record: Record,
        bytes: &[u8],
    ) -> Result<Option<usize>, String> {
        let Some(leaf) = table.counter.map(|leaf| &layout.plan.leaves[leaf]) else {
            return Ok(Some(table.max));
        };
        let slot = self.slots[leaf.run].last().copied().unwrap_or_default();
        let offset = (slot.at as usize + leaf.offset).saturating_sub(record.start);
        let (Some(bytes), Kind::Number(number), 1..) =
            (bytes.get(offset..offset + leaf.size), &leaf.kind, slot.end)
        else {
            return Ok(None);
        };
        let why = match number.decode(bytes, layout.page).map(|count| count.map(usize::try_from)) {
            Ok(None) => return Ok(None),
            Ok(Some(Ok(count))) if count <= table.max => return Ok(Some(count)),
            Ok(_) => format!("is not between 0 and {}", table.max),
            Err(flaw) => format!("has {}", flaw.describe()),
        };
        Err(format!(
            "field {} at offset {offset}, which counts {}, {why}: {}. Check that the copybook and --recfm fit the file",
            leaf.name(),
            table.name,
            hex(bytes)
        ))
    }

    /// The row that holds byte `at` of `data`, and the byte's offset in its record.
    pub fn row_of(&self, at: usize) -> (usize, usize) {
        let row = self.records.partition_point(|record| record.start <= at).saturating_sub(1);
        (row, at - self.records.get(row).map_or(0, |record| record.start))
    }

    pub fn record(&self, row: usize) -> &[u8] {
        &self.data
            [self.records[row].start..self.records.get(row + 1).map_or(self.data.len(), |next| next.start)]
    }

    pub fn lengths(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.records.len()).map(|row| self.record(row).len())
    }

    /// As much of each value of a field as its record holds.
    pub fn values<'a>(&'a self, leaf: &'a Leaf) -> impl Iterator<Item = &'a [u8]> {
        self.slots[leaf.run].iter().map(|slot| slot.bytes(leaf, &self.data))
    }
}
