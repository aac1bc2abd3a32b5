//! What a library holds, and where its blocks are.

use boundlib_io::{BLOCK_BYTES, Extent, RESERVED_BLOCKS, VolumeInfo};
use serde::Serialize;

use super::{Library, TagInfo, tag_space, unused};
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::member::definition::LayoutKind;
use crate::member::{Body, Member, MemberKind, pages};
use crate::options::Compression;
use crate::state::{Snapshot, Tags};
use crate::store::root::FORMAT_VERSION;
use crate::store::{Holder, Readable, Stamp, holder, locks};
use crate::sync::lock;
use crate::table::ColumnStorage;

/// Each pin costs a few system calls to find. Space that only later ones hold is shown as free.
const PINS_MAX: usize = 256;

/// A member's size and definition. What only a table has is `None` or empty for a blob.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MemberInfo {
    /// Its name in the library.
    pub name: String,
    /// Table or blob.
    pub kind: MemberKind,
    /// `None` too if damage keeps the log's changes from being applied to it.
    pub rows: Option<u64>,
    /// How many columns it has.
    pub columns: Option<usize>,
    /// The blocks it has in the file.
    pub blocks: u64,
    /// The pages that small commits have changed since the last checkpoint. They are durable through the
    /// log, and have no blocks yet.
    pub pending_bytes: u64,
    /// A blob's length, or the size of a table's blocks and pending pages.
    pub size_bytes: u64,
    /// Its share of the library's used blocks. Only `info` gives this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percent_of_used: Option<f64>,
    /// Its description.
    pub label: Option<String>,
    /// How its columns are grouped into pages.
    pub layout: Option<LayoutKind>,
    /// The names of each group's columns.
    pub groups: Vec<Vec<String>>,
    /// How its pages are stored.
    pub compression: Compression,
    /// When it last changed, and who did that. `None` if that was a release which doesn't say.
    pub changed: Option<Stamp>,
    /// How many replaced versions it keeps.
    pub keep: usize,
    /// Those that it has, the newest first, by the names that read them, such as `daily(-1)`.
    /// Their blocks are not among its own.
    pub generations: Vec<MemberInfo>,
    /// Each column's form and size. Only `Library::member_info` gives this, since it reads some pages, and then
    /// only if they are undamaged.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub storage: Vec<ColumnStorage>,
}

/// Freed space that can't be reused until a reader moves on.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ReaderHold {
    /// The oldest checkpoint that is being read.
    pub commit: u64,
    /// The blocks that wait for readers.
    pub blocks: u64,
}

/// Blocks are counted as of the last checkpoint: used, waiting and free add up to the total.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Info {
    /// How messages name the library.
    pub name: String,
    /// The version of the file's format.
    pub format_version: u32,
    /// A random number in hexadecimal, given when the library was made.
    pub library_id: String,
    /// The number of the commit that this handle sees.
    pub commit: u64,
    /// The number of the checkpoint that it follows.
    pub checkpoint: u64,
    /// The size of a block.
    pub block_bytes: usize,
    /// The size of all the blocks.
    pub size_bytes: u64,
    /// The blocks of all volumes.
    pub total_blocks: u64,
    /// Those of members, tags and the library's own structures.
    pub used_blocks: u64,
    /// Those that are freed, and that a reader still holds.
    pub waiting_blocks: u64,
    /// Those that can be used.
    pub free_blocks: u64,
    /// The used ones that are set aside for small commits.
    pub log_blocks: u64,
    /// The used blocks as a share of all.
    pub percent_used: f64,
    /// The last block that is in use.
    pub highest_used_block: u64,
    /// The last block that has ever been written.
    pub highest_written_block: u64,
    /// `None` if no reader is behind the last checkpoint.
    pub oldest_reader: Option<ReaderHold>,
    /// The other handle that has the lease, and so is writing or has just been.
    pub writer: Option<Holder>,
    /// The files that hold the library, its own first.
    pub volumes: Vec<VolumeInfo>,
    /// In the order of their names.
    pub members: Vec<MemberInfo>,
    /// The oldest first, each with the size of what it alone holds.
    pub tags: Vec<TagInfo>,
    /// The blocks that tags hold and the members don't, which are among the used ones.
    pub tag_blocks: u64,
}

/// Who has a block.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Owner {
    /// The member of this name.
    Member(String),
    /// The oldest tag that has a block which no member does.
    Tag(String),
    /// The roots, catalog, free list and log.
    System,
    /// Freed, but not to be reused while an older snapshot is being read.
    Waiting,
    /// Nobody.
    Free,
}

/// A run of blocks with one owner.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Span {
    /// Its first block.
    pub start: u64,
    /// How many blocks it has.
    pub blocks: u64,
    /// Who has them.
    pub owner: Owner,
}

