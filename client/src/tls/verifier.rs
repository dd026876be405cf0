//! Which certificates are accepted from a broker.
//!
//! The chain, the dates and the handshake's signature are always checked, by rustls. This adds two
//! things: the name check can be left out, and a broker's own certificate may be trusted directly.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::config::mistake;
use super::explain::webpki_error;

#[derive(Debug)]
pub(super) struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
    checks_name: bool,
}

impl Verifier {
    pub(super) fn new(
        trusted: Vec<CertificateDer<'static>>,
        provider: &CryptoProvider,
        checks_name: bool,
    ) -> crate::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        if roots.is_empty() {
            return Err(mistake(
                "none of the CA certificates is a valid X.509 certificate",
            ));
        }
        Ok(Self {
            trusted,
            roots,
            algorithms: provider.signature_verification_algorithms,
            checks_name,
        })
    }
}

/// Whether all that is wrong is the lack of a CA above the certificate. `openssl req -x509` marks
/// a self-signed one as a CA itself. Both are found only after the dates have passed their check.
fn only_lacks_an_issuer(error: &Error) -> bool {
    matches!(
        error,
        Error::InvalidCertificate(CertificateError::UnknownIssuer)
    ) || matches!(webpki_error(error), Some(webpki::Error::CaUsedAsEndEntity))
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
        let parsed = ParsedCertificate::try_from(certificate)?;
        let (roots, algorithms) = (&self.roots, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            algorithms,
        ) {
            Err(error) if only_lacks_an_issuer(&error) && self.trusted.contains(certificate) => {}
            result => result?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed(is_ca: IsCa, last_year: i32) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["broker".to_owned()]).unwrap();
        (params.is_ca, params.not_after) = (is_ca, date_time_ymd(last_year, 1, 1));
        params
            .self_signed(&KeyPair::generate().unwrap())
            .unwrap()
            .into()
    }

    fn accepts(
        trusted: &CertificateDer<'static>,
        shown: &CertificateDer<'_>,
        name: &str,
        checks_name: bool,
    ) -> bool {
        let provider = crate::tls::config::provider().unwrap();
        let verifier = Verifier::new(vec![trusted.clone()], &provider, checks_name).unwrap();
        let name = name.try_into().unwrap();
        (verifier.verify_server_cert(shown, &[], &name, &[], UnixTime::now())).is_ok()
    }

    #[test]
    fn a_certificate_that_is_trusted_directly_still_needs_its_name_and_dates() {
        for is_ca in [IsCa::NoCa, IsCa::Ca(BasicConstraints::Unconstrained)] {
            let [valid, other, expired] = [3000, 3000, 2001].map(|year| self_signed(is_ca, year));
            assert!(accepts(&valid, &valid, "broker", true));
            assert!(!accepts(&valid, &valid, "elsewhere", true));
            assert!(!accepts(&valid, &other, "broker", true));
            assert!(!accepts(&expired, &expired, "broker", true));
        }
    }

    #[test]
    fn skipping_the_name_check_skips_nothing_else() {
        let [valid, other, expired] = [3000, 3000, 2001].map(|year| self_signed(IsCa::NoCa, year));
        assert!(accepts(&valid, &valid, "elsewhere", false));
        assert!(!accepts(&valid, &other, "broker", false));
        assert!(!accepts(&expired, &expired, "broker", false));
    }
}
