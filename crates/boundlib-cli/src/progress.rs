//! Progress bars on standard error. They draw only on a terminal, and vanish when dropped.

use boundlib_usage::terminal::printable;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub(crate) fn bytes(label: &str, total_bytes: u64) -> ProgressBar {
    bar(label, total_bytes, "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")
}

pub(crate) fn rows(label: &str, total: u64) -> ProgressBar {
    bar(label, total, "{msg} {wide_bar} {human_pos}/{human_len} rows {eta}")
}

/// For work of unknown length.
pub(crate) fn spinner(label: &str) -> ProgressBar {
    let spinner = bar(label, 0, "{spinner} {msg} {elapsed}");
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(std::time::Duration::from_millis(100));
    }
    spinner
}

fn bar(label: &str, total: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total)
        .with_style(style)
        .with_message(printable(label).into_owned())
        .with_finish(ProgressFinish::AndClear)
}
