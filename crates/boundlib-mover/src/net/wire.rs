//! A byte stream on which no call waits past a halt, a deadline or the idle time.

use std::fs::File;
use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType, sockopt};
use rustix::pipe::{PipeFlags, SpliceFlags, splice};

use super::{Halt, TICK, Throttle};
use crate::error::Context;
use crate::protocol::CHUNK_BYTES;
use crate::{Error, ErrorKind, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// What the wires of one transfer have in common.
#[derive(Clone, Debug)]
pub(crate) struct Terms {
    pub halt: Halt,
    pub idle: Duration,
    pub deadline: Option<Instant>,
    pub throttle: Option<Arc<Throttle>>,
    pub traffic: Arc<Traffic>,
}

#[derive(Debug, Default)]
pub(crate) struct Traffic {
    pub received_bytes: AtomicU64,
    pub sent_bytes: AtomicU64,
}

impl Terms {
    pub fn new(halt: Halt, idle: Duration) -> Terms {
        Terms { halt, idle, deadline: None, throttle: None, traffic: Arc::default() }
    }

    fn check(&self) -> Result<()> {
        if self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
            return Err(Error::new(ErrorKind::Link, "the other end took too long to answer"));
        }
        self.halt.check()
    }
}

pub(crate) struct Wire {
    input: OwnedFd,
    /// Standard output; a socket is its own output.
    output: Option<OwnedFd>,
    pub terms: Terms,
    /// Lets a server count its open connections.
    pub permit: Option<Arc<()>>,
}

fn broken(cause: impl Into<io::Error>) -> Error {
    Error::new(ErrorKind::Link, format_args!("the connection broke: {}", cause.into()))
}

impl Wire {
    pub fn socket(socket: impl Into<OwnedFd>, terms: Terms) -> Result<Wire> {
        let input = socket.into();
        // Only TCP has the option.
        let _ = sockopt::set_tcp_nodelay(&input, true);
        rustix::io::ioctl_fionbio(&input, true).map_err(broken)?;
        Ok(Wire { input, output: None, terms, permit: None })
    }

    pub fn stdio(terms: Terms) -> Result<Wire> {
        let adopt = |fd: BorrowedFd<'_>| {
            // Only pipes have the option.
            let _ = rustix::pipe::fcntl_setpipe_size(fd, CHUNK_BYTES);
            rustix::io::ioctl_fionbio(fd, true).map_err(broken)?;
            fd.try_clone_to_owned().map_err(broken)
        };
        let (input, output) = (adopt(io::stdin().as_fd())?, adopt(io::stdout().as_fd())?);
        Ok(Wire { input, output: Some(output), terms, permit: None })
    }

    fn output(&self) -> BorrowedFd<'_> {
        self.output.as_ref().unwrap_or(&self.input).as_fd()
    }

    /// Whether the wire became ready within a tick, having been silent since `silent_since`.
    fn wait(&self, ready: PollFlags, silent_since: Instant) -> Result<bool> {
        if silent_since.elapsed() > self.terms.idle {
            let silence = format_args!("the other end was silent for {:?}", self.terms.idle);
            return Err(Error::new(ErrorKind::Link, silence));
        }
        self.terms.check()?;
        Ok(self.is_ready(ready, TICK))
    }

    fn is_ready(&self, ready: PollFlags, within: Duration) -> bool {
        let fd = if ready == PollFlags::IN { self.input.as_fd() } else { self.output() };
        let timeout = Timespec { tv_sec: 0, tv_nsec: within.subsec_nanos().into() };
        poll(&mut [PollFd::from_borrowed_fd(fd, ready)], Some(&timeout)) == Ok(1)
    }

    /// Whether a few bytes can be written without waiting.
    pub fn has_room(&self) -> bool {
        self.is_ready(PollFlags::OUT, Duration::ZERO)
    }

    /// Repeats `call` until it moves some bytes.
    fn step(&self, ready: PollFlags, mut call: impl FnMut() -> rustix::io::Result<usize>) -> Result<usize> {
        let started = Instant::now();
        loop {
            self.terms.check()?;
            match call() {
                Ok(0) => return Err(Error::new(ErrorKind::Link, "the other end closed the connection")),
                Ok(moved) => {
                    let Traffic { received_bytes, sent_bytes } = &*self.terms.traffic;
                    let counter = if ready == PollFlags::IN { received_bytes } else { sent_bytes };
                    counter.fetch_add(moved as u64, Ordering::Relaxed);
                    return Ok(moved);
                }
                Err(Errno::AGAIN) => drop(self.wait(ready, started)?),
                Err(Errno::INTR) => {}
                Err(errno) => return Err(broken(errno)),
            }
        }
    }

    /// Sends `length` bytes by calls of `call(done, wanted)`, no faster than the limit.
    fn pour(
        &self,
        length: usize,
        mut call: impl FnMut(usize, usize) -> rustix::io::Result<usize>,
    ) -> Result<()> {
        let mut done = 0;
        while done < length {
            let mut end = length;
            if let Some(throttle) = &self.terms.throttle {
                end = end.min(done + throttle.slice_bytes());
                throttle.pay(end - done, &self.terms.halt)?;
            }
            while done < end {
                done += self.step(PollFlags::OUT, || call(done, end - done))?;
            }
        }
        Ok(())
    }

    pub fn peek(&self) -> Result<u8> {
        let mut byte = [0];
        let flags = rustix::net::RecvFlags::PEEK;
        self.step(PollFlags::IN, || {
            rustix::net::recv(&self.input, &mut byte, flags).map(|(length, _)| length)
        })?;
        Ok(byte[0])
    }

    pub fn read_some(&self, buffer: &mut [u8]) -> Result<usize> {
        self.step(PollFlags::IN, || rustix::io::read(&self.input, &mut *buffer))
    }

    pub fn read_exact(&self, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            let length = self.read_some(buffer)?;
            buffer = &mut buffer[length..];
        }
        Ok(())
    }

    pub fn write_all(&self, bytes: &[u8]) -> Result<()> {
        self.pour(bytes.len(), |done, wanted| match &self.output {
            Some(output) => rustix::io::write(output, &bytes[done..done + wanted]),
            None => rustix::net::send(&self.input, &bytes[done..done + wanted], SendFlags::NOSIGNAL),
        })
    }

    /// Sends part of a file from the kernel's cache, without copying it. `bytes` are the same part,
    /// for a file system that can't do that or a file that has shrunk.
    pub fn send_file(&self, file: &File, offset: u64, bytes: &[u8]) -> Result<()> {
        self.pour(bytes.len(), |done, wanted| {
            match rustix::fs::sendfile(&self.input, file, Some(&mut (offset + done as u64)), wanted) {
                Ok(0) | Err(Errno::INVAL | Errno::NOSYS) => {
                    rustix::net::send(&self.input, &bytes[done..done + wanted], SendFlags::NOSIGNAL)
                }
                other => other,
            }
        })
    }

    /// Receives part of a file without copying it through this process.
    pub fn splice_into(&self, pipe: &Pipe, file: &File, mut offset: u64, length: usize) -> Result<()> {
        let end = offset + length as u64;
        while offset < end {
            let wanted = (end - offset) as usize;
            let fill = || splice(&self.input, None, &pipe.write_end, None, wanted, SpliceFlags::NONBLOCK);
            let filled = self.step(PollFlags::IN, fill)?;
            pipe.drain(file, offset, filled).context("writing")?;
            offset += filled as u64;
        }
        Ok(())
    }
}

