//! What the targets for the library's own parsers share.

use std::path::Path;

use boundlib::fuzzing::{TARGETS, Target, seeds};

/// Writes the target's sound inputs to its corpus. They follow the format, so they are made and not kept.
pub fn sow(target: Target) {
    let (name, _) = TARGETS.into_iter().find(|(_, known)| *known == target).expect("a listed target");
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(name);
    std::fs::create_dir_all(&directory).expect("a directory for the corpus");
    for (number, seed) in seeds(target).expect("the seeds").iter().enumerate() {
        std::fs::write(directory.join(format!("seed-{number}")), seed).expect("a file for a seed");
    }
}
