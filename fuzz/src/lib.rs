//! What the targets share.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use boundlib::fuzzing::{TARGETS, Target, seeds};
use boundlib_formats::{Error, ExportOptions, Format, ImportOptions, Source, export_to};
use rustix::fs::{MemfdFlags, memfd_create};

/// Bytes with a path. A file on a disk would cost more than parsing it does.
pub struct MemoryFile {
    _open: File,
    path: PathBuf,
}

impl MemoryFile {
    pub fn new(bytes: &[u8]) -> Self {
        let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC).expect("a file in memory"));
        file.write_all(bytes).expect("room for the input");
        Self { path: format!("/proc/self/fd/{}", file.as_raw_fd()).into(), _open: file }
    }
}

impl AsRef<Path> for MemoryFile {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

/// Writes the target's sound inputs to its corpus. They follow the format, so they are made and not kept.
pub fn sow(target: Target) {
    let (name, _) = TARGETS.into_iter().find(|(_, known)| *known == target).expect("a listed target");
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(name);
    std::fs::create_dir_all(&directory).expect("a directory for the corpus");
    for (number, seed) in seeds(target).expect("the seeds").iter().enumerate() {
        std::fs::write(directory.join(format!("seed-{number}")), seed).expect("a file for a seed");
    }
}

/// Imports `bytes` in `format`. What comes in must go out again with its labels, or be refused.
pub fn import(bytes: &[u8], format: Format) {
    abort_on_own_panics_only();
    let file = MemoryFile::new(bytes);
    let (mut reading, mut writing) = (ImportOptions::default(), ExportOptions::default());
    (reading.format, writing.format, writing.labels) = (Some(format), Some(Format::DatasetJson), true);
    let _: Result<_, Error> = Source::open(&file, &reading)
        .and_then(|source| source.read(|table| export_to(table, std::io::sink(), &writing)));
}

/// Reads `bytes` in `format` to their end, or to an error.
pub fn read(bytes: &[u8], format: Format) {
    abort_on_own_panics_only();
    let mut reading = ImportOptions::default();
    reading.format = Some(format);
    let _: Result<_, Error> = Source::open(MemoryFile::new(bytes), &reading)
        .and_then(|source| source.read(|table| Ok(table.take(BATCHES_MAX).count())));
}

/// A few sound bytes can stand for billions of equal rows.
const BATCHES_MAX: usize = 16;

/// Readers catch the panics of the libraries under them, and the fuzzer's hook would abort on those first. One that
/// is not caught still ends the run.
fn abort_on_own_panics_only() {
    static SET: std::sync::Once = std::sync::Once::new();
    SET.call_once(|| {
        let abort = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if panic.location().is_some_and(|location| location.file().contains("crates/boundlib")) {
                abort(panic);
            }
        }));
    });
}
