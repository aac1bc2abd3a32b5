//! Import.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::{RecordBatch, StringArray};
use arrow_schema::{DECIMAL128_MAX_PRECISION, DataType, Field, Schema, SchemaRef, TimeUnit::Microsecond};
use serde_json::value::RawValue;

use super::scanner::{Scanner, invalid};
use super::{ATTRIBUTES_KEY, Column, KEY_SEQUENCE_KEY, OID_KEY, TYPE_KEY};
use crate::guessing::{self, Basis, Guessed};
use crate::input::Input;
use crate::metadata::{FORMAT, LABEL, LENGTH};
use crate::source::Tables;
use crate::text::convert::convert;
use crate::text::decode::Text;
use crate::text::evidence::Missing;
use crate::text::moment::{Moment, Order};
use crate::text::plan::Plan;
use crate::text::{COLUMNS_MAX, json};
use crate::{Error, ImportOptions, Result, Table};

const BATCH_BYTES: usize = 1 << 20;
/// What describes the study, and still holds after the table has changed.
const KEPT_ATTRIBUTES: [&str; 6] =
    ["originator", "studyOID", "metaDataVersionOID", "metaDataRef", "itemGroupOID", "name"];

pub(crate) fn open(input: Input, options: &ImportOptions) -> Result<Box<dyn Tables>> {
    let text = Text::new(input, options.encoding.as_deref())?;
    let mut scanner = start(&text)?;
    let mut file =
        File { text, columns: Vec::new(), records: None, attributes: BTreeMap::new(), label: None };
    while let Some(key) = scanner.key()? {
        let unreadable = |error| invalid(format!("its {key} cannot be read: {error}"));
        match key.as_str() {
            // The standard's order puts the rows last, and then one pass is enough.
            "rows" if !file.columns.is_empty() && file.records.is_some() && file.label.is_some() => break,
            "rows" if scanner.accept(b'[')? => {
                while !scanner.accept(b']')? {
                    scanner.value()?;
                }
            }
            "columns" => file.columns = serde_json::from_slice(scanner.value()?).map_err(unreadable)?,
            "records" => file.records = serde_json::from_slice(scanner.value()?).map_err(unreadable)?,
            "label" => file.label = serde_json::from_slice(scanner.value()?).map_err(unreadable)?,
            kept if KEPT_ATTRIBUTES.contains(&kept) => {
                let value: Option<String> = serde_json::from_slice(scanner.value()?).map_err(unreadable)?;
                file.attributes.extend(value.map(|value| (kept.to_owned(), value)));
            }
            _ => drop(scanner.value()?),
        }
    }
    if !(1..=COLUMNS_MAX).contains(&file.columns.len()) {
        return Err(invalid(format!(
            "it describes {} columns, and a table has 1 to {COLUMNS_MAX}",
            file.columns.len()
        )));
    }
    Ok(guessing::tables([file]))
}

fn start(text: &Text) -> Result<Scanner> {
    let mut scanner = Scanner::new(text.open()?);
    if scanner.accept(b'{')? { Ok(scanner) } else { Err(invalid("it does not start with an object")) }
}

struct File {
    text: Text,
    columns: Vec<Column>,
    records: Option<u64>,
    label: Option<String>,
    attributes: BTreeMap<String, String>,
}

/// What only a column's values tell.
#[derive(Clone, Copy, Default)]
struct Seen {
    decimal_places: i8,
    has_offset: bool,
}

impl Column {
    /// Dates stay text unless the file asks for numbers, since they may be partial, as `2024-03` is.
    fn arrow_type(&self, seen: Seen) -> DataType {
        match (self.data_type.as_str(), self.target_data_type.is_some()) {
            ("integer", _) => DataType::Int64,
            ("float" | "double", _) => DataType::Float64,
            ("boolean", _) => DataType::Boolean,
            ("decimal", _) => DataType::Decimal128(DECIMAL128_MAX_PRECISION, seen.decimal_places),
            ("date", true) => DataType::Date32,
            ("datetime", true) => DataType::Timestamp(Microsecond, seen.has_offset.then(|| "UTC".into())),
            ("time", true) => DataType::Time64(Microsecond),
            _ => DataType::Utf8,
        }
    }

    fn field(&self, seen: Seen) -> Field {
        let number = |number: Option<u64>| number.map(|number| number.to_string());
        let is_special_text = self.arrow_type(seen) == DataType::Utf8 && self.data_type != "string";
        let entries = [
            (LABEL, Some(self.label.clone())),
            (LENGTH, number(self.length)),
            (FORMAT, self.display_format.clone()),
            (OID_KEY, Some(self.item_oid.clone())),
            (KEY_SEQUENCE_KEY, number(self.key_sequence)),
            (TYPE_KEY, (is_special_text || self.data_type == "float").then(|| self.data_type.clone())),
        ];
        let metadata = entries
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value.filter(|value| !value.is_empty())?)));
        Field::new(&self.name, self.arrow_type(seen), true).with_metadata(metadata.collect::<HashMap<_, _>>())
    }
}

/// The rows, as columns of text.
struct Rows {
    file: Arc<File>,
    scanner: Scanner,
    /// Whether they are inside the object, and not on lines after it.
    is_nested: bool,
    count: u64,
}

