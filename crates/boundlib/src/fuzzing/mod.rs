//! What the targets in fuzz/ call. Each plants its input in a sound library, under valid checksums, and then
//! uses the library as a caller would. Errors are fine; panics, hangs and huge allocations are findings.

mod filter;
mod hidden;

use std::sync::{Arc, LazyLock};

use arrow_array::builder::{Int32Builder, MapBuilder, StringBuilder, UnionBuilder};
use arrow_array::types::{Float64Type, Int32Type};
use arrow_array::{
    ArrayRef, DictionaryArray, FixedSizeListArray, Int32Array, ListArray, NullArray, RecordBatch, RunArray,
    StructArray,
};
use arrow_schema::DataType;
use boundlib_io::sim::SimDisk;
use boundlib_io::{BLOCK_BYTES, Purpose};

use crate::catalog::Catalog;
use crate::member::{Body, HiddenKind, Member};
use crate::store::root::{FORMAT_VERSION, MAGIC, ROOT_A, ROOT_B, Root};
use crate::store::{Mirrored, Pager, Pointer, blocks_for, checksum, log};
use crate::table::reader_of;
use crate::tree::{Child, Tree};
use crate::wire::Put;
use crate::{Compression, Error, Layout, Library, Mode, OpenOptions, Result, WriteOptions};

const ROWS: i32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Root,
    Log,
    Catalog,
    Node,
    Page,
    Codebook,
    FreeList,
    Hidden,
    Filter,
}

pub const TARGETS: [(&str, Target); 9] = [
    ("root", Target::Root),
    ("log", Target::Log),
    ("catalog", Target::Catalog),
    ("node", Target::Node),
    ("page", Target::Page),
    ("codebook", Target::Codebook),
    ("free_list", Target::FreeList),
    ("hidden", Target::Hidden),
    ("filter", Target::Filter),
];

struct Sample {
    disk: SimDisk,
    root: Root,
    /// Tables of one page.
    tables: Vec<Arc<Member>>,
    /// A table with a node.
    tall: Arc<Member>,
    records: Vec<Vec<u8>>,
    /// Tables with indexes or bounds.
    keyed: Vec<Arc<Member>>,
}

static SAMPLE: LazyLock<Sample> = LazyLock::new(|| Sample::new().expect("the sample library"));

/// One for each kind of encoding.
fn columns() -> Result<Vec<ArrayRef>> {
    let numbers: Vec<_> = (0..ROWS).map(|n| (n % 5 > 0).then_some(n / 2)).collect();
    let integers: ArrayRef = Arc::new(Int32Array::from(numbers.clone()));
    let lists = || numbers.iter().map(|n| n.map(|n| vec![Some(n), None]));
    let words = || numbers.iter().map(|n| n.map(|n| ["a", "é", "long enough to differ"][n as usize % 3]));
    let text: ArrayRef = Arc::new(words().collect::<arrow_array::StringArray>());
    let mut map = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    let mut unions = [UnionBuilder::new_dense(), UnionBuilder::new_sparse()];
    for n in 0..ROWS {
        map.keys().append_value("key");
        map.values().append_value(n);
        map.append(true)?;
        for union in &mut unions {
            if n % 2 == 0 {
                union.append::<Int32Type>("i", n)
            } else {
                union.append::<Float64Type>("f", 0.5)
            }?;
        }
    }
    let mut columns: Vec<ArrayRef> = vec![
        arrow_cast::cast(&integers, &DataType::Boolean)?,
        arrow_cast::cast(&integers, &DataType::Decimal128(20, 2))?,
        arrow_cast::cast(&text, &DataType::LargeBinary)?,
        Arc::new(NullArray::new(ROWS as usize)),
        Arc::new(words().collect::<DictionaryArray<Int32Type>>()),
        Arc::new(words().collect::<RunArray<Int32Type>>()),
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists())),
        Arc::new(FixedSizeListArray::from_iter_primitive::<Int32Type, _, _>(lists(), 2)),
        Arc::new(StructArray::try_from(vec![("n", integers.clone()), ("text", text.clone())])?),
        Arc::new(map.finish()),
    ];
    for union in unions {
        columns.push(Arc::new(union.build()?));
    }
    Ok([integers, text].into_iter().chain(columns).collect())
}

