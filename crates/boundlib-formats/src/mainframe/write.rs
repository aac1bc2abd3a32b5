//! Export: a stream of batches as records.

use arrow_array::{Array, RecordBatch};

use super::cells::{Bound, Value};

use super::copybook::Role;
use super::field::{Kind, Storage};
use super::frame::Framer;
use super::habits::{self, Habits, Length};
use super::plan::{Leaf, Step, Table, View};
use super::{Layout, Reading};
use crate::export::Export;
use crate::{Error, RecordFormat, Result};

pub(crate) fn write(export: Export<'_>) -> Result<()> {
    let Export { schema, batches, output, options, report } = export;
    let recfm = options.records.record_format()?;
    let reading =
        Reading { encoding: options.encoding.as_deref(), decimal: options.decimal, trailer_fields: &[] };
    let layout = Layout::load(&options.records, reading)?;
    let is_fixed = matches!(recfm, RecordFormat::F | RecordFormat::Fb);
    let size = if is_fixed { layout.fixed_size(options.records.lrecl)? } else { layout.plan.size };
    let habits = Habits::from_metadata(&layout, schema.metadata().get(habits::METADATA_KEY));
    let mut framer = Framer::new(&layout, recfm, options, &habits.frames)?;
    let mut record = vec![0; layout.plan.size];
    let mut rows_before = 0;
    // An empty batch comes first, so that a table with no rows has its columns checked too.
    for batch in std::iter::once(Ok(RecordBatch::new_empty(schema.clone()))).chain(batches) {
        let batch = batch?;
        let bound =
            Bound::new(&layout.plan, batch.schema_ref().fields(), batch.columns()).map_err(|why| {
                Error::Unsupported(why + ". Rename, add or convert the column, or change the copybook.")
            })?;
        if !bound.unused.is_empty() {
            report.note(format!(
                "Columns that the copybook has no field for were left out: {}.",
                bound.unused.join(", ")
            ));
        }
        let latest = vec![None; layout.plan.runs.len()];
        let mut writer = Writer {
            layout: &layout,
            habits: &habits,
            bound: &bound,
            places: Vec::new(),
            latest,
            segment: 0,
        };
        for row in 0..batch.num_rows() {
            let length = writer.record(row, &mut record, size).and_then(|end| {
                let length = if is_fixed { size } else { writer.length(recfm, &record, end)? };
                framer.check(&record[..length]).map(|()| length)
            });
            let length =
                length.map_err(|why| Error::Unsupported(format!("row {}: {why}.", rows_before + row)))?;
            framer.write(&record[..length], output)?;
        }
        rows_before += batch.num_rows();
    }
    Ok(framer.finish(output)?)
}

/// One field of the record being written.
#[derive(Clone, Copy)]
struct Place {
    leaf: usize,
    at: usize,
    /// In the leaf's column. `None` inside a table that has no value.
    index: Option<usize>,
}

struct Writer<'a> {
    layout: &'a Layout,
    habits: &'a Habits,
    bound: &'a Bound,
    places: Vec<Place>,
    /// By run, the index that it was last placed with.
    latest: Vec<Option<usize>>,
    segment: usize,
}

