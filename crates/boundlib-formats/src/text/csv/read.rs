//! A file of known layout: the evidence of its cells, and its batches.

use std::io::{self, Read};
use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch, new_null_array};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use super::grid::Grid;
use super::layout::Layout;
use crate::guessing::Basis;
use crate::parallel::Parallel;
use crate::text::chunks::{CHUNK_BYTES, Chunk, Chunks};
use crate::text::convert::convert;
use crate::text::decode::Text;
use crate::text::evidence::{Evidence, Missing};
use crate::text::plan::{Plan, Planner};
use crate::{Error, Format, ImportOptions, Reject, Result, Table};

pub(super) struct File {
    text: Text,
    options: ImportOptions,
    missing: Missing,
    pub(super) layout: Layout,
}

impl File {
    pub(super) fn new(text: Text, format: Format, options: ImportOptions) -> Result<Self> {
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
        Grid::split(chunk, &self.layout, &self.options)
    }

    /// The evidence of each column, and the number of bad rows.
    fn evidence(&self, chunk: Chunk) -> Result<(Vec<Evidence>, usize)> {
        let grid = self.grid(chunk)?;
        let columns = (0..self.layout.width).map(|index| Evidence::of(grid.column(index), &self.missing));
        Ok((columns.collect(), grid.rejects.len()))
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
        let mut grid = self.grid(chunk)?;
        let mut bad_rows = std::collections::BTreeMap::new();
        let (mut arrays, mut undecided, mut kept_na) = (Vec::new(), Vec::new(), Vec::new());
        for (index, plan) in plans.iter().enumerate() {
            // Only a type that the user or the table gave can make a row bad. Any other was guessed wrong.
            let mut misfits = (plan.style.declared && self.options.reject.is_some()).then(Vec::new);
            arrays.push(convert(grid.column(index), grid.text(), plan, &self.missing, misfits.as_mut()).map_err(|misfit| {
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
            for misfit in misfits.into_iter().flatten() {
                let cause = || format!("column {:?}: {}", self.layout.names[index], misfit.cause);
                bad_rows.entry(misfit.row.unwrap_or(0)).or_insert_with(cause);
            }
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
        let mut batch = RecordBatch::try_new(SchemaRef::clone(schema), arrays)?;
        let mut rejects = std::mem::take(&mut grid.rejects);
        if !bad_rows.is_empty() {
            let is_good: BooleanArray =
                (0..batch.num_rows()).map(|row| Some(!bad_rows.contains_key(&row))).collect();
            batch = arrow_select::filter::filter_record_batch(&batch, &is_good)?;
            rejects.extend(bad_rows.into_iter().filter_map(|(row, cause)| grid.reject_row(row, cause)));
            rejects.sort_by_key(|reject| reject.record);
        }
        let (empty_rows, trailing_blanks) = (grid.empty_rows, grid.trailing_blanks);
        Ok(Part {
            batch,
            undecided,
            kept_na,
            rejects,
            empty_rows,
            trailing_blanks,
            totals_line: grid.totals_line(),
        })
    }

    /// The evidence of up to `chunks_max` chunks, and the number of bad rows in them.
    pub(super) fn examine(self: &Arc<Self>, chunks_max: usize) -> Result<(Vec<Evidence>, usize)> {
        let (file, mut columns, mut bad_rows) =
            (Arc::clone(self), vec![Evidence::default(); self.layout.width], 0);
        for part in Parallel::new(self.chunks()?.take(chunks_max), move |chunk| file.evidence(chunk)) {
            let (later, later_bad_rows) = part?;
            columns.iter_mut().zip(later).for_each(|(column, later)| column.merge(later));
            bad_rows += later_bad_rows;
        }
        Ok((columns, bad_rows))
    }

    pub(super) fn read(self: &Arc<Self>, evidence: Vec<Evidence>, basis: Basis) -> Result<Table> {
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
        let mut batches = Batches {
            file,
            parts,
            schema: schema.clone(),
            plans,
            evidence,
            kept_na,
            empty_rows: 0,
            waiting_blanks: 0,
            totals_line: None,
        };
        Ok(Table::from_fn(schema, move || batches.next_batch().map_err(|error| basis.doubting(error))))
    }
}

/// One chunk converted, with what it showed.
struct Part {
    batch: RecordBatch,
    undecided: Vec<(usize, Evidence)>,
    /// Text columns that hold `NA`.
    kept_na: Vec<usize>,
    rejects: Vec<Reject>,
    trailing_blanks: usize,
    empty_rows: usize,
    totals_line: Option<u64>,
}

/// The parts in order, and what they have shown so far.
struct Batches {
    file: Arc<File>,
    parts: Box<dyn Iterator<Item = Result<Part>> + Send>,
    schema: SchemaRef,
    plans: Arc<[Plan]>,
    evidence: Vec<Evidence>,
    kept_na: std::collections::BTreeSet<usize>,
    /// Blank values, which are rows only if another follows them.
    waiting_blanks: usize,
    empty_rows: usize,
    totals_line: Option<u64>,
}

impl Batches {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(part) = self.parts.next().transpose()? {
            let report = &self.file.text.input.report;
            part.rejects.into_iter().try_for_each(|reject| report.reject(reject, String::new()))?;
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
            if part.batch.num_rows() == 0 {
                self.waiting_blanks += part.trailing_blanks;
                continue;
            }
            self.totals_line = part.totals_line;
            return Ok(Some(match std::mem::replace(&mut self.waiting_blanks, part.trailing_blanks) {
                0 => part.batch,
                blanks => {
                    arrow_select::concat::concat_batches(&self.schema, [&self.nulls(blanks)?, &part.batch])?
                }
            }));
        }
        if let blanks @ 1.. = std::mem::take(&mut self.waiting_blanks)
            && self.file.layout.keeps_empty_rows
        {
            return self.nulls(blanks).map(Some);
        }
        self.leave_notes()?;
        Ok(None)
    }

    /// For a table of one column.
    fn nulls(&self, rows: usize) -> Result<RecordBatch> {
        let column = new_null_array(self.schema.field(0).data_type(), rows);
        Ok(RecordBatch::try_new(self.schema.clone(), vec![column])?)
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
