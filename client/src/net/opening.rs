//! Which message a connection opens with, so that no broker is harmed before its version is known.
//!
//! | First message | A port without SASL | A port with SASL |
//! |---|---|---|
//! | The probe | answers | closes |
//! | ApiVersions | answers, but **harms 0.9** | answers, but 0.9 closes |
//! | A Kerberos token | **harms 0.9** | answers before 4.0 |
//!
//! A port with SASL closes only that one connection. 0.9 has no mechanism but Kerberos, so any
//! other login stands for a newer broker, and its credentials are sent only once a SaslHandshake
//! has been answered. For Kerberos no one message suits every broker, so the client tries each row
//! in turn, on a new socket, for as long as the peer closes without a reply. A closed socket only
//! chooses the next message: the version always comes from an answer.

use super::Broker;
use super::login::Login;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Opening {
    /// Metadata v1, whose answer shows whether the broker is 0.9.
    Probe,
    ApiVersions,
    /// A Kerberos login with no SaslHandshake before it (KIP-12), and then the probe.
    KerberosToken,
}

impl Opening {
    /// `skip_probe` is the user's promise that no broker is 0.9.
    pub(super) fn first(broker: &Broker, skip_probe: bool, login: Option<&Login>) -> Self {
        // A listener advertises only listeners like itself, so only a bootstrap address can lack SASL.
        let is_bootstrap = broker.id.0 < 0;
        let may_be_harmed = login.is_none_or(|login| login.is_kerberos() && is_bootstrap);
        match !skip_probe && may_be_harmed {
            true => Self::Probe,
            false => Self::ApiVersions,
        }
    }

    /// What to try if the peer closes the connection without answering this.
    pub(super) fn next(self, skip_probe: bool, login: Option<&Login>) -> Option<Self> {
        match self {
            _ if skip_probe || !login.is_some_and(Login::is_kerberos) => None,
            Self::Probe => Some(Self::ApiVersions),
            Self::ApiVersions => Some(Self::KerberosToken),
            Self::KerberosToken => None,
        }
    }

    /// A possible cause, if the peer has closed the connection and there is nothing else to try.
    pub(super) fn why_0_9_closes(self, login: Option<&Login>) -> Option<&'static str> {
        login.map(|_| match self {
            Self::KerberosToken => "A 0.9 broker does that when it refuses a Kerberos ticket",
            _ => "A 0.9 broker does that to any login but Kerberos",
        })
    }
}
