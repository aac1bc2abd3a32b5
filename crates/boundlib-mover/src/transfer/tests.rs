//! A receiver against a scripted sender that breaks the rules.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use boundlib_usage::Role;
use serde_json::{Value, json};

use super::{Account, Job, receive};
use crate::files::Scope;
use crate::net::{Halt, Link, Terms, Wire};
use crate::protocol::{Carrier, Chunk, Frame, Settings, checksum};
use crate::{Compression, Error, ErrorKind};

type Script = Vec<(Frame, Vec<u8>)>;

fn message(value: Value) -> (Frame, Vec<u8>) {
    let payload = value.to_string().into_bytes();
    (Frame::Message { length: payload.len() as u32, checksum: checksum(0, &payload) }, payload)
}

fn offer(path: &str, size: u64) -> (Frame, Vec<u8>) {
    let entry = json!({"path": path, "kind": "file", "size": size, "mode": 0o4755});
    message(json!({"type": "offer", "entries": [entry], "closes_tree": false}))
}

const CHUNK: Chunk = Chunk {
    entry: 0,
    index: 0,
    carrier: Carrier::Inline,
    compression: Compression::None,
    length: 5,
    checksum: 0,
};

fn hello(change: impl FnOnce(&mut Chunk)) -> (Frame, Vec<u8>) {
    let mut chunk = Chunk { checksum: checksum(0, b"hello"), ..CHUNK };
    change(&mut chunk);
    (Frame::Chunk(chunk), b"hello"[..chunk.length as usize].to_vec())
}

fn batch(path: &str, chunks: Script) -> Script {
    let ending = [
        (Frame::End, vec![]),
        message(json!({"type": "seal", "failures": []})),
        message(json!({"type": "finish"})),
    ];
    [vec![offer(path, 5)], chunks, ending.into()].concat()
}

/// Pulls "asked" into `root/inside` from a server that plays `script`.
fn pull(root: &Path, script: Script) -> Result<(), Error> {
    let terms = Terms::new(Halt::default(), Duration::from_secs(5));
    let (ours, theirs) = UnixStream::pair().unwrap();
    let mut sender = Link::new(Wire::socket(theirs, terms.clone()).unwrap(), None);
    script.iter().for_each(|(frame, payload)| sender.write_frame(*frame, payload).unwrap());
    let destination = Scope::Anywhere.destination(root.join("inside/").as_os_str(), None).unwrap();
    let account = Account::new(String::new(), "", Role::Client, "");
    let links = &mut [Link::new(Wire::socket(ours, terms.clone()).unwrap(), None)];
    let job = Job { settings: &Settings::default(), terms, shared: None, account: &account };
    receive(links, job, destination, Some("asked".into()))
}

fn assert_refused(script: Script, kind: ErrorKind) {
    let root = tempfile::tempdir().unwrap();
    let error = pull(root.path(), script).unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert_eq!(root.path().read_dir().unwrap().count(), 1, "{error}");
    assert_eq!(root.path().join("inside").read_dir().unwrap().count(), 0, "{error}");
}

#[test]
fn an_honest_script_is_received_without_its_setuid_bit() {
    let root = tempfile::tempdir().unwrap();
    pull(root.path(), batch("asked", vec![hello(|_| ())])).unwrap();
    let file = root.path().join("inside/asked");
    assert_eq!(std::fs::read(&file).unwrap(), b"hello");
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o7777, 0o755);
}

#[test]
fn names_that_were_not_asked_for_are_refused() {
    for path in ["other", "../asked", "asked/../../x", "/asked", "", "asked/.boundlib-1.part"] {
        assert_refused(batch(path, vec![hello(|_| ())]), ErrorKind::Protocol);
    }
}

#[test]
fn chunks_that_do_not_add_up_to_the_file_are_refused() {
    let broken: [Script; 7] = [
        vec![],
        vec![hello(|_| ()), hello(|_| ())],
        vec![hello(|chunk| chunk.index = 1)],
        vec![hello(|chunk| chunk.entry = 1)],
        vec![hello(|chunk| chunk.length = 4)],
        vec![hello(|chunk| (chunk.carrier, chunk.length) = (Carrier::Held, 0))],
        vec![hello(|chunk| (chunk.carrier, chunk.length) = (Carrier::Shared, 0))],
    ];
    for chunks in broken {
        assert_refused(batch("asked", chunks), ErrorKind::Protocol);
    }
    assert_refused(batch("asked", vec![hello(|chunk| chunk.checksum ^= 1)]), ErrorKind::Checksum);
}

#[test]
fn a_chunk_that_expands_past_its_size_is_refused() {
    let bomb = zstd::bulk::compress(&vec![0; 64 << 20], 1).unwrap();
    let chunk = Chunk { compression: Compression::Zstd, length: bomb.len() as u32, ..CHUNK };
    assert_refused(batch("asked", vec![(Frame::Chunk(chunk), bomb)]), ErrorKind::Checksum);
}

#[test]
fn a_file_larger_than_the_disk_is_refused_before_its_data() {
    assert_refused(vec![offer("asked", 1 << 50), message(json!({"type": "finish"}))], ErrorKind::Io);
    assert_refused(vec![offer("asked", u64::MAX)], ErrorKind::Protocol);
}

#[test]
fn a_link_that_the_sender_made_is_never_written_through() {
    let root = tempfile::tempdir().unwrap();
    let entries = json!([
        {"path": "asked", "kind": "directory", "mode": 0o755},
        {"path": "asked/out", "kind": "link", "target": "../.."},
        {"path": "asked/here", "kind": "link", "target": "."},
        {"path": "asked/here/x", "kind": "directory", "mode": 0o755},
    ]);
    let offer = message(json!({"type": "offer", "entries": entries, "closes_tree": true}));
    let error = pull(root.path(), vec![offer, message(json!({"type": "finish"}))]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied, "{error}");
    let hidden = root.path().join("inside").read_dir().unwrap().next().unwrap().unwrap().path();
    let names: Vec<_> = hidden.read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(names, ["here"]);
}

#[test]
fn a_peer_cannot_steer_the_terminal_through_an_error() {
    let failure = message(json!({"type": "failure", "kind": "from_the_future", "message": "a\u{1b}[2J\nb"}));
    let error = pull(tempfile::tempdir().unwrap().path(), vec![failure]).unwrap_err();
    assert_eq!(error.to_string(), "a\\u{1b}[2J\\nb");
}
