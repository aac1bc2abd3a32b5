//! `report` and `calibrate`, over the records of real transfers.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

struct Office(TempDir);

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Office {
    fn new() -> Office {
        Office(tempfile::tempdir().unwrap())
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap_or_default()
    }

    /// Each person has an identity and a job name of their own. All but the server share one log.
    fn command(&self, person: &str, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_boundlib"));
        command.args(line.split(' ')).current_dir(self.0.path()).stdout(Stdio::piped());
        command.env("BOUNDLIB_CONFIG", format!("{person}/mover.toml")).env("BOUNDLIB_JOB", person);
        command.env("BOUNDLIB_USAGE_LOG", if person == "server" { "server.jsonl" } else { "clients.jsonl" });
        command
    }

    fn attempt(&self, line: &str) -> Output {
        self.command("ann", line).output().unwrap()
    }

    fn run(&self, person: &str, line: &str) -> String {
        let output = self.command(person, line).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run("ann", line)).unwrap()
    }
}

/// Each group's name, and bytes received and sent.
fn traffic(report: &Value) -> Vec<(&str, u64, u64)> {
    let groups = report["chargeback"]["groups"].as_array().unwrap().iter();
    let number = |group: &Value, key| group[key].as_u64().unwrap();
    let mut traffic: Vec<_> = groups
        .map(|group| {
            (group["name"].as_str().unwrap(), number(group, "received_bytes"), number(group, "sent_bytes"))
        })
        .collect();
    traffic.sort_unstable();
    traffic
}

#[test]
fn totals_equal_the_bytes_that_several_users_moved() {
    let office = Office::new();
    let people = [("ann", 3_000_001), ("bob", 70_002), ("cy", 1_200_003)];
    std::fs::create_dir(office.0.path().join("inbox")).unwrap();
    std::fs::write(office.0.path().join("inbox/prices"), vec![1; 5005]).unwrap();
    let mut server =
        Server(office.command("server", "serve --listen 127.0.0.1:0 --metrics 127.0.0.1:0").spawn().unwrap());
    let mut lines = BufReader::new(server.0.stdout.take().unwrap()).lines();
    let [address, metrics] = [(); 2].map(|()| {
        let line = lines.next().unwrap().unwrap();
        line[line.find("127.").unwrap()..].trim_end_matches("/metrics").to_owned()
    });
    let server_key = office.run("server", "peer id");
    for (person, size) in people {
        let key = office.run(person, "peer id");
        office.run("server", &format!("peer add {person} {key} --write inbox=inbox --read inbox"));
        office.run(person, &format!("peer add hub {server_key} --address {address}"));
        std::fs::write(office.0.path().join(format!("{person}.dat")), vec![7; size as usize]).unwrap();
    }
    std::thread::scope(|scope| {
        for (person, _) in people {
            let office = &office;
            scope.spawn(move || {
                office.run(person, &format!("copy {person}.dat boundlib://hub/inbox/"));
                office.run(person, &format!("copy boundlib://hub/inbox/prices {person}/"));
            });
        }
    });
    // The server writes its record after its client has gone.
    let began = Instant::now();
    while office.read("server.jsonl").lines().count() < 6 {
        assert!(began.elapsed() < Duration::from_secs(30));
        std::thread::sleep(Duration::from_millis(10));
    }

    let served = office.json("report server.jsonl --by peer --json");
    assert_eq!(traffic(&served), people.map(|(person, size)| (person, size, 5005)));
    // A log that is named twice counts once.
    let asked = office.json("report clients.jsonl ./clients.jsonl --by job --json");
    assert_eq!(traffic(&asked), people.map(|(person, size)| (person, 5005, size)));
    assert_eq!(office.json("report . --json")["chargeback"]["total"]["sent_bytes"], 4_270_006 + 3 * 5005);

    let (mut stream, mut counters) = (std::net::TcpStream::connect(metrics).unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut counters).unwrap();
    let received = counters.lines().filter(|line| line.starts_with("boundlib_received_bytes_total{"));
    assert_eq!(
        received.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum::<u64>(),
        4_270_006
    );
}

