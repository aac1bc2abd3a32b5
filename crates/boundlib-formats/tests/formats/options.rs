//! What holds for the options of every format.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use boundlib_formats::{Error, ExportOptions, ImportOptions, Source, Watch};
use serde_json::{from_value, json};

use crate::files::{read, written};
use crate::records_support::temporary;

#[test]
fn an_unknown_key_is_refused_by_name() {
    let options = json!({"codepage": 1141, "segment": {"1": "A"}, "code_page": "037"});
    let errors =
        [from_value::<ImportOptions>(options.clone()).err(), from_value::<ExportOptions>(options).err()];
    for error in errors {
        assert!(error.unwrap().to_string().contains("`code_page`"));
    }
    assert!(from_value::<ExportOptions>(json!({"keep_filler": true})).is_err());
    assert!(from_value::<ImportOptions>(json!({"records": {}})).is_err());
}

/// Wherever in an import the watch fails, that is the import's error, and the file is read no further.
#[test]
fn a_watch_stops_an_import_at_once() {
    let padding = "x".repeat(2000);
    let csv = format!("n,text\n{}late,type\n", format!("1,{padding}\n").repeat(300));
    let json = format!("{{\"n\":1,\"text\":\"{padding}\"}}\n").repeat(300) + r#"{"late":1}"#;
    let table = [read("t.csv", "a\n1\n", json!({})).unwrap().batch];
    let others = ["t.parquet", "t.arrow.gz", "t.xpt"].map(|name| written(name, &table, json!({})).unwrap());
    for bytes in [csv.into_bytes(), json.into_bytes()].iter().chain(&others) {
        let file = temporary(bytes);
        let import = |stop_at: usize| {
            let (calls, mut options) = (Arc::new(AtomicUsize::new(0)), ImportOptions::default());
            let counter = calls.clone();
            options.watch = Some(Watch::new(move |_| match counter.fetch_add(1, Relaxed) == stop_at {
                true => Err("stop".into()),
                false => Ok(()),
            }));
            let count =
                |table: boundlib_formats::Table| Ok::<_, Error>(table.collect::<Result<Vec<_>, _>>()?.len());
            let outcome = Source::open(&file, &options).and_then(|source| source.read(count));
            (outcome, calls.load(Relaxed))
        };
        let (whole, calls) = import(usize::MAX);
        whole.unwrap();
        for stop_at in (0..calls).step_by(calls.div_ceil(12)) {
            let (outcome, calls) = import(stop_at);
            assert!(
                matches!(&outcome, Err(Error::Stream(cause)) if cause.to_string() == "stop"),
                "{outcome:?}"
            );
            assert_eq!(calls, stop_at + 1);
        }
    }
}
