//! JSON text, byte by byte.

/// Each byte, and whether it is within a string.
pub(super) fn quoting(json: &[u8]) -> impl Iterator<Item = (u8, bool)> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    json.iter().map(move |&byte| {
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        (byte, is_quoted)
    })
}

/// Valid JSON without the white space between its tokens.
pub(super) fn compact(json: &[u8]) -> impl Iterator<Item = u8> {
    quoting(json)
        .filter_map(|(byte, is_quoted)| (is_quoted || !byte.is_ascii_whitespace()).then_some(byte))
}
