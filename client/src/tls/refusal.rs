//! Finds out why a broker's certificate was refused, where webpki's error alone would mislead.
//!
//! Every function takes an error and returns an error, so nothing here can let a certificate pass.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use rustls::CertificateError::{self, *};
use rustls::Error::{self, InvalidCertificate};
use rustls::OtherError;
use rustls::pki_types::{CertificateDer, ServerName};

use super::certificate::{Certificate, shown_algorithm, shown_name};
use super::leaf::Leaf;
use crate::error::printable;

/// rustls's providers report a key of any other size as a bad signature.
const RSA_BITS: RangeInclusive<usize> = 2048..=8192;

/// More than webpki puts into one path.
const MAX_CHAIN: usize = 10;

/// What is wrong, as the rest of a sentence that begins "its TLS certificate".
#[derive(Debug)]
pub(super) struct Refusal(String);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

fn refusal(text: String) -> Error {
    InvalidCertificate(Other(OtherError(Arc::new(Refusal(text)))))
}

pub(super) fn of_chain(
    error: Error,
    leaf: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    trusted: &[CertificateDer<'_>],
) -> Error {
    let Some(leaf) = Certificate::parse(leaf) else {
        return error;
    };
    let (chain, root) = follow_names(leaf, intermediates, trusted);
    let Some(last) = chain.last() else {
        return error;
    };
    let issuer = shown_name(last.issuer);
    let Some(root) = root else {
        return refusal(match last.issuer == last.subject {
            true => format!(
                "is not signed by a trusted CA: its chain ends at the self-signed {issuer}. \
                 If that is the right one, name it in ssl.ca.location or ssl.truststore.location"
            ),
            false => format!(
                "does not lead to a trusted CA: the chain that was sent ends before the issuer \
                 {issuer}. If that is an intermediate CA, add it to the chain in the broker's key \
                 store. Otherwise name it in ssl.ca.location or ssl.truststore.location"
            ),
        });
    };
    let not_a_ca = (chain.iter().skip(1))
        .find(|it| !it.is_marked_as_ca() || !it.may_sign())
        .or(Some(&root).filter(|it| !it.may_sign()));
    let lacks_a_signer = matches!(error, InvalidCertificate(BadSignature | UnknownIssuer));
    if lacks_a_signer && last.issuer == last.subject {
        return refusal(format!(
            "is not the trusted certificate named {issuer}, though it has that name. \
             If it was made again, trust the new one"
        ));
    }
    if let Some(signer) = not_a_ca {
        return refusal(format!(
            "is issued by {}, which may not sign certificates. An issuer needs \
             basicConstraints=CA:TRUE, and keyCertSign if it has a key usage",
            shown_name(signer.subject)
        ));
    }
    match error {
        InvalidCertificate(BadSignature) => {
            let mut issuers = chain.iter().skip(1).chain([&root]);
            issuers.find_map(unusable_key).unwrap_or(error)
        }
        InvalidCertificate(UnknownIssuer) => refusal(format!(
            "names its issuer {issuer} in another encoding than that CA's own certificate does. \
             Have it issued again"
        )),
        _ => of_algorithm(error),
    }
}

/// The chain from `leaf` as far as the names lead, and the trusted certificate that it ends at.
fn follow_names<'a>(
    leaf: Certificate<'a>,
    intermediates: &'a [CertificateDer<'_>],
    trusted: &'a [CertificateDer<'_>],
) -> (Vec<Certificate<'a>>, Option<Certificate<'a>>) {
    let mut chain = vec![leaf];
    while let Some(last) = chain.last().filter(|_| chain.len() < MAX_CHAIN) {
        if let Some(root) = issuer_among(trusted, last) {
            return (chain, Some(root));
        }
        match issuer_among(intermediates, last) {
            Some(issuer) if last.issuer != last.subject => chain.push(issuer),
            _ => break,
        }
    }
    (chain, None)
}

