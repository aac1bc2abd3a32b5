//! Import. A sheet is read once for its types and once for its values, which wait in a temporary file.

use std::collections::{BTreeMap, VecDeque};
use std::mem::discriminant;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use super::cells::{Book, Cell, Row};
use super::columns::{self, Column};
use crate::error::reading;
use crate::input::Input;
use crate::source::Tables;
use crate::spool::Spool;
use crate::text::{Retyping, csv::name_columns};
use crate::{Error, Format, ImportOptions, Report, Result, Table};

/// The header is looked for among this many rows.
const SAMPLE_ROWS: usize = 30;
const BATCH_BYTES: usize = 4 << 20;

pub(crate) fn open(input: &Input, options: &ImportOptions) -> Result<Box<dyn Tables>> {
    let mut book = reading(Format::Excel, || Book::open(input.seekable()?, input.piece_limit()))?;
    let mut names = book.sheet_names();
    if let Some(wanted) = &options.member {
        let found = names.iter().find(|name| name.to_lowercase() == wanted.to_lowercase());
        names = vec![
            found
                .ok_or_else(|| Error::Invalid(format!("it has no sheet {wanted:?}. It holds {names:?}.")))?
                .clone(),
        ];
    }
    let mut waiting = VecDeque::new();
    for name in names {
        let mut sample = Vec::new();
        reading(Format::Excel, || {
            book.rows(&name, |row| {
                sample.extend((u64::from(row.index) >= options.skip_lines.unwrap_or(0)).then(|| row.clone()));
                Ok(sample.len() < SAMPLE_ROWS)
            })
        })?;
        if !sample.is_empty() {
            waiting.push_back(Sheet::new(name, &sample, options, &input.report)?);
        }
    }
    if waiting.is_empty() {
        return Err(Error::Malformed("the workbook is empty: no sheet has a value.".into()));
    }
    let has_names = waiting.len() > 1 || options.member.is_some();
    Ok(Box::new(Sheets { book, waiting, has_names, options: options.clone(), report: input.report.clone() }))
}

struct Sheets {
    book: Book,
    waiting: VecDeque<Sheet>,
    /// A workbook's only sheet goes by the file's name.
    has_names: bool,
    options: ImportOptions,
    report: Report,
}

struct Sheet {
    name: String,
    /// By column.
    header: BTreeMap<usize, String>,
    first_data_row: u32,
}

impl Sheet {
    fn new(name: String, sample: &[Row], options: &ImportOptions, report: &Report) -> Result<Sheet> {
        let width = sample.iter().map(|row| row.cells.len()).max().unwrap_or(0);
        let is_first = options.skip_lines.is_some() || options.header == Some(false);
        let index = sample.iter().position(|row| is_first || 2 * row.cells.len() > width).unwrap_or(0);
        let (above, top) = (&sample[..index], &sample[index]);
        let has_header = options.header.unwrap_or_else(|| !looks_like_data(top, sample.get(index + 1)));
        let note = |note: String| report.note(format!("sheet {name:?}: {note}"));
        if index > 0 && (!has_header || above.iter().filter(|row| row.cells.len() > 1).count() > 2) {
            return Err(Error::Invalid(format!(
                "sheet {name:?}: the rows above row {} have few cells, and may be a title or data. Give --skip-lines {} to \
                 pass over them, or --skip-lines 0 to read them.",
                top.index + 1,
                top.index
            )));
        } else if index > 0 {
            note(format!(
                "the header is row {}, and what stands above it was skipped; --skip-lines sets this",
                top.index + 1
            ));
        } else if !has_header && options.header.is_none() {
            note(
                "the first row looks like data, so the columns are numbered; --header makes it their names"
                    .into(),
            );
        }
        let names = top
            .cells
            .iter()
            .filter(|_| has_header)
            .filter_map(|(column, cell)| Some((*column, cell.spelled()?.trim().to_owned())));
        Ok(Sheet { header: names.collect(), first_data_row: top.index + u32::from(has_header), name })
    }
}

/// Whether it has a number or a date above another, other than a year or after a word that names its column.
fn looks_like_data(top: &Row, next: Option<&Row>) -> bool {
    let below = |column: usize| next?.cells.iter().find(|(other, _)| *other == column).map(|(_, cell)| cell);
    let is_name = |(column, cell): &(usize, Cell)| {
        matches!(cell, Cell::Text(_))
            && below(*column).is_some_and(|below| !matches!(below, Cell::Text(_) | Cell::Null))
    };
    let is_value = |(column, cell): &(usize, Cell)| match cell {
        Cell::Text(_) | Cell::Null | Cell::Number(1900.0..2100.0) => false,
        _ => below(*column).is_none_or(|below| discriminant(below) == discriminant(cell)),
    };
    !top.cells.iter().any(is_name) && top.cells.iter().any(is_value)
}

impl Tables for Sheets {
    fn next_table(&mut self) -> Result<Option<Table>> {
        let Some(sheet) = self.waiting.pop_front() else { return Ok(None) };
        let table = self.read(&sheet).map_err(|error| error.in_file(&format!("sheet {:?}", sheet.name)))?;
        Ok(Some(table.named(self.has_names.then_some(sheet.name))))
    }
}