impl Rows {
    fn new(file: &Arc<File>) -> Result<Rows> {
        let (mut scanner, mut is_nested) = (start(&file.text)?, false);
        while let Some(key) = scanner.key()? {
            is_nested = key == "rows" && scanner.accept(b'[')?;
            if is_nested {
                break;
            }
            scanner.value()?;
        }
        Ok(Rows { file: Arc::clone(file), scanner, is_nested, count: 0 })
    }

    /// The number of the first row, counted from 1, and the columns.
    fn next(&mut self) -> Result<Option<(u64, Vec<StringArray>)>> {
        let mut columns: Vec<_> =
            self.file.columns.iter().map(|_| StringBuilder::with_capacity(0, 0)).collect();
        let (first, mut size_bytes) = (self.count + 1, 0);
        while size_bytes < BATCH_BYTES && self.scanner.peek()? != self.is_nested.then_some(b']') {
            self.count += 1;
            let bad = |why: &dyn std::fmt::Display| invalid(format!("row {} {why}", self.count));
            let row = self.scanner.value()?;
            size_bytes += row.len();
            let cells: Vec<Option<&RawValue>> = serde_json::from_slice(row)
                .map_err(|error| bad(&format!("is no array of values: {error}")))?;
            if cells.len() != columns.len() {
                return Err(bad(&format!("has {} values for {} columns", cells.len(), columns.len())));
            }
            for (column, cell) in columns.iter_mut().zip(cells) {
                column.append_option(
                    cell.map(|cell| json::text(cell.get()))
                        .transpose()
                        .map_err(|_| bad(&"has a bad escape"))?,
                );
            }
        }
        match self.file.records {
            _ if size_bytes > 0 => Ok(Some((first, columns.iter_mut().map(StringBuilder::finish).collect()))),
            Some(records) if records != self.count => {
                Err(invalid(format!("it promises {records} rows, and has {}", self.count)))
            }
            _ => Ok(None),
        }
    }
}

fn convert_rows(schema: &SchemaRef, first_row: u64, columns: &[StringArray]) -> Result<RecordBatch> {
    let arrays = columns.iter().zip(schema.fields()).map(|(texts, field)| {
        let mut plan = Plan::of(field.data_type().clone());
        (plan.style.declared, plan.zoned) =
            (true, matches!(field.data_type(), DataType::Timestamp(_, Some(_))));
        let cells = texts.iter().map(|text| text.map(str::as_bytes));
        convert(cells, &[], &plan, &Missing { given: Some(Vec::new()) }, None).map_err(|misfit| {
            let row = first_row + misfit.row.unwrap_or(0) as u64;
            Error::Malformed(format!(
                "row {row}, column {:?}: {}. Correct the value, or the column's dataType.",
                field.name(),
                misfit.cause
            ))
        })
    });
    Ok(RecordBatch::try_new(schema.clone(), arrays.collect::<Result<_>>()?)?)
}

impl Guessed for File {
    type Findings = Vec<Seen>;

    fn guess(&self) -> Result<Option<Vec<Seen>>> {
        let is_declared = |column: &Column| {
            !matches!(column.arrow_type(Seen::default()), DataType::Decimal128(..) | DataType::Timestamp(..))
        };
        Ok(self.columns.iter().all(is_declared).then(|| vec![Seen::default(); self.columns.len()]))
    }

    fn examine_every_row(self: &Arc<Self>) -> Result<Vec<Seen>> {
        let (mut rows, mut seen) = (Rows::new(self)?, vec![Seen::default(); self.columns.len()]);
        while let Some((_, columns)) = rows.next()? {
            for ((seen, texts), column) in seen.iter_mut().zip(&columns).zip(&self.columns) {
                let mut texts = texts.iter().flatten();
                if column.data_type == "decimal" {
                    let places = texts
                        .map(decimal_places)
                        .max()
                        .unwrap_or(0)
                        .clamp(0, DECIMAL128_MAX_PRECISION.into());
                    seen.decimal_places = seen.decimal_places.max(places as i8);
                } else if column.data_type == "datetime" {
                    seen.has_offset |= texts.any(|text| {
                        Moment::parse(text.as_bytes(), Order::Unknown)
                            .is_some_and(|moment| moment.offset_seconds.is_some())
                    });
                }
            }
        }
        Ok(seen)
    }

    fn read(self: &Arc<Self>, seen: Vec<Seen>, _: Basis) -> Result<Table> {
        let fields: Vec<_> = self.columns.iter().zip(seen).map(|(column, seen)| column.field(seen)).collect();
        let entries = [
            (LABEL, self.label.clone().filter(|label| !label.is_empty())),
            (ATTRIBUTES_KEY, serde_json::to_string(&self.attributes).ok()),
        ];
        let metadata: HashMap<_, _> =
            entries.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
        let (schema, mut rows) = (Arc::new(Schema::new_with_metadata(fields, metadata)), Rows::new(self)?);
        Ok(Table::from_fn(schema.clone(), move || {
            rows.next()?.map(|(first, columns)| convert_rows(&schema, first, &columns)).transpose()
        }))
    }
}

fn decimal_places(text: &str) -> i64 {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64)
        - i64::from(exponent.parse::<i32>().unwrap_or(0))
}
