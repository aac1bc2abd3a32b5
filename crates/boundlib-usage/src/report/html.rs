//! A report as one page, with no scripts and nothing to fetch.

use std::io::{self, Write};

use super::sections::{Section, SectionName};
use super::units::Cell;
use super::{Report, plot};
use crate::terminal::printable;

const HEAD: &str = concat!(
    r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>Boundlib usage</title>
<style>
"#,
    include_str!("page.css"),
    "</style>\n<h1>Boundlib usage</h1>"
);

/// A longer table is cut; CSV and JSON have every row.
const ROWS_MAX: usize = 1000;

pub(super) fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities
        .into_iter()
        .fold(printable(text).into_owned(), |text, (character, entity)| text.replace(character, entity))
}

impl Report {
    /// One self-contained page with plots: one section, or all that have rows.
    pub fn write_html(&self, only: Option<SectionName>, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{HEAD}\n<p>{}</p>", escape(&self.summary()))?;
        for note in &self.notes {
            writeln!(out, "<p class=note>{}</p>", escape(note))?;
        }
        for name in SectionName::ALL.into_iter().filter(|name| only.is_none_or(|only| only == *name)) {
            let section = self.section(name);
            if section.rows.is_empty() {
                continue;
            }
            writeln!(out, "<h2>{}</h2>\n<p>{}</p>", escape(&section.title), escape(&section.explanation))?;
            match (name, &self.work) {
                (SectionName::Chargeback, _) => {
                    let plots = [plot::cpu(&self.chargeback), plot::transfers(&self.chargeback)].concat();
                    writeln!(out, "<div class=pair>{plots}</div>")?;
                    write_table(&section, out)?;
                }
                (SectionName::Work, Some(work)) => {
                    writeln!(out, "{}<div class=pair>", plot::demand(&work.demand))?;
                    write_table(&section, out)?;
                    writeln!(out, "{}</div>", plot::budgets(work))?;
                }
                _ => write_table(&section, out)?,
            }
        }
        writeln!(out, "</html>")
    }
}

fn write_table(section: &Section, out: &mut dyn Write) -> io::Result<()> {
    let row = |tag: &str, texts: &mut dyn Iterator<Item = String>| {
        let cells = texts.enumerate().map(|(column, text)| {
            let class = if section.is_text(column) { "" } else { " class=number" };
            format!("<{tag}{class}>{}</{tag}>", escape(&text))
        });
        format!("<tr>{}</tr>", cells.collect::<String>())
    };
    let headings = row("th", &mut section.columns.iter().map(|&(_, heading)| heading.to_owned()));
    writeln!(out, "<div class=table><table>\n<thead>{headings}</thead><tbody>")?;
    for cells in section.rows.iter().take(ROWS_MAX) {
        writeln!(out, "{}", row("td", &mut cells.iter().map(Cell::for_people)))?;
    }
    write!(out, "</tbody>")?;
    if let Some(total) = &section.total {
        write!(out, "<tfoot>{}</tfoot>", row("td", &mut total.iter().map(Cell::for_people)))?;
    }
    writeln!(out, "</table></div>")?;
    if section.rows.len() > ROWS_MAX {
        writeln!(out, "<p>The first {ROWS_MAX} of {} rows; CSV and JSON have all.</p>", section.rows.len())?;
    }
    Ok(())
}
