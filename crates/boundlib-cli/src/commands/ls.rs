use boundlib::{MemberInfo, MemberKind};

use super::open::LibraryArgs;
use crate::Result;
use crate::output::{self, count, size};

/// List a library's members
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  boundlib ls sales.blib\n  boundlib ls sales.blib --json | jq -r '.[].name'"
)]
pub(crate) struct Ls {
    #[command(flatten)]
    library: LibraryArgs,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Ls {
    pub(crate) fn run(self) -> Result {
        let members = self.library.read()?.members()?;
        if self.json { output::json(&members) } else { print(members) }
    }
}

pub(super) fn print(members: Vec<MemberInfo>) -> Result {
    let header = ["name", "kind", "rows", "columns", "size", "changed", "user", "job", "label"];
    let rows: Vec<_> =
        std::iter::once(header.map(String::from).into()).chain(members.into_iter().map(row)).collect();
    output::table(&rows, &header.map(|column| ["rows", "columns", "size"].contains(&column)))
}

fn row(member: MemberInfo) -> Vec<String> {
    let kind = if member.kind == MemberKind::Blob { "blob" } else { "table" };
    let [rows, columns] = [member.rows, member.columns.map(|columns| columns as u64)]
        .map(|number| number.map(count).unwrap_or_default());
    let [time, user, job] = super::versions::cells(member.changed.as_ref());
    vec![
        member.name,
        kind.into(),
        rows,
        columns,
        size(member.size_bytes),
        time,
        user,
        job,
        member.label.unwrap_or_default(),
    ]
}
