//! The file of records that an import has set aside.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use boundlib::arrow_array::{ArrayRef, RecordBatch, RecordBatchIterator, StringArray, UInt64Array};
use boundlib_formats::{ExportOptions, Reject};

use crate::error::at;
use crate::{Error, Result};

/// The mark that tells a spreadsheet that the file is UTF-8, and the names of the columns.
const START: &[u8] = "\u{feff}file,record,offset,cause,data\n".as_bytes();

/// What earlier imports have left in the file, which stays: nobody may have looked at it yet.
pub(crate) fn earlier(path: &Path) -> Result<Vec<u8>> {
    let failed = at(path);
    let mut bytes = Vec::new();
    if path.is_file() {
        let mut file = std::fs::File::open(path).map_err(&failed)?;
        (&mut file).take(START.len() as u64).read_to_end(&mut bytes).map_err(&failed)?;
        if !bytes.is_empty() && bytes != START {
            return Err(Error::Usage(format!(
                "{} exists, and is not a file of rejects. Give --reject another name.",
                path.display()
            )));
        }
        file.read_to_end(&mut bytes).map_err(&failed)?;
    }
    Ok(bytes)
}

/// Adds `rejects`, each with the name of its file, after `earlier`.
pub(crate) fn write(path: &Path, mut earlier: Vec<u8>, rejects: &[(String, Reject)]) -> Result<()> {
    let texts = |text: fn(&(String, Reject)) -> &String| {
        Arc::new(StringArray::from_iter_values(rejects.iter().map(text))) as ArrayRef
    };
    let numbers = |number: fn(&Reject) -> Option<u64>| {
        Arc::new(rejects.iter().map(|(_, reject)| number(reject)).collect::<UInt64Array>()) as ArrayRef
    };
    let rows = RecordBatch::try_from_iter([
        ("file", texts(|(file, _)| file)),
        ("record", numbers(|reject| Some(reject.record))),
        ("offset", numbers(|reject| reject.offset)),
        ("cause", texts(|(_, reject)| &reject.cause)),
        ("data", texts(|(_, reject)| &reject.data)),
    ])?;
    let (mut options, mut text) = (ExportOptions::default(), Vec::new());
    (options.spreadsheet, options.replace) = (true, true);
    boundlib_formats::export_to(
        RecordBatchIterator::new([Ok(rows.clone())], rows.schema()),
        &mut text,
        &options,
    )?;
    earlier.extend_from_slice(&text[if earlier.is_empty() { 0 } else { START.len() }..]);
    boundlib_formats::export_bytes(&earlier[..], path, &options)?;
    Ok(())
}