/// Tables of one packed page, which between them have every form. The last has both kinds of book for text.
fn packed_tables() -> Result<Vec<RecordBatch>> {
    const PACKED_ROWS: i64 = 250;
    let rows = || (0..PACKED_ROWS).map(|n| (n, n * 7919 % 257));
    let integers = |value: fn((i64, i64)) -> Option<i64>| {
        Arc::new(rows().map(value).collect::<arrow_array::Int64Array>()) as ArrayRef
    };
    let floats = |value: fn((i64, i64)) -> f64| {
        Arc::new(rows().map(value).collect::<arrow_array::Float64Array>()) as ArrayRef
    };
    let texts = |value: fn((i64, i64)) -> String| {
        Arc::new(rows().map(value).map(Some).collect::<arrow_array::StringArray>()) as ArrayRef
    };
    let (counter, steps) =
        (integers(|(n, _)| Some(n)), integers(|(n, mixed)| (n % 9 > 0).then_some(100 * mixed)));
    let prices = floats(|(n, mixed)| if n % 70 == 1 { f64::NAN } else { mixed as f64 / 100.0 });
    let lists = rows().map(|(n, mixed)| Some(vec![Some(mixed as i32); n as usize % 9]));
    let lists: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists));
    let modes = texts(|(_, mixed)| ["RAIL", "AIR", "a longer way to go"][mixed as usize % 3].into());
    let tables = [
        vec![counter, arrow_cast::cast(&steps, &DataType::Decimal128(30, 2))?, steps, integers(|_| None)],
        vec![
            arrow_cast::cast(&prices, &DataType::Float32)?,
            prices,
            floats(|(_, mixed)| (mixed as f64 % 3.0 + 2.0).sqrt()),
        ],
        vec![Arc::new(StructArray::try_from(vec![("items", lists), ("mode", modes.clone())])?)],
        vec![modes, texts(|(n, mixed)| format!("the {n}th of é {mixed} deposits"))],
    ];
    tables.iter().map(|columns| batch_of(columns)).collect()
}

fn open(disk: &SimDisk, mode: Mode) -> Result<Library> {
    let options = OpenOptions { cache_bytes: Some(1 << 18), ..OpenOptions::default() };
    Library::on_device(disk.handle(), "fuzz", mode, &options)
}

fn batch_of(columns: &[ArrayRef]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter((0..).map(|n: u8| n.to_string()).zip(columns.iter().cloned()))?)
}

impl Sample {
    fn new() -> Result<Sample> {
        let (disk, columns) = (SimDisk::new(), columns()?);
        let library = open(&disk, Mode::Create)?;
        let write = |name: &str, rows: &RecordBatch, layout, compression| {
            let options =
                WriteOptions { layout, compression, page_bytes: Some(4096), ..WriteOptions::default() };
            library.write(name, reader_of(rows), &options).and_then(|_| library.snapshot()?.member(name))
        };
        let (all, pair) = (batch_of(&columns)?, batch_of(&columns[..2])?);
        let mut tables = Vec::new();
        for rows in columns.chunks(1).chain([&columns[..]]) {
            tables.push(write(
                &format!("kept {}", tables.len()),
                &batch_of(rows)?,
                Layout::Rows,
                Compression::None,
            )?);
        }
        let repeated = arrow_select::concat::concat_batches(pair.schema_ref(), vec![&pair; 60])?;
        for compression in [Compression::Lz4, Compression::Zstd] {
            let compressed = batch_of(&repeated.slice(0, 100).columns()[..2])?;
            tables.push(write(&format!("kept {compression}"), &compressed, Layout::Rows, compression)?);
        }
        // Neighbouring words are copied together, and a page's order follows from its rows.
        let words = arrow_cast::cast(&columns[0], &DataType::Int64)?;
        let wide = batch_of(&[&vec![words; 5][..], &columns[..4]].concat())?;
        for copies in [1, 2] {
            let rows = arrow_select::concat::concat_batches(wide.schema_ref(), vec![&wide; copies])?;
            tables.push(write(&format!("kept wide {copies}"), &rows, Layout::Rows, Compression::None)?);
        }
        for rows in packed_tables()? {
            tables.push(write(
                &format!("kept packed {}", tables.len()),
                &rows,
                Layout::Rows,
                Compression::Packed,
            )?);
        }
        let keyed = hidden::write_tables(&library)?;
        write("tall", &repeated, Layout::Rows, Compression::None)?;
        write("all", &all, Layout::Columns, Compression::None)?;
        library.write_blob("blob", &b"bytes"[..])?;

        // Only three members stay in the catalog, so that it is small. The others' pages are held.
        let _held = library.snapshot()?;
        let is_kept = |name: &String| name.starts_with("kept");
        library.transaction(|| {
            library.names()?.into_iter().filter(is_kept).try_for_each(|name| library.remove(&name))
        })?;
        let (table, other) = (library.table("all")?, library.table("tall")?);
        other.delete(&[0])?;
        let (before_log, snapshot) = (disk.crash_losing_all(), library.snapshot()?);
        let tall = snapshot.member("tall")?;
        table.append_batch(&all.slice(0, 3))?;
        table.update(&[1, 4], &all.slice(2, 2))?;
        other.update(&[7, 400], &pair.slice(1, 1).project(&[1])?)?;
        library.transaction(|| table.delete(&[2, 3, 9]).and(other.delete_range(100..500)))?;
        let root = Root::clone(&snapshot.state().root);
        let (extent, salt) = (root.log.unwrap_or_default(), root.log_salt);
        let reader = log::LogReader {
            pager: snapshot.pager(),
            extent,
            salt,
            position: 0,
            next_commit: root.commit + 1,
        };
        let records = reader.frames(u64::MAX)?.into_iter().flat_map(|frame| frame.records).collect();
        Ok(Sample { disk: before_log, root, tables, tall, records, keyed })
    }

