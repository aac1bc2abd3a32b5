//! Damage to a page that the log's commits change.

use boundlib::{Error, Library, Mode, Owner, Result};
use boundlib_io::BLOCK_BYTES;
use boundlib_io::sim::SimDisk;

use crate::device::Quirky;
use crate::model::{Content, batch, content, identify, noise};
use crate::open;
use crate::rot::Sample;

fn assert_names<T>(result: Result<T>, member: &str) {
    match result {
        Err(Error::Corrupt(damage)) => assert_eq!(damage.member.as_deref(), Some(member), "{damage}"),
        Err(other) => panic!("{other}"),
        Ok(_) => panic!("{member} passed for sound"),
    }
}

fn blocks_of(disk: &SimDisk, member: &str) -> Vec<u64> {
    let spans = open(disk, Mode::Read).unwrap().block_map().unwrap();
    let own = spans.into_iter().filter(|span| span.owner == Owner::Member(member.into()));
    own.flat_map(|span| span.start..span.start + span.blocks).collect()
}

/// The blocks without which the log can't be applied to "plain": its node, and the two pages that it changes.
fn needed_blocks(sample: &Sample) -> Vec<u64> {
    let mut blocks = blocks_of(&sample.disk, "plain");
    blocks.retain(|&block| open(&sample.rotten(block), Mode::Read).unwrap().table("plain").is_err());
    assert_eq!(blocks.len(), 3);
    blocks
}

fn assert_only_plain_is_lost(library: &Library, sample: &Sample) {
    let snapshot = library.snapshot().unwrap();
    for (name, expected) in &sample.model {
        match name.as_str() {
            "plain" => assert_names(content(&snapshot, name), name),
            _ => assert!(content(&snapshot, name).unwrap() == *expected, "{name}"),
        }
    }
    let members = library.info().unwrap().members;
    assert!(members.len() == 4 && members.iter().any(|info| info.name == "plain" && info.rows.is_none()));
}

#[test]
fn the_other_members_have_all_their_commits() {
    let sample = Sample::new(true);
    for block in needed_blocks(&sample) {
        for mode in [Mode::Read, Mode::Append] {
            assert_only_plain_is_lost(&open(&sample.rotten(block), mode).unwrap(), &sample);
            let bad_sector = Quirky::new(&sample.disk.duplicate(), Some(block));
            assert_only_plain_is_lost(&bad_sector.open(mode).unwrap(), &sample);
        }
    }
}

#[test]
fn no_checkpoint_drops_the_commits_that_could_not_be_applied() {
    let sample = Sample::new(true);
    for block in needed_blocks(&sample) {
        let (disk, rot) = (sample.disk.duplicate(), block * BLOCK_BYTES as u64);
        disk.flip(rot, 1);
        let library = open(&disk, Mode::Append).unwrap();
        assert_names(library.write_blob("new", noise(0, 50_000)), "plain");
        assert_names(library.table("packed").unwrap().append_batch(&batch("packed", &[1])), "plain");
        assert_names(library.append("plain", crate::model::stream(batch("plain", &[1]))), "plain");
        assert_names(library.rename("plain", "renamed", false), "plain");
        assert_names(library.remove("blob"), "plain");
        assert_names(library.compact(false), "plain");
        library.begin().unwrap().remove("plain").unwrap();
        assert_only_plain_is_lost(&library, &sample);
        library.close().unwrap();

        // The block comes back, as from a backup or with a new cable.
        disk.flip(rot, 1);
        identify(&open(&disk, Mode::Append).unwrap(), &[&sample.model]).unwrap();
    }
}

#[test]
fn removing_or_replacing_the_member_lets_writing_go_on() {
    let sample = Sample::new(true);
    for block in needed_blocks(&sample) {
        for is_replaced in [false, true] {
            let (disk, mut model) = (sample.rotten(block), sample.model.clone());
            let (follower, library) = (open(&disk, Mode::Read).unwrap(), open(&disk, Mode::Append).unwrap());
            if is_replaced {
                library.write_batch("plain", &batch("plain", &[7])).unwrap();
                model.insert("plain".into(), Content::Table(vec![7]));
            } else {
                library.remove("plain").unwrap();
                model.remove("plain");
            }
            follower.refresh().unwrap();
            identify(&follower, &[&model]).unwrap();
            library.compact(false).unwrap();
            assert_eq!(library.verify().unwrap().problems, []);
            identify(&open(&disk.crash_losing_all(), Mode::Read).unwrap(), &[&model]).unwrap();
        }
    }
}

#[test]
fn a_reader_follows_the_other_members_and_recovers_at_the_next_checkpoint() {
    let disk = SimDisk::new();
    let library = open(&disk, Mode::Create).unwrap();
    let [hurt, sound] = ["hurt", "sound"].map(|name| library.write_batch(name, &batch(name, &[1])).unwrap());
    sound.append_batch(&batch("sound", &[2])).unwrap();
    let reader = open(&disk, Mode::Read).unwrap();
    hurt.update(&[0], &batch("hurt", &[5])).unwrap();
    disk.flip(blocks_of(&disk, "hurt")[0] * BLOCK_BYTES as u64, 1);
    for id in [3, 4] {
        let both =
            || hurt.append_batch(&batch("hurt", &[id])).and(sound.append_batch(&batch("sound", &[id])));
        library.transaction(both).unwrap();
        assert!(reader.refresh().unwrap());
        assert_names(reader.table("hurt"), "hurt");
        assert_eq!(
            content(&reader.snapshot().unwrap(), "sound").unwrap(),
            Content::Table((1..=id).collect())
        );
    }
    // The writer has the changed page in memory.
    library.close().unwrap();
    reader.refresh().unwrap();
    assert_eq!(content(&reader.snapshot().unwrap(), "hurt").unwrap(), Content::Table(vec![5, 3, 4]));
}
