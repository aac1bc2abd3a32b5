//! Adding and removing peers.
//!
//! An invitation holds the server's address and key, and a throwaway private key that the server has
//! pinned. The client connects with that key once, and leaves its own in its place.

use std::path::PathBuf;
use std::time::Duration;

use toml_edit::{Array, DocumentMut, Item, Table, TableLike, value};

use super::config::{check_name, unix_time, with_port};
use super::{Config, ConfigFile, Identity};
use crate::error::Context;
use crate::net::tls::Tls;
use crate::net::{Halt, Link, Terms, dial};
use crate::protocol::{Message, hex, random_token, unhex};
use crate::{Error, ErrorKind, PublicKey, Result};

const INVITATION_PREFIX: &str = "blinvite1:";
const JOIN_TIMEOUT: Duration = Duration::from_secs(30);

/// A peer's right to a share.
#[derive(Clone, Debug)]
pub struct Grant {
    /// The share's name.
    pub share: String,
    /// The share's directory, if the share is new.
    pub path: Option<PathBuf>,
    /// The right to write, not to read.
    pub write: bool,
}

/// The table `[section.name]`, made if need be.
fn table<'a>(document: &'a mut DocumentMut, section: &str, name: &str) -> Result<&'a mut dyn TableLike> {
    let mut implicit = Table::new();
    implicit.set_implicit(true);
    let section = document.entry(section).or_insert(Item::Table(implicit)).as_table_like_mut();
    section
        .and_then(|section| section.entry(name).or_insert(Item::Table(Table::new())).as_table_like_mut())
        .ok_or_else(|| Error::invalid(format_args!("{name} is not a table")))
}

fn put_peer(
    config: &Config,
    document: &mut DocumentMut,
    name: &str,
    key: PublicKey,
    grants: &[Grant],
) -> Result<()> {
    check_name(name)?;
    if config.peers.get(name).is_some_and(|peer| peer.key != key && peer.invited_until.is_none()) {
        let advice = format_args!("the peer {name} has another key; run `boundlib peer remove {name}` first");
        return Err(Error::new(ErrorKind::Exists, advice));
    }
    let peer = table(document, "peers", name)?;
    peer.insert("key", value(key.to_string()));
    peer.remove("invited_until");
    for grant in grants {
        check_name(&grant.share)?;
        let share = table(document, "shares", &grant.share)?;
        if let Some(path) = &grant.path {
            let path = path.canonicalize().context(path.display())?;
            if config.identity.canonicalize().is_ok_and(|identity| identity.starts_with(&path)) {
                let danger =
                    format!("{} holds this host's private key; share a directory below it", path.display());
                return Err(Error::invalid(danger));
            }
            let known = config.shares.get(&grant.share).map(|share| &share.path);
            if let Some(known) = known.filter(|known| known.canonicalize().ok().as_ref() != Some(&path)) {
                return Err(Error::invalid(format_args!(
                    "the share {} is {} already",
                    grant.share,
                    known.display()
                )));
            }
            let text = path.to_str().filter(|_| path.is_dir());
            let unusable =
                || Error::invalid(format_args!("{} is not a directory named in UTF-8", path.display()));
            share.entry("path").or_insert(value(text.ok_or_else(unusable)?));
        }
        if !share.contains_key("path") {
            return Err(Error::invalid(format_args!(
                "there is no share {0} yet; write {0}=DIRECTORY",
                grant.share
            )));
        }
        let list = share.entry(if grant.write { "write" } else { "read" }).or_insert(value(Array::new()));
        if let Some(list) =
            list.as_array_mut().filter(|list| !list.iter().any(|peer| peer.as_str() == Some(name)))
        {
            list.push(name);
        }
    }
    Ok(())
}

impl ConfigFile {
    /// Pins a peer's key, or adds an address or rights to a peer that has this key.
    pub fn add_peer(
        &self,
        name: &str,
        key: PublicKey,
        address: Option<&str>,
        grants: &[Grant],
    ) -> Result<()> {
        self.identity()?;
        self.edit(|config, document| {
            put_peer(config, document, name, key, grants)?;
            if let Some(address) = address {
                table(document, "peers", name)?.insert("address", value(address));
            }
            Ok(())
        })
    }

