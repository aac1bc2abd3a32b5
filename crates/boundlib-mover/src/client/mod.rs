//! `copy`: checks what is asked, and tries until it is done.

mod connect;

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use boundlib_usage::{Role, UsageLog};
use connect::Remote;

use crate::error::Context;
use crate::files::{Destination, Scope, SharedStorage, Source, source_name};
use crate::net::{Halt, TICK, Terms};
use crate::protocol::{Direction, Name, Open, Settings, random_token};
use crate::transfer::{self, Account, Job};
use crate::{CopyOptions, Error, ErrorKind, Location, Progress, Report, Result};

const BACKOFF_FIRST: Duration = Duration::from_millis(200);
const BACKOFF_MAX: Duration = Duration::from_secs(10);
/// Attempts after a source that changed or data that arrived damaged, which more waiting rarely cures.
const SECOND_CHANCES: u32 = 2;

/// Copies each of `sources` to `destination`. One side may be another host.
///
/// An entry that fails doesn't stop the others; the error names the first few.
pub fn copy(sources: &[Location], destination: &Location, options: &CopyOptions) -> Result<Report> {
    copy_with_progress(sources, destination, options, |_| ControlFlow::Continue(()))
}

/// Like `copy`, calling `observe` on this thread ten times a second. It can cancel the copy.
pub fn copy_with_progress(
    sources: &[Location],
    destination: &Location,
    options: &CopyOptions,
    mut observe: impl FnMut(Progress) -> ControlFlow<()>,
) -> Result<Report> {
    let (direction, far) = check(sources, destination, options)?;
    let remote = Remote::new(far, options)?;
    let name = sources.iter().map(Location::to_string).collect::<Vec<_>>().join(" ");
    let id = random_token()?;
    let account = Account::new(name, &id, Role::Client, far.host().unwrap_or_default());
    let copy = Copy { id, options, remote: &remote, account: &account, halt: Halt::default() };

    let result = std::thread::scope(|scope| {
        let (running, ended) = mpsc::channel::<()>();
        let work = || {
            let (_running, _charged) = (running, account.meter.attach());
            match direction {
                Direction::Push => copy.push(sources, destination),
                Direction::Pull => copy.pull(sources, destination),
            }
        };
        let worker = std::thread::Builder::new().spawn_scoped(scope, work).context("starting a thread")?;
        while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            if !copy.halt.is_raised() && observe(account.progress()).is_break() {
                copy.halt.raise();
            }
        }
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    let result = result.map_err(|error| copy.halt.check().err().unwrap_or(error));
    let (report, record) = account.close(remote.route(), direction == Direction::Push, result.as_ref().err());
    if let Some(log) = UsageLog::from_env() {
        log.append(&record);
    }
    result.map(|()| report)
}

/// Returns the direction, and the location that a server stands behind.
fn check<'a>(
    sources: &'a [Location],
    destination: &'a Location,
    options: &CopyOptions,
) -> Result<(Direction, &'a Location)> {
    let first = sources.first().ok_or_else(|| Error::usage("there is nothing to copy; name a source"))?;
    let is_beside_first = |source: &Location| {
        std::mem::discriminant(source) == std::mem::discriminant(first) && source.host() == first.host()
    };
    if !sources.iter().all(is_beside_first) {
        return Err(Error::usage("the sources are on different hosts; copy from one host at a time"));
    }
    if first.host().is_some() && destination.host().is_some() {
        return Err(Error::usage(
            "both the source and the destination are remote; run the copy on one of them",
        ));
    }
    if (!options.members.is_empty() || options.at.is_some()) && (sources.len() > 1 || options.as_files) {
        return Err(Error::usage("members and tags are copied from one library at a time, and not as files"));
    }
    if options.timeout < Duration::from_secs(1) {
        return Err(Error::usage("the timeout must be at least a second"));
    }
    let mut names = HashSet::new();
    for source in sources {
        if let Some(name) = source_name(source.path())?.filter(|name| !names.insert(name.clone())) {
            return Err(Error::usage(format_args!(
                "two sources are named {name}, and one would replace the other"
            )));
        }
        if let (Location::Local(source), Location::Local(destination)) = (source, destination)
            && let (Ok(tree), Ok(inside)) = (source.canonicalize(), std::path::absolute(destination))
            && tree.is_dir()
            && inside
                .ancestors()
                .find_map(|path| path.canonicalize().ok())
                .is_some_and(|path| path.starts_with(&tree))
        {
            return Err(Error::usage(format_args!("{} can't be copied into itself", source.display())));
        }
    }
    Ok(if first.host().is_some() { (Direction::Pull, first) } else { (Direction::Push, destination) })
}

/// Several sources, or a directory's contents, can only go into a directory.
fn must_go_into(sources: &[Location]) -> Result<Option<bool>> {
    Ok((sources.len() > 1 || source_name(sources[0].path())?.is_none()).then_some(true))
}

struct Copy<'a> {
    id: String,
    options: &'a CopyOptions,
    remote: &'a Remote<'a>,
    account: &'a Account,
    halt: Halt,
}

