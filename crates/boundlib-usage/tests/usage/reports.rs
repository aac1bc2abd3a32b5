use std::io::{self, Write};

use boundlib_usage::calibration::{Calibration, PathCost};
use boundlib_usage::report::{Departments, GroupBy, Options, Report, Reporter, SectionName};
use boundlib_usage::{Cpu, Io, Kind, Outcome, Record, Role, Transfer, Work};
use chrono::DateTime;

const GIB: u64 = 1 << 30;
const DAY: i64 = 86_400;

fn record(kind: Kind, user: &str, start: i64, seconds: f64) -> Record {
    let start = DateTime::from_timestamp(20_000 * DAY + start, 0).unwrap();
    with!(
        Record::default(),
        v = 1,
        kind = kind,
        user = user.into(),
        job = "nightly".into(),
        start = start,
        seconds = seconds
    )
}

fn transfer(user: &str, start: i64, bytes_out: u64, cpu_seconds: f64) -> Record {
    with!(
        record(Kind::Transfer, user, start, 5.0),
        bytes_out = bytes_out,
        path = "tls".into(),
        cpu = with!(Cpu::default(), seconds = cpu_seconds),
        transfer = Some(with!(Transfer::default(), peer = "warehouse".into()))
    )
}

fn work(start: i64, seconds: f64, peak_bytes: u64, spill_written_bytes: u64) -> Record {
    let work =
        Some(with!(Work::default(), peak_bytes = peak_bytes, spill_written_bytes = spill_written_bytes));
    with!(record(Kind::Work, "ann", start, seconds), work = work)
}

fn lines(records: &[Record]) -> String {
    records.iter().map(|record| serde_json::to_string(record).unwrap() + "\n").collect()
}

fn report(log: impl AsRef<[u8]>, options: Options) -> Report {
    let mut reporter = Reporter::new(options);
    reporter.read("log", log.as_ref()).unwrap();
    reporter.finish().unwrap()
}

