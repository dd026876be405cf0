//! Turns the descriptors that a build has made into schemas that a registry takes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{DescriptorPool, DynamicMessage, FileDescriptor, ReflectMessage};
use steady_kafka_client::{Error, ErrorKind, Result};

use super::built_in;
use crate::references::Resolved;
use crate::schema::Schema;

/// The file in a `FileDescriptorSet` that declares `message`, with those that it imports.
pub(super) fn schema_of(set: &[u8], message: &str) -> Result<Resolved> {
    let pool = DescriptorPool::decode(set).map_err(unusable)?;
    let declared = pool.get_message_by_name(message);
    let declared = declared.ok_or_else(|| unusable(format_args!("they lack {message}")))?;
    let mut imports = Vec::new();
    let schema = add(&declared.parent_file(), &mut imports)?;
    Ok(Resolved { schema, imports })
}

/// The schema of `file`, after its imports have been added to `imports`.
fn add(file: &FileDescriptor, imports: &mut Vec<(String, Schema)>) -> Result<Schema> {
    // A `FileDescriptorProto` would lose custom options, such as Confluent's tags.
    let kind = FileDescriptorProto::default().descriptor();
    let mut whole = DynamicMessage::decode(kind, &*file.encode_to_vec()).map_err(unusable)?;
    whole.clear_field_by_name("source_code_info");
    let mut schema = Schema::protobuf(BASE64.encode(whole.encode_to_vec()));
    for import in file.dependencies() {
        let name = import.name();
        if built_in::needs_no_reference(name) {
            continue;
        }
        if !imports.iter().any(|(added, _)| added == name) {
            let imported = add(&import, imports)?;
            imports.push((name.into(), imported));
        }
        // Its version is known only once it is registered.
        schema = schema.reference(name, name, 0);
    }
    Ok(schema)
}

fn unusable(why: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::Config,
        format!("the descriptors cannot be used: {why}"),
    )
}
