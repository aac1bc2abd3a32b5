//! Tags and generations against a model, through crashes, readers and copies. Each block must be free, or
//! reachable from the present, a tag, a generation or a reader: none leaks, and none is reused early.

use std::collections::BTreeMap;

use boundlib::replica::{self, Plan, Refusal, Request};
use boundlib::{Error, Library, Mode, Owner, Result, Snapshot};
use boundlib_io::BLOCK_BYTES;
use boundlib_io::sim::SimDisk;
use fastrand::Rng;

use crate::model::{Content, Model, audit, batch, content, contents, noise};
use crate::power::{Machine, Moment};
use crate::workload::{Change, Workload};
use crate::{for_seeds, open};

/// A member's versions, the current one first, and how many generations it keeps.
type Members = BTreeMap<String, (Vec<Content>, usize)>;

#[derive(Clone, Default, PartialEq)]
struct World {
    members: Members,
    tags: BTreeMap<String, Members>,
}

#[derive(Debug)]
enum Step {
    Change(Change),
    Tag(String),
    DropTag(String),
    Restore(String, Option<String>),
    Keep(String, usize),
    RollBack(String),
    Transaction(Vec<Step>),
    RolledBack(Vec<Step>),
}

fn members_of(library: &Library) -> Result<Members> {
    let read = |name: String| {
        let info = library.member_info(&name)?;
        let mut versions = vec![content(&library.snapshot()?, &name)?];
        for back in 1..=info.generations.len() {
            versions.push(content(&library.at_generation(&name, back)?.snapshot()?, &name)?);
        }
        Ok((name, (versions, info.keep)))
    };
    library.names()?.into_iter().map(read).collect()
}

impl World {
    fn of(library: &Library) -> World {
        let tagged =
            |tag: boundlib::TagInfo| (tag.name.clone(), members_of(&library.at(&tag.name).unwrap()).unwrap());
        World {
            members: members_of(library).unwrap(),
            tags: library.tags().unwrap().into_iter().map(tagged).collect(),
        }
    }

    fn current(&self) -> Model {
        self.members.iter().map(|(name, (versions, _))| (name.clone(), versions[0].clone())).collect()
    }

    fn next(&self, workload: &mut Workload, depth: u8) -> Step {
        let random = &mut workload.random;
        let (tag, member) = (random.choice(&self.tags), random.choice(&self.members));
        match (random.u8(..20), tag, member) {
            (0..=2, ..) if self.tags.len() < 4 => Step::Tag(format!("tag {}", random.u32(..))),
            (2 | 3, Some((tag, _)), _) => Step::DropTag(tag.clone()),
            (4, Some((tag, _)), _) => Step::Restore(tag.clone(), None),
            (5 | 6, Some((tag, members)), _) => {
                Step::Restore(tag.clone(), random.choice(members.keys()).cloned())
            }
            (7 | 8, _, Some((name, _))) => Step::Keep(name.clone(), random.usize(..3)),
            (9 | 10, _, Some((name, (versions, _)))) if versions.len() > 1 => Step::RollBack(name.clone()),
            (kind @ 11..=13, ..) if depth < 2 => {
                let mut world = self.clone();
                let mut next = || {
                    let step = world.next(workload, depth + 1);
                    world.predict(&step);
                    step
                };
                let steps = vec![next(), next(), next()];
                if kind == 13 { Step::RolledBack(steps) } else { Step::Transaction(steps) }
            }
            _ => match workload.next(&self.current()) {
                Change::Compact { .. } if depth > 0 => self.next(workload, depth),
                change => Step::Change(change),
            },
        }
    }

    fn predict(&mut self, step: &Step) {
        match step {
            Step::Change(change) => self.predict_change(change),
            Step::Tag(name) => _ = self.tags.insert(name.clone(), self.members.clone()),
            Step::DropTag(name) => _ = self.tags.remove(name),
            Step::Restore(tag, None) => self.members = self.tags[tag].clone(),
            Step::Restore(tag, Some(name)) => {
                _ = self.members.insert(name.clone(), self.tags[tag][name].clone())
            }
            Step::Keep(name, keep) => self.members.get_mut(name).unwrap().1 = *keep,
            Step::RollBack(name) => _ = self.members.get_mut(name).unwrap().0.remove(0),
            Step::Transaction(steps) => steps.iter().for_each(|step| self.predict(step)),
            Step::RolledBack(_) => {}
        }
        self.members.values_mut().for_each(|(versions, keep)| versions.truncate(*keep + 1));
    }

