//! Child processes.
#![allow(unsafe_code)]

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::model::noise;

/// Killed when dropped.
pub struct Child(libc::pid_t);

/// Runs `work` in a forked child, which an alarm ends should it hang.
pub fn fork(work: impl FnOnce()) -> Child {
    // Another test's thread must not be making the noise as the child is made.
    noise(0, 1);
    // SAFETY: the child runs only `work`, and leaves without unwinding further.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            libc::alarm(600);
            // The harness's own hook would keep the message in this process's memory.
            let failure = catch_unwind(AssertUnwindSafe(work)).err();
            if let Some(message) = failure.as_ref().and_then(|failure| failure.downcast_ref::<String>()) {
                libc::write(2, message.as_ptr().cast(), message.len());
            }
            libc::_exit(failure.is_some().into());
        }
        Child(child)
    }
}

impl Child {
    fn wait(&mut self) -> i32 {
        let mut status = -1;
        // SAFETY: `status` is a valid place for the result.
        unsafe { libc::waitpid(std::mem::take(&mut self.0), &raw mut status, 0) };
        status
    }

    pub fn id(&self) -> u32 {
        self.0 as u32
    }

    pub fn expect_success(mut self) {
        assert_eq!(self.wait(), 0, "the child failed");
    }

    fn end(&mut self) -> i32 {
        // SAFETY: the child has not been waited for, so the id is still its own.
        unsafe { libc::kill(self.0, libc::SIGKILL) };
        self.wait()
    }

    pub fn kill(mut self) {
        assert_eq!(self.end(), libc::SIGKILL, "the child had already ended");
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.0 > 0 {
            self.end();
        }
    }
}

/// Lets one process wait for another.
pub struct Signal(PipeReader, PipeWriter);

impl Signal {
    pub fn new() -> Signal {
        let (reader, writer) = std::io::pipe().unwrap();
        Signal(reader, writer)
    }

    pub fn send(&self) {
        (&self.1).write_all(b"!").unwrap();
    }

    pub fn wait(&self) {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        let patience = Timespec { tv_sec: 120, tv_nsec: 0 };
        assert_eq!(
            poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&patience)),
            Ok(1),
            "no signal came"
        );
        (&self.0).read_exact(&mut [0]).unwrap();
    }
}
