//! Compression of single chunks.

use crate::{Compression, Error, ErrorKind, Result};

const ZSTD_LEVEL: i32 = 1;
const REST_CHUNKS_MAX: u32 = 32;

/// Compresses while it pays: each chunk that doesn't shrink by a tenth doubles the rest before the next try.
#[derive(Default)]
pub(crate) struct Compressor {
    compression: Compression,
    zstd: Option<zstd::bulk::Compressor<'static>>,
    output: Vec<u8>,
    rest_chunks: u32,
    resting_chunks: u32,
}

impl Compressor {
    pub fn new(compression: Compression) -> Compressor {
        Compressor { compression, ..Compressor::default() }
    }

    /// The bytes to send for `data`, and what was done to them.
    pub fn shrink<'a>(&'a mut self, data: &'a [u8]) -> (Compression, &'a [u8]) {
        if self.resting_chunks > 0 {
            self.resting_chunks -= 1;
        } else if let Some(length) = self.compress(data) {
            if length < data.len() - data.len() / 10 {
                self.rest_chunks = 0;
                return (self.compression, &self.output[..length]);
            }
            self.rest_chunks = (self.rest_chunks * 2).clamp(1, REST_CHUNKS_MAX);
            self.resting_chunks = self.rest_chunks;
        }
        (Compression::None, data)
    }

    fn compress(&mut self, data: &[u8]) -> Option<usize> {
        if self.compression == Compression::None {
            return None;
        }
        let room = lz4_flex::block::get_maximum_output_size(data.len()).max(zstd::compress_bound(data.len()));
        self.output.resize(room.max(self.output.len()), 0);
        if self.compression == Compression::Lz4 {
            return lz4_flex::block::compress_into(data, &mut self.output).ok();
        }
        if self.zstd.is_none() {
            self.zstd = zstd::bulk::Compressor::new(ZSTD_LEVEL).ok();
        }
        self.zstd.as_mut()?.compress_to_buffer(data, &mut self.output[..]).ok()
    }
}

#[derive(Default)]
pub(crate) struct Decompressor {
    zstd: Option<zstd::bulk::Decompressor<'static>>,
}

impl Decompressor {
    /// Fills `data` exactly. Its length, never one that the payload claims, bounds the work.
    pub fn expand(&mut self, compression: Compression, payload: &[u8], data: &mut [u8]) -> Result<()> {
        let length = match compression {
            Compression::None => data.get_mut(..payload.len()).map(|data| {
                data.copy_from_slice(payload);
                payload.len()
            }),
            Compression::Lz4 => lz4_flex::block::decompress_into(payload, data).ok(),
            Compression::Zstd => self.zstd.get_or_insert_default().decompress_to_buffer(payload, data).ok(),
        };
        if length == Some(data.len()) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Checksum, "a compressed chunk doesn't expand to its size"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_expands_to_its_own_size_only() {
        for compression in [Compression::Lz4, Compression::Zstd] {
            let mut compressor = Compressor::new(compression);
            let (used, payload) = compressor.shrink(&[7; 5000]);
            assert_eq!(used, compression);
            let mut data = [0; 5001];
            Decompressor::default().expand(used, payload, &mut data[..5000]).unwrap();
            assert_eq!(data[..5000], [7; 5000]);
            assert!(Decompressor::default().expand(used, payload, &mut data[..4999]).is_err());
            assert!(Decompressor::default().expand(used, payload, &mut data).is_err());
        }
    }

    #[test]
    fn compression_rests_on_noise_and_comes_back() {
        let mut noise = [0; 2000];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        let mut compressor = Compressor::new(Compression::Lz4);
        for _ in 0..40 {
            assert_eq!(compressor.shrink(&noise).0, Compression::None);
        }
        let rested = (0..100).take_while(|_| compressor.shrink(&[0; 2000]).0 == Compression::None).count();
        assert!((16..=REST_CHUNKS_MAX as usize).contains(&rested), "{rested}");
    }
}
