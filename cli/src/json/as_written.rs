//! Reads a line that is exactly as [`Line`](super::Line) writes it, in one pass.
//!
//! That is nearly every line of a restore, and a general parser takes four times as long over it.
//! Any other line is not an error here: it is left to [the general reader](super::read).

use super::contents::{Contents, Span};
use super::read::Origin;
use super::syntax::unescape_common;

/// Fills `contents`, and returns the origin and timestamp. `None` leaves `contents` unusable.
pub fn read(line: &str, contents: &mut Contents) -> Option<(Origin, Option<i64>)> {
    let mut rest = Rest(line.as_bytes());
    rest.skip(br#"{"topic":"#)?;
    rest.string(contents)?;
    contents.clear();
    rest.skip(br#","partition":"#)?;
    let partition = rest.number()?.try_into().ok()?;
    rest.skip(br#","offset":"#)?;
    rest.number()?;
    rest.skip(br#","timestamp":"#)?;
    let timestamp = match rest.skip(b"null") {
        Some(()) => None,
        None => Some(rest.number()?),
    };
    rest.skip(b",")?;
    (contents.key, contents.value) = rest.pair(contents)?;
    rest.skip(br#","headers":["#)?;
    while rest.skip(b"]").is_none() {
        if !contents.headers.is_empty() {
            rest.skip(b",")?;
        }
        rest.skip(b"{")?;
        let (name, value) = rest.pair(contents)?;
        contents.headers.push((name?, value));
        rest.skip(b"}")?;
    }
    let partition_count = match rest.skip(br#","partition_count":"#) {
        Some(()) => Some(rest.number()?.try_into().ok().filter(|&count| count > 0)?),
        None => None,
    };
    let origin = Origin {
        partition,
        partition_count,
    };
    (rest.0 == b"}").then_some((origin, timestamp))
}

/// The part of a line that is still to be read.
struct Rest<'a>(&'a [u8]);

impl Rest<'_> {
    #[inline(always)]
    fn skip<const N: usize>(&mut self, expected: &[u8; N]) -> Option<()> {
        self.0 = self.0.strip_prefix(expected)?;
        Some(())
    }

    /// A whole number from 0, short enough that it cannot overflow.
    #[inline(always)]
    fn number(&mut self) -> Option<i64> {
        let length = self.0.iter().take_while(|it| it.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(length);
        self.0 = rest;
        if length > 18 || matches!(digits, [] | [b'0', _, ..]) {
            return None;
        }
        Some((digits.iter()).fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')))
    }

    #[inline(always)]
    fn pair(&mut self, contents: &mut Contents) -> Option<(Option<Span>, Option<Span>)> {
        self.skip(br#""key":"#)?;
        let key = self.nullable_string(contents)?;
        self.skip(br#","value":"#)?;
        Some((key, self.nullable_string(contents)?))
    }

    #[inline(always)]
    fn nullable_string(&mut self, contents: &mut Contents) -> Option<Option<Span>> {
        match self.skip(b"null") {
            Some(()) => Some(None),
            None => self.string(contents).map(Some),
        }
    }

    fn string(&mut self, contents: &mut Contents) -> Option<Span> {
        self.skip(b"\"")?;
        let unescape = |out: &mut Vec<u8>| {
            self.0 = unescape_common(self.0, out).ok_or_else(String::new)?;
            Ok(())
        };
        contents.add_with(unescape).ok()
    }
}