    fn predict_change(&mut self, change: &Change) {
        let mut after = self.current();
        change.predict(&mut after);
        let (name, (own, own_keep)) = match change {
            Change::Transaction(changes) => {
                return changes.iter().for_each(|change| self.predict(&Step::Change(change.clone())));
            }
            Change::Write(name, ..) | Change::Blob(name, ..) | Change::Copy(_, name) => {
                (name, (vec![after[name].clone()], 0))
            }
            Change::Rename(from, to) => (to, self.members.remove(from).unwrap()),
            _ => {
                return self
                    .members
                    .retain(|name, (versions, _)| after.remove(name).map(|now| versions[0] = now).is_some());
            }
        };
        let (old, keep) = self.members.remove(name).unwrap_or_default();
        self.members.insert(
            name.clone(),
            ([&own[..1], &old, &own[1..]].concat(), if keep > 0 { keep } else { own_keep }),
        );
    }
}

impl Step {
    /// Adds to `lent` snapshots from inside transactions, which outlive them.
    fn apply(&self, library: &Library, lent: &mut Vec<(Snapshot, Model)>) -> Result<()> {
        let mut all = |library: &Library, steps: &[Step]| {
            for step in steps {
                step.apply(library, lent)?;
                if matches!(step, Step::Change(Change::Write(..) | Change::Blob(..))) {
                    let snapshot = library.snapshot()?;
                    lent.push((snapshot.clone(), contents(&snapshot)?));
                }
            }
            Ok(())
        };
        match self {
            Step::Change(change) => change.apply(library),
            Step::Tag(name) => library.tag(name),
            Step::DropTag(name) => library.drop_tag(name),
            Step::Restore(tag, name) => {
                library.restore(tag, name.as_deref().as_ref().map(std::slice::from_ref))
            }
            Step::Keep(name, keep) => library.keep_generations(name, *keep),
            Step::RollBack(name) => library.roll_back(name),
            Step::Transaction(steps) => library.transaction(|| all(library, steps)),
            Step::RolledBack(steps) => all(&*library.begin()?, steps),
        }
    }
}

#[track_caller]
fn assert_sound(library: &Library, disk: &SimDisk, allowed: &[&World]) -> World {
    let world = World::of(library);
    assert!(allowed.contains(&&world), "it holds neither the last commit nor the one in flight");
    assert_eq!(library.verify().unwrap().problems, []);
    audit(library, disk.size_blocks()).unwrap();
    world
}

/// Does what the mover does, and returns the size of what it sent.
fn update_copy(source: &Library, copy: &Library, sends_whole: bool) -> Result<u64, Refusal> {
    let request = Request { sends_whole, ..Request::default() };
    let delta =
        match replica::plan(source, &replica::holding(Some(copy), &request).unwrap(), &request).unwrap() {
            Plan::Send(delta) => delta,
            Plan::Current => return Ok(0),
            Plan::Refused(refusal) => return Err(refusal),
        };
    let read = |offset, buffer: &mut [u8]| delta.read(offset, buffer);
    replica::apply(copy, delta.size_bytes(), &read, &request).unwrap().map(|()| delta.size_bytes())
}

#[test]
fn versions_match_a_model_while_readers_and_a_copy_follow() {
    for_seeds(6, |seed| {
        let (disk, copy_disk, mut workload, mut world) =
            (SimDisk::new(), SimDisk::new(), Workload::new(seed), World::default());
        let (mut library, copy) =
            (open(&disk, Mode::Create).unwrap(), open(&copy_disk, Mode::Create).unwrap());
        let (mut readers, mut lent, mut random) = (Vec::new(), Vec::new(), Rng::with_seed(!seed));
        for number in 0..50 {
            let step = world.next(&mut workload, 0);
            println!("seed {seed}, step {number}: {step:?}");
            world.predict(&step);
            step.apply(&library, &mut lent).unwrap();
            match random.u8(..10) {
                // The next writer knows only what is in the file.
                0 | 1 => library = library.close().and_then(|()| open(&disk, Mode::Append)).unwrap(),
                2 => readers.push((open(&disk, Mode::Read).unwrap(), world.clone())),
                3 => {
                    if let Err(refusal) = update_copy(&library, &copy, false) {
                        assert_eq!(refusal, Refusal::Lacking);
                        update_copy(&library, &copy, true).unwrap();
                    }
                    assert_sound(&copy, &copy_disk, &[&world]);
                }
                4 => _ = assert_sound(&library, &disk, &[&world]),
                _ => {}
            }
            // A reader has read nothing until now, so its pool can't hide a block that was reused.
            for (reader, held) in readers.extract_if(.., |_| random.u8(..8) == 0) {
                assert!(World::of(&reader) == held && reader.verify().unwrap().ok);
            }
            for (snapshot, held) in lent.extract_if(.., |_| random.u8(..6) == 0) {
                assert!(contents(&snapshot).unwrap() == held);
            }
        }
        assert_sound(&library, &disk, &[&world]);
        1
    });
}

