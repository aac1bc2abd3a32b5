//! Copying what is intact out of a damaged library. Nothing is made up to fill a hole: what is left of a
//! damaged row or blob goes to a member of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchIterator};
use serde::Serialize;

use super::carry::{self, TagCarrier};
use super::damage::{CheckedMember, DamageScan, Problem, cause_of};
use super::{Library, open, recover};
use crate::error::{Error, Result};
use crate::limits::MEMBER_NAME_BYTES_MAX;
use crate::member::{Body, Generations, Member, TableState};
use crate::options::{Mode, OpenOptions, WriteOptions};
use crate::state::{Edit, Origin, Snapshot, State, Tag};
use crate::store::Durable;
use crate::store::Pager;
use crate::store::locks::Pin;
use crate::store::root::Roots;
use crate::table::{IndexInfo, TableSnapshot, adopt, index, write};
use crate::tree::Relocation;

/// What a salvage rescued, and what it could not.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Salvage {
    /// The last commit that could be read.
    pub commit: u64,
    /// The members that were copied with nothing missing from them at that commit.
    pub intact: Vec<String>,
    /// The members made of what is left of the others.
    pub remnants: Vec<Remnant>,
    /// The tags that were made. One that lost members has the rest under its name and `.remnant`.
    pub tags: Vec<String>,
    /// The damage, as `verify` would list it.
    pub lost: Vec<Problem>,
}

/// A member of the new library that holds a part of a damaged one.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Remnant {
    /// Its name in the new library.
    pub name: String,
    /// The damaged member that it came from.
    pub member: String,
    /// The rows or bytes of that member which it holds, in order. Empty if it is a whole generation.
    pub ranges: Vec<Range<u64>>,
}

impl Library {
    /// Copies all that is intact in the library at `from`, which need not open, to a new one at `to`, and lists
    /// what was lost. `from` is only read, and `to` appears whole or not at all.
    pub fn salvage(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<Salvage> {
        Library::salvage_with(from, to, &OpenOptions::default())
    }

    /// The same, reading `from` with these options.
    pub fn salvage_with(
        from: impl AsRef<Path>,
        to: impl AsRef<Path>,
        options: &OpenOptions,
    ) -> Result<Salvage> {
        let (from, to, settings) = (from.as_ref(), to.as_ref(), options.resolve()?);
        if options.at.is_some() {
            return Err(Error::Invalid(
                "salvage takes the whole library, with its tags. Leave the tag out.".into(),
            ));
        }
        let device = open::open_device(from, Mode::Read, &settings)?;
        let pager = Pager::new(device, &from.display().to_string(), settings.cache_bytes);
        Library::create_from(
            &pager,
            to,
            &OpenOptions { volumes: Default::default(), ..options.clone() },
            |target| target.salvage_from(&pager),
        )
    }

    pub(crate) fn salvage_from(&self, pager: &Arc<Pager>) -> Result<Salvage> {
        let newest = || match Roots::read(pager) {
            Err(Error::Corrupt(damage)) => Err(Error::Format(format!(
                "{}: {}, so nothing in it can be found. Restore a backup.",
                pager.name(),
                damage.cause
            ))),
            roots => roots.map(|roots| roots.newest),
        };
        let (root, pin) = loop {
            let root = newest()?;
            let pin = Pin::take(pager, root.commit)?;
            if newest()?.commit == root.commit {
                break (root, pin);
            }
        };
        let origin = Arc::new(Origin { path: None, policy: &Durable });
        let (state, indexes) = without_indexes(recover::at_checkpoint(pager, &origin, root, pin));
        let mut scan = DamageScan::of(state, u64::MAX)?;
        scan.members.iter_mut().for_each(|member| member.mend_codebook(pager));
        let mut rescue = Rescue {
            target: self,
            names: scan.members.iter().map(|member| member.name.clone()).collect(),
            report: Salvage { commit: scan.state.commit, lost: scan.problems, ..Salvage::default() },
            source: Snapshot::new(scan.state),
        };
        self.transaction(|| {
            self.edit(|edit| rescue.intact(edit, &scan.members))?;
            scan.members
                .chunk_by(|a, b| a.name == b.name)
                .try_for_each(|versions| rescue.remnants(versions))?;
            indexes.iter().try_for_each(|(name, index)| rescue.index(name, index))
        })?;
        Ok(rescue.report)
    }
}

/// Indexes are built afresh from the rows that are saved, so that damage to one costs nothing, not even the
/// commits in the log. Damage to the catalog is left for the damage scan to report.
fn without_indexes(state: State) -> (State, Vec<(String, IndexInfo)>) {
    let (mut names, mut indexes) = (Vec::new(), Vec::new());
    let _ =
        state
            .catalog
            .walk(&state.pager, &mut |_| {}, &mut |name| names.push(name.to_owned()), &mut |_| Ok(()));
    let mut edit = Edit::new(state, None);
    for name in names {
        let forgotten = index::forget(&mut edit, &name).unwrap_or_default();
        indexes.extend(forgotten.into_iter().map(|index| (name.clone(), index)));
    }
    (edit.finish().0, indexes)
}

struct Rescue<'a> {
    source: Snapshot,
    target: &'a Library,
    /// Those that a remnant can't have.
    names: BTreeSet<String>,
    report: Salvage,
}

