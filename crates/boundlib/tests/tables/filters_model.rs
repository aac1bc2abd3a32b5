//! Bounds stay true through random changes, crashes, copies and compaction.

use std::sync::Arc;

use boundlib::arrow_array::cast::AsArray;
use boundlib::arrow_array::types::Int64Type;
use boundlib::arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator, StringArray};
use boundlib::{IfExists, Library, Mode};
use boundlib_io::sim::SimDisk;
use fastrand::Rng;

use crate::filters::matching;
use crate::{audit, open};

type Model = Vec<Option<i64>>;

/// It sorts as the number does, and starts alike for longer than one word.
fn text(value: i64) -> String {
    format!("the same start {value:06}")
}

fn batch(values: &[Option<i64>]) -> RecordBatch {
    let texts: StringArray = values.iter().map(|value| value.map(text)).collect();
    RecordBatch::try_from_iter_with_nullable([
        ("n", Arc::new(Int64Array::from(values.to_vec())) as ArrayRef, true),
        ("text", Arc::new(texts), true),
    ])
    .unwrap()
}

fn fresh(random: &mut Rng, count: usize) -> Model {
    let (start, has_nulls) = (random.i64(0..100_000), random.bool());
    (0..count as i64).map(|row| Some(start + row / 4).filter(|_| !has_nulls || row % 5000 != 0)).collect()
}

fn check(library: &Library, model: &Model, random: &mut Rng, recent: Option<i64>) {
    let low = recent.or(model[random.usize(..model.len())]).unwrap_or(0);
    let high = low + [0, 3000][random.usize(..2)];
    let condition = match random.bool() {
        true => format!("n between {low} and {high}"),
        false => format!("text between '{}' and '{}'", text(low), text(high)),
    };
    let is_match = |value: &Option<i64>| value.is_some_and(|value| (low..=high).contains(&value));
    let (mut scan, mut found) = (matching(library, &condition).scan(Some(&["n"]), ..).unwrap(), Vec::new());
    while let Some(matched) = scan.next_matched().unwrap() {
        found.extend(matched.ranges().flatten().zip(matched.batch.column(0).as_primitive::<Int64Type>()));
    }
    assert!(
        found == Vec::from_iter((0..).zip(model.iter().copied()).filter(|row| is_match(&row.1))),
        "{condition}"
    );
    let nulls = model.iter().filter(|value| value.is_none()).count();
    let others = matching(library, &format!("not ({condition})")).count().unwrap();
    assert_eq!(others as usize, model.len() - found.len() - nulls, "{condition}");
}

#[test]
fn a_filter_finds_what_the_model_holds() {
    for seed in 0..2 {
        let (mut random, mut disk) = (Rng::with_seed(seed), SimDisk::new());
        let (mut library, mut model) = (open(&disk, Mode::Create), fresh(&mut random, 17_000));
        library.write_batch("t", &batch(&model)).unwrap();
        for step in 0..24 {
            let (table, mut recent) = (library.table("t").unwrap(), None);
            match (step + seed * 3) % 11 {
                0 | 4 => {
                    let count = [1, 3000, 8200][random.usize(..3)];
                    let more = fresh(&mut random, count);
                    table.append_batch(&batch(&more)).unwrap();
                    model.extend(more);
                }
                1 | 5 => {
                    let (rows, values) = (
                        Vec::from_iter((0..3).map(|_| random.u64(..model.len() as u64))),
                        fresh(&mut random, 3),
                    );
                    table.update(&rows, &batch(&values)).unwrap();
                    rows.iter().zip(&values).for_each(|(&row, &value)| model[row as usize] = value);
                    recent = values[2];
                }
                2 => {
                    let start = random.usize(..model.len() / 2);
                    let rows = start..start + random.usize(1..model.len() / 2);
                    table.delete_range(rows.start as u64..rows.end as u64).unwrap();
                    model.drain(rows);
                }
                3 => {
                    let gone = model[random.usize(..model.len())].unwrap_or(0);
                    table.delete_where(&format!("n is null or n = {gone}").parse().unwrap()).unwrap();
                    model.retain(|value| value.is_some_and(|value| value != gone));
                }
                6 => {
                    disk = disk.crash(random.u64(..));
                    library = open(&disk, Mode::Append);
                }
                7 => {
                    // A copy of the table has its codebook, so the pages are adopted with their bounds.
                    if model.len() < 25_000 {
                        library
                            .copy_member("t", &library.snapshot().unwrap(), "t", IfExists::Append)
                            .unwrap();
                        model.extend(model.clone());
                    }
                }
                8 => {
                    let texts = batch(&model).project(&[1]).unwrap();
                    table.drop_columns(&["text"]).unwrap();
                    table.add_columns(RecordBatchIterator::new([Ok(texts.clone())], texts.schema())).unwrap();
                }
                9 => {
                    disk = SimDisk::new();
                    let copy = open(&disk, Mode::Create);
                    copy.copy_member("t", &library.snapshot().unwrap(), "t", IfExists::Fail).unwrap();
                    library = copy;
                }
                _ => drop(library.compact(random.bool()).unwrap()),
            }
            check(&library, &model, &mut random, recent);
            check(&open(&disk, Mode::Read), &model, &mut random, recent);
            audit(&library);
        }
        let last = matching(&library, "n < 0").explain(None).unwrap();
        assert!(last.rows_to_read < 8192 && library.verify().unwrap().ok, "{last:?}");
    }
}
