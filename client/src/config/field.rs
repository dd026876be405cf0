//! The kinds of property: how each is parsed, checked and described.
//!
//! A number has one range, which holds whether it came from text or from a builder.

use std::time::Duration;

use super::Settings;
use super::consumer::Syntax;
use crate::secret::Secret;

/// What a number counts, which gives it its range.
#[derive(Clone, Copy, Debug)]
pub(super) enum Unit {
    /// Milliseconds, no fewer than the member.
    Millis(u64),
    /// A positive number that goes to a broker.
    Count,
    /// Bytes that stay in this process, and so may pass 2 GiB.
    Bytes,
}

impl Unit {
    /// The protocol carries times and sizes as 32-bit integers.
    const MAX: u64 = i32::MAX as u64;
    /// The protocol's strings have a 16-bit length.
    pub const MAX_TEXT: usize = i16::MAX as usize;

    /// librdkafka allows hexadecimal, and a fraction of a millisecond, which is rounded up.
    pub fn parse(self, value: &str) -> Result<u64, String> {
        let fraction = || match (self, value.split_once('.')?) {
            // "30.000" is refused, since it may mean thirty thousand.
            (Self::Millis(_), (whole, digits)) if whole == "0" || digits.len() != 3 => {
                value.parse::<f64>().ok()
            }
            _ => None,
        };
        let rounded = || fraction().filter(|n| *n >= 0.0).map(|n| n.ceil() as u64);
        let hexadecimal = || u64::from_str_radix(value.strip_prefix("0x")?, 16).ok();
        (value.parse().ok().or_else(rounded).or_else(hexadecimal))
            .filter(|&number| self.allows(number.into()))
            .ok_or_else(|| format!("give {}", self.values()))
    }

    /// The values that it takes, in words.
    pub fn values(self) -> String {
        let (min, max) = self.range();
        match self {
            Self::Millis(_) => format!("{min} to {max} milliseconds"),
            Self::Count => format!("a number from {min} to {max}"),
            Self::Bytes => format!("{min} to {max} bytes"),
        }
    }

    fn allows(self, number: u128) -> bool {
        let (min, max) = self.range();
        (min.into()..=max.into()).contains(&number)
    }

    fn range(self) -> (u64, u64) {
        match self {
            Self::Millis(min) => (min, Self::MAX),
            Self::Count => (1, Self::MAX),
            // librdkafka's largest budget is 2 TiB.
            Self::Bytes => (1, (1 << 41).min(usize::MAX as u64 >> 3)),
        }
    }
}

/// Converts a budget from librdkafka's unit to the text of its bytes.
pub(super) fn from_kibibytes(value: &str) -> Result<String, String> {
    let bytes = Unit::Bytes.parse(value).ok().map(|kib| kib * 1024);
    let bytes = bytes.filter(|&bytes| Unit::Bytes.allows(bytes.into()));
    let expected = || format!("give 1 to {} KiB", Unit::Bytes.range().1 / 1024);
    bytes.map(|bytes| bytes.to_string()).ok_or_else(expected)
}

type Place<T> = fn(&mut Settings) -> &mut T;

/// What a property does with its value.
#[derive(Clone, Copy, Debug)]
pub(super) enum Field {
    /// A time in milliseconds, no less than the first member.
    Millis(u64, Place<Duration>),
    /// A positive number that goes to a broker.
    Count(Place<usize>),
    /// A number of bytes that stays in this process, and so may pass 2 GiB.
    Budget(Place<usize>),
    /// `true` or `false`.
    Switch(Place<bool>),
    /// Text that goes to a broker.
    Text(Place<String>),
    /// The same, where empty means none.
    MaybeText(Place<Option<String>>),
    /// Text that is never printed.
    Hidden(Place<Secret>),
    /// Anything else. The error of `set` is a sentence that does not repeat the value.
    Custom {
        values: &'static str,
        default: &'static str,
        set: fn(&mut Settings, &str) -> Result<(), String>,
    },
    /// A consumer's property, and its default or nothing. `ConsumerProperties` checks and keeps it.
    Consumer(Syntax, &'static str),
    /// A guarantee that is always in force, and the values that agree with it.
    Fixed(&'static [&'static str]),
    /// Kept as text until the client connects, because its meaning depends on other keys.
    Security {
        values: &'static str,
        default: &'static str,
    },
}

