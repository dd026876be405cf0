//! What a TLS failure means, and what to do about it.
//!
//! A refused certificate or protocol version is not retriable. A connection that broke is.

use std::io;

use rustls::AlertDescription::{self as Alert};
use rustls::CertificateError::{self, *};
use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage, PeerIncompatible};

use crate::error::{Error, ErrorKind, printable};

pub(super) fn failed_handshake(error: &io::Error, host: &str) -> Error {
    let message = match cause(error) {
        Some(cause @ InvalidCertificate(fault)) => bad_certificate(cause, fault, host),
        Some(InvalidMessage(_)) => {
            "it does not speak TLS. Check the port, and security.protocol".to_owned()
        }
        Some(
            PeerIncompatible(_)
            | AlertReceived(Alert::ProtocolVersion | Alert::InsufficientSecurity),
        ) => {
            format!("it shares no TLS version or cipher with this client ({error}). {NEEDS}")
        }
        _ => {
            let message = format!("the TLS handshake broke off: {error}");
            return rejection(error).unwrap_or_else(|| Error::new(ErrorKind::Network, message));
        }
    };
    Error::new(ErrorKind::Tls, message)
}

const NEEDS: &str = "It needs TLS 1.3, or 1.2 with ECDHE and AES-GCM or ChaCha20";

/// The peer's refusal of this client. In TLS 1.3 it comes after the handshake seemed to succeed.
pub(crate) fn rejection(error: &io::Error) -> Option<Error> {
    let AlertReceived(alert) = cause(error)? else {
        return None;
    };
    let message = match alert {
        Alert::HandshakeFailure => format!(
            "it refused the TLS handshake. It may want a client certificate, \
             or share no cipher with this client. {NEEDS}"
        ),
        Alert::CertificateRequired
        | Alert::BadCertificate
        | Alert::CertificateUnknown
        | Alert::CertificateExpired
        | Alert::CertificateRevoked
        | Alert::UnsupportedCertificate
        | Alert::UnknownCA
        | Alert::AccessDenied => format!(
            "it wants a TLS client certificate, and got none that it accepts ({alert:?}). Check \
             ssl.certificate.location or ssl.keystore.location, the issuer and the expiry date"
        ),
        _ => return None,
    };
    Some(Error::new(ErrorKind::Tls, message))
}

fn bad_certificate(cause: &rustls::Error, fault: &CertificateError, host: &str) -> String {
    const UNTRUSTED: &str = "is not signed by a trusted CA. \
                             Name the right one in ssl.ca.location or ssl.truststore.location";
    let what = match (fault, webpki_error(cause)) {
        (NotValidForNameContext { presented, .. }, _) if presented.is_empty() => format!(
            "has no subject alternative name, and its common name does not count. \
             Have it issued again for {host:?}"
        ),
        (NotValidForNameContext { presented, .. }, _) => format!(
            "is not for {host:?} but for {}. Connect by a name that it holds, or have it issued again",
            names(presented)
        ),
        (UnknownIssuer | BadSignature, _) | (_, Some(webpki::Error::CaUsedAsEndEntity)) => {
            UNTRUSTED.to_owned()
        }
        (Expired | ExpiredContext { .. }, _) => {
            "has expired. Renew it, or check this machine's clock".to_owned()
        }
        (NotValidYet | NotValidYetContext { .. }, _) => {
            "is not valid yet. Check this machine's clock".to_owned()
        }
        (_, Some(webpki::Error::UnsupportedCertVersion)) => {
            "is X.509 version 1. Have it issued again with a subject alternative name".to_owned()
        }
        _ => format!("is not acceptable: {fault}"),
    };
    format!("its TLS certificate {what}")
}

/// rustls gives each as `DnsName("host")`.
fn names(presented: &[String]) -> String {
    let bare = presented
        .iter()
        .map(|name| name.split(['(', ')']).nth(1).unwrap_or(name));
    printable(&bare.collect::<Vec<_>>().join(", "))
}

fn cause(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

/// A fault that rustls has no name of its own for.
pub(super) fn webpki_error(error: &rustls::Error) -> Option<&webpki::Error> {
    match error {
        InvalidCertificate(Other(other)) => other.0.downcast_ref(),
        _ => None,
    }
}
