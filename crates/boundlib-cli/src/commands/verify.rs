use boundlib::Problem;

use super::open::LibraryArgs;
use crate::output::{self, Reporting, counted, size};
use crate::{Error, Result, progress};

/// JSON has them all.
const PROBLEMS_SHOWN: usize = 100;

/// Check every checksum and the block accounting, and list what is damaged
#[derive(clap::Args)]
#[command(after_help = "The exit status is 1 if anything is damaged.\n\n\
    Examples:\n  boundlib verify sales.blib\n  boundlib verify sales.blib --json")]
pub(crate) struct Verify {
    #[command(flatten)]
    library: LibraryArgs,
    #[command(flatten)]
    reporting: Reporting,
}

pub(super) fn lines_of(problems: &[Problem], prefix: &str) -> Vec<String> {
    let shown = problems.iter().take(PROBLEMS_SHOWN).map(|problem| format!("{prefix}{problem}"));
    let rest = problems.len().saturating_sub(PROBLEMS_SHOWN);
    shown.chain((rest > 0).then(|| format!("and {rest} more, which --json lists"))).collect()
}

impl Verify {
    pub(crate) fn run(self) -> Result {
        let library = self.library.read().or_else(|error| {
            if let Error::Product(boundlib_interchange::Error::Library(boundlib::Error::Corrupt(damage))) =
                &error
                && self.reporting.json
            {
                output::json(&serde_json::json!({ "ok": false, "problems": [Problem::from(&**damage)] }))?;
            }
            Err(error)
        })?;
        let spinner = progress::spinner("verifying");
        let report = library.verify()?;
        drop(spinner);
        let (path, mut summary) = (self.library.path.display(), lines_of(&report.problems, ""));
        if report.ok {
            let (members, checked) = (counted(report.members, "member"), size(report.checked_bytes));
            summary.push(format!("{path}: no damage in {members}, {checked}"));
        }
        self.reporting.print(&report, &summary, &library.stats())?;
        match report.problems.len() as u64 {
            0 => Ok(()),
            count => Err(Error::Failed(format!(
                "{path} has {}. Restore a backup, or run `boundlib salvage` to copy out what is intact.",
                counted(count, "problem")
            ))),
        }
    }
}