    /// The packed table that has a dictionary and a symbol table.
    fn with_books(&self) -> &Member {
        &self.tables[self.tables.len() - 1]
    }

    fn stored(&self, pointer: &Pointer) -> Result<Vec<u8>> {
        let mut bytes = vec![0; pointer.extent().size_bytes()];
        Pager::new(self.disk.handle(), "fuzz", 0).read(pointer.block, &mut bytes, Purpose::Random)?;
        bytes.truncate(pointer.stored_bytes as usize);
        Ok(bytes)
    }
}

/// The rows and the root of a member's first tree.
fn top(member: &Member) -> (u64, Pointer) {
    let tree = member.trees()[0].0;
    (tree.rows, tree.root.as_ref().and_then(Child::pointer).copied().unwrap_or_default())
}

/// A copy of the sample, being changed behind the library's back.
struct Forgery {
    disk: SimDisk,
    pager: Arc<Pager>,
    root: Root,
}

impl Forgery {
    fn write(&self, block: u64, bytes: &[u8]) -> Result<()> {
        let mut padded = bytes.to_vec();
        padded.resize(bytes.len().next_multiple_of(BLOCK_BYTES), 0);
        self.pager.write(&[(block, &padded)])
    }

    fn plant(&mut self, bytes: &[u8]) -> Result<Pointer> {
        let (block, length) = (self.root.end, bytes.len() as u32);
        self.root.end += blocks_for(bytes.len());
        self.pager.resize(self.root.end.max(self.disk.size_blocks()))?;
        self.write(block, bytes)?;
        Ok(Pointer { block, checksum: checksum(bytes), born: 1, stored_bytes: length, plain_bytes: length })
    }

    fn plant_catalog(&mut self, node: &[u8]) -> Result<()> {
        self.root.catalog =
            Some(Mirrored { first: self.plant(node)?, second_block: self.plant(node)?.block });
        Ok(())
    }

    /// Makes `member` the only one, with this root for its first tree.
    fn plant_table(&mut self, member: &Member, rows: u64, height: u8, top: Pointer) -> Result<()> {
        let mut member = member.clone();
        if let Body::Table(table) = &mut member.body {
            let table = Arc::make_mut(table);
            (table.rows, table.trees[0]) =
                (rows, Tree { rows, height, root: Some(Child::Stored(top)), blocks: 1 });
        }
        self.plant_member(&member)
    }

    fn plant_member(&mut self, member: &Member) -> Result<()> {
        let mut leaf = vec![b'C', 0, 1];
        leaf.put_bytes(b"t");
        leaf.put_bytes(&member.encode());
        self.plant_catalog(&leaf)
    }

