//! Separated values.

mod grid;
mod layout;
mod marks;
mod split;

use std::io::{self, Read};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use self::grid::Grid;
use self::layout::Layout;
pub(super) use self::layout::separator;

use super::chunks::{CHUNK_BYTES, Chunk, Chunks};
use super::convert::convert;
use super::decode::Text;
use super::evidence::{Evidence, Missing};
use super::plan::{Plan, Planner};
use crate::guessing::{self, Basis, Guessed};
use crate::input::Input;
use crate::parallel::Parallel;
use crate::source::Tables;
use crate::{Error, Format, ImportOptions, Result, Table};

pub(crate) fn open(format: Format, input: Input, options: &ImportOptions) -> Result<Box<dyn Tables>> {
    Ok(guessing::tables([File::new(
        Text::new(input, options.encoding.as_deref())?,
        format,
        options.clone(),
    )?]))
}

struct File {
    text: Text,
    options: ImportOptions,
    missing: Missing,
    layout: Layout,
}

impl File {
    fn new(text: Text, format: Format, options: ImportOptions) -> Result<Self> {
        let missing = Missing { given: options.null_values.clone() };
        let layout = Layout::find(&text, format, &options, &missing)?;
        Ok(Self { text, options, missing, layout })
    }

    fn chunks(&self) -> Result<impl Iterator<Item = Result<Chunk>> + Send + use<>> {
        let (mut reader, mut header) = (self.text.open()?, Vec::new());
        io::copy(&mut (&mut reader).take(self.layout.start as u64), &mut header)?;
        self.text.check(&Chunk { text: header, first_line: 1 })?;
        // A batch should not be a handful of very wide rows, nor millions of padded cells.
        let size_bytes = match self.layout.width {
            width if self.options.pad_rows => CHUNK_BYTES.min(4 * CHUNK_BYTES / width),
            width => (width * 1024).clamp(CHUNK_BYTES, 8 * CHUNK_BYTES),
        };
        let dialect = self.layout.dialect;
        Ok(Chunks::new(reader, self.layout.first_line, size_bytes, move |text| dialect.last_row_end(text)))
    }

    fn grid(&self, chunk: Chunk) -> Result<Grid> {
        self.text.check(&chunk)?;
        Grid::split(chunk, &self.layout, self.options.pad_rows)
    }

    fn evidence(&self, chunk: Chunk) -> Result<Vec<Evidence>> {
        let grid = self.grid(chunk)?;
        Ok((0..self.layout.width).map(|index| Evidence::of(grid.column(index), &self.missing)).collect())
    }

    fn plan(&self, columns: &[Evidence]) -> Result<(Vec<Plan>, Vec<String>)> {
        let planner = Planner::new(&self.options, columns, self.layout.dialect.delimiter != b';')?;
        planner.check_names(&self.layout.names)?;
        let (mut plans, mut notes) = (Vec::new(), Vec::new());
        for (name, evidence) in self.layout.names.iter().zip(columns) {
            let declared = planner.declared(name, evidence)?;
            let (plan, note) = declared.map_or_else(|| planner.infer(name, evidence), |plan| (plan, None));
            plans.push(plan);
            notes.extend(note);
        }
        Ok((plans, notes))
    }

    fn convert(&self, chunk: Chunk, plans: &[Plan], schema: &SchemaRef, basis: Basis) -> Result<Part> {
        let grid = self.grid(chunk)?;
        let (mut arrays, mut undecided, mut kept_na) = (Vec::new(), Vec::new(), Vec::new());
        for (index, plan) in plans.iter().enumerate() {
            arrays.push(convert(grid.column(index), grid.text(), plan, &self.missing, None).map_err(|misfit| {
                let place = match misfit.row {
                    Some(row) => format!("line {}", grid.line_of(row)),
                    None => format!("at or after line {}", grid.line_of(0)),
                };
                Error::Malformed(format!(
                    "{place}, column {:?}: {}. Correct the cell, name it with --null, or give another --type, \
                     --decimal, --day-first or --month-first.",
                    self.layout.names[index], misfit.cause
                ))
            })?);
            if plan.undecided && basis == Basis::Guess {
                undecided.push((index, Evidence::of(grid.column(index), &self.missing)));
            }
            if plan.data_type == DataType::Utf8
                && self.missing.given.is_none()
                && grid.column(index).any(|cell| cell == Some(b"NA"))
            {
                kept_na.push(index);
            }
        }
        let batch = RecordBatch::try_new(SchemaRef::clone(schema), arrays)?;
        Ok(Part { batch, undecided, kept_na, empty_rows: grid.empty_rows, totals_line: grid.totals_line() })
    }
}

