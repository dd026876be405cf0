//! The settings of a Kerberos login. `gssapi` acts on them.

use std::path::PathBuf;

/// Who logs in with [`Sasl::kerberos`](crate::Sasl::kerberos), and where the tickets come from.
///
/// ```
/// # use steady_kafka_client::{Kerberos, Sasl};
/// let sasl = Sasl::kerberos(Kerberos::keytab("/etc/orders.keytab", "orders@EXAMPLE.COM"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
#[cfg_attr(not(feature = "kerberos"), allow(dead_code))]
pub struct Kerberos {
    pub(super) source: TicketSource,
    pub(super) principal: Option<String>,
    pub(super) service_name: String,
    pub(super) config_file: Option<PathBuf>,
}

#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "kerberos"), allow(dead_code))]
pub(super) enum TicketSource {
    Keytab(PathBuf),
    /// `None` is the default cache.
    Cache(Option<String>),
}

impl Kerberos {
    /// Logs in as `principal`, with its keys in the keytab at `path`. The file is read whenever a
    /// ticket is needed, so it may be replaced. No ticket cache of the user's is read or changed.
    pub fn keytab(path: impl Into<PathBuf>, principal: impl Into<String>) -> Self {
        Self::of(TicketSource::Keytab(path.into())).principal(principal)
    }

    /// Logs in with the ticket in the default cache, which `kinit` fills and `klist` shows. The
    /// client renews that ticket for as long as the KDC allows.
    pub fn default_cache() -> Self {
        Self::of(TicketSource::Cache(None))
    }

    /// As [`default_cache`](Self::default_cache), with a cache that is named as in `KRB5CCNAME`:
    /// a path, or a name such as `KEYRING:persistent:1000`.
    pub fn cache(name: impl Into<String>) -> Self {
        Self::of(TicketSource::Cache(Some(name.into())))
    }

    /// The principal to log in as. With a ticket cache, the login fails if the cache is another
    /// principal's.
    pub fn principal(mut self, principal: impl Into<String>) -> Self {
        self.principal = Some(principal.into());
        self
    }

    /// The first part of the brokers' principals, before `/HOST`. The default is `kafka`.
    pub fn service_name(mut self, name: impl Into<String>) -> Self {
        self.service_name = name.into();
        self
    }

    /// The `krb5.conf` of this client, in place of `KRB5_CONFIG` or `/etc/krb5.conf`.
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.config_file = Some(path.into());
        self
    }

    fn of(source: TicketSource) -> Self {
        Self {
            source,
            principal: None,
            service_name: "kafka".into(),
            config_file: None,
        }
    }
}
