//! Who this host is, whom it knows, and what it shares with them.

mod config;
mod identity;
mod pairing;

pub(crate) use config::with_port;
pub use config::{Config, ConfigFile, Peer, Share};
pub(crate) use identity::Identity;
pub use identity::PublicKey;
pub use pairing::Grant;
