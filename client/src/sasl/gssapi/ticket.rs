//! A Kerberos ticket with its session key, read from a file in MIT's cache format, version 4.

use std::fmt;
use std::time::{Duration, SystemTime};

use bytes::Buf;
use zeroize::Zeroizing;

use crate::error::Result;
use crate::sasl::failure;
use crate::sasl::token_cache::Expiring;

const VERSION_4: u16 = 0x0504;
/// The realm of the entries in which a cache keeps its settings.
const SETTINGS_REALM: &str = "X-CACHECONF:";

/// It has no `Debug`, because the key is secret.
#[derive(Clone)]
pub(super) struct Ticket {
    pub(super) client: Principal,
    pub(super) encryption_type: u16,
    pub(super) session_key: Zeroizing<Vec<u8>>,
    /// The ticket itself, which only the service can read.
    pub(super) encoded: Vec<u8>,
    /// These three are in seconds since the epoch.
    start: u32,
    end: u32,
    renewable_until: u32,
}

#[derive(Clone)]
pub(super) struct Principal {
    pub(super) name_type: i32,
    pub(super) components: Vec<String>,
    pub(super) realm: String,
}

impl Principal {
    /// Whether `name` is this principal's, with or without the realm.
    pub(super) fn is_called(&self, name: &str) -> bool {
        name == self.to_string() || name == self.components.join("/")
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.components.join("/"), self.realm)
    }
}

impl Ticket {
    /// The first ticket in a cache.
    pub(super) fn parse(cache: &[u8]) -> Result<Self> {
        let unreadable = || failure("kvno wrote no ticket in version 4 of the cache format");
        Input(cache).first_ticket().ok_or_else(unreadable)
    }

    pub(super) fn whole_life(&self) -> Duration {
        Duration::from_secs(self.end.saturating_sub(self.start).into())
    }

    pub(super) fn remaining_life(&self) -> Duration {
        let end = SystemTime::UNIX_EPOCH + Duration::from_secs(self.end.into());
        end.duration_since(SystemTime::now()).unwrap_or_default()
    }

    pub(super) fn is_renewable(&self) -> bool {
        self.renewable_until > self.end
    }
}

impl Expiring for Ticket {
    fn lifetime(&self) -> Option<Duration> {
        Some(self.remaining_life())
    }
}

/// What is left to read.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn first_ticket(&mut self) -> Option<Ticket> {
        self.u16().filter(|&version| version == VERSION_4)?;
        let header = self.u16()?;
        self.take(header.into())?;
        let _owner = self.principal()?;
        loop {
            let (server, ticket) = self.entry()?;
            if server.realm != SETTINGS_REALM {
                return Some(ticket);
            }
        }
    }

    /// A ticket, and the service that it is for.
    fn entry(&mut self) -> Option<(Principal, Ticket)> {
        let (client, server) = (self.principal()?, self.principal()?);
        let (encryption_type, session_key) = (self.u16()?, self.counted()?);
        let (authenticated, start) = (self.u32()?, self.u32()?);
        let (end, renewable_until) = (self.u32()?, self.u32()?);
        let _is_user_to_user_and_flags = self.take(5)?;
        for _addresses_then_authorization_data in 0..2 {
            for _ in 0..self.u32()? {
                let _type_and_value = (self.u16()?, self.counted()?);
            }
        }
        let (encoded, _second_ticket) = (self.counted()?, self.counted()?);
        let ticket = Ticket {
            client,
            encryption_type,
            session_key: session_key.to_vec().into(),
            encoded: encoded.into(),
            // The start is optional.
            start: start.max(authenticated),
            end,
            renewable_until,
        };
        Some((server, ticket))
    }

    fn principal(&mut self) -> Option<Principal> {
        let (name_type, count) = (self.0.try_get_i32().ok()?, self.u32()?);
        Some(Principal {
            name_type,
            realm: self.text()?,
            components: (0..count).map(|_| self.text()).collect::<Option<_>>()?,
        })
    }

    fn text(&mut self) -> Option<String> {
        str::from_utf8(self.counted()?).ok().map(Into::into)
    }

    fn counted(&mut self) -> Option<&'a [u8]> {
        let length = self.u32()?;
        self.take(length as usize)
    }

    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn u16(&mut self) -> Option<u16> {
        self.0.try_get_u16().ok()
    }

    fn u32(&mut self) -> Option<u32> {
        self.0.try_get_u32().ok()
    }
}

#[cfg(test)]
pub(super) mod tests {
    use bytes::BufMut;
    use proptest::prelude::*;

    use super::*;

    fn counted(out: &mut Vec<u8>, bytes: &[u8]) {
        out.put_u32(bytes.len() as u32);
        out.put_slice(bytes);
    }

    fn principal(out: &mut Vec<u8>, realm: &str, components: [&str; 2]) {
        out.put_slice(&[0, 0, 0, 1, 0, 0, 0, 2]);
        for text in [realm].iter().chain(&components) {
            counted(out, text.as_bytes());
        }
    }

    /// A cache with a setting, and then a ticket that has an address.
    pub(in super::super) fn cache(encryption_type: u16, key: &[u8]) -> Vec<u8> {
        let mut out = vec![5, 4, 0, 2, 9, 9];
        principal(&mut out, "A.TEST", ["orders", "host"]);
        for (realm, ticket) in [(SETTINGS_REALM, "setting"), ("", "ticket")] {
            principal(&mut out, "A.TEST", ["orders", "host"]);
            principal(&mut out, realm, ["kafka", "broker"]);
            out.put_u16(encryption_type);
            counted(&mut out, key);
            [100, 0, 160, 900].iter().for_each(|&at| out.put_u32(at));
            out.put_slice(&[0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 2]);
            counted(&mut out, &[127, 0, 0, 1]);
            out.put_u32(0);
            counted(&mut out, ticket.as_bytes());
            counted(&mut out, b"");
        }
        out
    }

    #[test]
    fn the_first_entry_that_is_no_setting_is_the_ticket() {
        let ticket = Ticket::parse(&cache(18, &[7; 32])).unwrap();
        assert_eq!(ticket.encoded, b"ticket");
        assert_eq!(
            (ticket.encryption_type, &**ticket.session_key),
            (18, &[7; 32][..])
        );
        assert_eq!(ticket.whole_life(), Duration::from_secs(60));
        assert!(ticket.is_renewable() && ticket.remaining_life().is_zero());
        for (name, is_it) in [
            ("orders/host@A.TEST", true),
            ("orders/host", true),
            ("orders/host@B.TEST", false),
            ("orders", false),
        ] {
            assert_eq!(ticket.client.is_called(name), is_it, "{name}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_cut_cache_is_refused_and_a_damaged_one_yields_no_more_than_it_holds(
            at: prop::sample::Index,
            byte: u8,
        ) {
            let mut cache = cache(18, &[7; 32]);
            let at = at.index(cache.len());
            prop_assert!(Ticket::parse(&cache[..at]).is_err());
            cache[at] = byte;
            if let Ok(ticket) = Ticket::parse(&cache) {
                prop_assert!(ticket.encoded.len() + ticket.session_key.len() < cache.len());
            }
        }
    }
}
