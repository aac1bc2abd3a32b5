use super::open::LibraryArgs;
use crate::{Error, Result};

/// Give a member another name
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boundlib rename sales.blib orders_new orders --replace")]
pub(crate) struct Rename {
    #[command(flatten)]
    library: LibraryArgs,
    /// The member's name
    old: String,
    /// Its new name
    new: String,
    /// Replace a member that has the new name
    #[arg(long)]
    replace: bool,
}

impl Rename {
    pub(crate) fn run(self) -> Result {
        let library = self.library.write()?;
        library.rename(&self.old, &self.new, self.replace).map_err(|error| match error {
            boundlib::Error::Exists(_) => {
                Error::Failed(format!("the member {:?} exists. Give --replace to overwrite it.", self.new))
            }
            other => other.into(),
        })?;
        Ok(library.close()?)
    }
}
