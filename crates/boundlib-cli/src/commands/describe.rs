use boundlib_interchange::describe;

use super::open::LibraryArgs;
use crate::output::{self, count, shorten};
use crate::selection::Selection;
use crate::{Result, progress};

const CELL_WIDTH_MAX: usize = 32;

/// Means are shown with this many digits. JSON has them all.
const MEAN_DIGITS: usize = 10;

/// Print each column's count, nulls, minimum, maximum and mean
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boundlib describe sales.blib orders
  boundlib describe sales.blib orders --columns total --where \"state = 'NY'\" --json")]
pub(crate) struct Describe {
    #[command(flatten)]
    library: LibraryArgs,
    /// The table
    member: String,
    #[command(flatten)]
    selection: Selection,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Describe {
    pub(crate) fn run(self) -> Result {
        let table = self.library.read()?.table(&self.member)?.snapshot()?;
        let (rows, spinner) =
            (self.selection.read(&table, &self.member, u64::MAX)?.0, progress::spinner(&self.member));
        let columns = describe(rows)?;
        drop(spinner);
        if self.json {
            return output::json(&columns);
        }
        let cell = |text: &Option<String>| shorten(text.as_deref().unwrap_or_default(), CELL_WIDTH_MAX);
        let rounded = |mean: f64| format!("{mean:.0$e}", MEAN_DIGITS - 1).parse().unwrap_or(mean);
        let mut lines =
            vec![["column", "count", "nulls", "minimum", "maximum", "mean"].map(String::from).to_vec()];
        lines.extend(columns.iter().map(|column| {
            let (name, mean) = (
                shorten(&column.column, CELL_WIDTH_MAX),
                column.mean.map(|mean| format!("{:?}", rounded(mean))),
            );
            vec![
                name,
                count(column.count),
                count(column.nulls),
                cell(&column.minimum),
                cell(&column.maximum),
                cell(&mean),
            ]
        }));
        output::table(&lines, &[false, true, true, true, true, true])?;
        for column in columns.iter().filter(|column| column.nans > 0) {
            let (name, nans) = (&column.column, output::counted(column.nans, "NaN"));
            output::message(
                "note",
                &format!("{name:?} has {nans}, which its minimum, maximum and mean leave out"),
            );
        }
        Ok(())
    }
}