impl<'a> Writer<'a> {
    /// Fills `record`, and returns where its fields and the space for them end.
    fn record(&mut self, row: usize, record: &mut [u8], size: usize) -> Result<usize, String> {
        let layout = self.layout;
        record.fill(self.habits.tail);
        self.places.clear();
        self.latest.fill(None);
        let mut selector = None;
        if let Some(index) = layout.plan.selector {
            let leaf = &layout.plan.leaves[index];
            let place = Place { leaf: index, at: leaf.offset, index: Some(row) };
            self.pad(place, record);
            self.put(place, record)?;
            selector = layout
                .segments
                .bytes_for_null(&leaf.kind, layout.page)
                .filter(|_| self.value(place) == Ok(Value::Null))
                .map(|bytes| (place.at, bytes));
            selector.iter().for_each(|(at, bytes)| record[*at..][..bytes.len()].copy_from_slice(bytes));
            self.segment = layout.segments.find(&leaf.kind, &record[place.at..][..leaf.size], layout.page)?;
            if layout.segments.is_left_out(self.segment) {
                return Err(self.refusal(place, "its --segment names no group to write"));
            }
        }
        let end = self.walk(&layout.plan.steps, Some(row), 0)?;
        if end > size {
            return Err(format!("its fields take {end} bytes, more than --lrecl {size}"));
        }
        // Where definitions share bytes, padding must not cover a value, and a number, which can be spelled
        // in several ways, must not cover text, which cannot.
        self.places.iter().rev().for_each(|&place| self.pad(place, record));
        for verbatim in [false, true] {
            for &place in self.places.iter().rev() {
                if is_verbatim(&layout.plan.leaves[place.leaf].kind) == verbatim {
                    self.put(place, record)?;
                }
            }
        }
        selector.iter().for_each(|(at, bytes)| record[*at..][..bytes.len()].copy_from_slice(bytes));
        let mut shared = self.places.iter().filter(|place| layout.plan.leaves[place.leaf].view != View::Sole);
        match shared.find(|&&place| !self.reads_back(place, record)) {
            None => Ok(end), Some(&place) => Err(self.refusal(
                place,
                "another definition of the same bytes has a different value. Change both, or export only one with --columns",
            )),
        }
    }

    /// The length of the record just filled, in a file whose records may differ. `end` is what filling it gave.
    fn length(&self, recfm: RecordFormat, record: &[u8], end: usize) -> Result<usize, String> {
        let (leaves, space) = (&self.layout.plan.leaves, self.layout.page.space);
        let (mut fields_end, mut values_end) = (1, 1);
        for &place in &self.places {
            let (leaf, value) = (&leaves[place.leaf], self.value(place)?);
            let used = match (&leaf.kind, value) {
                (_, Value::Null) => 0,
                (_, Value::Text(text)) if leaf.role == Role::Spare => text.chars().count(),
                (Kind::Text { .. }, _) => {
                    crate::padding::trim_end(&record[place.at..][..leaf.size], space).len()
                }
                _ => leaf.size,
            };
            if used > 0 {
                values_end = values_end.max(place.at + used);
            }
            if leaf.role != Role::Spare {
                fields_end = fields_end.max(place.at + leaf.size);
            }
        }
        let fields_end = fields_end.max(values_end);
        if let Some(field) = &self.layout.length_field {
            let length = field.read(record)?;
            return usize::try_from(length)
                .ok()
                .filter(|length| (values_end..=record.len()).contains(length))
                .ok_or_else(|| {
                    format!(
                        "{} makes it {length} bytes long, and its values need {values_end} to {}",
                        field.name,
                        record.len()
                    )
                });
        }
        Ok(match (recfm, self.habits.frames.length) {
            (RecordFormat::Stream, _) => end,
            (RecordFormat::Lines, Length::Trimmed) => {
                record[..end].iter().rposition(|&byte| byte != space).map_or(0, |last| last + 1)
            }
            (RecordFormat::Lines, _) => end,
            (_, Length::Trimmed) => values_end,
            (_, Length::Always(length)) => length.clamp(fields_end, record.len()),
            (_, Length::Fields) => fields_end,
        })
    }

