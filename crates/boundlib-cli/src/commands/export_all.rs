//! `export --all`.

use std::path::Path;

use boundlib::Library;
use boundlib_formats::{ExportOptions, Watch};

use crate::interrupt::{self, Deferred};
use crate::output::{self, Reporting, counted};
use crate::{Result, progress};

pub(super) fn run(
    library: &Library,
    path: &Path,
    mut options: ExportOptions,
    reporting: &Reporting,
) -> Result {
    options.watch = Some(Watch::new(|_| Ok(interrupt::check()?)));
    let exported = {
        let _while_writing = (progress::spinner(&path.display().to_string()), Deferred::new());
        boundlib_interchange::export_all(library, path, &options)?
    };
    output::notes(&exported.notes);
    let summary = exported.members.iter().map(|member| {
        let contents = member.rows.map_or_else(|| "its bytes".to_owned(), |rows| counted(rows, "row"));
        format!("{}: wrote {contents} to {}", member.name, member.file.display())
    });
    reporting.print(&exported, &summary.collect::<Vec<_>>(), &library.stats())
}
