//! Times single reads and commits, and prints the figures as JSON. The `threads` benchmark runs it.
//!
//! The library must hold a table `t` whose first column is the row number.

use std::hint::black_box;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use boundlib::{Library, Mode, Table, Value};
use boundlib_io::{BLOCK_BYTES, IoBuffer};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Figures = Vec<(&'static str, f64)>;

const USAGE: &str = "usage: latency row|commit|bare|mixed LIBRARY THREADS SECONDS";
const WARM_ROWS: usize = 10_000;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [job, path, threads, seconds] = arguments.as_slice() else { return Err(USAGE.into()) };
    let (threads, duration) = (threads.parse()?, Duration::try_from_secs_f64(seconds.parse()?)?);
    let library = Library::open(path, if job == "row" { Mode::Read } else { Mode::Append })?;
    let figures = match job.as_str() {
        "row" => pool_hits(&library.table("t")?, duration)?,
        "commit" => commits(&library, threads, duration)?,
        "bare" => bare_commits(Path::new(path), threads, duration)?,
        "mixed" => readers_and_writer(&library, threads, duration)?,
        _ => return Err(USAGE.into()),
    };
    let fields: Vec<String> = figures.iter().map(|(name, value)| format!("{name:?}: {value}")).collect();
    println!("{{{}}}", fields.join(", "));
    Ok(library.close()?)
}

/// Reads row `n` and every value in it.
fn read_row(table: &Table, n: u64) -> Result<()> {
    let mut id = None;
    table.row(n)?.for_each(|column, value| {
        if let (0, Value::Int(number)) = (column, black_box(value)) {
            id = Some(number as u64);
        }
    })?;
    match id {
        Some(id) if id == n => Ok(()),
        _ => Err(format!("row {n} has the wrong id").into()),
    }
}

fn pool_hits(table: &Table, duration: Duration) -> Result<Figures> {
    let (length, mut random) = (table.len()?, fastrand::Rng::with_seed(1));
    let rows: Vec<u64> = (0..WARM_ROWS).map(|_| random.u64(..length)).collect();
    let read_all = || rows.iter().try_for_each(|&n| read_row(table, n));
    read_all()?;
    read_all()?;
    let (clocks, mut reads) = (Clocks::start(), 0);
    while clocks.start.elapsed() < duration {
        read_all()?;
        reads += rows.len();
    }
    Ok(clocks.per_operation("reads/s", reads))
}

/// A new table with one row, and that row to append again.
fn journal(library: &Library) -> Result<(Table, boundlib::arrow_array::RecordBatch)> {
    let entry = library.table("t")?.take(&[0], None)?;
    Ok((library.write_batch("journal", &entry)?, entry))
}

fn commits(library: &Library, threads: usize, duration: Duration) -> Result<Figures> {
    let (journal, entry) = journal(library)?;
    let clocks = Clocks::start_soon();
    let times =
        on_threads(threads, clocks.start, duration, |_, _| Ok(journal.append_batch(&entry).map(drop)?))?
            .concat();
    if journal.len()? != times.len() as u64 + 1 {
        return Err("a commit is missing".into());
    }
    Ok([clocks.per_operation("commits/s", times.len()), percentiles(times)].concat())
}

