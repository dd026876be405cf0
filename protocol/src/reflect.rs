//! Messages of any API behind one type, so that a test or a fuzzer can cover all of them at once.
//!
//! A [`Format`] makes seeded messages that are valid in a version, and shows a message as a tree
//! of names and values. None of this is covered by the compatibility promise.

use bytes::{Buf, Bytes, BytesMut};
use fastrand::Rng;

use crate::field::Field;
use crate::frame::{self, RequestHeader};
use crate::messages::consumer_protocol::{Assignment, Subscription};
use crate::schema::Spec;
use crate::{ApiKey, DecodeError, EncodeError, Request, TopicId, VersionRange};

/// The correlation id in every frame that this module writes.
pub const CORRELATION_ID: i32 = 0x0102_0304;
/// The client id in every request that this module writes.
pub const CLIENT_ID: &str = "reflect";

/// Every API that the crate declares.
pub const APIS: &[Api] = crate::messages::ALL;

/// A consumer's subscription, behind its version.
pub const SUBSCRIPTION: Format = Format {
    sample: |version, seed| Sample::of(filled(version, seed), version, Subscription::to_bytes),
    read: |bytes, version| {
        Ok(Sample::of(
            Subscription::from_bytes(&bytes)?,
            version,
            Subscription::to_bytes,
        ))
    },
};

/// A consumer's assignment, behind its version.
pub const ASSIGNMENT: Format = Format {
    sample: |version, seed| Sample::of(filled(version, seed), version, Assignment::to_bytes),
    read: |bytes, version| {
        Ok(Sample::of(
            Assignment::from_bytes(&bytes)?,
            version,
            Assignment::to_bytes,
        ))
    },
};

/// One API.
#[derive(Clone, Copy, Debug)]
pub struct Api {
    /// Its key.
    pub key: ApiKey,
    /// The versions declared.
    pub versions: VersionRange,
    /// Requests, as frames without their length.
    pub request: Format,
    /// Responses, as frames without their length.
    pub response: Format,
}

/// One kind of message.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// Makes a message for a version from a seed. An even seed sets every field that the version
    /// has. An odd one mixes in nulls, empty values and defaults.
    pub sample: fn(i16, u64) -> Sample,
    /// Decodes a message of a version, and encodes it again.
    pub read: fn(Bytes, i16) -> Result<Sample, DecodeError>,
}

/// A message in both of its forms.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    /// The fields that its version has.
    pub value: Value,
    /// Its encoding.
    pub bytes: Result<Bytes, EncodeError>,
}

/// The value of a message or of a field.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant is the type that it is named for")]
pub enum Value {
    Null,
    Bool(bool),
    Int {
        bits: u32,
        value: i64,
    },
    /// As bits, so that a NaN equals itself.
    Float(u64),
    Id(TopicId),
    String(String),
    Bytes(Bytes),
    List(Vec<Value>),
    Struct(Vec<Member>),
}

/// A field of a struct, and how it is declared.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// As in Rust.
    pub name: &'static str,
    /// What it holds.
    pub value: Value,
    /// What it holds by default.
    pub default: Value,
    /// Whether it may be null in this version.
    pub nullable: bool,
    /// Whether a version that lacks it may drop it.
    pub ignorable: bool,
    /// Its tag, if it is a tagged field.
    pub tag: Option<u32>,
}

impl Api {
    pub(crate) const fn of<R: Request<Response: Field> + Field>() -> Self {
        Self {
            key: R::KEY,
            versions: R::VERSIONS,
            request: Format {
                sample: |version, seed| Sample::of(filled(version, seed), version, request::<R>),
                read: |mut bytes, version| {
                    RequestHeader::decode(&mut bytes)?;
                    Ok(Sample::of(
                        frame::decode_request(bytes, version)?,
                        version,
                        request::<R>,
                    ))
                },
            },
            response: Format {
                sample: |version, seed| Sample::of(filled(version, seed), version, response::<R>),
                read: |mut bytes, version| {
                    bytes.try_get_i32()?;
                    Ok(Sample::of(
                        frame::decode_response_exactly::<R>(bytes, version)?,
                        version,
                        response::<R>,
                    ))
                },
            },
        }
    }
}

impl Sample {
    fn of<M: Field>(
        mut message: M,
        version: i16,
        encode: fn(&M, i16) -> Result<Bytes, EncodeError>,
    ) -> Self {
        Self {
            bytes: encode(&message, version),
            value: show(&mut message, version),
        }
    }
}

fn request<R: Request>(request: &R, version: i16) -> Result<Bytes, EncodeError> {
    let mut out = BytesMut::new();
    frame::encode_request(&mut out, request, version, CORRELATION_ID, CLIENT_ID)?;
    Ok(out.freeze().slice(4..))
}

fn response<R: Request>(response: &R::Response, version: i16) -> Result<Bytes, EncodeError> {
    let mut out = BytesMut::new();
    frame::encode_response::<R>(&mut out, response, version, CORRELATION_ID)?;
    Ok(out.freeze().slice(4..))
}

