//! Sets of real files: striping, growth, moves and refusals.

use std::fs;
use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use boundlib_io::{Backend, Device, Extent, IoOptions, Purpose, VolumeOptions, create_set, open, open_set};

use crate::{pattern, read, scratch};

const MIB: u64 = 1 << 20;

fn on(paths: &[PathBuf]) -> VolumeOptions {
    let mut volumes = VolumeOptions::default();
    volumes.paths = paths.to_vec();
    volumes
}

fn make(root: &Path, names: &[&str], max_bytes: &[u64]) -> io::Result<Vec<PathBuf>> {
    let paths: Vec<_> = names.iter().map(|name| root.join(name)).collect();
    paths.iter().for_each(|path| fs::create_dir_all(path.parent().unwrap()).unwrap());
    let mut volumes = on(&paths[1..]);
    volumes.max_bytes = max_bytes.to_vec();
    create_set(&paths[0], &IoOptions::default(), &volumes, |device| extend(&*device, 16, 500))?;
    Ok(paths)
}

fn extend(device: &dyn Device, from: u64, to: u64) -> io::Result<()> {
    device.resize(to)?;
    device.write(&[(from, &pattern(from, (to - from) as usize))])?;
    device.flush()
}

fn writer(path: &Path) -> Arc<dyn Device> {
    open(path, true, &IoOptions::default()).unwrap()
}

fn holds(device: &dyn Device, blocks: u64) -> bool {
    read(device, 16, blocks as usize - 16) == *pattern(16, blocks as usize - 16)
}

/// The reason for which a writer is refused, having changed nothing.
fn refusal(path: &Path, others: &[PathBuf]) -> String {
    let contents = || others.iter().map(|path| fs::read(path).ok()).collect::<Vec<_>>();
    let before = contents();
    let error = open(path, true, &IoOptions::default()).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
    assert!(before == contents());
    error.to_string()
}

#[track_caller]
fn assert_says(message: &str, path: &Path, word: &str) {
    let name = path.file_name().unwrap().to_str().unwrap();
    assert!(message.contains(&format!("{name}\", {word}")), "{message}");
}

#[test]
fn every_volume_shares_the_work() {
    let root = scratch();
    let paths = make(root.path(), &["a", "b", "c", "d"], &[]).unwrap();
    for backend in [Backend::Auto, Backend::Threads] {
        let device = open(&paths[0], true, &IoOptions { backend, ..IoOptions::default() }).unwrap();
        extend(&*device, 16, 4096).unwrap();
        assert!(holds(&*device, 4096) && holds(&*device.reopen().unwrap(), 4096));
        let extents: Vec<_> = (1..200).map(|at| Extent { start: at * 19, blocks: at % 90 + 1 }).collect();
        let mut sink = |position: usize, bytes: &[u8]| {
            assert!(bytes == &*pattern(extents[position].start, extents[position].blocks as usize));
            ControlFlow::Continue(())
        };
        device.read_each(&extents, Purpose::Stream, &mut sink).unwrap();
        assert!(
            device
                .stats()
                .volumes
                .iter()
                .all(|volume| volume.write_blocks > 1000 && volume.read_blocks > 1000)
        );
        assert_eq!(device.size_blocks().unwrap(), 4096);
        assert!(device.write(&[(3, &pattern(0, 2))]).unwrap_err().to_string().contains("label"));
    }
}

