//! `copy`, `serve` and `peer` as processes: pairing, signals, `kill -9`, and the way through ssh.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

const BOUNDLIB: &str = env!("CARGO_BIN_EXE_boundlib");
const SIZE: usize = 8 << 20;

/// Killed when dropped, as by `kill -9`.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

struct Site {
    root: TempDir,
    bytes: Vec<u8>,
}

impl Site {
    fn new() -> Site {
        let mut site = Site { root: tempfile::tempdir().unwrap(), bytes: vec![0; SIZE] };
        fastrand::Rng::with_seed(1).fill(&mut site.bytes);
        std::fs::write(site.path("a"), &site.bytes).unwrap();
        std::fs::create_dir(site.path("inbox")).unwrap();
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn command(&self, host: &str, line: &str) -> Command {
        let mut command = Command::new(BOUNDLIB);
        command.args(line.split(' ')).current_dir(self.root.path()).stdout(Stdio::piped());
        command.env("BOUNDLIB_CONFIG", self.path(host).join("mover.toml")).env("HOME", self.path("inbox"));
        command.env("BOUNDLIB_USAGE_LOG", self.path(&format!("{host}.jsonl")));
        command
    }

    fn run(&self, host: &str, line: &str) -> String {
        succeed(&mut self.command(host, line))
    }

    fn serve(&self, address: &str) -> (Process, String) {
        let mut server =
            Process(self.command("server", &format!("serve --listen {address}")).spawn().unwrap());
        let line = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        (server, line.strip_prefix("listening on ").unwrap().to_owned())
    }

    fn serve_paired(&self) -> (Process, String) {
        let (server, address) = self.serve("127.0.0.1:0");
        let printed =
            self.run("server", &format!("peer invite laptop --read in --write in=inbox --address {address}"));
        self.run("client", &format!("peer join far {}", printed.split('\'').nth(1).unwrap()));
        (server, address)
    }

    /// Starts a slow copy of `a`, and returns when its third chunk has arrived.
    fn copy_partly(&self, command: &mut Command) -> Process {
        let client = Process(command.args(["--json", "--limit", "6MiB", "--streams", "1"]).spawn().unwrap());
        let has_arrived = |entry: std::io::Result<std::fs::DirEntry>| {
            let part = std::fs::File::open(entry.unwrap().path()).unwrap();
            let arrived = (0..SIZE).step_by(1 << 20).filter(|&offset| {
                let mut start = [0; 16];
                part.read_exact_at(&mut start, offset as u64).is_ok() && start == self.bytes[offset..][..16]
            });
            arrived.count() >= 3
        };
        let started = Instant::now();
        while !self.path("inbox").read_dir().unwrap().any(has_arrived) {
            assert!(started.elapsed() < Duration::from_secs(30));
            std::thread::sleep(Duration::from_millis(10));
        }
        assert!(!self.path("inbox/a").exists());
        client
    }

    fn assert_resumed(&self, report: &str) {
        let report: Value = serde_json::from_str(report).unwrap();
        assert!(report["resumed_bytes"].as_u64().unwrap() >= 2 << 20, "{report}");
        assert!(std::fs::read(self.path("inbox/a")).unwrap() == self.bytes);
        assert_eq!(self.path("inbox").read_dir().unwrap().count(), 1);
    }

    /// A stand-in for ssh that runs the remote command here, after `prelude`.
    fn through_ssh(&self, line: &str, prelude: &str) -> Command {
        let script = format!("{prelude}\n[ \"$1 $2 $3\" = '-T -- host' ] && cd && exec sh -c \"$4\"");
        std::fs::write(self.path("ssh"), script).unwrap();
        let mut command = self.command("client", line);
        command.args(["--ssh", "sh ./ssh", "--remote-command", BOUNDLIB]);
        command
    }
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn fail(command: &mut Command, status: i32, words: &str) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && message.contains(words), "{}: {message}", output.status);
}

fn finish(mut client: Process) -> String {
    let report = std::io::read_to_string(client.0.stdout.take().unwrap()).unwrap();
    assert!(client.0.wait().unwrap().success());
    report
}

