//! Which forked children are still alive.
//!
//! A child inherits the writing end of a pipe, and closes it by exiting or running another program. Once
//! the parent has closed its own copy, the reading end hangs up when all those children are gone.

use std::io::{self, PipeReader, PipeWriter};
use std::ops::Range;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::fork::ForkHold;

/// Forks are numbered from zero.
pub(super) struct Children {
    /// The pipe that the forks from this number on inherit.
    current: (u64, PipeReader, PipeWriter),
    earlier: Vec<(Range<u64>, PipeReader)>,
}

impl Children {
    pub fn new() -> io::Result<Children> {
        let hold = ForkHold::new();
        let (reader, writer) = io::pipe()?;
        Ok(Children { current: (hold.forks, reader, writer), earlier: Vec::new() })
    }

    pub fn refresh(&mut self) {
        let hold = ForkHold::new();
        if hold.forks > self.current.0
            && let Ok((reader, writer)) = io::pipe()
        {
            let (first, reader, _) = std::mem::replace(&mut self.current, (hold.forks, reader, writer));
            self.earlier.push((first..hold.forks, reader));
        }
        drop(hold);
        self.earlier.retain(|(_, reader)| {
            let mut watched = [PollFd::new(reader, PollFlags::empty())];
            let polled = poll(&mut watched, Some(&Timespec::default()));
            polled.is_err() || !watched[0].revents().contains(PollFlags::HUP)
        });
    }

    /// Whether a child of one of these forks, or a descendant of one, may be alive.
    pub fn any_alive(&self, forks: Range<u64>) -> bool {
        let overlaps = |(other, _): &(Range<u64>, _)| other.start < forks.end && forks.start < other.end;
        !forks.is_empty() && (forks.end > self.current.0 || self.earlier.iter().any(overlaps))
    }
}