/// Group commit with nothing to commit: what the flushes and the threads' sleeps cost by themselves.
fn bare_commits(beside: &Path, threads: usize, duration: Duration) -> Result<Figures> {
    const BLOCKS: usize = 1024;
    let log = tempfile::NamedTempFile::new_in(beside.parent().ok_or(USAGE)?)?;
    log.as_file().write_all_at(&vec![1; BLOCKS * BLOCK_BYTES], 0).and_then(|()| log.as_file().sync_all())?;
    let file =
        std::fs::File::options().write(true).custom_flags(libc::O_DIRECT | libc::O_DSYNC).open(&log)?;
    let (block, flushed) = (IoBuffer::for_io(BLOCK_BYTES)?, Condvar::new());
    // The flushes begun, and those ended.
    let (flushes, clocks) = (Mutex::new((0, 0)), Clocks::start_soon());
    let times = on_threads(threads, clocks.start, duration, |_, _| {
        let lock = || flushes.lock().map_err(|_| "a thread panicked");
        let counts = lock()?;
        let mine = counts.0 + 1;
        let is_waiting = |counts: &mut (usize, usize)| counts.1 < mine && counts.0 > counts.1;
        let mut counts = flushed.wait_while(counts, is_waiting).map_err(|_| "a thread panicked")?;
        if counts.1 < mine {
            counts.0 = mine;
            drop(counts);
            let written = file.write_all_at(&block, (mine % BLOCKS * BLOCK_BYTES) as u64);
            lock()?.1 = mine;
            flushed.notify_all();
            written?;
        }
        Ok(())
    })?;
    Ok(clocks.per_operation("commits/s", times.iter().map(Vec::len).sum()))
}

fn readers_and_writer(library: &Library, readers: usize, duration: Duration) -> Result<Figures> {
    let (table, (journal, entry)) = (library.table("t")?, journal(library)?);
    let length = table.len()?;
    (0..length).try_for_each(|n| read_row(&table, n))?;
    let clocks = Clocks::start_soon();
    let times = on_threads(readers + 1, clocks.start, duration, |thread, random| match thread {
        0 => Ok(journal.append_batch(&entry).map(drop)?),
        _ => read_row(&table, random.u64(..length)),
    })?;
    let mut figures = clocks.per_operation("reads/s", times[1..].iter().map(Vec::len).sum());
    figures.extend(percentiles(times[1..].concat()));
    figures.push(("commits/s", times[0].len() as f64 / duration.as_secs_f64()));
    Ok(figures)
}

/// Repeats `step` on each thread until the time is up, and returns how long each step took.
fn on_threads(
    threads: usize,
    start: Instant,
    duration: Duration,
    step: impl Fn(usize, &mut fastrand::Rng) -> Result<()> + Sync,
) -> Result<Vec<Vec<Duration>>> {
    let deadline = start + duration;
    let repeat = |thread: usize| {
        let (mut random, mut times) = (fastrand::Rng::with_seed(thread as u64), Vec::new());
        std::thread::sleep(start.saturating_duration_since(Instant::now()));
        let mut now = Instant::now();
        while now < deadline {
            step(thread, &mut random)?;
            let before = std::mem::replace(&mut now, Instant::now());
            times.push(now - before);
        }
        Ok(times)
    };
    std::thread::scope(|scope| {
        let handles: Vec<_> = (0..threads).map(|thread| scope.spawn(move || repeat(thread))).collect();
        handles.into_iter().map(|handle| handle.join().map_err(|_| "a thread panicked")?).collect()
    })
}

fn percentiles(mut times: Vec<Duration>) -> Figures {
    times.sort_unstable();
    let at = |percent: usize| times.get(times.len() * percent / 100).map_or(0.0, Duration::as_secs_f64);
    vec![("p50_seconds", at(50)), ("p99_seconds", at(99))]
}

struct Clocks {
    start: Instant,
    cpu_start_seconds: f64,
}

impl Clocks {
    fn start() -> Clocks {
        Clocks { start: Instant::now(), cpu_start_seconds: cpu_seconds() }
    }

    /// Threads sleep until then. They would leave a barrier one by one, and the last would miss the run.
    fn start_soon() -> Clocks {
        Clocks { start: Instant::now() + Duration::from_millis(50), ..Clocks::start() }
    }

    fn per_operation(&self, rate_name: &'static str, count: usize) -> Figures {
        let (seconds, count) = (self.start.elapsed().as_secs_f64(), count.max(1) as f64);
        let cpu = cpu_seconds() - self.cpu_start_seconds;
        vec![("seconds", seconds / count), ("cpu_seconds", cpu / count), (rate_name, count / seconds)]
    }
}

fn cpu_seconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
