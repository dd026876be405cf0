//! What a TLS failure means, and what to do about it.
//!
//! A refused certificate or protocol version is not retriable. A connection that broke is.

use std::io;

use rustls::AlertDescription::{self as Alert};
use rustls::CertificateError::{self, *};
use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage, PeerIncompatible};
use rustls::InvalidMessage::{InvalidContentType, UnknownProtocolVersion};

use super::refusal::{Refusal, shown_names, unsupported_algorithm};
use crate::error::{Error, ErrorKind, printable};

/// `answered` says whether the peer had sent anything.
pub(super) fn failed_handshake(error: &io::Error, host: &str, answered: bool) -> Error {
    let message = match cause(error) {
        Some(InvalidCertificate(fault)) => {
            format!("its TLS certificate {}", bad_certificate(fault, host))
        }
        Some(InvalidMessage(InvalidContentType | UnknownProtocolVersion)) => {
            "it does not speak TLS. Check the port, and security.protocol".to_owned()
        }
        Some(InvalidMessage(_)) => format!("its TLS handshake cannot be read: {error}"),
        Some(
            PeerIncompatible(_)
            | AlertReceived(Alert::ProtocolVersion | Alert::InsufficientSecurity),
        ) => {
            format!("it shares no TLS version or cipher with this client ({error}). {NEEDS}")
        }
        _ => {
            let mut message = format!("the TLS handshake broke off: {error}");
            if answered {
                message += ". The broker had begun to answer, and its log may have the reason";
            }
            return rejection(error).unwrap_or_else(|| Error::new(ErrorKind::Network, message));
        }
    };
    Error::new(ErrorKind::Tls, message)
}

const NEEDS: &str = "This client needs TLS 1.3, or 1.2 with ECDHE and AES-GCM or ChaCha20, \
                     and a broker whose key is RSA, Ed25519 or ECDSA (P-521 with the \"p521\" \
                     feature), not DSA";

/// The peer's refusal of this client. In TLS 1.3 it comes after the handshake seemed to succeed.
pub(crate) fn rejection(error: &io::Error) -> Option<Error> {
    let AlertReceived(alert) = cause(error)? else {
        return None;
    };
    let message = match alert {
        Alert::HandshakeFailure => format!(
            "it refused the TLS handshake. It may want a client certificate, \
             or share no cipher or kind of key with this client. {NEEDS}"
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

fn bad_certificate(fault: &CertificateError, host: &str) -> String {
    match fault {
        NotValidForNameContext { presented, .. } if presented.is_empty() => {
            format!("has no subject alternative name. Have it issued again for {host:?}")
        }
        NotValidForNameContext { presented, .. } => format!(
            "is not for {host:?} but for {}. Connect by a name that it holds, or have it issued again",
            shown_names(presented)
        ),
        UnknownIssuer => "does not lead to a trusted CA. Check which CAs are trusted, and that \
                          the broker sends the intermediate ones"
            .into(),
        BadSignature => "has a signature in its chain that the issuer's key did not make. \
                         If a CA was made again under the same name, trust the new one"
            .into(),
        Expired | ExpiredContext { .. } => "has expired, or one in its chain has. \
                                            Renew it, or check this machine's clock"
            .into(),
        NotValidYet | NotValidYetContext { .. } => {
            "is not valid yet, or one in its chain is not. Check this machine's clock".into()
        }
        InvalidPurpose | InvalidPurposeContext { .. } => {
            "is not for servers: its extended key usage, or an issuer's, lacks serverAuth. \
             Have it issued again"
                .into()
        }
        BadEncoding => "is not well-formed X.509, or one in its chain is not".into(),
        Other(other) if other.0.is::<Refusal>() => other.to_string(),
        Other(other) => format!("is not acceptable: {}", printable(&other.to_string())),
        _ => unsupported_algorithm(fault).unwrap_or_else(|| format!("is not acceptable: {fault}")),
    }
}

fn cause(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}
