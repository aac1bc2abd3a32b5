//! Arrow types in few words.

use boundlib::arrow_schema::{DataType, Field, TimeUnit};

/// A type as `--type` spells it.
pub(crate) fn type_name(data_type: &DataType) -> String {
    let unit = |unit: &TimeUnit| match unit {
        TimeUnit::Second => "s",
        TimeUnit::Millisecond => "ms",
        TimeUnit::Microsecond => "us",
        TimeUnit::Nanosecond => "ns",
    };
    let of = |field: &Field| type_name(field.data_type());
    match data_type {
        DataType::Boolean => "bool".into(),
        DataType::Utf8 => "string".into(),
        DataType::LargeUtf8 => "large_string".into(),
        DataType::Date32 => "date".into(),
        DataType::Time32(time) | DataType::Time64(time) => format!("time[{}]", unit(time)),
        DataType::Duration(time) => format!("duration[{}]", unit(time)),
        DataType::Timestamp(time, None) => format!("timestamp[{}]", unit(time)),
        DataType::Timestamp(time, Some(zone)) => format!("timestamp[{},{zone}]", unit(time)),
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            format!("decimal({precision},{scale})")
        }
        DataType::Dictionary(_, values) if values.is_string() => "category".into(),
        DataType::Dictionary(_, values) => format!("category<{}>", type_name(values)),
        DataType::List(item) | DataType::LargeList(item) => format!("list<{}>", of(item)),
        DataType::FixedSizeList(item, length) => format!("list<{}>[{length}]", of(item)),
        DataType::Map(entries, _) => of(entries).replacen("struct", "map", 1),
        DataType::Struct(fields) => {
            let members: Vec<_> =
                fields.iter().map(|field| format!("{}: {}", field.name(), of(field))).collect();
            format!("struct<{}>", members.join(", "))
        }
        other if other.is_nested() => other.to_string(),
        other => other.to_string().to_lowercase(),
    }
}
