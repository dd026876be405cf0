//! The syntax of a properties file: Java's, which covers librdkafka's `key=value` lines.
//!
//! The two differ in the backslash. To Java it starts an escape or continues the line, and to
//! librdkafka, as kcat feeds it, it is an ordinary character. How a backslash is read depends only
//! on the key of its own entry. Where both readings could be meant, the value is refused.

use std::str::Chars;

use super::table::normal;

/// What a backslash means in the value of one key.
#[derive(Clone, Copy, PartialEq)]
enum Backslash {
    /// Itself. These credentials have keys that only librdkafka reads.
    Literal,
    /// Either reading is a valid value, so only `\uXXXX` is taken. With that, a file can spell any
    /// value, and a backslash itself is `\u005c`.
    Ambiguous,
    /// Java's escape only where Java itself would write one in a path. `C:\temp` has no tab in it.
    InPath,
    /// Java's escape. Only Java has the key, or no valid value has a backslash in it.
    Escape,
    /// The same, but `\,` and `\\` are left for [`list`], as librdkafka leaves them.
    InList,
    /// Java's escape, even where Java drops the backslash. Only Java reads the whole file.
    Java,
}

impl Backslash {
    fn in_value_of(key: &str) -> Self {
        match &*normal(key) {
            "sasl.username" | "sasl.password" | "sasl.oauthbearer.client.secret" => Self::Literal,
            "client.id"
            | "client.rack"
            | "group.instance.id"
            | "sasl.oauthbearer.client.id"
            | "sasl.oauthbearer.assertion.private.key.passphrase"
            | "ssl.key.password"
            | "ssl.keystore.password" => Self::Ambiguous,
            "sasl.oauthbearer.extensions" => Self::InList,
            key if key.ends_with(".location") || key.ends_with(".file") => Self::InPath,
            _ => Self::Escape,
        }
    }

    /// Whether a backslash before `c`, which is not `u`, can only be Java's escape.
    fn escapes(self, c: char) -> bool {
        match self {
            Self::Literal | Self::Ambiguous => false,
            Self::InPath => r"\:=#! ".contains(c),
            Self::Escape | Self::InList => !c.is_alphanumeric() || "tnrf".contains(c),
            Self::Java => true,
        }
    }
}

/// One key and its value, which may have been spread over several lines.
pub(super) struct Entry<'a> {
    /// The line that it starts on, from 1.
    pub line: usize,
    pub key: String,
    /// An error counts only if the key is one of ours, since other libraries share these files.
    pub value: Result<String, Unreadable>,
    /// The lines that continue it.
    pub continuations: Vec<&'a str>,
}

/// Why a value is not taken. It may hold a secret, so only [`explain`](Self::explain) shows it.
#[cfg_attr(test, derive(Debug, PartialEq))]
pub(super) enum Unreadable {
    NotUtf8,
    /// A `\u` without its four digits, in a file that only Java reads.
    BrokenEscape,
    /// Java and librdkafka read it differently.
    TwoReadings {
        /// `None` if Java refuses it, for a `\u` without its four digits.
        java: Option<String>,
        librdkafka: String,
        /// How to write a backslash in this value.
        backslash: &'static str,
    },
    /// It ends with a backslash, which may be meant.
    Continued,
}

