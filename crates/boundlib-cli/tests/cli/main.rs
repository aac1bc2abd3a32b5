//! The command, run as a process.

mod damage;
mod export;
mod filters;
mod import;
mod members;
mod mover;
mod shell;
mod show;
mod usage;
mod volumes;
