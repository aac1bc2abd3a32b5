//! The sender's side of the conversation.

use std::fs::File;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::outgoing::{Outgoing, Tools};
use super::workers::{self, lock};
use super::{Job, library};
use crate::files::{Found, Source, Walk};
use crate::net::Link;
use crate::protocol::{
    BATCH_ENTRIES_MAX, Entry, EntryKind, Frame, MESSAGE_BYTES_MAX, Message, RelativePath, Step, chunk_count,
    decode_held,
};
use crate::{Error, Result};

/// Leaves room for the answers, which may say more of each entry than the offer did.
const OFFER_BYTES_MAX: usize = MESSAGE_BYTES_MAX / 8;

#[derive(Default)]
struct Batch {
    entries: Vec<Entry>,
    /// For each entry, its data if it has any.
    contents: Vec<Option<Outgoing>>,
    offer_bytes: usize,
    closes_tree: bool,
}

pub(crate) fn send(links: &mut [Link], mut job: Job<'_>, sources: &[Source]) -> Result<()> {
    job.take_over(links, true);
    let mut walk = Walk::new(sources);
    loop {
        let (batch, library) =
            links[0].while_busy(|| gather(&job, &mut walk))?.inspect_err(|error| links[0].fail(error))?;
        if batch.entries.is_empty() && library.is_none() {
            links[0].send(&Message::Finish)?;
            return job.account.failures();
        }
        if !batch.entries.is_empty() {
            send_batch(links, &job, batch)?;
        }
        if let Some(library) = library {
            send_library(links, &job, library)?;
        }
    }
}

/// A library is a batch of its own, as what to offer depends on what the receiver holds.
struct FoundLibrary {
    path: RelativePath,
    file: File,
    closes_tree: bool,
}

/// The next batch, and the library that ended it if one did.
fn gather(job: &Job<'_>, walk: &mut Walk<'_>) -> Result<(Batch, Option<FoundLibrary>)> {
    let mut batch = Batch::default();
    while batch.entries.len() < BATCH_ENTRIES_MAX && batch.offer_bytes < OFFER_BYTES_MAX && !batch.closes_tree
    {
        job.terms.halt.check()?;
        let Some((path, found)) = walk.next()? else { break };
        let is_in_tree = path.depth() > 0 || matches!(found, Found::Other(EntryKind::Directory { .. }));
        let closes_tree = is_in_tree && !walk.is_inside_tree();
        match found {
            Found::File(file) if !job.settings.as_files && library::is_library(&file) => {
                return Ok((batch, Some(FoundLibrary { path, file, closes_tree })));
            }
            Found::Other(EntryKind::Failed { .. }) => {}
            _ if job.settings.members.is_empty() && job.settings.at.is_none() => {}
            _ => {
                return Err(Error::invalid(format_args!(
                    "{path} is not a library, so it has no members or tags"
                )));
            }
        }
        batch.closes_tree = closes_tree;
        batch.push(path, Outgoing::describe(job, found));
    }
    Ok((batch, None))
}

fn send_library(links: &mut [Link], job: &Job<'_>, found: FoundLibrary) -> Result<()> {
    links[0].send(&Message::Ask { path: found.path.clone() })?;
    let described = match links[0].receive()? {
        Message::Holding { error: Some(error), .. } => Err(error),
        Message::Holding { base: Some(base), .. } => {
            links[0].while_busy(|| library::describe(job, &found.file, &base.0))?
        }
        other => return Err(other.unexpected()),
    };
    let mut batch = Batch { closes_tree: found.closes_tree, ..Batch::default() };
    batch.push(found.path, described);
    send_batch(links, job, batch)
}

impl Batch {
    fn push(&mut self, path: RelativePath, described: Result<(EntryKind, Option<Outgoing>)>) {
        let (kind, content) = described.unwrap_or_else(|error| (EntryKind::Failed { error }, None));
        let entry = Entry { path, kind };
        self.offer_bytes += serde_json::to_vec(&entry).map_or(0, |encoded| encoded.len());
        self.entries.push(entry);
        self.contents.push(content);
    }

