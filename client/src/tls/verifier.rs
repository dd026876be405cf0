//! Which certificates are accepted from a broker.
//!
//! The chain, the dates and the handshake's signature are always checked, by rustls and webpki.
//! This decides what they are asked: which certificates may be issuers, which names count,
//! and that a broker's own certificate may be trusted directly.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::certificate::Certificate;
use super::leaf::Leaf;
use super::{Tls, mistake, refusal};

#[derive(Debug)]
pub(super) struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    /// Those of `trusted` that may sign for others.
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
    checks_name: bool,
    matches_common_name: bool,
}

impl Verifier {
    pub(super) fn new(
        mut trusted: Vec<CertificateDer<'static>>,
        provider: &CryptoProvider,
        settings: &Tls,
    ) -> crate::Result<Self> {
        trusted.retain(|der| Certificate::parse(der).is_some());
        if trusted.is_empty() {
            return Err(mistake(
                "none of the CA certificates is a valid X.509 certificate",
            ));
        }
        // webpki lets any root sign. Trust stores also hold the certificates of single brokers and
        // clients, whose owners could then pose as every broker.
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(issuers(&trusted));
        Ok(Self {
            trusted,
            roots,
            algorithms: provider.signature_verification_algorithms,
            checks_name: !settings.skip_name_check,
            matches_common_name: settings.match_common_name && !settings.skip_name_check,
        })
    }

    /// For a certificate that is itself trusted. webpki looks for an issuer only after the dates
    /// and the key usage have passed their checks.
    fn verify_without_issuer(&self, leaf: &Leaf<'_>, now: UnixTime) -> Result<(), Error> {
        match leaf.verify_chain(&RootCertStore::empty(), &[], now, &[]) {
            Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => Ok(()),
            result => result,
        }
    }
}

/// Judges the certificates that the broker `localhost` sends at the time `now`.
#[cfg(feature = "fuzzing")]
pub fn verify_broker(
    settings: &Tls,
    trusted: &[u8],
    (certificate, intermediates): (&[u8], &[CertificateDer<'_>]),
    now: UnixTime,
) -> crate::Result<Result<(), Error>> {
    let provider = super::provider::provider()?;
    let verifier = Verifier::new(vec![trusted.to_vec().into()], &provider, settings)?;
    let name = ServerName::try_from("localhost").map_err(|why| mistake(why.to_string()))?;
    let verified = verifier.verify_server_cert(&certificate.into(), intermediates, &name, &[], now);
    Ok(verified.map(drop))
}

/// Those of `certificates` that may sign for others.
fn issuers<'a>(certificates: &[CertificateDer<'a>]) -> Vec<CertificateDer<'a>> {
    let may_sign =
        |der: &&CertificateDer<'_>| Certificate::parse(der).is_some_and(|it| it.may_sign());
    certificates.iter().filter(may_sign).cloned().collect()
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let is_host_name = matches!(name, ServerName::DnsName(_));
        let leaf = Leaf::new(certificate, self.matches_common_name && is_host_name);
        if self.trusted.contains(certificate) {
            self.verify_without_issuer(&leaf, now)?;
        } else {
            // webpki does not read the key usage of an intermediate CA.
            let issuers = issuers(intermediates);
            (leaf.verify_chain(&self.roots, &issuers, now, self.algorithms.all))
                .map_err(|e| refusal::of_chain(e, certificate, intermediates, &self.trusted))?;
        }
        if self.checks_name {
            (leaf.verify_name(name)).map_err(|e| refusal::of_name(e, certificate, name))?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let leaf = Leaf::new(certificate, false);
        crypto::verify_tls12_signature(message, leaf.der(), signature, &self.algorithms)
            .map_err(|error| refusal::of_handshake(error, certificate))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let leaf = Leaf::new(certificate, false);
        crypto::verify_tls13_signature(message, leaf.der(), signature, &self.algorithms)
            .map_err(|error| refusal::of_handshake(error, certificate))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
#[cfg(feature = "p521")]
mod tests;
