//! Libraries travel as snapshots, and repeats as deltas.

use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use boundlib::arrow_array::{
    ArrayRef, DictionaryArray, Int64Array, RecordBatch, RecordBatchIterator, types::Int32Type,
};
use boundlib::{Layout, Library, Mode, OpenOptions, WriteOptions};
use boundlib_mover::{CopyOptions, ErrorKind};

use crate::proxy::{Fault, Proxy};
use crate::support::*;

const ROWS: i64 = 12_000;

fn rows(ids: std::ops::Range<i64>) -> RecordBatch {
    let numbers =
        |number: fn(i64) -> i64| Arc::new(Int64Array::from_iter_values(ids.clone().map(number))) as ArrayRef;
    let kinds: DictionaryArray<Int32Type> = ids.clone().map(|id| ["ant", "bee"][id as usize % 2]).collect();
    let columns = [
        ("id", numbers(|id| id)),
        ("zero", numbers(|_| 0)),
        ("nought", numbers(|_| 0)),
        ("kind", Arc::new(kinds)),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn value(column: &str, number: i64) -> RecordBatch {
    RecordBatch::try_from_iter([(column, Arc::new(Int64Array::from(vec![number])) as ArrayRef)]).unwrap()
}

impl Hosts {
    fn open(&self, path: &str, mode: Mode) -> Library {
        Library::open(self.path(path), mode).unwrap()
    }

    /// `here/a.blib`, with a table in each layout, a compressed one and a blob.
    fn library(&self) -> Library {
        let library = self.open("here/a.blib", Mode::Create);
        let write = |name, batch: RecordBatch, options: WriteOptions| {
            library
                .write(name, RecordBatchIterator::new([Ok(batch.clone())], batch.schema()), &options)
                .unwrap();
        };
        write("rows", rows(0..ROWS), WriteOptions::default());
        let (mut columns, mut packed) = (WriteOptions::default(), WriteOptions::default());
        (columns.layout, columns.page_bytes) = (Layout::Columns, Some(4096));
        packed.compression = "zstd".parse().unwrap();
        write("columns", rows(0..ROWS), columns);
        write("packed", rows(0..1000), packed);
        write("empty", rows(0..0), WriteOptions::default());
        library.write_blob("blob", &noise(300_007)[..]).unwrap();
        library
    }

    /// Pushes the library, checks the copy, and returns the bytes that took.
    #[track_caller]
    fn sync(&self, source: &Library) -> u64 {
        let report = self.copy("here/a.blib", "@box/").unwrap();
        assert_eq!(report.retries, 0);
        assert_same(source, &self.open("box/a.blib", Mode::Read));
        report.network_bytes
    }
}

/// A table's rows, or a blob's bytes.
type Content = Result<Vec<RecordBatch>, Vec<u8>>;

fn contents(library: &Library) -> Vec<(String, Content)> {
    let read = |name: String| {
        let content = match library.table(&name) {
            Ok(table) => Ok(table.scan(None, ..).unwrap().map(Result::unwrap).collect()),
            Err(_) => Err(library.read_blob(&name).unwrap()),
        };
        (name, content)
    };
    library.names().unwrap().into_iter().map(read).collect()
}

#[track_caller]
fn assert_same(source: &Library, copy: &Library) {
    assert!(contents(source) == contents(copy), "the copy differs");
    assert_sound(copy);
}

/// Every block has exactly one owner.
#[track_caller]
fn assert_sound(library: &Library) {
    let spans = library.block_map().unwrap();
    assert!(spans.windows(2).all(|pair| pair[0].start + pair[0].blocks == pair[1].start), "{spans:?}");
}

fn replace(options: &mut CopyOptions) {
    options.replace = true;
}

#[test]
fn only_reachable_pages_are_sent_by_every_route() {
    let hosts = Hosts::new();
    let source = hosts.library();
    source.write_blob("dropped", &noise(MIB)[..]).unwrap();
    source.remove("dropped").unwrap();
    source.table("rows").unwrap().update(&[5], &value("zero", 1)).unwrap();
    let live_bytes: u64 = source.members().unwrap().iter().map(|member| member.size_bytes).sum();
    assert!(hosts.sync(&source) < live_bytes + 200_000);
    assert_eq!(hosts.names("box"), ["a.blib"]);

    hosts.copy("here/a.blib", "here/local.blib").unwrap();
    hosts.copy_with("@box/a.blib", "here/plain.blib", |options| options.unencrypted = true).unwrap();
    hosts
        .copy_with("@box/a.blib", "here/shared.blib", |options| options.shared = Some(hosts.path("san")))
        .unwrap();
    for name in ["local", "plain", "shared"] {
        let copy = hosts.open(&format!("here/{name}.blib"), Mode::Append);
        assert_same(&source, &copy);
        copy.table("rows").unwrap().append_batch(&rows(0..3000)).unwrap();
        assert_sound(&copy);
    }
    assert!(hosts.copy("here/a.blib", "@null:").unwrap().size_bytes > live_bytes / 2);
}

#[test]
fn a_repeat_sends_only_what_changed() {
    let hosts = Hosts::new();
    let source = hosts.library();
    hosts.sync(&source);
    let (by_rows, by_columns) = (source.table("rows").unwrap(), source.table("columns").unwrap());
    let changes: [&dyn Fn(); 9] = [
        &|| (),
        &|| by_rows.update(&[0, 6000, 11_999], &value("zero", 1)).unwrap(),
        &|| by_columns.update(&[4000], &value("nought", 2)).unwrap(),
        &|| _ = by_rows.delete_range(1000..8000).unwrap(),
        &|| _ = by_columns.append_batch(&rows(7..500)).unwrap(),
        &|| by_columns.drop_columns(&["zero"]).unwrap(),
        &|| source.rename("blob", "a blob", false).unwrap(),
        &|| source.remove("packed").unwrap(),
        &|| by_rows.rename_columns(&[("id", "key")]).unwrap(),
    ];
    for (number, change) in changes.iter().enumerate() {
        change();
        let sent = hosts.sync(&source);
        assert!(sent < 60_000, "change {number} sent {sent}");
    }
    source.compact(false).unwrap();
    hosts.sync(&source);
    assert_eq!(hosts.copy("here/a.blib", "@box/").unwrap().unchanged, 1);
    source.names().unwrap().iter().for_each(|name| source.remove(name).unwrap());
    hosts.sync(&source);
}

#[test]
fn readers_of_the_copy_keep_their_snapshot() {
    let hosts = Hosts::new();
    let source = hosts.library();
    hosts.sync(&source);
    let (before, reader) = (contents(&source), hosts.open("box/a.blib", Mode::Read));
    for round in 1..4 {
        source.write_batch("rows", &rows(round..ROWS)).unwrap();
        hosts.copy("here/a.blib", "@box/").unwrap();
    }
    assert!(contents(&reader) == before);
    assert!(reader.refresh().unwrap());
    assert_same(&source, &reader);
}

#[test]
fn a_library_that_is_being_written_arrives_as_one_commit() {
    let hosts = Hosts::new();
    let source = hosts.library();
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in (1..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                let set = |name| source.table(name)?.update(&[ROWS as u64 - 1], &value("zero", round));
                source.transaction(|| set("rows").and_then(|()| set("columns"))).unwrap();
                std::thread::sleep(std::time::Duration::from_millis(2));
            }
        });
        let last = |library: &Library, name| library.table(name)?.take(&[ROWS as u64 - 1], Some(&["zero"]));
        let seen = [(); 5].map(|()| {
            hosts.copy("here/a.blib", "@box/").ok()?;
            let copy = Library::open(hosts.path("box/a.blib"), Mode::Read).ok()?;
            Some((last(&copy, "rows").ok()?, last(&copy, "columns").ok()?))
        });
        is_done.store(true, Ordering::Relaxed);
        assert!(seen.iter().all(|pair| pair.as_ref().is_some_and(|(a, b)| a == b)), "{seen:?}");
        assert_ne!(seen[0], seen[4]);
    });
    hosts.sync(&source);
}