    /// Returns the bytes of the roots.
    fn forge(&mut self, target: Target, input: &[u8]) -> Result<Vec<u8>> {
        match (target, input) {
            (Target::Root, body) => {
                let sealed =
                    [&FORMAT_VERSION.to_le_bytes(), &(body.len() as u32).to_le_bytes(), body].concat();
                return Ok([MAGIC, &checksum(&sealed).to_le_bytes(), &sealed[..]].concat());
            }
            (Target::Log, records) => {
                let frame = log::encode_frame(self.root.log_salt, 0, self.root.commit + 1, records);
                self.write(self.root.log.unwrap_or_default().start, &frame)?;
            }
            (Target::Catalog, node @ [_, ..]) => self.plant_catalog(node)?,
            (Target::Node, [low, high, node @ ..]) if !node.is_empty() => {
                let top = self.plant(node)?;
                self.plant_table(
                    &SAMPLE.tall,
                    u16::from_le_bytes([*low, *high]).into(),
                    node[1 % node.len()],
                    top,
                )?;
            }
            (Target::Page, [table, rows, low, high, page @ ..]) if !page.is_empty() => {
                let mut top = self.plant(page)?;
                top.plain_bytes += u32::from(u16::from_le_bytes([*low, *high]));
                self.plant_table(
                    &SAMPLE.tables[usize::from(*table) % SAMPLE.tables.len()],
                    (*rows).into(),
                    0,
                    top,
                )?;
            }
            (Target::Codebook, pieces_page @ [_, ..]) => {
                let mut member = Member::clone(SAMPLE.with_books());
                let (rows, page) = top(&member);
                let page = self.plant(&SAMPLE.stored(&page)?)?;
                if let Body::Table(table) = &mut member.body {
                    let pieces = Arc::make_mut(table)
                        .hidden
                        .iter_mut()
                        .filter(|hidden| hidden.kind == HiddenKind::Codebook);
                    for pieces in pieces.map(|hidden| Arc::make_mut(&mut hidden.table)) {
                        let tree = Tree {
                            rows: pieces.rows,
                            height: 0,
                            root: Some(Child::Stored(self.plant(pieces_page)?)),
                            blocks: 1,
                        };
                        pieces.trees.fill(tree);
                    }
                }
                self.plant_table(&member, rows, 0, page)?;
            }
            (Target::Hidden, [which, part, bytes @ ..]) => hidden::plant(self, (*which, *part), bytes)?,
            (Target::FreeList, segment @ [_, ..]) => {
                let mut directory = vec![1, 0];
                self.plant(segment)?.encode_after(&Pointer::default(), &mut directory);
                self.root.free_list = Some(self.plant(&directory)?);
            }
            _ => {}
        }
        Ok(self.root.encode())
    }
}

/// Whether every step succeeded.
fn exercise(disk: &SimDisk, is_thorough: bool) -> bool {
    let Ok(library) = open(disk, if is_thorough { Mode::Append } else { Mode::Read }) else { return false };
    let read = |name: &String| -> Result<()> {
        let Ok(table) = library.table(name) else {
            return library.read_blob(name).map(drop);
        };
        let last = table.len()?.saturating_sub(1);
        let check = |batch: RecordBatch| {
            for column in batch.columns() {
                column.to_data().validate_full().expect("the library returned an invalid array");
            }
        };
        let row = table.row(last / 2).and_then(|row| {
            (0..row.schema().fields().len())
                .try_for_each(|column| row.get(column).and(row.array(column)).map(drop))
        });
        let taken = table.take(&[last, 0, last / 3], None).map(check);
        let scanned = table.scan(None, ..1000)?.next_batch().map(|batch| batch.map(check));
        let found = hidden::look_up(&table);
        let change = || {
            // A value is patched in if it takes the old one's room. Otherwise the page is encoded again.
            let updated = [last, 0].map(|row| table.update(&[row], &table.take(&[last / 4], None)?));
            let updated = updated.into_iter().filter(|result| !matches!(result, Err(Error::DuplicateKey(_))));
            updated.fold(table.delete(&[last / 2]).map(drop), Result::and)
        };
        let changed = if is_thorough { change() } else { Ok(()) };
        row.and(taken).and(scanned).and(found).and(changed)
    };
    let mut failures =
        library.names().map_or(1, |names| names.iter().filter(|name| read(name).is_err()).count());
    if is_thorough {
        let steps = [
            library.verify().is_ok(),
            library.info().is_ok(),
            library.block_map().is_ok(),
            library.close().is_ok(),
        ];
        failures += steps.iter().filter(|is_ok| !**is_ok).count();
    }
    failures == 0
}

