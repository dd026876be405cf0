//! The kinds of property: how each is parsed, checked and described.
//!
//! A number has one range, which holds whether it came from text or from a builder.

use std::time::Duration;

use super::Settings;

/// The protocol carries times and sizes as 32-bit integers.
const MAX: u64 = i32::MAX as u64;

/// The protocol's strings have a 16-bit length.
const MAX_TEXT: usize = i16::MAX as usize;

type Place<T> = fn(&mut Settings) -> &mut T;

/// What a property does with its value.
#[derive(Clone, Copy, Debug)]
pub(super) enum Field {
    /// A time in milliseconds, no less than the first member.
    Millis(u64, Place<Duration>),
    /// A positive time that the client chooses when it is not given.
    MaybeMillis(Place<Option<Duration>>),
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
    /// Anything else. The error of `set` is a sentence that does not repeat the value.
    Custom {
        values: &'static str,
        default: &'static str,
        set: fn(&mut Settings, &str) -> Result<(), String>,
    },
    /// A guarantee that is always in force, and the values that agree with it.
    Fixed(&'static [&'static str]),
    /// Kept as text until the client connects, because its meaning depends on other keys.
    Held {
        values: &'static str,
        default: &'static str,
    },
}

impl Field {
    pub fn set(self, settings: &mut Settings, value: &str) -> Result<(), String> {
        let number = || self.number(value);
        let size = || number().map(|n| usize::try_from(n).unwrap_or(usize::MAX));
        match self {
            Self::Millis(_, place) => *place(settings) = Duration::from_millis(number()?),
            Self::MaybeMillis(place) => *place(settings) = Some(Duration::from_millis(number()?)),
            Self::Count(place) | Self::Budget(place) => *place(settings) = size()?,
            Self::Switch(place) => {
                *place(settings) = choose(value, &[("true", true), ("false", false)])?
            }
            Self::Text(place) => *place(settings) = value.into(),
            Self::MaybeText(place) => *place(settings) = (!value.is_empty()).then(|| value.into()),
            Self::Custom { set, .. } => set(settings, unquoted(value))?,
            Self::Fixed(safe) if safe.contains(&&*unquoted(value).to_ascii_lowercase()) => {}
            Self::Fixed(_) => {
                let safe = self.values();
                return Err(format!(
                    "this would weaken a guarantee, and steady-kafka has no setting that allows \
                     it. Remove it, or give {safe}"
                ));
            }
            Self::Held { .. } => {}
        }
        self.check(settings)
    }

    /// Sets a number of bytes from librdkafka's unit.
    pub fn set_kibibytes(self, settings: &mut Settings, value: &str) -> Result<(), String> {
        let bytes = self.number(value).ok().map(|n| (n * 1024).to_string());
        (bytes.and_then(|bytes| self.set(settings, &bytes).ok()))
            .ok_or_else(|| format!("give 1 to {} KiB", self.range().1 / 1024))
    }

    /// Whether the present value is one that the client can work with.
    pub fn check(self, settings: &mut Settings) -> Result<(), String> {
        let within = |n: u128| {
            let (min, max) = self.range();
            (min.into()..=max.into()).contains(&n)
        };
        let valid = match self {
            Self::Millis(_, place) => within(place(settings).as_millis()),
            Self::MaybeMillis(place) => place(settings).is_none_or(|t| within(t.as_millis())),
            Self::Count(place) | Self::Budget(place) => within(*place(settings) as u128),
            Self::Text(place) => place(settings).len() <= MAX_TEXT,
            Self::MaybeText(place) => (place(settings).iter()).all(|t| within(t.len() as u128)),
            Self::Switch(_) | Self::Custom { .. } | Self::Fixed(_) | Self::Held { .. } => true,
        };
        valid.then_some(()).ok_or_else(|| self.expected())
    }

    /// Parses a number of this field's range. librdkafka allows a fraction of a millisecond.
    fn number(self, value: &str) -> Result<u64, String> {
        let value = unquoted(value);
        let fraction = || match (self, value.split_once('.')?) {
            // "30.000" is thirty thousand to half of the world.
            (Self::Millis(..), (_, digits)) if digits.len() < 3 => value.parse::<f64>().ok(),
            _ => None,
        };
        let rounded = || fraction().filter(|n| *n >= 0.0).map(|n| n.ceil() as u64);
        let (min, max) = self.range();
        (value.parse().ok().or_else(rounded))
            .filter(|n| (min..=max).contains(n))
            .ok_or_else(|| self.expected())
    }

    fn range(self) -> (u64, u64) {
        match self {
            Self::Millis(min, _) => (min, MAX),
            Self::Budget(_) => (1, (1 << 40).min(usize::MAX as u64 >> 3)),
            Self::MaybeText(_) => (1, MAX_TEXT as u64),
            _ => (1, MAX),
        }
    }

    fn expected(self) -> String {
        format!("give {}", self.values())
    }

    /// The values that it takes, in words.
    pub fn values(self) -> String {
        let (min, max) = self.range();
        match self {
            Self::Millis(..) | Self::MaybeMillis(_) => format!("{min} to {max} milliseconds"),
            Self::Count(_) => format!("a number from {min} to {max}"),
            Self::Budget(_) => format!("{min} to {max} bytes"),
            Self::Text(_) | Self::MaybeText(_) => format!("text of up to {MAX_TEXT} bytes"),
            Self::Custom { values, .. } | Self::Held { values, .. } => values.into(),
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
            Self::MaybeMillis(_) | Self::MaybeText(_) => String::new(),
            Self::Custom { default, .. } | Self::Held { default, .. } => default.into(),
            Self::Fixed(safe) => safe.first().copied().unwrap_or_default().into(),
        }
    }
}

/// Drops the quotes that people put around a value. Not for free text, where they may be meant.
pub(super) fn unquoted(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(value)
}

/// Looks `value` up among `choices`, in any letter case.
pub(super) fn choose<T: Clone>(value: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let value = unquoted(value);
    match choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(value))
    {
        Some((_, choice)) => Ok(choice.clone()),
        None => {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            Err(format!("give one of {}", names.join(", ")))
        }
    }
}
