//! When each writer began, by which a copy tells its source's own past from that of a backup put in its place.
//!
//! 1. A *session* is a run of commits by one writer. Its time is later than that of every session before it,
//!    whatever the clocks say, so times order the sessions of one line of descent.
//! 2. A file that is restored and written to gets a session whose commit the other line had reached already,
//!    at a later time than any that line had by then.
//! 3. The list is thinned to fit the root. Thinning can hide a fork, but never makes one up.

use crate::error::Result;
use crate::wire::{Extensions, Put, Reader};

/// The tag of the root's extension.
const EXTENSION: u64 = 4;
/// At some 8 bytes each, these take under half of a root.
const SESSIONS_MAX: usize = 200;

#[derive(Clone, Copy)]
struct Session {
    first_commit: u64,
    /// Microseconds since 1970.
    time: u64,
}

pub(crate) struct History(Vec<Session>);

impl History {
    pub fn of(extensions: &Extensions) -> Result<History> {
        let mut reader = Reader::new(extensions.get(&EXTENSION).map_or(&[], Vec::as_slice), "a root");
        let (mut sessions, mut last) = (Vec::new(), Session { first_commit: 0, time: 0 });
        while !reader.is_empty() {
            last.first_commit += reader.at_most(u64::MAX - last.first_commit)?;
            last.time += reader.at_most(u64::MAX / 2 - last.time)?;
            sessions.push(last);
        }
        Ok(History(sessions))
    }

    /// Names the session of `commit`. Zero if none is recorded.
    pub fn mark_at(&self, commit: u64) -> u64 {
        self.0.iter().rev().find(|session| session.first_commit <= commit).map_or(0, |session| session.time)
    }

    fn mark(&self) -> u64 {
        self.mark_at(u64::MAX)
    }

    /// Records in a root's `extensions` that a writer's first commit is `commit`.
    pub fn begin_session(extensions: &mut Extensions, commit: u64, time: u64) -> Result<()> {
        let mut history = History::of(extensions)?;
        let time = time.max(history.mark() + 1);
        let sessions = &mut history.0;
        sessions.push(Session { first_commit: commit, time });
        if sessions.len() > SESSIONS_MAX {
            // A restored file shows as a pause, so the session to forget is the one after the shortest pause for its age.
            let worth = |&index: &usize| {
                let (pause, age) =
                    (sessions[index].time - sessions[index - 1].time, time - sessions[index].time);
                (u128::from(pause) << 64) / u128::from(age.max(1))
            };
            if let Some(index) = (1..sessions.len() - 1).min_by_key(worth) {
                sessions.remove(index);
            }
        }
        let (mut out, mut last) = (Vec::new(), Session { first_commit: 0, time: 0 });
        for session in history.0 {
            out.put_varint(session.first_commit.saturating_sub(last.first_commit));
            out.put_varint(session.time - last.time);
            last = session;
        }
        extensions.insert(EXTENSION, out);
        Ok(())
    }

    /// False if this library can't have passed through `commit` in the session that `mark` names.
    pub fn may_include(&self, commit: u64, mark: u64) -> bool {
        let is_in_order =
            self.0.iter().all(|session| (session.first_commit <= commit) == (session.time <= mark));
        let is_thinned = self.0.len() >= SESSIONS_MAX && mark < self.mark();
        is_in_order && (mark == 0 || is_thinned || self.0.iter().any(|session| session.time == mark))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: u64 = 60_000_000;

    #[test]
    fn a_restored_backup_is_told_from_the_true_line_long_after() {
        let run = |extensions: &mut Extensions, commits: std::ops::Range<u64>, late: u64| {
            commits.for_each(|commit| {
                History::begin_session(extensions, commit, (commit + late) * MINUTE).unwrap()
            });
            History::of(extensions).unwrap()
        };
        let mut line = Extensions::new();
        run(&mut line, 1..500, 0);
        let mut backup = line.clone();
        let mark = run(&mut line, 500..560, 0).mark();
        // An hour's work was lost, and a job has run each minute for twenty hours since.
        assert!(!run(&mut backup, 500..1700, 70).may_include(559, mark));
        assert!(run(&mut line, 560..1700, 0).may_include(559, mark));
        assert!(line[&EXTENSION].len() < 2000);
    }

    #[test]
    fn a_clock_that_goes_back_makes_no_fork() {
        let mut line = Extensions::new();
        History::begin_session(&mut line, 1, 9 * MINUTE).unwrap();
        let mark = History::of(&line).unwrap().mark();
        History::begin_session(&mut line, 5, MINUTE).unwrap();
        assert!(History::of(&line).unwrap().may_include(4, mark));
    }
}
