use std::cmp::Reverse;
use std::collections::HashMap;

use boundlib::arrow_schema::Field;
use boundlib::{Library, MemberKind};
use serde_json::{Value, json};

use super::open::LibraryArgs;
use super::{map, versions};
use crate::output::{self, count, counted, size, type_name};
use crate::{Error, Result};

/// Describe a library's space, or one member and its columns
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  boundlib info sales.blib\n  boundlib info sales.blib orders --json")]
pub(crate) struct Info {
    #[command(flatten)]
    library: LibraryArgs,
    /// The table or blob
    member: Option<String>,
    /// Draw the map of the blocks even if the output is not a terminal
    #[arg(long, conflicts_with_all = ["member", "json"])]
    map: bool,
    /// Report as JSON
    #[arg(long)]
    json: bool,
}

impl Info {
    pub(crate) fn run(self) -> Result {
        let library = self.library.read()?;
        match &self.member {
            Some(member) => self.describe_member(&library, member),
            None if self.json => output::json(&library.info()?),
            None => self.describe_space(&library),
        }
    }

    fn describe_space(&self, library: &Library) -> Result {
        let mut info = library.info()?;
        let (mut members, block_bytes) = (std::mem::take(&mut info.members), info.block_bytes as u64);
        let blocks = |number| format!("{} ({})", counted(number, "block"), size(number * block_bytes));
        let reader = info
            .oldest_reader
            .as_ref()
            .map(|hold| format!("at commit {}, holds {}", hold.commit, blocks(hold.blocks)));
        facts(&[
            ("library", self.library.path.display().to_string()),
            ("format version", info.format_version.to_string()),
            ("commit", count(info.commit)),
            ("members", count(members.len() as u64)),
            ("total", blocks(info.total_blocks)),
            ("used", format!("{}, {:.1}%", blocks(info.used_blocks), info.percent_used)),
            ("of that, for tags", blocks(info.tag_blocks)),
            ("waiting", blocks(info.waiting_blocks)),
            ("free", blocks(info.free_blocks)),
            ("highest used block", count(info.highest_used_block)),
            ("highest written block", count(info.highest_written_block)),
            ("oldest reader", reader.unwrap_or_else(|| "none holds any blocks".into())),
            ("writer", info.writer.as_ref().map_or_else(|| "none".into(), ToString::to_string)),
        ])?;

        if info.volumes.len() > 1 || info.volumes.iter().any(|volume| volume.max_bytes.is_some()) {
            output::line("")?;
            super::create::print_volumes(&info.volumes)?;
        }

        let map_width = output::terminal_width().or(self.map.then_some(80)).map(|width| width.clamp(20, 120));
        members.sort_by_key(|member| Reverse(member.blocks));
        let letters: HashMap<_, _> =
            members.iter().map(|member| member.name.as_str()).zip('A'..='Z').collect();
        let mut rows = vec![["member", "blocks", "size", "of used", "map"].map(String::from).into()];
        for member in &members {
            let letter = letters.get(member.name.as_str()).unwrap_or(&'+').to_string();
            rows.extend([member].into_iter().chain(&member.generations).map(|version| {
                let share = format!("{:.1}%", version.percent_of_used.unwrap_or(0.0));
                let size = size(version.blocks * block_bytes + version.pending_bytes);
                vec![version.name.clone(), count(version.blocks), size, share, letter.clone()]
            }));
        }
        if !members.is_empty() {
            output::line("")?;
            output::table(
                &rows,
                &[false, true, true, true, false][..if map_width.is_some() { 5 } else { 4 }],
            )?;
        }
        if !info.tags.is_empty() {
            output::line("")?;
            versions::print_tags(&info.tags)?;
        }
        let Some(width) = map_width else { return Ok(()) };
        let (lines, cell_blocks) = map::draw(&library.block_map()?, &letters, width);
        output::line("")?;
        lines.iter().try_for_each(output::line)?;
        output::line(format!("{} each   {}", size(cell_blocks * block_bytes), map::LEGEND))
    }

    fn describe_member(&self, library: &Library, name: &str) -> Result {
        let member = library.member_info(name)?;
        let schema = (member.kind == MemberKind::Table).then(|| library.table(name)?.schema()).transpose()?;
        let fields = schema.iter().flat_map(|schema| schema.fields());
        let mut report = serde_json::to_value(&member).map_err(Error::failed)?;
        if self.json {
            let describe = |field: &Field| {
                let metadata: std::collections::BTreeMap<_, _> = field.metadata().iter().collect();
                json!({"name": field.name(), "type": type_name(field.data_type()), "nullable": field.is_nullable(), "metadata": metadata})
            };
            report["fields"] = fields.map(|field| describe(field)).collect();
            return output::json(&report);
        }
        let entries = report.as_object().into_iter().flatten().filter_map(|(key, value)| match value {
            Value::String(text) => Some((key.as_str(), text.clone())),
            Value::Number(number) => match (key.strip_suffix("_bytes"), number.as_u64()?) {
                (Some("pending"), 0) => None,
                (Some(key), bytes) => Some((key, size(bytes))),
                (None, number) => Some((key.as_str(), count(number))),
            },
            _ => None,
        });
        let stamp = ["changed", "user", "job"].into_iter().zip(versions::cells(member.changed.as_ref()));
        facts(&entries.chain(stamp.filter(|(_, value)| !value.is_empty())).collect::<Vec<_>>())?;
        if !member.generations.is_empty() {
            output::line("")?;
            super::ls::print(member.generations.clone())?;
        }
        if schema.is_none() {
            return Ok(());
        }
        let has = |key: &&str| fields.clone().any(|field| field.metadata().contains_key(key));
        let keys: Vec<_> = ["length", "format", "label"].into_iter().filter(has).collect();
        let mut rows =
            vec![["column", "type", "form", "size"].iter().chain(&keys).map(|&key| key.to_owned()).collect()];
        rows.extend(fields.clone().enumerate().map(|(index, field)| {
            let stored =
                member.storage.get(index).map(|column| [column.form.to_string(), size(column.size_bytes)]);
            let metadata = keys.iter().map(|&key| field.metadata().get(key).cloned().unwrap_or_default());
            [field.name().clone(), type_name(field.data_type())]
                .into_iter()
                .chain(stored.unwrap_or_default())
                .chain(metadata)
                .collect()
        }));
        output::line("")?;
        output::table(&rows, &Vec::from_iter((0..4 + keys.len()).map(|column| column == 3)))
    }
}

fn facts(facts: &[(&str, String)]) -> Result {
    output::table(
        &facts.iter().map(|(name, value)| vec![name.to_string(), value.clone()]).collect::<Vec<_>>(),
        &[false; 2],
    )
}
