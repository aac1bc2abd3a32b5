//! Reading a library that may be damaged: what can be read, and where the rest was.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use boundlib_io::Extent;
use serde::Serialize;

use super::checker::Checker;
use crate::error::{Damage, Error, Result};
use crate::member::{Body, HiddenKind, Member, TableState, TreeRole};
use crate::state::Edit;
use crate::state::{Snapshot, Stamping, State};
use crate::store::log::LogReader;
use crate::store::{ExtentSet, Mirrored, Pager};
use crate::table::record;

/// One stretch of damage.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The oldest tag that has the damage, if the library's own members don't.
    pub tag: Option<String>,
    /// The member's generation that has it, where 1 is the newest, if its current version doesn't.
    pub generation: Option<usize>,
    /// The member that it is in, if any.
    pub member: Option<String>,
    /// The rows of a table that are affected, if it is not all of them.
    pub rows: Option<Range<u64>>,
    /// The same for the bytes of a blob.
    pub bytes: Option<Range<u64>>,
    /// The columns that are affected, if it is not all of them.
    pub columns: Option<Vec<String>>,
    /// What is wrong.
    pub cause: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(tag) = &self.tag {
            write!(f, "tag {tag:?}{} ", if self.member.is_some() { "," } else { ":" })?;
        }
        if let Some(member) = &self.member {
            write!(f, "member {member:?}")?;
            self.generation.iter().try_for_each(|back| write!(f, ", generation -{back}"))?;
            for (unit, range) in [("rows", &self.rows), ("bytes", &self.bytes)] {
                if let Some(range) = range {
                    write!(f, ", {unit} {}-{}", range.start, range.end.saturating_sub(1))?;
                }
            }
            if let Some(columns) = &self.columns {
                write!(f, ", columns {}", crate::error::listing(columns.iter()))?;
            }
            f.write_str(": ")?;
        }
        f.write_str(&self.cause)
    }
}

impl From<&Damage> for Problem {
    fn from(damage: &Damage) -> Problem {
        Problem { rows: damage.rows.clone(), ..Problem::new(damage.member.as_deref(), &damage.cause) }
    }
}

impl Problem {
    pub(super) fn new(member: Option<&str>, cause: impl Into<String>) -> Problem {
        Problem { member: member.map(str::to_owned), cause: cause.into(), ..Problem::default() }
    }
}

/// What is wrong with the stored bytes, a bad sector included. Any other error is passed on.
pub(super) fn cause_of(error: Error) -> Result<String> {
    const EIO: i32 = 5;
    match error {
        Error::Corrupt(damage) => Ok(damage.cause),
        Error::Io { source, .. } if boundlib_io::errno(&source) == Some(EIO) => {
            Ok(format!("the device can't read it ({source})"))
        }
        other => Err(other),
    }
}

/// Rows of one tree that can't be read.
pub(super) type Hole = (Range<u64>, String);

/// One version of a member.
pub(super) struct CheckedMember {
    pub name: String,
    pub tag: Option<String>,
    pub generation: Option<usize>,
    /// The generations of this are checked apart from it.
    pub member: Arc<Member>,
    /// For each of its trees, in ascending order.
    pub holes: Vec<Vec<Hole>>,
}

impl CheckedMember {
    /// A member, then each of its generations.
    fn all(name: &str, tag: Option<&str>, member: Arc<Member>) -> Vec<CheckedMember> {
        let earlier =
            (1..).zip(member.generations.earlier.iter()).map(|(back, it)| (Some(back), Arc::new(it.clone())));
        let checked = |(generation, member): (Option<usize>, Arc<Member>)| {
            let holes = vec![Vec::new(); member.current().trees().len()];
            CheckedMember { name: name.to_owned(), tag: tag.map(str::to_owned), generation, member, holes }
        };
        [(None, member.clone())].into_iter().chain(earlier).map(checked).collect()
    }

    pub fn is_intact(&self) -> bool {
        self.holes.iter().all(Vec::is_empty)
    }

    /// The columns that depend on a tree, and whether it is a dictionary's, on which all their rows do.
    pub fn columns_of(&self, tree: usize) -> (Vec<usize>, bool) {
        let Body::Table(table) = &self.member.body else { return (Vec::new(), false) };
        match table.all_trees()[tree].2 {
            TreeRole::Group(group) => (table.definition.groups[group].columns.clone(), false),
            TreeRole::Dictionary(dictionary) => {
                let mut columns = table.definition.columns.iter();
                (
                    columns
                        .position(|column| column.dictionaries.contains(&dictionary))
                        .into_iter()
                        .collect(),
                    true,
                )
            }
            TreeRole::Hidden(_) => (Vec::new(), true),
        }
    }

