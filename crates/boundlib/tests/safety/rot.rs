//! A flipped byte in every block, and a cut after every block.

use std::ops::Range;

use boundlib::{Compression, Error, Layout, Library, Mode, Owner, Problem, Span};
use boundlib_io::BLOCK_BYTES;
use boundlib_io::sim::SimDisk;

use crate::device::Quirky;
use crate::model::{Content, Model, TAGGED, batch, content};
use crate::open;
use crate::workload::Change;

pub struct Sample {
    pub disk: SimDisk,
    pub model: Model,
    pub spans: Vec<Span>,
}

impl Sample {
    /// Every kind of member, and free space. With `has_log`, its writer died after some small commits.
    pub fn new(has_log: bool) -> Sample {
        let (disk, mut model) = (SimDisk::new(), Model::new());
        let library = open(&disk, Mode::Create).unwrap();
        let write = |name: &str, ids: Range<i64>, layout, compression| {
            Change::Write(name.into(), ids, layout, compression)
        };
        let mut changes = vec![
            write("plain", 0..50, Layout::Rows, Compression::None),
            write(TAGGED, 100..140, Layout::Columns, Compression::None),
            write("packed", 200..230, Layout::Rows, Compression::Lz4),
            Change::Blob("blob".into(), 0, 6000),
            Change::Update("plain".into(), vec![49], 300),
        ];
        if has_log {
            changes.push(Change::Update("plain".into(), vec![0], 301));
            changes.push(Change::Append("packed".into(), 302..304));
            // Rot in the last frame looks like a torn write, so the last commit changes no value.
            changes.push(Change::Update("plain".into(), vec![49], 300));
        }
        for change in changes {
            change.predict(&mut model);
            change.apply(&library).unwrap();
        }
        if !has_log {
            library.close().unwrap();
        }
        let disk = disk.crash(0);
        let spans = open(&disk, Mode::Read).unwrap().block_map().unwrap();
        Sample { disk, model, spans }
    }

    /// Each block with its owner, but only the first few of a free run.
    pub fn blocks(&self) -> impl Iterator<Item = (u64, &Owner)> {
        self.spans.iter().flat_map(|span| {
            let count = if span.owner == Owner::Free { span.blocks.min(2) } else { span.blocks };
            (span.start..span.start + count).map(move |block| (block, &span.owner))
        })
    }

    /// With a flip among the first bytes of `block`, which are never padding.
    pub fn rotten(&self, block: u64) -> SimDisk {
        let disk = self.disk.duplicate();
        disk.flip(block * BLOCK_BYTES as u64 + block % 5, 1 << (block % 8));
        disk
    }

    pub fn truncated(&self, blocks: u64) -> SimDisk {
        let disk = self.disk.duplicate();
        disk.truncate(blocks);
        disk
    }
}

/// The members that can't be read. All others must be right.
fn damaged_members(library: &Library, model: &Model) -> Vec<(String, Option<Range<u64>>)> {
    let snapshot = library.snapshot().unwrap();
    let check = |(name, expected): (&String, &Content)| match content(&snapshot, name) {
        Ok(found) => {
            assert!(found == *expected, "{name} is wrong");
            None
        }
        Err(Error::Corrupt(damage)) => {
            assert_eq!((damage.library.as_deref(), damage.member.as_ref()), (Some("sim.blib"), Some(name)));
            Some((name.clone(), damage.rows))
        }
        Err(other) => panic!("{name}: {other}"),
    };
    model.iter().filter_map(check).collect()
}

#[test]
fn rot_in_any_block_gives_the_right_data_or_names_the_member_and_rows() {
    for has_log in [false, true] {
        let sample = Sample::new(has_log);
        for (block, owner) in sample.blocks() {
            let disk = sample.rotten(block);
            let library = match (open(&disk, Mode::Read), owner) {
                (Ok(library), _) => library,
                (Err(Error::Corrupt(_)), Owner::System) if has_log => continue,
                (Err(error), _) => panic!("block {block}: {error}"),
            };
            let (damaged, report) = (damaged_members(&library, &sample.model), library.verify().unwrap());
            match owner {
                Owner::Member(name) => {
                    assert!(
                        matches!(&damaged[..], [(found, Some(_))] if found == name),
                        "block {block}: {damaged:?}"
                    );
                    // One problem is the rows. The log's changes are another, just where they needed those rows.
                    let is_stranded = name != "blob" && library.member_info(name).unwrap().rows.is_none();
                    let are_logged = |problem: &&Problem| problem.cause.contains("can't be applied");
                    let logged = report.problems.iter().filter(are_logged).count();
                    assert_eq!(
                        (report.problems.len() - logged, logged),
                        (1, is_stranded.into()),
                        "{report:?}"
                    );
                    assert!(report.problems.iter().all(|problem| problem.member.as_ref() == Some(name)));
                }
                Owner::System if block < 2 => assert!(damaged.is_empty() && !report.ok),
                Owner::System => assert_eq!(damaged, [], "block {block}"),
                _ => assert!(damaged.is_empty() && report.ok, "{report:?}"),
            }
        }
    }
}

