//! The transfer log of wu-ftpd, vsftpd and ProFTPD:
//!
//! `Thu Mar  4 08:12:30 2004 SECONDS HOST BYTES FILE TYPE ACTION DIRECTION MODE USER SERVICE AUTH ID STATUS`
//!
//! The time is that of the transfer's end, with no zone, and is taken as UTC.

use chrono::{NaiveDateTime, TimeDelta};

use crate::{Kind, Outcome, RECORD_VERSION, Record, Role, Transfer};

/// The `path` of every entry.
pub(super) const PATH: &str = "ftp";

pub(super) fn parse(line: &str) -> Option<Record> {
    // Entries that ended in a bare carriage return would pass for one with a long file name.
    if line.contains('\r') {
        return None;
    }
    let fields: Vec<&str> = line.split_ascii_whitespace().collect();
    let [_weekday, month, day, time, year, seconds, peer, bytes, rest @ ..] = &fields[..] else {
        return None;
    };
    let end = NaiveDateTime::parse_from_str(&format!("{year} {month} {day} {time}"), "%Y %b %d %T").ok()?;
    let (seconds, bytes): (u32, u64) = (seconds.parse().ok()?, bytes.parse().ok()?);
    // Old servers write no status.
    let (outcome, rest) = match rest {
        [rest @ .., "c"] => (Outcome::Ok, rest),
        [rest @ .., "i"] => (Outcome::Failed, rest),
        _ => (Outcome::Ok, rest),
    };
    let [rest @ .., service, "0" | "1", _id] = rest else { return None };
    // The names of the file and the user may hold spaces, so the four flags between them are searched for.
    let flags = rest
        .windows(4)
        .rposition(|flags| matches!(flags, ["a" | "b", _, "i" | "o" | "d", "a" | "g" | "r"]))?;
    let (bytes_in, bytes_out) = match rest[flags + 2] {
        "i" => (bytes, 0),
        "o" => (0, bytes),
        _deleted => (0, 0),
    };
    Some(Record {
        v: RECORD_VERSION,
        kind: Kind::Transfer,
        name: rest[..flags].join(" "),
        user: rest[flags + 4..].join(" "),
        job: (*service).to_owned(),
        start: end.and_utc().checked_sub_signed(TimeDelta::seconds(seconds.into()))?,
        seconds: seconds.into(),
        outcome,
        bytes_in,
        bytes_out,
        path: PATH.to_owned(),
        transfer: Some(Transfer {
            role: Role::Server,
            peer: (*peer).to_owned(),
            files: 1,
            ..Transfer::default()
        }),
        ..Record::default()
    })
}
