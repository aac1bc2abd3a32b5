//! The server's end of one transfer, once it is known who asks.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use boundlib_usage::{Record, Role, UsageLog};

use crate::files::{Destination, Scope, SharedStorage};
use crate::net::{Halt, Link, Terms, Wire};
use crate::protocol::{Accept, Direction, Message, Name, Open};
use crate::transfer::{self, Account, Job};
use crate::{Error, ErrorKind, Report, Result, Route};

/// How long the far end of ssh waits for a client that has not told its timeout.
const STDIO_IDLE: Duration = Duration::from_secs(600);

pub(super) struct Permission {
    pub scope: Scope,
    pub shared: Option<PathBuf>,
}

pub(super) struct Session<'a> {
    links: Vec<Link>,
    terms: Terms,
    open: &'a Open,
    account: Account,
}

pub(crate) struct Ended {
    pub report: Report,
    pub record: Record,
    pub error: Option<Error>,
}

impl<'a> Session<'a> {
    pub fn new(mut link: Link, terms: Terms, peer: &str, open: &'a Open) -> Session<'a> {
        link.set_terms(&terms);
        let id: String = open.id.chars().take(64).collect();
        let mut account = Account::new(open.path.as_os_str().display().to_string(), &id, Role::Server, peer);
        account.charge_to(&open.user, &open.job);
        account.retries.add(open.retries.unwrap_or(0));
        Session { links: vec![link], terms, open, account }
    }

    /// `accept` sends the acceptance and adds any further streams.
    pub fn run(
        mut self,
        permission: Result<Permission>,
        route: Route,
        accept: impl FnOnce(&mut Vec<Link>, Accept) -> Result<()>,
    ) -> Ended {
        let meter = self.account.meter.clone();
        let charged = meter.attach();
        let error = self.transfer(permission, accept).err().map(|error| match error.kind() {
            ErrorKind::Cancelled => {
                Error::new(error.kind(), "the server stopped, or a later attempt took over")
            }
            _ => error,
        });
        drop((self.links, charged));
        let (report, record) =
            self.account.close(route, self.open.direction == Direction::Pull, error.as_ref());
        Ended { report, record, error }
    }

    fn transfer(
        &mut self,
        permission: Result<Permission>,
        accept: impl FnOnce(&mut Vec<Link>, Accept) -> Result<()>,
    ) -> Result<()> {
        let (open, links) = (self.open, &mut self.links);
        let prepare = || {
            open.check()?;
            let Permission { scope, shared } = permission?;
            let shared =
                shared.as_deref().map(SharedStorage::open).transpose().map_err(|error| match scope {
                    Scope::Anywhere => error,
                    _ => error.concealed("the server can't open the share's shared storage"),
                })?;
            let (source, destination) = match open.direction {
                Direction::Pull => (Some(scope.source(open.path.as_os_str())?), None),
                Direction::Push => (None, Some(scope.destination(open.path.as_os_str(), open.into)?)),
            };
            let into = destination.as_ref().map(|destination| !matches!(destination, Destination::As(..)));
            accept(links, Accept { into, ..Accept::default() })?;
            Ok((shared, source, destination))
        };
        let (shared, source, destination) = prepare().inspect_err(|error| links[0].fail(error))?;
        let job = Job { settings: &open.settings, terms: self.terms.clone(), shared, account: &self.account };
        match destination {
            Some(destination) => transfer::receive(links, job, destination, None),
            None => transfer::send(links, job, source.as_slice()),
        }
    }
}

/// Serves one transfer for a client that is this process's own user, so that no path is out of bounds.
pub(crate) fn serve_own_user(wire: Wire, peer: &str, route: Route) -> Result<Ended> {
    let mut terms = wire.terms.clone();
    let mut link = Link::new(wire, None);
    let mut open = match link.receive().inspect_err(|error| link.fail(error))? {
        Message::Open(open) => open,
        other => return Err(other.unexpected()),
    };
    // A cut that sshd doesn't notice leaves this process with its part locked. It must let go while the client's next
    // attempt is still waiting for that.
    if let (Route::Ssh, Some(seconds)) = (route, open.timeout_seconds) {
        terms.idle = Duration::from_secs((seconds / 2).max(1));
    }
    // No shell has seen the path.
    if route == Route::Ssh
        && let ([b'~'] | [b'~', b'/', ..], Some(home)) = (&open.path.0[..], std::env::home_dir())
    {
        let rest = if open.path.0.len() > 1 { &open.path.0[1..] } else { b"/" };
        let contents: &[u8] = if rest == b"/" { b"." } else { b"" };
        open.path = Name([home.as_os_str().as_bytes(), rest, contents].concat());
    }
    let shared = open.shared.as_ref().map(|path| path.as_os_str().into());
    let permission = Ok(Permission { scope: Scope::Anywhere, shared });
    let accept = |links: &mut Vec<Link>, accept| links[0].send(&Message::Accept(accept));
    Ok(Session::new(link, terms, peer, &open).run(permission, route, accept))
}

/// Serves one transfer on standard input and output, as the far end of ssh. The client reports its errors.
pub fn serve_stdio() -> Result<()> {
    if std::io::IsTerminal::is_terminal(&std::io::stdin()) {
        return Err(Error::usage("--stdio is for `boundlib copy` to run through ssh, without a terminal"));
    }
    let client = std::env::var("SSH_CLIENT").unwrap_or_default();
    let wire = Wire::stdio(Terms::new(Halt::default(), STDIO_IDLE))?;
    let ended = serve_own_user(wire, client.split(' ').next().unwrap_or_default(), Route::Ssh)?;
    UsageLog::from_env().inspect(|log| log.append(&ended.record));
    Ok(())
}
