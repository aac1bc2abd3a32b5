//! Every member of a library, as it was at one commit.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use boundlib::{Library, MemberKind, Snapshot};
use boundlib_formats::{ExportOptions, Format};
use serde::Serialize;

use crate::Result;
use crate::error::at;
use crate::own_files::refuse_own_file;

/// What an export of a whole library wrote.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Exported {
    /// One entry for each member.
    pub members: Vec<ExportedMember>,
    /// What was changed or left out, each after its member's name.
    pub notes: Vec<String>,
}

/// One member of an exported library.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ExportedMember {
    /// Its name in the library.
    pub name: String,
    /// The file that holds it.
    pub file: PathBuf,
    /// Its rows, unless it is a blob.
    pub rows: Option<u64>,
}

/// Writes each member to a file of its name in the directory `path`, which is made if need be. Tables become
/// Parquet unless `options` say otherwise. No file appears before all are written.
///
/// A `path` that ends in `.xlsx` is one workbook instead, with a sheet for each table.
pub fn export_all(library: &Library, path: &Path, options: &ExportOptions) -> Result<Exported> {
    let snapshot = library.snapshot()?;
    if Format::from_path(path) == Some(Format::Excel) && !path.is_dir() {
        refuse_own_file(library, path)?;
        return export_sheets(&snapshot, path, options);
    }
    let format = options.stated_format().unwrap_or(Format::Parquet);
    let mut exported = Exported::default();
    for name in snapshot.names()? {
        let is_table = snapshot.kind(&name)? == Some(MemberKind::Table);
        let rows = is_table.then(|| snapshot.table(&name).map(|table| table.len())).transpose()?;
        let file = path.join(file_name(&name, is_table.then_some(format)));
        refuse_own_file(library, &file)?;
        if file.is_dir() || (file.exists() && !options.replace) {
            let cause = format!("{}: the file exists. Give --replace to overwrite it.", file.display());
            return Err(boundlib_formats::Error::Exists(cause).into());
        }
        exported.members.push(ExportedMember { name, file, rows });
    }
    let is_new = !path.exists();
    fs::create_dir_all(path).map_err(at(path))?;
    let written = write_members(&snapshot, path, format, options, &mut exported);
    if written.is_err() && is_new {
        // Another process may have put something there meanwhile, and then the directory stays.
        let _ = fs::remove_dir(path);
    }
    written.map(|()| exported)
}

fn export_sheets(snapshot: &Snapshot, path: &Path, options: &ExportOptions) -> Result<Exported> {
    let (mut exported, mut tables) = (Exported::default(), Vec::new());
    for name in snapshot.names()? {
        if snapshot.kind(&name)? != Some(MemberKind::Table) {
            exported.notes.push(format!("{name}: a workbook holds no blobs, so this was left out"));
            continue;
        }
        let table = snapshot.table(&name)?;
        tables.push((name.clone(), table.scan(None, ..)?));
        exported.members.push(ExportedMember { name, file: path.to_owned(), rows: Some(table.len()) });
    }
    let mut options = options.clone();
    options.rows = exported.members.iter().filter_map(|member| member.rows).max();
    exported.notes.extend(boundlib_formats::export_workbook(tables, path, &options)?.notes());
    Ok(exported)
}

fn write_members(
    snapshot: &Snapshot,
    directory: &Path,
    format: Format,
    options: &ExportOptions,
    exported: &mut Exported,
) -> Result<()> {
    let aside =
        tempfile::Builder::new().prefix(".boundlib-export-").tempdir_in(directory).map_err(at(directory))?;
    let draft = |member: &ExportedMember| aside.path().join(member.file.file_name().unwrap_or_default());
    for member in &exported.members {
        let mut options = options.clone();
        (options.format, options.name, options.replace) = (Some(format), Some(member.name.clone()), false);
        options.rows = member.rows;
        options.shown_as = Some(member.file.clone());
        if member.rows.is_none() {
            boundlib_formats::export_bytes(snapshot.open_blob(&member.name)?, draft(member), &options)?;
            continue;
        }
        let report =
            boundlib_formats::export(snapshot.table(&member.name)?.scan(None, ..)?, draft(member), &options)?;
        exported.notes.extend(report.notes().iter().map(|note| format!("{}: {note}", member.name)));
    }
    for member in &exported.members {
        // A file that is replaced stays as private as it was.
        if let Ok(old) = member.file.metadata() {
            fs::set_permissions(draft(member), old.permissions()).map_err(at(&member.file))?;
        }
        fs::rename(draft(member), &member.file).map_err(at(&member.file))?;
    }
    File::open(directory).and_then(|directory| directory.sync_all()).map_err(at(directory))
}

/// A member's name may hold anything, so what would hide the file or leave the directory is spelled as in a URL.
fn file_name(member: &str, format: Option<Format>) -> String {
    let spell = |(at, c): (usize, char)| match c {
        _ if matches!(c, '/' | '%') || c.is_ascii_control() || (at, c) == (0, '.') => {
            format!("%{:02X}", u32::from(c))
        }
        _ => c.to_string(),
    };
    let extension = format.map(|format| format!(".{}", format.extension()));
    member.char_indices().map(spell).chain(extension).collect()
}
