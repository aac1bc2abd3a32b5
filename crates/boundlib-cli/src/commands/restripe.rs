//! `copy` with `--volume`, `--max-size` or `--allocate`: a local library to a new set of volumes.

use std::time::Instant;

use boundlib::{Library, Mode, OpenOptions};
use boundlib_mover::Location;

use crate::output::{self, Reporting};
use crate::{Error, Result, progress};

pub(super) fn run(
    sources: &[Location],
    destination: &Location,
    options: &OpenOptions,
    reporting: &Reporting,
) -> Result {
    let ([Location::Local(source)], Location::Local(destination)) = (sources, destination) else {
        let message = "--volume, --max-size and --allocate copy one library on this machine to a new one; copy it here first";
        return Err(Error::usage(message.into()));
    };
    let destination = match source.file_name() {
        Some(name) if destination.is_dir() => destination.join(name),
        _ => destination.clone(),
    };
    let mut reading = OpenOptions::default();
    reading.access = options.access;
    let (began, whole) = (Instant::now(), Library::open_with(source, Mode::Read, &reading)?);
    let library = options.at.as_ref().map_or_else(|| Ok(whole.clone()), |tag| whole.at(tag))?;
    let spinner = progress::spinner("copying");
    library.copy_to(&destination, options)?;
    drop(spinner);

    let seconds = began.elapsed().as_secs_f64();
    let size_bytes: u64 = library.members()?.iter().map(|member| member.size_bytes).sum();
    let volumes = Library::open_with(&destination, Mode::Read, &reading)?.volumes()?;
    let count = output::counted(volumes.len() as u64, "volume");
    let summary = format!("copied {} to {count} in {seconds:.2} s", output::size(size_bytes));
    let result =
        serde_json::json!({"copied": 1, "size_bytes": size_bytes, "seconds": seconds, "volumes": volumes});
    reporting.print(&result, &[summary], &library.stats())
}
