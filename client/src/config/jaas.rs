//! The value of `sasl.jaas.config`: `module flag (name=value)* ;`
//!
//! Quotes, escapes and comments mean what they do to Java. The last semicolon may be missing, as
//! a shell often eats it. No error repeats any of the text, since a stray quote can put a password
//! anywhere in it.

use std::collections::BTreeMap;

type Result<T> = std::result::Result<T, &'static str>;

/// One login module and its options. It has no `Debug`, because they are secret.
#[derive(Default)]
pub(super) struct Jaas {
    /// The class, without its package.
    pub module: String,
    pub options: BTreeMap<String, String>,
}

pub(super) fn parse(text: &str) -> Result<Jaas> {
    const QUOTING: &str = "an option is not written as name=\"value\". In a properties file, a \
                           quote inside a value is \\\\\" and a backslash is \\\\\\\\";
    let mut input = Input(text);
    let class = input.word();
    let flag = input.word().to_ascii_lowercase();
    if !["required", "requisite", "sufficient", "optional"].contains(&&*flag) {
        return Err(
            "it must begin with a login module's class and the word \"required\". \
                    If it spans lines, end each with a backslash",
        );
    }
    let mut options = BTreeMap::new();
    while !input.take(';') && !input.is_over() {
        let name = input.word();
        if name.is_empty() || !input.take('=') {
            return Err(QUOTING);
        }
        options.insert(name.into(), input.value()?);
    }
    if !input.is_over() {
        return Err("text follows the semicolon. A client takes one login module");
    }
    let module = class.rsplit('.').next().unwrap_or(class).into();
    Ok(Jaas { module, options })
}

/// What is left to read.
struct Input<'a>(&'a str);

impl<'a> Input<'a> {
    fn skip_blanks(&mut self) {
        loop {
            self.0 = self.0.trim_start();
            let (comment, end) = match self.0.split_at_checked(2) {
                Some(("//", comment)) => (comment, "\n"),
                Some(("/*", comment)) => (comment, "*/"),
                _ => return,
            };
            self.0 = comment.split_once(end).map_or("", |(_, rest)| rest);
        }
    }

    fn is_over(&mut self) -> bool {
        self.skip_blanks();
        self.0.is_empty()
    }

    fn take(&mut self, wanted: char) -> bool {
        self.skip_blanks();
        let rest = self.0.strip_prefix(wanted);
        rest.inspect(|rest| self.0 = rest).is_some()
    }

    fn until(&mut self, ends: impl Fn(char) -> bool) -> &'a str {
        self.skip_blanks();
        let (taken, rest) = self.0.split_at(self.0.find(ends).unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }

    fn word(&mut self) -> &'a str {
        self.until(|c| !c.is_alphanumeric() && !"._-$".contains(c))
    }

    fn value(&mut self) -> Result<String> {
        let Some(quote) = ['"', '\''].into_iter().find(|&quote| self.take(quote)) else {
            return match self.until(|c| c.is_whitespace() || c == ';') {
                "" => Err("an option has no value"),
                bare if bare.starts_with(['“', '”', '‘', '’']) => {
                    Err("a value is in curly quotes. Use straight ones")
                }
                bare => Ok(bare.into()),
            };
        };
        let mut value = String::new();
        loop {
            match self.next() {
                Some(c) if c == quote => return Ok(value),
                Some('\\') => value.extend(self.escape()),
                Some('\n' | '\r') | None => return Err("a quote is not closed"),
                Some(c) => value.push(c),
            }
        }
    }

    fn next(&mut self) -> Option<char> {
        let next = self.0.chars().next()?;
        self.0 = &self.0[next.len_utf8()..];
        Some(next)
    }

    /// What follows a backslash.
    fn escape(&mut self) -> Option<char> {
        let octal = self
            .0
            .bytes()
            .take(3)
            .take_while(|b| matches!(b, b'0'..=b'7'));
        // The longest run of digits that fits in a byte.
        let number = |length| Some((u8::from_str_radix(&self.0[..length], 8).ok()?, length));
        if let Some((byte, length)) = (1..=octal.count()).rev().find_map(number) {
            self.0 = &self.0[length..];
            return Some(byte.into());
        }
        Some(match self.next()? {
            'a' => '\x07',
            'b' => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            other => other,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn quotes_escapes_and_comments_mean_what_they_do_to_java() {
        let values = [
            (r#""a b;c=d""#, "a b;c=d"),
            (r#"'say "hi"'"#, "say \"hi\""),
            (r#""a\"b\\c\qd""#, "a\"b\\cqd"),
            (r#""\t\101\477""#, "\tA'7"),
            (r#""//no /*comment*/""#, "//no /*comment*/"),
            ("/* old */ $Bare-word_1", "$Bare-word_1"),
        ];
        for (written, meant) in values {
            for end in [";", "", " ; // done"] {
                let jaas =
                    parse(&format!("a.b.Module REQUIRED\n password = {written}{end}")).unwrap();
                assert_eq!(
                    (&*jaas.module, &*jaas.options["password"]),
                    ("Module", meant)
                );
            }
        }
    }

    #[test]
    fn each_mistake_is_named() {
        let mistakes = [
            ("", "required"),
            ("Module password=\"p\";", "required"),
            ("Module required password=\"p;", "not closed"),
            ("Module required password=\"p\"q\";", "name=\"value\""),
            ("Module required password=;", "no value"),
            ("Module required password=“p”;", "curly"),
            ("Module required; Other required;", "one login module"),
        ];
        for (text, named) in mistakes {
            assert!(parse(text).err().unwrap().contains(named), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn quoted_options_come_back_as_they_were(
            options in prop::collection::btree_map("[a-zA-Z_.]{1,8}", r#"(["'\\;= /*0-7nt]|\PC){0,12}"#, 0..4),
            quote in "[\"']",
        ) {
            let mut text = "Module required".to_owned();
            for (name, value) in &options {
                let value = value.replace('\\', "\\\\").replace(&quote, &format!("\\{quote}"));
                text += &format!(" {name}={quote}{value}{quote}");
            }
            prop_assert_eq!(parse(&text).unwrap().options, options);
        }

        #[test]
        fn any_text_is_refused_or_yields_no_more_than_it_holds(tail in r#"(a=|["'\\;= /*0-7é\n]){0,16}"#) {
            if let Ok(jaas) = parse(&format!("Module required {tail}")) {
                let size = |(name, value): (&String, &String)| name.len() + value.len();
                prop_assert!(jaas.options.iter().map(size).sum::<usize>() <= tail.len());
            }
        }
    }
}
