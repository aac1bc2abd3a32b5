//! Filters: the limits of their text, and bounds that are missing or damaged.

use std::sync::Arc;

use boundlib::arrow_array::{ArrayRef, Int64Array, RecordBatch};
use boundlib::limits::{FILTER_BYTES_MAX, FILTER_DEPTH_MAX, FILTER_OPERATORS_MAX};
use boundlib::{Error, Filter, Library, Matches, Mode, Owner};
use boundlib_io::BLOCK_BYTES;
use boundlib_io::sim::SimDisk;

use crate::{audit, open};

fn numbers(values: std::ops::Range<i64>) -> RecordBatch {
    RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(values)) as ArrayRef)]).unwrap()
}

pub fn matching(library: &Library, text: &str) -> Matches {
    library.table("t").unwrap().snapshot().unwrap().matching(&text.parse().unwrap()).unwrap()
}

fn rows_to_read(library: &Library, text: &str) -> u64 {
    matching(library, text).explain(None).unwrap().rows_to_read
}

/// This runs on a thread with a stack of the default size.
#[test]
fn text_is_read_up_to_its_limits_and_refused_past_them() {
    let library = open(&SimDisk::new(), Mode::Create);
    library.write_batch("t", &numbers(0..10)).unwrap();
    let nested = |depth: usize, inner: &str| format!("{}{inner}{}", "(".repeat(depth), ")".repeat(depth));
    let chain = |count: usize| vec!["n = 1"; count].join(" or ");
    let list = format!("n in ({})", (9..50_000).map(|n| n.to_string()).collect::<Vec<_>>().join(","));
    for text in [nested(FILTER_DEPTH_MAX - 2, "n = 1"), chain(FILTER_OPERATORS_MAX / 2), list] {
        assert_eq!(matching(&library, &text).count().unwrap(), 1);
    }
    let long = format!("n = 1{}", " ".repeat(FILTER_BYTES_MAX));
    for text in [nested(100_000, "n = 1"), "not ".repeat(100_000), chain(FILTER_OPERATORS_MAX), long] {
        assert!(matches!(text.parse::<Filter>(), Err(Error::Limit(_))), "{:.50}", text);
    }
    let repeated = |part: &str| format!("n{}", part.repeat(FILTER_OPERATORS_MAX - 1));
    for text in [
        repeated(" = n"),
        repeated(" is null"),
        repeated(" is true"),
        repeated(" or n") + " or",
        "not (".repeat(14),
    ] {
        assert!(text.parse::<Filter>().is_err(), "{:.50}", text);
    }
}

#[test]
fn any_text_gives_a_filter_or_an_error() {
    let words = "n not ( ) , . - and or in between is null true like escape = < 1 1e999 '' 'é%' \"\" date interval x'0' day";
    let (words, library) = (Vec::from_iter(words.split(' ')), open(&SimDisk::new(), Mode::Create));
    let (table, mut random) =
        (library.write_batch("t", &numbers(0..10)).unwrap().snapshot().unwrap(), fastrand::Rng::with_seed(1));
    let texts = (0..10_000).map(|_| {
        (0..random.usize(1..7)).map(|_| words[random.usize(..words.len())]).collect::<Vec<_>>().join(" ")
    });
    let counted = texts.filter_map(|text| table.matching(&text.parse().ok()?).ok()?.count().ok());
    assert!(counted.count() > 30);
}

#[test]
fn small_appends_get_bounds_and_compaction_tightens_them() {
    let library = open(&SimDisk::new(), Mode::Create);
    let table = library.write_batch("t", &numbers(0..0)).unwrap();
    for start in (0..25_000).step_by(1000) {
        table.append_batch(&numbers(start..start + 1000)).unwrap();
    }
    let uncovered = 25_000 - 3 * 8192;
    assert_eq!(rows_to_read(&library, "n = 9000"), 8192 + uncovered);
    for value in [9000, 0] {
        table.update(&[0], &numbers(value..value + 1)).unwrap();
    }
    assert_eq!(rows_to_read(&library, "n = 9000"), 2 * 8192 + uncovered);
    library.compact(false).unwrap();
    assert_eq!(rows_to_read(&library, "n = 9000"), 8192);
    audit(&library);
}

#[test]
fn damaged_bounds_cost_no_row_and_compaction_replaces_them() {
    let disk = SimDisk::new();
    let library = open(&disk, Mode::Create);
    library.write_batch("t", &numbers(0..20_000)).unwrap();
    let spans =
        library.block_map().unwrap().into_iter().filter(|span| span.owner == Owner::Member("t".into()));
    let blocks: Vec<u64> = spans.flat_map(|span| span.start..span.start + span.blocks).collect();
    library.close().unwrap();
    let mut bounds_hit = 0;
    for block in blocks {
        let damaged = disk.crash_losing_all();
        damaged.flip(block * BLOCK_BYTES as u64 + 2, 1);
        let library = open(&damaged, Mode::Append);
        let table = library.table("t").unwrap();
        if table.scan(None, ..).unwrap().any(|batch| batch.is_err())
            || rows_to_read(&library, "n = 5") < 20_000
        {
            continue;
        }
        bounds_hit += 1;
        assert!(!library.verify().unwrap().ok);
        assert_eq!(matching(&library, "n >= 19990").count().unwrap(), 10);
        if bounds_hit == 1 {
            table.update(&[5], &numbers(-1..0)).unwrap();
            assert_eq!(matching(&library, "n < 0").ranges().unwrap(), [5..6; 1]);
        }
        library.compact(false).unwrap();
        assert!(library.verify().unwrap().ok);
        assert_eq!(rows_to_read(&library, "n = 9000"), 8192);
        audit(&library);
    }
    assert_eq!(bounds_hit, 2);
}
