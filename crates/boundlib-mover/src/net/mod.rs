//! Connections: bytes (`Wire`), encryption (`tls`), frames (`Link`), and the way through ssh.

mod halt;
mod link;
pub(crate) mod ssh;
mod throttle;
pub(crate) mod tls;
mod wire;

pub(crate) use halt::{Halt, TICK};
pub(crate) use link::{Link, PING_INTERVAL};
pub(crate) use throttle::Throttle;
pub(crate) use wire::{Pipe, Terms, Traffic, Wire, dial};
