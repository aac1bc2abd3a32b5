//! Files and directories arrive whole, by every route.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use boundlib_mover::{Access, Compression, ErrorKind, Route, copy};

use crate::support::*;

#[test]
fn files_of_awkward_sizes_go_there_and_back_by_every_route() {
    let hosts = Hosts::new();
    let sizes = [0, 1, 4096, MIB, MIB + 4097];
    let files = sizes.map(|size| hosts.write_noise(&format!("here/set/{size}"), size));
    for access in [Access::Cached, Access::Direct] {
        for route in [Route::Tls, Route::Plain, Route::Shared, Route::Local] {
            let far = format!("{}box/{route}-{access}", if route == Route::Local { "" } else { "@" });
            let back = format!("here/{route}-{access}");
            for (source, destination) in [("here/set", &far), (&far, &back)] {
                let report = hosts.copy_with(source, destination, |options| {
                    options.access = access;
                    options.unencrypted = route == Route::Plain;
                    options.shared = (route == Route::Shared).then(|| hosts.path("san"));
                });
                let report = report.unwrap();
                assert_eq!((report.route, report.copied, report.retries), (route, 5, 0));
                assert_eq!(report.network_bytes > MIB as u64, matches!(route, Route::Tls | Route::Plain));
                assert_eq!(report.warnings, [""; 0]);
            }
            sizes
                .iter()
                .zip(&files)
                .for_each(|(size, bytes)| hosts.assert_holds(format!("{back}/{size}"), bytes));
            assert_eq!(hosts.names(&back).len(), 5);
        }
    }
    assert_eq!(hosts.names("san"), ["box"], "no scratch file is left");
}

#[test]
fn a_file_that_lies_in_shared_storage_is_read_or_written_in_place() {
    let mut hosts = Hosts::new();
    hosts.options.shared = Some(hosts.path("san"));
    let bytes = hosts.write_noise("here/a", 2 * MIB + 5);
    let push = hosts.copy("here/a", "@san/").unwrap();
    let pull = hosts.copy("@san/a", "here/b").unwrap();
    hosts.assert_holds("here/b", &bytes);
    for report in [push, pull] {
        assert_eq!((report.route, report.written_bytes), (Route::Shared, bytes.len() as u64));
        assert!(report.network_bytes < 20_000);
    }
}

#[test]
fn storage_that_is_not_shared_after_all_falls_back_with_a_warning() {
    let hosts = Hosts::new();
    let bytes = hosts.write_noise("here/a", 5000);
    let report =
        hosts.copy_with("here/a", "@box/", |options| options.shared = Some(hosts.path("vault"))).unwrap();
    hosts.assert_holds("box/a", bytes);
    assert_eq!(report.route, Route::Tls);
    assert!(report.warnings[0].starts_with("data went over the network"), "{report:?}");
}

#[test]
fn an_untidy_tree_keeps_its_names_modes_times_and_inner_links() {
    let hosts = Hosts::new();
    let odd = Path::new("deep/er").join(OsStr::from_bytes(b"-\xff 50%\n\xc3\xa9"));
    hosts.write(Path::new("here/tree").join(&odd), "odd");
    hosts.write(format!("here/tree/{}", "n".repeat(255)), "long");
    (0..300).for_each(|number| hosts.write(format!("here/tree/many/{number}"), number.to_string()));
    hosts.write("here/tree/locked", "read me");
    fs::set_permissions(hosts.path("here/tree/locked"), Permissions::from_mode(0o450)).unwrap();
    fs::create_dir(hosts.path("here/tree/empty")).unwrap();
    symlink("../locked", hosts.path("here/tree/deep/inner")).unwrap();
    symlink(hosts.path("vault"), hosts.path("here/tree/outer")).unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(hosts.path("here/tree/socket")).unwrap();

    let report = hosts.copy("here/tree", "@box/new/").unwrap();
    assert_eq!((report.copied, report.warnings.len()), (304, 2), "{report:?}");
    assert_eq!(hosts.names("box/new/tree"), ["deep", "empty", "locked", "many", &"n".repeat(255)]);
    hosts.assert_holds(Path::new("box/new/tree").join(&odd), "odd");
    hosts.assert_holds("box/new/tree/many/299", "299");
    assert_eq!(fs::read_link(hosts.path("box/new/tree/deep/inner")).unwrap(), Path::new("../locked"));
    let [source, copy] =
        ["here", "box/new"].map(|side| hosts.path(side).join("tree/locked").metadata().unwrap());
    assert_eq!(
        (copy.permissions(), copy.modified().unwrap()),
        (source.permissions(), source.modified().unwrap())
    );

    hosts.write("here/tree/many/300", "new");
    let repeat = hosts.copy("here/tree", "@box/new/").unwrap();
    assert_eq!((repeat.copied, repeat.unchanged), (1, 304));
}

