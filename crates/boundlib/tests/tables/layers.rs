//! Imports point down only.

use std::path::Path;

/// From the bottom up. A module may use only those before it.
const LAYERS: &[&str] = &[
    "error",
    "limits",
    "sync",
    "interrupt",
    "wire",
    "vector",
    "workers",
    "options",
    "types",
    "predicate",
    "codec",
    "store",
    "tree",
    "member",
    "catalog",
    "state",
    "table",
    "library",
    "replica",
    "fuzzing",
];

/// The words that follow `crate::` in the code under `path`, each with its file.
fn imports(path: &Path) -> Vec<(String, String)> {
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| imports(&entry.unwrap().path())).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let code = text.lines().take_while(|line| *line != "#[cfg(test)]" || path.ends_with("mod.rs"));
    let code = code.filter(|line| !line.trim_start().starts_with("//") && !path.ends_with("tests.rs"));
    let word = |rest: &str| {
        rest.trim_start_matches('{').chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect()
    };
    let words = code.flat_map(|line| line.split("crate::").skip(1).map(word));
    words.map(|word| (word, path.display().to_string())).collect()
}

#[test]
fn each_module_uses_only_those_below_it() {
    let mut count = 0;
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("src").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if module == "lib" || module == "fuzzing" {
            continue;
        }
        let height = LAYERS.iter().position(|layer| *layer == module);
        let height = height.unwrap_or_else(|| panic!("{module} has no place in LAYERS"));
        for (used, file) in imports(&path) {
            // A name from the crate's root would hide which module it is in.
            assert!(LAYERS[..=height].contains(&used.as_str()), "{file} uses crate::{used}");
            count += 1;
        }
    }
    assert!(count > 100, "only {count} imports were found");
}
