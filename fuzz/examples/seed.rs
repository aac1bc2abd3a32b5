//! Writes each target's first inputs to fuzz/corpus.

use std::path::Path;

use boundlib::fuzzing::{TARGETS, seeds};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for (name, target) in TARGETS {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(name);
        std::fs::create_dir_all(&directory)?;
        for (number, seed) in seeds(target)?.iter().enumerate() {
            std::fs::write(directory.join(format!("seed-{number}")), seed)?;
        }
    }
    Ok(())
}
