//! Libraries that are deleted, replaced or renamed while they are open.

use std::fs;
use std::path::Path;

use boundlib::{Error, Library, Mode};

use crate::model::batch;
use crate::transactions::ids;

/// Its last commit is in the log.
fn create(path: &Path, id: i64) -> Library {
    let library = Library::open(path, Mode::Create).unwrap();
    let table = library.write_batch("t", &batch("t", &[])).unwrap();
    table.append_batch(&batch("t", &[id])).and(table.append_batch(&batch("t", &[id]))).unwrap();
    library
}

#[test]
fn no_commit_is_acknowledged_once_the_file_is_deleted_or_replaced() {
    for (is_replaced, is_small) in [(false, false), (false, true), (true, false), (true, true)] {
        let directory = tempfile::tempdir().unwrap();
        let (path, other) = (directory.path().join("a.blib"), directory.path().join("b.blib"));
        let library = create(&path, 1);
        if is_replaced {
            // With another name, as a backup by links gives it, the old file is not even deleted.
            fs::hard_link(&path, directory.path().join("backup")).unwrap();
            drop(create(&other, 2));
            fs::rename(&other, &path).unwrap();
        } else {
            fs::remove_file(&path).unwrap();
        }
        let outcome = match is_small {
            true => library.table("t").unwrap().append_batch(&batch("t", &[3])).map(drop),
            false => library.remove("t"),
        };
        assert!(matches!(outcome, Err(Error::Replaced(_))), "{outcome:?}");
        assert_eq!(ids(&library, "t"), [1, 1]);
        library.close().unwrap();
    }
}

#[test]
fn a_renamed_file_goes_on_taking_commits() {
    let directory = tempfile::tempdir().unwrap();
    let (path, other) = (directory.path().join("a.blib"), directory.path().join("b.blib"));
    let library = create(&path, 1);
    fs::rename(&path, &other).unwrap();
    library.table("t").unwrap().append_batch(&batch("t", &[2])).unwrap();
    assert_eq!(ids(&Library::open(&other, Mode::Read).unwrap(), "t"), [1, 1, 2]);
}

#[test]
fn a_refresh_moves_a_reader_to_the_file_that_has_the_name() {
    let directory = tempfile::tempdir().unwrap();
    let (path, other) = (directory.path().join("a.blib"), directory.path().join("b.blib"));
    drop((create(&path, 1), create(&other, 2)));
    let reader = Library::open(&path, Mode::Read).unwrap();
    fs::rename(&other, &path).unwrap();
    assert_eq!((ids(&reader, "t"), ids(&reader.at_last_commit().unwrap(), "t")), (vec![1, 1], vec![1, 1]));
    assert!(reader.refresh().unwrap());
    assert_eq!(ids(&reader, "t"), [2, 2]);
    fs::remove_file(&path).unwrap();
    assert!(matches!(reader.refresh(), Err(Error::Replaced(_))));
}
