use arrow_cast::display::{ArrayFormatter, FormatOptions};
use boundlib::MemberKind;
use boundlib::arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use boundlib_formats::{ExportOptions, Format, ValueLabels};

use super::open::LibraryArgs;
use crate::output::{self, Columns, counted, shorten, type_name};
use crate::selection::Selection;
use crate::{Error, Result};

const FIRST_ROWS: u64 = 20;
/// The widths of the columns are those of this many rows.
const PAGE_ROWS: usize = 1000;
const CELL_WIDTH_MAX: usize = 40;

/// Print rows: the first ones as a table, or all as CSV or JSON Lines
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boundlib show sales.blib orders
  boundlib show sales.blib orders --columns id,total --rows 5,10:20,-3:
  boundlib show sales.blib orders --where \"total < 0 and state = 'NY'\"
  boundlib show sales.blib orders --format jsonl | jq .total")]
pub(crate) struct Show {
    #[command(flatten)]
    library: LibraryArgs,
    /// The table
    member: String,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    printing: Printing,
    /// Report what the I/O cost
    #[arg(long)]
    stats: bool,
}

/// The flags of a command that prints rows.
#[derive(clap::Args)]
pub(super) struct Printing {
    /// How to print the rows
    #[arg(long, value_enum, default_value = "table")]
    format: Style,
    /// The same as --format jsonl
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Print the labels of values that have them, instead of the codes
    #[arg(long)]
    labels: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Style {
    Table,
    Csv,
    Jsonl,
}

impl Printing {
    /// `None` for a table on the screen.
    fn format(&self) -> Option<Format> {
        match self.format {
            _ if self.json => Some(Format::JsonLines),
            Style::Table => None,
            Style::Csv => Some(Format::Csv),
            Style::Jsonl => Some(Format::JsonLines),
        }
    }

    pub(super) fn print(&self, batches: impl RecordBatchReader) -> Result {
        let Some(format) = self.format() else {
            if !self.labels {
                return print_table(batches);
            }
            let labels = ValueLabels::new(&batches.schema())?;
            let decoded = batches.map(|batch| Ok(labels.decode(&batch?)?));
            return print_table(RecordBatchIterator::new(decoded, labels.schema()));
        };
        let mut options = ExportOptions::default();
        (options.format, options.labels) = (Some(format), self.labels);
        output::notes(&boundlib_formats::export_to(batches, output::text_stream(), &options)?.notes());
        Ok(())
    }
}

impl Show {
    pub(crate) fn run(self) -> Result {
        let (library, member) = (self.library.read()?, &self.member);
        if matches!(library.kind(member)?, Some(MemberKind::Blob)) {
            return Err(Error::Failed(format!(
                "{member:?} is a blob, not a table. `boundlib export` writes out its bytes."
            )));
        }
        let table = library.table(member)?.snapshot()?;
        let is_table = self.printing.format().is_none();
        let (batches, rows) =
            self.selection.read(&table, member, if is_table { FIRST_ROWS } else { u64::MAX })?;
        let (schema, mut printed) = (batches.schema(), 0);
        let batches =
            batches.inspect(|batch| printed += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64));
        self.printing.print(RecordBatchIterator::new(batches, schema))?;
        let is_limited = is_table && self.selection.rows.is_empty();
        if is_limited && self.selection.condition.text.is_some() && printed == FIRST_ROWS {
            output::message("note", &format!("the first {printed} that match; `--rows :` prints them all"));
        } else if is_limited && rows < table.len() {
            output::message(
                "note",
                &format!("the first {rows} of {}; --rows chooses others", counted(table.len(), "row")),
            );
        }
        if self.stats { output::print_stats(&library.stats()) } else { Ok(()) }
    }
}

fn print_table(batches: impl RecordBatchReader) -> Result {
    let schema = batches.schema();
    let fields = schema.fields();
    let right_aligned: Vec<_> = fields.iter().map(|field| field.data_type().is_numeric()).collect();
    let terminal_width = output::terminal_width();
    // Few columns may each take more of the line.
    let width_max =
        CELL_WIDTH_MAX.max((terminal_width.unwrap_or(120) / fields.len().max(1)).saturating_sub(2));
    let mut page: Vec<Vec<String>> = vec![
        fields.iter().map(|field| shorten(field.name(), width_max)).collect(),
        fields.iter().map(|field| shorten(&type_name(field.data_type()), width_max)).collect(),
    ];
    let mut columns = None;
    let mut print = |page: &mut Vec<Vec<String>>| {
        let columns =
            columns.get_or_insert_with(|| fit(Columns::fitting(page, &right_aligned), terminal_width));
        columns.print(&std::mem::take(page)).map(|()| columns.widths.len())
    };
    for batch in batches {
        let batch = batch?;
        for start in (0..batch.num_rows()).step_by(PAGE_ROWS) {
            page.extend(cells(&batch.slice(start, PAGE_ROWS.min(batch.num_rows() - start)), width_max)?);
            if page.len() >= PAGE_ROWS {
                print(&mut page)?;
            }
        }
    }
    let shown = print(&mut page)?;
    if shown < fields.len() {
        output::message(
            "note",
            &format!("{shown} of {} columns fit the terminal; --columns chooses others", fields.len()),
        );
    }
    Ok(())
}

/// Drops the columns that would wrap.
fn fit(mut columns: Columns, terminal_width: Option<usize>) -> Columns {
    let mut used = 0;
    let fitting = columns.widths.iter().take_while(|&width| {
        used += width + 2;
        terminal_width.is_none_or(|terminal_width| used - 2 <= terminal_width)
    });
    let count = fitting.count().max(1);
    columns.widths.truncate(count);
    columns
}

fn cells(batch: &RecordBatch, width_max: usize) -> Result<Vec<Vec<String>>> {
    let options = FormatOptions::new().with_null("null");
    let formatters = batch.columns().iter().map(|array| ArrayFormatter::try_new(array, &options));
    let formatters = formatters.collect::<Result<Vec<_>, _>>()?;
    let cell = |formatter: &ArrayFormatter<'_>, row| {
        let mut start = Start { text: String::new(), room: 8 * width_max };
        // Formatting stops with an error once the cell is full, however large the value.
        let _ = formatter.value(row).write(&mut start);
        shorten(&start.text, width_max)
    };
    Ok((0..batch.num_rows())
        .map(|row| formatters.iter().map(|formatter| cell(formatter, row)).collect())
        .collect())
}

/// The first characters written to it.
struct Start {
    text: String,
    room: usize,
}

impl std::fmt::Write for Start {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        for character in text.chars() {
            self.room = self.room.checked_sub(1).ok_or(std::fmt::Error)?;
            self.text.push(character);
        }
        Ok(())
    }
}