    /// The kind of hidden table that a tree belongs to, if any.
    fn hidden_kind(&self, tree: usize) -> Option<HiddenKind> {
        let Body::Table(table) = &self.member.body else { return None };
        if let TreeRole::Hidden(index) = table.all_trees()[tree].2 {
            Some(table.hidden[index].kind)
        } else {
            None
        }
    }

    /// Makes it intact if all its damage is to one copy of its codebook.
    pub fn mend_codebook(&mut self, pager: &Pager) {
        let mut damaged = (0..self.holes.len()).filter(|&tree| !self.holes[tree].is_empty());
        if let Body::Table(table) = &self.member.body
            && !self.is_intact()
            && damaged.all(|tree| self.hidden_kind(tree) == Some(HiddenKind::Codebook))
            && let mut table = TableState::clone(table)
            && matches!(table.mend_codebook(pager, &mut Vec::new()), Ok(true))
        {
            self.member = Arc::new(self.member.with_body(Body::Table(Arc::new(table))));
            self.holes.clear();
        }
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> + '_ {
        let holes = self
            .holes
            .iter()
            .enumerate()
            .flat_map(|(tree, holes)| holes.iter().map(move |hole| (tree, hole)));
        holes.map(|(tree, (rows, cause))| {
let cause = match self.hidden_kind(tree) {
None => cause.clone(),
Some(HiddenKind::Codebook) => format!("a copy of its codebook is damaged: {cause}. While the other is whole, `boundlib compact` repairs it"),
Some(_) => format!("an index or its bounds are damaged: {cause}. No row is lost, and `boundlib compact` builds them again"), };
let problem = Problem { tag: self.tag.clone(), generation: self.generation, ..Problem::new(Some(&self.name), cause) };
if self.hidden_kind(tree).is_some() { return problem; }
let Body::Table(table) = &self.member.body else {
                return Problem { bytes: Some(rows.clone()), ..problem };
            };
            let ((columns, is_dictionary), fields) =
                (self.columns_of(tree), table.definition.schema().fields());
            let names = columns.iter().map(|&column| fields[column].name().clone());
            let columns = (columns.len() < fields.len()).then(|| names.collect());
            Problem { rows: (!is_dictionary).then(|| rows.clone()), columns, ..problem }
        })
    }
}

pub(super) struct DamageScan {
    pub state: State,
    pub members: Vec<CheckedMember>,
    /// Damage to the log and the catalog.
    pub problems: Vec<Problem>,
    /// The blocks of the checkpoint's catalog and members, as far as they were found.
    pub extents: Vec<Extent>,
    pub checked_bytes: u64,
    /// The members' blocks that have been checked.
    seen: ExtentSet,
}

impl DamageScan {
    /// Replays the log of `state` as far as commit `last`, and checks every page. Its pool must be new, or it
    /// would answer for the disk.
    pub fn of(state: State, last: u64) -> Result<DamageScan> {
        let mut scan = DamageScan {
            state,
            members: Vec::new(),
            problems: Vec::new(),
            extents: Vec::new(),
            checked_bytes: 0,
            seen: ExtentSet::default(),
        };
        scan.replay(last)?;
        scan.list_members()?;
        let (mut checker, mut own) = (Checker::new(Snapshot::new(scan.state.clone())), Vec::new());
        for (index, checked) in scan.members.iter().enumerate() {
            // Nothing is left out, so that a block with two owners is listed twice.
            checker.add_member(index, checked, &ExtentSet::default(), &mut own)?;
        }
        scan.note(checker)?;
        scan.seen.extend(own.iter().copied().filter(|_| !scan.state.tags.is_empty()));
        scan.extents.extend(own);
        Ok(scan)
    }

    /// Checks what the tags have beyond that, and lists it after the library's own members.
    pub fn check_tags(&mut self) -> Result<()> {
        let DamageScan { state, members, problems, seen, .. } = self;
        let mut checker = Checker::new(Snapshot::new(state.clone()));
        let mut unlisted = |tag: Option<&str>, error| {
            let cause = format!(
                "part of the list of {} can't be read: {}",
                tag.map_or("tags", |_| "its members"),
                cause_of(error)?
            );
            problems.push(Problem { tag: tag.map(str::to_owned), ..Problem::new(None, cause) });
            Ok(())
        };
        for tag in state.tags.intact(&state.pager, &mut |error| unlisted(None, error))? {
            let mut nodes = Vec::new();
            let mut enter = |node: &Mirrored| {
                nodes.push(node.first.extent());
                !seen.contains(node.first.block)
            };
            for (name, member) in tag
                .members()
                .members(&state.pager, &mut enter, &mut |error| unlisted(Some(&tag.name), error))?
            {
                let Some(member) =
                    member.map(Some).or_else(|error| unlisted(Some(&tag.name), error).map(|()| None))?
                else {
                    continue;
                };
                for checked in CheckedMember::all(&name, Some(&tag.name), member) {
                    let mut own = Vec::new();
                    checker.add_member(members.len(), &checked, seen, &mut own)?;
                    members.extend((!own.is_empty()).then_some(checked));
                    seen.extend(own);
                }
            }
            seen.extend(nodes);
        }
        self.note(checker)
    }