#[test]
fn a_writer_repairs_a_root_and_can_remove_any_damaged_member() {
    let sample = Sample::new(false);
    for (block, owner) in
        sample.blocks().filter(|(block, owner)| *block < 2 || matches!(owner, Owner::Member(_)))
    {
        let library = open(&sample.rotten(block), Mode::Append).unwrap();
        let mut model = sample.model.clone();
        if let Owner::Member(name) = owner {
            library.remove(name).unwrap();
            model.remove(name);
        }
        if !library.verify().unwrap().ok {
            // The pages under a damaged node were not found.
            library.compact(false).unwrap();
            assert_eq!(library.verify().unwrap().problems, [], "block {block}");
        }
        assert_eq!(damaged_members(&library, &model), []);
    }
}

#[test]
fn verify_reads_the_device_and_not_the_pool() {
    let sample = Sample::new(false);
    for (block, _) in sample.blocks().filter(|(block, owner)| *block >= 16 && !matches!(owner, Owner::Free)) {
        let disk = sample.disk.duplicate();
        let library = open(&disk, Mode::Read).unwrap();
        assert_eq!(damaged_members(&library, &sample.model), []);
        disk.flip(block * BLOCK_BYTES as u64, 1);
        assert!(!library.verify().unwrap().ok, "block {block}");
    }
}

#[test]
fn verify_goes_past_the_kernels_cache_every_time() {
    let library = open(&SimDisk::new(), Mode::Create).unwrap();
    library.write_blob("blob", crate::model::noise(0, 900_000)).unwrap();
    for _ in 0..3 {
        let before = library.stats().io.direct_blocks;
        let checked_bytes = library.verify().unwrap().checked_bytes;
        assert!((library.stats().io.direct_blocks - before) * BLOCK_BYTES as u64 >= checked_bytes);
    }
}

#[test]
fn a_bad_sector_between_the_pages_of_a_table_does_it_no_harm() {
    let (disk, ids) = (SimDisk::new(), Vec::from_iter(0..600));
    let library = open(&disk, Mode::Create).unwrap();
    Change::Write("t".into(), 0..600, Layout::Rows, Compression::None).apply(&library).unwrap();
    let before = library.block_map().unwrap();
    library.table("t").unwrap().update(&[300], &batch("t", &[300])).unwrap();
    library.close().unwrap();
    let pages = before.iter().find(|span| span.owner == Owner::Member("t".into())).unwrap();
    let after = open(&disk, Mode::Read).unwrap().block_map().unwrap();
    let hole = after.iter().find(|span| span.start > pages.start).unwrap();
    assert!(hole.blocks == 1 && hole.owner == Owner::Free, "{after:?}");

    let library = Quirky::new(&disk, Some(hole.start)).open(Mode::Read).unwrap();
    assert!(content(&library.snapshot().unwrap(), "t").unwrap() == Content::Table(ids));
}

#[test]
fn a_file_cut_after_any_block_gives_the_right_data_or_an_error() {
    for has_log in [false, true] {
        let sample = Sample::new(has_log);
        for (blocks, _) in sample.blocks().skip(1) {
            for mode in [Mode::Read, Mode::Append] {
                match open(&sample.truncated(blocks), mode) {
                    Ok(library) => assert_eq!(damaged_members(&library, &sample.model), []),
                    Err(Error::Corrupt(damage)) => assert!(damage.cause.contains("truncated"), "{damage}"),
                    Err(other) => panic!("at {blocks} blocks: {other}"),
                }
            }
            // The same under a reader that is already open.
            let disk = sample.disk.duplicate();
            let library = open(&disk, Mode::Read).unwrap();
            disk.truncate(blocks);
            assert!(damaged_members(&library, &sample.model).is_empty() || !library.verify().unwrap().ok);
        }
    }
}
