//! Compares two declarations of a message, whatever their files look like.

use std::collections::{BTreeMap, BTreeSet};

use prost_reflect::{Cardinality, FieldDescriptor, Kind, MessageDescriptor};

/// The fields and enum values that some messages can hold, by their type's full name and number.
#[derive(Default, PartialEq)]
pub(super) struct Shape {
    messages: BTreeSet<String>,
    members: BTreeMap<(String, i64), Member>,
}

#[derive(PartialEq)]
struct Member {
    name: String,
    /// Its type. An enum's value has none.
    kind: String,
    cardinality: Cardinality,
    oneof: Option<String>,
    encoding: Encoding,
}

/// The types that Protobuf lets a field change between.
#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Varint,
    Zigzag,
    Fixed32,
    Fixed64,
    Float,
    Double,
    Delimited,
}

impl Shape {
    pub fn of(roots: impl IntoIterator<Item = MessageDescriptor>) -> Self {
        let (mut shape, mut pending) = (Self::default(), Vec::from_iter(roots));
        while let Some(message) = pending.pop() {
            if !shape.messages.insert(message.full_name().into()) {
                continue;
            }
            for field in message.fields() {
                let place = (message.full_name().into(), field.number().into());
                shape.members.insert(place, Member::field(&field));
                match field.kind() {
                    Kind::Message(inner) => pending.push(inner),
                    Kind::Enum(values) => shape.members.extend(values.values().map(|value| {
                        let place = (values.full_name().into(), value.number().into());
                        (place, Member::enum_value(value.name()))
                    })),
                    _ => {}
                }
            }
        }
        shape
    }

    /// Why a value of this shape would not be one of `schema`'s. Names may differ.
    pub fn misfit(&self, schema: &Self) -> Option<String> {
        let extra = self.members.iter().find_map(|(place, own)| {
            let name = format_args!("{}.{}", place.0, own.name);
            let is_list = |member: &Member| member.cardinality == Cardinality::Repeated;
            match schema.members.get(place) {
                None => Some(format!("it lacks {name}, with the number {}", place.1)),
                Some(other) if other.kind != own.kind || is_list(other) != is_list(own) => {
                    Some(format!("it has another type for {name}"))
                }
                Some(_) => None,
            }
        });
        let is_required = |member: &Member| member.cardinality == Cardinality::Required;
        let unmet = schema.members.iter().find(|(place, member)| {
            is_required(member)
                && self.messages.contains(&place.0)
                && !self.members.get(place).is_some_and(is_required)
        });
        extra.or(unmet.map(|(place, member)| format!("it requires {}.{}", place.0, member.name)))
    }

    /// A field that a reader of this shape would misread in what `writer` has written.
    pub fn misread(&self, writer: &Self) -> Option<String> {
        self.members.iter().find_map(|(place, own)| {
            let written = writer
                .members
                .get(place)
                .filter(|it| it.encoding != own.encoding)?;
            let (message, number) = place;
            Some(format!(
                "field {number} of {message} is {}, and is read as {}",
                written.kind, own.kind
            ))
        })
    }
}

impl Member {
    fn field(field: &FieldDescriptor) -> Self {
        use Kind::*;
        let encoding = match field.kind() {
            Int32 | Int64 | Uint32 | Uint64 | Bool | Enum(_) => Encoding::Varint,
            Sint32 | Sint64 => Encoding::Zigzag,
            Fixed32 | Sfixed32 => Encoding::Fixed32,
            Fixed64 | Sfixed64 => Encoding::Fixed64,
            Float => Encoding::Float,
            Double => Encoding::Double,
            String | Bytes | Message(_) => Encoding::Delimited,
        };
        Self {
            name: field.name().into(),
            kind: format!("{:?}", field.kind()),
            cardinality: field.cardinality(),
            oneof: field.containing_oneof().map(|oneof| oneof.name().into()),
            encoding,
        }
    }

    fn enum_value(name: &str) -> Self {
        Self {
            name: name.into(),
            kind: String::new(),
            cardinality: Cardinality::Optional,
            oneof: None,
            encoding: Encoding::Varint,
        }
    }
}
