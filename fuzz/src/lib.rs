//! What the targets share.

use std::path::Path;

use boundlib::fuzzing::{TARGETS, Target, seeds};
use boundlib_formats::{Error, ExportOptions, Format, ImportOptions, Source, export_to};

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
    // Readers catch the panics of the libraries under them, and the fuzzer's hook would abort on those first.
    std::panic::set_hook(Box::new(|_| {}));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let (mut reading, mut writing) = (ImportOptions::default(), ExportOptions::default());
    (reading.format, writing.format, writing.labels) = (Some(format), Some(Format::DatasetJson), true);
    let _: Result<_, Error> = Source::open(&file, &reading)
        .and_then(|source| source.read(|table| export_to(table, std::io::sink(), &writing)));
}
