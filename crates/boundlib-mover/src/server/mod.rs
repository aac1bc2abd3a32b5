//! The listening server: a thread for each connection, and limits on how many there are.

mod admit;
mod connections;
mod metrics;
mod session;

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use boundlib_usage::Counters;
use boundlib_usage::terminal::printable;
use connections::Connections;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub(crate) use session::serve_own_user;
pub use session::serve_stdio;

use crate::error::Context;
use crate::files::Sweep;
use crate::net::{Halt, Link, TICK, Wire};
use crate::peers::{Identity, with_port};
use crate::{Config, ConfigFile, Error, Report, Result};

/// Shares are searched for stale parts this many times in a part's life.
const SWEEPS_PER_LIFE: u32 = 7;

/// What a server has to tell its log. Names in it are safe to print.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A connection that never became a transfer.
    #[non_exhaustive]
    Refused {
        /// Where it came from.
        from: SocketAddr,
        /// Why.
        error: &'a Error,
    },
    #[non_exhaustive]
    /// A host has accepted an invitation.
    Joined {
        /// Its name.
        peer: &'a str,
    },
    /// What an abandoned copy left was removed, or with `error` could not be removed or searched for.
    #[non_exhaustive]
    Swept {
        /// The part.
        path: &'a str,
        /// Why it could not be removed, if so.
        error: Option<&'a Error>,
    },
    /// A transfer has ended, with `error` if it failed.
    #[non_exhaustive]
    Transfer {
        /// The client's name.
        peer: &'a str,
        /// Whether the client was the sender.
        is_push: bool,
        /// What it asked for.
        path: &'a str,
        /// What was moved.
        report: &'a Report,
        /// Why it failed, if it did.
        error: Option<&'a Error>,
    },
}

/// Stops a server from another thread or a signal handler.
#[derive(Clone, Debug)]
pub struct Stopper(Halt);

impl Stopper {
    /// Has the server end its transfers and return.
    pub fn stop(&self) {
        self.0.raise();
    }

    /// Setting this flag is the same as calling `stop`.
    pub fn flag(&self) -> Arc<AtomicBool> {
        self.0.flag.clone()
    }
}

/// Serves the configured shares to paired peers, over TLS.
pub struct Server {
    file: ConfigFile,
    /// As at the start. Peers and shares are read again for each connection.
    config: Config,
    identity: Identity,
    listener: TcpListener,
    metrics: Option<TcpListener>,
    counters: Counters,
    halt: Halt,
    connections: Connections,
    /// The running transfers, by peer and id.
    transfers: Mutex<HashMap<(String, String), Halt>>,
    /// The connections that transfers are waiting for.
    tickets: Mutex<HashMap<String, Ticket>>,
}

enum Ticket {
    Stream { peer: String, arrival: SyncSender<Link> },
    Side { arrival: SyncSender<Wire> },
}

fn listen(address: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).context(format_args!("listening on {address}"))?;
    // Many clients' streams connect at once.
    rustix::net::listen(&listener, 1024).context(format_args!("listening on {address}"))?;
    listener.set_nonblocking(true).context(format_args!("listening on {address}"))?;
    Ok(listener)
}

impl Server {
    /// `address` and `metrics` override the file's `listen` and `metrics`.
    pub fn bind(file: ConfigFile, address: Option<&str>, metrics: Option<&str>) -> Result<Server> {
        let (config, identity) = (file.load()?, file.identity()?);
        // Each transfer holds a batch of files open.
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        Ok(Server {
            connections: Connections::new(&config),
            listener: listen(&with_port(address.unwrap_or(&config.listen)))?,
            metrics: metrics.or(config.metrics.as_deref()).map(listen).transpose()?,
            file,
            config,
            identity,
            counters: Counters::default(),
            halt: Halt::default(),

            transfers: Mutex::default(),
            tickets: Mutex::default(),
        })
    }

    /// Where it listens, with the port that the system chose if that was left to it.
    pub fn address(&self) -> Result<SocketAddr> {
        self.listener.local_addr().context("asking for the server's address")
    }

    /// Where it serves metrics, if it does.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics.as_ref()?.local_addr().ok()
    }

    /// A way to stop it from another thread.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.halt.clone())
    }

    /// Serves until stopped, and returns when every transfer has let go. Those cut short can resume.
    pub fn run(self, log: impl Fn(Event<'_>) + Sync) {
        let (server, log) = (&self, &log);
        std::thread::scope(|scope| {
            if let Some(metrics) = &server.metrics {
                scope.spawn(|| server.accept(metrics, |stream, _| metrics::answer(stream, &server.counters)));
            }
            if server.config.keep_parts_seconds > 0 {
                scope.spawn(|| server.sweep(log));
            }
            server.accept(&server.listener, |stream, from| {
                let admitted = server.connections.permit(from.ip()).and_then(|permit| {
                    let serve = move || server.admit(stream, from, permit, log);
                    std::thread::Builder::new().spawn_scoped(scope, serve).context("starting a thread")
                });
                if let Err(error) = admitted {
                    log(Event::Refused { from, error: &error });
                }
            });
        });
    }

    fn accept(&self, listener: &TcpListener, mut take: impl FnMut(TcpStream, SocketAddr)) {
        let tick = Timespec { tv_sec: 0, tv_nsec: TICK.subsec_nanos().into() };
        while !self.halt.is_raised() {
            match listener.accept() {
                Ok((stream, from)) => take(stream, from),
                Err(cause) if cause.kind() == std::io::ErrorKind::WouldBlock => {
                    let _ = poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&tick));
                }
                // Out of descriptors or memory, for now.
                Err(_) => std::thread::sleep(TICK),
            }
        }
    }

    /// Removes stale parts from wherever peers can write, now and then until stopped.
    fn sweep(&self, log: &impl Fn(Event<'_>)) {
        let tell = |path: &Path, outcome: Result<()>| {
            if !self.halt.is_raised() {
                log(Event::Swept {
                    path: &printable(&path.to_string_lossy()),
                    error: outcome.err().as_ref(),
                });
            }
        };
        let age = Duration::from_secs(self.config.keep_parts_seconds);
        let sweep = Sweep { age, halt: &self.halt, tell: &tell };
        loop {
            let shares = self.file.load().map(|config| config.shares).unwrap_or_default();
            for share in shares.values().filter(|share| !share.write.is_empty()) {
                let scratch = share.shared_storage.iter().map(|path| (path, false));
                for (root, is_deep) in scratch.chain([(&share.path, true)]) {
                    sweep.run(root, is_deep).unwrap_or_else(|error| tell(root, Err(error)));
                }
            }
            if self.halt.sleep(age / SWEEPS_PER_LIFE).is_err() {
                return;
            }
        }
    }
}