    /// Notes where each field goes, and returns the position after the steps.
    fn walk(&mut self, steps: &[Step], index: Option<usize>, mut at: usize) -> Result<usize, String> {
        let plan = &self.layout.plan;
        for step in steps {
            match step {
                &Step::Run(run) => {
                    let places = plan.runs[run].leaves.iter().map(|&leaf| Place {
                        leaf,
                        at: at + plan.leaves[leaf].offset,
                        index,
                    });
                    self.places.extend(places);
                    self.latest[run] = index;
                    at += plan.runs[run].size;
                }
                Step::Table(table) => {
                    let full_end = at + table.max * table.element_size;
                    let (first, count) = self.elements(table, index)?;
                    for element in 0..count {
                        at = self.walk(&table.steps, first.map(|first| first + element), at)?;
                    }
                    if plan.choices.fixed_occurs {
                        at = full_end;
                    }
                }
                Step::Overlay { alternatives, size } => {
                    let mut end = at + size;
                    for alternative in alternatives {
                        if alternative.applies_to(self.segment) {
                            end = end.max(self.walk(&alternative.steps, index, at)?);
                        }
                    }
                    at = end;
                }
            }
        }
        Ok(at)
    }

    /// The index of a table's first element, if it has values, and the number of elements to write.
    fn elements(&self, table: &Table, index: Option<usize>) -> Result<(Option<usize>, usize), String> {
        let (wanted, by) = match table.counter {
            None => (table.max as i128, "its OCCURS"),
            Some(counter) => {
                let leaf = &self.layout.plan.leaves[counter];
                let value = self.value(Place { leaf: counter, at: 0, index: self.latest[leaf.run] })?;
                (if let Value::Exact(count) = value { count } else { 0 }, leaf.name())
            }
        };
        let list =
            self.bound.lists[table.index].as_ref().zip(index).filter(|(list, index)| list.is_valid(*index));
        let found =
            list.map(|(list, index)| (list.value_offsets()[index] as usize, list.value_length(index)));
        match found {
            None if table.view == View::Other => Ok((None, 0)),
            _ if !(0..=table.max as i128).contains(&wanted) => {
                Err(format!("{by} is {wanted}, and {} occurs at most {} times", table.name, table.max))
            }
            Some((first, _)) if self.bound.is_padded[table.index] => {
                match (wanted as usize..table.max)
                    .find(|element| self.has_value(&table.steps, first + element))
                {
                    Some(element) => Err(format!(
                        "{} has a value in element {}, and {by} says {wanted}",
                        table.name,
                        element + 1
                    )),
                    None => Ok((Some(first), wanted as usize)),
                }
            }
            Some((_, count)) if i128::from(count) != wanted => {
                Err(format!("{} has {count} elements, and {by} says {wanted}", table.name))
            }
            _ => Ok((found.map(|found| found.0), wanted as usize)),
        }
    }

    /// For an element whose lists all have their full length.
    fn has_value(&self, steps: &[Step], index: usize) -> bool {
        steps.iter().any(|step| match step {
            &Step::Run(run) => {
                let value = |&leaf: &usize| self.value(Place { leaf, at: 0, index: Some(index) });
                self.layout.plan.runs[run].leaves.iter().map(value).any(|value| value != Ok(Value::Null))
            }
            Step::Table(table) => {
                (0..table.max).any(|element| self.has_value(&table.steps, index * table.max + element))
            }
            Step::Overlay { alternatives, .. } => {
                alternatives.iter().any(|alternative| self.has_value(&alternative.steps, index))
            }
        })
    }

