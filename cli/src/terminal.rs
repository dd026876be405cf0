//! Keeps other people's bytes from steering a terminal, and reads the escapes that people type.

/// Control characters, and the marks that reorder the text around them.
pub fn steers(c: char) -> bool {
    (c.is_control() && c != '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Appends `bytes` as visible text: whatever [`steers`] or is not UTF-8 becomes `\n` or `\xNN`.
pub fn escape(bytes: &[u8], out: &mut Vec<u8>) {
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            let mut room = [0; 4];
            let bytes = c.encode_utf8(&mut room).as_bytes();
            match steers(c) {
                true => out.extend(bytes.escape_ascii()),
                false => out.extend(bytes),
            }
        }
        out.extend(chunk.invalid().escape_ascii());
    }
}

/// [`escape`], as a string.
pub fn escaped(text: &str) -> String {
    let mut out = Vec::new();
    escape(text.as_bytes(), &mut out);
    String::from_utf8_lossy(&out).into_owned()
}

/// Reads `\n`, `\r`, `\t`, `\\` and `\xNN` in a flag. As in kcat, any other backslash is itself.
pub fn unescape(text: &str) -> Vec<u8> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16).map(|n| n as u8);
    let (mut out, mut rest) = (Vec::new(), text.as_bytes());
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => return out,
            [b'\\', b'n', tail @ ..] => (b'\n', tail),
            [b'\\', b'r', tail @ ..] => (b'\r', tail),
            [b'\\', b't', tail @ ..] => (b'\t', tail),
            [b'\\', b'\\', tail @ ..] => (b'\\', tail),
            [b'\\', b'x', high, low, tail @ ..] => match hex(high).zip(hex(low)) {
                Some((high, low)) => (high << 4 | low, tail),
                None => (b'\\', &rest[1..]),
            },
            [byte, tail @ ..] => (*byte, tail),
        };
        out.push(byte);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn text_stays_and_controls_become_visible() {
        assert_eq!(
            escaped("é \"\t\x1b[2J\n\u{9b}"),
            "é \"\t\\x1b[2J\\n\\xc2\\x9b"
        );
    }

    #[test]
    fn typed_escapes_become_bytes() {
        assert_eq!(unescape(r"\t\x1f\\n\q\xg1\"), b"\t\x1f\\n\\q\\xg1\\");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn escaped_bytes_are_harmless_text(bytes: Vec<u8>) {
            let mut out = Vec::new();
            escape(&bytes, &mut out);
            let text = String::from_utf8(out).unwrap();
            prop_assert!(!text.contains(steers));
            if !bytes.contains(&b'\\') {
                prop_assert_eq!(unescape(&text), bytes);
            }
        }
    }
}
