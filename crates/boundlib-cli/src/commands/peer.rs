use std::path::PathBuf;
use std::time::Duration;

use boundlib_mover::{Config, ConfigFile, Grant, PublicKey};

use crate::{Error, Result, output};

/// Pair this host with others, for boundlib:// copies
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Peer {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    config: ConfigFlag,
}

const EXAMPLES: &str = "Examples:
  On the host that runs `boundlib serve`:
    boundlib peer invite laptop --write inbox=/srv/inbox --read inbox
  On the other, the command that the first one printed:
    boundlib peer join warehouse blinvite1:...";

#[derive(clap::Args)]
pub(super) struct ConfigFlag {
    /// The file of peers and shares [default: ~/.config/boundlib/mover.toml]
    #[arg(long, global = true, env = "BOUNDLIB_CONFIG", value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
}

impl ConfigFlag {
    pub(super) fn file(&self) -> Result<ConfigFile> {
        ConfigFile::new(self.config.as_deref()).map_err(Error::failed)
    }
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a command with which one other host can join this one, once
    Invite {
        /// What this host will call the other
        name: String,
        #[command(flatten)]
        rights: Rights,
        /// HOST[:PORT] at which the other reaches this host [default: its name, and the port of `listen`]
        #[arg(long)]
        address: Option<String>,
        /// How long the invitation is good for
        #[arg(long, default_value_t = 60, value_name = "N")]
        minutes: u32,
    },
    /// Accept an invitation from a host that is serving
    Join {
        /// What this host will call the other, as in boundlib://NAME/
        name: String,
        invitation: String,
    },
    /// Print this host's key, making it if need be
    Id,
    /// Pin a key that `boundlib peer id` printed, or give a known peer an address or more rights
    Add {
        name: String,
        /// May be left out for a known peer
        key: Option<PublicKey>,
        /// HOST[:PORT], for a peer that this host connects to
        #[arg(long)]
        address: Option<String>,
        #[command(flatten)]
        rights: Rights,
    },
    /// List the peers and their rights
    List {
        /// Report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Forget a peer and its rights, or withdraw an invitation
    Remove { name: String },
}

#[derive(clap::Args)]
struct Rights {
    /// A share that the peer may copy from; =DIR makes the share
    #[arg(long, value_name = "SHARE[=DIR]")]
    read: Vec<String>,
    /// A share that the peer may copy to; =DIR makes the share
    #[arg(long, value_name = "SHARE[=DIR]")]
    write: Vec<String>,
}

impl Rights {
    fn grants(&self) -> Vec<Grant> {
        let grant = |text: &String, write| {
            let (share, path) =
                text.split_once('=').map_or((&**text, None), |(share, path)| (share, Some(path)));
            Grant { share: share.to_owned(), path: path.map(PathBuf::from), write }
        };
        let reads = self.read.iter().map(|text| grant(text, false));
        let mut grants: Vec<_> = reads.chain(self.write.iter().map(|text| grant(text, true))).collect();
        // Those that make a share come before those that only name it.
        grants.sort_by_key(|grant| grant.path.is_none());
        grants
    }
}

impl Peer {
    pub(crate) fn run(self) -> Result {
        let file = self.config.file()?;
        let config = file.load().map_err(Error::failed)?;
        match self.action {
            Action::Invite { name, rights, address, minutes } => {
                let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
                let address =
                    address.unwrap_or_else(|| match config.listen.parse::<std::net::SocketAddr>() {
                        Ok(listen) if listen.ip().is_unspecified() || listen.ip().is_loopback() => {
                            format!("{host}:{}", listen.port())
                        }
                        _ => config.listen.clone(),
                    });
                let lifetime = Duration::from_secs(u64::from(minutes) * 60);
                let invitation =
                    file.invite(&name, &address, &rights.grants(), lifetime).map_err(Error::failed)?;
                let note = format!(
                    "run this on {name} within {minutes} minutes, while `boundlib serve` is reachable at {address}.\n\
                     Until then it is a secret."
                );
                output::message("note", &note);
                let label: String =
                    host.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').collect();
                let label = if label.starts_with(char::is_alphanumeric) { &label } else { "server" };
                output::line(format!("boundlib peer join {label} '{invitation}'"))
            }
            Action::Join { name, invitation } => {
                file.join(&name, &invitation).map_err(Error::failed)?;
                output::line(format!("paired; its shares are at boundlib://{name}/SHARE/"))
            }
            Action::Id => output::line(file.public_key().map_err(Error::failed)?.to_string()),
            Action::Add { name, key, address, rights } => {
                let known = config.peers.get(&name).filter(|peer| peer.invited_until.is_none());
                let key = key.or(known.map(|peer| peer.key)).ok_or_else(|| {
                    Error::usage(format!(
                        "{name} is not a peer yet; give the key that `boundlib peer id` prints there"
                    ))
                })?;
                file.add_peer(&name, key, address.as_deref(), &rights.grants()).map_err(Error::failed)
            }
            Action::List { json: true } => output::json(&serde_json::json!({
                "peers": config.peers,
                "shares": config.shares,
            })),
            Action::List { json: false } => list(&config),
            Action::Remove { name } => file.remove_peer(&name).map_err(Error::failed),
        }
    }
}

fn list(config: &Config) -> Result {
    let mut rows = vec![["peer", "address", "reads", "writes", "key"].map(String::from).to_vec()];
    for (name, peer) in &config.peers {
        let shares = |write: bool| {
            let granted = config
                .shares
                .iter()
                .filter(|(_, share)| [&share.read, &share.write][usize::from(write)].contains(name));
            granted.map(|(share, _)| share.as_str()).collect::<Vec<_>>().join(",")
        };
        let key = if peer.invited_until.is_some() { "invited".to_owned() } else { peer.key.to_string() };
        rows.push(vec![
            name.clone(),
            peer.address.clone().unwrap_or_default(),
            shares(false),
            shares(true),
            key,
        ]);
    }
    output::table(&rows, &[false; 5])
}
