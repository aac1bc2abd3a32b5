//! The catalog: a copy-on-write B-tree from names to members.
//!
//! An inner entry's name is at most every name below it, and above every name below the entry before.
//! Nodes split by size, so a table with a large schema has a leaf to itself. Each is stored twice.
//!
//! A member is *stranded* when damage keeps the log's changes from being applied to it. It can then only be
//! removed or replaced, and until it is the catalog can't be stored: a checkpoint would drop those changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use boundlib_io::Extent;
use once_cell::race::OnceBox;

use crate::error::{Damage, Error, Result};
use crate::member::Member;
use crate::store::root::unknown_features;
use crate::store::{Batch, Charge, Mirrored, Pager, Parsed};
use crate::wire::{Put, Reader};

const KIND: u8 = b'C';
const NODE_BYTES: usize = 8000;
const HEIGHT_MAX: u8 = 32;

/// A member, parsed when it is first wanted.
struct Slot {
    /// `None` once it has changed.
    stored: Option<Box<[u8]>>,
    member: OnceBox<Arc<Member>>,
    /// For its parsed schema, once it is in a stored node.
    charge: OnceBox<Charge>,
}

#[derive(Clone)]
enum Item {
    Member(Arc<Slot>),
    Stored(Mirrored),
    Fresh(Arc<CatalogNode>),
}

type Entry = (Arc<str>, Item);

/// A name, and its member if that can be parsed.
pub(crate) type Listed = (Arc<str>, Result<Arc<Member>>);

#[derive(Clone)]
pub(crate) struct CatalogNode {
    /// Zero if the items are members.
    height: u8,
    entries: Vec<Entry>,
}

#[derive(Clone, Default)]
pub(crate) struct Catalog {
    root: Option<Item>,
    stranded: BTreeMap<String, Damage>,
}

fn malformed() -> Error {
    Error::corrupt("the catalog is malformed")
}

impl Slot {
    fn item(stored: Option<Box<[u8]>>, member: Arc<Member>) -> Item {
        Item::Member(Arc::new(Slot {
            stored,
            member: OnceBox::with_value(Box::new(member)),
            charge: OnceBox::new(),
        }))
    }

    fn member(&self, pager: &Pager, name: &str) -> Result<Arc<Member>> {
        let parse = || {
            Member::decode(self.stored.as_deref().unwrap_or(&[]), name)
                .map(|member| Box::new(Arc::new(member)))
        };
        let member = self.member.get_or_try_init(parse).map_err(|error| error.in_member(name))?;
        if self.stored.is_some() {
            self.charge.get_or_init(|| Box::new(pager.charge(member.memory_bytes())));
        }
        Ok(member.clone())
    }
}

fn entry_bytes((name, item): &Entry) -> usize {
    name.len()
        + match item {
            Item::Member(slot) => match (&slot.stored, slot.member.get()) {
                (Some(stored), _) => stored.len() + 3,
                (None, member) => member.map_or(0, |member| member.entry_bytes()) + 16,
            },
            _ => 28,
        }
}

impl Item {
    /// The node, which must be below its parent's height.
    fn node(&self, pager: &Pager, below: u8) -> Result<Arc<CatalogNode>> {
        let node = match self {
            Item::Stored(mirrored) => mirrored.parsed::<CatalogNode>(pager)?,
            Item::Fresh(node) => node.clone(),
            Item::Member(_) => return Err(malformed()),
        };
        if node.height < below { Ok(node) } else { Err(malformed()) }
    }
}

impl CatalogNode {
    /// The entry that `name` would be at or under.
    fn position(&self, name: &str) -> usize {
        self.entries.partition_point(|(key, _)| **key <= *name).saturating_sub(1)
    }
}