impl Unreadable {
    /// The cause and the remedy. The readings are shown only if `may_show` allows the value.
    pub fn explain(&self, may_show: impl Fn(&str) -> bool) -> String {
        const WITHOUT_ESCAPES: &str = "A value has no escapes in an environment variable, or as \
                                       a single property (-X)";
        match self {
            Self::NotUtf8 => "the value is not valid UTF-8. Save it as UTF-8".into(),
            Self::BrokenEscape => r"\u needs four digits after it. Write \\ for a backslash".into(),
            Self::Continued => format!(
                "the line ends with a backslash. Java joins the next line to the value, and \
                 librdkafka keeps the backslash. Write the value on one line, with \\u005c for a \
                 backslash. {WITHOUT_ESCAPES}"
            ),
            Self::TwoReadings {
                java,
                librdkafka,
                backslash,
            } => {
                let readings = match (may_show(librdkafka), java) {
                    (true, Some(java)) => {
                        format!(
                            "Java reads `{}`, and librdkafka `{librdkafka}`",
                            visible(java)
                        )
                    }
                    (true, None) => format!("Java refuses it, and librdkafka reads `{librdkafka}`"),
                    (false, _) => {
                        "Java takes it as the start of an escape, and librdkafka keeps it".into()
                    }
                };
                format!(
                    "the value has a backslash. {readings}. Write {backslash} for a backslash that \
                     is meant, and remove one that is not. {WITHOUT_ESCAPES}"
                )
            }
        }
    }
}

/// `text` with all but printable ASCII as `<U+XXXX>`, since an escape would look like the source.
fn visible(text: &str) -> String {
    let shown = |c: char| match c.is_ascii_graphic() {
        true => c.to_string(),
        false => format!("<U+{:04X}>", u32::from(c)),
    };
    text.chars().map(shown).collect()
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
    entries(text, Backslash::in_value_of)
}

/// The line and the value of the last `key` in a config provider's file, which only Java reads.
pub(super) fn find_as_java(text: &str, key: &str) -> Option<(usize, Result<String, Unreadable>)> {
    // Spelt as `\uXXXX`, an escaped blank or separator is neither trimmed nor the end of a key.
    let pieces = text.split(r"\\").map(|piece| {
        (piece.replace(r"\ ", r"\u0020").replace(r"\:", r"\u003a")).replace(r"\=", r"\u003d")
    });
    let text = pieces.collect::<Vec<_>>().join(r"\\");
    let is_wanted =
        |entry: &Entry<'_>| unescape(&entry.key, Backslash::Java).as_deref() == Some(key);
    let found = entries(&text, |_| Backslash::Java)
        .into_iter()
        .rfind(is_wanted);
    found.map(|entry| (entry.line, entry.value))
}

/// The items of one of librdkafka's lists, in which `\,` is a comma and `\\` a backslash.
pub(super) fn list(value: &str) -> Vec<String> {
    let (mut items, mut item, mut chars) = (Vec::new(), String::new(), value.chars());
    while let Some(c) = chars.next() {
        match c {
            ',' => items.push(std::mem::take(&mut item)),
            '\\' => item.extend(chars.next()),
            _ => item.push(c),
        }
    }
    items.push(item);
    items.retain(|item| !item.trim().is_empty());
    items
}

