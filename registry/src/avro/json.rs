//! One level of a JSON value. Numbers stay text, so that no long or decimal passes through a float.

use std::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use super::fault::{Checked, Fault, fail};
use super::time;
use super::tree::{Kind, Logical, Node};

pub(super) enum Json<'a> {
    Null,
    Boolean(bool),
    Number(&'a str),
    String(String),
    Array(Vec<&'a RawValue>),
    /// In the order of the text. No name repeats.
    Object(Vec<(String, &'a RawValue)>),
}

/// The types of JSON.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl<'a> Json<'a> {
    /// `text` is valid JSON, with no white space around it.
    pub(super) fn parse(text: &'a str) -> Checked<Self> {
        Ok(match Shape::of(text.as_bytes()) {
            Shape::Null => Self::Null,
            Shape::Boolean => Self::Boolean(text == "true"),
            Shape::Number => Self::Number(text),
            Shape::String => Self::String(serde_json::from_str(text).map_err(Fault::new)?),
            Shape::Array => Self::Array(serde_json::from_str(text).map_err(Fault::new)?),
            Shape::Object => {
                let members = serde_json::Deserializer::from_str(text).deserialize_map(Members);
                let members = members.map_err(Fault::new)?;
                let mut names: Vec<_> = members.iter().map(|(name, _)| name).collect();
                names.sort_unstable();
                if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
                    fail!("the member {:?} appears twice", pair[0]);
                }
                Self::Object(members)
            }
        })
    }

    pub(super) fn shape(&self) -> Shape {
        match self {
            Self::Null => Shape::Null,
            Self::Boolean(_) => Shape::Boolean,
            Self::Number(_) => Shape::Number,
            Self::String(_) => Shape::String,
            Self::Array(_) => Shape::Array,
            Self::Object(_) => Shape::Object,
        }
    }
}

impl Shape {
    pub(super) fn of(text: &[u8]) -> Self {
        match text.first() {
            Some(b'n') => Self::Null,
            Some(b't' | b'f') => Self::Boolean,
            Some(b'"') => Self::String,
            Some(b'[') => Self::Array,
            Some(b'{') => Self::Object,
            _ => Self::Number,
        }
    }

    /// Whether some JSON of this type stands for a value of `node`.
    pub(super) fn may_be(self, node: &Node) -> bool {
        let is_scalar = matches!(self, Self::Number | Self::String);
        match (&node.kind, node.logical) {
            (_, Some(Logical::Decimal { .. } | Logical::BigDecimal)) => is_scalar,
            (_, Some(Logical::Duration)) => self == Self::Object,
            (_, Some(logical)) if time::resolution(logical).is_some() => is_scalar,
            (Kind::Float | Kind::Double, _) => is_scalar,
            (Kind::Null, _) => self == Self::Null,
            (Kind::Boolean, _) => self == Self::Boolean,
            (Kind::Int | Kind::Long, _) => self == Self::Number,
            (Kind::Array(_), _) => self == Self::Array,
            (Kind::Map(_) | Kind::Record(_), _) => self == Self::Object,
            (Kind::Union(_), _) => false,
            _ => self == Self::String,
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Number => "a number",
            Self::String => "a string",
            Self::Array => "an array",
            Self::Object => "an object",
        })
    }
}

struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(String, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
