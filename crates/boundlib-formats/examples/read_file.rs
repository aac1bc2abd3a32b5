//! Reads a file as Arrow batches and counts its rows: `cargo run --example read_file -- orders.csv`.

use arrow_array::RecordBatchReader;
use boundlib_formats::{Error, ImportOptions, Source};

fn main() -> Result<(), Error> {
    for path in std::env::args_os().skip(1) {
        let source = Source::open(path, &ImportOptions::default())?;
        let report = source.report();
        let tables = source.read(|table| {
            let columns = table.schema().fields().len();
            let rows = table.map(|batch| Ok(batch?.num_rows())).sum::<Result<usize, Error>>()?;
            Ok::<_, Error>((rows, columns))
        })?;
        tables.iter().for_each(|(rows, columns)| println!("{rows} rows, {columns} columns"));
        report.notes().iter().for_each(|note| eprintln!("note: {note}"));
    }
    Ok(())
}