#[test]
fn destinations_mean_what_they_do_to_cp() {
    let hosts = Hosts::new();
    hosts.write("shelf/d/x", "x");
    hosts.write("shelf/f", "f");
    for (source, destination, result) in [
        ("@shelf/f", "here", "here/f"),
        ("@shelf/f", "here/g", "here/g"),
        ("@shelf/f", "here/p/q/", "here/p/q/f"),
        ("@shelf/d", "here/e", "here/e/x"),
        ("@shelf/d/", "here/e", "here/e/d/x"),
        ("@shelf/d/.", "here/c", "here/c/x"),
        ("@shelf", "here", "here/shelf/d/x"),
        ("shelf/f", "@box", "box/f"),
        ("shelf/d", "@box/e", "box/e/x"),
        ("shelf/f", "@box/e", "box/e/f"),
        ("shelf/.", "@box/all", "box/all/d/x"),
    ] {
        hosts.copy(source, destination).unwrap();
        hosts.assert_holds(result, result[result.len() - 1..].replace('g', "f"));
    }
    let both = [hosts.location("@shelf/f"), hosts.location("@shelf/d")];
    assert_eq!(copy(&both, &hosts.location("here/both"), &hosts.options).unwrap().copied, 2);
    assert_eq!(hosts.names("here/both"), ["d", "f"]);

    assert_fails(hosts.copy("@shelf/none", "here/"), ErrorKind::NotFound, "none");
    assert_fails(hosts.copy("here/none", "@box/"), ErrorKind::NotFound, "here/none");
    assert_fails(hosts.copy("here/f", "@box/no/such"), ErrorKind::NotFound, "no");
    assert_fails(hosts.copy("here", "here/inside/"), ErrorKind::Usage, "into itself");
    assert_fails(hosts.copy("@shelf/f", "@box/"), ErrorKind::Usage, "both");
    assert_fails(hosts.copy("/proc/version", "here/"), ErrorKind::Invalid, "no size");
    let twins = [hosts.location("here/f"), hosts.location("shelf/f")];
    assert_fails(copy(&twins, &hosts.location("vault"), &hosts.options), ErrorKind::Usage, "two sources");
}

#[test]
fn nothing_is_overwritten_without_replace() {
    let hosts = Hosts::new();
    hosts.write("box/d/a", "theirs");
    hosts.write("here/d/a", "mine");
    hosts.write("here/d/b", "other");
    assert_fails(
        hosts.copy("here/d", "@box/"),
        ErrorKind::Exists,
        "d/a: it exists at the destination; --replace",
    );
    hosts.assert_holds("box/d/a", "theirs");
    hosts.assert_holds("box/d/b", "other");
    assert_eq!(hosts.copy_with("here/d", "@box/", |options| options.replace = true).unwrap().copied, 1);
    hosts.assert_holds("box/d/a", "mine");
    let resent =
        hosts.copy_with("here/d", "@box/", |options| (options.replace, options.resend) = (true, true));
    assert_eq!(resent.unwrap().copied, 2);
    assert_fails(
        hosts.copy_with("here/d", "@box/d/a", |options| options.replace = true),
        ErrorKind::Exists,
        "kind",
    );
}