    /// Forgets a peer and its rights. A running server refuses its next connection.
    pub fn remove_peer(&self, name: &str) -> Result<()> {
        self.edit(|config, document| {
            if document
                .get_mut("peers")
                .and_then(Item::as_table_like_mut)
                .and_then(|peers| peers.remove(name))
                .is_none()
            {
                return Err(Error::new(ErrorKind::NotFound, format_args!("there is no peer {name:?}")));
            }
            for share in config.shares.keys() {
                for (_, item) in table(document, "shares", share)?.iter_mut() {
                    if let Some(list) = item.as_array_mut() {
                        list.retain(|peer| peer.as_str() != Some(name));
                    }
                }
            }
            Ok(())
        })
    }

    /// Returns a secret with which one host can join as `name`, reaching this one at `address`.
    pub fn invite(&self, name: &str, address: &str, grants: &[Grant], lifetime: Duration) -> Result<String> {
        check_address(address)?;
        let secret = random_token()? + &random_token()?;
        let throwaway =
            Identity::from_seed(&unhex(&secret).ok_or_else(|| Error::invalid("no random bytes"))?)?;
        let own_key = self.public_key()?;
        self.edit(|config, document| {
            put_peer(config, document, name, throwaway.public_key, grants)?;
            let until = unix_time().saturating_add(lifetime.as_secs()).try_into().unwrap_or(i64::MAX);
            table(document, "peers", name)?.insert("invited_until", value(until));
            Ok(())
        })?;
        Ok(format!("{INVITATION_PREFIX}{}{secret}@{}", hex(&own_key.0), with_port(address)))
    }

    /// Accepts an invitation from a running server, and knows it as `name` from now on.
    pub fn join(&self, name: &str, invitation: &str) -> Result<()> {
        let parse = || {
            let (keys, address) = invitation.trim().strip_prefix(INVITATION_PREFIX)?.split_once('@')?;
            let (server, seed) = keys.split_at_checked(64)?;
            Some((PublicKey(unhex(server)?), unhex(seed)?, address))
        };
        let (server, seed, address) = parse()
            .ok_or_else(|| Error::invalid("that is not a whole invitation from `boundlib peer invite`"))?;
        check_address(address)?;
        let key = self.public_key()?;
        // A trial first, so that the invitation is spent only if its result can be kept.
        let config = self.load()?;
        put_peer(&config, &mut DocumentMut::new(), name, server, &[])?;
        if let Some((other, _)) =
            config.peers.iter().find(|(other, peer)| peer.key == server && *other != name)
        {
            return Err(Error::new(
                ErrorKind::Exists,
                format_args!("this host knows that server as {other}"),
            ));
        }

        let wire = dial(address, &Terms::new(Halt::default(), JOIN_TIMEOUT))?;
        let tls = Tls::connect(&wire, &Identity::from_seed(&seed)?, server)?;
        let mut link = Link::new(wire, Some(tls));
        match link.send(&Message::Enroll { key }).and_then(|()| link.receive()) {
            Ok(Message::Finish) => self.add_peer(name, server, Some(address), &[]),
            Ok(other) => Err(other.unexpected()),
            Err(error) if error.kind() == ErrorKind::Denied => {
                Err(Error::denied("the invitation has been used, withdrawn or has expired; ask for another"))
            }
            Err(error) => Err(error),
        }
    }

    /// Replaces an invitation's key with the key of the host that holds it.
    pub(crate) fn enroll(&self, name: &str, invitation: PublicKey, key: PublicKey) -> Result<()> {
        self.edit(|config, document| match config.peers.get(name) {
            Some(peer) if peer.key == invitation && peer.invited_until.is_some() => {
                put_peer(config, document, name, key, &[])
            }
            _ => Err(Error::denied("the invitation has been used")),
        })
    }
}

/// An invitation is pasted into a shell.
fn check_address(address: &str) -> Result<()> {
    if address.is_empty() || !address.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]%".contains(c)) {
        return Err(Error::invalid(format_args!("{address:?} is not an address; write HOST or HOST:PORT")));
    }
    Ok(())
}
