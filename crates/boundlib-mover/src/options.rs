//! What a user can ask of a copy.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Access;

/// How chunks travel. These names and numbers belong to the protocol, which does not change with the codecs
/// of a library's pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Compression {
    /// As they are.
    #[default]
    None = 0,
    /// An LZ4 block each: quick.
    Lz4 = 1,
    /// A Zstandard frame each: smaller.
    Zstd = 2,
}

impl FromStr for Compression {
    type Err = String;

    fn from_str(text: &str) -> Result<Compression, String> {
        match text {
            "none" => Ok(Compression::None),
            "lz4" => Ok(Compression::Lz4),
            "zstd" => Ok(Compression::Zstd),
            _ => Err(format!("unknown compression {text:?}; choose none, lz4 or zstd")),
        }
    }
}

/// How to copy. The defaults replace nothing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CopyOptions {
    /// Replace files, members and diverged libraries that exist at the destination.
    pub replace: bool,
    /// Send everything, even what the destination seems to hold already.
    pub resend: bool,
    /// Copy only these members of the source library into the destination library.
    pub members: Vec<String>,
    /// Copy the source library as this tag has it, without its tags.
    pub at: Option<String>,
    /// Copy libraries byte for byte like other files. Only safe for libraries that nobody is writing.
    pub as_files: bool,
    /// How chunks are compressed on their way.
    pub compression: Compression,
    /// The most bytes to move in a second.
    pub limit: Option<u64>,
    /// Connections to a `boundlib://` peer, from 1 to 16.
    pub streams: u32,
    /// Send the data, but not the control messages or checksums, unencrypted. The share must allow it.
    pub unencrypted: bool,
    /// A directory that the other end sees too, through which the data moves.
    pub shared: Option<PathBuf>,
    /// How both ends read and write plain files.
    pub access: Access,
    /// How often to try again in a row without progress.
    pub retries: u32,
    /// How long the other end may stay silent, or the destination busy.
    pub timeout: Duration,
    /// The configuration file; by default as `ConfigFile::new` finds it.
    pub config: Option<PathBuf>,
    /// The shell command that runs ssh; by default `$BOUNDLIB_SSH`, or `ssh`.
    pub ssh: Option<String>,
    /// The shell command that runs `boundlib` on an ssh host.
    pub remote_command: String,
}

impl Default for CopyOptions {
    fn default() -> CopyOptions {
        CopyOptions {
            replace: false,
            resend: false,
            members: Vec::new(),
            at: None,
            as_files: false,
            compression: Compression::None,
            limit: None,
            streams: 4,
            unencrypted: false,
            shared: None,
            access: Access::Auto,
            retries: 10,
            timeout: Duration::from_secs(60),
            config: None,
            ssh: None,
            remote_command: "boundlib".to_owned(),
        }
    }
}
