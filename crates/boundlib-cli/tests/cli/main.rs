//! The command, run as a process.

mod mover;
