//! The syntax of a properties file: Java's, which covers librdkafka's `key=value` lines.
//!
//! kcat has no escapes, so in a file of its kind a credential is taken as it stands. Elsewhere, where
//! Java would drop text silently and kcat would keep it, this refuses. No message holds any of the
//! file's text, since a line may be a secret.

use std::str::Chars;

use super::table::normal;

/// Keys that Java does not have, which show that a file was written for kcat.
const KCAT_ONLY: [&str; 7] = [
    "sasl.username",
    "sasl.password",
    "sasl.oauthbearer.client.secret",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.pem",
];
const CREDENTIALS: [&str; 5] = [
    "sasl.username",
    "sasl.password",
    "sasl.oauthbearer.client.secret",
    "ssl.key.password",
    "ssl.keystore.password",
];

/// One key and its value, which may have been spread over several lines.
#[derive(Debug, PartialEq)]
pub(super) struct Entry<'a> {
    /// The line that it starts on, from 1.
    pub line: usize,
    pub key: String,
    /// A fault counts only if the key is one of ours: other libraries share these files.
    pub value: Result<String, &'static str>,
    /// The lines that continue it.
    pub continuations: Vec<&'a str>,
}

/// White space, and the invisible characters that come with pasted text and joined files.
pub(super) fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}')
}

/// The key that a line starts with, and the rest of it after the separator.
pub(super) fn split(line: &str) -> (&str, &str) {
    let end = line.find(|c| c == '=' || c == ':' || is_blank(c));
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(is_blank);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest))
}

/// Every entry of `text`, in order.
pub(super) fn parse(text: &str) -> Vec<Entry<'_>> {
    let lines = text
        .lines()
        .flat_map(|line| line.split('\r'))
        .map(|line| line.trim_matches(is_blank));
    let sets = |line: &str, keys: &[&str]| keys.contains(&&*normal(split(line).0));
    let is_for_kcat = lines.clone().any(|line| sets(line, &KCAT_ONLY));
    let (mut lines, mut entries) = ((1..).zip(lines), Vec::new());
    while let Some((line, mut part)) = lines.next() {
        if part.is_empty() || part.starts_with(['#', '!']) {
            continue;
        }
        let (mut whole, mut continuations) = (String::new(), Vec::new());
        let is_verbatim = is_for_kcat && sets(part, &CREDENTIALS);
        while let Some(start) = continued(part).filter(|_| !is_verbatim) {
            whole.push_str(start);
            part = lines.next().map_or("", |(_, next)| next);
            continuations.push(part);
        }
        whole.push_str(part);
        let (key, value) = split(&whole);
        entries.push(Entry {
            line,
            key: key.to_owned(),
            value: decoded(value).and_then(|value| match is_verbatim {
                true => Ok(value.trim_matches(is_blank).to_owned()),
                false => unescape(value),
            }),
            continuations,
        });
    }
    entries
}

/// The line without its last backslash, if that backslash is not itself escaped.
fn continued(line: &str) -> Option<&str> {
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    line.strip_suffix('\\').filter(|_| backslashes % 2 == 1)
}

fn decoded(text: &str) -> Result<&str, &'static str> {
    match text.contains(char::REPLACEMENT_CHARACTER) {
        true => Err("the value is not valid UTF-8. Save the file as UTF-8"),
        false => Ok(text),
    }
}

fn unescape(text: &str) -> Result<String, &'static str> {
    const STRAY: &str = "a backslash starts no escape that properties files have. \
                         Write \\\\ for a backslash, or / in a path";
    let (mut value, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next() {
        value.push(match c {
            '\\' => match chars.next() {
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('f') => '\x0c',
                Some('u') => unicode(&mut chars).ok_or(STRAY)?,
                Some(c) if !c.is_alphanumeric() => c,
                _ => return Err(STRAY),
            },
            _ => c,
        });
    }
    Ok(value.trim_matches(is_blank).to_owned())
}

