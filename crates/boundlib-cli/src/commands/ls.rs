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
        if self.json {
            return output::json(&members);
        }
        let header = ["name", "kind", "rows", "columns", "size", "label"].map(String::from).into();
        let rows: Vec<_> = std::iter::once(header).chain(members.into_iter().map(row)).collect();
        output::table(&rows, &[false, false, true, true, true, false])
    }
}

fn row(member: MemberInfo) -> Vec<String> {
    let kind = if member.kind == MemberKind::Blob { "blob" } else { "table" };
    let [rows, columns] = [member.rows, member.columns.map(|columns| columns as u64)]
        .map(|number| number.map(count).unwrap_or_default());
    vec![member.name, kind.into(), rows, columns, size(member.size_bytes), member.label.unwrap_or_default()]
}