impl Guessed for File {
    type Findings = Vec<Evidence>;

    fn guess(&self) -> Result<Option<Vec<Evidence>>> {
        Ok(self.chunks()?.next().transpose()?.and_then(|chunk| self.evidence(chunk).ok()))
    }

    fn examine_every_row(self: &Arc<Self>) -> Result<Vec<Evidence>> {
        let (file, mut columns) = (Arc::clone(self), vec![Evidence::default(); self.layout.width]);
        for part in Parallel::new(self.chunks()?, move |chunk| file.evidence(chunk)) {
            columns.iter_mut().zip(part?).for_each(|(column, later)| column.merge(later));
        }
        Ok(columns)
    }

    fn read(self: &Arc<Self>, evidence: Vec<Evidence>, basis: Basis) -> Result<Table> {
        let plans: Arc<[Plan]> = self.plan(&evidence)?.0.into();
        let field = |(name, plan): (&String, &Plan)| Field::new(name, plan.data_type.clone(), true);
        let schema =
            Arc::new(Schema::new(self.layout.names.iter().zip(&*plans).map(field).collect::<Vec<_>>()));
        let work = {
            let (file, plans, schema) = (Arc::clone(self), Arc::clone(&plans), Arc::clone(&schema));
            move |chunk| file.convert(chunk, &plans, &schema, basis)
        };
        let parts = Box::new(Parallel::new(self.chunks()?, work));
        let (file, kept_na) = (Arc::clone(self), Default::default());
        let mut batches = Batches { file, parts, plans, evidence, kept_na, empty_rows: 0, totals_line: None };
        Ok(Table::from_fn(schema, move || batches.next_batch().map_err(|error| basis.doubting(error))))
    }
}

/// One chunk converted, with what it showed.
struct Part {
    batch: RecordBatch,
    undecided: Vec<(usize, Evidence)>,
    /// Text columns that hold `NA`.
    kept_na: Vec<usize>,
    empty_rows: usize,
    totals_line: Option<u64>,
}

/// The parts in order, and what they have shown so far.
struct Batches {
    file: Arc<File>,
    parts: Box<dyn Iterator<Item = Result<Part>> + Send>,
    plans: Arc<[Plan]>,
    evidence: Vec<Evidence>,

    kept_na: std::collections::BTreeSet<usize>,
    empty_rows: usize,
    totals_line: Option<u64>,
}

impl Batches {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(part) = self.parts.next().transpose()? {
            self.kept_na.extend(part.kept_na);
            self.empty_rows += part.empty_rows;
            let mut learned = false;
            for (index, later) in part.undecided {
                let before = self.evidence[index].readings;
                self.evidence[index].merge(later);
                learned |= self.evidence[index].readings != before;
            }
            let differ = |(new, old): (&Plan, &Plan)| new.data_type != old.data_type;
            if learned && self.file.plan(&self.evidence)?.0.iter().zip(&*self.plans).any(differ) {
                return Err(Error::Misjudged);
            }
            if part.batch.num_rows() > 0 {
                self.totals_line = part.totals_line;
                return Ok(Some(part.batch));
            }
        }
        self.leave_notes()?;
        Ok(None)
    }

    fn leave_notes(&self) -> Result<()> {
        let mut notes = self.file.layout.notes.clone();
        notes.extend(self.file.plan(&self.evidence)?.1);
        notes.extend(self.kept_na.iter().map(|&index| {
            let name = &self.file.layout.names[index];
            format!("the text column {name:?} keeps its \"NA\" cells as text; --null NA makes them missing")
        }));
        if self.empty_rows > 0 {
            notes.push(format!("rows with nothing but separators were skipped: {}", self.empty_rows));
        }
        notes.extend(
            self.totals_line.map(|line| format!("line {line} looks like a row of totals, and was kept")),
        );
        notes.into_iter().for_each(|note| self.file.text.input.report.note(note));
        Ok(())
    }
}
