//! A damaged free list is worked out afresh from the trees.

use boundlib::{Library, Mode, Owner};
use boundlib_io::BLOCK_BYTES;
use boundlib_io::sim::SimDisk;

use crate::device::Quirky;
use crate::model::{Model, audit, identify, noise};
use crate::open;
use crate::rot::Sample;
use crate::workload::Workload;

/// The blocks whose rot `verify` lays at the free list's door.
fn list_blocks(disk: &SimDisk) -> Vec<u64> {
    let spans = open(disk, Mode::Read).unwrap().block_map().unwrap();
    let system = spans.iter().filter(|span| span.owner == Owner::System);
    let is_in_list = |block: &u64| {
        let rotten = disk.duplicate();
        spoil(&rotten, *block);
        let problems =
            open(&rotten, Mode::Read).and_then(|library| library.verify()).map(|found| found.problems);
        problems.is_ok_and(|problems| problems.iter().any(|problem| problem.cause.contains("the free list")))
    };
    let blocks = Vec::from_iter(
        system.flat_map(|span| span.start.max(16)..span.start + span.blocks).filter(is_in_list),
    );
    assert!(blocks.len() >= 2, "a list has a directory and a segment: {blocks:?}");
    blocks
}

fn spoil(disk: &SimDisk, block: u64) {
    disk.flip(block * BLOCK_BYTES as u64, 1);
}

fn change(library: &Library, workload: &mut Workload, model: &mut Model) {
    for _ in 0..15 {
        let change = workload.next(model);
        change.predict(model);
        change.apply(library).unwrap();
    }
}

#[test]
fn writing_goes_on_and_spares_the_log_the_tags_and_the_readers() {
    for seed in 2..6 {
        let (disk, mut workload, mut model) = (SimDisk::new(), Workload::new(seed), Model::new());
        let library = open(&disk, Mode::Create).unwrap();
        change(&library, &mut workload, &mut model);
        let tagged = (seed % 2 == 0).then(|| library.tag("earlier").map(|()| model.clone()).unwrap());
        change(&library, &mut workload, &mut model);
        // It reads nothing until the end, so its pool can't hide a block that was reused.
        let (reader, held) = (open(&disk, Mode::Read).unwrap(), model.clone());
        change(&library, &mut workload, &mut model);
        library.write_blob("passing", noise(0, 1)).and_then(|_| library.remove("passing")).unwrap();
        drop(library);
        spoil(&disk, list_blocks(&disk)[seed as usize / 2 % 2]);

        let library = open(&disk, Mode::Append).unwrap();
        audit(&library, disk.size_blocks()).unwrap();
        change(&library, &mut workload, &mut model);
        library.write_blob("passing", noise(0, 900_000)).and_then(|_| library.remove("passing")).unwrap();
        assert_eq!(library.verify().unwrap().problems, []);
        identify(&library, &[&model]).and(identify(&reader, &[&held])).unwrap();
        tagged.iter().for_each(|tagged| _ = identify(&library.at("earlier").unwrap(), &[tagged]).unwrap());
    }
}

#[test]
fn commits_in_the_log_outlive_a_list_that_is_rotten_or_unreadable() {
    let sample = Sample::new(true);
    for block in list_blocks(&sample.disk) {
        let unreadable = Quirky::new(&sample.disk.duplicate(), Some(block)).open(Mode::Append).unwrap();
        identify(&unreadable, &[&sample.model]).unwrap();

        let disk = sample.rotten(block);
        let library = open(&disk, Mode::Append).unwrap();
        library.compact(false).unwrap();
        assert_eq!(library.verify().unwrap().problems, []);
        identify(&open(&disk.crash_losing_all(), Mode::Read).unwrap(), &[&sample.model]).unwrap();
    }
}

#[test]
fn nothing_is_freed_while_damage_hides_part_of_a_tree() {
    let sample = Sample::new(false);
    let bytes = sample.disk.to_bytes();
    let is_node = |(block, owner): &(u64, &Owner)| {
        matches!(owner, Owner::Member(name) if name == "plain")
            && bytes[*block as usize * BLOCK_BYTES..].starts_with(b"N\x01")
    };
    let (node, _) = sample.blocks().find(is_node).unwrap();
    let disk = sample.disk.duplicate();
    [node, list_blocks(&sample.disk)[0]].into_iter().for_each(|block| spoil(&disk, block));
    let library = open(&disk, Mode::Append).unwrap();
    library.write_blob("new", noise(0, 900_000)).and_then(|_| library.remove("new")).unwrap();
    library.close().unwrap();
    // With the node put back, the pages under it are as they were.
    spoil(&disk, node);
    identify(&open(&disk, Mode::Read).unwrap(), &[&sample.model]).unwrap();
}