#[test]
fn a_calibration_feeds_a_report() {
    let office = Office::new();
    let calibration = office.json("calibrate --size 2MiB --runs 1 --json --output costs.json");
    let paths = calibration["paths"].as_array().unwrap();
    let ends: Vec<_> =
        paths.iter().map(|cost| format!("{} {}", cost["path"].as_str().unwrap(), cost["ends"])).collect();
    assert_eq!(ends, ["tls 2", "plain 2", "shared 2", "local 1"]);
    assert!(paths.iter().all(|cost| cost["measured_cpu_ms_per_mb"].as_f64().unwrap() > 0.0));
    assert_eq!(paths[0]["instructions_per_mb"].is_null(), calibration["no_instructions"].is_string());
    assert_eq!(office.0.path().read_dir().unwrap().count(), 2, "only the log and the result remain");

    let total = &office.json("report --calibration costs.json --json")["chargeback"]["total"];
    assert!(
        total["estimated_cpu_seconds"].as_f64().unwrap() >= total["measured_cpu_seconds"].as_f64().unwrap()
    );
}

#[test]
fn a_report_goes_to_a_file_and_mistakes_are_explained() {
    let office = Office::new();
    let entry = "Thu Mar  4 08:12:30 2004 2 a.example 3000000 /pub/a b _ o r ann ftp 0 * c\n";
    std::fs::write(office.0.path().join("xferlog"), entry).unwrap();
    office.run("ann", "report xferlog --price-per-mb 0.5 --output bill.csv");
    assert!(office.read("bill.csv").ends_with("\"ann\",1,0,0,3000000,0,0,0.000000,\"\",1.500000\n"));
    office.run("ann", "report xferlog --output page.html");
    assert!(office.read("page.html").starts_with("<!doctype html>"));

    for (line, status, message) in [
        ("report xferlog --output bill.csv", 1, "bill.csv exists; --replace"),
        ("report missing.jsonl", 1, "missing.jsonl"),
        ("report bill.csv", 1, "no line is a usage record"),
        ("report xferlog --calibration bill.csv", 1, "not a calibration"),
        ("report xferlog --price-per-mb NaN", 2, "0 or more"),
        ("report xferlog --by team", 2, "user, peer, job or day"),
        ("report xferlog --by department", 2, "--departments"),
        ("report xferlog --departments bill.csv", 1, "bill.csv: its first line"),
        ("calibrate --dir missing", 1, "missing"),
    ] {
        let output = office.attempt(line);
        assert_eq!(output.status.code(), Some(status), "{line}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(message), "{line}: {output:?}");
    }
}

#[test]
fn each_library_that_a_command_opens_gets_a_record() {
    let office = Office::new();
    std::fs::write(office.0.path().join("t.csv"), "a,b\n1,2\n").unwrap();
    office.run("ann", "import t.blib t.csv");
    office.run("bob", "show t.blib t");
    assert!(!office.attempt("ls t.csv").status.success());
    let records: Vec<boundlib_usage::Record> =
        office.read("clients.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [import, show, refused] = &records[..] else { panic!("{records:?}") };
    assert!(import.name.starts_with('/') && import.name.ends_with("/t.blib") && import.cpu.seconds > 0.0);
    assert!(import.bytes_in > 0 && import.io.as_ref().unwrap().flushes > 0 && import.error.is_none());
    assert!(show.job == "bob" && show.bytes_in == 0 && show.bytes_out > 0);
    assert!(refused.error.as_ref().unwrap().contains("t.csv"));
}

#[test]
fn a_command_that_fails_is_charged_to_its_department_as_one_failure() {
    let office = Office::new();
    std::fs::write(office.0.path().join("t.csv"), "a,b\n1,2\n").unwrap();
    std::fs::write(office.0.path().join("map.csv"), "job,department\nann,Sales\n*,Rest\n").unwrap();
    office.run("bob", "import t.blib t.csv");
    assert!(!office.attempt("show t.blib private").status.success());
    assert!(!office.read("clients.jsonl").contains("private"));
    let report = office.json("report --departments map.csv --json");
    let groups = report["chargeback"]["groups"].as_array().unwrap().iter();
    let mut failures: Vec<_> = groups.map(|group| format!("{} {}", group["name"], group["failed"])).collect();
    failures.sort();
    assert_eq!(failures, [r#""Rest" 0"#, r#""Sales" 1"#]);
}