/// A certificate that has the name of the issuer of `subject`, and if possible a CA.
fn issuer_among<'a>(
    candidates: &'a [CertificateDer<'_>],
    subject: &Certificate<'_>,
) -> Option<Certificate<'a>> {
    (candidates.iter().filter_map(|der| Certificate::parse(der)))
        .filter(|it| it.is_named_as_issuer_of(subject))
        .max_by_key(Certificate::may_sign)
}

pub(super) fn of_name(error: Error, leaf: &CertificateDer<'_>, name: &ServerName<'_>) -> Error {
    let common_name = Certificate::parse(leaf).and_then(|it| it.fallback_name());
    let (InvalidCertificate(NotValidForNameContext { presented, .. }), Some(common_name)) =
        (&error, common_name)
    else {
        return error;
    };
    let (host, setting) = (
        name.to_str(),
        "ssl.match.common.name=true (Tls::match_common_name)",
    );
    let common_name_matches = Leaf::new(leaf, true).verify_name(name).is_ok();
    match (common_name_matches, presented.is_empty()) {
        (true, true) => refusal(format!(
            "holds {host:?} only as its common name, and not as a subject alternative name. \
             Have it issued again with one, or set {setting}"
        )),
        (true, false) => refusal(format!(
            "is not for {host:?} but for {}, and holds {host:?} only as its common name. \
             Connect by a name that it is for, have it issued again, or set {setting}",
            shown_names(presented)
        )),
        (false, true) => refusal(format!(
            "is not for {host:?}: it has no subject alternative name, and its common name is {:?}. \
             Have it issued again with {host:?} as an alternative name",
            printable(&common_name)
        )),
        (false, false) => error,
    }
}

/// rustls gives each as `DnsName("host")`.
pub(super) fn shown_names(presented: &[String]) -> String {
    let bare = presented
        .iter()
        .map(|name| name.split(['(', ')']).nth(1).unwrap_or(name));
    printable(&bare.collect::<Vec<_>>().join(", "))
}

pub(super) fn of_handshake(error: Error, leaf: &CertificateDer<'_>) -> Error {
    let InvalidCertificate(BadSignature) = error else {
        return of_algorithm(error);
    };
    let unusable = Certificate::parse(leaf).and_then(|it| unusable_key(&it));
    unusable.unwrap_or_else(|| {
        refusal(
            "does not belong to the key that signed the handshake. Check the broker's key store"
                .into(),
        )
    })
}

/// rustls prints an algorithm as bytes, and its error stays visible as the source of ours.
fn of_algorithm(error: Error) -> Error {
    match &error {
        InvalidCertificate(fault) => unsupported_algorithm(fault).map_or(error, refusal),
        _ => error,
    }
}

pub(super) fn unsupported_algorithm(fault: &CertificateError) -> Option<String> {
    let (signature, problem) = match fault {
        UnsupportedSignatureAlgorithmContext {
            signature_algorithm_id: signature,
            ..
        } => (signature, "is not supported. Have it issued again".into()),
        UnsupportedSignatureAlgorithmForPublicKeyContext {
            signature_algorithm_id: signature,
            public_key_algorithm_id: key,
        } => {
            let problem = format!(
                "cannot be checked with the signer's {} key. \
                 If a CA was made again under the same name, trust the new one",
                shown_algorithm(key)
            );
            (signature, problem)
        }
        _ => return None,
    };
    Some(format!(
        "relies on a signature made with {}, which {problem}. RSA, P-256 and P-384 work with \
         SHA-256 and SHA-384. P-521, and ECDSA with SHA-512, need the \"p521\" feature, or an \
         installed provider that has them",
        shown_algorithm(signature)
    ))
}

fn unusable_key(certificate: &Certificate<'_>) -> Option<Error> {
    let bits = (certificate.rsa_bits()).filter(|bits| !RSA_BITS.contains(bits))?;
    Some(refusal(format!(
        "relies on the {bits}-bit RSA key of {}. Replace that with one of {} to {} bits",
        shown_name(certificate.subject),
        RSA_BITS.start(),
        RSA_BITS.end()
    )))
}
