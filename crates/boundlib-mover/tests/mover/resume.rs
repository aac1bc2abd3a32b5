//! Cut links, damage, restarts and sources that change.

use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;

use boundlib_mover::{CopyOptions, ErrorKind, Progress, Report, Result, Route, copy_with_progress};

use crate::proxy::{Fault, Proxy, READ_BYTES};
use crate::support::*;

const SIZE: usize = 8 * MIB;

/// Pushes `here/a` slowly, and calls `midway` once when half has gone.
fn push_slowly(hosts: &Hosts, midway: impl FnOnce() -> ControlFlow<()>) -> Result<Report> {
    let mut options = hosts.options.clone();
    (options.limit, options.streams) = (Some(SIZE as u64), 1);
    let mut midway = Some(midway);
    let observe = |progress: Progress| match midway.take_if(|_| progress.done_bytes >= SIZE as u64 / 2) {
        Some(midway) => midway(),
        None => ControlFlow::Continue(()),
    };
    copy_with_progress(&[hosts.location("here/a")], &hosts.location("@box/"), &options, observe)
}

fn overwrite(path: std::path::PathBuf, offset: usize) {
    std::fs::File::options().write(true).open(path).unwrap().write_all_at(b"changed", offset as u64).unwrap();
}

#[test]
fn a_cut_link_resumes_in_either_direction() {
    for (source, destination, fault) in [
        ("here/a", "@box/", Fault::Cut),
        ("here/a", "@box/", Fault::CutUnnoticed),
        ("@shelf/a", "box/", Fault::Cut),
    ] {
        let hosts = Hosts::new();
        let bytes = hosts.write_noise(source.trim_start_matches('@'), SIZE);
        let proxy = Proxy::new(hosts.address, fault, SIZE * 3 / 4);
        hosts.route_through(proxy.address);
        let report = hosts.copy_with(source, destination, |options| options.streams = 1).unwrap();
        hosts.assert_holds("box/a", bytes);
        assert_eq!((hosts.names("box").len(), report.retries, report.copied), (1, 1, 1));
        assert!(report.resumed_bytes >= MIB as u64 && report.seconds < 30.0, "{report:?}");
        assert!(proxy.bytes() < SIZE * 7 / 4 + 100_000 - report.resumed_bytes as usize, "{report:?}");
    }
}

#[test]
fn a_cut_link_resumes_unencrypted() {
    for (source, destination, arrival) in [("here/a", "@box/", "box"), ("@box/a", "here/", "here")] {
        for (fault, streams) in [(Fault::Cut, 1), (Fault::CutUnnoticed, 1), (Fault::Cut, 3)] {
            let hosts = Hosts::new();
            let bytes = hosts.write_noise(source.trim_start_matches('@'), SIZE);
            let proxy = Proxy::new(hosts.address, fault, SIZE * 3 / 4);
            hosts.route_through(proxy.address);
            let unencrypted =
                |options: &mut CopyOptions| (options.unencrypted, options.streams) = (true, streams);
            let report = hosts.copy_with(source, destination, unencrypted).unwrap();
            hosts.assert_holds(format!("{arrival}/a"), bytes);
            assert_eq!((hosts.names(arrival).len(), report.retries, report.route), (1, 1, Route::Plain));
            assert!(report.resumed_bytes >= MIB as u64 && report.seconds < 30.0, "{report:?}");
            let sent_bytes = proxy.bytes() - streams as usize * READ_BYTES;
            assert!(sent_bytes < SIZE * 7 / 4 + 32_000 - report.resumed_bytes as usize, "{report:?}");
        }
    }
}

#[test]
fn a_cut_link_resumes_through_shared_storage() {
    // Shared storage holds the source, the destination, or only a scratch file.
    let cases = [
        ("san/a", "san/a", "@box/", "box"),
        ("here/a", "here/a", "@san/", "san/box"),
        ("here/a", "here/a", "@box/", "box"),
        ("san/box/a", "@san/a", "here/", "here"),
        ("box/a", "@box/a", "san/in/", "san/in"),
        ("box/a", "@box/a", "here/", "here"),
    ];
    let resumes = |(file, source, destination, arrival): (&str, &str, &str, &str), fault| {
        let hosts = Hosts::new();
        std::fs::create_dir_all(hosts.path(arrival)).unwrap();
        let (bytes, proxy) = (hosts.write_noise(file, SIZE), Proxy::new(hosts.address, fault, usize::MAX));
        let before = hosts.names("san");
        hosts.route_through(proxy.address);
        let mut options = hosts.options.clone();
        (options.shared, options.limit, options.streams) =
            (Some(hosts.path("san")), Some(SIZE as u64 / 4), 1);
        let mut uncut = Some(&proxy);
        let report = copy_with_progress(
            &[hosts.location(source)],
            &hosts.location(destination),
            &options,
            |progress| {
                uncut.take_if(|_| progress.done_bytes >= 2 * MIB as u64).inspect(|proxy| proxy.cut_now());
                ControlFlow::Continue(())
            },
        );
        let report = report.unwrap();
        hosts.assert_holds(format!("{arrival}/a"), bytes);
        assert_eq!(
            (hosts.names(arrival).len(), report.retries, report.route),
            (1, 1, Route::Shared),
            "{report:?}"
        );
        assert!(
            report.resumed_bytes >= MIB as u64 && proxy.bytes() < 100_000,
            "{source} {destination}: {report:?}"
        );
        eventually(|| hosts.names("san") == before);
    };
    // They mostly wait for their limit.
    std::thread::scope(|scope| {
        for case in cases {
            for fault in [Fault::Cut, Fault::CutUnnoticed] {
                scope.spawn(move || resumes(case, fault));
            }
        }
    });
}