#[test]
fn a_copy_that_was_written_to_is_refused_but_not_one_that_was_compacted() {
    let hosts = Hosts::new();
    let source = hosts.library();
    hosts.sync(&source);
    let edits: [&dyn Fn(&Library); 3] = [
        &|copy| copy.table("rows").unwrap().update(&[9], &value("zero", 9)).unwrap(),
        &|copy| copy.remove("blob").unwrap(),
        &|copy| _ = copy.write_blob("own", &b"x"[..]).unwrap(),
    ];
    for (round, edit) in edits.iter().enumerate() {
        edit(&hosts.open("box/a.blib", Mode::Append));
        let own = contents(&hosts.open("box/a.blib", Mode::Read));
        assert_fails(hosts.copy("here/a.blib", "@box/"), ErrorKind::Diverged, "written to since");
        assert!(contents(&hosts.open("box/a.blib", Mode::Read)) == own);
        hosts.copy_with("here/a.blib", "@box/", replace).unwrap();
        hosts.open("box/a.blib", Mode::Append).compact(false).unwrap();
        source.table("rows").unwrap().update(&[round as u64], &value("zero", 3)).unwrap();
        assert!(hosts.sync(&source) < 100_000);
    }
}

#[test]
fn a_source_restored_from_a_backup_is_noticed() {
    let hosts = Hosts::new();
    hosts.library().close().unwrap();
    hosts.copy_with("here/a.blib", "here/backup", |options| options.as_files = true).unwrap();
    hosts.assert_holds("here/backup", std::fs::read(hosts.path("here/a.blib")).unwrap());
    let write = |size| {
        _ = hosts.open("here/a.blib", Mode::Append).write_blob(&format!("b{size}"), &noise(size)[..]).unwrap()
    };
    write(300_000);
    hosts.copy("here/a.blib", "@box/").unwrap();

    std::fs::rename(hosts.path("here/backup"), hosts.path("here/a.blib")).unwrap();
    assert_fails(hosts.copy("here/a.blib", "@box/"), ErrorKind::Diverged, "newer than the source");
    (300_001..300_004).for_each(write);
    assert_fails(hosts.copy("here/a.blib", "@box/"), ErrorKind::Diverged, "no longer has the history");
    hosts.copy_with("here/a.blib", "@box/", replace).unwrap();
    assert_same(&hosts.open("here/a.blib", Mode::Read), &hosts.open("box/a.blib", Mode::Read));
    assert_eq!(hosts.names("box"), ["a.blib"]);
}

