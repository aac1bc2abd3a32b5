//! A scratch directory in which to run the command.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

pub const ORDERS: &str = "id,item,total\n1,tea,2.5\n2,milk,1.25\n3,bread,\n";

pub struct Shell(tempfile::TempDir);

impl Shell {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With `orders.csv`, imported into `s.blib`.
    pub fn with_orders() -> Self {
        let shell = Self::new();
        shell.write("orders.csv", ORDERS);
        shell.ok("import s.blib orders.csv");
        shell
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn files(&self) -> Vec<String> {
        let entries = self.0.path().read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_boundlib"));
        command.current_dir(self.0.path()).args(line.split(' '));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn feed(&self, line: &str, input: &[u8]) -> Output {
        let mut child = self.command(line).stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap()
    }

    /// The standard output and standard error of a command that must end with `status`.
    #[track_caller]
    pub fn run(&self, line: &str, status: i32) -> (String, String) {
        let output = self.command(line).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "boundlib {line}: {stderr}");
        (stdout, stderr)
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line, 0).0
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// Checks that a command ends with `status`, prints no result, and names `cause`.
    #[track_caller]
    pub fn fails(&self, line: &str, status: i32, cause: &str) {
        let (stdout, stderr) = self.run(line, status);
        assert!(
            stdout.is_empty() && stderr.starts_with("error: ") && stderr.contains(cause),
            "{stdout}{stderr}"
        );
    }

    pub fn members(&self) -> Vec<String> {
        let members = self.json("ls s.blib");
        members.as_array().unwrap().iter().map(|member| member["name"].as_str().unwrap().into()).collect()
    }

    /// What a command writes to a terminal on its standard output.
    pub fn on_terminal(&self, line: &str) -> String {
        let mut script = Command::new("script");
        script
            .args(["-qc", &format!("\"$PROGRAM\" {line} 2>/dev/null"), "/dev/null"])
            .current_dir(self.0.path());
        script.env("PROGRAM", env!("CARGO_BIN_EXE_boundlib")).env("SHELL", "/bin/sh");
        // Its input stays open, since at the end of it `script` types a Ctrl-D.
        let mut child =
            script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("`script`, of util-linux");
        let _input = child.stdin.take();
        String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap().replace("\r\n", "\n")
    }
}

/// CSV of about 110 bytes a row.
pub fn many_rows(count: usize) -> String {
    (0..count).fold(String::from("n,text\n"), |text, row| text + &format!("{row},{row:x>100}\n"))
}