fn entries(text: &str, rule_for: fn(&str) -> Backslash) -> Vec<Entry<'_>> {
    let lines = text
        .lines()
        .flat_map(|line| line.split('\r'))
        .map(|line| line.trim_matches(is_blank));
    let (mut lines, mut entries) = ((1..).zip(lines), Vec::new());
    while let Some((line, mut part)) = lines.next() {
        if part.is_empty() || part.starts_with(['#', '!']) {
            continue;
        }
        let (mut whole, mut continuations) = (String::new(), Vec::new());
        let is_literal = rule_for(split(part).0) == Backslash::Literal;
        while let Some(start) = continued(part).filter(|_| !is_literal) {
            whole.push_str(start);
            part = lines.next().map_or("", |(_, next)| next);
            continuations.push(part);
        }
        whole.push_str(part);
        let (key, value) = split(&whole);
        entries.push(Entry {
            line,
            key: key.to_owned(),
            value: read(rule_for(key), value, !continuations.is_empty()),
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

/// A value, from its text with any continuation lines joined.
fn read(rule: Backslash, text: &str, is_continued: bool) -> Result<String, Unreadable> {
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err(Unreadable::NotUtf8);
    }
    let trimmed = |value: &str| value.trim_matches(is_blank).to_owned();
    match rule {
        Backslash::Literal => return Ok(trimmed(text)),
        Backslash::Ambiguous if is_continued => return Err(Unreadable::Continued),
        Backslash::Java => return unescape(&trimmed(text), rule).ok_or(Unreadable::BrokenEscape),
        _ => {}
    }
    let two_readings = || Unreadable::TwoReadings {
        java: unescape(text, Backslash::Java).map(|value| trimmed(&value)),
        librdkafka: trimmed(text),
        backslash: match rule {
            Backslash::Ambiguous => r"\u005c",
            Backslash::InPath => r"\\ or /",
            _ => r"\\",
        },
    };
    let value = unescape(text, rule).ok_or_else(two_readings)?;
    Ok(trimmed(&value))
}

/// Java's reading. `None` for a broken `\uXXXX`, or a backslash that `rule` does not allow.
fn unescape(text: &str, rule: Backslash) -> Option<String> {
    let (mut value, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next() {
        let meant = match c {
            '\\' => match chars.next()? {
                'u' => unicode(&mut chars)?,
                c if !rule.escapes(c) => return None,
                c @ (',' | '\\') if rule == Backslash::InList => {
                    value.push('\\');
                    c
                }
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'f' => '\x0c',
                c => c,
            },
            _ => c,
        };
        value.push(meant);
    }
    Some(value)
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
                read(Backslash::Escape, value, false)
                    .unwrap_err()
                    .explain(|_| true)
                    .contains("backslash"),
                "{value}"
            );
        }
    }

    #[test]
    fn librdkafkas_own_credentials_keep_their_backslashes() {
        let values = |text: String| pairs(&text).into_iter().map(|(.., value)| value);
        for secret in [r"a\tb", r"a\\b", r"a\$b", r"CORP\ann", r"ab\"] {
            let text = format!("sasl.username={secret}\nsasl.password={secret}\nlinger.ms=1");
            assert!(values(text).eq([secret, secret, "1"]), "{secret}");
        }
    }

    #[test]
    fn free_text_that_both_clients_take_has_no_escape_but_unicode() {
        for secret in [r"a\tb", r"a\\b", r"a\$b", r"CORP\ann", r"ab\"] {
            let text = format!("ssl.key.password={secret}\nssl.ca.location=ca.pem");
            assert!(parse(&text)[0].value.is_err(), "{secret}");
        }
        assert_eq!(pairs(r"ssl.key.password=a\u005cb")[0].2, r"a\b");
    }

    #[test]
    fn what_only_java_can_have_written_is_read_as_java_does() {
        for (line, value) in [
            (r"bootstrap.servers=a\:1", "a:1"),
            (r"ssl.keystore.location=C\:\\temp\\k.p12", r"C:\temp\k.p12"),
            (r"ssl.truststore.password=a\=\\b", r"a=\b"),
        ] {
            assert_eq!(pairs(line)[0].2, value);
        }
    }

    #[test]
    fn an_escaped_comma_stays_in_its_item() {
        let value = &pairs("sasl.oauthbearer.extensions=a\\=1\\,2,\\\n b=\\\\,c=3,")[0].2;
        assert_eq!(list(value), ["a=1,2", "b=\\", "c=3"]);
    }

    fn names() -> Vec<&'static str> {
        crate::Property::all().flat_map(|row| row.names()).collect()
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
        fn a_value_does_not_depend_on_other_lines(
            value in r"[\\tu0a=]{0,8}a",
            key in prop::sample::select(names()),
            other in prop::sample::select(names()),
        ) {
            let line = format!("{key}={value}");
            let among_others = format!("{other}=x\n{line}\n{other}=y");
            prop_assert_eq!(&parse(&line)[0].value, &parse(&among_others)[1].value);
        }

        #[test]
        fn any_text_gives_entries_in_line_order(text in r"[\\u=: #\r\nd8aé\x{feff}]{0,60}") {
            let lines: Vec<_> = parse(&text).iter().map(|entry| entry.line).collect();
            prop_assert!(lines.is_sorted_by(|a, b| a < b));
            prop_assert!(lines.last().is_none_or(|&last| last <= text.len()));
        }
    }
}
