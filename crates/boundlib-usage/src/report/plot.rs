//! The page's plots, as inline SVG.

use chrono::DateTime;

use bytesize::ByteSize;
use thousands::Separable;

use super::html::escape;
use super::sections::percent;
use super::units::byte_unit;
use super::{Charge, Chargeback, Demand, Sizing};
use crate::terminal::printable;

const BARS_MAX: usize = 14;
const BAR_PITCH: f64 = 22.0;
const LABEL_CHARACTERS_MAX: usize = 16;
const TOP: f64 = 32.0;

/// A drawing with a rectangle for data, in which x and y run from 0 to 1.
struct Plot {
    svg: String,
    left: f64,
    right: f64,
    bottom: f64,
}

impl Plot {
    fn new(heading: &str, width: f64, height: f64, left: f64, right_margin: f64) -> Plot {
        let svg = format!(
            r#"<svg viewBox="0 0 {width} {height}" role="img" aria-label="{heading}"><text class="heading" y="16">{heading}</text>"#
        );
        Plot { svg, left, right: width - right_margin, bottom: height - 42.0 }
    }

    fn x(&self, x: f64) -> f64 {
        self.left + x * (self.right - self.left)
    }

    fn y(&self, y: f64) -> f64 {
        self.bottom - y * (self.bottom - TOP)
    }

    fn text(&mut self, x: f64, y: f64, anchor: &str, text: &str) {
        self.svg += &format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#, escape(text));
    }

