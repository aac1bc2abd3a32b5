//! What a library should hold, and the checks that it does.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use boundlib::arrow_array::cast::AsArray;
use boundlib::arrow_array::types::{Int32Type, Int64Type};
use boundlib::arrow_array::{
    ArrayRef, BinaryArray, DictionaryArray, Int64Array, RecordBatch, RecordBatchIterator, RecordBatchReader,
    StringArray,
};
use boundlib::arrow_schema::DataType;
use boundlib::{IfMissing, Library, MemberKind, Result, Snapshot};

/// A table's rows are given by their ids, from which the other values follow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Table(Vec<i64>),
    Blob(Arc<[u8]>),
}

pub type Model = BTreeMap<String, Content>;

/// Tables with this prefix have a dictionary column too.
pub const TAGGED: &str = "tagged";
/// Tables with this prefix have text that makes their rows worth packing, and their codebooks grow.
pub const NOTED: &str = "noted";

/// Tables with this prefix have only their ids, so that they can be long enough to have bounds.
pub const LONG: &str = "long";

/// Stands for the id of a row whose values disagree.
const GARBLED: i64 = i64::MIN;

/// Incompressible bytes, which differ from seed to seed.
pub fn noise(seed: u64, length: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut bytes = vec![0; 1 << 20];
        fastrand::Rng::with_seed(0).fill(&mut bytes);
        bytes
    });
    &NOISE[seed as usize % (NOISE.len() - length)..][..length]
}

fn payload(id: i64) -> &'static [u8] {
    noise(id as u64, 40 + (id as usize).wrapping_mul(7919) % 400)
}

fn tag(id: i64) -> &'static str {
    ["red", "green", "blue", "black", "white"][(id as usize / 16) % 5]
}

fn note(id: i64) -> String {
    format!("{:>200}", id / 8)
}

pub fn batch(name: &str, ids: &[i64]) -> RecordBatch {
    let mut columns: Vec<(&str, ArrayRef)> = vec![("id", Arc::new(Int64Array::from(ids.to_vec())))];
    if !name.starts_with(LONG) {
        columns.push(("payload", Arc::new(BinaryArray::from_iter_values(ids.iter().map(|&id| payload(id))))));
    }
    if name.starts_with(TAGGED) {
        let tags: DictionaryArray<Int32Type> = ids.iter().map(|&id| tag(id)).collect();
        columns.push(("tag", Arc::new(tags)));
    }
    if name.starts_with(NOTED) {
        columns.push(("note", Arc::new(StringArray::from_iter_values(ids.iter().map(|&id| note(id))))));
    }
    RecordBatch::try_from_iter(columns).unwrap()
}

pub fn stream(batch: RecordBatch) -> impl RecordBatchReader {
    let schema = batch.schema();
    RecordBatchIterator::new([Ok(batch)], schema)
}

pub fn ids_of(batch: &RecordBatch) -> Vec<i64> {
    let mut ids = batch["id"].as_primitive::<Int64Type>().values().to_vec();
    let payloads =
        batch.column_by_name("payload").map(|column| arrow_cast::cast(column, &DataType::Binary).unwrap());
    let payloads = payloads.as_ref().map(|column| column.as_binary::<i32>());
    let tags = batch.column_by_name("tag").map(|column| column.as_dictionary::<Int32Type>());
    let notes = batch.column_by_name("note").map(|column| column.as_string::<i32>());
    for (row, id) in ids.iter_mut().enumerate() {
        if payloads.is_some_and(|payloads| payloads.value(row) != payload(*id))
            || notes.is_some_and(|notes| notes.value(row) != note(*id))
            || tags.is_some_and(|tags| {
                tags.values().as_string::<i32>().value(tags.key(row).unwrap()) != tag(*id)
            })
        {
            *id = GARBLED;
        }
    }
    ids
}

pub fn content(snapshot: &Snapshot, name: &str) -> Result<Content> {
    if snapshot.kind(name)? == Some(MemberKind::Blob) {
        let mut bytes = Vec::new();
        std::io::Read::read_to_end(&mut snapshot.open_blob(name)?, &mut bytes)
            .map_err(|error| error.downcast::<boundlib::Error>().unwrap())?;
        return Ok(Content::Blob(bytes.into()));
    }
    let table = snapshot.table(name)?;
    let (mut scan, mut ids) = (table.scan(None, ..)?, Vec::new());
    while let Some(batch) = scan.next_batch()? {
        ids.extend(ids_of(&batch));
    }
    let some = Vec::from_iter(ids.iter().copied().step_by(if name.starts_with(LONG) { 97 } else { 1 }));
    if table.key_columns(None).is_ok() {
        let keys: ArrayRef = Arc::new(Int64Array::from(some.clone()));
        let found = table.get_many(None, &[keys], Some(&["id"]), IfMissing::Ignore)?;
        if found.iter().flat_map(ids_of).ne(some) {
            ids.push(GARBLED);
        }
    }
    // The highest id is the latest to have been set, which stale bounds would leave out.
    if let Some(&newest) = ids.iter().max().filter(|_| name.starts_with(LONG))
        && table.matching(&format!("id >= {newest}").parse()?)?.count()? != 1
    {
        ids.push(GARBLED);
    }
    Ok(Content::Table(ids))
}

pub fn contents(snapshot: &Snapshot) -> Result<Model> {
    snapshot.names()?.into_iter().map(|name| content(snapshot, &name).map(|found| (name, found))).collect()
}

/// Which of `allowed` the library holds.
pub fn identify(library: &Library, allowed: &[&Model]) -> Result<usize, String> {
    let found =
        library.snapshot().and_then(|snapshot| contents(&snapshot)).map_err(|error| error.to_string())?;
    allowed.iter().position(|model| **model == found).ok_or_else(|| {
        let allowed: Vec<_> = allowed.iter().map(|model| outline(model)).collect();
        format!("it holds {}, which is none of {allowed:?}", outline(&found))
    })
}

fn outline(model: &Model) -> String {
    let members = model.iter().map(|(name, content)| match content {
        Content::Table(ids) => {
            format!("{name}: {} rows, sum {}", ids.len(), ids.iter().fold(0, |a: i64, b| a.wrapping_add(*b)))
        }
        Content::Blob(bytes) => format!("{name}: {} bytes", bytes.len()),
    });
    format!("({})", members.collect::<Vec<_>>().join("; "))
}

/// Every block must have exactly one owner.
pub fn audit(library: &Library, size_blocks: u64) -> Result<(), String> {
    let spans = library.block_map().map_err(|error| error.to_string())?;
    let end = spans.iter().try_fold(0, |end, span| (span.start == end).then_some(end + span.blocks));
    match end == Some(size_blocks) {
        true => Ok(()),
        false => Err(format!("the spans don't tile {size_blocks} blocks: {spans:?}")),
    }
}
