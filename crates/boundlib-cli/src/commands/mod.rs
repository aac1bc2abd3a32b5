//! One file for each command: its arguments, and a `run` that does it.

mod completions;
mod copy;
mod peer;
mod serve;

use crate::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Completions(completions::Completions),
    Copy(copy::Copy),
    Serve(serve::Serve),
    Peer(peer::Peer),
}

impl Command {
    pub(crate) fn run(self) -> Result {
        match self {
            Self::Completions(command) => command.run(),
            Self::Copy(command) => command.run(),
            Self::Serve(command) => command.run(),
            Self::Peer(command) => command.run(),
        }
    }
}
