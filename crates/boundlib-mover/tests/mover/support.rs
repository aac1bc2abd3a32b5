//! A server and a paired client, each with a directory of its own.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use boundlib_mover::{ConfigFile, CopyOptions, ErrorKind, Location, Report, Result, Server, Stopper};
use tempfile::TempDir;

pub const MIB: usize = 1 << 20;

pub struct Hosts {
    pub address: SocketAddr,
    pub metrics: SocketAddr,
    pub server: ConfigFile,
    pub client: ConfigFile,
    pub options: CopyOptions,
    running: Option<(Stopper, JoinHandle<()>)>,
    root: TempDir,
}

impl Hosts {
    pub fn new() -> Hosts {
        Hosts::with("")
    }

    /// The client may read and write the share `box`, only read `shelf`, and not use `vault`.
    pub fn with(server_settings: &str) -> Hosts {
        let root = tempfile::tempdir().unwrap();
        for directory in ["box", "shelf", "vault", "here", "san/box"] {
            std::fs::create_dir_all(root.path().join(directory)).unwrap();
        }
        let [server, client] = ["server", "client"]
            .map(|host| ConfigFile::new(Some(&root.path().join(host).join("mover.toml"))).unwrap());
        server.public_key().unwrap();
        let key = client.public_key().unwrap();
        let text = format!(
            r#"{server_settings}
            peers.client.key = "{key}"
            shares.shelf = {{ path = "../shelf", read = ["client"] }}
            shares.vault = {{ path = "../vault" }}
            shares.san = {{ path = "../san/box", read = ["client"], write = ["client"], shared_storage = "../san" }}
            [shares.box]
            path = "../box"
            read = ["client"]
            write = ["client"]
            unencrypted = true
            shared_storage = "../san"
            "#
        );
        std::fs::write(server.path(), text).unwrap();
        let mut options = CopyOptions::default();
        options.config = Some(client.path().into());
        let address = "127.0.0.1:0".parse().unwrap();
        let mut hosts = Hosts { address, metrics: address, server, client, options, running: None, root };
        hosts.start();
        hosts.route_through(hosts.address);
        hosts
    }

    pub fn start(&mut self) {
        let server =
            Server::bind(self.server.clone(), Some(&self.address.to_string()), Some("127.0.0.1:0")).unwrap();
        (self.address, self.metrics) = (server.address().unwrap(), server.metrics_address().unwrap());
        self.running = Some((server.stopper(), std::thread::spawn(|| server.run(|_| ()))));
    }

    pub fn stop(&mut self) {
        if let Some((stopper, thread)) = self.running.take() {
            stopper.stop();
            thread.join().unwrap();
        }
    }

    pub fn route_through(&self, address: SocketAddr) {
        self.client
            .add_peer("server", self.server.public_key().unwrap(), Some(&address.to_string()), &[])
            .unwrap();
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.path().join(path)
    }

    /// `@SHARE/PATH` is on the server, and anything else under the root.
    pub fn location(&self, text: &str) -> Location {
        match text.strip_prefix('@') {
            Some(path) => Location::parse(format!("boundlib://server/{path}")).unwrap(),
            None if text.starts_with("null:") => Location::parse(text).unwrap(),
            None => Location::Local(self.path(text)),
        }
    }

    pub fn copy(&self, source: &str, destination: &str) -> Result<Report> {
        self.copy_with(source, destination, |_| ())
    }

    pub fn copy_with(
        &self,
        source: &str,
        destination: &str,
        change: impl FnOnce(&mut CopyOptions),
    ) -> Result<Report> {
        let mut options = self.options.clone();
        change(&mut options);
        boundlib_mover::copy(&[self.location(source)], &self.location(destination), &options)
    }

    pub fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(&path).parent().unwrap()).unwrap();
        std::fs::write(self.path(path), bytes).unwrap();
    }

    pub fn write_noise(&self, path: &str, size_bytes: usize) -> Vec<u8> {
        let bytes = noise(size_bytes);
        self.write(path, &bytes);
        bytes
    }

    #[track_caller]
    pub fn assert_holds(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        assert!(std::fs::read(self.path(&path)).unwrap() == bytes.as_ref(), "{:?} differs", path.as_ref());
    }

    pub fn names(&self, directory: &str) -> Vec<String> {
        let entries = self.path(directory).read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().display().to_string()).collect();
        names.sort();
        names
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        self.stop();
    }
}

pub fn noise(size_bytes: usize) -> Vec<u8> {
    let mut bytes = vec![0; size_bytes];
    fastrand::Rng::with_seed(size_bytes as u64).fill(&mut bytes);
    bytes
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(20), "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}
