use boundlib::{CompactOptions, Compression};

use super::open::LibraryArgs;
use crate::output::{self, Reporting, counted, size};
use crate::{Result, progress};

/// Put tables back in scan order and shrink the file, in place
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  boundlib compact sales.blib\n  boundlib compact sales.blib --erase\n  boundlib compact old.blib --compression packed"
)]
pub(crate) struct Compact {
    #[command(flatten)]
    library: LibraryArgs,
    /// Also overwrite the free space, so that no trace of deleted values stays in the file
    #[arg(long)]
    erase: bool,
    /// Convert the tables to packed, none, lz4 or zstd
    #[arg(long, value_name = "KIND")]
    compression: Option<Compression>,
    #[command(flatten)]
    reporting: Reporting,
}

impl Compact {
    pub(crate) fn run(self) -> Result {
        let library = self.library.write()?;
        let spinner = progress::spinner("compacting");
        let mut options = CompactOptions::default();
        (options.erase, options.compression) = (self.erase, self.compression);
        let done = boundlib_interchange::polars::compact(&library, &options)?;
        library.close()?;
        drop(spinner);
        if done.held_blocks > 0 {
            let held = counted(done.held_blocks, "block");
            output::message(
                "note",
                &format!("open readers still hold {held}; compact again when they have closed"),
            );
        }
        let summary = format!(
            "{}: {} before, {} now",
            self.library.path.display(),
            size(done.size_before_bytes),
            size(done.size_after_bytes)
        );
        self.reporting.print(&done, &[summary], &library.stats())
    }
}