impl Rescue<'_> {
    /// Copies the members whose current versions are intact, with their intact generations, and then the tags.
    fn intact(&mut self, edit: &mut Edit, members: &[CheckedMember]) -> Result<()> {
        let (from, lost) = (self.source.pager().clone(), &mut self.report.lost);
        let mut unlisted = |error| {
            cause_of(error).map(|cause| {
                lost.push(Problem::new(None, format!("part of the list of tags can't be read: {cause}")))
            })
        };
        let tags = self.source.state().tags.intact(&from, &mut unlisted)?;
        let mut relocation = Relocation::new(&from, &|_| true, edit.batch(0)?);
        for versions in members.chunk_by(|a, b| a.name == b.name) {
            let (current, name) = (&versions[0], versions[0].name.as_str());
            self.report.lost.extend(versions.iter().flat_map(CheckedMember::problems));
            if !current.is_intact() {
                continue;
            }
            let earlier =
                versions[1..].iter().filter(|it| it.is_intact()).map(|it| Member::clone(&it.member));
            let generations =
                Generations { keep: current.member.generations.keep, earlier: earlier.collect() };
            let member = Member { generations, ..Member::clone(&current.member) };
            let copy = match tags.is_empty() {
                true => adopt::copy(edit, &from, name, &member),
                false => carry::member(&mut relocation, name, &member),
            };
            let is_whole = self.report.lost.iter().all(|problem| problem.member.as_deref() != Some(name));
            if !self.succeeded(name, copy.and_then(|copy| edit.set(name, Some(copy))))? {
                edit.count_blocks();
            } else if is_whole {
                self.report.intact.push(name.to_owned());
            }
        }
        let (mut carrier, mut names) =
            (TagCarrier::default(), tags.iter().map(|tag| tag.name.clone()).collect());
        for tag in &tags {
            let (copy, losses) =
                carrier.carry(edit, &mut relocation, tag, |error| refusal_of(error).or_else(cause_of))?;
            // Restoring it under its own name would remove the members that it has lost.
            let name = if losses.is_empty() {
                tag.name.clone()
            } else {
                unused_name(&mut names, &tag.name, "remnant".into())
            };
            edit.set_tag(&name, Some(&Tag { commit: edit.state.commit + 1, ..copy }))?;
            self.report.tags.push(name);
            let problem = |(member, cause): (Option<Arc<str>>, String)| Problem {
                tag: Some(tag.name.clone()),
                ..Problem::new(member.as_deref(), cause)
            };
            self.report.lost.extend(losses.into_iter().map(problem));
        }
        relocation.batch.finish()
    }

    /// Saves what is left of a member whose current version is damaged.
    fn remnants(&mut self, versions: &[CheckedMember]) -> Result<()> {
        if versions[0].is_intact() {
            return Ok(());
        }
        self.remnants_of(&versions[0])?;
        for (back, earlier) in versions.iter().enumerate().skip(1).filter(|(_, it)| it.is_intact()) {
            let (name, remnant) =
                (&earlier.name, unused_name(&mut self.names, &earlier.name, format!("generation-{back}")));
            let copied = self.target.edit(|edit| {
                let copy = adopt::copy(edit, self.source.pager(), name, &earlier.member)?;
                edit.set(&remnant, Some(copy))
            });
            self.keep(remnant, name, Vec::new(), copied)?;
        }
        Ok(())
    }

    fn remnants_of(&mut self, checked: &CheckedMember) -> Result<()> {
        let name = checked.name.as_str();
        let length = match &checked.member.body {
            Body::Blob(tree) => tree.rows,
            Body::Table(table) => table.rows,
        };
        let mut stretches = stretches(checked, length);
        let whole = stretches.remove(&Vec::new()).unwrap_or_default();
        let Body::Table(table) = &checked.member.body else {
            return whole.into_iter().try_for_each(|bytes| self.piece_of_blob(name, bytes));
        };
        let source = self.source.table(name)?;
        let copied = self.target.edit(|edit| {
            let empty = Body::Table(Arc::new(TableState::empty(table.definition.clone())));
            edit.replace(name, Some(Member::new(empty)))?;
            let mut rows = RecordBatchIterator::new(batches(&source, None, &whole), source.schema().clone());
            write::append(edit, name, &mut rows).map(drop)
        });
        self.keep(name.to_owned(), name, whole, copied)?;
        for (number, (lost, ranges)) in (1..).zip(stretches) {
            let kept: Vec<_> = (0..table.definition.columns.len())
                .filter(|column| lost.binary_search(column).is_err())
                .collect();
            if !kept.is_empty() {
                let (schema, remnant) = (
                    source.schema().project(&kept)?,
                    unused_name(&mut self.names, name, format!("remnant-{number}")),
                );
                let columns: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
                let rows = RecordBatchIterator::new(
                    batches(&source, Some(&columns), &ranges),
                    schema.clone().into(),
                );
                let options = WriteOptions {
                    compression: table.definition.declaration.compression,
                    ..WriteOptions::default()
                };
                let copied = self.target.write(&remnant, rows, &options).map(drop);
                self.keep(remnant, name, ranges, copied)?;
            }
        }
        Ok(())
    }

    fn index(&mut self, name: &str, index: &IndexInfo) -> Result<()> {
        if !self.target.contains(name)? {
            return Ok(());
        }
        let columns: Vec<&str> = index.columns.iter().map(String::as_str).collect();
        self.target.table(name)?.create_index(&columns, index.kind)
    }

    fn piece_of_blob(&mut self, name: &str, bytes: Range<u64>) -> Result<()> {
        let remnant = unused_name(&mut self.names, name, format!("bytes-{}-{}", bytes.start, bytes.end - 1));
        let mut reader = self.source.open_blob(name)?;
        reader.seek(SeekFrom::Start(bytes.start)).map_err(|source| Error::io("can't seek", source))?;
        reader.read_ahead_no_further_than(bytes.end);
        let copied = self.target.write_blob(&remnant, reader.take(bytes.end - bytes.start)).map(drop);
        self.keep(remnant, name, vec![bytes], copied)
    }

    fn keep(
        &mut self,
        name: String,
        member: &str,
        ranges: Vec<Range<u64>>,
        copied: Result<()>,
    ) -> Result<()> {
        if self.succeeded(member, copied)? {
            self.report.remnants.push(Remnant { name, member: member.to_owned(), ranges });
        }
        Ok(())
    }

    /// Damage that the damage scan didn't see costs one member. A failure to write ends the salvage.
    fn succeeded(&mut self, member: &str, copied: Result<()>) -> Result<bool> {
        let Err(error) = copied else { return Ok(true) };
        self.report
            .lost
            .push(Problem::new(Some(member), format!("it could not be copied: {}", refusal_of(error)?)));
        Ok(false)
    }
}

