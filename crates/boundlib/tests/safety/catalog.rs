//! The catalog's two copies.

use boundlib::{Library, Mode, Owner};
use boundlib_io::BLOCK_BYTES;
use boundlib_io::sim::SimDisk;

use crate::device::Quirky;
use crate::faults::is_full;
use crate::model::{Model, audit, batch, noise};
use crate::open;
use crate::rot::Sample;
use crate::workload::Workload;

/// Enough long names for a catalog of three levels.
fn deep_library() -> (SimDisk, Library, Vec<String>) {
    let (disk, names) = (SimDisk::new(), Vec::from_iter((0..40).map(|number| format!("{number:0>1020}"))));
    let library = open(&disk, Mode::Create).unwrap();
    let write = |name: &String| library.write_batch(name, &batch(name, &[])).map(drop);
    library.transaction(|| names.iter().try_for_each(write)).unwrap();
    (disk, library, names)
}

/// The blocks of both copies of every node, with each one's height.
fn catalog_blocks(disk: &SimDisk) -> Vec<(u64, u8)> {
    let (spans, bytes) = (open(disk, Mode::Read).unwrap().block_map().unwrap(), disk.to_bytes());
    let system = spans.iter().filter(|span| span.owner == Owner::System);
    let blocks = system.flat_map(|span| span.start..span.start + span.blocks);
    let head = |block: u64| &bytes[block as usize * BLOCK_BYTES..];
    blocks.filter(|&block| head(block)[0] == b'C').map(|block| (block, head(block)[1])).collect()
}

fn assert_lists(library: &Library, names: &[String]) {
    assert!(library.names().unwrap() == names);
    for name in names {
        assert_eq!(library.table(name).unwrap().schema().unwrap(), batch(name, &[]).schema());
    }
}

#[test]
fn no_one_bad_block_loses_a_name_or_a_schema() {
    let (disk, library, names) = deep_library();
    library.close().unwrap();
    let nodes = catalog_blocks(&disk);
    assert!(nodes.iter().any(|&(_, height)| height == 2));
    for block in 0..disk.size_blocks() {
        let rotten = disk.duplicate();
        rotten.flip(block * BLOCK_BYTES as u64 + 3, 1);
        assert_lists(&open(&rotten, Mode::Read).unwrap(), &names);
        assert_lists(&Quirky::new(&disk, Some(block)).open(Mode::Read).unwrap(), &names);
    }
}

/// Each node's copies, which have the same bytes, and the blocks between them.
fn gaps(disk: &SimDisk) -> Vec<u64> {
    let (bytes, mut nodes) = (disk.to_bytes(), catalog_blocks(disk));
    let first_block = |block: u64| &bytes[block as usize * BLOCK_BYTES..][..BLOCK_BYTES];
    nodes.sort_by_key(|&(block, _)| (first_block(block), block));
    // A log may lie over one copy of an old node.
    let pairs = nodes.windows(2).filter(|pair| first_block(pair[0].0) == first_block(pair[1].0));
    pairs.map(|pair| pair[1].0 - pair[0].0 - 1).collect()
}

#[test]
fn the_two_copies_lie_apart_after_any_change() {
    let (disk, library, _) = deep_library();
    assert_eq!(gaps(&disk).iter().filter(|&&gap| gap >= 16).count(), catalog_blocks(&disk).len() / 2);
    for seed in 0..4 {
        let (disk, mut workload, mut model) = (SimDisk::new(), Workload::new(seed), Model::new());
        let library = open(&disk, Mode::Create).unwrap();
        for _ in 0..40 {
            let change = workload.next(&model);
            change.predict(&mut model);
            change.apply(&library).unwrap();
            assert!(gaps(&disk).iter().all(|&gap| gap >= 16), "{change:?}: {:?}", gaps(&disk));
        }
    }
    // In a library of 64 MiB or more, a bad stretch of a mebibyte can't take both.
    let (disk, size_before) = (SimDisk::new(), library.info().unwrap().used_blocks);
    let large = open(&disk, Mode::Create).unwrap();
    large.write_blob("large", std::io::Read::take(std::io::repeat(0), 64 << 20)).unwrap();
    assert_eq!(gaps(&disk), [256]);
    // Many nodes share one gap.
    assert!(library.compact(false).unwrap().size_after_bytes <= (size_before + 64) * BLOCK_BYTES as u64);
}

#[test]
fn verify_reports_a_bad_copy_and_compaction_repairs_it() {
    let (disk, library, names) = deep_library();
    library.close().unwrap();
    let mut nodes = catalog_blocks(&disk);
    nodes.sort_by_key(|&(block, height)| (height, block));
    // Some copies of the nodes of each height.
    for &(block, _) in nodes.chunk_by(|a, b| a.1 == b.1).flat_map(|level| &level[..2]) {
        let rotten = disk.duplicate();
        rotten.flip(block * BLOCK_BYTES as u64, 1);
        let _reader = (block % 4 < 2).then(|| open(&rotten, Mode::Read).unwrap());
        let library = open(&rotten, Mode::Append).unwrap();
        let [problem] = &library.verify().unwrap().problems[..] else { panic!("block {block}") };
        assert!(problem.cause.contains("one copy") && problem.cause.contains(&format!("block {block} ")));
        library.compact(false).unwrap();
        assert_eq!(library.verify().unwrap().problems, []);
        assert_lists(&library, &names);
    }
}

#[test]
fn two_bad_copies_are_reported_as_a_loss() {
    let disk = Sample::new(false).disk;
    let nodes = catalog_blocks(&disk);
    assert_eq!(nodes.len(), 2);
    nodes.iter().for_each(|(block, _)| disk.flip(block * BLOCK_BYTES as u64, 1));
    let library = open(&disk, Mode::Read).unwrap();
    assert!(matches!(library.names(), Err(boundlib::Error::Corrupt(_))));
    let [problem] = &library.verify().unwrap().problems[..] else { panic!() };
    assert!(problem.cause.contains("the members that it lists"));
}

#[test]
fn one_copy_is_read_and_a_bad_one_is_tried_only_once() {
    let disk = Sample::new(false).disk;
    let [(first, _), (second, _)] = catalog_blocks(&disk)[..] else { panic!() };
    for (bad_block, expected) in [(None, vec![first]), (Some(first), vec![first, second])] {
        let device = Quirky::new(&disk, bad_block);
        let library = device.open(Mode::Read).unwrap();
        (0..3).for_each(|_| _ = library.table("plain").unwrap().row(0).unwrap());
        let mut reads = device.reads.lock().unwrap().clone();
        reads.retain(|block| [first, second].contains(block));
        assert_eq!(reads, expected);
    }
}

#[test]
fn the_reserve_holds_both_copies_of_a_deep_path() {
    let (disk, library, names) = deep_library();
    library.compact(false).unwrap();
    disk.set_capacity(Some(disk.size_blocks()));
    let refusal = (0..).find_map(|number| library.write_blob(&format!("filler {number}"), noise(0, 1)).err());
    assert!(is_full(&refusal.unwrap()));
    names.iter().for_each(|name| library.remove(name).unwrap());
    audit(&library, disk.size_blocks()).unwrap();
}
