//! What is said of a command line that does not parse.
//!
//! clap repeats the word that it stumbled over. That word may be a secret which has lost its flag,
//! and it may hold control characters.

use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::{kcat, terminal};

const HIDDEN: &str = "(not shown)";

/// Parts of the words with which a secret is given, in lower case.
const SECRET_WORDS: [&str; 8] = [
    "pass", "secret", "token", "jaas", "auth", "sasl", "ssl", "hmac",
];

/// The lines to print for `error`. `words` is the command line after the program's name.
pub fn explain(mut error: clap::Error, command: &clap::Command, words: &[String]) -> Vec<String> {
    let context = match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        _ => ContextKind::InvalidValue,
    };
    let word = error.get(context).map(ToString::to_string);
    let word = word.unwrap_or_default();
    let is_unexpected = context == ContextKind::InvalidArg;
    let is_stray = is_unexpected && !word.starts_with('-');
    let is_hidden = is_stray || may_be_secret(&word, words);
    let shown = match is_hidden {
        true => HIDDEN.into(),
        false => terminal::escaped(&word),
    };
    let tip = match is_unexpected {
        _ if is_stray => Some(for_stray_word(words)),
        true if !is_hidden => for_flag(&word, command, words),
        _ => None,
    };
    // clap's own tips repeat the word, and suggest passing a flag of kcat's as a value.
    if tip.is_some() || shown != word {
        error.remove(ContextKind::Suggested);
    }
    if shown != word && !word.is_empty() {
        error.insert(context, ContextValue::String(shown.clone()));
    }
    let mut text = error.render().to_string();
    // So may the message of a value's parser. A few plain letters would also match its own words.
    if error.kind() == ErrorKind::ValueValidation && (word.len() > 5 || !is_hidden) {
        text = text.replace(&word, &shown);
    }
    let mut lines: Vec<_> = text.lines().map(String::from).collect();
    lines.splice(1..1, tip.map(|tip| format!("  tip: {tip}")));
    lines
}

/// Whether `word` has the form of a property or a login, or follows a word that may be about one.
fn may_be_secret(word: &str, words: &[String]) -> bool {
    let is_about_secrets = |text: &str| {
        let text = text.to_lowercase();
        SECRET_WORDS.iter().any(|part| text.contains(part))
    };
    let is_time = word.starts_with("s@") || word.starts_with("e@");
    let before = words.iter().take_while(|it| !it.starts_with(word)).last();
    let is_letter = word.starts_with('-') && word.len() == 2;
    let is_flag_name = word.starts_with('-') && !word.contains([':', '.', ' ']);
    word.contains('=')
        || (word.contains('@') && !is_time)
        || (is_about_secrets(word) && !is_flag_name)
        || (before.is_some_and(|it| is_about_secrets(it) && it != "tokens") && !is_letter)
}

fn for_stray_word(words: &[String]) -> String {
    let has_property = words
        .iter()
        .any(|it| it.starts_with("-X") || it.ends_with("-property"));
    let rule = match has_property {
        true => "-X takes KEY=VALUE as one word",
        false => "A topic needs -t, and a value with blanks needs quotation marks",
    };
    format!("a word belongs to no flag, and may be a secret. {rule}")
}

fn for_flag(flag: &str, command: &clap::Command, words: &[String]) -> Option<String> {
    let letter = flag.strip_prefix('-')?.parse().ok()?;
    let own = kcat::instead_of(letter)?;
    let first = (words.iter()).find(|it| !it.trim_matches(['-', 'v', 'q']).is_empty());
    if first.is_some_and(|it| command.find_subcommand(it).is_some()) {
        return Some(own);
    }
    // kcat guesses its mode from whether stdin is a terminal.
    let unstated = "Flags follow a command, such as `steady consume` or `steady produce`";
    let of_mode = kcat::mode_of(words).and_then(kcat::instead_of);
    Some(of_mode.unwrap_or_else(|| format!("{unstated}. {own}")))
}
