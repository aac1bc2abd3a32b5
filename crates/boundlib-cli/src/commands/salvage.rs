use std::path::PathBuf;

use boundlib::Library;

use super::open::LibraryArgs;
use super::verify::lines_of;
use crate::output::{self, counted};
use crate::{Error, Result, progress};

/// Copy all that is intact to a new library, and list what was lost
#[derive(clap::Args)]
#[command(after_help = "LIB is only read, and need not open. The exit status is 0 if NEW was made, even if \
    something was lost.\n\nExamples:\n  boundlib salvage sales.blib rescued.blib")]
pub(crate) struct Salvage {
    #[command(flatten)]
    library: LibraryArgs,
    /// The library to create
    #[arg(value_name = "NEW")]
    new: PathBuf,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Salvage {
    pub(crate) fn run(self) -> Result {
        if self.new.symlink_metadata().is_ok() {
            return Err(Error::Failed(format!("{} already exists. Choose a new name.", self.new.display())));
        }
        let spinner = progress::spinner("salvaging");
        let report = Library::salvage_with(&self.library.path, &self.new, &self.library.options())?;
        drop(spinner);
        if self.json {
            return output::json(&report);
        }
        lines_of(&report.lost, "lost: ").iter().try_for_each(output::line)?;
        for remnant in &report.remnants {
            output::line(format!("kept: part of {:?}, as {:?}", remnant.member, remnant.name))?;
        }
        let intact = counted(report.intact.len() as u64, "intact member");
        let verdict = if report.lost.is_empty() { "; nothing was lost" } else { "" };
        output::line(format!("{}: {intact}, as of commit {}{verdict}", self.new.display(), report.commit))
    }
}
