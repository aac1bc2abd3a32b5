//! The kernels that unpack bits, chosen at run time, and the portable one that they must equal.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "aarch64")]
mod neon;

/// Eight values take a whole number of bytes, whatever their width.
pub const GROUP: usize = 8;
/// A value of this many bits lies within four bytes, wherever it starts.
pub const WIDTH_MAX: usize = 25;
/// What a kernel reads for one group: sixteen bytes for each half of it.
const READ_BYTES: usize = 32;

/// For each value of a group, the four bytes of its half that hold it, and its first bit in them.
struct Lanes {
    bytes: [u8; 32],
    shifts: [u32; GROUP],
}

/// By width. A group's second half starts at its byte `width / 2`.
static LANES: [Lanes; WIDTH_MAX + 1] = {
    let mut all = [const { Lanes { bytes: [0; 32], shifts: [0; GROUP] } }; WIDTH_MAX + 1];
    let mut index = 0;
    while index < all.len() * 32 {
        let (width, lane, byte) = (index / 32, index % 32 / 4, index % 4);
        let bit = lane * width - lane / 4 * (width / 2 * 8);
        all[width].bytes[4 * lane + byte] = (bit / 8 + byte) as u8;
        all[width].shifts[lane] = (bit % 8) as u32;
        index += 1;
    }
    all
};

/// The `index`th value of `width` bits, which is at most 56. Bits past the end of `packed` are zero.
#[inline(always)]
pub fn get(packed: &[u8], width: usize, index: usize) -> u64 {
    let (bit, mask) = (index * width, (1 << width) - 1);
    let rest = packed.get(bit / 8..).unwrap_or_default();
    let word = match rest.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    word >> (bit % 8) & mask
}

fn unpack_portably(packed: &[u8], width: usize, out: &mut [[u32; GROUP]]) {
    for (index, value) in out.as_flattened_mut().iter_mut().enumerate() {
        *value = get(packed, width, index) as u32;
    }
}

/// Fills `out` with values of 1 to `WIDTH_MAX` bits.
#[inline(always)]
pub fn unpack(packed: &[u8], width: usize, out: &mut [[u32; GROUP]]) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the processor has AVX2.
    let done = if has_avx2() { unsafe { avx2::unpack(packed, width, out) } } else { 0 };
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the processor has NEON.
    let done = if std::arch::is_aarch64_feature_detected!("neon") {
        unsafe { neon::unpack(packed, width, out) }
    } else {
        0
    };
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let done = 0;
    if done < out.len() {
        unpack_portably(packed.get(done * width..).unwrap_or_default(), width, &mut out[done..]);
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2")
}

/// Runs `work`, with whatever is inlined into it compiled for the widest vectors that the processor has.
#[inline(always)]
pub fn widest<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        // SAFETY: the processor has AVX2 and BMI2.
        return unsafe { avx2::run(work) };
    }
    work()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_equals_the_portable_one() {
        let mut state = 1_u64;
        let mut random = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 56) as u8
        };
        for width in 1..=WIDTH_MAX {
            for (groups, spare_bytes) in [(1, 0), (5, 0), (40, 0), (40, 7), (40, 64)] {
                let packed: Vec<u8> = (0..groups * width + spare_bytes).map(|_| random()).collect();
                let (mut chosen, mut portable) = (vec![[0; GROUP]; groups], vec![[0; GROUP]; groups]);
                widest(|| unpack(&packed, width, &mut chosen));
                unpack_portably(&packed, width, &mut portable);
                assert_eq!(chosen, portable, "{groups} groups of {width} bits");

                let bit = |at: usize| u32::from(packed[at / 8] >> (at % 8) & 1);
                let last = (0..width).map(|at| bit((groups * GROUP - 1) * width + at) << at).sum::<u32>();
                assert_eq!(chosen[groups - 1][GROUP - 1], last);
            }
        }
    }
}
