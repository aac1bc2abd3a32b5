//! The receiver's side of the conversation.

use std::ffi::OsString;
use std::sync::Mutex;

use super::incoming::{Incoming, Tools};
use super::workers::{self, lock};
use super::{Job, library};
use crate::files::{Destination, Tree};
use crate::net::Link;
use crate::protocol::{
    Entry, EntryKind, Frame, Message, Name, RelativePath, Step, Verdict, chunk_count, encode_held,
};
use crate::{Error, ErrorKind, Result};

struct Receiver<'a> {
    job: Job<'a>,
    /// None for the null sink.
    tree: Option<Tree>,
    /// Something in the current top-level directory has failed.
    is_tree_broken: bool,
}

enum Slot {
    Settled(Verdict),
    Awaited(Box<Incoming>),
}

/// The streams of a batch, each shared by a few workers.
struct Stream<'a> {
    link: &'a mut Link,
    has_ended: bool,
}

/// `only` is the one top-level name that the sender may offer, if the request implies one.
pub(crate) fn receive(
    links: &mut [Link],
    mut job: Job<'_>,
    destination: Destination,
    only: Option<OsString>,
) -> Result<()> {
    job.take_over(links, false);
    let tree = match destination {
        Destination::Null => None,
        Destination::Into(root) => Some(Tree::new(root, None, only, job.settings.replace)),
        Destination::As(root, name) => Some(Tree::new(root, Some(name), only, job.settings.replace)),
    };
    let mut receiver = Receiver { job, tree, is_tree_broken: false };
    receiver.converse(links).inspect_err(|error| links[0].fail(error))?;
    receiver.job.account.failures()
}

fn files(slots: &[Slot]) -> impl Iterator<Item = (u32, &Incoming)> {
    (0..).zip(slots).filter_map(|(entry, slot)| match slot {
        Slot::Awaited(file) => Some((entry, &**file)),
        Slot::Settled(_) => None,
    })
}

