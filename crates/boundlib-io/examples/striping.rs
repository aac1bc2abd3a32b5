//! Throughput of simulated volumes that are each limited in speed, as JSON lines.
//! `benchmarks/suites/volumes.py` runs it.

use std::io;
use std::time::Duration;

use boundlib_io::IoOptions;
use boundlib_io::sim::{SimVolumes, Throttle};
use boundlib_io::tune::{Trial, Work};

const THROTTLE: Throttle = Throttle { latency: Duration::from_millis(1), bytes_per_second: 50_000_000 };
const BLOCKS: std::ops::Range<u64> = 4096..8192;

fn main() -> io::Result<()> {
    for volumes in [1, 2, 4, 8] {
        let set = SimVolumes::striped(volumes, &[])?;
        for queue_depth in [1, 2, 10, 100, 255] {
            let device = set.handle(&IoOptions { queue_depth, ..IoOptions::default() })?;
            let trial = |work| Trial {
                work,
                request_blocks: 1,
                blocks: BLOCKS,
                duration: Duration::from_millis(150),
            };
            set.disks().iter().for_each(|disk| disk.set_throttle(None));
            device.resize(BLOCKS.end)?;
            Trial { duration: Duration::ZERO, ..trial(Work::SequentialWrite) }.run(&*device)?;
            set.disks().iter().for_each(|disk| disk.set_throttle(Some(THROTTLE)));
            for (name, work) in [
                ("write", Work::SequentialWrite),
                ("read", Work::SequentialRead),
                ("random", Work::RandomRead),
            ] {
                let rate = trial(work).run(&*device)? / 1e6;
                println!(
                    r#"{{"work": "{name}", "volumes": {volumes}, "depth": {queue_depth}, "rate": {rate:.2}}}"#
                );
            }
        }
    }
    Ok(())
}