/// A field, opened up.
pub(crate) enum Slot<'a> {
    Bool(&'a mut bool),
    I8(&'a mut i8),
    I16(&'a mut i16),
    I32(&'a mut i32),
    I64(&'a mut i64),
    F64(&'a mut f64),
    Id(&'a mut TopicId),
    String(&'a mut String),
    Bytes(&'a mut Bytes),
    List(&'a mut dyn Container),
    Optional(&'a mut dyn Container),
    /// The last is the struct's default.
    Struct(&'static [Spec], Vec<&'a mut dyn Field>, Box<dyn Field>),
}

pub(crate) trait Container {
    /// Replaces the contents with up to `len` defaults.
    fn reset(&mut self, len: usize);
    fn items(&mut self) -> Vec<&mut dyn Field>;
}

impl<T: Field + Default> Container for Vec<T> {
    fn reset(&mut self, len: usize) {
        *self = (0..len).map(|_| T::default()).collect();
    }

    fn items(&mut self) -> Vec<&mut dyn Field> {
        self.iter_mut().map(|item| item as _).collect()
    }
}

impl<T: Field + Default> Container for Option<T> {
    fn reset(&mut self, len: usize) {
        *self = (len > 0).then(T::default);
    }

    fn items(&mut self) -> Vec<&mut dyn Field> {
        self.iter_mut().map(|item| item as _).collect()
    }
}

fn show(field: &mut dyn Field, version: i16) -> Value {
    let int = |bits, value| Value::Int { bits, value };
    match field.slot() {
        Slot::Bool(value) => Value::Bool(*value),
        Slot::I8(value) => int(8, (*value).into()),
        Slot::I16(value) => int(16, (*value).into()),
        Slot::I32(value) => int(32, (*value).into()),
        Slot::I64(value) => int(64, *value),
        Slot::F64(value) => Value::Float(value.to_bits()),
        Slot::Id(value) => Value::Id(*value),
        Slot::String(value) => Value::String(value.clone()),
        Slot::Bytes(value) => Value::Bytes(value.clone()),
        Slot::List(list) => Value::List(
            list.items()
                .into_iter()
                .map(|item| show(item, version))
                .collect(),
        ),
        Slot::Optional(option) => option
            .items()
            .pop()
            .map_or(Value::Null, |item| show(item, version)),
        Slot::Struct(specs, values, mut default) => {
            let Slot::Struct(_, defaults, _) = default.slot() else {
                unreachable!("the default of a struct is a struct");
            };
            let members = specs.iter().zip(values).zip(defaults);
            let members = members.filter(|((spec, _), _)| spec.versions.contains(version));
            let members = members.map(|((spec, value), default)| Member {
                name: spec.name.rsplit('.').next().unwrap_or_default(),
                nullable: matches!(value.slot(), Slot::Optional(_))
                    && version >= spec.nullable_from,
                value: show(value, version),
                default: show(default, version),
                ignorable: spec.ignorable,
                tag: spec.tag,
            });
            Value::Struct(members.collect())
        }
    }
}

/// What [`Format::sample`] encodes.
pub(crate) fn filled<M: Field + Default>(version: i16, seed: u64) -> M {
    let mut message = M::default();
    let mut filler = Filler {
        rng: Rng::with_seed(seed),
        version,
        sparse: seed % 2 == 1,
    };
    filler.fill(&mut message, false);
    message
}

struct Filler {
    rng: Rng,
    version: i16,
    sparse: bool,
}

impl Filler {
    fn fill(&mut self, field: &mut dyn Field, nullable: bool) {
        match field.slot() {
            Slot::Bool(value) => *value = !*value,
            Slot::I8(value) => *value = self.rng.i8(..),
            Slot::I16(value) => *value = self.rng.i16(..),
            Slot::I32(value) => *value = self.rng.i32(..),
            Slot::I64(value) => *value = self.rng.i64(..),
            Slot::F64(value) => *value = f64::from(self.rng.i16(..)) + 0.25,
            Slot::Id(value) => self.rng.fill(&mut value.0),
            Slot::String(value) => {
                let letters =
                    (0..self.text_len()).map(|_| self.rng.choice(['a', 'Z', '-', 'é', '語']));
                *value = letters.flatten().collect();
            }
            Slot::Bytes(value) => *value = (0..self.text_len()).map(|_| self.rng.u8(..)).collect(),
            Slot::List(list) => {
                list.reset(if self.omits() {
                    0
                } else {
                    self.rng.usize(1..=2)
                });
                list.items()
                    .into_iter()
                    .for_each(|item| self.fill(item, false));
            }
            Slot::Optional(option) => {
                option.reset(if nullable && self.omits() { 0 } else { 1 });
                option
                    .items()
                    .into_iter()
                    .for_each(|item| self.fill(item, false));
            }
            Slot::Struct(specs, values, _) => {
                for (spec, value) in specs.iter().zip(values) {
                    if spec.versions.contains(self.version) && !self.omits() {
                        self.fill(value, self.version >= spec.nullable_from);
                    }
                }
            }
        }
    }

    fn omits(&mut self) -> bool {
        self.sparse && self.rng.u8(..4) == 0
    }

    /// Now and then long enough for a compact length to take two bytes.
    fn text_len(&mut self) -> usize {
        match self.rng.u8(..16) {
            _ if self.omits() => 0,
            0 => 130,
            _ => self.rng.usize(1..8),
        }
    }
}
