use bytes::Bytes;
use proptest::prelude::*;

use super::{codecs, seeded};
use crate::compression::{Codec, Compressor, Decompressor};
use crate::record::BatchError;

/// Compresses somewhat, and has matches that reach across blocks.
fn text(len: usize, seed: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let words: Vec<Vec<u8>> = (0..200)
        .map(|_| (0..12).map(|_| rng.u8(..)).collect())
        .collect();
    std::iter::repeat_with(|| &words[rng.usize(..200)])
        .flatten()
        .copied()
        .take(len)
        .collect()
}

fn compress(codec: Codec, input: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    Compressor::default()
        .compress(codec, input, &mut out)
        .unwrap();
    out
}

fn inflate(codec: Codec, input: &[u8], limit: usize) -> Result<Bytes, BatchError> {
    Decompressor::default().decompress(codec, input, limit)
}

proptest! {
    #![proptest_config(seeded(6))]

    #[test]
    fn reused_contexts_and_buffers_keep_every_output_intact(
        lens in prop::collection::vec(0..90_000usize, 1..6),
    ) {
        let (mut compressor, mut decompressor) = (Compressor::default(), Decompressor::default());
        let mut held = Vec::new();
        for (len, codec) in lens.iter().flat_map(|len| codecs().map(move |codec| (*len, codec))) {
            let input = text(len, codec as u64);
            let mut out = b"kept".to_vec();
            compressor.compress(codec, &input, &mut out).unwrap();
            let compressed = out.strip_prefix(b"kept").unwrap();
            held.push((decompressor.decompress(codec, compressed, usize::MAX).unwrap(), input));
            if held.len() == 3 {
                held.remove(0);
            }
            prop_assert!(held.iter().all(|(output, input)| output == input), "{}", codec);
        }
    }
}

#[test]
fn the_limit_is_exact() {
    let input = text(70_000, 0);
    for codec in codecs() {
        let compressed = compress(codec, &input);
        assert!(
            inflate(codec, &compressed, 70_000).unwrap() == input,
            "{codec}"
        );
        for limit in [0, 1000, 69_999] {
            assert_eq!(
                inflate(codec, &compressed, limit).err(),
                Some(BatchError::TooLarge { limit }),
                "{codec}"
            );
        }
    }
}

#[test]
fn frames_one_after_another_are_all_read() {
    for codec in codecs() {
        let both = [compress(codec, b"first "), compress(codec, b"second")].concat();
        assert_eq!(
            inflate(codec, &both, 100).unwrap(),
            "first second",
            "{codec}"
        );
    }
}

#[test]
fn a_cut_stream_is_corrupt_and_does_not_spoil_the_next() {
    let input = text(3000, 0);
    let mut decompressor = Decompressor::default();
    for codec in codecs().filter(|&codec| codec != Codec::None) {
        let whole = compress(codec, &input);
        for len in [0, 3, whole.len() / 2, whole.len() - 1] {
            let result = decompressor.decompress(codec, &whole[..len], 1 << 20);
            assert!(
                matches!(result, Err(BatchError::Corrupt(_))),
                "{codec} cut to {len}"
            );
            assert!(decompressor.decompress(codec, &whole, 1 << 20).unwrap() == input);
        }
    }
}

#[test]
fn a_buffer_is_used_again_once_its_reader_is_done() {
    let mut decompressor = Decompressor::default();
    let mut inflate = |len| {
        decompressor
            .inflate(2, Codec::None, &vec![0; len], 1 << 20)
            .unwrap()
    };
    assert_eq!(inflate(1000).1, 1000);
    let (held, pinned) = inflate(900);
    assert_eq!(pinned, 1000);
    assert_eq!(inflate(800).1, 800);
    drop(held);
    assert_eq!(
        inflate(10).1,
        10,
        "a small batch must not pin a large buffer"
    );
}

#[cfg(feature = "snappy")]
#[test]
fn snappy_is_read_raw_and_with_garbled_versions() {
    let input = text(50_000, 0);
    let raw = snap::raw::Encoder::new().compress_vec(&input).unwrap();
    let mut garbled = compress(Codec::Snappy, &input);
    garbled[8..16].copy_from_slice(&[1, 0, 0, 0, 1, 0, 0, 0]);
    for compressed in [raw, garbled] {
        assert!(inflate(Codec::Snappy, &compressed, 1 << 20).unwrap() == input);
    }
}

#[cfg(feature = "snappy")]
#[test]
fn a_snappy_block_is_not_believed_about_a_size_it_cannot_have() {
    let gigabyte = [0x80, 0x80, 0x80, 0x80, 0x04, 0, 0];
    assert!(matches!(
        inflate(Codec::Snappy, &gigabyte, 1 << 20),
        Err(BatchError::Corrupt(_))
    ));
}

#[cfg(feature = "lz4")]
#[test]
fn lz4_is_read_with_every_option_of_its_frame_format() {
    use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

    let input = text(150_000, 0);
    for (mode, size) in [
        (BlockMode::Linked, BlockSize::Max64KB),
        (BlockMode::Independent, BlockSize::Max4MB),
    ] {
        let info = FrameInfo::new()
            .block_mode(mode)
            .block_size(size)
            .block_checksums(true)
            .content_checksum(true)
            .content_size(Some(150_000));
        let skippable = vec![0x53, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 9];
        let mut encoder = FrameEncoder::with_frame_info(info, skippable);
        std::io::Write::write_all(&mut encoder, &input).unwrap();
        assert!(inflate(Codec::Lz4, &encoder.finish().unwrap(), 150_000).unwrap() == input);
    }
}

#[cfg(feature = "lz4")]
#[test]
fn the_wrong_lz4_checksum_passes_in_format_0_alone() {
    let mut wrong = Vec::new();
    Compressor::default()
        .compress_for(0, Codec::Lz4, b"old", &mut wrong)
        .unwrap();
    let passes = |magic, input: &[u8]| {
        Decompressor::default()
            .inflate(magic, Codec::Lz4, input, 100)
            .is_ok()
    };
    assert_eq!(
        [0, 1, 2].map(|magic| passes(magic, &wrong)),
        [true, false, false]
    );
    assert!(passes(0, &compress(Codec::Lz4, b"old")));
}

#[cfg(feature = "zstd")]
#[test]
fn zstd_of_unknown_size_is_read_and_held_to_the_limit() {
    let compressed = zstd::encode_all(&vec![7; 500_000][..], 1).unwrap();
    assert_eq!(
        zstd::zstd_safe::get_frame_content_size(&compressed).unwrap(),
        None
    );
    assert!(inflate(Codec::Zstd, &compressed, 500_000).unwrap() == vec![7; 500_000]);
    assert_eq!(
        inflate(Codec::Zstd, &compressed, 499_999).err(),
        Some(BatchError::TooLarge { limit: 499_999 })
    );
}

#[cfg(not(any(feature = "zstd", feature = "zstd-decode")))]
#[test]
fn a_codec_that_is_left_out_is_named() {
    assert_eq!(
        inflate(Codec::Zstd, b"", 1),
        Err(BatchError::CodecUnavailable(Codec::Zstd))
    );
}
