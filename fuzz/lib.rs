//! What the fuzz targets share.

/// Turns the fuzzer's bytes into an input.
///
/// Random bytes seldom get far into a message or a codec. So if `data` begins with an odd byte,
/// the rest is a list of edits to something valid; otherwise it is the input itself.
pub fn input(data: &[u8], valid: impl FnOnce(u8) -> Vec<u8>) -> Vec<u8> {
    let Some((&mode, rest)) = data.split_first() else {
        return Vec::new();
    };
    if mode % 2 == 0 {
        return rest.to_vec();
    }
    let mut bytes = valid(mode / 2);
    for &[action, high, low, byte] in rest.as_chunks().0 {
        let at = usize::from(u16::from_be_bytes([high, low])) % (bytes.len() + 1);
        match action % 8 {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, byte),
            2 if at < bytes.len() => _ = bytes.remove(at),
            _ if at < bytes.len() => bytes[at] = byte,
            _ => bytes.push(byte),
        }
    }
    bytes
}
