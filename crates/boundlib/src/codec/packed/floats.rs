//! Floats as whole numbers of some decimal digit, after ALP (Afroozeh, Kuffo and Boncz, 2023).
//!
//! A value comes back by one correctly rounded division, which is also what parsing its decimal text gives.
//! So every float that was a short decimal takes this form, and the rest are exceptions.

/// Each is exact.
pub(super) const POWERS: [f64; 19] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18];
/// 2^52 + 2^51. Adding it leaves a small integer in a double's low bits, which vector units can do where they
/// have no conversion.
const ROUNDER: f64 = 6_755_399_441_055_744.0;
/// An exception costs about its own bits and this many more, for its position.
const POSITION_BITS: f64 = 8.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Float {
    Single,
    Double,
}

impl Float {
    #[inline(always)]
    fn value(self, bits: i64) -> f64 {
        match self {
            Float::Single => f32::from_bits(bits as u32).into(),
            Float::Double => f64::from_bits(bits as u64),
        }
    }

    /// Larger whole numbers would save little, and any float is near one of them.
    fn whole_max(self) -> f64 {
        match self {
            Float::Single => (1_u64 << 22) as f64,
            Float::Double => (1_u64 << 46) as f64,
        }
    }

    /// The bits of the float that `whole` stands for.
    #[inline(always)]
    pub fn restore(self, whole: u64, power: f64) -> u64 {
        let value = (f64::from_bits(ROUNDER.to_bits().wrapping_add(whole)) - ROUNDER) / power;
        match self {
            Float::Single => (value as f32).to_bits().into(),
            Float::Double => value.to_bits(),
        }
    }

    /// The whole number nearest to the float, and whether it gives back every bit.
    #[inline(always)]
    pub fn scale(self, bits: i64, power: f64) -> (i64, bool) {
        let scaled = self.value(bits) * power;
        let whole = (scaled + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits());
        (whole as i64, (scaled.abs() < self.whole_max()) & (self.restore(whole, power) == bits as u64))
    }

    /// Whether any number of digits would do. If some would, so would the most that fit.
    pub fn is_decimal(self, bits: i64) -> bool {
        let fitting = POWERS.partition_point(|power| self.value(bits).abs() * power < self.whole_max());
        self.scale(bits, POWERS[fitting.saturating_sub(1)]).1
    }

    /// The number of digits that stores `sample` in the fewest bits, unless most of it would be exceptions.
    pub fn digits(self, sample: &[i64]) -> Option<usize> {
        let exception_bits = POSITION_BITS + if self == Float::Single { 32.0 } else { 64.0 };
        let mut best: Option<(f64, usize)> = None;
        for (digits, &power) in POWERS.iter().enumerate() {
            let missed = sample.iter().filter(|&&bits| !self.scale(bits, power).1).count();
            let bits = digits as f64 * std::f64::consts::LOG2_10
                + exception_bits * missed as f64 / sample.len() as f64;
            if 2 * missed < sample.len() && best.is_none_or(|(least, _)| bits < least) {
                best = Some((bits, digits));
            }
            if missed == 0 {
                break;
            }
        }
        best.map(|(_, digits)| digits)
    }
}
