use std::path::{Path, PathBuf};

use boundlib::{Library, Mode, OpenOptions, VolumeInfo};
use boundlib_io::doctor::{Diagnosis, diagnose};

use crate::{Error, Result, output};

/// Say which fast paths work here, and how to turn on those that don't
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boundlib doctor
  boundlib doctor /mnt/data
  boundlib doctor sales.blib

The exit status is 1 only if a library could not be used safely: no locks, or it fails to open.")]
pub(crate) struct Doctor {
    /// A directory, or a library, of which every volume is examined
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub(crate) fn run(self) -> Result {
        let io = OpenOptions::default().io_options()?;
        let mut places = vec![diagnose(&self.path, &io).map_err(Error::at(&self.path))?];
        let (volumes, refusal) = match self.volumes() {
            Ok(volumes) => (volumes, None),
            Err(error) => (Vec::new(), Some(error.to_string())),
        };
        for path in volumes.iter().skip(1).map(|volume| Path::new(&volume.path)) {
            if !places.iter().any(|place| Path::new(&place.path).parent() == path.parent()) {
                places.push(diagnose(path, &io).map_err(Error::at(path))?);
            }
        }

        if self.json {
            output::json(&serde_json::json!({"places": places, "volumes": volumes, "refusal": refusal}))?;
        } else {
            places.iter().try_for_each(print)?;
            if volumes.len() > 1 {
                output::line(format!("All {} volumes are present and belong together.", volumes.len()))?;
            }
        }
        let lacks_locks = |place: &&Diagnosis| {
            place.checks.iter().any(|check| check.name == "locks" && check.works == Some(false))
        };
        let unlocked =
            places.iter().find(lacks_locks).map(|place| format!("{}: locks don't work", place.path));
        refusal.or(unlocked).map_or(Ok(()), |problem| Err(Error::Failed(problem)))
    }

    fn volumes(&self) -> boundlib::Result<Vec<VolumeInfo>> {
        match self.path.is_file().then(|| Library::open(&self.path, Mode::Read)) {
            None | Some(Err(boundlib::Error::Format(_))) => Ok(Vec::new()),
            Some(library) => library?.volumes(),
        }
    }
}

fn print(place: &Diagnosis) -> Result {
    let file_system = place.file_system.as_deref().unwrap_or("unknown file system");
    output::line(format!("{}: {file_system}, Linux {}", place.path, place.kernel))?;
    let mut rows = Vec::new();
    for check in &place.checks {
        let verdict = check.works.map_or("not tried", |works| if works { "yes" } else { "NO" });
        rows.push(vec![format!("  {}", check.name), verdict.into(), check.detail.clone()]);
        rows.extend(
            check
                .remedy
                .iter()
                .map(|remedy| vec![String::new(), String::new(), format!("to turn it on: {remedy}")]),
        );
    }
    output::table(&rows, &[false; 3])
}