/// `splice` needs a pipe between a socket and a file.
pub(crate) struct Pipe {
    read_end: File,
    write_end: OwnedFd,
}

impl Pipe {
    pub fn new() -> Result<Pipe> {
        let (read_end, write_end) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC).context("making a pipe")?;
        // A small pipe only costs more calls.
        let _ = rustix::pipe::fcntl_setpipe_size(&write_end, CHUNK_BYTES);
        Ok(Pipe { read_end: read_end.into(), write_end })
    }

    fn drain(&self, file: &File, mut offset: u64, mut length: usize) -> io::Result<()> {
        while length > 0 {
            match splice(&self.read_end, None, file, Some(&mut offset.clone()), length, SpliceFlags::empty())
            {
                Ok(0) | Err(Errno::INVAL) => {
                    // This file system doesn't splice.
                    let mut bytes = vec![0; length];
                    io::Read::read_exact(&mut &self.read_end, &mut bytes)?;
                    return std::os::unix::fs::FileExt::write_all_at(file, &bytes, offset);
                }
                Ok(moved) => (offset, length) = (offset + moved as u64, length - moved),
                Err(Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }
}

/// Connects to the first of a name's addresses that answers.
pub(crate) fn dial(address: &str, terms: &Terms) -> Result<Wire> {
    let unreachable = |cause: &dyn std::fmt::Display| {
        let advice = "check that `boundlib serve` runs there and listens on that address";
        Error::new(ErrorKind::Link, format_args!("can't connect to {address}: {cause}; {advice}"))
    };
    let mut failure = unreachable(&"the name has no address");
    for target in address.to_socket_addrs().map_err(|cause| unreachable(&cause))? {
        let family = if target.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let connect = || -> io::Result<Wire> {
            let socket = rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
            let impatient = Terms { idle: terms.idle.min(CONNECT_TIMEOUT), ..terms.clone() };
            let wire = Wire::socket(TcpStream::from(socket), impatient).map_err(io::Error::other)?;
            match rustix::net::connect(&wire.input, &target) {
                Ok(()) | Err(Errno::INPROGRESS | Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
            let started = Instant::now();
            while !wire.wait(PollFlags::OUT, started).map_err(io::Error::other)? {}
            sockopt::socket_error(&wire.input)??;
            Ok(wire)
        };
        match connect() {
            Ok(wire) => return Ok(Wire { terms: terms.clone(), ..wire }),
            Err(cause) => failure = unreachable(&cause),
        }
        terms.halt.check()?;
    }
    Err(failure)
}