impl MemberInfo {
    fn of(name: &str, member: &Member) -> MemberInfo {
        let table = if let Body::Table(table) = &member.body { Some(table) } else { None };
        let declaration = table.map(|table| &table.definition.declaration);
        let groups = declaration.iter().flat_map(|declaration| {
            declaration.groups.iter().map(|group| {
                group.iter().map(|&column| declaration.schema.field(column).name().clone()).collect()
            })
        });
        let current = member.current();
        let pending = current.trees().into_iter().map(|(tree, _)| pages::plain_bytes(&tree.fresh_pages()));
        let pending_bytes = pending.sum::<usize>() as u64;
        MemberInfo {
            name: name.to_owned(),
            kind: member.kind(),
            rows: table.map(|table| table.rows),
            columns: declaration.map(|declaration| declaration.schema.fields().len()),
            blocks: member.blocks(),
            pending_bytes,
            size_bytes: if let Body::Blob(tree) = &member.body {
                tree.rows
            } else {
                member.blocks().saturating_mul(BLOCK_BYTES as u64).saturating_add(pending_bytes)
            },
            percent_of_used: None,
            storage: Vec::new(),
            label: declaration.and_then(|declaration| declaration.schema.metadata.get("label").cloned()),
            layout: declaration.map(|declaration| declaration.layout),
            groups: groups.collect(),
            compression: declaration.map_or(Compression::None, |declaration| declaration.compression),
            changed: member.changed.clone(),
            keep: member.generations.keep,
            generations: (1..)
                .zip(member.generations.earlier.iter())
                .map(|(back, it)| MemberInfo::of(&format!("{name}(-{back})"), it))
                .collect(),
        }
    }
}

impl Snapshot {
    /// A member's size, definition and generations.
    pub fn member_info(&self, name: &str) -> Result<MemberInfo> {
        let info = MemberInfo::of(name, &*self.listed_member(name)?);
        Ok(MemberInfo { rows: info.rows.filter(|_| !self.state().catalog.is_stranded(name)), ..info })
    }

    /// The same for every member, in order.
    pub fn members(&self) -> Result<Vec<MemberInfo>> {
        self.names()?.iter().map(|name| self.member_info(name)).collect()
    }
}

impl Library {
    /// Every member's size and definition, in order.
    pub fn members(&self) -> Result<Vec<MemberInfo>> {
        self.snapshot()?.members()
    }

    /// The same for one, with each column's form and size.
    pub fn member_info(&self, name: &str) -> Result<MemberInfo> {
        let snapshot = self.snapshot()?;
        let info = snapshot.member_info(name)?;
        match snapshot.table(name).and_then(|table| table.storage()) {
            Ok(storage) => Ok(MemberInfo { storage, ..info }),
            Err(error) if info.kind == MemberKind::Blob || matches!(error, Error::Corrupt(_)) => Ok(info),
            Err(error) => Err(error),
        }
    }

    /// The blocks of a checkpoint that no member or catalog node has, and the oldest reader before it.
    fn unused_spans(&self, snapshot: &Snapshot) -> Result<(Vec<Span>, Option<u64>)> {
        let (pager, root, handle) = (snapshot.pager(), &snapshot.state().root, self.handle()?);
        let own = handle.writer.as_ref().and_then(|writer| {
            writer.inspect(|store| {
                (
                    store.own_pins(),
                    (!store.policy().is_recorded()).then(|| lock(&store.space).unused_runs().0),
                )
            })
        });
        let (mut pins, runs) = own.unwrap_or_default();
        let (directory, runs) = match runs {
            Some(runs) => (Default::default(), runs),
            None => unused::list(pager, root)
                .map(|list| (list.directory, list.runs))
                .map_err(|error| error.in_library(pager.name()))?,
        };
        pins.retain(|&pin| pin < root.commit);
        pins.extend(locks::pins_before(pager, root.commit, PINS_MAX)?);
        pins.sort_unstable();
        let pinned = Readable::new(pins, root.commit);
        let span = |extent: Extent, owner| Span { start: extent.start, blocks: extent.blocks, owner };
        let tail = Extent { start: root.end, blocks: pager.size_blocks()?.saturating_sub(root.end) };
        let system =
            directory.extents().chain(root.log).chain([Extent { start: 0, blocks: RESERVED_BLOCKS }]);
        let spans = runs.iter().map(|run| {
            span(
                run.extent,
                if pinned.reaches(run.born..run.freed_at) { Owner::Waiting } else { Owner::Free },
            )
        });
        let spans =
            spans.chain(system.map(|extent| span(extent, Owner::System))).chain([span(tail, Owner::Free)]);
        let mut spans: Vec<Span> = spans.filter(|span| span.blocks > 0).collect();
        spans.sort_by_key(|span| span.start);
        Ok((spans, Some(pinned.horizon()).filter(|&oldest| oldest < root.commit)))
    }

