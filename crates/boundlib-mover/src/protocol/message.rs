//! The control messages. They are JSON, and fields that a reader doesn't know are ignored.

use serde::{Deserialize, Serialize};

use super::{BATCH_ENTRIES_MAX, FILE_BYTES_MAX, LIMIT_MIN, Name, PATH_BYTES_MAX, RelativePath, STREAMS_MAX};
use crate::{Access, Compression, Error, PublicKey, Result};

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Message {
    Open(Open),
    Accept(Accept),
    /// Adds this connection to the transfer that issued the ticket.
    Join {
        ticket: String,
    },
    /// Trades an invitation for the client's own key.
    Enroll {
        key: PublicKey,
    },
    /// Precedes the offer of a library.
    Ask {
        path: RelativePath,
    },
    /// What the receiver's copy of that library holds, or why it can't have one.
    Holding {
        base: Option<Name>,
        error: Option<Error>,
    },
    Offer {
        entries: Vec<Entry>,
        /// These are the last entries of a top-level directory.
        closes_tree: bool,
    },
    Plan {
        steps: Vec<Step>,
        /// Whether the receiver knows `Carrier::Hole`.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        takes_holes: bool,
    },
    /// Follows a batch's chunks, and names the entries that the sender could not read unchanged.
    Seal {
        failures: Vec<(u32, Error)>,
    },
    /// Sent once the batch is durable.
    Outcome {
        verdicts: Vec<Verdict>,
    },
    Finish,
    Failure(Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Direction {
    Push,
    Pull,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Open {
    /// The same in each attempt at a copy, so that a server can end an earlier one that lingers.
    pub id: String,
    pub direction: Direction,
    pub path: Name,
    /// For a push, whether `path` is the directory to copy into; if absent, the server looks.
    pub into: Option<bool>,
    pub streams: u32,
    pub unencrypted: bool,
    /// Asks for shared storage: over ssh by its path, and of a peer by an empty name.
    pub shared: Option<Name>,
    pub settings: Settings,
    /// Whom the client says it runs for, to charge the usage to. It grants nothing.
    #[serde(default)]
    pub user: String,
    #[serde(default)]
    pub job: String,
    /// The attempts before this one, for the usage record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<u32>,
    /// How long the client waits for an end that is silent or busy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Accept {
    pub into: Option<bool>,
    /// A ticket for each further stream.
    pub streams: Vec<String>,
    /// A ticket for each stream's unencrypted connection.
    pub sides: Vec<String>,
}

/// What the sender and the receiver both need to know of the user's wishes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Settings {
    pub replace: bool,
    pub resend: bool,
    /// Libraries that need anything are sent whole, as an earlier attempt found a copy to lack what it was taken to have.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub whole_libraries: bool,
    pub as_files: bool,
    pub members: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,
    pub compression: Compression,
    pub limit: Option<u64>,
    #[serde(with = "access_word")]
    pub access: Access,
}

mod access_word {
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::Access;

    pub fn serialize<S: Serializer>(access: &Access, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(access)
    }

    /// It is only advice, so a word from a later release means the default.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Access, D::Error> {
        Ok(String::deserialize(deserializer)?.parse().unwrap_or_default())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub path: RelativePath,
    #[serde(flatten)]
    pub kind: EntryKind,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum EntryKind {
    File(FileEntry),
    /// What a library's copy lacks, sent as a file would be.
    Delta(FileEntry),
    /// A library whose copy lacks nothing.
    Current,
    Directory {
        mode: u32,
    },
    Link {
        target: Name,
    },
    Skipped {
        reason: String,
    },
    Failed {
        error: Error,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct FileEntry {
    pub size: u64,
    pub mode: u32,
    /// Seconds and nanoseconds since 1970.
    pub modified: Option<(i64, u32)>,
    /// Where the file lies in shared storage, if it does.
    pub shared: Option<RelativePath>,
    /// Whether it has holes, so that its blocks of zeros are to take no room.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sparse: bool,
}

/// What the receiver wants done about an entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    Nothing,
    Send,
    /// Send only checksums: the receiver reads the file in shared storage.
    Describe,
    /// Write the chunks into this file in shared storage, and send their checksums.
    Place(RelativePath),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Copied,
    Unchanged,
    Skipped(String),
    Failed(Error),
}

impl Entry {
    /// The bytes that the entry's chunks add up to.
    pub fn size_bytes(&self) -> u64 {
        match &self.kind {
            EntryKind::File(file) | EntryKind::Delta(file) => file.size,
            _ => 0,
        }
    }
}

impl Open {
    pub fn check(&self) -> Result<()> {
        if !(1..=STREAMS_MAX).contains(&self.streams) {
            return Err(Error::usage(format_args!("streams must be from 1 to {STREAMS_MAX}")));
        }
        if self.path.0.len() > PATH_BYTES_MAX {
            return Err(Error::usage(format_args!("the path is longer than {PATH_BYTES_MAX} bytes")));
        }
        if self.settings.limit.is_some_and(|limit| limit < LIMIT_MIN) {
            return Err(Error::usage(format_args!("the limit must be at least {LIMIT_MIN} bytes a second")));
        }
        Ok(())
    }
}

impl Message {
    pub fn decode(payload: &[u8]) -> Result<Message> {
        let message = serde_json::from_slice(payload).map_err(Error::protocol)?;
        let within_bounds = match &message {
            Message::Offer { entries, .. } => {
                entries.len() <= BATCH_ENTRIES_MAX
                    && entries.iter().all(|entry| entry.size_bytes() <= FILE_BYTES_MAX)
            }
            Message::Accept(accept) => accept.streams.len().max(accept.sides.len()) <= STREAMS_MAX as usize,
            _ => true,
        };
        if within_bounds { Ok(message) } else { Err(Error::protocol("a message exceeds the limits")) }
    }

    /// The error for a message that has no place at this point.
    pub fn unexpected(self) -> Error {
        Error::protocol("a message came out of turn")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_words_are_those_of_version_1() {
        let settings = json!({
            "replace": true, "resend": false, "as_files": false, "members": ["m"], "compression": "zstd",
            "limit": 5000, "access": "direct",
        });
        let error = json!({"kind": "not_found", "message": "m", "errno": 2});
        let entries = json!([
            {"path": "a/b", "kind": "file", "size": 1, "mode": 420, "modified": [5, 6], "shared": "s/b"},
            {"path": "a", "kind": "delta", "size": 1, "mode": 420, "modified": null, "shared": null},
            {"path": "a", "kind": "current"},
            {"path": "a", "kind": "directory", "mode": 493},
            {"path": "a", "kind": "link", "target": "%ff"},
            {"path": "a", "kind": "skipped", "reason": "r"},
            {"path": "a", "kind": "failed", "error": error},
        ]);
        let messages = [
            json!({
                "type": "open", "id": "i", "direction": "push", "path": "box/a", "into": null, "streams": 2,
                "unencrypted": false, "shared": "", "settings": settings, "user": "u", "job": "j",
            }),
            json!({"type": "accept", "into": true, "streams": ["t"], "sides": []}),
            json!({"type": "join", "ticket": "t"}),
            json!({"type": "enroll", "key": format!("ed25519:{}", "0f".repeat(32))}),
            json!({"type": "ask", "path": "a"}),
            json!({"type": "holding", "base": "%00", "error": null}),
            json!({"type": "offer", "entries": entries, "closes_tree": true}),
            json!({"type": "plan", "steps": ["nothing", "send", "describe", {"place": "p"}]}),
            json!({"type": "seal", "failures": [[3, error]]}),
            json!({"type": "outcome", "verdicts": ["copied", "unchanged", {"skipped": "r"}, {"failed": error}]}),
            json!({"type": "finish"}),
            json!({"type": "failure", "kind": "busy", "message": "m"}),
        ];
        for written in messages {
            let message = Message::decode(written.to_string().as_bytes()).unwrap();
            assert_eq!(serde_json::to_value(message).unwrap(), written);
        }
    }
}
