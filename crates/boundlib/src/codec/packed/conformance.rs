//! What every form must do, checked on arrays that are made to take each.

use std::sync::Arc;

use arrow_array::builder::{Int32Builder, ListBuilder};
use arrow_array::*;
use arrow_buffer::{NullBuffer, i256};
use arrow_schema::Field;
use fastrand::Rng;

use super::{Codebook, Form, Grower, PackedEncoder};
use crate::codec::{Cell, Decoder, PageSchema, PageView, Part};
use crate::error::Result;

const ROWS: usize = 1500;

fn words(random: &mut Rng) -> String {
    const WORDS: [&str; 9] =
        ["carefully", "final", "deposits", "sleep", "über", "the", "ironic", "packages", "a\0"];
    let stray = if random.u8(..20) == 0 { random.char('\0'..'\u{2fff}') } else { '.' };
    (0..random.usize(0..9)).map(|_| WORDS[random.usize(..WORDS.len())]).collect::<Vec<_>>().join(" ")
        + &format!("{stray}{}", random.u16(..))
}

/// Arrays, each with the form that its outermost array should take.
fn cases(random: &mut Rng) -> Vec<(Form, ArrayRef)> {
    let odd = [
        f64::from_bits(0x7ff8_0000_0000_1234),
        -0.0,
        f64::INFINITY,
        f64::MIN_POSITIVE / 2.0,
        std::f64::consts::PI,
    ];
    let rows = || 0..ROWS as i64;
    let mut lists = ListBuilder::new(Int32Builder::new());
    rows()
        .for_each(|row| lists.append_value((0..row % 7).map(|item| (item != 3).then(|| random.i32(-9..99)))));
    let lists: ArrayRef = Arc::new(lists.finish());
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values(rows().map(|_| words(random))));
    let fields = [("items", lists.clone()), ("text", texts.clone())];
    let item = Arc::new(Field::new_list_field(arrow_schema::DataType::UInt16, true));
    let pixels = Arc::new(UInt16Array::from_iter_values((0..3 * ROWS).map(|_| random.u16(65_000..))));
    let mut cases: Vec<(Form, ArrayRef)> = vec![
        (Form::Bits, Arc::new(Int64Array::from_iter_values(rows()))),
        (Form::Bits, Arc::new(Int64Array::from_value(i64::MIN, ROWS))),
        (Form::Bits, Arc::new(Int64Array::from_iter_values(rows().map(|row| 3_600_000_000 * (row / 9) - 7)))),
        (
            Form::Bits,
            Arc::new(Int64Array::from_iter_values(rows().map(|row| (row << 40) + random.i64(0..999)))),
        ),
        (Form::Bits, Arc::new(UInt64Array::from_iter_values(rows().map(|_| u64::MAX - random.u64(..500))))),
        (Form::Bits, Arc::new(Int8Array::from_iter_values(rows().map(|_| random.i8(-3..4))))),
        (Form::Bits, Arc::new(UInt8Array::from_iter_values(rows().map(|_| random.u8(120..135))))),
        (Form::Bits, Arc::new(Date32Array::from_iter_values(rows().map(|_| random.i32(-900..900))))),
        (
            Form::Bits,
            Arc::new(Decimal128Array::from_iter_values(
                rows().map(|row| if row % 301 == 300 { -(1 << 100) } else { random.i128(-50..50) * 100 }),
            )),
        ),
        (
            Form::Bits,
            Arc::new(Decimal256Array::from_iter_values(rows().map(|_| i256::from(random.i64(-500..500))))),
        ),
        (Form::Bits, Arc::new(BinaryArray::from_iter_values(rows().map(|_| random.u128(..).to_le_bytes())))),
        (Form::Bits, lists),
        (
            Form::Scaled,
            Arc::new(Float64Array::from_iter_values(rows().map(|row| {
                if row % 50 == 9 {
                    odd[row as usize / 50 % odd.len()]
                } else {
                    random.i32(-99_999..99_999) as f64 / 100.0
                }
            }))),
        ),
        (
            Form::Scaled,
            Arc::new(Float32Array::from_iter_values(
                rows().map(|row| if row % 99 == 9 { -0.0 } else { random.i16(-999..999) as f32 / 10.0 }),
            )),
        ),
        (
            Form::Dictionary,
            Arc::new(Float64Array::from_iter_values(rows().map(|_| odd[random.usize(..odd.len())]))),
        ),
        (
            Form::Dictionary,
            Arc::new(Int32Array::from_iter_values(rows().map(|_| [i32::MIN, 7, 1 << 30][random.usize(..3)]))),
        ),
        (
            Form::Dictionary,
            Arc::new(StringArray::from_iter_values(
                rows().map(|_| ["", "N", "RAIL", "\0"][random.usize(..4)]),
            )),
        ),
        (
            Form::Dictionary,
            Arc::new(LargeStringArray::from_iter_values(rows().map(|_| "é".repeat(random.usize(..12))))),
        ),
        (
            Form::Dictionary,
            Arc::new(BinaryArray::from_iter_values(rows().map(|_| vec![0xff; random.usize(90..99)]))),
        ),
        (
            Form::Dictionary,
            Arc::new(StringArray::from_iter_values(rows().map(|_| ["EWR", "JFK", "LGA"][random.usize(..3)]))),
        ),
        (Form::Fsst, texts),
        (
            Form::Fsst,
            Arc::new(LargeBinaryArray::from_iter_values(
                rows().map(|row| words(random).repeat(if row == 700 { 400 } else { 1 }) + "\0\0"),
            )),
        ),
        (Form::Plain, Arc::new(StructArray::try_from(fields.to_vec()).unwrap())),
        (Form::Plain, Arc::new(FixedSizeListArray::new(item, 3, pixels, None))),
    ];
    for width in [1, 7, 14, 15, 25, 26, 29, 55] {
        cases.push((
            Form::Bits,
            Arc::new(Int64Array::from_iter_values(rows().map(|_| random.i64(0..1 << width) - 5))),
        ));
    }
    cases
}

