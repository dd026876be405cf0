//! The macro that declares messages, and the one encoder and one decoder behind all of them.
//!
//! A declaration expands to a struct and a table of [`Spec`]s and little else, so a new API adds
//! hardly any code to compile.

use bytes::{BufMut, Bytes, BytesMut};

use crate::error::Problem;
use crate::field::{Field, Room};
use crate::wire::{self, Version};
use crate::{DecodeError, EncodeError, Request, VersionRange};

/// Declares the structs of one API.
///
/// ```text
/// schema! {
///     api METADATA: MetadataRequest => MetadataResponse,
///         versions 0..=13, flexible 9.., client_throttles 6..;
///
///     /// What the struct is.
///     struct MetadataRequest {
///         name: Type [versions, option, option] = default,
///     }
/// }
/// ```
///
/// Fields stand in wire order, tagged ones in the order of their tags. Versions are `3..` or
/// `0..=12`. The options are the methods of [`Spec`]: `ignorable`, `tag 0` and `nullable_from 2`.
/// Without a default, the type's own holds. An API without `client_throttles` has no
/// `throttle_time_ms`, and a format that travels inside another has no `api` line.
macro_rules! schema {
    (
        api $key:ident: $request:ident => $response:ident, versions $min:literal..=$max:literal
        $(, flexible $flexible:literal..)? $(, client_throttles $throttles:literal..)?;
        $($structs:tt)*
    ) => {
        schema!($($structs)*);
        schema!(@message $request $request);
        schema!(@message $request $response);

        impl $crate::Request for $request {
            const KEY: $crate::ApiKey = $crate::ApiKey::$key;
            const VERSIONS: $crate::VersionRange = $crate::VersionRange::new($min, $max);
            type Response = $response;

            fn is_flexible(_version: i16) -> bool {
                schema!(@or false $(, _version >= $flexible)?)
            }

            fn throttle_ms(_response: &$response) -> i32 {
                schema!(@or 0 $(, { let _ = $throttles; _response.throttle_time_ms })?)
            }

            fn client_throttles(_version: i16) -> bool {
                schema!(@or false $(, _version >= $throttles)?)
            }
        }
    };

    ($(
        $(#[$doc:meta])*
        struct $name:ident {$(
            $(#[$field_doc:meta])*
            $field:ident: $type:ty
            [$min:literal $(..)? $(..=$max:literal)? $(, $option:ident $($argument:literal)?)*]
            $(= $default:expr)?,
        )*}
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        #[allow(missing_docs, reason = "a field has a comment where its name is not enough")]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: schema!(@or Default::default() $(, $default)?),)* }
            }
        }

        const _: () = {
            use bytes::{Bytes, BytesMut};
            use $crate::field::{Field, Nullable, Room};
            use $crate::schema::{self, Spec};
            use $crate::wire::{Prefix, Version};
            use $crate::{DecodeError, EncodeError};

            const SPECS: &[Spec] = &[$(
                Spec::new(
                    concat!(stringify!($name), ".", stringify!($field)),
                    $min,
                    schema!(@or i16::MAX $(, $max)?),
                )$(.$option($($argument)?))*,
            )*];

            impl Field for $name {
                fn put(&self, out: &mut BytesMut, version: Version) -> Result<(), EncodeError> {
                    let _default = Self::default();
                    let values: &[(&dyn Field, bool)] =
                        &[$((&self.$field, self.$field == _default.$field)),*];
                    schema::put(SPECS, values, out, version)
                }

                fn get(
                    &mut self,
                    input: &mut Bytes,
                    version: Version,
                    room: &mut Room,
                ) -> Result<(), DecodeError> {
                    schema::get(SPECS, &mut [$(&mut self.$field),*], input, version, room)
                }

                #[cfg(any(test, feature = "reflect"))]
                fn slot(&mut self) -> $crate::reflect::Slot<'_> {
                    let default = Box::new(Self::default());
                    $crate::reflect::Slot::Struct(SPECS, vec![$(&mut self.$field),*], default)
                }
            }

            impl Nullable for $name {
                const PREFIX: Option<Prefix> = None;
            }
        };
    )*};

    (@message $request:ident $name:ident) => {
        impl $crate::Message for $name {
            fn encode(
                &self,
                out: &mut bytes::BytesMut,
                version: i16,
            ) -> Result<(), $crate::EncodeError> {
                $crate::schema::encode::<$request>(self, out, version)
            }

            fn decode(input: &mut bytes::Bytes, version: i16) -> Result<Self, $crate::DecodeError> {
                $crate::schema::decode::<$request, Self>(input, version)
            }
        }
    };

    (@or $fallback:expr) => { $fallback };
    (@or $fallback:expr, $given:expr) => { $given };
}

