//! Export. The number of rows comes before them, so they wait in a temporary file.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Seek, Write};

use arrow_array::{Array, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{DataType, Field, Schema};
use serde_json::{Map, Value, json};

use super::{ATTRIBUTES_KEY, Column, KEY_SEQUENCE_KEY, OID_KEY, TYPE_KEY};
use crate::export::Export;
use crate::metadata::{FORMAT, LABEL, LENGTH};
use crate::spool::in_temporary_file;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    /// One JSON object.
    Nested,
    /// NDJSON: the object without rows, and then a row on each line.
    Lines,
}

pub(crate) fn write(form: Form, export: Export<'_>) -> Result<()> {
    let Export { schema, batches, output, options, .. } = export;
    let mut attributes: BTreeMap<String, String> = schema
        .metadata()
        .get(ATTRIBUTES_KEY)
        .and_then(|json| serde_json::from_str(json).ok())
        .unwrap_or_default();
    let given = options.name.as_deref().unwrap_or("DATA");
    // A file named dm.json holds DM.
    let name = attributes
        .remove("name")
        .filter(|name| name.eq_ignore_ascii_case(given))
        .unwrap_or_else(|| given.to_uppercase());
    let columns = schema.fields().iter().map(|field| describe(field, &name)).collect::<Result<Vec<_>>>()?;

    let (mut spool, mut rows) = (BufWriter::new(tempfile::tempfile().map_err(in_temporary_file)?), 0);
    for batch in batches {
        let batch = batch?;
        spool.write_all(&spell(&batch, &columns, rows, form)?).map_err(in_temporary_file)?;
        rows += batch.num_rows();
    }
    let mut spool = spool.into_inner().map_err(|error| in_temporary_file(error.into_error()))?;
    spool.rewind()?;

    let head = head(&schema, attributes, &name, &columns, rows).to_string();
    let (start, end) = match form {
        Form::Nested => (format!("{},\"rows\":[", &head[..head.len() - 1]), "\n]}\n"),
        Form::Lines => (head, "\n"),
    };
    output.write_all(start.as_bytes())?;
    io::copy(&mut spool, output)?;
    Ok(output.write_all(end.as_bytes())?)
}

/// The attributes in the standard's order.
fn head(
    schema: &Schema,
    mut kept: BTreeMap<String, String>,
    name: &str,
    columns: &[Column],
    rows: usize,
) -> Value {
    let mut kept = |key: &str| kept.remove(key).map(Value::from);
    let attributes = [
        (
            "datasetJSONCreationDateTime",
            Some(chrono::Utc::now().format("%Y-%m-%dT%H:%M:%SZ").to_string().into()),
        ),
        ("datasetJSONVersion", Some("1.1.0".into())),
        ("originator", kept("originator")),
        ("sourceSystem", Some(json!({"name": "Boundlib", "version": env!("CARGO_PKG_VERSION")}))),
        ("studyOID", kept("studyOID")),
        ("metaDataVersionOID", kept("metaDataVersionOID")),
        ("metaDataRef", kept("metaDataRef")),
        ("itemGroupOID", kept("itemGroupOID").or(Some(format!("IG.{name}").into()))),
        ("records", Some(rows.into())),
        ("name", Some(name.into())),
        ("label", Some(schema.metadata().get(LABEL).map_or("", String::as_str).into())),
        ("columns", Some(json!(columns))),
    ];
    attributes
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value?)))
        .collect::<Map<_, _>>()
        .into()
}

fn describe(field: &Field, table: &str) -> Result<Column> {
    let metadata = |key: &str| field.metadata().get(key).cloned();
    let number = |key: &str| metadata(key)?.parse().ok().filter(|&number| number > 0);
    let among = |types: &[&'static str]| {
        types.iter().copied().find(|&known| metadata(TYPE_KEY).as_deref() == Some(known)).unwrap_or(types[0])
    };
    let value_type =
        if let DataType::Dictionary(_, values) = field.data_type() { values } else { field.data_type() };
    let (data_type, target) = match value_type {
        DataType::Boolean => ("boolean", None),
        DataType::Date32 => ("date", Some("integer")),
        DataType::Timestamp(..) | DataType::Date64 => ("datetime", Some("integer")),
        DataType::Time32(_) | DataType::Time64(_) => ("time", Some("integer")),
        other if other.is_integer() => ("integer", None),
        other if other.is_floating() => (among(&["double", "float"]), None),
        other if other.is_numeric() => ("decimal", Some("decimal")),
        other if other.is_string() || other.is_null() => {
            (among(&["string", "date", "datetime", "time", "URI"]), None)
        }
        other => {
            return Err(Error::Unsupported(format!(
                "column {:?}: Dataset-JSON has no type for {other}. Leave it out with --columns.",
                field.name()
            )));
        }
    };
    Ok(Column {
        item_oid: metadata(OID_KEY).unwrap_or_else(|| format!("IT.{table}.{}", field.name())),
        name: field.name().clone(),
        label: metadata(LABEL).unwrap_or_default(),
        data_type: data_type.into(),
        target_data_type: target.map(String::from),
        // The length of a SAS number is that of its bytes, which means nothing here.
        length: number(LENGTH).filter(|_| value_type.is_string() || metadata(OID_KEY).is_some()),
        display_format: metadata(FORMAT),
        key_sequence: number(KEY_SEQUENCE_KEY),
    })
}

/// Each row comes after what parts it from the one before.
fn spell(batch: &RecordBatch, columns: &[Column], rows_before: usize, form: Form) -> Result<Vec<u8>> {
    let options = FormatOptions::new().with_display_error(false);
    let arrays = batch
        .columns()
        .iter()
        .map(|array| Ok((ArrayFormatter::try_new(array, &options)?, array.logical_nulls())));
    let (arrays, mut text) = (arrays.collect::<Result<Vec<_>>>()?, Vec::new());
    for row in 0..batch.num_rows() {
        text.extend_from_slice(if form == Form::Nested && rows_before + row > 0 { b",\n[" } else { b"\n[" });
        for (index, ((values, nulls), column)) in arrays.iter().zip(columns).enumerate() {
            let refused = |why: &dyn std::fmt::Display| {
                Error::Unsupported(format!("row {}, column {:?}: {why}.", rows_before + row, column.name))
            };
            text.extend_from_slice(if index > 0 { b"," } else { b"" });
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                text.extend_from_slice(b"null");
                continue;
            }
            let value = values.value(row).try_to_string().map_err(|error| refused(&error))?;
            match column.data_type.as_str() {
                "double" | "float" if !value.parse().is_ok_and(f64::is_finite) => {
                    return Err(refused(&format!("Dataset-JSON has no {value}. Make it null")));
                }
                "double" | "float" | "integer" | "boolean" => text.extend_from_slice(value.as_bytes()),
                _ => text.extend_from_slice(Value::from(value).to_string().as_bytes()),
            }
        }
        text.push(b']');
    }
    Ok(text)
}