impl Copy<'_> {
    fn request(&self, direction: Direction, far: &Location, into: Option<bool>) -> Result<Open> {
        let options = self.options;
        let (user, job) = self.account.user_and_job();
        let shared = self.remote.shared_storage().map(|path| match far {
            // A peer has its own path to the directory, and need not learn this one.
            Location::Peer { .. } => Ok(Default::default()),
            _ => std::path::absolute(path).context(path.display()),
        });
        let open = Open {
            id: self.id.clone(),
            direction,
            path: Name::new(far.path()),
            into,
            streams: options.streams,
            unencrypted: options.unencrypted,
            shared: shared.transpose()?.map(Name::new),
            settings: Settings {
                replace: options.replace,
                resend: options.resend,
                whole_libraries: false,
                as_files: options.as_files,
                members: options.members.clone(),
                at: options.at.clone(),
                compression: options.compression,
                limit: options.limit,
                access: options.access,
            },
            user,
            job,
            retries: None,
            timeout_seconds: Some(options.timeout.as_secs()),
        };
        open.check().map(|()| open)
    }

    fn push(&self, sources: &[Location], destination: &Location) -> Result<()> {
        let found: Vec<Source> =
            sources.iter().map(|source| Scope::Anywhere.source(source.path())).collect::<Result<_>>()?;
        let open = self.request(Direction::Push, destination, must_go_into(sources)?)?;
        self.persist(open, |links, job| transfer::send(links, job, &found))
    }

    fn pull(&self, sources: &[Location], destination: &Location) -> Result<()> {
        let into = must_go_into(sources)?;
        let mut place: Option<Destination> = None;
        let mut first_failure = None;
        for source in sources {
            let only = source_name(source.path())?.map(|name| name.first().to_owned());
            let pulled = self.persist(self.request(Direction::Pull, source, None)?, |links, job| {
                // Looked up once the server has agreed, and only once: the copy itself may change the answer.
                let found =
                    place.take().map_or_else(|| Scope::Anywhere.destination(destination.path(), into), Ok);
                let give_up = |error: &Error| {
                    links[0].fail(&error.clone().concealed("the client can't use its destination"))
                };
                let found = place.insert(found.inspect_err(give_up)?);
                transfer::receive(links, job, found.clone(), only.clone())
            });
            self.account.bank();
            match pulled {
                Err(error) if matches!(error.kind(), ErrorKind::Link | ErrorKind::Cancelled) => {
                    return Err(error);
                }
                Err(error) => {
                    first_failure = Some(match first_failure {
                        Some(earlier) => Error::and(earlier, format_args!(". {error}")),
                        None => error,
                    });
                }
                Ok(()) => {}
            }
        }
        first_failure.map_or(Ok(()), Err)
    }

    /// Repeats `transfer` over new connections for as long as that may help.
    fn persist(
        &self,
        mut open: Open,
        mut transfer: impl FnMut(&mut [crate::net::Link], Job<'_>) -> Result<()>,
    ) -> Result<()> {
        let (mut fruitless, mut second_chances, mut has_reached) = (0, SECOND_CHANCES, false);
        let mut busy_since = None;
        loop {
            let advance = self.account.advance();
            let terms = Terms {
                traffic: self.account.traffic.clone(),
                ..Terms::new(self.halt.child(), self.options.timeout)
            };
            let shared = self.remote.shared_storage().map(SharedStorage::open).transpose()?;
            open.retries = self.account.retries.get().try_into().ok();
            let mut into = open.into;
            let attempt =
                self.remote.converse(&open, &terms, self.account, &mut has_reached, |links, accept| {
                    // The copy itself may change what the path means.
                    into = accept.into;
                    transfer(
                        links,
                        Job { settings: &open.settings, terms: terms.clone(), shared, account: self.account },
                    )
                });
            open.into = into;
            let Err(error) = attempt else { return Ok(()) };
            fruitless = if self.account.advance() > advance { 1 } else { fruitless + 1 };
            // Each attempt at a busy destination sends something again, so it would never count as fruitless.
            busy_since = (error.kind() == ErrorKind::Busy).then(|| busy_since.unwrap_or_else(Instant::now));
            let patience = busy_since
                .map_or(Duration::MAX, |since| self.options.timeout.saturating_sub(since.elapsed()));
            match error.kind() {
                ErrorKind::Link if has_reached => {}
                ErrorKind::Busy if !patience.is_zero() => {}
                ErrorKind::Lacking if !open.settings.whole_libraries => open.settings.whole_libraries = true,
                ErrorKind::Changed | ErrorKind::Checksum if second_chances > 0 => second_chances -= 1,
                _ => return Err(error),
            }
            if fruitless > self.options.retries {
                return Err(error.and(". Run the copy again to resume"));
            }
            self.account.count_retry(error);
            let backoff = BACKOFF_FIRST.saturating_mul(1 << (fruitless - 1).min(16)).min(BACKOFF_MAX);
            // Clients that were turned away together should not come back together.
            self.halt.sleep(backoff.mul_f64(0.75 + fastrand::f64() / 2.0).min(patience))?;
        }
    }
}