    /// The use of space in the library, and who is reading and writing it.
    pub fn info(&self) -> Result<Info> {
        let snapshot = self.snapshot()?;
        let root = &snapshot.state().root;
        let (spans, oldest) = self.unused_spans(&snapshot)?;
        let blocks = |owner: Owner| {
            spans.iter().filter(|span| span.owner == owner).map(|span| span.blocks).sum::<u64>()
        };
        let total_blocks = spans.iter().map(|span| span.start + span.blocks).fold(root.end, u64::max);
        let (waiting_blocks, free_blocks) = (blocks(Owner::Waiting), blocks(Owner::Free));
        let used_blocks = total_blocks.saturating_sub(waiting_blocks + free_blocks).max(1);
        let unused = spans.iter().rev().filter(|span| span.owner != Owner::System);
        let used_end = unused
            .fold(total_blocks, |end, span| if span.start + span.blocks == end { span.start } else { end });
        let percent = |part: u64, whole: u64| (1000.0 * part as f64 / whole as f64).round() / 10.0;
        let mut members = snapshot.members()?;
        let share =
            |member: &mut MemberInfo| member.percent_of_used = Some(percent(member.blocks, used_blocks));
        for member in &mut members {
            share(member);
            member.generations.iter_mut().for_each(share);
        }
        let tags = tag_space::of(snapshot.pager(), root).map_err(|error| error.in_library(self.name()))?;
        Ok(Info {
            name: self.name().to_owned(),
            format_version: FORMAT_VERSION,
            library_id: format!("{:032x}", u128::from_be_bytes(root.library_id)),
            commit: snapshot.commit_number(),
            checkpoint: root.commit,
            block_bytes: BLOCK_BYTES,
            size_bytes: total_blocks * BLOCK_BYTES as u64,
            total_blocks,
            used_blocks,
            waiting_blocks,
            free_blocks,
            log_blocks: root.log.map_or(0, |log| log.blocks),
            percent_used: percent(used_blocks, total_blocks),
            highest_used_block: used_end.saturating_sub(1),
            highest_written_block: root.written.min(total_blocks).max(used_end).saturating_sub(1),
            oldest_reader: oldest.map(|commit| ReaderHold { commit, blocks: waiting_blocks }),
            tag_blocks: tags.iter().map(|space| space.first.blocks()).sum(),
            tags: tags
                .into_iter()
                .map(|space| TagInfo {
                    size_bytes: Some(space.alone_blocks * BLOCK_BYTES as u64),
                    ..space.tag.into()
                })
                .collect(),
            writer: holder::of(snapshot.pager())?,
            volumes: self.volumes()?,
            members,
        })
    }

    /// Who has each block at the last checkpoint, in order. In a sound library the spans neither overlap
    /// nor leave gaps.
    pub fn block_map(&self) -> Result<Vec<Span>> {
        let snapshot = self.snapshot()?;
        let (pager, catalog) = (snapshot.pager(), Catalog::new(snapshot.state().root.catalog));
        let (mut spans, mut names) = (self.unused_spans(&snapshot)?.0, Vec::new());
        let span = |extent: Extent, owner| Span { start: extent.start, blocks: extent.blocks, owner };
        let mut stored = |mirrored: &crate::store::Mirrored| {
            spans.extend(mirrored.extents().map(|extent| span(extent, Owner::System)))
        };
        catalog
            .walk(pager, &mut stored, &mut |name| names.push(name.to_owned()), &mut Err)
            .map_err(|error| error.in_library(pager.name()))?;
        let root = &snapshot.state().root;
        Tags::new(root.tags).list().walk(pager, &mut stored, &mut |_| {}, &mut Err)?;
        for space in tag_space::of(pager, root)? {
            spans.extend(space.first.runs().map(|extent| span(extent, Owner::Tag(space.tag.name.clone()))));
        }
        for name in names {
            let mut extents = Vec::new();
            if let Some(member) = catalog.get(pager, &name)? {
                member.trees().iter().try_for_each(|(tree, _)| tree.collect_extents(pager, &mut extents))?;
            }
            spans.extend(extents.into_iter().map(|extent| span(extent, Owner::Member(name.clone()))));
        }
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|next, span| {
            let follows = span.start + span.blocks == next.start && span.owner == next.owner;
            span.blocks += if follows { next.blocks } else { 0 };
            follows
        });
        Ok(spans)
    }
}
