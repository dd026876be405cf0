//! Finds a message in a file: by its name, or by the indexes in a record.

use prost_reflect::{FileDescriptor, MessageDescriptor};
use steady_kafka_client::codec::invalid;
use steady_kafka_client::internal::Annotate;
use steady_kafka_client::internal::printable;
use steady_kafka_client::{Error, ErrorKind, Remedy, Result};

use crate::framing::MessageIndexes;

/// The message with this name, with or without its package. Without a name, the file's only one.
pub(super) fn named(file: &FileDescriptor, name: Option<&str>) -> Result<MessageDescriptor> {
    let declared = |name: &str| {
        let found = file.parent_pool().get_message_by_name(name);
        found.filter(|it| it.parent_file() == *file && !it.is_map_entry())
    };
    let found = match name {
        Some(name) => {
            declared(name).or_else(|| declared(&format!("{}.{name}", file.package_name())))
        }
        None => file
            .messages()
            .next()
            .filter(|_| file.messages().len() == 1),
    };
    found.ok_or_else(|| {
        let names = Vec::from_iter(file.messages().map(|it| it.full_name().to_owned()));
        let names = printable(&names.join(", "));
        let message = match name {
            _ if names.is_empty() => "it has no message".into(),
            Some(name) => format!("it has no message {name:?}, but {names}"),
            None => {
                let message = format!("it has several messages: {names}");
                let error = Error::new(ErrorKind::Config, message);
                return error.with_remedy(Remedy::NameMessage, "One must be named");
            }
        };
        Error::new(ErrorKind::Config, message)
    })
}

pub(super) fn at(file: &FileDescriptor, indexes: MessageIndexes<'_>) -> Result<MessageDescriptor> {
    let mut path = indexes.clone().map(|index| index as usize);
    let outermost = path.next().and_then(|index| file.messages().nth(index));
    (outermost.and_then(|it| path.try_fold(it, |outer, index| outer.child_messages().nth(index))))
        .filter(|message| !message.is_map_entry())
        .ok_or_else(|| invalid(format_args!("it has no message at the indexes {indexes:?}")))
}

pub(super) fn indexes_of(message: &MessageDescriptor) -> Vec<u32> {
    // A descriptor's path alternates between the number of a field and an index into that field.
    (message
        .path()
        .iter()
        .skip(1)
        .step_by(2)
        .map(|index| *index as u32))
    .collect()
}
