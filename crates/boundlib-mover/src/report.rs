//! What a copy says of itself.

use std::fmt;

use serde::Serialize;

/// The way the data went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Route {
    /// From one path of this host to another.
    #[default]
    Local,
    /// To or from a paired peer, encrypted.
    Tls,
    /// Through the user's ssh.
    Ssh,
    /// Data unencrypted, control on TLS.
    Plain,
    /// Through a directory that both ends see.
    Shared,
}

impl fmt::Display for Route {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Route::Local => "local",
            Route::Tls => "tls",
            Route::Ssh => "ssh",
            Route::Plain => "plain",
            Route::Shared => "shared",
        })
    }
}

/// One end's account of a copy, over all its attempts.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The way that the data took.
    pub route: Route,
    /// Files, links and libraries that were copied or brought up to date.
    pub copied: u64,
    /// Those that the destination held already.
    pub unchanged: u64,
    /// The size of what was copied; for a library, of what its copy lacked.
    pub size_bytes: u64,
    /// Data that an interrupted attempt had left at the destination, and that was not sent again.
    pub resumed_bytes: u64,
    /// Bytes sent and received on the connections, with all overhead.
    pub network_bytes: u64,
    /// Bytes that this end read from files.
    pub read_bytes: u64,
    /// Bytes that this end wrote to files.
    pub written_bytes: u64,
    /// The attempts after the first.
    pub retries: u32,
    /// The time from start to end.
    pub seconds: f64,
    /// CPU time at this end.
    pub cpu_seconds: f64,
    /// What was left out or done another way than asked.
    pub warnings: Vec<String>,
}

/// How far a copy has come.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// How much has got across, or was there already, in this attempt.
    pub done_bytes: u64,
    /// Grows as a directory is walked.
    pub total_bytes: u64,
    /// The attempts after the first, so far.
    pub retries: u32,
    /// What led to the latest retry.
    pub interruption: Option<crate::Error>,
}
