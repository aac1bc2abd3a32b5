//! Salvage keeps all that is intact, makes nothing up, and says what it lost.

use boundlib::{Error, Library, Mode, Owner, Salvage};
use boundlib_io::sim::SimDisk;

use crate::model::{Content, Model, TAGGED, content, identify, noise};
use crate::open;
use crate::rot::Sample;

fn salvage(disk: &SimDisk) -> Result<(Salvage, Library), Error> {
    let directory = tempfile::tempdir().unwrap();
    let (from, to) = (directory.path().join("from.blib"), directory.path().join("to.blib"));
    std::fs::write(&from, disk.to_bytes()).unwrap();
    let report = Library::salvage(&from, &to).inspect_err(|_| assert!(!to.exists()))?;
    let library = Library::open(&to, Mode::Read).unwrap();
    assert_eq!(library.verify().unwrap().problems, []);
    Ok((report, library))
}

/// Checks all that the report promises.
fn check(report: &Salvage, library: &Library, model: &Model) {
    let snapshot = library.snapshot().unwrap();
    report.intact.iter().for_each(|name| assert!(content(&snapshot, name).unwrap() == model[name], "{name}"));
    for remnant in &report.remnants {
        let positions = remnant.ranges.iter().flat_map(|range| range.start as usize..range.end as usize);
        match &model[&remnant.member] {
            Content::Blob(bytes) => {
                assert!(
                    library.read_blob(&remnant.name).unwrap().into_iter().eq(positions.map(|at| bytes[at]))
                );
            }
            Content::Table(ids) => {
                let ids: Vec<i64> = positions.map(|row| ids[row]).collect();
                let table = snapshot.table(&remnant.name).unwrap();
                let found = table.take(&Vec::from_iter(0..table.len()), None).unwrap();
                let expected = crate::model::batch(&remnant.member, &ids);
                for (field, column) in found.schema().fields().iter().zip(found.columns()) {
                    assert!(column == &expected[field.name().as_str()], "{remnant:?}");
                }
            }
        }
    }
    assert_eq!(report.lost.is_empty(), report.intact.len() == model.len(), "{report:?}");
}

#[test]
fn rot_in_a_member_costs_only_the_rows_and_columns_of_that_block() {
    let sample = Sample::new(false);
    for (block, owner) in sample.blocks().filter(|(block, _)| !(2..16).contains(block)) {
        let (report, library) = salvage(&sample.rotten(block)).unwrap();
        check(&report, &library, &sample.model);
        let Owner::Member(name) = owner else {
            assert_eq!(report.lost, [], "block {block}");
            continue;
        };
        assert_eq!(report.intact.len(), sample.model.len() - 1);
        let [problem] = &report.lost[..] else { panic!("{report:?}") };
        if let Content::Table(ids) = &sample.model[name] {
            let lost = problem.rows.clone().map_or(ids.len() as u64, |rows| rows.end - rows.start);
            assert_eq!(library.table(name).unwrap().len().unwrap(), ids.len() as u64 - lost);
            if name == TAGGED {
                let rest = library.table("tagged.remnant-1").unwrap();
                assert_eq!((rest.len().unwrap(), rest.schema().unwrap().fields().len()), (lost, 2));
            }
        }
    }
}

#[test]
fn a_truncated_file_keeps_what_lies_before_the_cut() {
    let sample = Sample::new(false);
    for (blocks, _) in sample.blocks().filter(|(blocks, _)| !(3..16).contains(blocks)) {
        match salvage(&sample.truncated(blocks)) {
            Ok((report, library)) => check(&report, &library, &sample.model),
            Err(error) => assert!(blocks < 2 && matches!(error, Error::Format(_)), "{error}"),
        }
    }

    // The catalog reuses a hole before the cut, which the large blob's pages don't fit in.
    let (disk, bytes) = (SimDisk::new(), noise(0, 3 << 18));
    let library = open(&disk, Mode::Create).unwrap();
    (0..4).for_each(|_| _ = library.write_blob("early", &bytes[..20_000]).unwrap());
    library.write_blob("late", bytes).unwrap();
    let spans = library.block_map().unwrap();
    let last = spans.iter().rfind(|span| span.owner == Owner::Member("late".into())).unwrap();
    disk.truncate(last.start + last.blocks - 1);
    let (report, rescued) = salvage(&disk).unwrap();
    assert_eq!(rescued.names().unwrap(), ["early", "late.bytes-0-524287"]);
    let model = [("early", &bytes[..20_000]), ("late", bytes)];
    check(&report, &rescued, &model.map(|(name, bytes)| (name.into(), Content::Blob(bytes.into()))).into());
}

#[test]
fn a_library_is_salvaged_as_far_as_its_log_applies() {
    let (sample, before_log) = (Sample::new(true), Sample::new(false).model);
    let (mut frames, mut pages) = (0, 0);
    let replays = |block| open(&sample.rotten(block), Mode::Read)?.table("plain");
    for (block, owner) in sample.blocks().filter(|(block, _)| replays(*block).is_err()) {
        let (report, library) = salvage(&sample.rotten(block)).unwrap();
        assert!(!report.lost.is_empty());
        if let Owner::Member(name) = owner {
            // The other members have their later commits.
            assert!(report.intact.len() == 3 && !report.intact.contains(name), "{report:?}");
            let snapshot = library.snapshot().unwrap();
            report
                .intact
                .iter()
                .for_each(|name| assert!(content(&snapshot, name).unwrap() == sample.model[name]));
            pages += 1;
        } else if !report.intact.is_empty() {
            let mut after_first = before_log.clone();
            after_first.insert("plain".into(), sample.model["plain"].clone());
            assert_eq!(identify(&library, &[&before_log, &after_first]), Ok(frames));
            frames += 1;
        }
    }
    assert!(frames == 2 && pages > 0);
}

#[test]
fn a_damaged_blob_comes_out_in_pieces() {
    let (disk, bytes) = (SimDisk::new(), noise(0, 700_000));
    open(&disk, Mode::Create).unwrap().write_blob("blob", bytes).unwrap();
    let at = disk.to_bytes().chunks(4096).position(|block| block == &bytes[300 * 1024..][..4096]).unwrap();
    disk.flip(at as u64 * 4096, 1);
    let (report, library) = salvage(&disk).unwrap();
    assert_eq!(report.lost[0].bytes, Some(262_144..524_288));
    assert_eq!(library.names().unwrap(), ["blob.bytes-0-262143", "blob.bytes-524288-699999"]);
    check(&report, &library, &Model::from([("blob".into(), Content::Blob(bytes.into()))]));
}