#[test]
fn there_may_be_64_volumes_and_a_failed_set_leaves_nothing() {
    let root = scratch();
    let names: Vec<_> = (0..65).map(|index| format!("v{index}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    fs::write(root.path().join("taken"), "mine").unwrap();
    let failure = |names: &[&str], caps: &[u64]| make(root.path(), names, caps).unwrap_err().to_string();
    assert!(failure(&names, &[]).contains("at most 64"));
    assert!(failure(&["a", "b", "taken"], &[]).contains("taken\" already exists"));
    assert!(failure(&["a", "b", "b"], &[]).contains("already a volume"));
    assert!(failure(&["a", "a"], &[]).contains("already a volume"));
    assert!(failure(&["a", "b"], &[100]).contains("too small"));
    assert!(failure(&["a", "b", "c"], &[MIB, MIB]).contains("one for each"));
    assert!(failure(&["a", "b"], &[MIB]).contains("capped"));
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);

    let device = writer(&make(root.path(), &names[..64], &[]).unwrap()[0]);
    extend(&*device, 500, 4200).unwrap();
    assert!(holds(&*device, 4200));
    assert!(device.add_volume(&root.path().join("more"), None).is_err());
}

#[test]
fn space_allocated_at_creation_stays() {
    let root = scratch();
    let path = root.path().join("a");
    let mut volumes = on(&[root.path().into()]);
    volumes.allocate_bytes = 8 * MIB;
    create_set(&path, &IoOptions::default(), &volumes, |_| Ok(())).unwrap();
    writer(&path).resize(20).unwrap();
    assert_eq!(writer(&path).size_blocks().unwrap(), 2048);
    assert_eq!(fs::metadata(root.path().join("a.1")).unwrap().len(), 4 * MIB + 16 * 4096);
}

#[test]
fn a_full_library_extends_to_an_added_volume_and_readers_follow() {
    let root = scratch();
    let paths = make(root.path(), &["a", "b"], &[MIB, 2 * MIB]).unwrap();
    let (device, reader) = (writer(&paths[0]), open(&paths[0], false, &IoOptions::default()).unwrap());
    extend(&*device, 500, 740).unwrap();
    assert_eq!(device.resize(800).unwrap_err().kind(), ErrorKind::StorageFull);
    assert_eq!(device.size_blocks().unwrap(), 740);

    device.add_volume(&root.path().join("c"), None).unwrap();
    extend(&*device, 740, 2000).unwrap();
    read(&*reader, 0, 1);
    assert!(holds(&*reader, 2000) && holds(&*writer(&paths[0]), 2000));
    let volumes = reader.volumes().unwrap();
    assert_eq!((volumes[0].size_bytes, volumes[1].size_bytes), (MIB, 2 * MIB));
    assert_eq!(volumes.iter().map(|volume| volume.growing).collect::<Vec<_>>(), [false, false, true]);
}

#[test]
fn a_set_may_be_moved_renamed_or_copied_whole() {
    let scratch = scratch();
    let root = scratch.path();
    make(&root.join("old"), &["x/a", "y/b", "z/c"], &[]).unwrap();
    fs::rename(root.join("old"), root.join("new")).unwrap();
    assert!(holds(&*writer(&root.join("new/x/a")), 500));
    extend(&*writer(&root.join("new/x/a")), 500, 600).unwrap();

    // A flat copy is a library of its own.
    fs::create_dir(root.join("new/flat")).unwrap();
    for name in ["x/a", "y/b", "z/c"] {
        fs::copy(root.join("new").join(name), root.join("new/flat").join(&name[2..])).unwrap();
    }
    extend(&*writer(&root.join("new/flat/a")), 600, 900).unwrap();
    assert_eq!(writer(&root.join("new/x/a")).size_blocks().unwrap(), 600);

    fs::rename(root.join("new/x/a"), root.join("renamed")).unwrap();
    fs::rename(root.join("new/z/c"), root.join("elsewhere")).unwrap();
    let hinted =
        |hint: &str| open_set(&root.join("renamed"), true, &IoOptions::default(), &on(&[root.join(hint)]));
    extend(&*hinted("elsewhere").unwrap(), 600, 700).unwrap();
    assert!(holds(&*writer(&root.join("renamed")), 700));
    assert!(hinted("new/flat/a").err().unwrap().to_string().contains("not one of its volumes"));
}

#[test]
fn missing_swapped_and_foreign_volumes_are_refused_by_name() {
    let root = scratch();
    let paths = make(root.path(), &["a", "b", "c"], &[]).unwrap();
    let strangers = make(root.path(), &["p", "q", "r"], &[]).unwrap();
    assert!(refusal(&paths[1], &paths).contains("volume 1 of the library"));

    let aside = root.path().join("aside");
    fs::rename(&paths[1], &aside).unwrap();
    assert_says(&refusal(&paths[0], &paths), &paths[1], "is missing");
    fs::copy(&strangers[1], &paths[1]).unwrap();
    assert_says(&refusal(&paths[0], &paths), &paths[1], "is foreign");
    fs::write(&paths[1], "text").unwrap();
    assert_says(&refusal(&paths[0], &paths), &paths[1], "is foreign");
    fs::rename(&paths[2], &paths[1]).unwrap();
    fs::rename(&aside, &paths[2]).unwrap();
    assert_says(&refusal(&paths[0], &paths), &paths[1], "is swapped");
}

#[test]
fn a_copy_of_the_first_volume_cannot_use_the_originals_others() {
    let root = scratch();
    let paths = make(root.path(), &["x/a", "y/b"], &[]).unwrap();
    for copy in ["x/copy", "y/a", "a"].map(|name| root.path().join(name)) {
        fs::copy(&paths[0], &copy).unwrap();
        assert_says(&refusal(&copy, &paths), &paths[1], "belongs to");
        assert!(holds(&*writer(&paths[0]), 500));
    }
}

#[test]
fn a_volume_from_a_backup_or_a_diverged_copy_is_stale() {
    let root = scratch();
    let paths = make(root.path(), &["x/a", "x/b"], &[]).unwrap();
    for path in &paths {
        let backup = fs::read(path).unwrap();
        writer(&paths[0]).write_durable(20, &pattern(20, 1)).unwrap();
        let current = fs::read(path).unwrap();
        fs::write(path, backup).unwrap();
        assert_says(&refusal(&paths[0], &paths), path, "is stale");
        fs::write(path, current).unwrap();
    }

    fs::create_dir(root.path().join("y")).unwrap();
    let copies = ["y/a", "y/b"].map(|name| root.path().join(name));
    paths.iter().zip(&copies).for_each(|(from, to)| assert!(fs::copy(from, to).is_ok()));
    [&paths[0], &copies[0]].iter().for_each(|path| extend(&*writer(path), 500, 600).unwrap());
    fs::rename(&copies[1], &paths[1]).unwrap();
    assert_says(&refusal(&paths[0], &paths), &paths[1], "is stale");
}

#[test]
fn a_busy_writer_never_makes_a_volume_look_stale() {
    let root = scratch();
    let paths = make(root.path(), &["a", "b", "c"], &[]).unwrap();
    std::thread::scope(|scope| {
        let flusher = scope.spawn(|| {
            let device = writer(&paths[0]);
            (0..100).for_each(|_| extend(&*device, 499, 500).unwrap());
        });
        while !flusher.is_finished() {
            open(&paths[0], false, &IoOptions::default()).unwrap();
        }
    });
}

#[test]
fn a_volume_that_is_not_a_regular_file_is_never_opened() {
    use rustix::fs::inotify::{CreateFlags, WatchFlags, add_watch, init};

    let root = scratch();
    let paths = make(root.path(), &["a", "b"], &[]).unwrap();
    fs::remove_file(&paths[1]).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &paths[1], 0o600.into()).unwrap();
    let opens = init(CreateFlags::NONBLOCK).unwrap();
    add_watch(&opens, &paths[1], WatchFlags::OPEN).unwrap();
    assert_says(&refusal(&paths[0], &[]), &paths[1], "cannot be opened");
    assert_eq!(rustix::io::read(&opens, &mut [0; 256]), Err(rustix::io::Errno::AGAIN));
}
