//! The TOML file that names the peers, the shares, and who may read or write each.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use toml_edit::DocumentMut;

use super::Identity;
use crate::error::Context;
use crate::{Error, PublicKey, Result};

pub(crate) const DEFAULT_PORT: u16 = 7447;

/// The mover's configuration file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// This host's private key. Like every path here, it is relative to the file's directory.
    pub identity: PathBuf,
    /// The address that a server listens on.
    pub listen: String,
    /// Where to serve Prometheus metrics, if anywhere.
    pub metrics: Option<String>,
    /// Where the server's usage records go, in place of `$BOUNDLIB_USAGE_LOG`.
    pub usage_log: Option<PathBuf>,
    /// The most connections that a server keeps open.
    pub max_connections: usize,
    /// From one IPv4 address or one IPv6 network of 64 bits.
    pub max_connections_per_address: usize,
    /// The most transfers that it runs at once. Further clients are told to wait.
    pub max_transfers: usize,
    /// How long a client may stay silent.
    pub idle_seconds: u64,
    /// How long what a failed copy left in a share is kept for it to resume from; 0 is for ever.
    pub keep_parts_seconds: u64,
    /// The hosts that this one knows, by name.
    pub peers: BTreeMap<String, Peer>,
    /// The directories that it serves, by name.
    pub shares: BTreeMap<String, Share>,
}

impl Default for Config {
    fn default() -> Config {
        Config {
            identity: "identity.pem".into(),
            listen: format!("127.0.0.1:{DEFAULT_PORT}"),
            metrics: None,
            usage_log: None,
            max_connections: 512,
            max_connections_per_address: 256,
            max_transfers: 64,
            idle_seconds: 60,
            keep_parts_seconds: 7 * 24 * 3600,
            peers: BTreeMap::new(),
            shares: BTreeMap::new(),
        }
    }
}

/// A host that this one has been paired with.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Peer {
    /// The key that it must present.
    pub key: PublicKey,
    /// `HOST[:PORT]`, for a peer that this host connects to.
    pub address: Option<String>,
    /// While set, `key` is only an invitation's, good for nothing but joining until this Unix time.
    pub invited_until: Option<u64>,
}

/// A directory that peers can copy to or from.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Share {
    /// The directory.
    pub path: PathBuf,
    /// The peers that may copy from it.
    #[serde(default)]
    pub read: Vec<String>,
    /// The peers that may copy to it.
    #[serde(default)]
    pub write: Vec<String>,
    /// Whether clients may ask for unencrypted data streams.
    #[serde(default)]
    pub unencrypted: bool,
    /// A directory that clients may see too, through which they can ask the data to move.
    pub shared_storage: Option<PathBuf>,
}

pub(super) fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

pub(super) fn check_name(name: &str) -> Result<()> {
    let is_plain = |character: char| character.is_alphanumeric() || "._-".contains(character);
    if name.len() > 64 || !name.starts_with(char::is_alphanumeric) || !name.chars().all(is_plain) {
        return Err(Error::invalid(format_args!(
            "{name:?} can't name a peer or a share; use up to 64 letters and digits, with . _ or - after the first"
        )));
    }
    Ok(())
}

/// `address` with the default port, if it has none.
pub(crate) fn with_port(address: &str) -> String {
    match address.rsplit_once(':') {
        _ if address.parse::<std::net::Ipv6Addr>().is_ok() => format!("[{address}]:{DEFAULT_PORT}"),
        Some((_, port)) if !port.ends_with(']') => address.to_owned(),
        _ => format!("{address}:{DEFAULT_PORT}"),
    }
}