    fn rectangle(&mut self, class: &str, x: f64, y: f64, width: f64, height: f64) {
        self.svg +=
            &format!(r#"<rect class="{class}" x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height}"/>"#);
    }

    fn line(&mut self, class: &str, points: impl IntoIterator<Item = (f64, f64)>) {
        let points: String =
            points.into_iter().map(|(x, y)| format!("{:.1},{:.1} ", self.x(x), self.y(y))).collect();
        self.svg += &format!(r#"<polyline class="{class}" points="{points}"/>"#);
    }

    fn x_axis(&mut self, label: &str, ticks: &[(f64, String)]) {
        for (x, text) in ticks {
            self.line("grid", [(*x, 0.0), (*x, 1.0)]);
            self.text(self.x(*x), self.bottom + 16.0, "middle", text);
        }
        self.text(self.x(0.5), self.bottom + 35.0, "middle", label);
    }

    fn y_axis(&mut self, label: &str, ticks: &[(f64, String)]) {
        for (y, text) in ticks {
            self.line("grid", [(0.0, *y), (1.0, *y)]);
            self.text(self.left - 6.0, self.y(*y) + 4.0, "end", text);
        }
        self.svg += r#"<g transform="rotate(-90)">"#;
        self.text(-self.y(0.5), 14.0, "middle", label);
        self.svg += "</g>";
    }

    fn finish(self) -> String {
        self.svg + "</svg>\n"
    }
}

/// A round number at or above `largest`, and ticks from zero up to it.
fn scale(largest: f64) -> (f64, Vec<(f64, String)>) {
    let largest = if largest > 1e-9 && largest.is_finite() { largest } else { 1.0 };
    let power = 10f64.powf((largest / 5.0).log10().floor());
    let step = power * [1.0, 2.0, 5.0].into_iter().find(|step| step * power * 5.0 >= largest).unwrap_or(10.0);
    let (steps, decimals) = ((largest / step).ceil(), (-step.log10().floor()).max(0.0) as usize);
    let tick = |index| {
        (f64::from(index) / steps, format!("{:.decimals$}", f64::from(index) * step).separate_with_commas())
    };
    (steps * step, (0..=steps as u32).map(tick).collect())
}

/// Stacked bars for the largest groups, or the latest days. Nothing if all are zero.
fn bars(
    chargeback: &Chargeback,
    subject: &str,
    legend: &[&str],
    unit: impl Fn(f64) -> (f64, String),
    parts: impl Fn(&Charge) -> [f64; 2],
) -> String {
    let sum = |charge: &Charge| parts(charge).iter().sum::<f64>();
    let mut shown: Vec<&Charge> = chargeback.groups.iter().collect();
    let mut heading = format!("{subject} by {}", chargeback.by.as_str());
    if shown.len() > BARS_MAX {
        heading += &format!(", {} {BARS_MAX}", if chargeback.by.is_period() { "last" } else { "top" });
    }
    if chargeback.by.is_period() {
        shown.drain(..shown.len().saturating_sub(BARS_MAX));
    } else {
        shown.sort_by(|a, b| sum(b).total_cmp(&sum(a)));
        shown.truncate(BARS_MAX);
    }
    let largest = shown.iter().map(|charge| sum(charge)).fold(0.0, f64::max);
    if largest == 0.0 {
        return String::new();
    }
    let (unit, axis) = unit(largest);
    let (end, ticks) = scale(largest / unit);
    let mut plot = Plot::new(&heading, 524.0, TOP + 42.0 + BAR_PITCH * shown.len() as f64, 130.0, 24.0);
    plot.x_axis(&axis, &ticks);
    for (index, (name, class)) in legend.iter().zip(["first", "second"]).enumerate() {
        let x = 290.0 + 90.0 * index as f64;
        plot.rectangle(class, x, 7.0, 10.0, 10.0);
        plot.text(x + 14.0, 16.0, "start", name);
    }
    for (index, charge) in shown.into_iter().enumerate() {
        let (y, mut x) = (TOP + BAR_PITCH * index as f64, plot.left);
        let name = printable(&charge.name);
        let mut label: String = name.chars().take(LABEL_CHARACTERS_MAX).collect();
        label.extend((label.len() < name.len()).then_some('…'));
        plot.text(x - 6.0, y + 15.0, "end", &label);
        for (part, class) in parts(charge).into_iter().zip(["first", "second"]) {
            let width = plot.x(part / unit / end) - plot.left;
            plot.rectangle(class, x, y + 4.0, width, 14.0);
            x += width;
        }
    }
    plot.finish()
}

pub(super) fn cpu(chargeback: &Chargeback) -> String {
    let legend =
        &["measured", "estimated extra"][..=usize::from(chargeback.total.estimated_cpu_seconds.is_some())];
    let unit = |largest| match largest > 7200.0 {
        true => (3600.0, "CPU time (hours)".to_owned()),
        false => (1.0, "CPU time (seconds)".to_owned()),
    };
    bars(chargeback, "CPU", legend, unit, |charge| {
        let measured = charge.measured_cpu_seconds;
        [measured, charge.estimated_cpu_seconds.map_or(0.0, |estimated| (estimated - measured).max(0.0))]
    })
}

pub(super) fn transfers(chargeback: &Chargeback) -> String {
    let unit = |largest| (byte_unit(largest).0, format!("Data transferred ({})", byte_unit(largest).1));
    bars(chargeback, "Transfers", &["received", "sent"], unit, |charge| {
        [charge.received_bytes as f64, charge.sent_bytes as f64]
    })
}

/// Ticks at round times, for a period in seconds since 1970.
fn time_ticks(start: f64, length: f64) -> Vec<(f64, String)> {
    const DAY: f64 = 86_400.0;
    let round =
        [0.001, 0.01, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 10_800.0, 21_600.0, DAY / 2.0];
    let step =
        round.into_iter().find(|step| length / step <= 8.0).unwrap_or((length / 8.0 / DAY).ceil() * DAY);
    let format = match step {
        ..1.0 => "%T%.3f",
        ..60.0 => "%T",
        ..DAY => "%b %-d %R",
        _ => "%F",
    };
    let times = (0..=8).map(|index| ((start / step).ceil() + f64::from(index)) * step);
    let tick = |time: f64| {
        let text = DateTime::from_timestamp_millis((time * 1e3).round() as i64)?.format(format).to_string();
        Some(((time - start) / length, text))
    };
    times.take_while(|time| *time <= start + length).filter_map(tick).collect()
}

pub(super) fn demand(demand: &Demand) -> String {
    let (unit, unit_name) = byte_unit(demand.peak_bytes as f64);
    let (end, ticks) = scale(demand.peak_bytes as f64 / unit);
    let points = demand.series_bytes.len() as f64;
    let mut plot = Plot::new("Concurrent WORK demand", 1080.0, 280.0, 60.0, 160.0);
    plot.x_axis("Time (UTC)", &time_ticks(demand.series_start, demand.series_step_seconds * points));
    plot.y_axis(&format!("Highest demand ({unit_name})"), &ticks);
    let height = |size_bytes: u64| size_bytes as f64 / unit / end;
    let steps = demand.series_bytes.iter().enumerate().flat_map(|(index, &size_bytes)| {
        [index, index + 1].map(|edge| (edge as f64 / points, height(size_bytes)))
    });
    plot.line("area", [(0.0, 0.0)].into_iter().chain(steps).chain([(1.0, 0.0)]));
    let mut label_y = 0.0f64;
    for (name, size_bytes) in
        [("peak", demand.peak_bytes), ("90th percentile", demand.p90_bytes), ("median", demand.median_bytes)]
    {
        plot.line("mark", [(0.0, height(size_bytes)), (1.0, height(size_bytes))]);
        label_y = (plot.y(height(size_bytes)) + 4.0).max(label_y + 14.0);
        plot.text(plot.right + 6.0, label_y, "start", &format!("{name} {}", ByteSize(size_bytes)));
    }
    plot.finish()
}

pub(super) fn budgets(work: &Sizing) -> String {
    let largest = work.budgets.last().map_or(0.0, |budget| budget.budget_bytes as f64);
    let (unit, unit_name) = byte_unit(largest);
    let (end, ticks) = scale(largest / unit);
    let mut plot = Plot::new("Jobs that fit a budget", 524.0, 340.0, 60.0, 24.0);
    plot.x_axis(&format!("Budget of each job ({unit_name})"), &ticks);
    plot.y_axis("Jobs wholly in memory (%)", &scale(100.0).1);
    let x = |size_bytes: u64| size_bytes as f64 / unit / end;
    let steps = work
        .budgets
        .iter()
        .flat_map(|step| [step.share - 0.01, step.share].map(|y| (x(step.budget_bytes), y)));
    plot.line("curve", steps);
    let (at, share) = (x(work.budget.budget_bytes), work.budget.share);
    plot.line("mark", [(0.0, share), (at, share), (at, 0.0)]);
    let label = format!("{} fit in {}", percent(share), ByteSize(work.budget.budget_bytes));
    let (offset, anchor) = if at < 0.6 { (6.0, "start") } else { (-6.0, "end") };
    plot.text(plot.x(at) + offset, plot.bottom - 8.0, anchor, &label);
    plot.finish()
}