    fn value(&self, place: Place) -> Result<Value<'a>, String> {
        let Some((cells, index)) = self.bound.cells[place.leaf].as_ref().zip(place.index) else {
            return Ok(Value::Null);
        };
        cells.value(index, &self.layout.plan.leaves[place.leaf].kind).map_err(|why| self.refusal(place, why))
    }

    fn refusal(&self, place: Place, why: &str) -> String {
        let value =
            self.bound.cells[place.leaf].as_ref().zip(place.index).map(|(cells, index)| cells.show(index));
        let name = self.layout.plan.leaves[place.leaf].name();
        format!("field {name} cannot hold {}: {why}", value.as_deref().unwrap_or("null"))
    }

    fn pad(&self, place: Place, record: &mut [u8]) {
        let leaf = &self.layout.plan.leaves[place.leaf];
        let out = &mut record[place.at..][..leaf.size];
        match leaf.kind {
            Kind::National => out.chunks_mut(2).for_each(|unit| unit.copy_from_slice(&[0, b' '])),
            Kind::Bytes => out.fill(0),
            _ => out.fill(self.habits.fills[place.leaf]),
        }
    }

    fn put(&self, place: Place, record: &mut [u8]) -> Result<(), String> {
        let leaf = &self.layout.plan.leaves[place.leaf];
        let out = &mut record[place.at..][..leaf.size];
        self.encode(place.leaf, leaf, self.value(place)?, out).map_err(|why| self.refusal(place, &why))
    }

    fn encode(&self, index: usize, leaf: &Leaf, value: Value<'_>, out: &mut [u8]) -> Result<(), String> {
        let page = self.layout.page;
        let lacking = |c: char| format!("code page {} has no {c:?}", page.name());
        let too_long = || format!("it is longer than the field's {} bytes", leaf.size);
        let mut copy = |bytes: &[u8]| {
            out.get_mut(..bytes.len()).map(|out| out.copy_from_slice(bytes)).ok_or_else(too_long)
        };
        match (&leaf.kind, value) {
            (kind, Value::Null)
                if kind.is_binary() && leaf.view == View::Sole && !self.habits.has_blanks[index] =>
            {
                Err("a binary field has no blank value. Fill the nulls first".into())
            }
            (Kind::Number(number), Value::Exact(value)) => {
                Ok(number.encode(value, out, self.habits.signs[index], page)?)
            }
            (&Kind::Text { justified }, Value::Text(text)) => {
                let mut bytes = Vec::with_capacity(leaf.size);
                page.encode_into(text, &mut bytes).map_err(lacking)?;
                let spare = leaf.size.checked_sub(bytes.len()).ok_or_else(too_long)?;
                out[if justified { spare } else { 0 }..][..bytes.len()].copy_from_slice(&bytes);
                Ok(())
            }
            (Kind::DoubleByte, Value::Text(text)) => {
                let codes = text.chars().map(|c| {
                    page.double
                        .as_ref()
                        .and_then(|double| double.code(c))
                        .ok_or_else(|| lacking(c) + " of two bytes")
                });
                copy(codes.collect::<Result<Vec<_>, _>>()?.as_flattened())
            }
            (_, Value::Text(text)) => {
                copy(&text.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<u8>>())
            }
            (_, Value::Bytes(bytes)) => copy(bytes),
            (_, Value::Float(value)) => {
                let bytes = self.layout.plan.choices.floats.encode(value, leaf.size);
                copy(&bytes.ok_or("it is outside the field's range")?[..leaf.size])
            }
            _ => Ok(()),
        }
    }

    /// Whether import would give the field's value again.
    fn reads_back(&self, place: Place, record: &[u8]) -> bool {
        let (leaf, page) = (&self.layout.plan.leaves[place.leaf], self.layout.page);
        let bytes = &record[place.at..][..leaf.size];
        let floats = self.layout.plan.choices.floats;
        match (&leaf.kind, self.value(place)) {
            (_, Ok(Value::Null)) | (_, Err(_)) => true,
            (Kind::Number(number), Ok(Value::Exact(value))) => number.decode(bytes, page) == Ok(Some(value)),
            (Kind::Float, Ok(Value::Float(value))) => {
                floats.encode(floats.decode(bytes), leaf.size) == floats.encode(value, leaf.size)
            }
            (kind, Ok(value)) => {
                let mut alone = vec![0; leaf.size];
                self.pad(Place { at: 0, ..place }, &mut alone);
                let justified = matches!(kind, Kind::Text { justified: true });
                self.encode(place.leaf, leaf, value, &mut alone).is_ok()
                    && page.trim(&alone, justified) == page.trim(bytes, justified)
            }
        }
    }
}

fn is_verbatim(kind: &Kind) -> bool {
    match kind {
        Kind::Number(number) => matches!(number.storage, Storage::Binary { .. }),
        kind => !matches!(kind, Kind::Float),
    }
}