#[test]
fn other_files_and_libraries_are_replaced_only_on_request() {
    let hosts = Hosts::new();
    let source = hosts.library();
    hosts.write("box/text", "BOUNDLIB, but no library".repeat(9000));
    hosts.open("box/other", Mode::Create).write_blob("theirs", &b"x"[..]).unwrap();
    for name in ["box/text", "box/other"] {
        assert_fails(hosts.copy("here/a.blib", &format!("@{name}")), ErrorKind::Exists, "--replace");
        hosts.copy_with("here/a.blib", &format!("@{name}"), replace).unwrap();
        assert_same(&source, &hosts.open(name, Mode::Read));
    }
    drop(hosts.open("box/a.blib", Mode::Create));
    hosts.sync(&source);
}

#[test]
fn members_join_the_destination_and_follow_their_source() {
    let hosts = Hosts::new();
    let source = hosts.library();
    let copy = |destination, names: &[&str]| {
        hosts.copy_with("here/a.blib", destination, |options| {
            options.members = names.iter().map(|&name| name.into()).collect()
        })
    };
    copy("@box/b", &["rows", "blob"]).unwrap();
    hosts.open("box/b", Mode::Append).write_blob("packed", &b"own"[..]).unwrap();
    source.table("rows").unwrap().update(&[77], &value("zero", 1)).unwrap();
    assert!(copy("@box/b", &["rows", "blob", "empty"]).unwrap().network_bytes < 50_000);
    assert_fails(copy("@box/b", &["packed"]), ErrorKind::Exists, "another member \"packed\"");
    assert_fails(copy("@box/b", &["none"]), ErrorKind::NotFound, "no member \"none\"");

    let mut expected = contents(&source);
    expected.retain(|(name, _)| name != "columns");
    expected[2].1 = Err(b"own".to_vec());
    assert!(contents(&hosts.open("box/b", Mode::Read)) == expected);
    hosts.write("here/text", "x");
    assert_fails(copy("here/text", &["rows"]), ErrorKind::Invalid, "not a library");
    let of_text = hosts.copy_with("here/text", "@box/", |options| options.members = vec!["rows".into()]);
    assert_fails(of_text, ErrorKind::Invalid, "not a library");
}