    fn note(&mut self, checker: Checker) -> Result<()> {
        let (mut found, checked_bytes) = checker.finish()?;
        self.checked_bytes += checked_bytes;
        found.sort_by_key(|(place, (rows, _))| (*place, rows.start));
        for ((member, tree), (rows, cause)) in found {
            let holes = &mut self.members[member].holes[tree];
            match holes.last_mut() {
                Some((last, _)) if last.end >= rows.start => last.end = last.end.max(rows.end),
                _ => holes.push((rows, cause)),
            }
        }
        Ok(())
    }

    /// Applies the frames before any damage. A member stops at the last commit that can be applied to it.
    fn replay(&mut self, last: u64) -> Result<()> {
        let (pager, root) = (self.state.pager.clone(), self.state.root.clone());
        let Some(extent) = root.log.filter(|_| last > root.commit) else { return Ok(()) };
        let log = LogReader {
            pager: &pager,
            extent,
            salt: root.log_salt,
            position: 0,
            next_commit: root.commit + 1,
        };
        let (frames, damage) = log.intact_frames();
        let (mut edit, mut stopped) = (Edit::new(self.state.clone(), None), BTreeSet::new());
        let records =
            frames.iter().flat_map(|frame| frame.records.iter().map(|record| (record, &frame.stamp)));
        for (record, stamp) in records.take((last - root.commit) as usize) {
            edit.stamping = Stamping::Logged(stamp.clone());
            let before = edit.state.catalog.clone();
            edit.state.commit += 1;
            let commit = edit.state.commit;
            let lost = |cause| format!("the changes from commit {commit} on can't be applied: {cause}");
            let changes = record::changes(record).or_else(|error| {
                cause_of(error)
                    .map(|cause| self.problems.push(Problem::new(None, lost(cause))))
                    .map(|()| Vec::new())
            })?;
            for (name, change) in changes {
                if !stopped.contains(name)
                    && let Err(error) = record::replay(&mut edit, change)
                {
                    self.problems.push(Problem::new(Some(name), lost(cause_of(error)?)));
                    stopped.insert(name);
                    if let Ok(Some(member)) = before.get(&pager, name) {
                        edit.set(name, Some(Member::clone(&member)))?;
                    }
                }
            }
        }
        let commit = edit.state.commit;
        let is_short = last != u64::MAX && commit < last;
        let end = frames.last().map_or(0, |frame| frame.end);
        if let Some(error) = damage.filter(|_| commit < last).or_else(|| is_short.then(|| log.damaged(end))) {
            let cause = format!("any commits after number {commit} can't be read: {}", cause_of(error)?);
            self.problems.push(Problem::new(None, cause));
        }
        let effects;
        (self.state, effects) = edit.finish();
        self.extents = effects.freed;
        Ok(())
    }

    fn list_members(&mut self) -> Result<()> {
        let (DamageScan { state, members, problems, extents, .. }, mut names) = (self, Vec::new());
        let mut unlisted = |error| {
            let cause = format!(
                "part of the catalog, with the members that it lists, can't be read: {}",
                cause_of(error)?
            );
            problems.push(Problem::new(None, cause));
            Ok(())
        };
        let mut stored = |mirrored: &Mirrored| extents.extend(mirrored.extents());
        let walked = state.catalog.walk(
            &state.pager,
            &mut stored,
            &mut |name| names.push(name.to_owned()),
            &mut unlisted,
        );
        walked.or_else(unlisted)?;
        for name in names {
            match state.catalog.get(&state.pager, &name) {
                Ok(Some(member)) => members.extend(CheckedMember::all(&name, None, member)),
                Ok(None) => problems.push(Problem::new(Some(&name), "the catalog is malformed")),
                Err(error) => problems.push(Problem::new(Some(&name), cause_of(error)?)),
            }
        }
        Ok(())
    }
}
