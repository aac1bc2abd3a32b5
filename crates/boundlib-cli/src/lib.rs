//! The `boundlib` command, as a library so that the Python wheel carries the same one.

#![warn(missing_docs)]

mod commands;
mod destination;
mod error;
mod interrupt;
mod output;
mod progress;
mod selection;

use std::ffi::OsString;
use std::io::Write;

use clap::Parser;

pub(crate) use error::{Error, Result};

/// Many tables in one crash-safe file.
#[derive(Parser)]
#[command(name = "boundlib", bin_name = "boundlib", version, max_term_width = 110, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

const EXAMPLES: &str = "Examples:
  boundlib import sales.blib orders.csv claims.sas7bdat
  boundlib ls sales.blib
  boundlib show sales.blib orders --rows 0:5
  boundlib export sales.blib orders orders.parquet

Exit status: 0 done, 1 failed, 2 wrong usage.";

/// Runs a command line, whose first argument is the program's name, and returns its exit status.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString>>) -> u8 {
    let cli = match Cli::try_parse_from(args.into_iter().map(Into::<OsString>::into)) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { 2 } else { 0 };
        }
    };
    boundlib_interchange::record_usage();
    let usage = boundlib_interchange::HeldUsage::start();
    let outcome = cli.command.run().and_then(|()| Ok(std::io::stdout().flush()?));
    match outcome {
        Ok(()) => 0,
        // The reader has what it wanted, as in `boundlib show ... | head`.
        Err(error) if error.is_closed_pipe() => 0,
        Err(Error::Differ) => 1,
        Err(error) => {
            // Others read the usage log, and the message may quote the data.
            usage.fail("the command failed");
            output::message("error", &error.to_string());
            if matches!(error, Error::Product(boundlib_interchange::Error::Usage(_))) { 2 } else { 1 }
        }
    }
}
