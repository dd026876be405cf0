//! Where brokers are.

use std::fmt;
use std::net::Ipv6Addr;
use std::sync::Arc;

use steady_kafka_protocol::BrokerId;

use crate::error::{Error, ErrorKind, Result};

const DEFAULT_PORT: u16 = 9092;

/// A host and a port, not yet resolved.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    /// A name or an IP address, without brackets.
    pub host: Arc<str>,
    /// The TCP port.
    pub port: u16,
}

impl Address {
    /// Parses a list separated by commas or white space.
    pub fn parse_list(text: &str) -> Result<Vec<Self>> {
        // Checked on the whole text, which a password could have been split across.
        if text.contains('@') {
            let message = "a broker address holds a user name or password: give it as host:port";
            return Err(Error::new(ErrorKind::Config, message));
        }
        if text.contains('=') {
            let message = "a broker address holds a property, as KEY=VALUE: give it as host:port";
            return Err(Error::new(ErrorKind::Config, message));
        }
        text.split(|c: char| c == ',' || c.is_whitespace())
            .filter(|item| !item.is_empty())
            .map(|item| {
                Self::parse(item, DEFAULT_PORT).map_err(|why| {
                    let message =
                        format!("{item:?} is not a broker address: {why}. Give it as host:port");
                    Error::new(ErrorKind::Config, message)
                })
            })
            .collect()
    }

    /// The error does not repeat `text`.
    pub(crate) fn parse(text: &str, default_port: u16) -> Result<Self, &'static str> {
        let (host, port) = Self::split(text)?;
        Ok(Self {
            host: host.into(),
            port: port.unwrap_or(default_port),
        })
    }

    /// The host, and the port if there is one. Like other clients, ignores a listener name such as
    /// `PLAINTEXT://`. Like librdkafka, takes `:9092` for `localhost:9092`.
    pub(crate) fn split(text: &str) -> Result<(&str, Option<u16>), &'static str> {
        let text = text
            .split_once("://")
            .map_or(text, |(_, rest)| rest.trim_end_matches('/'));
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let (host, port) = match text.strip_prefix('[') {
            Some(rest) => {
                let (host, port) = rest.split_once(']').ok_or("a bracket is not closed")?;
                let (ip, zone) = host.split_once('%').unwrap_or((host, ""));
                if !zone.chars().all(allowed) {
                    return Err("the zone is not valid");
                }
                ip.parse::<Ipv6Addr>()
                    .map_err(|_| "the brackets hold no IPv6 address")?;
                (host, port)
            }
            None if text.matches(':').count() > 1 => return Err("IPv6 needs brackets"),
            None => {
                let (host, port) = text.split_at(text.find(':').unwrap_or(text.len()));
                if text.is_empty() || !host.chars().all(allowed) {
                    return Err("the host name is not valid");
                }
                (if host.is_empty() { "localhost" } else { host }, port)
            }
        };
        if port.is_empty() {
            return Ok((host, None));
        }
        match port
            .strip_prefix(':')
            .and_then(|digits| digits.parse().ok())
        {
            None | Some(0) => Err("the port is not a number from 1 to 65535"),
            port => Ok((host, port)),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // An advertised host is a broker's text, and ends up on terminals.
        let (host, port) = (self.host.escape_debug(), self.port);
        match self.host.contains(':') {
            true => write!(f, "[{host}]:{port}"),
            false => write!(f, "{host}:{port}"),
        }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A broker and its advertised address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    /// Negative for a bootstrap address, whose broker is not known.
    pub id: BrokerId,
    /// Where it listens.
    pub address: Address,
    /// Its rack.
    pub rack: Option<Arc<str>>,
}

impl Broker {
    /// A broker as a reply lists it, unless the entry is a placeholder.
    pub fn advertised(id: BrokerId, host: &str, port: i32, rack: Option<&str>) -> Option<Self> {
        let address = Address {
            host: host.into(),
            port: port.try_into().ok()?,
        };
        (id.0 >= 0).then(|| Self {
            id,
            address,
            rack: rack.map(Arc::from),
        })
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id.0 {
            ..0 => write!(f, "the bootstrap broker at {}", self.address),
            id => write!(f, "broker {id} at {}", self.address),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_write_them() {
        let list = Address::parse_list(" a:1, SASL_SSL://b.example:9093/,[::1]:7 c,:8").unwrap();
        assert_eq!(
            format!("{list:?}"),
            "[a:1, b.example:9093, [::1]:7, c:9092, localhost:8]"
        );
    }

    #[test]
    fn a_bad_address_is_named() {
        for bad in [
            "a:", ":", "a://", "a:0", "a:70000", "a:x", "::1", "[::1", "[x]:1", "a/b:1",
        ] {
            let error = Address::parse_list(bad).unwrap_err();
            assert!(error.to_string().contains(bad), "{error}");
        }
    }

    #[test]
    fn a_zone_is_held_to_the_letters_of_a_host_name() {
        assert!(Address::parse_list("[fe80::1%eth0.7]:7").is_ok());
        let error = Address::parse_list("[::1%\0o]:7").unwrap_err();
        assert!(error.to_string().contains("zone"), "{error}");
    }

    #[test]
    fn a_password_in_an_address_is_not_repeated() {
        let error = Address::parse_list("kafka://me:hun,ter2@a:1").unwrap_err();
        assert!(!error.to_string().contains("hun"), "{error}");
    }
}
