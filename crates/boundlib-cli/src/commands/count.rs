use boundlib::arrow_array::RecordBatchIterator;
use boundlib_interchange::frequencies;

use super::open::LibraryArgs;
use super::show::Printing;
use crate::selection::{Where, column_names};
use crate::{Result, output};

/// Count rows, or how often each value occurs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boundlib count sales.blib orders --where \"total < 0\"
  boundlib count sales.blib orders --by state,status")]
pub(crate) struct Count {
    #[command(flatten)]
    library: LibraryArgs,
    /// The table
    member: String,
    #[command(flatten)]
    condition: Where,
    /// Count each combination of these columns' values
    #[arg(long, value_name = "A,B")]
    by: Vec<String>,
    #[command(flatten)]
    printing: Printing,
}

impl Count {
    pub(crate) fn run(self) -> Result {
        let table = self.library.read()?.table(&self.member)?.snapshot()?;
        let (matches, by) = (self.condition.on(&table)?, column_names(table.schema(), &self.by));
        if by.is_empty() {
            // A bare number is a table, CSV and JSON alike.
            return output::line(matches.count()?.to_string());
        }
        let by: Vec<&str> = by.iter().map(String::as_str).collect();
        let counts = frequencies(matches.scan(Some(&by), ..)?)?;
        let schema = counts.schema();
        self.printing.print(RecordBatchIterator::new([Ok(counts)], schema))
    }
}
