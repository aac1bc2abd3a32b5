//! One stream of frames, over TLS or over a wire that is private already.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::tls::Tls;
use super::{Halt, Terms, Wire};
use crate::error::Context;
use crate::protocol::{Frame, GREETING, HEADER_BYTES, MESSAGE_BYTES_MAX, Message, check_greeting, checksum};
use crate::{Error, ErrorKind, Result};

/// Well under the shortest idle time, which is a second.
pub(crate) const PING_INTERVAL: Duration = Duration::from_millis(300);
const LAST_WORDS_TIMEOUT: Duration = Duration::from_millis(500);

pub(crate) struct Link {
    wire: Wire,
    tls: Option<Box<Tls>>,
    /// Carries the data of this stream's chunks, unencrypted.
    pub side: Option<Wire>,
    greeted: bool,
    was_greeted: bool,
}

impl Link {
    pub fn new(wire: Wire, tls: Option<Tls>) -> Link {
        Link { wire, tls: tls.map(Box::new), side: None, greeted: false, was_greeted: false }
    }

    pub fn set_terms(&mut self, terms: &Terms) {
        for wire in std::iter::once(&mut self.wire).chain(&mut self.side) {
            wire.terms = terms.clone();
        }
    }

    pub fn read_exact(&mut self, buffer: &mut [u8]) -> Result<()> {
        match &mut self.tls {
            Some(tls) => tls.read_exact(&self.wire, buffer),
            None => self.wire.read_exact(buffer),
        }
    }

    pub fn write_frame(&mut self, frame: Frame, payload: &[u8]) -> Result<()> {
        let greeting = if std::mem::replace(&mut self.greeted, true) { &[][..] } else { &GREETING };
        let parts = [greeting, &frame.encode(), payload];
        match &mut self.tls {
            Some(tls) => {
                parts.iter().try_for_each(|part| tls.write(&self.wire, part))?;
                tls.flush(&self.wire)
            }
            None => parts.iter().try_for_each(|part| self.wire.write_all(part)),
        }
    }

    /// The other end reads no pings while it sends, so they stop when they have filled the buffers.
    pub fn ping(&mut self) -> Result<()> {
        if self.wire.has_room() { self.write_frame(Frame::Ping, &[]) } else { Ok(()) }
    }

    /// The next header that isn't a ping.
    pub fn read_frame(&mut self) -> Result<Frame> {
        if !std::mem::replace(&mut self.was_greeted, true) {
            let mut greeting = [0; GREETING.len()];
            self.read_exact(&mut greeting)?;
            check_greeting(greeting)?;
        }
        loop {
            let mut header = [0; HEADER_BYTES];
            self.read_exact(&mut header)?;
            match Frame::decode(&header)? {
                Frame::Ping => {}
                frame => return Ok(frame),
            }
        }
    }

    pub fn read_payload(&mut self, frame: Frame) -> Result<Vec<u8>> {
        let mut payload = vec![0; frame.payload_bytes()];
        self.read_exact(&mut payload)?;
        Ok(payload)
    }

    /// The message that `frame` begins. The other end's failure is returned as the error.
    pub fn read_message(&mut self, frame: Frame) -> Result<Message> {
        let Frame::Message { checksum: expected, .. } = frame else {
            return Err(Error::protocol("a frame came out of turn"));
        };
        let payload = self.read_payload(frame)?;
        if checksum(0, &payload) != expected {
            return Err(Error::new(ErrorKind::Checksum, "a message arrived damaged"));
        }
        match Message::decode(&payload)? {
            Message::Failure(error) => Err(error),
            message => Ok(message),
        }
    }

    pub fn receive(&mut self) -> Result<Message> {
        let frame = self.read_frame()?;
        self.read_message(frame)
    }

    fn write_message(&mut self, message: &Message) -> Result<()> {
        let payload = serde_json::to_vec(message).context("encoding a message")?;
        if payload.len() > MESSAGE_BYTES_MAX {
            return Err(Error::invalid(
                "the names in this copy don't fit in one message; copy fewer at a time",
            ));
        }
        self.write_frame(
            Frame::Message { length: payload.len() as u32, checksum: checksum(0, &payload) },
            &payload,
        )
    }

    pub fn send(&mut self, message: &Message) -> Result<()> {
        self.write_message(message).map_err(|error| self.explain(error))
    }

    fn allow_last_words(&mut self) {
        let deadline = Some(Instant::now() + LAST_WORDS_TIMEOUT);
        self.wire.terms =
            Terms { halt: Halt::default(), deadline, throttle: None, ..self.wire.terms.clone() };
    }

    /// An end that fails says why and hangs up, so the reason for a broken write may be waiting here.
    pub fn explain(&mut self, error: Error) -> Error {
        if error.kind() != ErrorKind::Link {
            return error;
        }
        self.allow_last_words();
        match self.receive() {
            Err(reason) if reason.kind() != ErrorKind::Link => reason,
            _ => error,
        }
    }

    /// Tells the other end why this one gives up, if it still listens.
    pub fn fail(&mut self, error: &Error) {
        let error = match error.kind() {
            ErrorKind::Link => return,
            ErrorKind::Cancelled => Error::new(ErrorKind::Link, "the other end was stopped"),
            _ => error.clone(),
        };
        self.allow_last_words();
        let _ = self.write_message(&Message::Failure(error));
    }

    /// Keeps the other end from taking slow `work` for a dead link.
    pub fn while_busy<T>(&mut self, work: impl FnOnce() -> T) -> Result<T> {
        std::thread::scope(|scope| {
            let (working, done) = mpsc::channel::<()>();
            let ping = move || {
                while done.recv_timeout(PING_INTERVAL) == Err(RecvTimeoutError::Timeout)
                    && self.ping().is_ok()
                {}
            };
            std::thread::Builder::new().spawn_scoped(scope, ping).context("starting a thread")?;
            let result = work();
            drop(working);
            Ok(result)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_message_that_changed_on_the_way_is_refused() {
        let terms = Terms::new(Halt::default(), Duration::from_secs(60));
        let link = |socket| Link::new(Wire::socket(socket, terms.clone()).unwrap(), None);
        let (ours, theirs) = UnixStream::pair().unwrap();
        let (mut sender, mut receiver) = (link(ours), link(theirs));
        let [sent, arrived] =
            ["a", "b"].map(|text| serde_json::to_vec(&Message::Failure(Error::invalid(text))).unwrap());
        let frame = Frame::Message { length: sent.len() as u32, checksum: checksum(0, &sent) };
        sender.write_frame(frame, &arrived).unwrap();
        assert_eq!(receiver.receive().unwrap_err().kind(), ErrorKind::Checksum);
    }
}
