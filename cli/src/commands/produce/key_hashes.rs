//! What each of the library's partitioners makes of a key, before it divides by the partition count.
//!
//! The library has no public call for this. The tests of restores hold these against its producer.

pub const COUNT: usize = 4;
/// The index of the default partitioner's hash.
pub const MURMUR2: usize = 0;

pub type KeyHashes = [u32; COUNT];

/// For `murmur2`, `consistent_random`, `fnv1a` and `fnv1a_reference`.
pub fn of(key: &[u8]) -> KeyHashes {
    const POSITIVE: u32 = i32::MAX as u32;
    let step = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
    let fnv1a = key.iter().fold(0x811c_9dc5, step);
    [
        murmur2(key) & POSITIVE,
        crc32fast::hash(key),
        (fnv1a as i32).unsigned_abs(),
        fnv1a & POSITIVE,
    ]
}

fn murmur2(key: &[u8]) -> u32 {
    let scale = |number: u32| number.wrapping_mul(0x5bd1_e995);
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for bytes in key.chunks(4) {
        let word = (bytes.iter()).rfold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = match bytes.len() {
            4 => scale(hash) ^ scale(scale(word) ^ (scale(word) >> 24)),
            _ => scale(hash ^ word),
        };
    }
    hash = scale(hash ^ (hash >> 13));
    hash ^ (hash >> 15)
}
