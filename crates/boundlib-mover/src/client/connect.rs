//! Reaching the other end: a peer over TLS, a host over ssh, or a thread of this process.

use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::error::Context;
use crate::net::ssh::Tunnel;
use crate::net::tls::Tls;
use crate::net::{Link, Terms, Wire, dial};
use crate::peers::{Identity, with_port};
use crate::protocol::{Accept, Message, Open, SIDE_GREETING};
use crate::server::serve_own_user;
use crate::transfer::Account;
use crate::{ConfigFile, CopyOptions, Error, ErrorKind, Location, PublicKey, Result, Route};

pub(super) struct Remote<'a> {
    way: Way<'a>,
    options: &'a CopyOptions,
}

enum Way<'a> {
    Local,
    Ssh { host: &'a str },
    Peer(Peer),
}

struct Peer {
    address: String,
    key: PublicKey,
    identity: Identity,
}

impl<'a> Remote<'a> {
    pub fn new(location: &'a Location, options: &'a CopyOptions) -> Result<Remote<'a>> {
        let way = match location {
            Location::Peer { peer, .. } => Way::Peer(Peer::find(peer, options)?),
            _ if options.unencrypted => {
                return Err(Error::usage("only a boundlib:// copy can be unencrypted"));
            }
            Location::Ssh { host, .. } => Way::Ssh { host },
            Location::Local(_) => Way::Local,
        };
        Ok(Remote { way, options })
    }

    pub fn route(&self) -> Route {
        match self.way {
            Way::Local => Route::Local,
            Way::Ssh { .. } => Route::Ssh,
            Way::Peer(_) if self.options.unencrypted => Route::Plain,
            Way::Peer(_) => Route::Tls,
        }
    }

    /// The two ends of a local copy share everything.
    pub fn shared_storage(&self) -> Option<&Path> {
        if matches!(self.way, Way::Local) { Some(Path::new("/")) } else { self.options.shared.as_deref() }
    }

    /// Opens a transfer and runs `transfer` on its streams. Sets `has_reached` once the far end is known to exist.
    pub fn converse(
        &self,
        open: &Open,
        terms: &Terms,
        account: &Account,
        has_reached: &mut bool,
        transfer: impl FnOnce(&mut [Link], &Accept) -> Result<()>,
    ) -> Result<()> {
        match &self.way {
            Way::Peer(peer) => {
                let wire = dial(&peer.address, terms)?;
                // A server at its limit hangs up without a word.
                *has_reached = true;
                let mut link = peer.secure(wire)?;
                let accept = request(&mut link, open)?;
                transfer(&mut peer.add_streams(link, &accept, open, terms)?, &accept)
            }
            Way::Ssh { host } => {
                let (mut tunnel, wire) = Tunnel::open(host, self.options, terms)?;
                converse_on(wire, open, has_reached, transfer).map_err(|error| tunnel.explain(error))
            }
            Way::Local => std::thread::scope(|scope| {
                let (ours, theirs) = UnixStream::pair().context("making a socket pair")?;
                let theirs = Wire::socket(theirs, Terms::new(terms.halt.child(), terms.idle))?;
                let receiver = std::thread::Builder::new().spawn_scoped(scope, || {
                    serve_own_user(theirs, "", Route::Local).map(|ended| account.absorb(&ended.report))
                });
                receiver.context("starting a thread")?;
                converse_on(Wire::socket(ours, terms.clone())?, open, has_reached, transfer)
            }),
        }
    }
}

/// A transfer with one stream, on a wire that is private already.
fn converse_on(
    wire: Wire,
    open: &Open,
    has_reached: &mut bool,
    transfer: impl FnOnce(&mut [Link], &Accept) -> Result<()>,
) -> Result<()> {
    let mut links = [Link::new(wire, None)];
    let accept = request(&mut links[0], &Open { streams: 1, ..open.clone() })?;
    *has_reached = true;
    transfer(&mut links, &accept)
}

fn request(link: &mut Link, open: &Open) -> Result<Accept> {
    link.send(&Message::Open(open.clone()))?;
    match link.receive()? {
        Message::Accept(accept) => Ok(accept),
        other => Err(other.unexpected()),
    }
}

impl Peer {
    fn find(name: &str, options: &CopyOptions) -> Result<Peer> {
        let file = ConfigFile::new(options.config.as_deref())?;
        let (config, path) = (file.load()?, file.path().display());
        let peer = config.peers.get(name).ok_or_else(|| {
            let advice = format_args!("{path} has no peer {name:?}; pair with it by `boundlib peer`");
            Error::new(ErrorKind::Invalid, advice)
        })?;
        let address = peer.address.as_deref().map(with_port);
        let address = address
            .ok_or_else(|| Error::invalid(format_args!("{path} has no address for the peer {name}")))?;
        Ok(Peer { address, key: peer.key, identity: Identity::load(&config.identity)? })
    }

    fn secure(&self, wire: Wire) -> Result<Link> {
        let tls =
            Tls::connect(&wire, &self.identity, self.key).map_err(|error| error.about(&self.address))?;
        Ok(Link::new(wire, Some(tls)))
    }

    /// Makes the other connections all at once, so that they cost the round trips of one.
    fn add_streams(&self, first: Link, accept: &Accept, open: &Open, terms: &Terms) -> Result<Vec<Link>> {
        let sides_asked = if open.unencrypted { open.streams } else { 0 };
        if accept.streams.len() + 1 != open.streams as usize || accept.sides.len() != sides_asked as usize {
            return Err(Error::protocol("it offered other connections than were asked for"));
        }
        let stream = |ticket: &String| {
            let mut link = self.secure(dial(&self.address, terms)?)?;
            link.send(&Message::Join { ticket: ticket.clone() }).map(|()| link)
        };
        let side = |ticket: &String| {
            let wire = dial(&self.address, terms)?;
            wire.write_all(&[&SIDE_GREETING, ticket.as_bytes()].concat()).map(|()| wire)
        };
        std::thread::scope(|scope| {
            let builder = std::thread::Builder::new;
            let streams: Vec<_> = accept
                .streams
                .iter()
                .map(|ticket| builder().spawn_scoped(scope, || stream(ticket)))
                .collect();
            let sides: Vec<_> =
                accept.sides.iter().map(|ticket| builder().spawn_scoped(scope, || side(ticket))).collect();
            let mut links = vec![first];
            for stream in streams {
                links.push(finish(stream)?);
            }
            for (link, side) in links.iter_mut().zip(sides) {
                link.side = Some(finish(side)?);
            }
            Ok(links)
        })
    }
}

fn finish<T>(thread: std::io::Result<std::thread::ScopedJoinHandle<'_, Result<T>>>) -> Result<T> {
    thread.context("starting a thread")?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