impl Config {
    fn parse(text: &str, directory: &Path) -> Result<Config> {
        let mut config: Config = toml::from_str(text).map_err(|error| {
            let line = error
                .span()
                .and_then(|span| text.get(..span.start))
                .map_or(0, |before| before.matches('\n').count());
            Error::invalid(format_args!("line {}: {}", line + 1, error.message().trim_end()))
        })?;
        config.peers.keys().chain(config.shares.keys()).try_for_each(|name| check_name(name))?;
        let limits = [config.max_connections, config.max_connections_per_address, config.max_transfers];
        if config.idle_seconds == 0 || limits.contains(&0) {
            return Err(Error::invalid(
                "idle_seconds and the limits on connections and transfers must be at least 1",
            ));
        }
        let mut owners = std::collections::HashMap::new();
        for (name, peer) in &config.peers {
            if let Some(other) = owners.insert(peer.key, name) {
                return Err(Error::invalid(format_args!(
                    "the peers {other} and {name} have the same key; keep one"
                )));
            }
        }
        for (name, share) in &mut config.shares {
            if let Some(peer) =
                share.read.iter().chain(&share.write).find(|peer| !config.peers.contains_key(*peer))
            {
                return Err(Error::invalid(format_args!(
                    "the share {name} names {peer:?}, which is not a peer"
                )));
            }
            for path in std::iter::once(&mut share.path).chain(&mut share.shared_storage) {
                *path = directory.join(&path);
            }
        }
        config.identity = directory.join(&config.identity);
        config.usage_log = config.usage_log.map(|path| directory.join(path));
        Ok(config)
    }

    /// The keys that may connect: the peers', and those of invitations that haven't expired.
    pub(crate) fn admitted_keys(&self) -> Vec<PublicKey> {
        let is_admitted = |peer: &&Peer| peer.invited_until.is_none_or(|until| unix_time() < until);
        self.peers.values().filter(is_admitted).map(|peer| peer.key).collect()
    }
}

/// A configuration on disk. Changes are atomic and keep the file's comments.
#[derive(Clone, Debug)]
pub struct ConfigFile {
    path: PathBuf,
}

impl ConfigFile {
    /// The file at `path`, else `$BOUNDLIB_CONFIG`, else `boundlib/mover.toml` in the user's configuration
    /// directory. It need not exist yet.
    pub fn new(path: Option<&Path>) -> Result<ConfigFile> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let in_home = || {
            let directory =
                variable("XDG_CONFIG_HOME").or_else(|| Some(std::env::home_dir()?.join(".config")))?;
            Some(directory.join("boundlib/mover.toml"))
        };
        let path = path.map(Path::to_owned).or_else(|| variable("BOUNDLIB_CONFIG")).or_else(in_home);
        let path =
            path.ok_or_else(|| Error::invalid("there is no home directory; name a file with --config"))?;
        Ok(ConfigFile { path: std::path::absolute(&path).context(path.display())? })
    }

    /// Where the file is, or would be.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn read(&self) -> Result<String> {
        match std::fs::read_to_string(&self.path) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(String::new()),
            text => text.context(self.path.display()),
        }
    }

    /// A missing file has no peers and no shares.
    pub fn load(&self) -> Result<Config> {
        Config::parse(&self.read()?, self.directory()).map_err(|error| error.about(self.path.display()))
    }

    /// This host's key, made on first use.
    pub fn public_key(&self) -> Result<PublicKey> {
        Ok(self.identity()?.public_key)
    }

    pub(crate) fn identity(&self) -> Result<Identity> {
        self.make_directory()?;
        Identity::load_or_create(&self.load()?.identity)
    }

    fn make_directory(&self) -> Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(self.directory())
            .context(self.directory().display())
    }

    /// Applies `change` under a lock, and keeps it only if the result is valid.
    pub(super) fn edit(&self, change: impl FnOnce(&Config, &mut DocumentMut) -> Result<()>) -> Result<()> {
        self.make_directory()?;
        let directory = File::open(self.directory()).context(self.directory().display())?;
        directory.lock().context(self.directory().display())?;
        let config = self.load()?;
        let mut document: DocumentMut = self.read()?.parse().map_err(Error::invalid)?;
        change(&config, &mut document)?;
        let text = document.to_string();
        Config::parse(&text, self.directory())?;
        let save = || {
            let path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
            let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            if let Ok(old) = path.metadata() {
                file.as_file().set_permissions(old.permissions())?;
                // Only root can give a file away, and only root's edit would take it from the server.
                let _ = std::os::unix::fs::fchown(file.as_file(), Some(old.uid()), Some(old.gid()));
            }
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            directory.sync_all()
        };
        save().context(format_args!("saving {}", self.path.display()))
    }
}
