//! `-f`: a format with kcat's tokens.

use std::io::Write;

use super::shown::Shown;
use crate::terminal;

/// A parsed `-f`.
#[derive(Clone, Debug, PartialEq)]
pub struct Format(Vec<Piece>);

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(Vec<u8>),
    Topic,
    Partition,
    Offset,
    Timestamp,
    Key,
    Value,
    KeySize,
    ValueSize,
    Headers,
}

impl Format {
    pub fn parse(mut format: &str) -> Result<Self, String> {
        let mut pieces = Vec::new();
        while let Some((text, rest)) = format.split_once('%') {
            pieces.push(Piece::Text(terminal::unescape(text)));
            let mut rest = rest.chars();
            pieces.push(match rest.next() {
                Some('t') => Piece::Topic,
                Some('p') => Piece::Partition,
                Some('o') => Piece::Offset,
                Some('T') => Piece::Timestamp,
                Some('k') => Piece::Key,
                Some('s') => Piece::Value,
                Some('K') => Piece::KeySize,
                Some('S') => Piece::ValueSize,
                Some('h') => Piece::Headers,
                Some('%') => Piece::Text(b"%".into()),
                other => {
                    let token = String::from_iter(other);
                    return Err(format!(
                        "%{token} is not a token: use %t %p %o %T %k %s %K %S %h, or %% for %"
                    ));
                }
            });
            format = rest.as_str();
        }
        pieces.push(Piece::Text(terminal::unescape(format)));
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        Ok(Self(pieces))
    }

    pub fn write(&self, shown: &Shown<'_>, escape: bool, out: &mut Vec<u8>) {
        let message = shown.message;
        let data = |bytes: Option<&[u8]>, out: &mut Vec<u8>| match escape {
            true => terminal::escape(bytes.unwrap_or_default(), out),
            false => out.extend(bytes.unwrap_or_default()),
        };
        // Writing to a vector cannot fail.
        let number = |n: i64, out: &mut Vec<u8>| drop(write!(out, "{n}"));
        let size = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i64);
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => out.extend(text),
                Piece::Topic => data(Some(message.topic().as_bytes()), out),
                Piece::Partition => number(message.partition().into(), out),
                Piece::Offset => number(message.offset(), out),
                Piece::Timestamp => number(message.timestamp_millis().unwrap_or(-1), out),
                Piece::Key => data(shown.key(), out),
                Piece::Value => data(shown.value(), out),
                Piece::KeySize => number(size(shown.key()), out),
                Piece::ValueSize => number(size(shown.value()), out),
                Piece::Headers => {
                    for (index, (name, value)) in message.headers().enumerate() {
                        out.extend((index > 0).then_some(b','));
                        data(Some(name), out);
                        out.push(b'=');
                        data(value.or(Some(b"NULL")), out);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escaped_percent_sign_starts_no_token() {
        let text = |text: &str| Piece::Text(text.into());
        let Format(pieces) = Format::parse(r"%%s\x25k%s\n").unwrap();
        assert_eq!(pieces, [text("%"), text("s%k"), Piece::Value, text("\n")]);
    }

    #[test]
    fn an_unknown_token_is_named() {
        assert!(
            Format::parse("%s %é")
                .unwrap_err()
                .starts_with("%é is not a token")
        );
        assert!(
            Format::parse("%s %")
                .unwrap_err()
                .starts_with("% is not a token")
        );
    }
}
