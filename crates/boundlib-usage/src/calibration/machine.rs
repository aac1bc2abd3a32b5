//! What the whole machine has used: every process, kernel thread and interrupt.

use std::io;
use std::time::Instant;

use perf_event::events::{Event, Hardware};
use perf_event::{Builder, Counter};

/// The machine's counters, or the change in them.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Used {
    pub seconds: f64,
    pub cpu_seconds: f64,
    /// Time that a hypervisor gave to other guests.
    pub stolen_seconds: f64,
    pub instructions: f64,
}

pub(super) struct Machine {
    start: Instant,
    /// A counter for each CPU, or why there are none.
    pub instructions: Result<Vec<Counter>, String>,
}

impl Machine {
    pub fn new() -> io::Result<Machine> {
        let instructions = on_every_cpu(Hardware::INSTRUCTIONS, &proc_stat()?).map_err(|error| {
            if error.kind() == io::ErrorKind::PermissionDenied {
                "counting the whole machine's instructions needs root or CAP_PERFMON".to_owned()
            } else {
                "this machine has no instruction counters, as is usual in a virtual one".to_owned()
            }
        });
        Ok(Machine { start: Instant::now(), instructions })
    }

    pub fn during<T>(&mut self, work: impl FnOnce() -> io::Result<T>) -> io::Result<(Used, T)> {
        let before = self.sample()?;
        let result = work()?;
        let after = self.sample()?;
        let used = Used {
            seconds: after.seconds - before.seconds,
            cpu_seconds: after.cpu_seconds - before.cpu_seconds,
            stolen_seconds: after.stolen_seconds - before.stolen_seconds,
            instructions: after.instructions - before.instructions,
        };
        Ok((used, result))
    }

    fn sample(&mut self) -> io::Result<Used> {
        let (busy, stolen) =
            ticks(&proc_stat()?).ok_or_else(|| io::Error::other("/proc/stat has no CPU times"))?;
        let per_second = rustix::param::clock_ticks_per_second() as f64;
        Ok(Used {
            seconds: self.start.elapsed().as_secs_f64(),
            cpu_seconds: busy as f64 / per_second,
            stolen_seconds: stolen as f64 / per_second,
            instructions: self.instructions.as_mut().map_or(Ok(0.0), |counters| total(counters))?,
        })
    }
}

fn proc_stat() -> io::Result<String> {
    std::fs::read_to_string("/proc/stat")
}

/// Busy and stolen ticks. Guest time is part of user time already.
fn ticks(stat: &str) -> Option<(u64, u64)> {
    let fields = stat.lines().next()?.strip_prefix("cpu ")?.split_whitespace();
    let fields: Vec<u64> = fields.map_while(|field| field.parse().ok()).collect();
    let &[user, nice, system, _idle, _iowait, irq, softirq, stolen, ..] = &fields[..] else { return None };
    Some((user + nice + system + irq + softirq, stolen))
}

fn on_every_cpu(event: impl Event + Copy, stat: &str) -> io::Result<Vec<Counter>> {
    let online = stat.lines().filter_map(|line| line.strip_prefix("cpu")?.split(' ').next()?.parse().ok());
    online
        .map(|cpu| Builder::new(event).any_pid().one_cpu(cpu).include_kernel().enabled(true).build())
        .collect()
}

fn total(counters: &mut [Counter]) -> io::Result<f64> {
    counters.iter_mut().try_fold(0.0, |total, counter| {
        // A counter that shares its register with others runs only part of the time.
        let read = counter.read_count_and_time()?;
        Ok(total + read.count as f64 * read.time_enabled as f64 / read.time_running.max(1) as f64)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_time_leaves_out_idle_waits_and_guests() {
        assert_eq!(ticks("cpu  1 2 4 8 16 32 64 128 256 512\ncpu0 1"), Some((103, 128)));
        assert_eq!(ticks("cpu  1 2"), None);
    }

    #[test]
    fn counters_cover_every_cpu() {
        // The clock stands in for instructions, which few test machines can count.
        let Ok(mut counters) = on_every_cpu(perf_event::events::Software::CPU_CLOCK, &proc_stat().unwrap())
        else {
            return eprintln!("skipped: this account may not count the whole machine's events");
        };
        std::thread::sleep(std::time::Duration::from_millis(20));
        assert!(total(&mut counters).unwrap() >= 19e6 * counters.len() as f64 && !counters.is_empty());
    }
}