#[test]
fn a_library_in_a_directory_resumes_after_a_cut() {
    let hosts = Hosts::new();
    let source = hosts.library();
    source.write_blob("large", &noise(4 * MIB)[..]).unwrap();
    hosts.write("here/z", "after the library");
    hosts.route_through(Proxy::new(hosts.address, Fault::Cut, 4 * MIB).address);
    let report = hosts.copy_with("here", "@box/", |options| options.streams = 1).unwrap();
    assert!(report.retries == 1 && report.resumed_bytes >= MIB as u64, "{report:?}");
    assert_eq!(hosts.names("box/here"), ["a.blib", "z"]);
    assert_same(&source, &hosts.open("box/here/a.blib", Mode::Read));
}

#[test]
fn a_library_on_volumes_is_a_source_and_a_destination_like_any_other() {
    let hosts = Hosts::new();
    let source = hosts.library();
    let mut options = OpenOptions::default();
    options.volumes.paths.push(hosts.path("vault/second"));
    Library::open_with(hosts.path("box/a.blib"), Mode::Create, &options).unwrap().close().unwrap();
    hosts.sync(&source);
    hosts.copy("@box/a.blib", "here/back.blib").unwrap();

    std::fs::remove_file(hosts.path("vault/second")).unwrap();
    assert_same(&source, &hosts.open("here/back.blib", Mode::Read));
    let error = hosts.copy("@box/a.blib", "here/again.blib").unwrap_err().to_string();
    assert!(error.contains("its volumes") && !error.contains("vault"), "{error}");
}

#[test]
fn a_full_library_says_so_without_naming_its_volumes() {
    let hosts = Hosts::new();
    hosts.library().write_blob("large", &noise(4 * MIB)[..]).unwrap();
    let mut options = OpenOptions::default();
    options.volumes.paths.push(hosts.path("vault/second"));
    options.volumes.max_bytes.push(2 * MIB as u64);
    Library::open_with(hosts.path("box/a.blib"), Mode::Create, &options).unwrap().close().unwrap();
    let error = hosts.copy("here/a.blib", "@box/").unwrap_err();
    assert!(!format!("{error:?}").contains("vault"), "{error}");
    assert_eq!(error.errno(), Some(rustix::io::Errno::NOSPC.raw_os_error()), "{error}");

    // The host that has the volumes is told which they are.
    let error =
        hosts.copy("here/a.blib", "shelf/").and_then(|_| hosts.copy("@shelf/a.blib", "box/")).unwrap_err();
    assert!(error.to_string().contains("vault/second"), "{error}");
}

#[test]
fn damage_in_the_source_is_not_passed_on() {
    let hosts = Hosts::new();
    let source = hosts.library();
    hosts.sync(&source);
    let bytes = noise(500_000);
    source.write_blob("rotten", &bytes[..]).unwrap();
    source.close().unwrap();
    let stored = std::fs::read(hosts.path("here/a.blib")).unwrap();
    let offset = stored.windows(32).position(|window| window == &bytes[250_000..][..32]).unwrap();
    let file = std::fs::File::options().write(true).open(hosts.path("here/a.blib")).unwrap();
    file.write_all_at(b"rot", offset as u64).unwrap();
    for destination in ["@box/a.blib", "@box/new.blib"] {
        assert_fails(hosts.copy("here/a.blib", destination), ErrorKind::Corrupt, "member \"rotten\"");
    }
    assert_eq!(hosts.names("box"), ["a.blib"]);
    assert!(!hosts.open("box/a.blib", Mode::Read).contains("rotten").unwrap());
}