/// The character of a `\uXXXX`, which takes a second one if it is half of a surrogate pair.
fn unicode(chars: &mut Chars<'_>) -> Option<char> {
    fn unit(chars: &mut Chars<'_>) -> Option<u16> {
        (0..4).try_fold(0, |unit, _| {
            Some(unit << 4 | chars.next()?.to_digit(16)? as u16)
        })
    }
    let first = unit(chars)?;
    char::from_u32(first.into()).or_else(|| {
        *chars = chars.as_str().strip_prefix("\\u")?.chars();
        char::decode_utf16([first, unit(chars)?]).next()?.ok()
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pairs(text: &str) -> Vec<(usize, String, String)> {
        let entries = parse(text).into_iter();
        entries.map(|e| (e.line, e.key, e.value.unwrap())).collect()
    }

    #[test]
    fn separators_comments_and_continuations_are_javas() {
        let text = "# a\\\na=1\n ! b\nb : 2\r\nc 3\rd=x \\\n   y\\\\\ne\nf==g:h#i\ng=\\";
        let expected = [
            (2, "a", "1"),
            (4, "b", "2"),
            (5, "c", "3"),
            (6, "d", "x y\\"),
            (8, "e", ""),
            (9, "f", "=g:h#i"),
            (10, "g", ""),
        ];
        assert_eq!(
            pairs(text),
            expected.map(|(n, k, v)| (n, k.into(), v.into()))
        );
    }

    #[test]
    fn a_space_after_the_backslash_still_continues_the_line() {
        assert_eq!(pairs("a=b\\ \n c"), [(1, "a".into(), "bc".into())]);
    }

    #[test]
    fn a_backslash_that_java_would_drop_is_refused() {
        for value in [
            r"C:\certs",
            r"C:\users",
            r"\u12",
            r"\ud83d",
            r"\udc00\udc00",
        ] {
            assert!(
                unescape(value).unwrap_err().contains("backslash"),
                "{value}"
            );
        }
    }

    #[test]
    fn credentials_in_a_file_for_kcat_keep_their_backslashes() {
        let values = |text: String| pairs(&text).into_iter().map(|(.., value)| value);
        for secret in [r"a\tb", r"a\\b", r"a\$b", r"CORP\ann", r"ab\"] {
            let text = format!("ssl.key.password={secret}\nsasl.password={secret}\nlinger.ms=1");
            assert!(values(text).eq([secret, secret, "1"]), "{secret}");
        }
        assert!(values(r"ssl.key.password=a\\b".into()).eq([r"a\b"]));
    }

    /// Escapes as Java's `Properties.store` does, and breaks the line wherever `folds` says.
    fn store(value: &str, folds: &[bool], newline: &str) -> String {
        let mut text = String::new();
        for (c, &fold) in value.chars().zip(folds.iter().cycle()) {
            if fold {
                text += &format!("\\{newline}    ");
            }
            match c {
                '\n' => text += "\\n",
                '\\' | '=' | ':' | '#' | '!' | ' ' => text.extend(['\\', c]),
                '!'..='~' => text.push(c),
                _ => {
                    for unit in c.encode_utf16(&mut [0; 2]) {
                        text += &format!("\\u{unit:04X}");
                    }
                }
            }
        }
        text
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_java_stores_is_read_back(
            entries in prop::collection::vec(("[a-z.]{1,12}", "(?s)[!-~](.{0,20}[!-~])?"), 0..6),
            folds in prop::collection::vec(prop::bool::weighted(0.2), 1..9),
            newline in prop::sample::select(&["\n", "\r\n", "\r"][..]),
            separator in prop::sample::select(&["=", " = ", ":", "\t: "][..]),
        ) {
            let mut text = String::new();
            for (key, value) in &entries {
                let value = store(value, &folds, newline);
                text += &format!("# note\\{newline}{newline} {key}{separator}{value} {newline}");
            }
            let read: Vec<_> = pairs(&text).into_iter().map(|(_, k, v)| (k, v)).collect();
            prop_assert_eq!(read, entries);
        }

        #[test]
        fn any_text_gives_entries_in_line_order(text in r"[\\u=: #\r\nd8aé\x{feff}]{0,60}") {
            let lines: Vec<_> = parse(&text).iter().map(|entry| entry.line).collect();
            prop_assert!(lines.is_sorted_by(|a, b| a < b));
            prop_assert!(lines.last().is_none_or(|&last| last <= text.len()));
        }
    }
}
