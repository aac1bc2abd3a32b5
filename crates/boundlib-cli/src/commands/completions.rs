use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Cli, Result};

/// Print a script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(boundlib completions bash)
  boundlib completions zsh > ~/.zfunc/_boundlib
  boundlib completions fish > ~/.config/fish/completions/boundlib.fish")]
pub(crate) struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub(crate) fn run(self) -> Result {
        // The generator panics if its writer fails, as a closed pipe does.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "boundlib", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}