/// Runs one input, and says whether the library took it as sound. A last byte of 255 is not part of it, but
/// asks for the slower run, which writes and verifies too.
pub fn run(target: Target, input: &[u8]) -> bool {
    if target == Target::Filter {
        return filter::run(input);
    }
    let input = &input[..input.len().min(BLOCK_BYTES - 32)];
    let (input, is_thorough) = input.strip_suffix(&[255]).map_or((input, false), |rest| (rest, true));
    exercise(&forged(&[(target, input)]).expect("a forgery"), is_thorough)
}

/// A copy of the sample with these inputs planted in it.
fn forged(inputs: &[(Target, &[u8])]) -> Result<SimDisk> {
    let disk = SAMPLE.disk.duplicate();
    let mut forgery =
        Forgery { pager: Pager::new(disk.handle(), "fuzz", 0), disk, root: SAMPLE.root.clone() };
    for (target, input) in inputs {
        let root = forgery.forge(*target, input)?;
        [ROOT_A, ROOT_B].into_iter().try_for_each(|block| forgery.write(block, &root))?;
    }
    Ok(forgery.disk)
}

/// Sound inputs to start from.
pub fn seeds(target: Target) -> Result<Vec<Vec<u8>>> {
    let (sample, root) = (&*SAMPLE, &SAMPLE.root);
    let pager = Pager::new(sample.disk.handle(), "fuzz", 0);
    let seeds: Vec<Vec<u8>> = match target {
        Target::Root => vec![root.encode()[24..].to_vec()],
        Target::Log => {
            let framed = |record: &Vec<u8>| {
                let mut out = Vec::new();
                out.put_bytes(record);
                out
            };
            sample.records.iter().map(framed).collect()
        }
        Target::Catalog => {
            let mut nodes = Vec::new();
            Catalog::new(root.catalog).walk(
                &pager,
                &mut |node| nodes.push(node.first),
                &mut |_| {},
                &mut Err,
            )?;
            let mut inner = vec![b'C', 1, 1];
            inner.put_bytes(b"all");
            root.catalog.iter().for_each(|leaf| leaf.encode(&mut inner));
            nodes.iter().map(|node| sample.stored(node)).chain([Ok(inner)]).collect::<Result<_>>()?
        }
        Target::Node => {
            let (rows, node) = top(&sample.tall);
            vec![[&(rows as u16).to_le_bytes()[..], &sample.stored(&node)?].concat()]
        }
        Target::Page => {
            let seed = |(index, table): (u8, &Arc<Member>)| {
                let (rows, page) = top(table);
                let saved = ((page.plain_bytes - page.stored_bytes) as u16).to_le_bytes();
                Ok([&[index, rows as u8][..], &saved, &sample.stored(&page)?].concat())
            };
            (0..).zip(&sample.tables).map(seed).collect::<Result<_>>()?
        }
        Target::Codebook => {
            let Body::Table(table) = &sample.with_books().body else { return Ok(Vec::new()) };
            let pieces = table.hidden.iter().filter(|hidden| hidden.kind == HiddenKind::Codebook);
            let pages = pieces.filter_map(|hidden| hidden.table.trees[0].root.as_ref()?.pointer());
            pages.map(|page| sample.stored(page)).collect::<Result<_>>()?
        }
        Target::Hidden => hidden::seeds()?,
        Target::Filter => return Ok(filter::seeds()),
        Target::FreeList => {
            let segments = crate::store::free_list::load(&pager, root)?.directory.segments;
            segments.values().map(|segment| sample.stored(segment)).collect::<Result<_>>()?
        }
    };
    let thorough = seeds.iter().map(|seed| [&seed[..], &[255]].concat());
    Ok(seeds.iter().filter(|seed| seed.last() != Some(&255)).cloned().chain(thorough).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seeds_are_sound_and_their_mutations_harmless() {
        let mut random = fastrand::Rng::with_seed(1);
        for (_, target) in TARGETS {
            let seeds = seeds(target).unwrap();
            seeds.iter().for_each(|seed| assert!(run(target, seed), "{target:?}: {seed:?}"));
            for _ in 0..20 {
                let mut input = random.choice(&seeds).unwrap().clone();
                let at = random.usize(..input.len());
                input[at] = random.u8(..);
                run(target, &input);
            }
        }
    }

    #[test]
    fn the_page_seeds_have_every_form() {
        let library = open(&SimDisk::new(), Mode::Create).unwrap();
        let mut forms = std::collections::BTreeSet::new();
        for rows in packed_tables().unwrap() {
            let storage = library.write_batch("t", &rows).unwrap().snapshot().unwrap().storage().unwrap();
            forms.extend(storage.iter().map(|column| column.form));
        }
        assert_eq!(forms.len(), 5, "{forms:?}");
        assert_eq!(
            seeds(Target::Page).unwrap().iter().filter(|seed| seed[4] == 4 && seed.ends_with(&[255])).count(),
            4
        );
        assert!(!seeds(Target::Codebook).unwrap().is_empty());
    }

    #[test]
    fn verify_finds_bounds_that_leave_out_a_row_and_compaction_mends_them() {
        let sound = hidden::seeds().unwrap().pop().unwrap();
        // The key's high bound in the first zone is 8,191.
        let at = sound.windows(3).position(|bytes| bytes == [2, 0xff, 0x1f]).unwrap();
        let narrow = [&sound[..at], &[2, 0xfe, 0x1f], &sound[at + 3..]].concat();
        let problems = |input: &[u8]| {
            let library = open(&forged(&[(Target::Hidden, input)]).unwrap(), Mode::Read).unwrap();
            library
                .verify()
                .unwrap()
                .problems
                .iter()
                .filter(|found| found.cause.contains("bounds disagree"))
                .count()
        };
        assert_eq!((problems(&sound), problems(&narrow)), (0, 1));

        let library = open(&forged(&[(Target::Hidden, &narrow)]).unwrap(), Mode::Read).unwrap();
        let copy = open(&SimDisk::new(), Mode::Create).unwrap();
        copy.copy_member("t", &library.snapshot().unwrap(), "t", crate::IfExists::Fail).unwrap();
        assert!(!copy.verify().unwrap().ok);
        copy.compact(false).unwrap();
        assert_eq!(copy.verify().unwrap().problems, []);
    }

    #[test]
    fn the_page_seeds_have_both_orders() {
        let seeds = seeds(Target::Page).unwrap();
        assert!([0, 3].iter().all(|order| seeds.iter().any(|seed| seed[2..5] == [0, 0, *order])));
    }

    #[test]
    fn logged_changes_to_a_member_of_a_later_release_are_read_and_never_stored() {
        let library = open(&SAMPLE.disk.duplicate(), Mode::Read).unwrap();
        let member = library.snapshot().unwrap().member("all").unwrap();
        let (mut leaf, mut records) = (vec![b'C', 0, 1], Vec::new());
        leaf.put_bytes(b"all");
        leaf.put_bytes(&Member { write_features: 1 << 62, ..Member::clone(&member) }.encode());
        records.put_bytes(&SAMPLE.records[0]);
        let disk = forged(&[(Target::Catalog, &leaf), (Target::Log, &records)]).unwrap();
        for _ in 0..2 {
            let library = open(&disk, Mode::Append).unwrap();
            assert_eq!(library.table("all").unwrap().len().unwrap(), ROWS as u64 + 3);
            assert!(matches!(library.write_blob("new", &b"bytes"[..]), Err(Error::Format(_))));
            assert_eq!(library.snapshot().unwrap().state().root.commit, SAMPLE.root.commit);
            assert_eq!(library.verify().unwrap().problems, []);
            library.close().unwrap();
        }
    }

    #[test]
    fn a_free_list_that_names_live_blocks_is_refused() {
        assert!(!run(
            Target::FreeList,
            &[16, 9, 21, 0, 1, 22, 0, 5, 21, 2, 22, 0, 0, 0, 22, 3, 3, 22, 15, 1, 21, 255]
        ));
    }
}
