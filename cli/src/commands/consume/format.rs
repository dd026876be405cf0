//! `-f`: a format with kcat's tokens.

use super::shown::Shown;
use crate::json::write_number;
use crate::{terminal, when};

const NULL: &[u8] = b"NULL";

/// A parsed `-f`.
#[derive(Clone, Debug, PartialEq)]
pub struct Format {
    pieces: Vec<Piece>,
    /// Whether the bytes of records are made harmless to a terminal.
    pub escapes: bool,
    /// Whether a null key or value is printed as a word.
    pub shows_null: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(Vec<u8>),
    Topic,
    Partition,
    Offset,
    Timestamp,
    Date,
    Key,
    Value,
    KeySize,
    ValueSize,
    BinaryValueSize,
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
                Some('d') => Piece::Date,
                Some('k') => Piece::Key,
                Some('s') => Piece::Value,
                Some('K') => Piece::KeySize,
                Some('S') => Piece::ValueSize,
                Some('R') => Piece::BinaryValueSize,
                Some('h') => Piece::Headers,
                Some('%') => Piece::Text(b"%".into()),
                other => {
                    let token = String::from_iter(other);
                    return Err(format!(
                        "%{token} is not a token: use %t %p %o %T %d %k %s %K %S %R %h, or %% for %"
                    ));
                }
            });
            format = rest.as_str();
        }
        pieces.push(Piece::Text(terminal::unescape(format)));
        Ok(Self::of(pieces))
    }

    /// The value and `ending`, after the key and `after_key` if that is given.
    pub fn delimited(after_key: Option<Vec<u8>>, ending: Vec<u8>) -> Self {
        let key = after_key
            .into_iter()
            .flat_map(|text| [Piece::Key, Piece::Text(text)]);
        Self::of(key.chain([Piece::Value, Piece::Text(ending)]).collect())
    }

    fn of(mut pieces: Vec<Piece>) -> Self {
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        Self {
            pieces,
            escapes: false,
            shows_null: false,
        }
    }

    #[inline]
    pub fn write(&self, shown: &Shown<'_>, out: &mut Vec<u8>) {
        let message = &shown.message;
        let size = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i64);
        for piece in &self.pieces {
            match piece {
                Piece::Text(text) => match text[..] {
                    [byte] => out.push(byte),
                    _ => out.extend_from_slice(text),
                },
                Piece::Topic => self.data(Some(message.topic().as_bytes()), out),
                Piece::Partition => write_number(message.partition().into(), out),
                Piece::Offset => write_number(message.offset(), out),
                Piece::Timestamp => write_number(message.timestamp_millis().unwrap_or(-1), out),
                Piece::Date => match message.timestamp_millis() {
                    Some(millis) => when::write(millis, out),
                    None => out.push(b'-'),
                },
                Piece::Key => self.data(shown.key(), out),
                Piece::Value => self.data(shown.value(), out),
                Piece::KeySize => write_number(size(shown.key()), out),
                Piece::ValueSize => write_number(size(shown.value()), out),
                Piece::BinaryValueSize => {
                    self.data(Some(&(size(shown.value()) as i32).to_be_bytes()), out);
                }
                Piece::Headers => {
                    for (index, (name, value)) in message.headers().enumerate() {
                        out.extend((index > 0).then_some(b','));
                        self.data(Some(name), out);
                        out.push(b'=');
                        self.data(value.or(Some(NULL)), out);
                    }
                }
            }
        }
    }

    #[inline]
    fn data(&self, bytes: Option<&[u8]>, out: &mut Vec<u8>) {
        match bytes {
            Some(bytes) if self.escapes => terminal::escape(bytes, out),
            Some(bytes) => out.extend_from_slice(bytes),
            None if self.shows_null => out.extend_from_slice(NULL),
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escaped_percent_sign_starts_no_token() {
        let text = |text: &str| Piece::Text(text.into());
        let Format { pieces, .. } = Format::parse(r"%%s\x25k%s\n").unwrap();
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