#[test]
fn damage_on_the_way_is_caught_and_sent_again() {
    for unencrypted in [false, true] {
        let hosts = Hosts::new();
        let bytes = hosts.write_noise("here/a", 3 * MIB);
        hosts.route_through(Proxy::new(hosts.address, Fault::FlipBit, 3 * MIB / 2).address);
        let report = hosts.copy_with("here/a", "@box/", |options| {
            (options.unencrypted, options.streams) = (unencrypted, 1)
        });
        assert_eq!(report.unwrap().retries, 1);
        hosts.assert_holds("box/a", bytes);
    }
}

#[test]
fn a_later_run_keeps_only_the_chunks_that_are_still_right() {
    let hosts = Hosts::new();
    hosts.write_noise("here/a", SIZE);
    assert_fails(push_slowly(&hosts, || ControlFlow::Break(())), ErrorKind::Cancelled, "resume");
    let [part] = &hosts.names("box")[..] else { panic!("one part is left") };
    assert!(part.ends_with(".part"));
    overwrite(hosts.path("box").join(part), 10);
    overwrite(hosts.path("here/a"), MIB + 10);
    let report = hosts.copy("here/a", "@box/").unwrap();
    assert!(report.resumed_bytes >= MIB as u64, "{report:?}");
    hosts.assert_holds("box/a", std::fs::read(hosts.path("here/a")).unwrap());
}

#[test]
fn a_source_that_changes_under_the_copy_is_never_delivered_torn() {
    let mut hosts = Hosts::new();
    hosts.write_noise("here/a", SIZE);
    hosts.options.retries = 0;
    let change = |hosts: &Hosts, offset| {
        overwrite(hosts.path("here/a"), offset);
        ControlFlow::Continue(())
    };
    assert_fails(push_slowly(&hosts, || change(&hosts, 0)), ErrorKind::Changed, "a: it changed");
    assert!(!hosts.path("box/a").exists());

    std::fs::remove_file(hosts.path("box").join(&hosts.names("box")[0])).unwrap();
    hosts.options.retries = 1;
    let report = push_slowly(&hosts, || change(&hosts, 100)).unwrap();
    assert_eq!((report.retries, report.resumed_bytes), (1, (SIZE - MIB) as u64));
    hosts.assert_holds("box/a", std::fs::read(hosts.path("here/a")).unwrap());
}

#[test]
fn a_second_copy_to_the_same_name_waits_its_turn() {
    let hosts = Hosts::new();
    let bytes = hosts.write_noise("here/a", SIZE);
    let rival = || {
        assert_fails(hosts.copy("null:10", "@box/a"), ErrorKind::Exists, "exists");
        ControlFlow::Continue(())
    };
    push_slowly(&hosts, rival).unwrap();
    hosts.assert_holds("box/a", bytes);
}

#[test]
fn a_copy_outlives_a_restart_of_the_server() {
    let mut hosts = Hosts::new();
    let bytes = hosts.write_noise("here/a", SIZE);
    let (sources, destination, mut options) =
        ([hosts.location("here/a")], hosts.location("@box/"), hosts.options.clone());
    (options.limit, options.streams) = (Some(SIZE as u64), 1);
    let report = copy_with_progress(&sources, &destination, &options, |progress| {
        if progress.done_bytes >= SIZE as u64 / 2 && progress.retries == 0 {
            hosts.stop();
            hosts.start();
        }
        ControlFlow::Continue(())
    });
    assert!(report.unwrap().resumed_bytes >= MIB as u64);
    hosts.assert_holds("box/a", bytes);

    hosts.stop();
    assert_fails(hosts.copy("here/a", "@box/"), ErrorKind::Link, "check that `boundlib serve` runs");
}

#[test]
fn the_server_removes_parts_that_are_stale_and_not_in_use() {
    let hosts = Hosts::with("keep_parts_seconds = 1");
    hosts.write("box/.boundlib-held.part", "");
    let held = std::fs::File::open(hosts.path("box/.boundlib-held.part")).unwrap();
    held.lock().unwrap();
    std::os::unix::fs::symlink("../vault", hosts.path("box/door")).unwrap();
    let kept = ["box/.boundlib-held.part", "box/a/file", "vault/.boundlib-1.part", "shelf/.boundlib-1.part"];
    let stale = ["box/a/.boundlib-1.part", "box/.boundlib-2.tree.part/b/c", "san/.boundlib-3.part"];
    let written = std::time::Instant::now();
    kept.iter().chain(&stale).for_each(|path| hosts.write(path, "x"));

    eventually(|| !hosts.path(stale[0]).exists());
    assert!(written.elapsed().as_millis() > 900);
    eventually(|| !hosts.path("box/.boundlib-2.tree.part").exists() && !hosts.path(stale[2]).exists());
    kept.iter().for_each(|path| hosts.assert_holds(path, "x"));
}
