//! The totals of finished records, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use crate::{Outcome, Record};

/// Peers choose the user names, so the label sets are bounded. Later ones are added up as `(other)`.
const SERIES_MAX: usize = 2000;
const LABEL_CHARS_MAX: usize = 128;
const REQUEST_BYTES_MAX: u64 = 16 * 1024;

struct Metric {
    name: &'static str,
    help: &'static str,
    value: fn(&Record) -> f64,
}

const METRICS: [Metric; 8] = [
    Metric { name: "transfers", help: "Transfers that have ended.", value: |_| 1.0 },
    Metric {
        name: "failed_transfers",
        help: "Transfers that ended in an error.",
        value: |record| f64::from(record.outcome == Outcome::Failed),
    },
    Metric { name: "received_bytes", help: "Data received.", value: |record| record.bytes_in as f64 },
    Metric { name: "sent_bytes", help: "Data sent.", value: |record| record.bytes_out as f64 },
    Metric {
        name: "wire_received_bytes",
        help: "Bytes received from the network.",
        value: |record| record.transfer.as_ref().map_or(0.0, |transfer| transfer.wire_bytes_in as f64),
    },
    Metric {
        name: "wire_sent_bytes",
        help: "Bytes sent to the network.",
        value: |record| record.transfer.as_ref().map_or(0.0, |transfer| transfer.wire_bytes_out as f64),
    },
    Metric { name: "transfer_seconds", help: "Time that transfers took.", value: |record| record.seconds },
    Metric {
        name: "transfer_cpu_seconds",
        help: "Measured CPU time of transfers.",
        value: |record| record.cpu.seconds,
    },
];

/// A server's totals since it started, by peer, user and path. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    series: Arc<Mutex<BTreeMap<String, [f64; METRICS.len()]>>>,
    running: Arc<AtomicU64>,
}

/// Counts as a running transfer until it is dropped.
#[derive(Debug)]
pub struct Running(Arc<AtomicU64>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Counters {
    /// Counts one piece of work as running, until the value is dropped.
    #[must_use = "the transfer counts as running only while the guard lives"]
    pub fn running(&self) -> Running {
        self.running.fetch_add(1, Ordering::Relaxed);
        Running(Arc::clone(&self.running))
    }

    /// Adds a finished transfer.
    pub fn add(&self, record: &Record) {
        let peer = record.transfer.as_ref().map_or("", |transfer| &transfer.peer);
        let mut key = labels(peer, &record.user, &record.path);
        let mut series = self.series.lock().unwrap_or_else(PoisonError::into_inner);
        if series.len() >= SERIES_MAX && !series.contains_key(&key) {
            key = labels("(other)", "(other)", "(other)");
        }
        for (total, metric) in series.entry(key).or_default().iter_mut().zip(&METRICS) {
            *total += (metric.value)(record);
        }
    }

    /// The text exposition format, version 0.0.4.
    fn render(&self) -> String {
        let mut text = format!(
            "# HELP boundlib_running_transfers Transfers in progress.\n\
             # TYPE boundlib_running_transfers gauge\nboundlib_running_transfers {}\n",
            self.running.load(Ordering::Relaxed)
        );
        let series = self.series.lock().unwrap_or_else(PoisonError::into_inner);
        for (index, Metric { name, help, .. }) in METRICS.iter().enumerate() {
            let _ =
                writeln!(text, "# HELP boundlib_{name}_total {help}\n# TYPE boundlib_{name}_total counter");
            for (labels, totals) in series.iter() {
                let _ = writeln!(text, "boundlib_{name}_total{{{labels}}} {}", totals[index]);
            }
        }
        text
    }

    /// Answers one HTTP request for `/metrics`. The caller sets the stream's timeouts, and closes it.
    pub fn answer(&self, mut stream: impl Read + Write) -> io::Result<()> {
        let mut lines = BufReader::new((&mut stream).take(REQUEST_BYTES_MAX)).lines();
        let request = lines.next().transpose()?.unwrap_or_default();
        // Closing with the headers unread would reset the connection under the answer.
        while lines.next().transpose()?.is_some_and(|header| !header.is_empty()) {}
        let mut words = request.split([' ', '?']);
        let (status, body) = match (words.next(), words.next()) {
            (Some("GET"), Some("/metrics")) => ("200 OK", self.render()),
            _ => ("404 Not Found", "The counters are at GET /metrics.\n".to_owned()),
        };
        let answer = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
             X-Content-Type-Options: nosniff\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(answer.as_bytes())
    }
}

fn labels(peer: &str, user: &str, path: &str) -> String {
    let escape = |value: &str| {
        let value: String = value.chars().take(LABEL_CHARS_MAX).collect();
        let escaped = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        escaped.replace(char::is_control, "\u{fffd}")
    };
    format!(r#"peer="{}",user="{}",path="{}""#, escape(peer), escape(user), escape(path))
}
