//! Arrow's extension types, whose parameters give stored values their meaning: a period's length, a tensor's shape.

use arrow_schema::{DataType, Field};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::types::child_fields;

/// Most parameters are JSON, which writers space and order as they like.
fn parameters(field: &Field) -> Value {
    let text = field.extension_type_metadata().unwrap_or_default();
    match serde_json::from_str(text) {
        Ok(Value::Object(mut entries)) => {
            // The type of an interval's ends is that of its stored values, which may be cast.
            entries.retain(|key, value| key != "subtype" && !value.is_null());
            Value::Object(entries)
        }
        Ok(value) => value,
        Err(_) if text.is_empty() => Value::Object(serde_json::Map::new()),
        Err(_) => text.into(),
    }
}

/// Fails if the two have different extension types, at any depth. Plain values may stand for any.
pub(super) fn check_same(stored: &Field, incoming: &Field) -> Result<()> {
    if let Some((ours, theirs)) = stored.extension_type_name().zip(incoming.extension_type_name()) {
        let is_same_text = stored.extension_type_metadata() == incoming.extension_type_metadata();
        if ours != theirs || !(is_same_text || parameters(stored) == parameters(incoming)) {
            let (ours, theirs) = ((ours, parameters(stored)), (theirs, parameters(incoming)));
            return Err(Error::Schema(format!("{} {} is not {} {}", theirs.0, theirs.1, ours.0, ours.1)));
        }
    }
    let theirs = child_fields(incoming.data_type());
    for (position, ours) in child_fields(stored.data_type()).iter().enumerate() {
        let their = theirs.get(position);
        let their = match stored.data_type() {
            DataType::Struct(_) if their.is_none_or(|their| their.name() != ours.name()) => {
                theirs.iter().find(|their| their.name() == ours.name())
            }
            _ => their,
        };
        their.map_or(Ok(()), |their| check_same(ours, their))?;
    }
    Ok(())
}
