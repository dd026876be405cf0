//! The application's part of the text that is stored with a committed offset.
//!
//! A consumer of this client stores the word `steady` and then `key=value` pairs, separated by
//! spaces. The application's text is the value of the key `user`, percent-encoded so that it stays
//! one word. Any other client's text is the application's as a whole.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

/// The first word of the text that this client stores.
pub const COMMIT_PREFIX: &str = "steady";
const USER_KEY: &str = "user=";
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// The pair that holds the application's `text`, with the space before it. Empty text has none.
pub fn user_pair(text: &str) -> String {
    match text {
        "" => String::new(),
        _ => format!(" {USER_KEY}{}", utf8_percent_encode(text, ESCAPED)),
    }
}

/// The application's text in what some client has `stored`. It is empty if there is none.
pub fn user_text(stored: &str) -> Cow<'_, str> {
    let mut words = stored.split(' ');
    let is_ours = words.next() == Some(COMMIT_PREFIX)
        && words.clone().next().is_none_or(|word| word.contains('='));
    if !is_ours {
        return stored.into();
    }
    let value = words.find_map(|word| word.strip_prefix(USER_KEY));
    percent_decode_str(value.unwrap_or_default()).decode_utf8_lossy()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        assert_eq!(user_pair("a=1 50%\né"), " user=a=1%2050%25%0A%C3%A9");
    }

    #[test]
    fn another_clients_text_is_the_applications_and_the_first_releases_is_not() {
        for text in ["", "host-7", "user=a%20b", "steady state"] {
            assert_eq!(user_text(text), text);
        }
        for text in ["steady", "steady began_with=6 cluster=5e1a07c2"] {
            assert_eq!(user_text(text), "");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_written_is_read_and_adds_no_other_key(text in "( start_at=1|%20|%|(?s).){0,9}") {
            let stored = format!("steady began_with=6{} later=1", user_pair(&text));
            prop_assert_eq!(user_text(&stored), &*text);
            prop_assert_eq!(stored.split(' ').count(), 3 + usize::from(!text.is_empty()));
        }
    }
}