impl Field {
    pub fn set(self, settings: &mut Settings, value: &str) -> Result<(), String> {
        match self {
            Self::Millis(min, place) => {
                *place(settings) = Duration::from_millis(Unit::Millis(min).parse(value)?)
            }
            Self::Count(place) => *place(settings) = Unit::Count.parse(value)? as usize,
            Self::Budget(place) => *place(settings) = Unit::Bytes.parse(value)? as usize,
            Self::Switch(place) => {
                *place(settings) = choose(value, &[("true", true), ("false", false)])?
            }
            Self::Text(place) => *place(settings) = value.into(),
            Self::MaybeText(place) => *place(settings) = (!value.is_empty()).then(|| value.into()),
            Self::Hidden(place) => *place(settings) = Secret::new(value),
            Self::Custom { set, .. } => set(settings, value)?,
            Self::Fixed(safe) if safe.iter().any(|word| spells(value, word)) => {}
            Self::Fixed(_) if value.is_empty() => return Err(format!("give {}", self.values())),
            Self::Fixed(_) => {
                let safe = self.values();
                return Err(format!(
                    "this would weaken a guarantee, and steady-kafka has no setting that allows \
                     it. Remove it, or give {safe}"
                ));
            }
            Self::Security { .. } | Self::Consumer(..) => {}
        }
        self.check(settings)
    }

    /// Whether the present value is one that the client can work with.
    pub fn check(self, settings: &mut Settings) -> Result<(), String> {
        let fits = |text: &String| text.len() <= Unit::MAX_TEXT;
        let valid = match self {
            Self::Millis(min, place) => Unit::Millis(min).allows(place(settings).as_millis()),
            Self::Count(place) => Unit::Count.allows(*place(settings) as u128),
            Self::Budget(place) => Unit::Bytes.allows(*place(settings) as u128),
            Self::Text(place) => fits(place(settings)),
            Self::MaybeText(place) => place(settings).iter().all(fits),
            _ => true,
        };
        (valid.then_some(())).ok_or_else(|| format!("give {}", self.values()))
    }

    /// The values that it takes, in words.
    pub fn values(self) -> String {
        match self {
            Self::Millis(min, _) => Unit::Millis(min).values(),
            Self::Count(_) => Unit::Count.values(),
            Self::Budget(_) => Unit::Bytes.values(),
            Self::Text(_) | Self::MaybeText(_) => Syntax::Text.values(),
            Self::Consumer(syntax, _) => syntax.values(),
            Self::Custom { values, .. } | Self::Security { values, .. } => values.into(),
            Self::Hidden(_) => "text".into(),
            Self::Switch(_) => "true or false".into(),
            Self::Fixed(safe) => safe.join(" or "),
        }
    }

    /// The value in force when none is given. Empty if there is no single one.
    pub fn default_value(self) -> String {
        let settings = &mut Settings::default();
        match self {
            Self::Millis(_, place) => place(settings).as_millis().to_string(),
            Self::Count(place) | Self::Budget(place) => place(settings).to_string(),
            Self::Switch(place) => place(settings).to_string(),
            Self::Text(place) => place(settings).clone(),
            Self::MaybeText(_) | Self::Hidden(_) => String::new(),
            Self::Custom { default, .. }
            | Self::Security { default, .. }
            | Self::Consumer(_, default) => default.into(),
            Self::Fixed(safe) => safe.first().copied().unwrap_or_default().into(),
        }
    }
}

/// Whether `value` is `word`, in any letter case. librdkafka has short forms of two words.
fn spells(value: &str, word: &str) -> bool {
    let is = |form: &str| form.eq_ignore_ascii_case(value);
    match word {
        "true" => ["true", "t", "1"].into_iter().any(is),
        "false" => ["false", "f", "0"].into_iter().any(is),
        _ => is(word),
    }
}

/// Looks `value` up among `choices`.
pub(super) fn choose<T: Clone>(value: &str, choices: &[(&str, T)]) -> Result<T, String> {
    match choices.iter().find(|(name, _)| spells(value, name)) {
        Some((_, choice)) => Ok(choice.clone()),
        None => {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            Err(format!("give one of {}", names.join(", ")))
        }
    }
}
