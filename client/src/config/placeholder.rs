//! Finds the `${provider:path:key}` placeholders in a value, as Java's `ConfigTransformer` does.

use crate::file::starts_at_a_drive;

/// One `${...}`. It has no `Debug`, because a password may only look like one.
#[derive(Clone, Copy)]
pub(super) enum Placeholder<'a> {
    /// `${provider:key}`, whose path is empty, or `${provider:path:key}`.
    Provider {
        name: &'a str,
        path: &'a str,
        key: &'a str,
    },
    /// `${NAME}`, which a shell or a template should have replaced.
    Template,
    /// `${provider:`, and no brace after it.
    Unclosed,
}

/// Whether a provider's name may have this character.
pub(super) fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

/// The text before the first placeholder, the placeholder, and the text after it.
///
/// What Java does not take for one counts only if the value `is_secret`, where it would do harm.
pub(super) fn split(value: &str, is_secret: bool) -> Option<(&str, Placeholder<'_>, &str)> {
    let last_brace = value.rfind('}');
    value.match_indices("${").find_map(|(start, _)| {
        let inside = &value[start + 2..];
        let (name, rest) = inside.split_at(inside.find(|c| !is_in_name(c))?);
        let (placeholder, after) = match rest.split_at_checked(1).filter(|_| !name.is_empty())? {
            ("}", after) if is_secret => (Placeholder::Template, after),
            (":", _) if last_brace < Some(start) => {
                is_secret.then_some((Placeholder::Unclosed, ""))?
            }
            (":", rest) => {
                let (reference, after) = rest.split_once('}')?;
                // Java takes a drive's colon for the end of the path, and so can read no such file.
                let mut colons = reference.match_indices(':').map(|(at, _)| at);
                let end = colons.find(|&at| at != 1 || !starts_at_a_drive(reference));
                let (path, key) = end.map_or(("", reference), |at| {
                    (&reference[..at], &reference[at + 1..])
                });
                (Placeholder::Provider { name, path, key }, after)
            }
            _ => return None,
        };
        Some((&value[..start], placeholder, after))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `ConfigTransformer.DEFAULT_PATTERN`, for the names that a provider can have here.
    const JAVAS_RULE: &str = r"\$\{([\w.-]+):(?:([^}:]*):)?([^}]*)\}";
    /// On Windows, `a:/` begins a path at a drive, which is not split as Java splits it.
    const VALUES: &str = match cfg!(windows) {
        true => r"(\$\{a|\$\{|[:}}aé#]){0,12}",
        false => r"(\$\{a|\$\{|[:}}aé/]){0,12}",
    };

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_value_is_split_where_java_splits_it(value in VALUES) {
            let expected = regex_lite::Regex::new(JAVAS_RULE).unwrap().captures(&value).map(|found| {
                let (whole, part) = (found.get(0).unwrap(), |n| found.get(n).map_or("", |m| m.as_str()));
                [&value[..whole.start()], part(1), part(2), part(3), &value[whole.end()..]]
            });
            let found = split(&value, false).map(|parts| match parts {
                (before, Placeholder::Provider { name, path, key }, after) => [before, name, path, key, after],
                _ => unreachable!(),
            });
            prop_assert_eq!(found, expected);
        }
    }
}