/// Why a member can't be copied, if that is down to the member.
fn refusal_of(error: Error) -> Result<String> {
    match error {
        Error::Corrupt(damage) => Ok(damage.cause),
        Error::Format(cause) | Error::Schema(cause) | Error::Invalid(cause) | Error::NoColumn(cause) => {
            Ok(cause)
        }
        other => Err(other),
    }
}

fn unused_name(names: &mut BTreeSet<String>, member: &str, suffix: String) -> String {
    let short = member.char_indices().take_while(|(at, _)| *at < MEMBER_NAME_BYTES_MAX - 100);
    let first = format!("{}.{suffix}", short.map(|(_, character)| character).collect::<String>());
    let (mut name, mut number) = (first.clone(), 1);
    while !names.insert(name.clone()) {
        number += 1;
        name = format!("{first}.{number}");
    }
    name
}

fn batches<'a>(
    table: &'a TableSnapshot,
    columns: Option<&'a [&str]>,
    ranges: &'a [Range<u64>],
) -> impl Iterator<Item = Result<RecordBatch, arrow_schema::ArrowError>> + 'a {
    ranges.iter().flat_map(move |rows| {
        let (scan, error) = match table.scan(columns, rows.clone()) {
            Ok(scan) => (Some(scan), None),
            Err(error) => (None, Some(Err(error.into()))),
        };
        scan.into_iter().flatten().chain(error)
    })
}

/// Every row, by the columns that it has lost. A blob's lost bytes count as having lost column zero.
fn stretches(checked: &CheckedMember, length: u64) -> BTreeMap<Vec<usize>, Vec<Range<u64>>> {
    let mut edges: BTreeMap<u64, Vec<(usize, isize)>> = BTreeMap::from([(length, Vec::new())]);
    for (tree, holes) in checked.holes.iter().enumerate().filter(|(_, holes)| !holes.is_empty()) {
        let (columns, is_dictionary) = checked.columns_of(tree);
        let columns = if let Body::Blob(_) = checked.member.body { vec![0] } else { columns };
        for (rows, _) in holes {
            let rows = if is_dictionary { 0..length } else { rows.clone() };
            for (edge, step) in [(rows.start, 1), (rows.end, -1)] {
                edges.entry(edge).or_default().extend(columns.iter().map(|&column| (column, step)));
            }
        }
    }
    let (mut stretches, mut holes_in, mut start) = (BTreeMap::new(), BTreeMap::new(), 0);
    for (edge, steps) in edges {
        if edge > start {
            let ranges: &mut Vec<_> = stretches.entry(holes_in.keys().copied().collect()).or_default();
            ranges.push(start..edge);
        }
        steps.into_iter().for_each(|(column, step)| *holes_in.entry(column).or_insert(0) += step);
        holes_in.retain(|_, count| *count > 0);
        start = edge;
    }
    stretches
}
