//! Unpacking with NEON: four values at a time.

use std::arch::aarch64::*;

use super::{GROUP, LANES, READ_BYTES};

/// Returns how many groups it filled: it stops where a read would pass the end of `packed`.
#[inline]
#[target_feature(enable = "neon")]
pub fn unpack(packed: &[u8], width: usize, out: &mut [[u32; GROUP]]) -> usize {
    let (lanes, mask) = (&LANES[width], vdupq_n_u32((1 << width) - 1));
    let halves = [0, 1].map(|half| {
        // SAFETY: each slice is at least 16 bytes long.
        let (bytes, shifts) = unsafe {
            (vld1q_u8(lanes.bytes[16 * half..].as_ptr()), vld1q_u32(lanes.shifts[4 * half..].as_ptr()))
        };
        // NEON shifts right by shifting left a negative distance.
        (bytes, vnegq_s32(vreinterpretq_s32_u32(shifts)))
    });
    for (done, values) in out.iter_mut().enumerate() {
        let Some(group) = packed.get(done * width..done * width + READ_BYTES) else { return done };
        for (half, (bytes, shifts)) in halves.into_iter().enumerate() {
            // SAFETY: `width` is at most 25, as it indexed `LANES`, so the half lies in the 32 bytes of `group`.
            let loaded = unsafe { vld1q_u8(group.as_ptr().add(half * (width / 2))) };
            let words = vshlq_u32(vreinterpretq_u32_u8(vqtbl1q_u8(loaded, bytes)), shifts);
            // SAFETY: the slice is at least four values long.
            unsafe { vst1q_u32(values[4 * half..].as_mut_ptr(), vandq_u32(words, mask)) };
        }
    }
    out.len()
}
