//! Writes a JSON line straight into the caller's buffer.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use steady_kafka::codec::Part;

use crate::terminal;

/// A received record, to be written.
pub struct Line<'a, H> {
    pub topic: &'a str,
    pub partition: i32,
    pub partition_count: Option<i32>,
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: H,
    pub decoded: &'a [Part],
}

impl<'h, H: Iterator<Item = (&'h [u8], Option<&'h [u8]>)>> Line<'_, H> {
    /// Appends the line, with its newline. It is safe on a terminal.
    pub fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(br#"{"topic":"#);
        write_bytes(Some(self.topic.as_bytes()), out);
        out.extend_from_slice(br#","partition":"#);
        write_number(self.partition.into(), out);
        out.extend_from_slice(br#","offset":"#);
        write_number(self.offset, out);
        out.extend_from_slice(br#","timestamp":"#);
        match self.timestamp {
            Some(millis) => write_number(millis, out),
            None => out.extend_from_slice(b"null"),
        }
        out.push(b',');
        write_pair(self.key, self.value, out);
        out.extend_from_slice(br#","headers":"#);
        write_headers(self.headers, out);
        if let Some(count) = self.partition_count {
            out.extend_from_slice(br#","partition_count":"#);
            write_number(count.into(), out);
        }
        out.extend_from_slice(match self.decoded {
            [] => b"",
            [Part::Key] => br#","decoded":["key"]"#,
            [_] => br#","decoded":["value"]"#,
            _ => br#","decoded":["key","value"]"#,
        });
        out.extend_from_slice(b"}\n");
    }
}

/// Appends the list that is a line's member `headers`.
pub fn write_headers<'h>(
    headers: impl Iterator<Item = (&'h [u8], Option<&'h [u8]>)>,
    out: &mut Vec<u8>,
) {
    out.push(b'[');
    for (index, (name, value)) in headers.enumerate() {
        out.extend_from_slice(if index == 0 { b"{" } else { b",{" });
        write_pair(Some(name), value, out);
        out.push(b'}');
    }
    out.push(b']');
}

/// Appends a number in decimal.
#[inline]
pub fn write_number(number: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn write_pair(key: Option<&[u8]>, value: Option<&[u8]>, out: &mut Vec<u8>) {
    out.extend_from_slice(br#""key":"#);
    write_bytes(key, out);
    out.extend_from_slice(br#","value":"#);
    write_bytes(value, out);
}

fn write_bytes(bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    let Some(bytes) = bytes else {
        return out.extend_from_slice(b"null");
    };
    // Without an early exit, the compiler tests many bytes at a time.
    if bytes.iter().fold(true, |all, &byte| all & is_plain(byte)) {
        out.push(b'"');
        out.extend_from_slice(bytes);
        out.push(b'"');
    } else if let Ok(text) = str::from_utf8(bytes) {
        write_text(text, out);
    } else {
        out.extend_from_slice(br#"{"base64":""#);
        let start = out.len();
        out.resize(start + bytes.len().div_ceil(3) * 4, 0);
        // The room is exactly enough.
        let _ = BASE64_STANDARD.encode_slice(bytes, &mut out[start..]);
        out.extend_from_slice(br#""}"#);
    }
}

/// Whether a byte is a character that needs no escape.
#[inline]
fn is_plain(byte: u8) -> bool {
    (b' '..=b'~').contains(&byte) & (byte != b'"') & (byte != b'\\')
}

/// `serde_json` would leave DEL and the controls past it as they are, since JSON allows that.
fn write_text(mut rest: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    loop {
        let plain = rest.bytes().take_while(|&byte| is_plain(byte)).count();
        out.extend_from_slice(&rest.as_bytes()[..plain]);
        let mut chars = rest[plain..].chars();
        match chars.next() {
            None => return out.push(b'"'),
            Some('"') => out.extend_from_slice(br#"\""#),
            Some('\\') => out.extend_from_slice(br"\\"),
            Some('\n') => out.extend_from_slice(br"\n"),
            Some('\r') => out.extend_from_slice(br"\r"),
            Some('\t') => out.extend_from_slice(br"\t"),
            Some('\u{8}') => out.extend_from_slice(br"\b"),
            Some('\u{c}') => out.extend_from_slice(br"\f"),
            Some(c) if terminal::steers(c) => {
                let digit = |shift: u32| b"0123456789abcdef"[(c as usize >> shift) & 15];
                out.extend_from_slice(&[b'\\', b'u', digit(12), digit(8), digit(4), digit(0)]);
            }
            Some(c) => out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
        }
        rest = chars.as_str();
    }
}
