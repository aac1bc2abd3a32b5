//! The user's own ssh, running `boundlib serve --stdio` at the other end.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use super::{Terms, Wire};
use crate::error::Context;
use crate::protocol::CHUNK_BYTES;
use crate::{CopyOptions, Error, ErrorKind, Result};

const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
const COMMAND_NOT_FOUND: i32 = 127;

/// The ssh process, which ends with this value.
pub(crate) struct Tunnel(Child);

impl Tunnel {
    pub fn open(host: &str, options: &CopyOptions, terms: &Terms) -> Result<(Tunnel, Wire)> {
        let ssh = options.ssh.clone().or_else(|| std::env::var("BOUNDLIB_SSH").ok());
        let (ours, theirs) = UnixStream::pair().context("making a socket pair")?;
        for end in [&ours, &theirs] {
            // A small buffer only costs more wake-ups.
            let _ = rustix::net::sockopt::set_socket_send_buffer_size(end, CHUNK_BYTES);
        }
        // The shell splits the user's command. The host stays one word, and paths travel in the protocol.
        let child = Command::new("/bin/sh")
            .args([
                "-c",
                &format!("exec {} \"$@\"", ssh.as_deref().unwrap_or("ssh")),
                "ssh",
                "-T",
                "--",
                host,
            ])
            .arg(format!("{} serve --stdio", options.remote_command))
            .stdin(OwnedFd::from(theirs.try_clone().context("making a socket pair")?))
            .stdout(OwnedFd::from(theirs))
            .spawn()
            .context("starting ssh")?;
        Ok((Tunnel(child), Wire::socket(ours, terms.clone())?))
    }

    fn wait_briefly(&mut self) -> Option<ExitStatus> {
        let started = Instant::now();
        loop {
            match self.0.try_wait() {
                Ok(None) if started.elapsed() < EXIT_TIMEOUT => std::thread::sleep(Duration::from_millis(2)),
                status => return status.ok().flatten(),
            }
        }
    }

    /// Says what became of ssh, where that is why the link broke.
    pub fn explain(&mut self, error: Error) -> Error {
        if error.kind() != ErrorKind::Link {
            return error;
        }
        match self.wait_briefly() {
            Some(status) if status.code() == Some(COMMAND_NOT_FOUND) => Error::invalid(
                "ssh was not found here, or boundlib was not found there; install it, or give its path with \
                 --ssh or --remote-command",
            ),
            Some(status) if !status.success() => {
                Error::new(ErrorKind::Link, format_args!("ssh ended with {status}; check that it can log in"))
            }
            _ => error,
        }
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        if self.wait_briefly().is_none() {
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }
}