#[test]
fn a_killed_client_resumes_and_both_ends_record_the_copy() {
    let site = Site::new();
    let _server = site.serve_paired();
    assert!(site.run("server", "peer list").contains("laptop"));
    assert_eq!(site.path("server/identity.pem").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    drop(site.copy_partly(&mut site.command("client", "copy a boundlib://far/in/")));
    site.assert_resumed(&site.run("client", "copy --json a boundlib://far/in/"));

    let last_record = |host: &str| -> Value {
        let log = std::fs::read_to_string(site.path(&format!("{host}.jsonl"))).unwrap_or_default();
        log.lines().last().and_then(|line| serde_json::from_str(line).ok()).unwrap_or_default()
    };
    let (client, started) = (last_record("client"), Instant::now());
    while last_record("server")["outcome"] != "ok" && started.elapsed() < Duration::from_secs(10) {
        std::thread::sleep(Duration::from_millis(10));
    }
    let server = last_record("server");
    assert_eq!(client["transfer"]["id"], server["transfer"]["id"]);
    assert_eq!((&client["bytes_out"], &client["user"]), (&server["bytes_in"], &server["user"]));
    assert!(server["cpu"]["seconds"].as_f64().unwrap() > 0.0 && server["transfer"]["peer"] == "laptop");
}

#[test]
fn a_client_outlives_a_server_that_is_killed_or_terminated() {
    for signal in [rustix::process::Signal::KILL, rustix::process::Signal::TERM] {
        let site = Site::new();
        let (mut server, address) = site.serve_paired();
        let client = site.copy_partly(&mut site.command("client", "copy a boundlib://far/in/"));
        rustix::process::kill_process(rustix::process::Pid::from_child(&server.0), signal).unwrap();
        assert_eq!(server.0.wait().unwrap().success(), signal == rustix::process::Signal::TERM);
        let _server = site.serve(&address);
        site.assert_resumed(&finish(client));
    }
}

#[test]
fn ssh_carries_any_path_and_resumes() {
    let site = Site::new();
    drop(site.copy_partly(&mut site.through_ssh("copy a host:", "")));
    site.assert_resumed(&succeed(&mut site.through_ssh("copy --json a host:~/", "")));

    let name = "$(touch pwned); 'x' *";
    std::fs::write(site.path("inbox").join(name), "text").unwrap();
    succeed(site.through_ssh("copy", "").args([&format!("host:{name}"), "back"]));
    assert_eq!(std::fs::read(site.path("back")).unwrap(), b"text");
    assert!(!site.path("inbox/pwned").exists());
}

/// Makes the first session end as a cut one does, after `$up` or `$down` bytes. Unless `$noticed`, the far end's pipes
/// stay open, as they do under an sshd that has heard nothing.
const CUT_FIRST_SESSION: &str = r#"
if mkfifo up down 2>/dev/null; then
    if $noticed; then (cd; exec sh -c "$4") <up >down & else (cd; exec sh -c "$4") <>up 1<>down 2>&- & fi
    exec 3<&0
    stdbuf -o0 head -c $up <&3 >up & sending=$!
    stdbuf -o0 head -c $down <down & receiving=$!
    while kill -0 $sending && kill -0 $receiving; do sleep 0.02; done 2>/dev/null
    kill $sending $receiving 2>/dev/null
    exit 255
fi"#;

#[test]
fn a_cut_ssh_session_resumes_in_either_direction() {
    for (copy, limits) in [("a host:", "up=6M down=1G"), ("host:../a inbox/", "up=1G down=6M")] {
        for noticed in [true, false] {
            let site = Site::new();
            let prelude = format!("{limits} noticed={noticed}{CUT_FIRST_SESSION}");
            let report = succeed(&mut site.through_ssh(&format!("copy --json --timeout 4 {copy}"), &prelude));
            site.assert_resumed(&report);
            assert!(serde_json::from_str::<Value>(&report).unwrap()["retries"].as_u64() > Some(0));
        }
    }
}

#[test]
fn a_server_charges_its_libraries_to_the_peer_and_job_that_asked() {
    let site = Site::new();
    let _server = site.serve_paired();
    std::fs::write(site.path("t.csv"), "a\n1\n").unwrap();
    for name in ["first", "second"] {
        site.run("setup", &format!("import t.blib t.csv --name {name}"));
        succeed(site.command("client", "copy t.blib boundlib://far/in/").env("BOUNDLIB_JOB", "nightly"));
    }
    fail(site.command("client", "copy boundlib://far/in/none .").env("BOUNDLIB_JOB", "nightly"), 1, "none");
    // The server writes its record after its client has gone.
    let (log, started) = (|| std::fs::read_to_string(site.path("server.jsonl")).unwrap(), Instant::now());
    while log().matches(r#""kind":"transfer""#).count() < 3 {
        assert!(started.elapsed() < Duration::from_secs(30));
        std::thread::sleep(Duration::from_millis(10));
    }
    for (logs, by, name) in
        [("server.jsonl", "peer", "laptop"), ("server.jsonl client.jsonl", "job", "nightly")]
    {
        let report = site.run("setup", &format!("report {logs} --by {by} --json"));
        let groups = &serde_json::from_str::<Value>(&report).unwrap()["chargeback"]["groups"];
        let [group] = &groups.as_array().unwrap()[..] else { panic!("{groups}") };
        assert!(group["name"] == name && group["failed"] == 1, "{group}");
        assert!(group["library_written_bytes"].as_u64() > Some(0), "{group}");
    }
}

#[test]
fn failures_say_what_to_do() {
    let site = Site::new();
    fail(&mut site.through_ssh("copy a host:", "echo Welcome aboard"), 1, "login scripts print nothing");
    fail(&mut site.through_ssh("copy a host:", "exit 127"), 1, "--remote-command");
    fail(&mut site.through_ssh("copy a host:", "exit 255"), 1, "check that it can log in");
    fail(&mut site.through_ssh("copy host:none .", ""), 1, "none: No such file");
    fail(&mut site.command("client", "copy a boundlib://far/in/"), 1, "boundlib peer");
    fail(&mut site.command("client", "copy a boundlib://far"), 2, "boundlib://PEER/SHARE/PATH");
    fail(&mut site.command("client", "copy a b --unencrypted"), 2, "only a boundlib:// copy");
    fail(&mut site.command("client", "copy a"), 2, "DESTINATION");
}