#[test]
fn a_new_directory_appears_whole_or_not_at_all() {
    let hosts = Hosts::new();
    hosts.write("here/d/gone-later", "1");
    hosts.write("here/d/kept", "2");
    hosts.write_noise("here/d/z/slow", 3 * MIB);
    (0..130).for_each(|number| hosts.write(format!("here/d/y/{number}"), ""));
    let mut options = hosts.options.clone();
    options.limit = Some(MIB as u64);
    let cancel = |progress: boundlib_mover::Progress| match progress.total_bytes > MIB as u64 {
        true => std::ops::ControlFlow::Break(()),
        false => std::ops::ControlFlow::Continue(()),
    };
    let cancelled = boundlib_mover::copy_with_progress(
        &[hosts.location("here/d")],
        &hosts.location("@box/"),
        &options,
        cancel,
    );
    assert_fails(cancelled, ErrorKind::Cancelled, "resume");
    assert!(!hosts.path("box/d").exists());

    fs::remove_file(hosts.path("here/d/gone-later")).unwrap();
    let report = hosts.copy("here/d", "@box/").unwrap();
    assert!(report.unchanged > 100, "{report:?}");
    assert_eq!(
        (hosts.names("box"), hosts.names("box/d")),
        (vec!["d".into()], vec!["kept".into(), "y".into(), "z".into()])
    );
}

#[test]
fn compression_shrinks_what_it_can() {
    let hosts = Hosts::new();
    let bytes = [b"all work and no play ".repeat(50_000), noise(200_000)].concat();
    hosts.write("here/a", &bytes);
    for (compression, unencrypted) in [(Compression::Lz4, false), (Compression::Zstd, true)] {
        let name = format!("box/{compression:?}");
        let change = |options: &mut boundlib_mover::CopyOptions| {
            (options.compression, options.unencrypted) = (compression, unencrypted);
        };
        assert!(hosts.copy_with("here/a", &format!("@{name}"), change).unwrap().network_bytes < 250_000);
        hosts.assert_holds(name, &bytes);
    }
}

#[test]
fn the_limit_holds_at_either_end_and_outlasts_the_idle_time() {
    let mut hosts = Hosts::with("idle_seconds = 2");
    (hosts.options.limit, hosts.options.timeout) = (Some(120_000), std::time::Duration::from_secs(2));
    for (source, destination) in [("null:300000", "@null:"), ("@null:300000", "null:")] {
        let report = hosts.copy(source, destination).unwrap();
        assert!(report.seconds > 2.4 && report.size_bytes == 300_000 && report.retries == 0, "{report:?}");
    }
}

#[test]
fn many_clients_at_once_all_finish_and_are_counted() {
    let hosts = Hosts::with("max_transfers = 12\nusage_log = 'usage.jsonl'");
    std::thread::scope(|scope| {
        for client in 0..32 {
            let hosts = &hosts;
            scope.spawn(move || {
                let bytes = hosts.write_noise(&format!("here/{client}"), 100_000 + client);
                hosts.copy_with(&format!("here/{client}"), "@box/", |options| options.streams = 2).unwrap();
                hosts.assert_holds(format!("box/{client}"), bytes);
            });
        }
    });
    eventually(|| {
        let log = fs::read_to_string(hosts.path("server/usage.jsonl")).unwrap();
        log.matches("\"outcome\":\"ok\"").count() == 32
    });
    let total = (0..32).map(|client| 100_000 + client).sum::<u32>().to_string();
    eventually(|| {
        let mut metrics = std::net::TcpStream::connect(hosts.metrics).unwrap();
        metrics.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let mut text = String::new();
        metrics.read_to_string(&mut text).unwrap();
        text.lines().any(|line| line.contains("peer=\"client\"") && line.ends_with(&total))
    });
}

#[test]
fn holes_stay_holes_by_every_route() {
    use std::os::unix::fs::{FileExt, MetadataExt};
    let hosts = Hosts::new();
    hosts.write("here/disk.img", "x");
    let file = std::fs::File::options().write(true).open(hosts.path("here/disk.img")).unwrap();
    file.write_all_at(&noise(5000), 9 * MIB as u64 - 100).unwrap();
    file.set_len(24 * MIB as u64 + 7).unwrap();
    let bytes = std::fs::read(hosts.path("here/disk.img")).unwrap();

    assert!(hosts.copy("here/disk.img", "@box/tls").unwrap().network_bytes < 4 * MIB as u64);
    hosts.copy("here/disk.img", "box/local").unwrap();
    hosts.copy_with("here/disk.img", "@box/plain", |options| options.unencrypted = true).unwrap();
    hosts
        .copy_with("here/disk.img", "@box/shared", |options| options.shared = Some(hosts.path("san")))
        .unwrap();
    for name in ["box/tls", "box/local", "box/plain", "box/shared"] {
        hosts.assert_holds(name, &bytes);
        assert!(hosts.path(name).metadata().unwrap().blocks() * 512 < 100_000, "{name}");
    }
}
