//! NaN and the infinities, which JSON has no numbers for. They are written as the strings that Spark, BigQuery and
//! Protocol Buffers use, where Arrow's encoder would write null.

use std::sync::{Arc, LazyLock};

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, Float64Array};
use arrow_json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow_schema::{ArrowError, DataType, FieldRef};

const NAN: &str = "\"NaN\"";
const INFINITY: &str = "\"Infinity\"";
const MINUS_INFINITY: &str = "\"-Infinity\"";

/// How values of any type are written.
pub(crate) static ENCODING: LazyLock<EncoderOptions> = LazyLock::new(|| {
    EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Floats))
});
static FINITE: LazyLock<EncoderOptions> = LazyLock::new(EncoderOptions::default);

#[inline]
pub(super) fn is_word(value: &str) -> bool {
    matches!(value, NAN | INFINITY | MINUS_INFINITY)
}

#[derive(Debug)]
struct Floats;

impl EncoderFactory for Floats {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        if !array.data_type().is_floating() {
            return Ok(None);
        }
        let values = crate::arrays::cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
        let encoder = FloatEncoder { values, finite: make_encoder(field, array, &FINITE)? };
        Ok(Some(NullableEncoder::new(Box::new(encoder), array.nulls().cloned())))
    }
}

struct FloatEncoder<'a> {
    values: Float64Array,
    finite: NullableEncoder<'a>,
}

impl Encoder for FloatEncoder<'_> {
    fn encode(&mut self, index: usize, out: &mut Vec<u8>) {
        let word = match self.values.value(index) {
            f64::INFINITY => INFINITY,
            f64::NEG_INFINITY => MINUS_INFINITY,
            value if value.is_nan() => NAN,
            _ => return self.finite.encode(index, out),
        };
        out.extend_from_slice(word.as_bytes());
    }
}
