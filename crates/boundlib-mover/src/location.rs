//! The three ways to name a source or a destination.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use boundlib_usage::terminal::printable;

use crate::{Error, Result};

const SCHEME: &[u8] = b"boundlib://";

/// In each kind of location, the path `null:` is a sink that discards and `null:SIZE` a source of noise.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Location {
    /// A path on this host.
    Local(PathBuf),
    /// `[USER@]HOST:PATH`
    Ssh {
        /// `[USER@]HOST`, as ssh takes it.
        host: String,
        /// The path there, from the user's home unless it is absolute.
        path: OsString,
    },
    /// `boundlib://PEER/SHARE/PATH`, with the share as the first part of `path`.
    Peer {
        /// Its name in the configuration.
        peer: String,
        /// `SHARE/PATH`.
        path: OsString,
    },
}

impl Location {
    /// Reads a location as scp does: a colon before the first slash ends a host's name.
    pub fn parse(text: impl AsRef<OsStr>) -> Result<Location> {
        let bytes = text.as_ref().as_bytes();
        let owned = |bytes: &[u8]| OsStr::from_bytes(bytes).to_owned();
        let refuse = |why: &str| Err(Error::usage(format_args!("{:?}: {why}", text.as_ref())));
        if bytes.is_empty() {
            return refuse("a location can't be empty; the current directory is .");
        }
        if let Some(rest) = bytes.strip_prefix(SCHEME) {
            return match rest.iter().position(|&byte| byte == b'/') {
                Some(slash) if slash > 0 && slash + 1 < rest.len() => Ok(Location::Peer {
                    peer: String::from_utf8_lossy(&rest[..slash]).into_owned(),
                    path: owned(&rest[slash + 1..]),
                }),
                _ => refuse("write boundlib://PEER/SHARE/PATH"),
            };
        }
        let Some(colon) = host_end(bytes).filter(|_| !bytes.starts_with(b"null:")) else {
            return Ok(Location::Local(owned(bytes).into()));
        };
        let host = String::from_utf8_lossy(&bytes[..colon]).replace(['[', ']'], "");
        if bytes[colon + 1..].starts_with(b"//") {
            return refuse("the only scheme is boundlib://; for ssh write HOST:PATH");
        }
        // ssh would take the first for an option, and passes the others to a ProxyCommand's shell.
        if host.starts_with('-') || !host.chars().all(|c| c.is_alphanumeric() || "@.-_:%+".contains(c)) {
            return refuse("that is not a host name; start a local path that has a colon with ./");
        }
        Ok(Location::Ssh { host, path: owned(&bytes[colon + 1..]) })
    }

    pub(crate) fn path(&self) -> &OsStr {
        match self {
            Location::Local(path) => path.as_os_str(),
            Location::Ssh { path, .. } | Location::Peer { path, .. } => path,
        }
    }

    pub(crate) fn host(&self) -> Option<&str> {
        match self {
            Location::Local(_) => None,
            Location::Ssh { host, .. } | Location::Peer { peer: host, .. } => Some(host),
        }
    }
}

/// The first colon that precedes every slash and is outside an IPv6 address's brackets.
fn host_end(bytes: &[u8]) -> Option<usize> {
    let mut bracketed = false;
    for (position, byte) in bytes.iter().enumerate() {
        match byte {
            b'/' => return None,
            b'[' | b']' => bracketed = *byte == b'[',
            b':' if !bracketed => return (position > 0).then_some(position),
            _ => {}
        }
    }
    None
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&printable(&match self {
            Location::Local(path) => path.display().to_string(),
            Location::Ssh { host, path } => format!("{host}:{}", path.display()),
            Location::Peer { peer, path } => format!("boundlib://{peer}/{}", path.display()),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn locations_are_told_apart() {
        let ssh = |host: &str, path: &str| Location::Ssh { host: host.into(), path: path.into() };
        for local in ["a.blib", "./a:b", "/x/a:b", ":a", "null:", "null:1GiB"] {
            assert_eq!(Location::parse(local).unwrap(), Location::Local(local.into()));
        }
        assert_eq!(Location::parse("me@host:a:b").unwrap(), ssh("me@host", "a:b"));
        assert_eq!(Location::parse("me@[::1]:/x").unwrap(), ssh("me@::1", "/x"));
        assert_eq!(Location::parse("host:").unwrap(), ssh("host", ""));
        let peer = Location::Peer { peer: "p".into(), path: "share/a b/".into() };
        assert_eq!(Location::parse("boundlib://p/share/a b/").unwrap(), peer);
        for bad in ["", "boundlib://p", "boundlib://p/", "boundlib:///s", "s3://b/k", "-oX=y:a", "a;b:c"] {
            assert!(Location::parse(bad).is_err(), "{bad}");
        }
    }
}
