//! Who made a change, and when.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use boundlib_io::process;
use once_cell::race::OnceBox;

use super::now_micros;
use crate::error::Result;
use crate::wire::{Put, Reader};

/// A stamp is in every catalog entry and log frame, so longer names are cut.
const NAME_CHARS_MAX: usize = 64;
/// The end of the year 9999, past which dates can't be shown.
const MICROS_MAX: u64 = 253_402_300_799_999_999;

/// When something was changed, by the clock of the host that changed it, and who says that they did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stamp {
    micros: u64,
    user: Arc<str>,
    job: Arc<str>,
}

impl Stamp {
    pub(crate) fn now() -> Stamp {
        static PROCESS: OnceBox<[Arc<str>; 2]> = OnceBox::new();
        let short =
            |name: String| -> Arc<str> { name.chars().take(NAME_CHARS_MAX).collect::<String>().into() };
        let [user, program] =
            PROCESS.get_or_init(|| Box::new([process::user(), process::this_program()].map(short)));
        let job = process::named_job().map_or_else(|| program.clone(), short);
        Stamp { micros: now_micros().min(MICROS_MAX), user: user.clone(), job }
    }

    /// When, to the microsecond.
    pub fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(self.micros)
    }

    /// The account's name.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// `BOUNDLIB_JOB`, or else the scheduler's name for the job, or else the program's.
    pub fn job(&self) -> &str {
        &self.job
    }

    pub(crate) fn micros(&self) -> u64 {
        self.micros
    }

    pub(super) fn without_names(&self) -> Stamp {
        Stamp { micros: self.micros, user: Arc::default(), job: Arc::default() }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_varint(self.micros);
        out.put_bytes(self.user.as_bytes());
        out.put_bytes(self.job.as_bytes());
        out
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Stamp> {
        let mut reader = Reader::new(bytes, "the record of who made a change");
        Ok(Stamp {
            micros: reader.at_most(MICROS_MAX)?,
            user: reader.str()?.into(),
            job: reader.str()?.into(),
        })
    }
}

/// As `time` in RFC 3339, `user` and `job`.
impl serde::Serialize for Stamp {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let time = arrow_array::temporal_conversions::timestamp_us_to_datetime(self.micros as i64)
            .unwrap_or_default();
        let time = time.format("%Y-%m-%dT%H:%M:%S%.6f+00:00").to_string();
        serializer.collect_map([("time", &*time), ("user", self.user()), ("job", self.job())])
    }
}
