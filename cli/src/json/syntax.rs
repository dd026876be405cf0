//! JSON, one level at a time. `serde_json` checks it, and each value stays a slice of the text.
//!
//! No tree is built, so a line takes no memory for what is passed over.

use std::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// Gives `each` the name and value of every member of `object`. Both are JSON text.
pub fn members<'a>(
    object: &'a str,
    each: impl FnMut(&'a str, &'a str) -> Result<(), String>,
) -> Result<(), String> {
    walk(object, each)
}

/// Gives `each` the JSON text of every item of `array`.
pub fn items<'a>(
    array: &'a str,
    mut each: impl FnMut(&'a str) -> Result<(), String>,
) -> Result<(), String> {
    match array {
        "[]" => Ok(()),
        _ => walk(array, |_, item| each(item)),
    }
}

/// `text` starts with a brace or a bracket, so an error of the parser quotes none of it.
fn walk<'a>(
    text: &'a str,
    each: impl FnMut(&'a str, &'a str) -> Result<(), String>,
) -> Result<(), String> {
    let mut parser = serde_json::Deserializer::from_str(text);
    let walked = parser.deserialize_any(Walker(each));
    walked
        .and_then(|result| parser.end().map(|()| result))
        .map_err(|why| {
            let why = why.to_string().replace("line 1 column", "column");
            format!("it is not JSON: {why}. Give one whole object a line")
        })?
}

/// It goes on to the end after its function has failed, since bad syntax is the better thing to report.
struct Walker<F>(F);

impl<'a, F: FnMut(&'a str, &'a str) -> Result<(), String>> Visitor<'a> for Walker<F> {
    type Value = Result<(), String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut result = Ok(());
        while let Some((name, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            result = result.and_then(|()| self.0(name.get(), value.get()));
        }
        Ok(result)
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut result = Ok(());
        while let Some(item) = list.next_element::<&RawValue>()? {
            result = result.and_then(|()| self.0("", item.get()));
        }
        Ok(result)
    }
}

/// What is between the quotes, if `json` is a string.
#[inline]
pub fn unquoted(json: &str) -> Option<&str> {
    json.strip_prefix('"')?.strip_suffix('"')
}

/// Appends the text of a valid JSON string. `serde_json` would allocate for each one that has an
/// escape, as most have that hold a JSON document, so it gets only those with a rare one.
pub fn unescape(string: &str, out: &mut Vec<u8>) -> Result<(), String> {
    let (start, text) = (out.len(), unquoted(string).unwrap_or_default());
    if memchr::memchr(b'\\', text.as_bytes()).is_none() {
        out.extend_from_slice(text.as_bytes());
    } else if unescape_common(&string.as_bytes()[1..], out).is_none() {
        out.truncate(start);
        let text: String = serde_json::from_str(string)
            .map_err(|_| r"a string has half of a surrogate pair in a \u escape")?;
        out.extend_from_slice(text.as_bytes());
    }
    Ok(())
}

/// Appends the text of the string that `rest` starts in, and returns what follows its closing quote.
/// `None` is for a rare escape or bad syntax, and leaves some bytes in `out`.
///
/// It copies eight bytes at a time, and takes back those from the first special one on.
#[inline(always)]
pub fn unescape_common<'a>(mut rest: &'a [u8], out: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        let word = rest.first_chunk().copied().unwrap_or_else(|| padded(rest));
        out.extend_from_slice(&word);
        let plain = plain_bytes(u64::from_le_bytes(word));
        if plain == 8 {
            rest = &rest[8..];
            continue;
        }
        out.truncate(out.len() - 8 + plain);
        rest = match &rest[plain..] {
            [b'"', rest @ ..] => return Some(rest),
            [b'\\', letter, rest @ ..] => {
                out.push(escaped_by(*letter)?);
                rest
            }
            _ => return None,
        };
    }
}

/// Fills up a word with NUL, which is not plain, so that no step passes the end of the text.
#[cold]
fn padded(tail: &[u8]) -> [u8; 8] {
    std::array::from_fn(|index| tail.get(index).copied().unwrap_or(0))
}

/// How many bytes of `word` come before its first quote, backslash or control character.
#[inline(always)]
fn plain_bytes(word: u64) -> usize {
    let each = |byte: u8| u64::from_le_bytes([byte; 8]);
    // Subtracting sets the top bit of the first byte that is below the limit, and of none before it.
    let below = |word: u64, limit: u8| word.wrapping_sub(each(limit)) & !word & each(0x80);
    let special = below(word, b' ') | below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1);
    special.trailing_zeros() as usize / 8
}

/// The byte that a backslash and `letter` stand for, unless that escape is a rare one.
#[inline(always)]
fn escaped_by(letter: u8) -> Option<u8> {
    match letter {
        b'"' | b'\\' | b'/' => Some(letter),
        b'n' => Some(b'\n'),
        b'r' => Some(b'\r'),
        b't' => Some(b'\t'),
        _ => None,
    }
}

/// Also reads `7.0` and `"7"`, which is how data frames and databases may export an integer.
pub fn whole_number(json: &str) -> Option<i64> {
    /// Below this, a double holds every integer exactly.
    const EXACT: f64 = (1_u64 << 53) as f64;
    let is_whole = |n: &f64| n.fract() == 0.0 && n.abs() < EXACT;
    let digits = unquoted(json).unwrap_or(json);
    (digits.parse().ok()).or_else(|| json.parse().ok().filter(is_whole).map(|n| n as i64))
}
