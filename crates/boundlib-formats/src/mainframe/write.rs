//! Export: a stream of batches as fixed records.

use arrow_array::{Array, RecordBatch};
use arrow_schema::{DataType, Fields};

use super::cells::{Bound, Value};

use super::Layout;
use super::field::{Kind, Number, Storage};
use super::habits::{self, Habits};
use super::plan::{Leaf, Step, Table, View};
use crate::export::Export;
use crate::{Error, RecordFormat, Result};

pub(crate) fn write(export: Export<'_>) -> Result<()> {
    let Export { schema, batches, output, options, report } = export;
    if !matches!(options.records.recfm, None | Some(RecordFormat::F | RecordFormat::Fb)) {
        return Err(Error::Invalid("export writes fixed records only. Give --recfm FB.".into()));
    }
    let keep_filler = has_filler(schema.fields());
    let layout = Layout::load(&options.records, options.encoding.as_deref(), options.decimal, keep_filler)?;
    let size = layout.fixed_size(options.records.lrecl)?;
    let habits = Habits::from_metadata(&layout, schema.metadata().get(habits::METADATA_KEY));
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
            writer
                .record(row, &mut record, size)
                .map_err(|why| Error::Unsupported(format!("row {}: {why}.", rows_before + row)))?;
            output.write_all(&record[..size])?;
        }
        rows_before += batch.num_rows();
    }
    Ok(())
}

fn has_filler(fields: &Fields) -> bool {
    fields.iter().any(|field| {
        field.name().starts_with("FILLER_")
            || matches!(field.data_type(), DataType::List(item) | DataType::LargeList(item)
                if matches!(item.data_type(), DataType::Struct(fields) if has_filler(fields)))
    })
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
    fn record(&mut self, row: usize, record: &mut [u8], size: usize) -> Result<(), String> {
        let layout = self.layout;
        record.fill(self.habits.tail);
        self.places.clear();
        self.latest.fill(None);
        if let Some(index) = layout.plan.selector {
            let leaf = &layout.plan.leaves[index];
            let place = Place { leaf: index, at: leaf.offset, index: Some(row) };
            self.pad(place, record);
            self.put(place, record)?;
            self.segment =
                layout.segments.find(&leaf.kind, &record[place.at..][..leaf.size], &layout.page)?;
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
        let mut shared = self.places.iter().filter(|place| layout.plan.leaves[place.leaf].view != View::Sole);
        match shared.find(|&&place| !self.reads_back(place, record)) {
            None => Ok(()),
            Some(&place) => Err(self.refusal(
                place,
                "another definition of the same bytes has a different value. Change both, or export only one with --columns",
            )),
        }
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
            Some((_, count)) if i128::from(count) != wanted => {
                Err(format!("{} has {count} elements, and {by} says {wanted}", table.name))
            }
            _ => Ok((found.map(|found| found.0), wanted as usize)),
        }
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
        let page = &self.layout.page;
        let too_long = || format!("it is longer than the field's {} bytes", leaf.size);
        let mut copy = |bytes: &[u8]| {
            out.get_mut(..bytes.len()).map(|out| out.copy_from_slice(bytes)).ok_or_else(too_long)
        };
        match (&leaf.kind, value) {
            (Kind::Float | Kind::Number(Number { storage: Storage::Binary { .. }, .. }), Value::Null)
                if leaf.view == View::Sole =>
            {
                Err("a binary field has no blank value. Fill the nulls first".into())
            }
            (Kind::Number(number), Value::Exact(value)) => {
                Ok(number.encode(value, out, self.habits.signs[index], page)?)
            }
            (&Kind::Text { justified }, Value::Text(text)) => {
                let spare = leaf.size.checked_sub(text.chars().count()).ok_or_else(too_long)?;
                for (byte, c) in out[if justified { spare } else { 0 }..].iter_mut().zip(text.chars()) {
                    *byte = page.byte(c).ok_or_else(|| format!("code page {} has no {c:?}", page.name()))?;
                }
                Ok(())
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
        let (leaf, page) = (&self.layout.plan.leaves[place.leaf], &self.layout.page);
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
