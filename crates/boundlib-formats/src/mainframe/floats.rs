//! COMP-1 and COMP-2 to and from their 4 or 8 bytes.

use crate::hex_float;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Floats {
    Ibm,
    /// IEEE 754, as is the next.
    BigEndian,
    LittleEndian,
}

impl Floats {
    pub fn decode(self, bytes: &[u8]) -> f64 {
        let push = |word: u64, byte: &u8| (word << 8) | u64::from(*byte);
        let word = match self {
            Floats::LittleEndian => bytes.iter().rev().fold(0, push),
            _ => bytes.iter().fold(0, push),
        };
        match (self, bytes.len()) {
            (Floats::Ibm, 4) => hex_float::to_f64(word << 32),
            (Floats::Ibm, _) => hex_float::to_f64(word),
            (_, 4) => f32::from_bits(word as u32).into(),
            _ => f64::from_bits(word),
        }
    }

    /// The field's `size` bytes and then zeros, or `None` if the value is outside its range.
    pub fn encode(self, value: f64, size: usize) -> Option<[u8; 8]> {
        let word = match (self, size) {
            (Floats::Ibm, 4) => hex_float::short_from_f64(value)?.into(),
            (Floats::Ibm, _) => hex_float::from_f64(value)?,
            (_, 4) if (value as f32).is_finite() != value.is_finite() => return None,
            (_, 4) => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        };
        Some(match self {
            Floats::LittleEndian => word.to_le_bytes(),
            _ => (word << (64 - 8 * size)).to_be_bytes(),
        })
    }
}
