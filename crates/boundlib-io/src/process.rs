//! Who this process is, for usage records and for other writers.

use std::path::Path;

/// Variables that name the job, the most deliberate first.
const JOB_VARIABLES: [&str; 5] =
    ["BOUNDLIB_JOB", "SLURM_JOB_NAME", "PBS_JOBNAME", "LSB_JOBNAME", "AIRFLOW_CTX_TASK_ID"];

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The account's name. Accounts from a directory service are not in the password file, so the login
/// name stands in for them, and then the number.
pub fn user() -> String {
    let uid = rustix::process::geteuid().as_raw().to_string();
    let accounts = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    let listed = accounts.lines().find_map(|line| {
        let mut fields = line.split(':');
        let name = fields.next()?;
        (fields.nth(1)? == uid).then(|| name.to_owned())
    });
    listed.or_else(|| variable("LOGNAME")).or_else(|| variable("USER")).unwrap_or(uid)
}

/// The host's name.
pub fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The job's name, or else the program's.
pub fn job() -> String {
    named_job().unwrap_or_else(this_program)
}

/// The name that the environment gives the job, which can change while a process runs.
pub fn named_job() -> Option<String> {
    JOB_VARIABLES.into_iter().find_map(variable)
}

/// What stands for a job that has no name.
pub fn this_program() -> String {
    let command = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    program(String::from_utf8_lossy(&command).split('\0'))
}

/// The program's name, or the script or module that Python runs. No other argument is kept: it may be
/// a secret.
fn program<'a>(mut arguments: impl Iterator<Item = &'a str>) -> String {
    let base = |path: &str| Path::new(path).file_name().unwrap_or_default().to_string_lossy().into_owned();
    let program = base(arguments.next().unwrap_or_default());
    if program.starts_with("python") {
        while let Some(argument) = arguments.next() {
            match argument {
                "" | "-" => break,
                "-W" | "-X" => drop(arguments.next()),
                option if option.starts_with('-') && option.contains('c') => break,
                option if option.starts_with('-') => {}
                script => return base(script),
            }
        }
    }
    program
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_job_is_named_after_its_program_or_script() {
        for (command, job) in [
            ("/usr/bin/boundlib copy a b", "boundlib"),
            ("python3 -u -X dev /jobs/nightly.py --password x", "nightly.py"),
            ("python -m etl.load", "etl.load"),
            ("python -uc secret()", "python"),
            ("python", "python"),
        ] {
            assert_eq!(super::program(command.split(' ')), job);
        }
    }
}
