//! The listening server: a thread for each connection, and limits on how many there are.

mod admit;
mod session;

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use boundlib_usage::Counters;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub(crate) use session::serve_own_user;
pub use session::serve_stdio;

use crate::error::Context;
use crate::net::{Halt, Link, TICK, Wire};
use crate::peers::{Identity, with_port};
use crate::{Config, ConfigFile, Error, Report, Result};

const METRICS_TIMEOUT: Duration = Duration::from_secs(2);

/// What a server has to tell its log. Names in it are safe to print.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A connection that never became a transfer.
    Refused {
        from: SocketAddr,
        error: &'a Error,
    },
    Joined {
        peer: &'a str,
    },
    /// A transfer has ended, with `error` if it failed.
    Transfer {
        peer: &'a str,
        is_push: bool,
        path: &'a str,
        report: &'a Report,
        error: Option<&'a Error>,
    },
}

/// Stops a server from another thread or a signal handler.
#[derive(Clone, Debug)]
pub struct Stopper(Halt);

impl Stopper {
    pub fn stop(&self) {
        self.0.raise();
    }

    /// Setting this flag is the same as calling `stop`.
    pub fn flag(&self) -> Arc<AtomicBool> {
        self.0.flag.clone()
    }
}

pub struct Server {
    file: ConfigFile,
    /// As at the start. Peers and shares are read again for each connection.
    config: Config,
    identity: Identity,
    listener: TcpListener,
    metrics: Option<TcpListener>,
    counters: Counters,
    halt: Halt,
    /// Each open connection holds a clone.
    connections: Arc<()>,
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
            listener: listen(&with_port(address.unwrap_or(&config.listen)))?,
            metrics: metrics.or(config.metrics.as_deref()).map(listen).transpose()?,
            file,
            config,
            identity,
            counters: Counters::default(),
            halt: Halt::default(),
            connections: Arc::default(),
            transfers: Mutex::default(),
            tickets: Mutex::default(),
        })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        self.listener.local_addr().context("asking for the server's address")
    }

    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics.as_ref()?.local_addr().ok()
    }

    pub fn stopper(&self) -> Stopper {
        Stopper(self.halt.clone())
    }

    /// Serves until stopped, and returns when every transfer has let go. Those cut short can resume.
    pub fn run(self, log: impl Fn(Event<'_>) + Sync) {
        let (server, log) = (&self, &log);
        std::thread::scope(|scope| {
            if let Some(metrics) = &server.metrics {
                scope.spawn(|| server.accept(metrics, |stream, _| server.answer_metrics(stream)));
            }
            server.accept(&server.listener, |stream, from| {
                let admitted = server.permit().and_then(|permit| {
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

    fn permit(&self) -> Result<Arc<()>> {
        if Arc::strong_count(&self.connections) > self.config.max_connections {
            return Err(Error::new(crate::ErrorKind::Busy, "the server has max_connections open"));
        }
        Ok(self.connections.clone())
    }

    fn answer_metrics(&self, mut stream: TcpStream) {
        let _ = stream
            .set_read_timeout(Some(METRICS_TIMEOUT))
            .and_then(|()| stream.set_write_timeout(Some(METRICS_TIMEOUT)))
            .and_then(|()| self.counters.answer(&mut stream));
    }
}
