//! One file for each command: its arguments, and a `run` that does it.

mod calibrate;
mod compact;
mod compare;
mod completions;
mod copy;
mod count;
mod create;
mod describe;
mod doctor;
mod export;
mod export_all;
mod format_flags;
mod get;
mod import;
mod index;
mod info;
mod ls;
mod map;
mod open;
mod peer;
mod rename;
mod report;
mod restripe;
mod rm;
mod salvage;
mod serve;
mod show;
mod tune;
mod verify;
mod versions;

use crate::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Import(Box<import::Import>),
    Export(Box<export::Export>),
    Ls(ls::Ls),
    Show(show::Show),
    Get(get::Get),
    Count(count::Count),
    Describe(describe::Describe),
    Compare(Box<compare::Compare>),
    Index(index::Index),
    Info(info::Info),
    Rm(rm::Rm),
    Rename(rename::Rename),
    Tag(versions::Tag),
    Restore(versions::Restore),
    Generations(versions::Generations),
    RollBack(versions::RollBack),
    Compact(compact::Compact),
    Verify(verify::Verify),
    Salvage(salvage::Salvage),
    Completions(completions::Completions),
    Copy(copy::Copy),
    Serve(serve::Serve),
    Peer(peer::Peer),
    Report(Box<report::Report>),
    Calibrate(calibrate::Calibrate),
    Create(create::Create),
    AddVolume(create::AddVolume),
    Doctor(doctor::Doctor),
    Tune(tune::Tune),
}

impl Command {
    pub(crate) fn run(self) -> Result {
        match self {
            Self::Import(command) => command.run(),
            Self::Export(command) => command.run(),
            Self::Ls(command) => command.run(),
            Self::Show(command) => command.run(),
            Self::Get(command) => command.run(),
            Self::Count(command) => command.run(),
            Self::Describe(command) => command.run(),
            Self::Compare(command) => command.run(),
            Self::Index(command) => command.run(),
            Self::Info(command) => command.run(),
            Self::Rm(command) => command.run(),
            Self::Rename(command) => command.run(),
            Self::Tag(command) => command.run(),
            Self::Restore(command) => command.run(),
            Self::Generations(command) => command.run(),
            Self::RollBack(command) => command.run(),
            Self::Compact(command) => command.run(),
            Self::Verify(command) => command.run(),
            Self::Salvage(command) => command.run(),
            Self::Completions(command) => command.run(),
            Self::Copy(command) => command.run(),
            Self::Serve(command) => command.run(),
            Self::Peer(command) => command.run(),
            Self::Report(command) => command.run(),
            Self::Calibrate(command) => command.run(),
            Self::Create(command) => command.run(),
            Self::AddVolume(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Tune(command) => command.run(),
        }
    }
}
