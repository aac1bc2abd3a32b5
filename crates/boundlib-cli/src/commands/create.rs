use std::path::PathBuf;

use boundlib::{Library, Mode, VolumeInfo, VolumeOptions};

use super::open::{LibraryArgs, size};
use crate::{Result, output};

/// The files of a new library.
#[derive(clap::Args)]
pub(super) struct VolumeFlags {
    /// Stripe the new library over this file too, or over a new one in this directory; may be repeated
    #[arg(long = "volume", value_name = "PATH")]
    volumes: Vec<PathBuf>,
    /// A size that no volume may pass; once for all, or once for each, the library's own file first
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_size: Vec<u64>,
    /// Space to allocate now and never give back, over all volumes
    #[arg(long, value_name = "SIZE", value_parser = size)]
    allocate: Option<u64>,
}

impl VolumeFlags {
    pub(super) fn options(&self) -> VolumeOptions {
        let mut options = VolumeOptions::default();
        (options.paths, options.max_bytes) = (self.volumes.clone(), self.max_size.clone());
        options.allocate_bytes = self.allocate.unwrap_or(0);
        options
    }
}

/// Make an empty library, in one file or striped over several
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boundlib create sales.blib --allocate 10GiB
  boundlib create /mnt/a/sales.blib --volume /mnt/b --volume /mnt/c --max-size 1TiB")]
pub(crate) struct Create {
    #[command(flatten)]
    library: LibraryArgs,
    #[command(flatten)]
    volumes: VolumeFlags,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Create {
    pub(crate) fn run(self) -> Result {
        let mut options = self.library.options();
        options.volumes = self.volumes.options();
        report(&Library::open_with(&self.library.path, Mode::Create, &options)?, self.json)
    }
}

/// Give a library another file, to which it extends when the others are full
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boundlib add-volume sales.blib /mnt/d
  boundlib add-volume sales.blib /mnt/d/sales-more --max-size 500GiB

To stripe a library over more volumes, copy it with `boundlib copy --volume`.")]
pub(crate) struct AddVolume {
    #[command(flatten)]
    library: LibraryArgs,
    /// A new file, or a directory to hold it
    #[arg(value_name = "PATH")]
    volume: PathBuf,
    /// A size that the volume may not pass
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_size: Option<u64>,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl AddVolume {
    pub(crate) fn run(self) -> Result {
        let library = self.library.write()?;
        library.add_volume(&self.volume, self.max_size)?;
        report(&library, self.json)
    }
}

fn report(library: &Library, json: bool) -> Result {
    let volumes = library.volumes()?;
    library.close()?;
    if json { output::json(&serde_json::json!({ "volumes": volumes })) } else { print_volumes(&volumes) }
}

pub(super) fn print_volumes(volumes: &[VolumeInfo]) -> Result {
    let mut rows = vec![["volume", "size", "cap", "growing", "path"].map(String::from).to_vec()];
    rows.extend(volumes.iter().map(|volume| {
        vec![
            volume.index.to_string(),
            output::size(volume.size_bytes),
            volume.max_bytes.map_or("-".into(), output::size),
            if volume.growing { "yes" } else { "no" }.into(),
            volume.path.clone(),
        ]
    }));
    output::table(&rows, &[true, true, true, false, false])
}
