//! The names of subjects: how they are chosen, put into a context, and written in a URL.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use steady_kafka_client::codec::Field;
use steady_kafka_client::{Error, ErrorKind, Result};

/// All but what RFC 3986 calls unreserved.
const ESCAPED: &AsciiSet = &(NON_ALPHANUMERIC.remove(b'-').remove(b'.'))
    .remove(b'_')
    .remove(b'~');

/// Which subject a producer's schema is under. These are Confluent's three strategies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SubjectStrategy {
    /// `orders-key` or `orders-value`, so that a topic has one type.
    #[default]
    TopicName,
    /// `shop.Order`, so that a type is the same in every topic.
    RecordName,
    /// `orders-shop.Order`, so that a topic has several types of its own.
    TopicRecordName,
}

impl SubjectStrategy {
    /// `record_name` is called only if the strategy needs it.
    pub(crate) fn subject(
        self,
        field: Field<'_>,
        record_name: impl FnOnce() -> Result<String>,
    ) -> Result<String> {
        Ok(match self {
            Self::TopicName => of_topic(field),
            Self::RecordName => record_name()?,
            Self::TopicRecordName => format!("{}-{}", field.topic(), record_name()?),
        })
    }
}

/// The subject by [`SubjectStrategy::TopicName`].
pub(crate) fn of_topic(field: Field<'_>) -> String {
    format!("{}-{}", field.topic(), field.part())
}

/// The `:.name:` that stands before the subjects of a context, or nothing for the default context.
pub(crate) fn context_prefix(context: &str) -> Result<String> {
    let name = context.trim().trim_matches(':');
    let name = name.strip_prefix('.').unwrap_or(name);
    if name.contains(|c: char| c == ':' || c.is_control()) {
        let message = "the registry's context is not valid: give a name without a colon";
        return Err(Error::new(ErrorKind::Config, message));
    }
    Ok(match name {
        "" => String::new(),
        name => format!(":.{name}:"),
    })
}

/// The context's prefix that `subject` starts with, if it names one.
pub(crate) fn prefix_of(subject: &str) -> Option<&str> {
    let end = subject.strip_prefix(":.")?.find(':')?;
    Some(&subject[..end + 3])
}

/// `subject` in the context that has this `prefix`, unless it names its own.
pub(crate) fn qualified(prefix: &str, subject: &str) -> String {
    match prefix_of(subject) {
        Some(_) => subject.into(),
        None => [prefix, subject].concat(),
    }
}

/// `text` as one segment of a path, or as a value in a query.
pub(crate) fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// `subject` as one segment of a path. A proxy would resolve `..` even if it were escaped.
pub(crate) fn segment(prefix: &str, subject: &str) -> Result<String> {
    if matches!(subject, "" | "." | "..") {
        let message = format!("{subject:?} cannot be a subject, since no URL can name it");
        return Err(Error::new(ErrorKind::Config, message));
    }
    Ok(escaped(&qualified(prefix, subject)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_context_is_spelt_in_any_of_its_usual_ways() {
        for name in ["eu", ".eu", ":.eu:", " eu "] {
            assert_eq!(context_prefix(name).unwrap(), ":.eu:");
        }
        for default in ["", ".", ":.:"] {
            assert_eq!(context_prefix(default).unwrap(), "");
        }
        assert!(context_prefix("eu:orders").is_err());
    }

    #[test]
    fn a_subject_that_names_a_context_keeps_it() {
        assert_eq!(qualified(":.eu:", "orders"), ":.eu:orders");
        assert_eq!(qualified(":.eu:", ":.us:orders"), ":.us:orders");
        assert_eq!(qualified(":.eu:", ":.:orders"), ":.:orders");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_subject_stays_one_segment_and_comes_back_whole(subject in r"[./?#%+ &=\r\né:a]{3,12}") {
            let segment = segment("", &subject).unwrap();
            prop_assert!(segment.bytes().all(|b| b.is_ascii_alphanumeric() || b"%.".contains(&b)));
            let decoded = percent_encoding::percent_decode_str(&segment).decode_utf8().unwrap();
            prop_assert_eq!(decoded, subject);
        }
    }
}
