//! IBM hexadecimal floating point: a sign, a power of 16 biased by 64, and a 56-bit fraction.

const FRACTION: u64 = (1 << 56) - 1;
const SIGN: u64 = 1 << 63;

/// The nearest double. A shorter float is the same with zeros after it.
#[inline]
pub(crate) fn to_f64(word: u64) -> f64 {
    let exponent = (word >> 56) & 0x7F;
    let unit = f64::from_bits((word & SIGN) | ((4 * exponent + 1023 - 256 - 56) << 52));
    (word & FRACTION) as i64 as f64 * unit
}

/// Exact, or `None` outside the range of about 5.4e-79 to 7.2e75.
#[inline]
pub(crate) fn from_f64(value: f64) -> Option<u64> {
    let bits = value.to_bits();
    if value == 0.0 {
        return Some(bits);
    }
    let power = ((bits >> 52) & 0x7FF) as i64 - 1023;
    let exponent = u64::try_from((power >> 2) + 65).ok().filter(|&exponent| exponent < 128)?;
    let fraction = ((bits & ((1 << 52) - 1)) | (1 << 52)) << (power & 3);
    Some((bits & SIGN) | (exponent << 56) | fraction)
}

/// The nearest 4-byte float.
pub(crate) fn short_from_f64(value: f64) -> Option<u32> {
    let long = from_f64(value)?;
    let (head, fraction) =
        ((long >> 32) as u32 & 0xFF00_0000, (((long & FRACTION) + (1 << 31)) >> 32) as u32);
    match fraction {
        ..0x0100_0000 => Some(head | fraction),
        _ if head & 0x7F00_0000 == 0x7F00_0000 => None,
        _ => Some(head + 0x0110_0000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_values() {
        for (word, value) in
            [(0, 0.0), (0x4110 << 48, 1.0), (0xC276_A000 << 32, -118.625), (0x4028 << 48, 0.15625)]
        {
            assert_eq!(to_f64(word), value);
            assert_eq!(from_f64(value), Some(word));
        }
        assert_eq!(short_from_f64(0.1), Some(0x4019_999A));
        assert_eq!(short_from_f64(0.999_999_999), Some(0x4110_0000));
        for value in [1e76, 1e-80, 5e-324, f64::INFINITY, f64::NAN] {
            assert_eq!(from_f64(value), None);
        }
    }

    #[test]
    fn doubles_in_range_survive() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let value =
                (random.f64() + 1.0) * 2f64.powi(random.i32(-260..252)) * [1.0, -1.0][random.usize(..2)];
            assert_eq!(from_f64(value).map(to_f64), Some(value));
        }
    }
}
