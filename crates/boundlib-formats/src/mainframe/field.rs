//! What an elementary field holds, and its Arrow type.

use arrow_schema::DataType;

use super::edited::Edited;
use super::floats::Floats;

/// The most digits of a 128-bit decimal.
pub(super) const DIGITS_MAX: usize = 38;

#[derive(Debug, Clone)]
pub(super) enum Kind {
    Text {
        justified: bool,
    },
    /// UTF-16, big-endian.
    National,
    /// The double-byte half of the code page, with no shift codes.
    DoubleByte,
    Bytes,
    Number(Number),
    Float,
}

/// An exact number. Its value is the stored digits, then `trailing_zeros` zeros, over 10^`scale`.
#[derive(Debug, Clone)]
pub(super) struct Number {
    pub storage: Storage,
    pub digits: usize,
    pub scale: usize,
    pub trailing_zeros: usize,
}

#[derive(Debug, Clone)]
pub(super) enum Storage {
    Zoned {
        sign: Sign,
        blank_when_zero: bool,
    },
    Packed {
        signed: bool,
    },
    /// Two digits a byte, and no sign.
    BarePacked,
    Binary {
        signed: bool,
        /// In the byte order of the machine that wrote it.
        is_native: bool,
        little_endian: bool,
        /// Whether programs are meant to store values beyond its picture.
        fills_bytes: bool,
    },
    Edited(Edited),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Sign {
    Unsigned,
    Trailing,
    Leading,
    TrailingSeparate,
    LeadingSeparate,
}

impl Sign {
    pub fn is_separate(self) -> bool {
        matches!(self, Sign::TrailingSeparate | Sign::LeadingSeparate)
    }
}

impl Number {
    pub fn is_signed(&self) -> bool {
        match &self.storage {
            Storage::Zoned { sign, .. } => *sign != Sign::Unsigned,
            Storage::Packed { signed } | Storage::Binary { signed, .. } => *signed,
            Storage::BarePacked => false,
            Storage::Edited(edited) => edited.is_signed(),
        }
    }

    /// Programs store binary values beyond their pictures, so the type fits all that `size` bytes hold.
    pub fn data_type(&self, size: usize) -> DataType {
        let whole = self.scale == 0 && self.trailing_zeros == 0;
        let digits = match (&self.storage, size) {
            (Storage::Binary { signed: true, .. }, 4) if whole => return DataType::Int32,
            (Storage::Binary { signed: true, .. }, 8) if whole => return DataType::Int64,
            (Storage::Binary { signed: false, .. }, 8) if whole => return DataType::UInt64,
            (Storage::Binary { .. }, 16..) => DIGITS_MAX,
            (Storage::Binary { signed, .. }, _) => {
                (1u128 << (8 * size - usize::from(*signed))).ilog10() as usize + 1
            }
            _ => self.digits,
        } + self.trailing_zeros;
        match (self.scale, digits) {
            (0, ..=9) => DataType::Int32,
            (0, ..=18) => DataType::Int64,
            (scale, _) => DataType::Decimal128(digits.max(scale).min(DIGITS_MAX) as u8, scale as i8),
        }
    }
}

impl Kind {
    /// Whether any bytes at all, blanks too, spell a number.
    pub fn is_binary(&self) -> bool {
        matches!(
            self,
            Kind::Float | Kind::Number(Number { storage: Storage::Binary { .. } | Storage::BarePacked, .. })
        )
    }

    pub fn data_type(&self, size: usize, floats: Floats) -> DataType {
        match self {
            Kind::Text { .. } | Kind::National | Kind::DoubleByte => DataType::Utf8,
            Kind::Bytes => DataType::Binary,
            Kind::Number(number) => number.data_type(size),
            Kind::Float if floats != Floats::Ibm && size == 4 => DataType::Float32,
            // A short hexadecimal float has a wider range than Float32.
            Kind::Float => DataType::Float64,
        }
    }
}
