//! The answer to Prometheus. Anyone may ask, and one at a time is served.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use boundlib_usage::Counters;

/// For the whole exchange, so that a trickle of bytes holds up neither other requests nor a stop.
const TIMEOUT: Duration = Duration::from_secs(2);

pub(super) fn answer(stream: TcpStream, counters: &Counters) {
    let _ = counters.answer(Timed { stream, deadline: Instant::now() + TIMEOUT });
}

struct Timed {
    stream: TcpStream,
    deadline: Instant,
}

impl Timed {
    fn time_left(&self) -> io::Result<Option<Duration>> {
        self.deadline.checked_duration_since(Instant::now()).map(Some).ok_or(io::ErrorKind::TimedOut.into())
    }
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(self.time_left()?)?;
        self.stream.read(buffer)
    }
}

impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(self.time_left()?)?;
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