#[test]
fn after_any_crash_the_versions_are_those_of_a_commit_and_no_block_is_lost() {
    let count = for_seeds(150, |seed| {
        let (mut workload, mut random, blank) = (Workload::new(seed), Rng::with_seed(!seed), SimDisk::new());
        drop(open(&blank, Mode::Create).unwrap());
        let (mut machine, mut world, mut crash_points) =
            (Machine::start(&Moment::of(blank), None), World::default(), 0);
        let (mut library, mut reader) = (open(&machine.disk, Mode::Append).unwrap(), None);
        machine.moments();
        for number in 0..25 {
            let (before, step) = (world.clone(), world.next(&mut workload, 0));
            println!("seed {seed}, step {number}: {step:?}");
            world.predict(&step);
            step.apply(&library, &mut Vec::new()).unwrap();
            let moments = machine.moments();
            for moment in &moments {
                let disk = Machine::start(&moment.cut(&mut random, false), None).disk;
                assert_sound(&open(&disk, Mode::Append).unwrap(), &disk, &[&before, &world]);
                crash_points += 1;
            }
            match (random.u8(..8), random.choice(moments)) {
                // The work goes on from a power cut, or from a killed writer.
                (kind @ 0..=1, Some(moment)) => {
                    machine = Machine::start(
                        &if kind == 0 { moment.cut(&mut random, false) } else { moment },
                        None,
                    );
                    library = open(&machine.disk, Mode::Append).unwrap();
                    world = assert_sound(&library, &machine.disk, &[&before, &world]);
                    machine.moments();
                }
                // An idle reader has births stored, and checkpoints excluded above the horizon.
                (2, _) => _ = reader.insert(open(&machine.disk, Mode::Read).unwrap()),
                _ => {}
            }
        }
        crash_points
    });
    println!("{count} crash points");
}

fn blocks_of(library: &Library, owner: &Owner) -> u64 {
    library.block_map().unwrap().iter().filter(|span| span.owner == *owner).map(|span| span.blocks).sum()
}

fn large(seed: u64) -> &'static [u8] {
    noise(seed, 200 * BLOCK_BYTES)
}

#[test]
fn an_idle_reader_holds_only_what_it_can_see() {
    let disk = SimDisk::new();
    let reload = |seed| _ = open(&disk, Mode::Append).unwrap().write_blob("blob", large(seed)).unwrap();
    reload(0);
    let reader = open(&disk, Mode::Read).unwrap();
    let seen_blocks = reader.info().unwrap().used_blocks;
    (1..8).for_each(reload);
    // The reader's copy, the current one, and room for the next.
    assert!(disk.size_blocks() < 4 * seen_blocks, "{}", disk.size_blocks());
    let writer = open(&disk, Mode::Append).unwrap();
    let table = writer.write_batch("t", &batch("t", &[0])).unwrap();
    (1..120).for_each(|id| _ = table.append_batch(&batch("t", &[id])).unwrap());
    writer.close().unwrap();

    let info = open(&disk, Mode::Read).unwrap().info().unwrap();
    assert!((200..=seen_blocks).contains(&info.waiting_blocks), "{info:?}");
    assert!(reader.read_blob("blob").unwrap() == large(0));
}

#[test]
fn a_snapshot_between_pinned_ones_expires_but_a_tag_does_not() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a.blib");
    let library = Library::open(&path, Mode::Create).unwrap();
    let _idle = Library::open(&path, Mode::Read).unwrap();
    library.write_blob("blob", large(1)).unwrap();
    library.tag("first").unwrap();
    let tokens =
        [&library, &library.at("first").unwrap()].map(|library| library.snapshot().unwrap().token().unwrap());
    (2..5).for_each(|seed| _ = library.write_blob("blob", large(seed)).unwrap());
    let reopen = |token| Library::open_snapshot(token, &Default::default());
    assert!(matches!(reopen(&tokens[0]), Err(Error::SnapshotExpired(_))));
    assert!(reopen(&tokens[1]).unwrap().read_blob("blob").unwrap() == large(1));
    library.drop_tag("first").and_then(|()| library.tag("first")).unwrap();
    assert!(matches!(reopen(&tokens[1]), Err(Error::SnapshotExpired(_))));
}

/// Tags "a" and "b" share one blob, "b" shares another with the library, and each has one to itself.
fn overlapping(library: &Library) {
    let write = |name, seed| _ = library.write_blob(name, large(seed)).unwrap();
    write("both", 1);
    write("own", 2);
    library.tag("a").unwrap();
    write("own", 3);
    write("kept", 4);
    library.tag("b").unwrap();
    library.remove("both").and_then(|()| library.remove("own")).unwrap();
}

