//! The mover through its public API, with real servers on loopback.

mod files;
mod guards;
mod libraries;
mod pairing;
mod proxy;
mod resume;
mod support;
