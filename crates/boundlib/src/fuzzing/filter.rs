//! The target for SQL text, which is parsed, bound to columns of every comparable kind, and tested on their rows.

use std::sync::{Arc, LazyLock};

use arrow_array::{ArrayRef, Int32Array, RecordBatch};
use arrow_schema::{DataType, TimeUnit};
use boundlib_io::sim::SimDisk;

use super::{ROWS, columns, open};
use crate::{Filter, Library, Mode, Result};

static LIBRARY: LazyLock<Library> = LazyLock::new(|| library().expect("the sample library"));

fn library() -> Result<Library> {
    use DataType::*;
    let numbers: ArrayRef = Arc::new(Int32Array::from_iter_values(0..ROWS));
    let wide = arrow_cast::cast(&numbers, &Int64)?;
    let zoned = Timestamp(TimeUnit::Nanosecond, Some("Europe/Berlin".into()));
    let types = [
        Float32,
        UInt64,
        Decimal256(76, 40),
        Date64,
        zoned,
        Time64(TimeUnit::Microsecond),
        Duration(TimeUnit::Second),
    ];
    let more =
        types.iter().map(|data_type| arrow_cast::cast(&wide, data_type)).collect::<Result<Vec<_>, _>>()?;
    let named = ('a'..='z').map(String::from).zip(columns()?.into_iter().chain(more));
    let library = open(&SimDisk::new(), Mode::Create)?;
    library.write_batch("t", &RecordBatch::try_from_iter(named)?)?;
    Ok(library)
}

/// Whether the text is a filter of the table. No row may match both it and its opposite.
pub(super) fn run(input: &[u8]) -> bool {
    let count = |text: &str| LIBRARY.table("t")?.snapshot()?.matching(&text.parse::<Filter>()?)?.count();
    let text = String::from_utf8_lossy(input);
    let Ok(matches) = count(&text) else { return false };
    if let Ok(others) = count(&format!("not ({text}\n)")) {
        assert!(matches + others <= ROWS as u64, "rows match both {text:?} and its opposite");
    }
    true
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        "a between -1 and 3.5 or b in ('a', 'é') and not c",
        "d <> 1.25e1 and g like '%o_g%' and h is not null and \"a\" < p",
        "k.n >= 2 or e = x'61' or o > 'NaN' or q = 0.1",
        "r < date '2026-01-31' and s >= timestamp '1970-01-01 01:00:00.000000005'",
        "t <= time '00:00:01' and u < interval '2' second",
    ];
    texts.map(|text| text.as_bytes().to_vec()).into()
}