fn decode(
    page_schema: &PageSchema,
    codebook: &Codebook,
    page: &[u8],
    count: usize,
    rows: std::ops::Range<usize>,
) -> Result<ArrayRef> {
    let mut decoder = Decoder::new(page_schema, codebook, &[0], rows.len(), page.len())?;
    decoder.append(&[Part::new(PageView::new(page_schema, page, count as u64)?, rows)])?;
    Ok(decoder.finish()?.swap_remove(0))
}

/// The bytes of a value that is not nested, or `None` for a null.
fn bytes_of(cell: Cell, width: usize) -> Option<Vec<u8>> {
    match cell {
        Cell::Bytes(bytes) => Some(bytes.to_vec()),
        Cell::Word(word) => Some(i256::from(word as i64).to_le_bytes()[..width].to_vec()),
        Cell::Coded(symbols, codes) => {
            let mut text = Vec::new();
            symbols.expand(codes, &mut text);
            Some(text)
        }
        Cell::Nested | Cell::Bool(_) => Some(Vec::new()),
        Cell::Null => None,
    }
}

/// Returns the form and size of a page of all the rows.
fn conform(array: &ArrayRef, random: &mut Rng) -> (Form, usize) {
    let (page_schema, grower) =
        (PageSchema::new([array.data_type().clone()]).unwrap(), Grower::new(Codebook::empty()));
    let ranges = [0..ROWS, 3..4, 17..160, 690..ROWS - 1];
    let pages = PackedEncoder::with(&page_schema, (&[array], &[0]), 0, &grower, |encoder| {
        let encoder = encoder.unwrap();
        Ok(ranges.clone().map(|rows| {
            let mut page = Vec::new();
            encoder.plan(&(rows.start..ROWS.min(rows.end + 5)));
            encoder.write(&rows, 0, &mut page);
            assert!(page.len() <= encoder.size(&rows));
            page
        }))
    });
    let (pages, mut codebook) = (pages.unwrap(), Codebook::default());
    grower
        .codebook()
        .pieces_since(Codebook::empty())
        .iter()
        .for_each(|piece| codebook.read_piece(piece).unwrap());
    assert!(codebook.includes(&grower.codebook()));

    let width = array.data_type().primitive_width().unwrap_or(0);
    for (page, rows) in pages.iter().zip(ranges) {
        let (count, start) = (rows.len(), random.usize(..rows.len()));
        for part in [0..count, start..random.usize(start..=count), start..start + 1] {
            let decoded = decode(&page_schema, &codebook, page, count, part.clone()).unwrap();
            assert!(
                decoded.to_data() == array.slice(rows.start + part.start, part.len()).to_data(),
                "{} {rows:?} {part:?}",
                array.data_type()
            );
        }
        let plain = crate::codec::Encoder::new(&page_schema, [array]).unwrap().page(&rows);
        let views = [page, &plain].map(|page| PageView::new(&page_schema, page, count as u64).unwrap());
        for row in 0..count {
            let [packed, plain] =
                views.map(|view| bytes_of(view.cell(&page_schema, 0, row, &codebook).unwrap(), width));
            assert_eq!(packed, plain, "{} row {row} of {rows:?}", array.data_type());
        }
    }
    for _ in 0..40 {
        let mut forged = pages[2].clone();
        let (at, length) = (random.usize(..forged.len().min(40)), random.usize(..=2 * forged.len()));
        forged[at] = random.u8(..);
        forged.truncate(length);
        // It may decode to other values, but they are valid ones, and nothing panics.
        if let Ok(decoded) = decode(&page_schema, &codebook, &forged, 143, 5..143) {
            assert!(decoded.len() == 138 && decoded.to_data().validate_data().is_ok());
        }
        let _ = PageView::new(&page_schema, &forged, 143)
            .and_then(|view| view.cell(&page_schema, 0, 142, &codebook));
    }
    (
        PageView::new(&page_schema, &pages[0], ROWS as u64).unwrap().column_form(&page_schema, 0).unwrap().0,
        pages[0].len(),
    )
}

fn with_nulls(array: &ArrayRef, nulls: NullBuffer) -> ArrayRef {
    make_array(array.to_data().into_builder().nulls(Some(nulls)).build().unwrap())
}

#[test]
fn every_form_gives_back_every_bit() {
    let mut random = Rng::with_seed(1);
    for (form, array) in cases(&mut random) {
        let (found, size_bytes) = conform(&array, &mut random);
        assert_eq!(found, form, "{}", array.data_type());
        assert!(size_bytes < array.to_data().get_slice_memory_size().unwrap(), "{}", array.data_type());

        let some = (0..ROWS).map(|row| row > 20 && random.u8(..5) > 0).collect();
        conform(&with_nulls(&array, some), &mut random);
        let (_, size_bytes) = conform(&with_nulls(&array, NullBuffer::new_null(ROWS)), &mut random);
        assert!(size_bytes < 16 || array.data_type().is_nested(), "{size_bytes} bytes of nulls");
    }
}

#[test]
fn constants_and_counters_take_nothing_for_each_row_and_noise_stays_plain() {
    let mut random = Rng::with_seed(2);
    for (_, array) in &cases(&mut random)[..2] {
        assert!(conform(array, &mut random).1 < 24);
    }
    let noise: ArrayRef = Arc::new(Float32Array::from_iter_values((0..ROWS).map(|_| random.f32() - 0.5)));
    assert_eq!(conform(&noise, &mut random).0, Form::Plain);
}
