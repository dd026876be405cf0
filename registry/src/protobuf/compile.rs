//! Compiles a schema, as text or as a descriptor in base64. Imports come from its references and
//! from the built-in files, and never from the file system.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use prost::Message;
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto,
    UninterpretedOption,
};
use prost_reflect::{FileDescriptor, Kind, MessageDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};
use steady_kafka_client::Result;

use super::built_in;
use crate::format::uncompilable;
use crate::references::Resolved;

/// The schema's own path, which a registry does not keep.
const MAIN: &str = "(the schema)";

/// The options that change a record's bytes, or that a valid file may need.
const OPTIONS: [&str; 3] = ["packed", "map_entry", "allow_alias"];

pub(super) fn compile(resolved: &Resolved) -> Result<FileDescriptor> {
    let imports = resolved
        .imports
        .iter()
        .map(|(name, schema)| (&**name, schema));
    let mut files = BTreeMap::new();
    for (name, schema) in imports.chain([(MAIN, &resolved.schema)]) {
        if !built_in::is_well_known(name) {
            files.insert(name.to_owned(), parse(name, schema.text())?);
        }
    }
    let mut compiler = protox::Compiler::with_file_resolver(Files(files));
    compiler.open_file(MAIN).map_err(explained)?;
    let pool = compiler.descriptor_pool();
    if let Some(entry) = pool.all_messages().find(is_malformed_map_entry) {
        return Err(uncompilable(format_args!(
            "{} is no valid map entry",
            entry.full_name()
        )));
    }
    (pool.get_file_by_name(MAIN)).ok_or_else(|| uncompilable("it declares no file"))
}

/// The `Debug` form of these errors is the one with the file and the line.
fn explained(error: protox::Error) -> steady_kafka_client::Error {
    uncompilable(format_args!("{error:?}"))
}

struct Files(BTreeMap<String, FileDescriptorProto>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        match (self.0.get(name), built_in::source(name)) {
            (Some(file), _) => Ok(File::from_file_descriptor_proto(file.clone())),
            (None, Some(source)) => File::from_source(name, &source),
            (None, None) => GoogleFileResolver::new().open_file(name),
        }
    }
}

fn parse(name: &str, text: &str) -> Result<FileDescriptorProto> {
    // Text that declares anything has a semicolon or a brace, so it is not base64.
    let mut file = match BASE64.decode(text.trim()) {
        Ok(bytes) => FileDescriptorProto::decode(&*bytes).map_err(uncompilable)?,
        Err(_) => {
            let parsed = File::from_source(name, text).map_err(explained)?;
            let mut file = parsed.file_descriptor_proto().clone();
            file.message_type.iter_mut().for_each(put_maps_last);
            file
        }
    };
    file.name = Some(name.into());
    (file.options, file.source_code_info, file.service) = (None, None, Vec::new());
    drop_options(
        &mut file.message_type,
        &mut file.enum_type,
        &mut file.extension,
    );
    Ok(file)
}

/// A `map` field implies a nested message. Confluent's registry and Java client give those the last
/// message indexes, where `protoc` goes by their place in the text.
fn put_maps_last(message: &mut DescriptorProto) {
    let is_implied = |it: &DescriptorProto| it.options.as_ref().is_some_and(|it| it.map_entry());
    message.nested_type.sort_by_key(is_implied);
    message.nested_type.iter_mut().for_each(put_maps_last);
}

/// Drops the options that decide nothing here. So their definitions need not be known, and no value
/// of one is parsed, which would recurse as deeply as the schema's author liked.
fn drop_options(
    messages: &mut [DescriptorProto],
    enums: &mut [EnumDescriptorProto],
    fields: &mut [FieldDescriptorProto],
) {
    fn keep_few(options: &mut Vec<UninterpretedOption>) {
        options.retain(|option| match &option.name[..] {
            [name] => {
                !name.is_extension
                    && OPTIONS.contains(&&*name.name_part)
                    && option.aggregate_value.is_none()
            }
            _ => false,
        });
    }
    for options in fields.iter_mut().flat_map(|field| &mut field.options) {
        keep_few(&mut options.uninterpreted_option);
    }
    for declared in enums {
        (declared.options.iter_mut()).for_each(|it| keep_few(&mut it.uninterpreted_option));
        (declared.value.iter_mut()).for_each(|value| value.options = None);
    }
    for message in messages {
        (message.options.iter_mut()).for_each(|it| keep_few(&mut it.uninterpreted_option));
        (message.oneof_decl.iter_mut()).for_each(|oneof| oneof.options = None);
        (message.extension_range.iter_mut()).for_each(|range| range.options = None);
        drop_options(&mut [], &mut [], &mut message.field);
        drop_options(
            &mut message.nested_type,
            &mut message.enum_type,
            &mut message.extension,
        );
    }
}

/// A descriptor can claim that any message is a map entry, and prost-reflect would panic on a record.
fn is_malformed_map_entry(message: &MessageDescriptor) -> bool {
    use Kind::{Bytes, Double, Enum, Float, Message};
    let singular = |number| {
        message
            .get_field(number)
            .filter(|it| !it.is_list() && !it.is_map())
    };
    let key = singular(1).map(|key| key.kind());
    let has_key = !matches!(
        key,
        None | Some(Bytes | Double | Enum(_) | Float | Message(_))
    );
    message.is_map_entry() && !(has_key && singular(2).is_some())
}