pub(crate) use schema;

/// What a field's declaration says, apart from its type and default.
#[derive(Debug)]
pub(crate) struct Spec {
    /// `Struct.field`.
    pub name: &'static str,
    pub versions: VersionRange,
    pub nullable_from: i16,
    pub tag: Option<u32>,
    pub ignorable: bool,
}

impl Spec {
    pub const fn new(name: &'static str, min: i16, max: i16) -> Self {
        Self {
            name,
            versions: VersionRange::new(min, max),
            nullable_from: 0,
            tag: None,
            ignorable: false,
        }
    }

    /// The field may be dropped in silence from a version that lacks it.
    pub const fn ignorable(self) -> Self {
        Self {
            ignorable: true,
            ..self
        }
    }

    /// The field travels in the tag section, and only when it differs from its default.
    pub const fn tag(self, tag: u32) -> Self {
        Self {
            tag: Some(tag),
            ..self
        }
    }

    /// The field is an `Option` that must be `Some` in earlier versions.
    pub const fn nullable_from(self, version: i16) -> Self {
        Self {
            nullable_from: version,
            ..self
        }
    }

    fn get(
        &self,
        value: &mut dyn Field,
        input: &mut Bytes,
        version: Version,
        room: &mut Room,
    ) -> Result<(), DecodeError> {
        value
            .get(input, version, room)
            .map_err(|error| error.within(self.name))?;
        if version.number < self.nullable_from && value.is_null() {
            return Err(DecodeError::from(Problem::Null).within(self.name));
        }
        Ok(())
    }
}

pub(crate) fn encode<R: Request>(
    message: &dyn Field,
    out: &mut BytesMut,
    version: i16,
) -> Result<(), EncodeError> {
    R::VERSIONS.require(version)?;
    message.put(out, Version::of::<R>(version))
}

pub(crate) fn decode<R: Request, M: Field + Default>(
    input: &mut Bytes,
    version: i16,
) -> Result<M, DecodeError> {
    if !R::VERSIONS.contains(version) {
        return Err(Problem::Version(version).into());
    }
    let mut message = M::default();
    message.get(input, Version::of::<R>(version), &mut Room::default())?;
    Ok(message)
}

/// Writes a struct. Each value comes with whether it is the field's default.
pub(crate) fn put(
    specs: &[Spec],
    values: &[(&dyn Field, bool)],
    out: &mut BytesMut,
    version: Version,
) -> Result<(), EncodeError> {
    let number = version.number;
    let mut tagged = Vec::new();
    for (spec, &(value, is_default)) in specs.iter().zip(values) {
        let field = spec.name;
        if !spec.versions.contains(number) {
            if !is_default && !spec.ignorable {
                return Err(EncodeError::FieldNotInVersion {
                    field,
                    version: number,
                });
            }
        } else if number < spec.nullable_from && value.is_null() {
            return Err(EncodeError::NullNotInVersion {
                field,
                version: number,
            });
        } else if let Some(tag) = spec.tag {
            if !is_default {
                tagged.push((tag, value));
            }
        } else {
            value.put(out, version)?;
        }
    }
    if version.flexible {
        wire::put_uvarint(tagged.len() as u32, out);
        for (tag, value) in tagged {
            let mut data = BytesMut::new();
            value.put(&mut data, version)?;
            wire::put_uvarint(tag, out);
            wire::put_uvarint(data.len() as u32, out);
            out.put_slice(&data);
        }
    }
    Ok(())
}

/// Reads a struct into values that hold their defaults.
pub(crate) fn get(
    specs: &[Spec],
    values: &mut [&mut dyn Field],
    input: &mut Bytes,
    version: Version,
    room: &mut Room,
) -> Result<(), DecodeError> {
    let mut get_tagged = |tag: Option<u32>, input: &mut Bytes| {
        specs
            .iter()
            .zip(values.iter_mut())
            .filter(|(spec, _)| spec.tag == tag && spec.versions.contains(version.number))
            .try_for_each(|(spec, value)| spec.get(*value, input, version, room))
    };
    get_tagged(None, input)?;
    wire::get_tags(input, version, |tag, mut data| {
        get_tagged(Some(tag), &mut data)
    })
}