fn written(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> String {
    let mut out = Vec::new();
    write(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn three_transfers_and_a_library() -> String {
    lines(&[
        transfer("ann", 0, 1_000_000_000, 1.0),
        transfer("bob", 10, 4_000_000_000, 3.0),
        with!(transfer("ann", DAY, 1_000_000_000, 0.5), outcome = Outcome::Failed, path = "ssh".into()),
        with!(record(Kind::Library, "ann", DAY, 9.0), bytes_in = 7),
    ])
}

#[test]
fn estimates_and_costs_follow_the_calibration() {
    let (machine_cpu_ms_per_mb, measured_cpu_ms_per_mb) = (3.0, 2.0);
    let tls = with!(
        PathCost::default(),
        path = "tls".into(),
        ends = 2,
        machine_cpu_ms_per_mb = machine_cpu_ms_per_mb,
        measured_cpu_ms_per_mb = measured_cpu_ms_per_mb
    );
    let options = with!(
        Options::default(),
        calibration = Some(with!(Calibration::default(), paths = vec![tls])),
        price_per_cpu_hour = Some(7200.0),
        price_per_mb = Some(0.001)
    );
    let report = report(three_transfers_and_a_library(), options);
    let csv = written(|out| report.write_csv(SectionName::Chargeback, out));
    let rows: Vec<&str> = csv.lines().collect();
    assert!(rows[0].ends_with(r#""measured_cpu_seconds","estimated_cpu_seconds","estimated_cost""#));
    assert_eq!(rows[1], r#""bob",1,0,0,4000000000,0,0,3.000000,5.000000,14.000000"#);
    assert_eq!(rows[2], r#""ann",3,1,0,2000000000,7,0,1.500000,2.000000,6.000000"#);
    assert!(report.notes[0].contains("no calibration for their path: 1."));
}

#[test]
fn groups_and_filters() {
    let groups = |options| {
        let report = report(three_transfers_and_a_library(), options);
        assert_eq!(report.chargeback.total.estimated_cpu_seconds, None);
        report
            .chargeback
            .groups
            .iter()
            .map(|group| format!("{} {}", group.name, group.records))
            .collect::<Vec<_>>()
    };
    let by = |by| with!(Options::default(), by = by);
    assert_eq!(groups(by(GroupBy::Peer)), ["warehouse 3", "(local) 1"]);
    assert_eq!(groups(by(GroupBy::Job)), ["nightly 4"]);
    assert_eq!(groups(by(GroupBy::Day)), ["2024-10-04 2", "2024-10-05 2"]);
    assert_eq!(groups(with!(Options::default(), since = "2024-10-05".parse().ok())), ["ann 2"]);
    assert_eq!(groups(with!(Options::default(), until = "2024-10-04".parse().ok())), ["bob 1", "ann 1"]);
    assert!(groups(with!(Options::default(), host = Some("elsewhere".into()))).is_empty());
}

#[test]
fn work_is_sized_by_what_ran_together() {
    // 1 GiB for 60 s, 3 GiB for 35 s and 7 GiB for 5 s. The last job starts as the first ends.
    let jobs = [
        work(0, 80.0, GIB, 0),
        work(40, 40.0, 2 * GIB, 0),
        work(50, 5.0, 4 * GIB, GIB),
        work(80, 20.0, GIB, 0),
    ];
    let sizing = report(lines(&jobs), with!(Options::default(), in_memory_share = 0.75)).work.unwrap();
    let demand = &sizing.demand;
    assert_eq!((demand.median_bytes, demand.p90_bytes, demand.peak_bytes), (GIB, 3 * GIB, 7 * GIB));
    assert_eq!((sizing.jobs, sizing.spilled_jobs, sizing.budget.budget_bytes), (4, 1, 2 * GIB));
    assert_eq!((sizing.median_job_seconds, sizing.median_spilled_job_seconds), (20.0, Some(5.0)));
    assert_eq!(sizing.spill_written_bytes_per_second, GIB as f64 / 5.0);
}

#[test]
fn slow_jobs_caches_and_fallbacks_are_listed() {
    let job = |seconds, pool_hits, fallback: Option<&str>| {
        with!(
            record(Kind::Library, "ann", 0, seconds),
            io = Some(with!(Io::default(), pool_hits = pool_hits, pool_misses = 10)),
            fallback = fallback.map(Into::into)
        )
    };
    let log =
        lines(&[job(2.0, 0, Some("no io_uring")), job(1.0, 40, None), job(3.0, 50, Some("no io_uring"))]);
    let io = report(log, with!(Options::default(), top = 2)).io;
    assert_eq!(io.slowest.iter().map(|slow| slow.seconds).collect::<Vec<_>>(), [3.0, 2.0]);
    assert_eq!((io.caches[0].pool_hit_share, io.cache_total.kernel_cache_hit_share), (Some(0.75), None));
    assert_eq!((io.fallbacks[0].reason.as_str(), io.fallbacks[0].records), ("no io_uring", 2));
}

#[test]
fn torn_lines_are_skipped_and_counted() {
    let line = lines(&[transfer("é", 0, 5, 1.0)]).into_bytes();
    for cut in 1..line.len() - 1 {
        // Torn and ended, torn with the next record on its line, and torn at the end of the log.
        let report =
            report([&line[..cut], b"\n", &line[..cut], &line, &line[..cut]].concat(), Options::default());
        assert_eq!((report.records, report.skipped_lines, report.chargeback.total.sent_bytes), (1, 3, 5));
        assert!(report.notes[0].contains("3 (the first is log, line 1)"));
    }
}

#[test]
fn untidy_newer_and_foreign_logs() {
    let line = lines(&[transfer("ann", 0, 5, 1.0)]);
    let log = format!(
        "\u{feff}{}\r\n\n{}{{\"v\":2}}\n{}\n{line}",
        line.trim_end().replace("\"kind\"", "\"added\":[1],\"kind\""),
        line.replace("\"v\":1", "\"v\":2"),
        "x".repeat(3 << 20),
    );
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(log.as_bytes()).unwrap();
    for log in [log.into_bytes(), gzip.finish().unwrap()] {
        let report = report(log, Options::default());
        assert_eq!((report.records, report.newer_records, report.skipped_lines), (2, 2, 1));
    }
    let error = Reporter::new(Options::default()).read("sales.csv", &b"a,b\n1,2\n"[..]).unwrap_err();
    assert!(error.to_string().starts_with("sales.csv: no line is a usage record"));
    assert!(written(|out| report("", Options::default()).write_table(None, out)).starts_with("No records"));
}

#[test]
fn an_xferlog_is_priced() {
    let log = "Thu Mar  4 08:12:30 2004 2 a.example 3000000 /pub/a b _ o r.txt b _ o r ann ftp 0 * c\n\
               Fri Mar  5 09:00:00 2004 10 ::1 1000000 /in/x a _ i g Bob Smith ftps 1 bob i\n\
               Fri Mar  5 09:00:01 2004 0 ::1 1000000 /in/x b _ d r ann ftp 0 * c\n\
               Fri Mar  5 09:00:02 2004 1 ::1 2000000 /old b _ i r ann ftp 0 *\n\
               Fri Mar  5 09:00:03 2004 1 ::1 20";
    let options = with!(Options::default(), price_per_mb = Some(0.5), ftp_cpu_ms_per_mb = Some(250.0));
    let run_together = log.lines().take(2).collect::<Vec<_>>().join("\r");
    assert!(Reporter::new(options.clone()).read("log", run_together.as_bytes()).is_err());
    let report = report(log, options);
    let [ann, bob] = &report.chargeback.groups[..] else { panic!("{report:?}") };
    assert_eq!((ann.sent_bytes, ann.received_bytes, ann.cost), (3_000_000, 2_000_000, Some(2.5)));
    assert_eq!((bob.name.as_str(), bob.failed, bob.estimated_cpu_seconds), ("Bob Smith", 1, Some(0.25)));
    assert_eq!((report.skipped_lines, report.io.slowest[1].name.as_str()), (1, "/pub/a b _ o r.txt"));
    assert_eq!(report.first_start.as_deref(), Some("2004-03-04T08:12:28Z"));
}

#[test]
fn names_stay_text_in_every_output() {
    let names = ["<b>x</b>", "=1+1", " @SUM(A1)", "\u{1b}[2J\n"];
    let named = |name: &str| {
        with!(
            transfer(name, 0, 5, 1.0),
            job = name.into(),
            name = name.into(),
            host = name.into(),
            fallback = Some(name.into()),
            io = Some(with!(Io::default(), pool_hits = 1))
        )
    };
    let report = report(lines(&names.map(named)), Options::default());

    let html = written(|out| report.write_html(None, out));
    assert!(html.contains(">&lt;b&gt;x&lt;/b&gt;</text>") && !html.contains("<b>") && !html.contains("://"));
    let table = written(|out| report.write_table(None, out));
    assert!(table.contains(r"\u{1b}[2J\n") && !table.contains('\u{1b}'));
    for section in
        [SectionName::Chargeback, SectionName::Slowest, SectionName::Caches, SectionName::Fallbacks]
    {
        let csv = written(|out| report.write_csv(section, out));
        assert!(csv.contains("\"'=1+1\"") && !csv.contains("\"=") && !csv.contains("\" @"), "{csv}");
    }
    let json: serde_json::Value = serde_json::from_str(&written(|out| report.write_json(out))).unwrap();
    assert_eq!(json["io"]["slowest"][3]["user"], names[3]);
}

#[test]
fn extreme_values_are_reported_without_panic() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..200 {
        let records: Vec<Record> = (0..random.usize(1..4))
            .map(|_| {
                let size = random.choice([0, 1, GIB, u64::MAX]).unwrap();
                let start = random.choice([0, 1, -700_000 * DAY, 2_000_000 * DAY]).unwrap();
                let seconds = random.choice([0.0, 1e-6, 0.3, 3e8]).unwrap();
                with!(work(start, seconds, size, size), bytes_in = size, bytes_out = size)
            })
            .collect();
        let report = report(lines(&records), Options::default());
        assert_eq!(report.records, records.len() as u64);
        let html = written(|out| report.write_html(None, out));
        assert!(!html.contains("NaN") && !html.contains("inf"), "{records:?}");
    }
}

#[test]
fn too_many_names_are_added_up() {
    let records: Vec<Record> =
        (0..40).map(|user| transfer(&format!("{user:x<60000}").repeat(9), 0, 5, 1.0)).collect();
    let chargeback = report(lines(&records), Options::default()).chargeback;
    assert!(chargeback.groups.len() < 40 && chargeback.groups[0].name == "(other)");
    assert_eq!(chargeback.groups.iter().map(|group| group.sent_bytes).sum::<u64>(), 200);
}

#[test]
fn months_come_in_order_and_the_first_rule_names_the_department() {
    let log = lines(&[
        transfer("ann", 0, 1, 1.0),
        transfer("bob", 28 * DAY - 1, 20, 1.0),
        with!(transfer("ann", 28 * DAY, 300, 9.0), job = "payroll-eu".into()),
        with!(transfer("cy", 89 * DAY, 4000, 20.0), job = "adhoc".into()),
    ]);
    let sent = |options| {
        let groups = report(&log, options).chargeback.groups;
        groups.iter().map(|group| format!("{} {}", group.name, group.sent_bytes)).collect::<Vec<_>>()
    };
    assert_eq!(
        sent(with!(Options::default(), by = GroupBy::Month)),
        ["2024-10 21", "2024-11 300", "2025-01 4000"]
    );
    let map = "\u{feff}User,job,department,phone\n,payroll*,People,1\nann,, Sales,2\nbob,nightly,Sales,3\ncy,adho,Risk,4\n";
    let departments = Departments::read(map.as_bytes()).unwrap();
    assert_eq!(
        sent(with!(Options::default(), by = GroupBy::Department, departments = departments)),
        ["(no department) 4000", "People 300", "Sales 21"]
    );
    for (map, cause) in [("ann,Sales\n", "first line"), ("user,department\nann,\n", "line 2")] {
        assert!(Departments::read(map.as_bytes()).unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn a_failure_counts_once_in_whatever_order_its_records_come() {
    use {Outcome::Failed, Outcome::Ok, Role::Client, Role::Server};
    let end = |role, start, retries, outcome| {
        let part = with!(Transfer::default(), id = "t".into(), role = role, retries = retries);
        with!(transfer("ann", start, 0, 0.0), outcome = outcome, transfer = Some(part))
    };
    let failed = |kind, start| with!(record(kind, "ann", start, 10.0), outcome = Failed);
    let cases = [
        (vec![end(Client, 0, 1, Failed), end(Server, 0, 0, Failed), end(Server, 9, 1, Failed)], 1),
        (vec![end(Server, 0, 0, Failed), end(Server, 9, 1, Failed)], 1),
        (vec![end(Server, 0, 0, Failed), end(Server, 9, 1, Ok)], 0),
        (vec![end(Server, 0, 0, Failed), end(Client, 0, 1, Ok)], 0),
        (vec![end(Server, 0, 0, Failed), with!(end(Server, 9, 1, Ok), name = "another".into())], 1),
        (vec![end(Server, 0, 0, Failed), with!(end(Server, 1, 0, Failed), kind = Kind::Library)], 1),
        (vec![failed(Kind::Library, 0), failed(Kind::Work, 5), failed(Kind::Library, 12)], 1),
        (vec![failed(Kind::Library, 0), failed(Kind::Library, DAY)], 2),
        (vec![failed(Kind::Library, 0), with!(failed(Kind::Job, 0), pid = 7)], 2),
    ];
    for (mut records, failures) in cases {
        for _ in 0..2 {
            let chargeback = report(lines(&records), Options::default()).chargeback;
            assert_eq!([chargeback.total.failed, chargeback.groups[0].failed], [failures; 2], "{records:?}");
            records.reverse();
        }
    }
}
