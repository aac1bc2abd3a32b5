use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use boundlib_usage::{Counters, Cpu, Kind, Outcome, ProcessMeter, Record, ThreadMeter, Transfer, UsageLog};
use rustix::time::{ClockId, clock_gettime};

fn burn(seconds: f64) {
    let now = || {
        let time = clock_gettime(ClockId::ThreadCPUTime);
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    };
    let start = now();
    while now() - start < seconds {}
}

#[test]
fn concurrent_writers_leave_whole_lines() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("usage.jsonl");
    std::thread::scope(|scope| {
        for writer in 0..8 {
            let log = UsageLog::new(&path);
            scope.spawn(move || {
                for number in 0..100 {
                    let mut record = Record::start(Kind::Library, "x\n".repeat(number * 15));
                    record.bytes_in = writer * 100 + number as u64;
                    log.try_append(&record).unwrap();
                }
            });
        }
    });
    let text = std::fs::read_to_string(path).unwrap();
    let mut seen: Vec<u64> =
        text.lines().map(|line| serde_json::from_str::<Record>(line).unwrap().bytes_in).collect();
    seen.sort_unstable();
    assert_eq!(seen, (0..800).collect::<Vec<_>>());
}

#[test]
fn a_record_after_a_torn_line_starts_its_own() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("usage.jsonl");
    std::fs::write(&path, r#"{"v":1,"kind":"lib"#).unwrap();
    let mut record = Record::start(Kind::Work, "é".repeat(5000));
    record.finish(Cpu::default(), Some("disk full".into()));
    UsageLog::new(&path).append(&record);
    let text = std::fs::read_to_string(path).unwrap();
    let read: Record = serde_json::from_str(text.lines().nth(1).unwrap()).unwrap();
    assert_eq!((read.outcome, read.name.len(), read.start), (Outcome::Failed, 4096, record.start));
}

#[test]
fn a_directory_gets_a_file_and_a_bad_log_is_only_an_error() {
    let directory = tempfile::tempdir().unwrap();
    let record = Record::start(Kind::Library, "a");
    UsageLog::new(directory.path()).try_append(&record).unwrap();
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);

    let pipe = directory.path().join("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    for path in [pipe, directory.path().join("missing/usage.jsonl")] {
        assert!(UsageLog::new(path).try_append(&record).is_err());
    }
}

#[test]
fn concurrent_work_is_charged_its_own_threads() {
    let (light, heavy) = (ThreadMeter::new(), ThreadMeter::new());
    std::thread::scope(|scope| {
        for (meter, seconds) in [(&light, 0.02), (&heavy, 0.05), (&heavy, 0.05)] {
            scope.spawn(move || {
                let (_charged, _again) = (meter.attach(), meter.attach());
                let library = ProcessMeter::start(Kind::Library);
                burn(seconds);
                assert_eq!(library.finish().seconds, 0.0);
            });
        }
    });
    assert!((0.02..0.039).contains(&light.cpu().seconds), "{:?}", light.cpu());
    assert!((0.1..0.15).contains(&heavy.cpu().seconds), "{:?}", heavy.cpu());
}

#[test]
fn libraries_open_together_share_the_process() {
    let (first, second) = (ProcessMeter::start(Kind::Library), ProcessMeter::start(Kind::Work));
    burn(0.04);
    let transfer = ProcessMeter::start(Kind::Transfer);
    burn(0.02);
    let (transfer, second, first) = (transfer.finish(), second.finish(), first.finish());
    assert!(first.seconds >= 0.0199 && second.seconds >= 0.0199 && transfer.seconds >= 0.0199);
    assert!(first.seconds + second.seconds + transfer.seconds <= first.process_seconds);
}

#[test]
fn counters_are_served_with_names_escaped() {
    let counters = Counters::default();
    let _running = counters.running();
    let transfer = Some(with!(Transfer::default(), peer = "a\"} 1\nb".into()));
    let record = with!(
        Record::default(),
        user = "ann".into(),
        path = "tls".into(),
        bytes_in = 21,
        transfer = transfer
    );
    counters.add(&record);
    counters.add(&record);

    let (mut client, server) = UnixStream::pair().unwrap();
    client.write_all(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n").unwrap();
    counters.answer(server).unwrap();
    let mut answer = String::new();
    client.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 200 OK\r\n") && answer.contains("\nboundlib_running_transfers 1\n"));
    assert!(answer.contains(r#"boundlib_received_bytes_total{peer="a\"} 1\nb",user="ann",path="tls"} 42"#));
}