#[test]
fn dropping_a_tag_frees_what_the_report_says_it_alone_holds() {
    let library = open(&SimDisk::new(), Mode::Create).unwrap();
    overlapping(&library);
    library.compact(false).unwrap();
    let held = |library: &Library| library.info().unwrap().tag_blocks;
    for (tag, blobs) in [("a", 1), ("b", 2)] {
        let (before, alone) =
            (held(&library), library.info().unwrap().tags[0].size_bytes.unwrap() / BLOCK_BYTES as u64);
        assert_eq!((alone / 200, blocks_of(&library, &Owner::Tag(tag.into())) / 200), (blobs, 2));
        library.drop_tag(tag).unwrap();
        assert_eq!(before - held(&library), alone);
    }
    assert!(library.info().unwrap().used_blocks < 240);
}

#[test]
fn restoring_writes_no_pages_unless_a_renamed_member_has_them() {
    let disk = SimDisk::new();
    let library = open(&disk, Mode::Create).unwrap();
    overlapping(&library);
    let used = || library.info().unwrap().used_blocks / 100;
    let before = used();
    library.restore("a", Some(&["own"])).unwrap();
    assert_eq!(used(), before);
    library.rename("kept", "renamed", false).unwrap();
    library.restore("b", Some(&["kept"])).unwrap();
    assert_eq!(used(), before + 2);
    library.drop_tag("b").and_then(|()| library.remove("renamed")).unwrap();
    assert!(library.verify().unwrap().ok && library.read_blob("kept").unwrap() == large(4));
}

#[test]
fn a_later_copy_sends_only_changed_pages_and_leaves_the_copys_own_tags() {
    let disk = SimDisk::new();
    let (source, copy) = (open(&SimDisk::new(), Mode::Create).unwrap(), open(&disk, Mode::Create).unwrap());
    overlapping(&source);
    let sent_blobs = || update_copy(&source, &copy, false).unwrap() / large(0).len() as u64;
    assert_eq!(sent_blobs(), 4);
    copy.tag("mine").unwrap();
    source.restore("a", None).and_then(|()| source.tag("c")).and_then(|()| source.drop_tag("a")).unwrap();
    assert_eq!(sent_blobs(), 0);
    assert_eq!(copy.tags().unwrap().iter().map(|tag| &*tag.name).collect::<Vec<_>>(), ["b", "mine", "c"]);
    assert_eq!(copy.tags().unwrap()[2].changed, source.tags().unwrap()[1].changed);
    source.tag("mine").unwrap();
    assert!(matches!(update_copy(&source, &copy, false), Err(Refusal::Exists(_))));
    source.drop_tag("mine").and_then(|()| copy.drop_tag("mine")).unwrap();
    assert_sound(&copy, &disk, &[&World::of(&source)]);
}

#[test]
fn salvage_and_copy_to_carry_versions_and_damage_to_a_tag_costs_only_its_member() {
    let (disk, directory) = (SimDisk::new(), tempfile::tempdir().unwrap());
    let (library, path) = (open(&disk, Mode::Create).unwrap(), |name| directory.path().join(name));
    overlapping(&library);
    library.keep_generations("kept", 2).and_then(|()| library.write_blob("kept", &b"new"[..])).unwrap();
    library.copy_to(path("copy"), &Default::default()).unwrap();
    assert_eq!(Library::salvage(path("copy"), path("whole")).unwrap().lost, []);
    for name in ["copy", "whole"] {
        let copy = Library::open(path(name), Mode::Read).unwrap();
        assert!(World::of(&copy) == World::of(&library) && copy.verify().unwrap().ok);
        assert!(copy.info().unwrap().used_blocks < 4 * 200 + 60);
        assert_eq!(copy.member_info("kept").unwrap().changed, library.member_info("kept").unwrap().changed);
    }

    let at = disk.to_bytes().windows(64).position(|bytes| bytes == &large(2)[..64]).unwrap();
    let owned: Vec<_> = library
        .block_map()
        .unwrap()
        .into_iter()
        .filter(|span| span.owner == Owner::Tag("a".into()))
        .collect();
    assert!(
        owned
            .iter()
            .any(|span| (span.start..span.start + span.blocks).contains(&(at as u64 / BLOCK_BYTES as u64)))
    );
    disk.flip(at as u64 + 100, 1);
    let [problem] = &library.verify().unwrap().problems[..] else { panic!("there is one problem") };
    assert_eq!(problem.tag.as_deref(), Some("a"));
    std::fs::write(path("rotten"), disk.to_bytes()).unwrap();
    let report = Library::salvage(path("rotten"), path("rescued")).unwrap();
    let rescued = Library::open(path("rescued"), Mode::Read).unwrap();
    assert!(report.tags[0] == "a.remnant" && report.lost[0].member == problem.member, "{report:?}");
    assert_eq!(rescued.at("a.remnant").unwrap().names().unwrap().len(), 1);
    assert!(World::of(&rescued).members == members_of(&library).unwrap() && rescued.verify().unwrap().ok);
}
