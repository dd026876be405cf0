//! Quotation marks around a value, which people bring from shells, YAML and `.env` files.
//!
//! Java and librdkafka keep them. But no value other than a password can begin with one, so they
//! are removed from all others. A password in quotation marks could mean either, and is refused.

use super::Property;
use super::syntax::is_blank;

/// Each opening mark with its closing one. Word processors and chat programs type the curved ones.
const MARKS: [(char, char); 4] = [
    ('"', '"'),
    ('\'', '\''),
    ('\u{201c}', '\u{201d}'),
    ('\u{2018}', '\u{2019}'),
];

const PASSWORD_IS_QUOTED: &str = "the value is in quotation marks, which Java and librdkafka take \
    as part of a password, and a shell does not. Remove them. If they are part of it, have a \
    config provider supply the value";
const PARTLY_QUOTED: &str = "the value begins with a quotation mark, and is not one quoted text. \
    Remove the quotation marks. A comment needs a line of its own";

/// What is between the quotation marks, or all of `text` if it is not in any.
pub(super) fn unquoted(text: &str) -> &str {
    let inside = |&(open, close): &(char, char)| text.strip_prefix(open)?.strip_suffix(close);
    MARKS.iter().find_map(inside).unwrap_or(text)
}

/// Whether any text at all is a valid value.
pub(super) fn is_password(property: &Property) -> bool {
    let last_word = property.name().rsplit('.').next();
    matches!(last_word, Some("password" | "passphrase" | "secret"))
}

/// The value that `text` stands for. The error does not repeat it.
pub(super) fn read<'a>(property: &Property, text: &'a str) -> Result<&'a str, &'static str> {
    let Some(&(_, close)) = MARKS.iter().find(|(open, _)| text.starts_with(*open)) else {
        return Ok(text);
    };
    let inside = Some(unquoted(text)).filter(|inside| inside.len() < text.len());
    match inside {
        Some("") => Ok(""),
        Some(_) if is_password(property) => Err(PASSWORD_IS_QUOTED),
        None if is_password(property) => Ok(text),
        // Other secrets, such as a JAAS line, have quotation marks of their own.
        Some(inside) if property.secret || !inside.contains(close) => {
            Ok(inside.trim_matches(is_blank))
        }
        _ => Err(PARTLY_QUOTED),
    }
}
