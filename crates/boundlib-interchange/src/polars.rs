//! Polars' enums, which it describes in the metadata of a dictionary's field.
//!
//! Polars reads a value that the metadata doesn't list as null. A table's dictionary can grow past the list
//! that was stored with it, so the list is completed whenever rows leave for a reader that may be Polars.

use std::collections::HashSet;
use std::sync::Arc;

use boundlib::arrow_array::cast::AsArray;
use boundlib::arrow_array::{
    Array, ArrayRef, RecordBatch, RecordBatchIterator, RecordBatchReader, make_array,
};
use boundlib::arrow_schema::{ArrowError, DataType, Field, FieldRef, Metadata, Schema, SchemaRef};
use boundlib::{CompactOptions, Compaction, Library, MemberKind, MetadataChange, TableSnapshot};

/// Polars' keys begin with this. They describe a type, and not the column that has it.
const PREFIX: &str = "_PL_";
/// The categories, each as its length in bytes, `;` and its text.
const ENUM: &str = "_PL_ENUM_VALUES2";

/// The nested types that Polars has.
fn children(field: &Field) -> &[FieldRef] {
    use DataType::*;
    match field.data_type() {
        List(item) | LargeList(item) | FixedSizeList(item, _) => std::slice::from_ref(item),
        Struct(fields) => fields,
        _ => &[],
    }
}

fn holds_enum(field: &FieldRef) -> bool {
    field.metadata().contains_key(ENUM) || children(field).iter().any(holds_enum)
}

/// Whether any column is an enum, or has one within it.
pub fn has_enum(schema: &Schema) -> bool {
    schema.fields().iter().any(holds_enum)
}

fn categories(mut list: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (length, after) = list.split_once(';')?;
        let category;
        (category, list) = after.split_at_checked(length.parse().ok()?)?;
        Some(category)
    })
}

fn complete_column(field: &FieldRef, array: &ArrayRef) -> Result<(FieldRef, ArrayRef), ArrowError> {
    use DataType::*;
    if !holds_enum(field) {
        return Ok((field.clone(), array.clone()));
    }
    let mut completed = field.as_ref().clone();
    if let Some((list, dictionary)) = field.metadata().get(ENUM).zip(array.as_any_dictionary_opt()) {
        let (values, mut seen) = (arrow_cast::cast(dictionary.values(), &LargeUtf8)?, HashSet::new());
        let all = categories(list).chain(values.as_string::<i64>().iter().flatten());
        let all = all.filter(|category| seen.insert(*category));
        let list: String = all.map(|category| format!("{};{category}", category.len())).collect();
        completed.metadata_mut().insert(ENUM, list);
        return Ok((Arc::new(completed), array.clone()));
    }
    let (data, mut fields, mut arrays) = (array.to_data(), Vec::new(), Vec::new());
    for (child, values) in children(field).iter().zip(data.child_data()) {
        let (child, values) = complete_column(child, &make_array(values.clone()))?;
        fields.push(child);
        arrays.push(values.to_data());
    }
    let data_type = match field.data_type() {
        List(_) => List(fields.remove(0)),
        LargeList(_) => LargeList(fields.remove(0)),
        FixedSizeList(_, length) => FixedSizeList(fields.remove(0), *length),
        Struct(_) => Struct(fields.into()),
        _ => return Ok((field.clone(), array.clone())),
    };
    let data = data.into_builder().data_type(data_type.clone()).child_data(arrays).build()?;
    Ok((Arc::new(completed.with_data_type(data_type)), make_array(data)))
}

fn complete_batch(batch: RecordBatch) -> Result<RecordBatch, ArrowError> {
    let (schema, columns, _) = batch.into_parts();
    let pairs = schema.fields().iter().zip(&columns).map(|(field, array)| complete_column(field, array));
    let (fields, columns): (Vec<_>, Vec<_>) = pairs.collect::<Result<_, _>>()?;
    RecordBatch::try_new(Arc::new(Schema::new_with_metadata(fields, schema.metadata.clone())), columns)
}

/// `schema`, which has columns of `table`, with every category of its enums listed.
pub fn complete_schema(table: &TableSnapshot, schema: &SchemaRef) -> boundlib::Result<SchemaRef> {
    if !has_enum(schema) {
        return Ok(schema.clone());
    }
    let names: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    let is_whole = SchemaRef::ptr_eq(schema, table.schema());
    // Even no rows come with their dictionaries.
    Ok(complete_batch(table.take(&[], (!is_whole).then_some(&names))?)?.schema())
}

/// `rows`, which are read from `table`, with every category of their enums listed.
pub fn complete_rows<R: RecordBatchReader>(
    table: &TableSnapshot,
    rows: R,
) -> boundlib::Result<impl RecordBatchReader + use<R>> {
    let schema = complete_schema(table, &rows.schema())?;
    let is_needed = has_enum(&schema);
    let batches = rows.map(move |batch| if is_needed { complete_batch(batch?) } else { batch });
    Ok(RecordBatchIterator::new(batches, schema))
}

/// `schema` with only the metadata that may be carried to another table's columns.
pub fn without_types(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| {
        let kept = field.metadata().iter().filter(|(key, _)| !key.starts_with(PREFIX));
        field.as_ref().clone().with_metadata(kept.collect::<Metadata>())
    });
    Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), schema.metadata.clone()))
}

/// Empties the stored lists, which may name deleted values. The dictionaries still have every category.
fn empty_lists(library: &Library) -> boundlib::Result<()> {
    let mut change = MetadataChange::default();
    change.wherever_set = vec![(ENUM.into(), Some(String::new()))];
    for name in library.names()? {
        if library.kind(&name)? == Some(MemberKind::Table) {
            let table = library.table(&name)?;
            if has_enum(&*table.schema()?) {
                table.set_metadata(&change)?;
            }
        }
    }
    Ok(())
}

/// [`Library::compact_with`], where an erase also reaches Polars' lists of categories.
pub fn compact(library: &Library, options: &CompactOptions) -> boundlib::Result<Compaction> {
    if options.erase {
        empty_lists(library)?;
    }
    library.compact_with(options)
}
