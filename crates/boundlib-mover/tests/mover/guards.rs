//! What a server refuses.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;
use std::time::Duration;

use boundlib_mover::{ConfigFile, ErrorKind};

use crate::support::*;

#[test]
fn each_end_refuses_a_key_that_it_has_not_pinned() {
    let hosts = Hosts::new();
    let address = hosts.address.to_string();
    let stranger = ConfigFile::new(Some(&hosts.path("stranger/mover.toml"))).unwrap();
    stranger.add_peer("server", hosts.server.public_key().unwrap(), Some(&address), &[]).unwrap();
    let as_stranger =
        hosts.copy_with("null:1", "@box/", |options| options.config = Some(stranger.path().into()));
    assert_fails(as_stranger, ErrorKind::Denied, "doesn't know this host's key");

    hosts.client.remove_peer("server").unwrap();
    hosts.client.add_peer("server", stranger.public_key().unwrap(), Some(&address), &[]).unwrap();
    assert_fails(hosts.copy("null:1", "@box/"), ErrorKind::Denied, "not one that this host has pinned");
    assert_eq!(hosts.names("box"), [""; 0]);
}

#[test]
fn a_share_allows_only_what_it_grants() {
    let hosts = Hosts::new();
    hosts.write("vault/a", "secret");
    hosts.write("shelf/a", "public");
    assert_fails(hosts.copy("null:1", "@shelf/"), ErrorKind::Denied, "may write");
    assert_fails(
        hosts.copy("@vault/a", "here/"),
        ErrorKind::Denied,
        "no share \"vault\" that client may read",
    );
    assert_fails(
        hosts.copy("@absent/a", "here/"),
        ErrorKind::Denied,
        "no share \"absent\" that client may read",
    );
    let unencrypted = hosts.copy_with("@shelf/a", "here/", |options| options.unencrypted = true);
    assert_fails(unencrypted, ErrorKind::Denied, "unencrypted = true");
    let shared = hosts.copy_with("@shelf/a", "here/", |options| options.shared = Some(hosts.path("san")));
    assert_fails(shared, ErrorKind::Denied, "shared_storage");
    assert_eq!(hosts.names("here"), [""; 0]);
}

#[test]
fn no_path_leaves_its_share() {
    let mut hosts = Hosts::new();
    hosts.options.replace = true;
    hosts.write("vault/a", "secret");
    hosts.write("here/door/a", "mine");
    symlink("../vault", hosts.path("box/door")).unwrap();
    symlink("../vault/a", hosts.path("box/window")).unwrap();
    let absolute = format!("@box/{}", hosts.path("vault/a").display());
    for path in
        ["@box/../vault/a", "@box/x/../../vault/a", &absolute, "@box/door/a", "@box/door/", "@box/window"]
    {
        assert_fails(hosts.copy(path, "here/stolen"), ErrorKind::Denied, "");
        assert_fails(hosts.copy("here/door/a", path), ErrorKind::Denied, "");
    }
    assert_fails(hosts.copy("here/door", "@box/"), ErrorKind::Exists, "another kind");
    assert_eq!(hosts.copy("@box", "here/all").unwrap().warnings.len(), 2);
    assert_eq!((hosts.names("here/all").len(), hosts.names("vault").len()), (0, 1));
    hosts.assert_holds("vault/a", "secret");
    assert!(!hosts.path("here/stolen").exists());
}

fn is_hung_up(mut stream: &TcpStream) -> bool {
    stream.set_read_timeout(Some(Duration::from_secs(8))).unwrap();
    !stream.read_to_end(&mut Vec::new()).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
}

#[test]
fn noise_silence_and_false_tickets_are_hung_up_on() {
    let hosts = Hosts::with("idle_seconds = 1");
    for bytes in
        [&b""[..], b"GET / HTTP/1.1\r\n\r\n", &noise(5000), &[&b"BLPLAIN\x01"[..], &[b'0'; 32]].concat()]
    {
        let mut stream = TcpStream::connect(hosts.address).unwrap();
        stream.write_all(bytes).unwrap();
        assert!(is_hung_up(&stream));
    }
    hosts.copy("null:1", "@box/").unwrap();
}

fn assert_room_for_only_two_connections(config: &str) {
    let mut hosts = Hosts::with(config);
    hosts.options.streams = 1;
    let idlers = [(); 2].map(|()| TcpStream::connect(hosts.address).unwrap());
    assert_fails(hosts.copy_with("null:1", "@box/", |options| options.retries = 0), ErrorKind::Link, "");
    drop(idlers);
    hosts.copy("null:1", "@box/").unwrap();
}

#[test]
fn connections_past_the_limit_are_turned_away_until_there_is_room() {
    assert_room_for_only_two_connections("max_connections = 2");
}

#[test]
fn one_address_gets_only_its_share_of_the_connections() {
    assert_room_for_only_two_connections("max_connections_per_address = 2");
}

#[test]
fn a_server_listens_on_loopback_unless_told_otherwise() {
    let hosts = Hosts::new();
    assert_eq!(hosts.server.load().unwrap().listen, "127.0.0.1:7447");
}

#[test]
fn options_out_of_range_are_refused_before_anything_moves() {
    let hosts = Hosts::new();
    assert_fails(
        hosts.copy_with("null:1", "@box/", |options| options.streams = 0),
        ErrorKind::Usage,
        "1 to 16",
    );
    assert_fails(
        hosts.copy_with("null:1", "@box/", |options| options.limit = Some(0)),
        ErrorKind::Usage,
        "limit",
    );
    assert_fails(hosts.copy("null:", "@box/"), ErrorKind::Invalid, "null:1GiB");
}

#[test]
fn a_trickled_request_for_metrics_is_hung_up_on() {
    let hosts = Hosts::new();
    let mut stream = TcpStream::connect(hosts.metrics).unwrap();
    eventually(|| stream.write_all(b"G").is_err());
}

#[test]
fn a_peer_learns_no_path_of_the_server() {
    let hosts = Hosts::new();
    let root = hosts.path("").display().to_string();
    let check = |error: boundlib_mover::Error, words: &str| {
        assert!(error.to_string().contains(words) && !format!("{error:?}").contains(&root), "{error:?}");
    };
    let text = std::fs::read_to_string(hosts.server.path()).unwrap();
    std::fs::write(hosts.server.path(), text.replace("../san", "../gone")).unwrap();
    let shared = hosts.copy_with("null:1", "@box/", |options| options.shared = Some(hosts.path("san")));
    check(shared.unwrap_err(), "shared storage");
    check(hosts.copy("null:1", "@san/").unwrap_err(), "directory of the share");

    // The client's key is another peer's already, so the changed configuration would not be valid.
    let invitation = hosts.server.invite("twin", &hosts.address.to_string(), &[], Duration::from_secs(60));
    hosts.client.remove_peer("server").unwrap();
    check(hosts.client.join("server", &invitation.unwrap()).unwrap_err(), "its log says why");
}

#[test]
fn paths_past_the_limits_make_nothing() {
    let hosts = Hosts::new();
    assert_fails(hosts.copy("null:1", &format!("@box/{}", "a/".repeat(201))), ErrorKind::Invalid, "deeper");
    assert_fails(hosts.copy("null:1", &format!("@box/{}", "a/".repeat(3000))), ErrorKind::Usage, "longer");
    assert_eq!(hosts.names("box"), [""; 0]);
}
