use boundlib_mover::{Event, Server};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::peer::ConfigFlag;
use crate::{Error, Result, output};

/// Serve this host's shares to its peers
///
/// Prints the address it listens on, and logs each transfer to standard error. Changes to the peers and
/// shares apply to the next connection. SIGTERM stops it, and clients resume when it is back.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Serve {
    /// HOST[:PORT]; by default the configuration's `listen`, or 127.0.0.1:7447
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Also answer Prometheus at http://HOST:PORT/metrics
    #[arg(long, value_name = "HOST:PORT")]
    metrics: Option<String>,
    /// Serve one copy on standard input and output; `boundlib copy` runs this through ssh
    #[arg(long, conflicts_with_all = ["listen", "metrics"])]
    stdio: bool,
    #[command(flatten)]
    config: ConfigFlag,
}

const EXAMPLES: &str = "Examples:
  boundlib serve                      reachable from this host only
  boundlib serve --listen 0.0.0.0     reachable from others";

impl Serve {
    pub(crate) fn run(self) -> Result {
        if self.stdio {
            return boundlib_mover::serve_stdio().map_err(Error::failed);
        }
        let file = self.config.file()?;
        if file.load().map_err(Error::failed)?.peers.is_empty() {
            let note = format!("{} has no peers yet; `boundlib peer invite` adds one", file.path().display());
            output::message("note", &note);
        }
        let server =
            Server::bind(file, self.listen.as_deref(), self.metrics.as_deref()).map_err(Error::failed)?;
        for signal in [SIGTERM, SIGINT] {
            signal_hook::flag::register(signal, server.stopper().flag()).map_err(Error::failed)?;
        }
        output::line(format!("listening on {}", server.address().map_err(Error::failed)?))?;
        if let Some(address) = server.metrics_address() {
            // Whoever started it may have stopped reading after the first line.
            let _ = output::line(format!("metrics on http://{address}/metrics"));
        }
        server.run(log);
        Ok(())
    }
}

fn log(event: Event<'_>) {
    match event {
        Event::Refused { from, error, .. } => output::message("refused", &format!("{from}: {error}")),
        Event::Joined { peer, .. } => output::message("joined", peer),
        Event::Swept { path, error: None, .. } => output::message("removed", path),
        Event::Swept { path, error: Some(error), .. } => {
            output::message("warning", &format!("looking for stale parts: {path}: {error}"))
        }
        Event::Transfer { peer, is_push, path, report, error, .. } => {
            let outcome =
                error.map_or_else(|| super::copy::summary(report), |error| format!("failed: {error}"));
            output::message(if is_push { "push" } else { "pull" }, &format!("{peer} {path}: {outcome}"));
        }
        _ => {}
    }
}
