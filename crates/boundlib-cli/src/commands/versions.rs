//! The commands for tags and generations.

use boundlib::Stamp;

use super::open::LibraryArgs;
use crate::Result;
use crate::output::{self, size};

/// Name the library as it is now, drop a name, or list them
///
/// A tag takes no time or room to make, and then holds only the pages that change. Any command that reads takes
/// --at TAG.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  boundlib tag sales.blib 2026-11
  boundlib tag sales.blib                   each tag, and what it alone holds
  boundlib tag sales.blib 2026-11 --drop")]
pub(crate) struct Tag {
    #[command(flatten)]
    library: LibraryArgs,
    /// The tag
    name: Option<String>,
    /// Remove the tag, and free what it alone holds
    #[arg(long, requires = "name")]
    drop: bool,
    /// List as JSON
    #[arg(long, conflicts_with = "name")]
    json: bool,
}

impl Tag {
    pub(crate) fn run(self) -> Result {
        let Some(name) = &self.name else {
            let tags = self.library.read()?.info()?.tags;
            return if self.json { output::json(&tags) } else { print_tags(&tags) };
        };
        let library = self.library.write()?;
        if self.drop { library.drop_tag(name) } else { library.tag(name) }?;
        Ok(library.close()?)
    }
}

pub(super) fn print_tags(tags: &[boundlib::TagInfo]) -> Result {
    let mut rows = vec![["tag", "holds alone", "made", "user", "job"].map(String::from).into()];
    rows.extend(tags.iter().map(|tag| {
        [tag.name.clone(), tag.size_bytes.map(size).unwrap_or_default()]
            .into_iter()
            .chain(cells(Some(&tag.changed)))
            .collect()
    }));
    output::table(&rows, &[false, true, false, false, false])
}

/// When, in this host's time zone, then the user and the job.
pub(super) fn cells(stamp: Option<&Stamp>) -> [String; 3] {
    let Some(stamp) = stamp else { return Default::default() };
    let time = chrono::DateTime::<chrono::Local>::from(stamp.time()).format("%Y-%m-%d %H:%M:%S");
    [time.to_string(), stamp.user().to_owned(), stamp.job().to_owned()]
}

/// Make the library, or some members, what they were at a tag
///
/// It is one commit, and copies no data. Restoring the whole library removes the members that the tag lacks. What
/// is replaced is gone, unless another tag has it.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  boundlib restore sales.blib 2026-11\n  boundlib restore sales.blib 2026-11 orders"
)]
pub(crate) struct Restore {
    #[command(flatten)]
    library: LibraryArgs,
    /// The tag
    tag: String,
    /// Only these tables or blobs
    #[arg(value_name = "MEMBER")]
    members: Vec<String>,
}

impl Restore {
    pub(crate) fn run(self) -> Result {
        let (library, members) =
            (self.library.write()?, Vec::from_iter(self.members.iter().map(String::as_str)));
        library.restore(&self.tag, Some(&members[..]).filter(|members| !members.is_empty()))?;
        Ok(library.close()?)
    }
}

/// List the replaced versions that a member keeps, or say how many it is to keep
///
/// Any command that reads a member takes a generation's name, such as 'daily(-1)' for the newest.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  boundlib generations sales.blib daily --keep 3\n  boundlib generations sales.blib daily"
)]
pub(crate) struct Generations {
    #[command(flatten)]
    library: LibraryArgs,
    /// The table or blob
    member: String,
    /// Keep this many from now on, and drop any more
    #[arg(long, value_name = "N")]
    keep: Option<usize>,
    /// List as JSON
    #[arg(long, conflicts_with = "keep")]
    json: bool,
}

impl Generations {
    pub(crate) fn run(self) -> Result {
        let Some(keep) = self.keep else {
            let generations = self.library.read()?.generations(&self.member)?;
            return if self.json { output::json(&generations) } else { super::ls::print(generations) };
        };
        let library = self.library.write()?;
        library.keep_generations(&self.member, keep)?;
        Ok(library.close()?)
    }
}

/// Discard a member's current version, and put its newest generation in its place
#[derive(clap::Args)]
#[command(after_help = "Example:\n  boundlib roll-back sales.blib daily")]
pub(crate) struct RollBack {
    #[command(flatten)]
    library: LibraryArgs,
    /// The table or blob
    member: String,
}

impl RollBack {
    pub(crate) fn run(self) -> Result {
        let library = self.library.write()?;
        library.roll_back(&self.member)?;
        Ok(library.close()?)
    }
}
