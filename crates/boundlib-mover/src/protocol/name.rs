//! File names on the wire. They are bytes, and need not be UTF-8.

use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};

use super::{DEPTH_MAX, PATH_BYTES_MAX};
use crate::{Error, Result};

/// Any bytes, written as text with `%XX` for percent signs, control codes and bytes that aren't UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Name(pub Vec<u8>);

impl Name {
    pub fn new(name: impl AsRef<OsStr>) -> Name {
        Name(name.as_ref().as_bytes().to_vec())
    }

    pub fn as_os_str(&self) -> &OsStr {
        OsStr::from_bytes(&self.0)
    }
}

impl From<Name> for String {
    fn from(name: Name) -> String {
        let mut text = String::with_capacity(name.0.len());
        for piece in name.0.utf8_chunks() {
            for character in piece.valid().chars() {
                match character {
                    '%' | '\0'..' ' => text.extend(["%", &hex(&[character as u8])]),
                    _ => text.push(character),
                }
            }
            text.extend(piece.invalid().iter().map(|&byte| format!("%{}", hex(&[byte]))));
        }
        text
    }
}

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(text: String) -> std::result::Result<Name, Self::Error> {
        let mut pieces = text.split('%');
        let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
        for piece in pieces {
            bytes.extend(piece.get(..2).and_then(unhex::<1>).ok_or("a bad escape in a name")?);
            bytes.extend(&piece.as_bytes()[2..]);
        }
        Ok(Name(bytes))
    }
}

/// A path that can only lead down: one or more names, none of them empty, `.` or `..`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Name", into = "Name")]
pub(crate) struct RelativePath(Name);

impl RelativePath {
    pub fn new(path: impl AsRef<OsStr>) -> Result<RelativePath> {
        Name::new(path).try_into()
    }

    pub fn join(&self, name: &OsStr) -> Result<RelativePath> {
        Name([&self.0.0, &b"/"[..], name.as_bytes()].concat()).try_into()
    }

    pub fn as_os_str(&self) -> &OsStr {
        self.0.as_os_str()
    }

    pub fn components(&self) -> impl DoubleEndedIterator<Item = &OsStr> {
        self.0.0.split(|&byte| byte == b'/').map(OsStr::from_bytes)
    }

    pub fn first(&self) -> &OsStr {
        self.components().next().unwrap_or_default()
    }

    pub fn last(&self) -> &OsStr {
        self.components().next_back().unwrap_or_default()
    }

    /// The names above the last.
    pub fn parents(&self) -> impl Iterator<Item = &OsStr> {
        self.components().take(self.depth())
    }

    pub fn depth(&self) -> usize {
        self.components().count() - 1
    }

    /// Whether a symbolic link here that points to `target` stays within the first name of this path.
    /// Only leading `..`s are allowed: after another link, a later one could climb anywhere.
    pub fn contains_link_to(&self, target: &Name) -> bool {
        let steps = || target.0.split(|&byte| byte == b'/').filter(|step| !matches!(*step, b"" | b"."));
        let climbs = steps().take_while(|step| *step == b"..").count();
        !matches!(target.0.first(), None | Some(b'/'))
            && climbs < self.depth().max(1)
            && steps().skip(climbs).all(|step| step != b"..")
    }
}

impl TryFrom<Name> for RelativePath {
    type Error = Error;

    fn try_from(name: Name) -> Result<RelativePath> {
        let path = RelativePath(name);
        if path.0.0.len() > PATH_BYTES_MAX || path.depth() > DEPTH_MAX {
            let limit = format_args!(
                "a path is longer than {PATH_BYTES_MAX} bytes or deeper than {DEPTH_MAX} levels"
            );
            return Err(Error::invalid(limit));
        }
        if path.0.0.contains(&0)
            || path.components().any(|name| matches!(name.as_bytes(), b"" | b"." | b".."))
        {
            return Err(Error::denied(format_args!(
                "the path \"{path}\" is absolute or leaves its directory"
            )));
        }
        Ok(path)
    }
}

impl From<RelativePath> for Name {
    fn from(path: RelativePath) -> Name {
        path.0
    }
}

impl fmt::Display for RelativePath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_os_str().display().fmt(formatter)
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

pub(crate) fn unhex<const BYTES: usize>(text: &str) -> Option<[u8; BYTES]> {
    let digits: Vec<u32> = text.chars().map(|digit| digit.to_digit(16)).collect::<Option<_>>()?;
    (digits.len() == 2 * BYTES)
        .then(|| std::array::from_fn(|at| (digits[2 * at] * 16 + digits[2 * at + 1]) as u8))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_survive_the_wire() {
        let name = Name(b"50% \n\xff\xc3\xa9\xc3".to_vec());
        let text = String::from(name.clone());
        assert_eq!(text, "50%25 %0a%ffé%c3");
        assert_eq!(Name::try_from(text).unwrap(), name);
        assert!(Name::try_from("%é".to_owned()).is_err());
    }

    #[test]
    fn paths_that_do_not_lead_down_are_refused() {
        for path in ["", "/etc", "a//b", "a/", "..", "a/../b", "./a", "a%00", "%2e%2e/a"] {
            assert!(serde_json::from_value::<RelativePath>(path.into()).is_err(), "{path}");
        }
        assert_eq!(RelativePath::new("a/..b/c").unwrap().depth(), 2);
    }

    #[test]
    fn links_stay_inside_their_tree() {
        let link = RelativePath::new("top/a/link").unwrap();
        for target in ["x", "./x/y", "..", "../b/c"] {
            assert!(link.contains_link_to(&Name::new(target)), "{target}");
        }
        for target in ["", "/etc", "../..", "../../top", "x/../..", "x/.."] {
            assert!(!link.contains_link_to(&Name::new(target)), "{target}");
        }
    }
}
