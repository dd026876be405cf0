//! The text that is stored with each committed offset.
//!
//! It is the word `steady` and then `key=value` pairs, all separated by spaces. A reader ignores
//! keys that it does not know, so later releases can add some.
//!
//! | Key | Value |
//! |---|---|
//! | `began_with` | How many partitions the topic had when the group began to read it |

const PREFIX: &str = "steady";
const BEGAN_WITH: &str = "began_with=";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CommitMetadata {
    pub(crate) began_with: Option<i32>,
}

impl CommitMetadata {
    /// Another client's text gives the default.
    pub(crate) fn parse(text: &str) -> Self {
        let mut words = text.split(' ');
        if words.next() != Some(PREFIX) {
            return Self::default();
        }
        Self {
            began_with: words.find_map(|word| word.strip_prefix(BEGAN_WITH)?.parse().ok()),
        }
    }

    pub(crate) fn to_text(self) -> String {
        match self.began_with {
            Some(count) => format!("{PREFIX} {BEGAN_WITH}{count}"),
            None => PREFIX.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        assert_eq!(
            CommitMetadata {
                began_with: Some(6)
            }
            .to_text(),
            "steady began_with=6"
        );
    }

    #[test]
    fn later_keys_and_other_clients_are_tolerated() {
        assert_eq!(
            CommitMetadata::parse("steady new=1 began_with=6 x").began_with,
            Some(6)
        );
        assert_eq!(CommitMetadata::parse("began_with=6").began_with, None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_written_is_read(began_with: Option<i32>, more in "( [a-z]{1,5}=.{0,9})*") {
            let metadata = CommitMetadata { began_with };
            prop_assert_eq!(CommitMetadata::parse(&(metadata.to_text() + &more)), metadata);
        }
    }
}