    /// Takes in the receiver's plan, and before it the checksums of what it holds.
    fn read_plan(&mut self, link: &mut Link, job: &Job<'_>) -> Result<()> {
        let (steps, takes_holes) = loop {
            match link.read_frame()? {
                frame @ Frame::Held { entry, first, .. } => {
                    let content = self.contents.get_mut(entry as usize).and_then(Option::as_mut);
                    let content = content.ok_or_else(|| Error::protocol("it holds chunks of no file"))?;
                    content.note_held(decode_held(first, &link.read_payload(frame)?))?;
                }
                frame => match link.read_message(frame)? {
                    Message::Plan { steps, takes_holes } if steps.len() == self.entries.len() => {
                        break (steps, takes_holes);
                    }
                    other => return Err(other.unexpected()),
                },
            }
        };
        for (content, step) in self.contents.iter_mut().zip(steps) {
            match (content.as_mut(), step) {
                (_, Step::Nothing) => *content = None,
                (Some(content), step) => {
                    content.skips_holes &= takes_holes;
                    content.prepare(job, step)?
                }
                (None, _) => return Err(Error::protocol("it asked for the data of something that has none")),
            }
        }
        Ok(())
    }

    fn files(&self) -> impl Iterator<Item = (u32, &Outgoing)> + Send {
        (0..).zip(&self.contents).filter_map(|(entry, content)| Some((entry, content.as_ref()?)))
    }
}

fn send_batch(links: &mut [Link], job: &Job<'_>, mut batch: Batch) -> Result<()> {
    links[0].send(&Message::Offer { entries: batch.entries.clone(), closes_tree: batch.closes_tree })?;
    batch.read_plan(&mut links[0], job)?;
    if batch.files().next().is_some() {
        pump(links, job, &batch).map_err(|error| links[0].explain(error))?;
        let seal = || batch.files().filter_map(|(entry, file)| Some((entry, file.seal().err()?))).collect();
        let failures = links[0].while_busy(seal)?;
        links[0].send(&Message::Seal { failures })?;
    }
    match links[0].receive()? {
        Message::Outcome { verdicts } if verdicts.len() == batch.entries.len() => {
            job.account.settle(&batch.entries, verdicts);
            Ok(())
        }
        other => Err(other.unexpected()),
    }
}

/// Sends every chunk of the batch, on whichever stream is ready first.
fn pump(links: &mut [Link], job: &Job<'_>, batch: &Batch) -> Result<()> {
    batch.files().for_each(|(_, file)| job.account.total_bytes.add(file.size_bytes));
    let chunk_total = batch.files().map(|(_, file)| u64::from(chunk_count(file.size_bytes))).sum();
    let chunks = Mutex::new(batch.files().flat_map(|(entry, file)| {
        (0..chunk_count(file.size_bytes))
            .take_while(|_| !file.has_failed())
            .map(move |index| (entry, file, index))
    }));
    let workers = workers::workers_per_stream(links.len(), chunk_total);
    let streams: Vec<_> =
        links.iter_mut().map(|link| (Mutex::new(link), AtomicUsize::new(workers))).collect();
    let work = |worker: usize, buffer: &mut [u8]| {
        let (link, workers_left) = &streams[worker % streams.len()];
        let mut tools = Tools::new(job, buffer);
        loop {
            let Some((entry, file, index)) = lock(&chunks).next() else { break };
            file.send_chunk(job, &mut tools, link, entry, index)?;
        }
        if workers_left.fetch_sub(1, Ordering::AcqRel) == 1 {
            lock(link).write_frame(Frame::End, &[])?;
        }
        Ok(())
    };
    workers::run(job, workers * streams.len(), work, || ())
}
