use std::path::Path;

use boundlib::{Library, Mode};
use boundlib_interchange::{ColumnDifference, Comparison, LoneRow, Side};

use super::format_flags::ImportFlags;
use crate::output::{self, count, counted, shorten};
use crate::{Error, Result, progress};

const CELL_WIDTH_MAX: usize = 60;

/// Compare two tables or files; the exit status is 1 if they differ
///
/// It reports the columns, types and labels that differ, the rows that only one side has, and the first values
/// that differ. A text file is read with the other side's types.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boundlib compare claims.sas7bdat new.blib:claims --key claim_id --tolerance 1e-9
  boundlib compare old.blib:orders new.blib:orders --key region,id --json
  boundlib compare sales.blib:orders sales.blib:orders --at 2026-11 --key id")]
pub(crate) struct Compare {
    /// A file, or LIB:MEMBER
    left: String,
    /// A file, or LIB:MEMBER
    right: String,
    /// Read the first LIB:MEMBER as this tag has it
    #[arg(long, value_name = "TAG")]
    at: Option<String>,
    /// Read RIGHT as this tag has it
    #[arg(long, value_name = "TAG")]
    right_at: Option<String>,
    /// Pair rows by these columns, and not by position
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    key: Vec<String>,
    /// Numbers that differ by no more than this are equal
    #[arg(long, value_name = "X", default_value = "0")]
    tolerance: f64,
    /// List this many rows and values of each kind; all are counted
    #[arg(long, value_name = "N", default_value = "20")]
    limit: usize,
    /// Report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: ImportFlags,
}

impl Compare {
    pub(crate) fn run(self) -> Result {
        let mut compare = boundlib_interchange::Compare::default();
        (compare.key, compare.tolerance, compare.listed_max) = (self.key, self.tolerance, self.limit);
        compare.reading = self.flags.options();
        let spinner = progress::spinner("comparing");
        let (mut at, mut right_at) = (self.at, self.right_at);
        let left = side(&self.left, &mut at)?;
        let right = side(&self.right, if right_at.is_some() { &mut right_at } else { &mut at })?;
        if let Some(tag) = at.or(right_at) {
            return Err(Error::usage(format!("there is no LIB:MEMBER to read at tag {tag:?}.")));
        }
        let found = compare.run(&left, &right)?;
        drop(spinner);
        let printed = if self.json { output::json(&found) } else { print(&found, &compare.key) };
        // A reader that stopped early must not turn a difference into success.
        if found.equal { printed } else { Err(Error::Differ) }
    }
}

/// A path may itself hold colons, and so may a member's name. A library takes the `tag`.
fn side(text: &str, tag: &mut Option<String>) -> Result<Side> {
    let library_ends = text.match_indices(':').map(|(at, _)| at).find(|&at| Path::new(&text[..at]).is_file());
    match library_ends.filter(|_| !Path::new(text).exists()) {
        Some(at) => {
            let mut options = boundlib::OpenOptions::default();
            options.at = tag.take();
            Ok(Side::Table(
                Library::open_with(&text[..at], Mode::Read, &options)?.table(&text[at + 1..])?.snapshot()?,
            ))
        }
        None if Path::new(text).extension().is_some_and(|extension| extension == "blib") => {
            Err(Error::usage(format!("{text} is a library. Name one of its tables, as in {text}:orders.")))
        }
        None => Ok(Side::File(text.into())),
    }
}

fn cell(value: &Option<String>) -> String {
    match value {
        // Quotes show blanks, and tell text from a null.
        Some(text) if text.trim() != text || text.is_empty() || text == "null" => {
            shorten(&format!("{text:?}"), CELL_WIDTH_MAX)
        }
        Some(text) => shorten(text, CELL_WIDTH_MAX),
        None => "null".into(),
    }
}

fn section(title: &str, header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> Result {
    let lines: Vec<_> = [header].into_iter().chain(rows).collect();
    output::line("")?;
    output::line(title)?;
    if lines.len() > 1 { output::table(&lines, &vec![false; lines[0].len()]) } else { Ok(()) }
}

fn print(found: &Comparison, key: &[String]) -> Result {
    let names = |names: &[&str]| names.iter().map(|name| shorten(name, CELL_WIDTH_MAX)).collect::<Vec<_>>();
    let (key_names, verdict) =
        (Vec::from_iter(key.iter().map(String::as_str)), if found.equal { "equal" } else { "different" });
    output::notes(&found.notes);
    let (left, right, paired) =
        (counted(found.left_rows, "row"), count(found.right_rows), count(found.paired_rows));
    output::line(format!("{verdict}: {left} on the left, {right} on the right, {paired} paired"))?;
    for (side, columns) in [("left", &found.columns_only_left), ("right", &found.columns_only_right)] {
        if !columns.is_empty() {
            section(
                &format!("columns only on the {side}: {}", columns.join(", ")),
                Vec::new(),
                std::iter::empty(),
            )?;
        }
    }
    for (title, differences) in [("types that differ", &found.types), ("labels that differ", &found.labels)] {
        let line = |ColumnDifference { column, left, right, .. }: &ColumnDifference| {
            vec![shorten(column.as_deref().unwrap_or("(the table)"), CELL_WIDTH_MAX), cell(left), cell(right)]
        };
        if !differences.is_empty() {
            section(title, names(&["column", "left", "right"]), differences.iter().map(line))?;
        }
    }
    let lone = [
        ("left", found.rows_only_left, &found.first_only_left),
        ("right", found.rows_only_right, &found.first_only_right),
    ];
    for (side, rows, first) in lone.into_iter().filter(|lone| lone.1 > 0) {
        let line =
            |lone: &LoneRow| [lone.row.to_string()].into_iter().chain(lone.key.iter().map(cell)).collect();
        let title = format!("{} only on the {side}", counted(rows, "row"));
        section(&title, names(&[&["row"], &key_names[..]].concat()), first.iter().map(line))?;
    }
    if found.differing_rows > 0 {
        let title = format!("values differ in {}", counted(found.differing_rows, "row"));
        let counts = found
            .differing_values
            .iter()
            .map(|(name, values)| vec![shorten(name, CELL_WIDTH_MAX), count(*values)]);
        section(&title, names(&["column", "values"]), counts)?;
        let lines = found.first_differences.iter().map(|difference| {
            let values = [
                shorten(&difference.column, CELL_WIDTH_MAX),
                cell(&difference.left),
                cell(&difference.right),
            ];
            [difference.left_row.to_string()]
                .into_iter()
                .chain(difference.key.iter().map(cell))
                .chain(values)
                .collect()
        });
        section(
            "the first of them",
            names(&[&["row"], &key_names[..], &["column", "left", "right"]].concat()),
            lines,
        )?;
    }
    Ok(())
}