#[test]
fn a_copy_follows_deletes_of_whole_pages_without_a_second_attempt() {
    let hosts = Hosts::new();
    let source = hosts.open("here/a.blib", Mode::Create);
    let mut options = WriteOptions::default();
    options.compression = boundlib::Compression::None;
    // 511 of these fill a page, and 224 pages a node.
    let ids =
        RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from_iter_values(0..400_000)) as ArrayRef)])
            .unwrap();
    let table =
        source.write("t", RecordBatchIterator::new([Ok(ids.clone())], ids.schema()), &options).unwrap();
    hosts.sync(&source);
    for pages in [224..448, 1..2, 5..9] {
        table.delete_range(pages.start * 511..pages.end * 511).unwrap();
        assert!(hosts.sync(&source) < 20_000);
    }
}

#[test]
fn a_copy_whose_pages_compaction_rewrote_still_follows_and_still_notices_writes() {
    let hosts = Hosts::new();
    let source = hosts.library();
    source.table("rows").unwrap().delete(&Vec::from_iter((0..ROWS as u64).step_by(2))).unwrap();
    hosts.sync(&source);
    let mut options = boundlib::CompactOptions::default();
    (options.erase, options.compression) = (true, Some(boundlib::Compression::Lz4));
    let compact = || hosts.open("box/a.blib", Mode::Append).compact_with(&options).unwrap();
    compact();
    compact();
    assert_eq!(hosts.copy("here/a.blib", "@box/").unwrap().unchanged, 1);
    source.table("rows").unwrap().append_batch(&rows(0..1)).unwrap();
    hosts.sync(&source);

    compact();
    hosts.open("box/a.blib", Mode::Append).table("rows").unwrap().update(&[9], &value("zero", 9)).unwrap();
    compact();
    assert_fails(hosts.copy("here/a.blib", "@box/"), ErrorKind::Diverged, "written to since");
}

#[test]
fn a_restored_source_is_noticed_though_it_has_replaced_every_page_since() {
    let hosts = Hosts::new();
    let write = |byte| _ = hosts.open("here/a.blib", Mode::Append).write_blob("b", &[byte][..]).unwrap();
    write(0);
    std::fs::copy(hosts.path("here/a.blib"), hosts.path("here/backup")).unwrap();
    write(1);
    hosts.copy("here/a.blib", "@box/").unwrap();
    std::fs::copy(hosts.path("here/backup"), hosts.path("here/a.blib")).unwrap();
    (7..10).for_each(write);
    assert_fails(hosts.copy("here/a.blib", "@box/"), ErrorKind::Diverged, "no longer has the history");
    assert_eq!(hosts.open("box/a.blib", Mode::Read).read_blob("b").unwrap(), [1]);
}

#[test]
fn rows_that_are_only_in_the_log_take_no_block_each() {
    let hosts = Hosts::new();
    let source = hosts.open("here/a.blib", Mode::Create);
    let table = source.write_batch("t", &value("n", 0)).unwrap();
    source.transaction(|| (1..10).try_for_each(|n| table.append_batch(&value("n", n)).map(drop))).unwrap();
    (10..24).for_each(|n| _ = table.append_batch(&value("n", n)).unwrap());
    hosts.copy("here/a.blib", "@box/").unwrap();
    source.copy_to(hosts.path("box/b.blib"), &OpenOptions::default()).unwrap();
    for name in ["box/a.blib", "box/b.blib"] {
        let copy = hosts.open(name, Mode::Read);
        assert_same(&source, &copy);
        assert_eq!(copy.member_info("t").unwrap().blocks, 1);
    }
}

#[test]
fn a_busy_destination_is_given_up_on_after_the_timeout() {
    let hosts = Hosts::new();
    let source = hosts.library();
    hosts.sync(&source);
    source.write_blob("new", &b"x"[..]).unwrap();
    let writer = hosts.open("box/a.blib", Mode::Append);
    let hurry = |options: &mut CopyOptions| options.timeout = std::time::Duration::from_secs(1);
    let copied =
        writer.transaction(|| writer.remove("blob").map(|()| hosts.copy_with("here/a.blib", "@box/", hurry)));
    assert_eq!(copied.unwrap().unwrap_err().kind(), ErrorKind::Busy);
}