impl Receiver<'_> {
    fn converse(&mut self, links: &mut [Link]) -> Result<()> {
        loop {
            match links[0].receive()? {
                Message::Offer { entries, closes_tree } => {
                    self.receive_batch(links, &entries, closes_tree)?
                }
                Message::Ask { path } => {
                    let answer = links[0].while_busy(|| self.answer(&path))??;
                    links[0].send(&answer)?;
                }
                Message::Finish if !self.tree.as_ref().is_some_and(Tree::is_hiding) => return Ok(()),
                other => return Err(other.unexpected()),
            }
        }
    }

    fn answer(&mut self, path: &RelativePath) -> Result<Message> {
        self.tree.as_mut().map(|tree| tree.admit(path)).transpose()?;
        let target = self.tree.as_mut().map(|tree| tree.target(path)).transpose();
        Ok(match target.and_then(|target| library::holding(&self.job, target.as_ref())) {
            Ok(base) => Message::Holding { base: Some(Name(base)), error: None },
            Err(error) => Message::Holding { base: None, error: Some(error) },
        })
    }

    fn receive_batch(&mut self, links: &mut [Link], entries: &[Entry], closes_tree: bool) -> Result<()> {
        let plan = || entries.iter().map(|entry| self.plan(entry)).collect::<Result<Vec<_>>>();
        let mut slots = links[0].while_busy(plan)??;
        for (entry, file) in files(&slots) {
            for (first, checksums) in file.held_runs() {
                let payload = encode_held(&checksums);
                links[0].write_frame(Frame::Held { entry, first, length: payload.len() as u32 }, &payload)?;
            }
        }
        let step = |slot: &Slot| match slot {
            Slot::Awaited(file) => file.step.clone(),
            Slot::Settled(_) => Step::Nothing,
        };
        links[0].send(&Message::Plan { steps: slots.iter().map(step).collect(), takes_holes: true })?;

        if files(&slots).next().is_some() {
            pump(links, &self.job, &slots)?;
            let failures = match links[0].receive()? {
                Message::Seal { failures } => failures,
                other => return Err(other.unexpected()),
            };
            for (entry, error) in failures {
                let slot =
                    slots.get_mut(entry as usize).ok_or_else(|| Error::protocol("it sealed no such file"))?;
                *slot = Slot::Settled(Verdict::Failed(error));
            }
        }
        let verdicts = links[0].while_busy(|| self.commit(entries, slots, closes_tree))??;
        self.job.account.settle(entries, verdicts.clone());
        links[0].send(&Message::Outcome { verdicts })
    }

    fn plan(&mut self, entry: &Entry) -> Result<Slot> {
        let (job, path) = (&self.job, &entry.path);
        job.terms.halt.check()?;
        if let Some(tree) = &mut self.tree {
            tree.admit(path)?;
        }
        let planned = match (&entry.kind, &mut self.tree) {
            (EntryKind::Failed { error }, _) => Ok(Slot::Settled(Verdict::Failed(error.clone()))),
            (EntryKind::Skipped { reason }, _) => Ok(Slot::Settled(Verdict::Skipped(reason.clone()))),
            (EntryKind::File(file) | EntryKind::Delta(file), None) => {
                Ok(Slot::Awaited(Incoming::discarding(file).into()))
            }
            (_, None) => Ok(Slot::Settled(Verdict::Copied)),
            // Looking it up keeps it in a directory that is being resumed.
            (EntryKind::Current, Some(tree)) => tree.target(path).map(|_| Slot::Settled(Verdict::Unchanged)),
            (EntryKind::Delta(delta), Some(tree)) => tree.target(path).and_then(|target| {
                Ok(Slot::Awaited(Incoming::open(job, delta, target)?.into_delta().into()))
            }),
            (EntryKind::Link { target }, Some(tree)) => tree.make_link(path, target).map(Slot::Settled),
            (EntryKind::Directory { mode }, Some(tree)) => {
                // Nothing beneath a top-level directory could succeed without it.
                match tree.make_directory(path, *mode, &job.terms.halt) {
                    Err(error) if path.depth() == 0 => return Err(error.about(path)),
                    made => made.map(|()| Slot::Settled(Verdict::Copied)),
                }
            }
            (EntryKind::File(file), Some(tree)) => tree.target(path).and_then(|target| {
                Ok(match target.needs(file, job.settings.resend)? {
                    true => Slot::Awaited(Incoming::open(job, file, target)?.into()),
                    false => Slot::Settled(Verdict::Unchanged),
                })
            }),
        };
        match planned {
            Err(error) if error.kind() != ErrorKind::Cancelled => Ok(Slot::Settled(Verdict::Failed(error))),
            planned => planned,
        }
    }

    /// Flushes the batch's files together, then names them, then flushes the names.
    fn commit(&mut self, entries: &[Entry], slots: Vec<Slot>, closes_tree: bool) -> Result<Vec<Verdict>> {
        let arrived: Vec<_> = files(&slots).map(|(_, file)| file).collect();
        workers::for_each(&self.job, arrived.len(), |index, _| arrived[index].complete())?;
        let mut verdicts = Vec::with_capacity(slots.len());
        for (entry, slot) in entries.iter().zip(slots) {
            let mut verdict = match slot {
                Slot::Settled(verdict) => verdict,
                Slot::Awaited(file) => {
                    file.publish(&self.job, self.tree.as_mut()).unwrap_or_else(Verdict::Failed)
                }
            };
            if let Verdict::Failed(error) = &mut verdict
                && entry.path.depth() > 0
                && !std::mem::replace(&mut self.is_tree_broken, true)
                && self.tree.as_ref().is_some_and(Tree::is_hiding)
            {
                *error = error.clone().and(". Its directory appears once a repeat has copied the rest");
            }
            verdicts.push(verdict);
        }
        if let Some(tree) = &mut self.tree {
            tree.flush()?;
            if closes_tree {
                tree.close(!std::mem::take(&mut self.is_tree_broken))?;
            }
        }
        Ok(verdicts)
    }
}

/// Takes in chunks until every stream has ended.
fn pump(links: &mut [Link], job: &Job<'_>, slots: &[Slot]) -> Result<()> {
    files(slots).for_each(|(_, file)| job.account.total_bytes.add(file.entry.size));
    let chunk_total = files(slots).map(|(_, file)| u64::from(chunk_count(file.entry.size))).sum();
    let workers = workers::workers_per_stream(links.len(), chunk_total);
    let streams: Vec<_> =
        links.iter_mut().map(|link| Mutex::new(Stream { link, has_ended: false })).collect();
    let work = |worker: usize, buffer: &mut [u8]| {
        let mut tools = Tools::new(buffer);
        loop {
            let mut stream = lock(&streams[worker % streams.len()]);
            // Whatever stops this worker, the stream can't be read any further.
            if std::mem::replace(&mut stream.has_ended, true) {
                return Ok(());
            }
            let chunk = match stream.link.read_frame()? {
                Frame::End => return Ok(()),
                Frame::Chunk(chunk) => chunk,
                frame => return Err(stream.link.read_message(frame)?.unexpected()),
            };
            let Some(Slot::Awaited(file)) = slots.get(chunk.entry as usize) else {
                return Err(Error::protocol("a chunk belongs to no file"));
            };
            let fetched = file.fetch(&mut tools, stream.link, chunk)?;
            stream.has_ended = false;
            drop(stream);
            file.store(job, &mut tools, chunk, fetched)?;
        }
    };
    // The sender may have finished long before the last chunk is stored.
    workers::run(job, workers * streams.len(), work, || drop(lock(&streams[0]).link.ping()))
}
