//! From a new connection to a transfer: who it is, and whether it may.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use boundlib_usage::UsageLog;
use boundlib_usage::terminal::printable;

use super::session::{Permission, Session};
use super::{Event, Server, Ticket};

use crate::files::{Directory, Scope};
use crate::net::tls::Tls;
use crate::net::{Halt, Link, TICK, Terms, Wire};
use crate::protocol::{Accept, Direction, Message, Open, SIDE_GREETING, TOKEN_BYTES, random_token};
use crate::transfer::lock;
use crate::{Config, Error, ErrorKind, Result, Route};

/// The whole time that a connection has to say who it is and what it wants.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);

type Log<'a> = &'a (dyn Fn(Event<'_>) + Sync);

fn unknown_ticket() -> Error {
    Error::new(ErrorKind::Link, "no transfer is waiting for this connection")
}

impl Server {
    pub(super) fn admit(&self, stream: TcpStream, from: SocketAddr, permit: Arc<()>, log: Log<'_>) {
        if let Err(error) = self.greet(stream, permit, log)
            && error.kind() != ErrorKind::Cancelled
        {
            log(Event::Refused { from, error: &error });
        }
    }

    fn greet(&self, stream: TcpStream, permit: Arc<()>, log: Log<'_>) -> Result<()> {
        let terms = Terms::new(self.halt.child(), Duration::from_secs(self.config.idle_seconds));
        let deadline = Some(Instant::now() + GREETING_TIMEOUT);
        let mut wire = Wire::socket(stream, Terms { deadline, ..terms.clone() })?;
        wire.permit = Some(permit);
        if wire.peek()? == SIDE_GREETING[0] {
            return self.admit_side(wire);
        }
        // A file that no longer parses admits nobody: it may be halfway to removing a peer.
        let config = self.file.load()?;
        let (tls, key) = Tls::accept(&wire, &self.identity, config.admitted_keys())?;
        let mut link = Link::new(wire, Some(tls));
        let (name, peer) =
            config.peers.iter().find(|(_, peer)| peer.key == key).ok_or_else(unknown_ticket)?;
        let answer = match (link.receive(), peer.invited_until) {
            (Ok(Message::Open(open)), None) => {
                self.serve(link, terms, &config, name, &open, log);
                return Ok(());
            }
            (Ok(Message::Join { ticket }), None) => {
                return match lock(&self.tickets).remove(&ticket) {
                    Some(Ticket::Stream { peer, arrival }) if peer == *name => {
                        arrival.send(link).map_err(|_| unknown_ticket())
                    }
                    _ => Err(unknown_ticket()),
                };
            }
            (Ok(Message::Enroll { key: own_key }), Some(_)) => {
                self.file.enroll(name, key, own_key).map_err(|error| {
                    error.concealed("the server could not record this host's key; its log says why")
                })
            }
            (Ok(other), _) => Err(other.unexpected()),
            (Err(error), _) => Err(error),
        };
        answer.inspect_err(|error| link.fail(error))?;
        log(Event::Joined { peer: name });
        link.send(&Message::Finish)
    }

    fn admit_side(&self, wire: Wire) -> Result<()> {
        let mut greeting = [0; SIDE_GREETING.len() + TOKEN_BYTES];
        wire.read_exact(&mut greeting)?;
        let ticket =
            greeting.strip_prefix(&SIDE_GREETING).and_then(|ticket| std::str::from_utf8(ticket).ok());
        match ticket.and_then(|ticket| lock(&self.tickets).remove(ticket)) {
            Some(Ticket::Side { arrival }) => arrival.send(wire).map_err(|_| unknown_ticket()),
            _ => Err(unknown_ticket()),
        }
    }

    fn serve(&self, link: Link, terms: Terms, config: &Config, peer: &str, open: &Open, log: Log<'_>) {
        let _running = self.counters.running();
        let key = (peer.to_owned(), open.id.clone());
        let halt = terms.halt.clone();
        let session = Session::new(link, terms, peer, open);
        let enlisted = self.enlist(&key, &halt);
        let permission = enlisted.clone().and_then(|()| permission(config, peer, open));
        let route = if open.unencrypted { Route::Plain } else { Route::Tls };
        let ended =
            session.run(permission, route, |links, accept| self.gather(links, accept, peer, open, &halt));
        if enlisted.is_ok() {
            lock(&self.transfers).remove(&key);
        }
        self.counters.add(&ended.record);
        if let Some(usage) = config.usage_log.as_ref().map(UsageLog::new).or_else(UsageLog::from_env) {
            usage.append(&ended.record);
        }
        log(Event::Transfer {
            peer,
            is_push: open.direction == Direction::Push,
            path: &printable(&ended.record.name),
            report: &ended.report,
            error: ended.error.as_ref(),
        });
    }

    /// Counts a transfer in. An earlier attempt at it may not know that its link is dead, so it is ended.
    fn enlist(&self, key: &(String, String), halt: &Halt) -> Result<()> {
        let started = Instant::now();
        loop {
            let mut transfers = lock(&self.transfers);
            match transfers.get(key) {
                Some(earlier) if started.elapsed() < GREETING_TIMEOUT / 2 => earlier.raise(),
                None if transfers.len() < self.config.max_transfers => {
                    transfers.insert(key.clone(), halt.clone());
                    return Ok(());
                }
                _ => {
                    return Err(Error::new(
                        ErrorKind::Busy,
                        "the server is at its limit of transfers; try later",
                    ));
                }
            }
            drop(transfers);
            halt.sleep(TICK / 5)?;
        }
    }

    /// Accepts a transfer with tickets for its other connections, and waits for them.
    fn gather(
        &self,
        links: &mut Vec<Link>,
        mut accept: Accept,
        peer: &str,
        open: &Open,
        halt: &Halt,
    ) -> Result<()> {
        let (mut streams, mut sides) = (Vec::new(), Vec::new());
        let mut gather = || {
            for stream in 0..open.streams {
                if stream > 0 {
                    let (arrival, arrived) = mpsc::sync_channel(1);
                    accept.streams.push(self.issue(Ticket::Stream { peer: peer.to_owned(), arrival })?);
                    streams.push(arrived);
                }
                if open.unencrypted {
                    let (arrival, arrived) = mpsc::sync_channel(1);
                    accept.sides.push(self.issue(Ticket::Side { arrival })?);
                    sides.push(arrived);
                }
            }
            links[0].send(&Message::Accept(accept.clone()))?;
            let deadline = Instant::now() + GREETING_TIMEOUT;
            for arrived in &streams {
                links.push(await_arrival(arrived, deadline, halt)?);
            }
            for (link, arrived) in links.iter_mut().zip(&sides) {
                link.side = Some(await_arrival(arrived, deadline, halt)?);
            }
            Ok(())
        };
        let gathered = gather();
        let mut tickets = lock(&self.tickets);
        accept.streams.iter().chain(&accept.sides).for_each(|ticket| drop(tickets.remove(ticket)));
        gathered
    }

    fn issue(&self, ticket: Ticket) -> Result<String> {
        let token = random_token()?;
        lock(&self.tickets).insert(token.clone(), ticket);
        Ok(token)
    }
}

fn await_arrival<T>(arrived: &Receiver<T>, deadline: Instant, halt: &Halt) -> Result<T> {
    loop {
        match arrived.recv_timeout(TICK) {
            Ok(connection) => return Ok(connection),
            Err(RecvTimeoutError::Timeout) if Instant::now() < deadline => halt.check()?,
            Err(_) => {
                return Err(Error::new(ErrorKind::Busy, "some of the transfer's connections never arrived"));
            }
        }
    }
}

fn permission(config: &Config, peer: &str, open: &Open) -> Result<Permission> {
    if Scope::is_null(open.path.as_os_str()) {
        return Ok(Permission { scope: Scope::Nothing, shared: None });
    }
    let name = String::from_utf8_lossy(open.path.0.split(|&byte| byte == b'/').next().unwrap_or_default());
    let is_push = open.direction == Direction::Push;
    let verb = if is_push { "write" } else { "read" };
    // A peer learns nothing of the shares that it has no right to.
    let share = config
        .shares
        .get(&*name)
        .filter(|share| {
            (if is_push { &share.write } else { &share.read }).iter().any(|allowed| allowed == peer)
        })
        .ok_or_else(|| {
            Error::denied(format_args!("the server has no share {name:?} that {peer} may {verb}"))
        })?;
    let refuse = |key| {
        Error::denied(format_args!("the share {name} doesn't allow that; it needs {key} on the server"))
    };
    if open.unencrypted && !share.unencrypted {
        return Err(refuse("`unencrypted = true`"));
    }
    let shared =
        open.shared.as_ref().map(|_| share.shared_storage.clone().ok_or_else(|| refuse("`shared_storage`")));
    let root = Directory::open(&share.path).map_err(|error| {
        error.concealed(format_args!("the server can't open the directory of the share {name}"))
    })?;
    Ok(Permission { scope: Scope::Share(root), shared: shared.transpose()? })
}
