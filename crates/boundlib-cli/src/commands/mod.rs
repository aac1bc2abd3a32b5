//! One file for each command: its arguments, and a `run` that does it.

mod completions;

use crate::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Completions(completions::Completions),
}

impl Command {
    pub(crate) fn run(self) -> Result {
        match self {
            Self::Completions(command) => command.run(),
        }
    }
}