impl Catalog {
    pub fn new(root: Option<Mirrored>) -> Catalog {
        Catalog { root: root.map(Item::Stored), stranded: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.root.is_none()
    }

    pub fn get(&self, pager: &Pager, name: &str) -> Result<Option<Arc<Member>>> {
        match self.stranded.get(name) {
            Some(damage) => Err(Error::Corrupt(Box::new(damage.clone()))),
            None => self.listed(pager, name),
        }
    }

    pub fn strand(&mut self, name: &str, damage: Damage) {
        self.stranded.insert(name.to_owned(), Damage { member: Some(name.to_owned()), ..damage });
    }

    pub fn is_stranded(&self, name: &str) -> bool {
        self.stranded.contains_key(name)
    }

    /// Fails while any member is stranded.
    pub fn check_storable(&self) -> Result<()> {
        let Some(damage) = self.stranded.values().next() else { return Ok(()) };
        let cause = format!(
            "{}. A commit would drop them, so none is taken unless it removes or replaces {}",
            damage.cause,
            crate::error::listing(self.stranded.keys())
        );
        Err(Error::Corrupt(Box::new(Damage { cause, ..damage.clone() })))
    }

    /// Gives a stranded member too, whose blocks are right but whose rows are out of date.
    pub fn listed(&self, pager: &Pager, name: &str) -> Result<Option<Arc<Member>>> {
        let Some(root) = &self.root else { return Ok(None) };
        let mut node = root.node(pager, u8::MAX)?;
        loop {
            node = match &node.entries[node.position(name)] {
                (key, Item::Member(slot)) => {
                    return (**key == *name).then(|| slot.member(pager, name)).transpose();
                }
                (_, item) => item.node(pager, node.height)?,
            };
        }
    }

    /// Sets or removes a member, and adds the stored nodes that this displaces to `freed`.
    pub fn set(
        &mut self,
        pager: &Pager,
        name: &str,
        member: Option<Member>,
        freed: &mut Vec<Extent>,
    ) -> Result<()> {
        let item = member.map(|member| Slot::item(None, Arc::new(member)));
        let (mut level, mut height) = match &self.root {
            Some(root) => set_below(pager, root, u8::MAX, name, item, freed)?,
            None => (split(item.map(|item| (name.into(), item)).into_iter().collect(), 0), 0),
        };
        while level.len() > 1 {
            height += 1;
            level = split(level, height);
        }
        self.root = level.pop().map(|(_, root)| root);
        self.stranded.remove(name);
        Ok(())
    }

    /// Every name, in order.
    pub fn names(&self, pager: &Pager) -> Result<Vec<String>> {
        let mut names = Vec::new();
        self.walk(pager, &mut |_| {}, &mut |name| names.push(name.to_owned()), &mut Err)?;
        Ok(names)
    }

    /// The first few names that can be read, for a message.
    pub fn first_names(&self, pager: &Pager, count: usize) -> Vec<Arc<str>> {
        let (mut names, mut pending) =
            (Vec::new(), Vec::from_iter(self.root.clone().map(|root| (root, u8::MAX))));
        while names.len() < count
            && let Some(Ok(node)) = pending.pop().map(|(item, below)| item.node(pager, below))
        {
            match node.height {
                0 => names.extend(node.entries.iter().map(|(name, _)| name.clone())),
                height => pending
                    .extend(node.entries.iter().take(count).rev().map(|(_, item)| (item.clone(), height))),
            }
        }
        names
    }

    /// Shows `stored` each stored node and `named` each name. A node that can't be read goes to `damaged`,
    /// and the walk goes on without it if that returns `Ok`.
    pub fn walk(
        &self,
        pager: &Pager,
        stored: &mut dyn FnMut(&Mirrored),
        named: &mut dyn FnMut(&str),
        damaged: &mut dyn FnMut(Error) -> Result<()>,
    ) -> Result<()> {
        let mut enter = |mirrored: &Mirrored| {
            stored(mirrored);
            true
        };
        self.walk_slots(pager, &mut enter, &mut |name, _| named(name), damaged)
    }

    /// The members, stranded ones too, but for those below a stored node for which `enter` returns false.
    pub fn members(
        &self,
        pager: &Pager,
        enter: &mut dyn FnMut(&Mirrored) -> bool,
        damaged: &mut dyn FnMut(Error) -> Result<()>,
    ) -> Result<Vec<Listed>> {
        let mut members = Vec::new();
        self.walk_slots(
            pager,
            enter,
            &mut |name, slot| members.push((name.clone(), slot.member(pager, name))),
            damaged,
        )?;
        Ok(members)
    }

    fn walk_slots(
        &self,
        pager: &Pager,
        enter: &mut dyn FnMut(&Mirrored) -> bool,
        found: &mut dyn FnMut(&Arc<str>, &Slot),
        damaged: &mut dyn FnMut(Error) -> Result<()>,
    ) -> Result<()> {
        let mut pending: Vec<(Entry, u8)> =
            self.root.iter().map(|root| (("".into(), root.clone()), u8::MAX)).collect();
        let mut last: Option<Arc<str>> = None;
        while let Some(((name, item), below)) = pending.pop() {
            match &item {
                // Names that don't ascend could be one node reached over and over.
                Item::Member(_) if last.as_ref().is_some_and(|last| *last >= name) => return Err(malformed()),
                Item::Member(slot) => {
                    found(last.insert(name), slot);
                    continue;
                }
                Item::Stored(mirrored) if !enter(mirrored) => continue,
                Item::Stored(_) | Item::Fresh(_) => {}
            }
            match item.node(pager, below) {
                Ok(node) => {
                    pending.extend(node.entries.iter().rev().map(|entry| (entry.clone(), node.height)))
                }
                Err(error) => damaged(error)?,
            }
        }
        Ok(())
    }

    /// Stores all that is fresh, and returns the root.
    pub fn persist(
        &mut self,
        pager: &Pager,
        batch: &mut Batch,
        freed: &mut Vec<Extent>,
    ) -> Result<Option<Mirrored>> {
        self.check_storable()?;
        let Some(root) = &mut self.root else { return Ok(None) };
        persist_item("", root, pager, batch, freed)?;
        if let Item::Stored(mirrored) = root { Ok(Some(*mirrored)) } else { Err(malformed()) }
    }
}

/// What becomes of the node at `parent_item`: no nodes, one or several, and their height.
fn set_below(
    pager: &Pager,
    parent_item: &Item,
    below: u8,
    name: &str,
    item: Option<Item>,
    freed: &mut Vec<Extent>,
) -> Result<(Vec<Entry>, u8)> {
    let node = parent_item.node(pager, below)?;
    let (mut entries, position) = (node.entries.clone(), node.position(name));
    if node.height > 0 {
        let (children, _) = set_below(pager, &entries[position].1, node.height, name, item, freed)?;
        entries.splice(position..=position, children);
    } else {
        let span = match (*entries[position].0).cmp(name) {
            std::cmp::Ordering::Less => position + 1..position + 1,
            std::cmp::Ordering::Equal => position..position + 1,
            std::cmp::Ordering::Greater => position..position,
        };
        entries.splice(span, item.map(|item| (name.into(), item)));
    }
    if let Item::Stored(mirrored) = parent_item {
        freed.extend(mirrored.extents());
        pager.forget(&mirrored.first);
    }
    Ok((split(entries, node.height), node.height))
}

fn split(mut entries: Vec<Entry>, height: u8) -> Vec<Entry> {
    let Some((first, _)) = entries.first() else { return Vec::new() };
    if entries.len() == 1 || entries.iter().map(entry_bytes).sum::<usize>() <= NODE_BYTES {
        return vec![(first.clone(), Item::Fresh(Arc::new(CatalogNode { height, entries })))];
    }
    let right = entries.split_off(entries.len() / 2);
    [entries, right].into_iter().flat_map(|half| split(half, height)).collect()
}

fn persist_item(
    name: &str,
    item: &mut Item,
    pager: &Pager,
    batch: &mut Batch,
    freed: &mut Vec<Extent>,
) -> Result<()> {
    match item {
        Item::Member(slot) if slot.stored.is_none() => {
            let member = slot.member(pager, name)?;
            // Only a replay can have changed such a member, and it kept none of those features up to date.
            if member.write_features != 0 {
                let thing = format!("member {name:?}, which has changes in the log,");
                return Err(unknown_features(&thing, "store", member.write_features));
            }
            let member = member.persist(pager, batch, freed).map_err(|error| error.in_member(name))?;
            *item = Slot::item(Some(member.encode().into()), Arc::new(member));
        }
        Item::Fresh(node) => {
            let mut node = CatalogNode::clone(node);
            let mut out = vec![KIND, node.height];
            out.put_varint(node.entries.len() as u64);
            for (name, child) in &mut node.entries {
                persist_item(name, child, pager, batch, freed)?;
                out.put_bytes(name.as_bytes());
                match child {
                    Item::Member(slot) => out.put_bytes(slot.stored.as_deref().ok_or_else(malformed)?),
                    Item::Stored(mirrored) => mirrored.encode(&mut out),
                    Item::Fresh(_) => return Err(malformed()),
                }
            }
            let mirrored = Mirrored::put(batch, &out)?;
            pager.remember(&mirrored.first, node);
            *item = Item::Stored(mirrored);
        }
        Item::Member(_) | Item::Stored(_) => {}
    }
    Ok(())
}

impl Parsed for CatalogNode {
    fn parse(bytes: &[u8]) -> Result<CatalogNode> {
        let mut reader = Reader::new(bytes, "the catalog");
        let [kind, height] = reader.array()?;
        let mut entries: Vec<Entry> = Vec::new();
        for _ in 0..reader.count()? {
            let name = reader.str()?;
            reader.require(entries.last().is_none_or(|(last, _)| **last < *name))?;
            let item = match height {
                0 => Item::Member(Arc::new(Slot {
                    stored: Some(reader.bytes()?.into()),
                    member: OnceBox::new(),
                    charge: OnceBox::new(),
                })),
                _ => Item::Stored(Mirrored::decode(&mut reader)?),
            };
            entries.push((name.into(), item));
        }
        reader.require(kind == KIND && height <= HEIGHT_MAX && !entries.is_empty())?;
        Ok(CatalogNode { height, entries })
    }

    const HOLDS_CHARGES: bool = true;

    fn memory_bytes(&self) -> usize {
        self.entries.iter().map(|entry| 128 + entry_bytes(entry)).sum()
    }
}
