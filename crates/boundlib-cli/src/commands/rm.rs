use super::open::LibraryArgs;
use crate::Result;

/// Remove members: all of those named, or none
///
/// Their space is reused by later writes. `boundlib compact` returns it to the file system.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boundlib rm sales.blib draft old_orders")]
pub(crate) struct Rm {
    #[command(flatten)]
    library: LibraryArgs,
    /// The tables or blobs
    #[arg(value_name = "MEMBER", required = true)]
    members: Vec<String>,
}

impl Rm {
    pub(crate) fn run(self) -> Result {
        let library = self.library.write()?;
        let members: std::collections::BTreeSet<_> = self.members.iter().collect();
        library.transaction(|| members.iter().try_for_each(|member| library.remove(member)))?;
        Ok(library.close()?)
    }
}
