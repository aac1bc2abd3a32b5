//! Identities, invitations and the configuration file.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use boundlib_mover::{ConfigFile, ErrorKind, Grant};

use crate::support::*;

fn newcomer(hosts: &Hosts, name: &str) -> ConfigFile {
    ConfigFile::new(Some(&hosts.path(name).join("mover.toml"))).unwrap()
}

#[test]
fn an_invitation_pairs_one_host_once() {
    let mut hosts = Hosts::with("# Keep this comment.");
    let grants = [Grant { share: "drop".into(), path: Some(hosts.path("vault")), write: true }];
    let address = hosts.address.to_string();
    let invitation = hosts.server.invite("laptop", &address, &grants, Duration::from_secs(600)).unwrap();
    let laptop = newcomer(&hosts, "laptop");
    assert_fails(laptop.join("server", &invitation[..60]), ErrorKind::Invalid, "whole invitation");
    laptop.join("server", &invitation).unwrap();
    assert_fails(newcomer(&hosts, "late").join("server", &invitation), ErrorKind::Denied, "has been used");

    hosts.options.config = Some(laptop.path().into());
    hosts.copy("null:5", "@drop/").unwrap();
    assert_eq!(hosts.names("vault"), ["null"]);
    assert_fails(hosts.copy("@drop/null", "here/"), ErrorKind::Denied, "may read");
    assert_eq!(hosts.server.load().unwrap().peers["laptop"].key, laptop.public_key().unwrap());

    hosts.server.remove_peer("laptop").unwrap();
    assert_fails(hosts.copy("null:5", "@drop/again"), ErrorKind::Denied, "doesn't know");
    assert!(std::fs::read_to_string(hosts.server.path()).unwrap().contains("# Keep this comment."));
}

#[test]
fn an_expired_invitation_is_refused() {
    let hosts = Hosts::new();
    let invitation = hosts.server.invite("laptop", &hosts.address.to_string(), &[], Duration::ZERO).unwrap();
    assert_fails(newcomer(&hosts, "laptop").join("server", &invitation), ErrorKind::Denied, "expired");
}

#[test]
fn a_pinned_key_is_never_replaced_silently() {
    let hosts = Hosts::new();
    let other = newcomer(&hosts, "other").public_key().unwrap();
    assert_fails(hosts.server.add_peer("client", other, None, &[]), ErrorKind::Exists, "peer remove client");
    let twin = hosts.server.add_peer("twin", hosts.client.public_key().unwrap(), None, &[]);
    assert_fails(twin, ErrorKind::Invalid, "same key");
}

#[test]
fn a_private_key_is_private() {
    let hosts = Hosts::new();
    let everything = [Grant { share: "all".into(), path: Some(hosts.path("")), write: false }];
    let shared = hosts.server.add_peer("client", hosts.client.public_key().unwrap(), None, &everything);
    assert_fails(shared, ErrorKind::Invalid, "holds this host's private key");
    let key = hosts.path("client/identity.pem");
    assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    std::fs::set_permissions(key, std::fs::Permissions::from_mode(0o644)).unwrap();
    assert_fails(hosts.copy("null:1", "@box/"), ErrorKind::Invalid, "chmod 600");
}

#[test]
fn mistakes_in_the_file_are_named() {
    let hosts = Hosts::new();
    let file = newcomer(&hosts, "new");
    for (text, words) in [
        ("\nlistne = 'x'", "line 2: unknown field `listne`"),
        ("[peers.a]\nkey = 'abc'", "line 2: a key is ed25519:"),
        ("[shares.a]\npath = '.'\nread = ['ghost']", "\"ghost\", which is not a peer"),
        ("[shares.'a/b']\npath = '.'", "can't name a peer or a share"),
        ("idle_seconds = 0", "at least 1"),
    ] {
        hosts.write("new/mover.toml", text);
        assert_fails(file.load(), ErrorKind::Invalid, words);
    }
    hosts.write("new/mover.toml", "\u{feff}# Saved on Windows\r\nmax_transfers = 3\r\n");
    assert_eq!(file.load().unwrap().max_transfers, 3);
}