impl Sheets {
    /// A failure of `take` is passed on as it is, and not as damage.
    fn data_rows(&mut self, sheet: &Sheet, mut take: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let mut taken = Ok(());
        reading(Format::Excel, || {
            self.book.rows(&sheet.name, |row| {
                if row.index >= sheet.first_data_row {
                    taken = take(row);
                }
                Ok(taken.is_ok())
            })
        })?;
        taken
    }

    fn read(&mut self, sheet: &Sheet) -> Result<Table> {
        let mut columns: BTreeMap<usize, Column> =
            sheet.header.keys().map(|&position| (position, Column::default())).collect();
        self.data_rows(sheet, |row| {
            row.cells
                .iter()
                .for_each(|(position, cell)| columns.entry(*position).or_default().add(cell, row.index));
            Ok(())
        })?;
        let fields = self.fields(sheet, &columns);
        // Of several sheets, each has only some of the columns that --type names.
        let mut options = self.options.clone();
        options.types.retain(|name, _| !self.has_names || fields.iter().any(|field| field.name() == name));
        let retypings = Retyping::for_fields(fields.iter(), &options)?;
        let retyped = fields.iter().zip(&retypings).map(|(field, retyping)| {
            retyping.as_ref().map_or(field.clone(), |retyping| retyping.field(field))
        });
        let schema = Arc::new(Schema::new(retyped.collect::<Vec<_>>()));
        let mut batch = Batch {
            spool: Spool::new(schema.clone())?,
            schema,
            retypings,
            cells: vec![Vec::new(); fields.len()],
            rows: Vec::new(),
            size_bytes: 0,
        };
        let positions: Vec<usize> = columns.into_keys().collect();
        self.data_rows(sheet, |row| batch.add(row, &positions))?;
        batch.flush()?;
        batch.spool.into_table()
    }

    fn fields(&self, sheet: &Sheet, columns: &BTreeMap<usize, Column>) -> Vec<Field> {
        let given = columns
            .keys()
            .map(|position| sheet.header.get(position).cloned().unwrap_or_default().into_bytes());
        let mut notes = Vec::new();
        let names = name_columns(&given.collect::<Vec<_>>(), columns.len(), &mut notes);
        let mut field = |(name, column): (String, &Column)| {
            if let Some((cell, row)) = column.odd.as_ref().filter(|_| !self.options.types.contains_key(&name))
            {
                notes.push(format!("the column {name:?} is text because of the cell {cell:?} in row {}; --type gives it a type", row + 1));
            }
            let existing = self
                .options
                .like
                .as_ref()
                .and_then(|table| table.field_with_name(&name).ok())
                .map(Field::data_type);
            let own = column.data_type().filter(|_| !existing.is_some_and(DataType::is_string));
            let data_type = own
                .or(existing.filter(|data_type| data_type.is_primitive()).cloned())
                .unwrap_or(DataType::Utf8);
            Field::new(name, data_type, true)
        };
        let fields = names.into_iter().zip(columns.values()).map(&mut field).collect();
        notes.iter().for_each(|note| self.report.note(format!("sheet {:?}: {note}", sheet.name)));
        fields
    }
}

struct Batch {
    spool: Spool,
    schema: SchemaRef,
    /// By column, as are the cells.
    retypings: Vec<Option<Retyping>>,
    cells: Vec<Vec<Cell>>,
    /// Where each row stands in its sheet.
    rows: Vec<u32>,
    size_bytes: usize,
}

impl Batch {
    fn add(&mut self, row: &Row, positions: &[usize]) -> Result<()> {
        let mut own = row.cells.iter().peekable();
        for (cells, position) in self.cells.iter_mut().zip(positions) {
            let cell = own.next_if(|(own, _)| own == position).map_or(Cell::Null, |(_, cell)| cell.clone());
            self.size_bytes += size_of::<Cell>() + if let Cell::Text(text) = &cell { text.len() } else { 0 };
            cells.push(cell);
        }
        self.rows.push(row.index);
        if self.size_bytes >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let (mut arrays, rows) = (Vec::new(), std::mem::take(&mut self.rows));
        for ((cells, retyping), field) in self.cells.iter_mut().zip(&self.retypings).zip(self.schema.fields())
        {
            let cells = std::mem::take(cells);
            let Some(retyping) = retyping else {
                arrays.push(columns::array(&cells, field.data_type())?);
                continue;
            };
            let (array, misfits) = retyping.apply(&columns::texts(&cells))?;
            if let Some(misfit) = misfits.first() {
                return Err(Error::Malformed(format!(
                    "row {}, column {:?}: {}. Correct the cell, name it with --null, or give another --type.",
                    rows[misfit.row.unwrap_or(0)] + 1,
                    field.name(),
                    misfit.cause
                )));
            }
            arrays.push(array);
        }
        self.size_bytes = 0;
        self.spool.push(&RecordBatch::try_new(self.schema.clone(), arrays)?)
    }
}
