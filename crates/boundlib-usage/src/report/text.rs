//! A report for a terminal, a spreadsheet or a program.

use std::io::{self, Write};

use comfy_table::{ColumnConstraint, Width};

use super::Report;
use super::sections::{Section, SectionName};
use super::units::Cell;
use crate::terminal::{aligned, printable};

/// One long name doesn't widen its whole column past this.
const COLUMN_WIDTH_MAX: u16 = 60;

impl Report {
    /// Aligned tables: one section, or all that have rows.
    pub fn write_table(&self, only: Option<SectionName>, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}", self.summary())?;
        for note in &self.notes {
            writeln!(out, "Note: {}", printable(note))?;
        }
        for name in SectionName::ALL.into_iter().filter(|name| only.is_none_or(|only| only == *name)) {
            let section = self.section(name);
            if !section.rows.is_empty() {
                writeln!(out, "\n{}\n{}\n", section.title, section.explanation)?;
                write_aligned(&section, out)?;
            } else if only.is_some() {
                writeln!(out, "\n{}: none", section.title)?;
            }
        }
        Ok(())
    }

    /// One section, in bytes and seconds, with no total row.
    pub fn write_csv(&self, name: SectionName, out: &mut dyn Write) -> io::Result<()> {
        let section = self.section(name);
        // Quoted text stays one cell in a spreadsheet that splits at semicolons.
        let mut writer =
            csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(vec![]);
        writer.write_record(section.columns.iter().map(|(name, _)| name))?;
        for row in &section.rows {
            writer.write_record(row.iter().map(Cell::for_csv))?;
        }
        out.write_all(&writer.into_inner().map_err(|error| error.into_error())?)
    }

    /// The whole report, with the names of its fields as keys.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut *out, self)?;
        writeln!(out)
    }
}

fn write_aligned(section: &Section, out: &mut dyn Write) -> io::Result<()> {
    let mut lines: Vec<Vec<String>> =
        vec![section.columns.iter().map(|&(_, heading)| heading.into()).collect()];
    lines.extend(
        section.rows.iter().chain(&section.total).map(|row| row.iter().map(Cell::for_people).collect()),
    );
    let right_aligned: Vec<bool> =
        (0..section.columns.len()).map(|column| !section.is_text(column)).collect();
    let mut table = aligned(&lines, &right_aligned);
    table.set_constraints(
        right_aligned.iter().map(|_| ColumnConstraint::UpperBoundary(Width::Fixed(COLUMN_WIDTH_MAX))),
    );
    writeln!(out, "{}", table.trim_fmt())
}
