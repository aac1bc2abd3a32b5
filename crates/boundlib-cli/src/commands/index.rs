use boundlib::{IndexInfo, IndexKind, Table};

use super::open::LibraryArgs;
use crate::interrupt::Deferred;
use crate::selection::column_names;
use crate::{Result, output, progress};

/// List a table's indexes, or build or drop one
///
/// Every later change keeps an index right, and lookups and filters use it unasked.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boundlib index sales.blib orders id --unique
  boundlib index sales.blib orders state,day
  boundlib index sales.blib orders state,day --drop")]
pub(crate) struct Index {
    #[command(flatten)]
    library: LibraryArgs,
    /// The table
    member: String,
    /// The columns, in the order to sort by [default: only list the indexes]
    #[arg(value_name = "COLUMNS")]
    columns: Vec<String>,
    /// Refuse rows that repeat a value. The first unique index is the table's key, which refuses nulls too
    #[arg(long, requires = "columns")]
    unique: bool,
    /// Remove the index
    #[arg(long, requires = "columns", conflicts_with = "unique")]
    drop: bool,
    /// List the indexes as JSON
    #[arg(long)]
    json: bool,
}

impl Index {
    pub(crate) fn run(self) -> Result {
        let library = if self.columns.is_empty() { self.library.read()? } else { self.library.write()? };
        let table = library.table(&self.member)?;
        if !self.columns.is_empty() {
            self.change(&table)?;
        }
        let indexes = table.snapshot()?.indexes()?;
        library.close()?;
        if self.json {
            return output::json(&indexes);
        }
        if indexes.is_empty() {
            output::message("note", &format!("{:?} has no index", self.member));
        }
        indexes.iter().map(describe).try_for_each(output::line)
    }

    fn change(&self, table: &Table) -> Result {
        let names = column_names(&*table.schema()?, &self.columns);
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        if self.drop {
            return Ok(table.drop_index(&names)?);
        }
        let (bar, signals) = (progress::rows(&self.member, table.len()?), Deferred::new());
        let kind = if self.unique { IndexKind::Unique } else { IndexKind::Plain };
        Ok(table.create_index_with(&names, kind, &mut |done, _| {
            bar.set_position(done);
            Ok(signals.check()?)
        })?)
    }
}

fn describe(index: &IndexInfo) -> String {
    let kind = match index.kind {
        IndexKind::Key => "key",
        IndexKind::Unique => "unique index",
        _ => "index",
    };
    format!("{kind} on {}: {}", index.columns.join(", "), output::size(index.size_bytes))
}
