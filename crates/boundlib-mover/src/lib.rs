//! Moves Boundlib libraries, their members, plain files and directories between hosts.
//!
//! ```no_run
//! use boundlib_mover::{CopyOptions, Location, copy};
//!
//! let source = Location::parse("sales.blib")?;
//! let destination = Location::parse("boundlib://warehouse/inbox/")?;
//! let report = copy(&[source], &destination, &CopyOptions::default())?;
//! println!("{} bytes crossed the network", report.network_bytes);
//! # Ok::<(), boundlib_mover::Error>(())
//! ```
//!
//! From the top down: `client` and `server` set up a session, `transfer` runs the same sender and
//! receiver at whichever end, `protocol` says what they exchange, `net` carries it, and `files` keeps
//! every path inside the directory it was given.

#![warn(missing_docs)]

mod client;
mod error;
mod files;
mod location;
mod net;
mod options;
mod peers;
mod protocol;
mod report;
mod server;
mod transfer;

pub use boundlib_io::Access;
pub use client::{copy, copy_with_progress};
pub use error::{Error, ErrorKind, Result};
pub use location::Location;
pub use options::{Compression, CopyOptions};
pub use peers::{Config, ConfigFile, Grant, Peer, PublicKey, Share};
#[doc(hidden)]
pub use protocol::parse_untrusted;
pub use report::{Progress, Report, Route};
pub use server::{Event, Server, Stopper, serve_stdio};
