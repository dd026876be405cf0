//! Puts a broker's own certificate into a form that webpki will judge.
//!
//! Java and OpenSSL take three kinds of certificate that webpki refuses on sight: X.509 version 1,
//! one that is marked as a CA, and one that has its name only as the common name. webpki is given
//! a stand-in for such a certificate: the same fields as version 3, without basic constraints, and
//! with the common name as an alternative name if that is asked for.
//!
//! So there is one validator for all certificates. webpki builds the path and checks the dates, the
//! key usages, the name constraints and the name. When it checks the stand-in's signature, the
//! crypto provider gets the bytes of the real certificate, from which every field was taken.
//! Issuers never have a stand-in, and a stand-in cannot be an issuer, since it is not a CA.

use der::asn1::{AnyRef, OctetStringRef};
use der::oid::db::rfc5280::{ID_CE_BASIC_CONSTRAINTS, ID_CE_SUBJECT_ALT_NAME};
use der::{Decode, Encode};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, ServerName,
    SignatureVerificationAlgorithm, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{Error, RootCertStore};

use super::certificate::{Certificate, DNS_NAME, Extension, Signed, VERSION_3};

/// A broker's own certificate.
pub(super) struct Leaf<'a> {
    real: &'a CertificateDer<'a>,
    stand_in: Option<StandIn>,
}

#[derive(Debug)]
struct StandIn {
    der: CertificateDer<'static>,
    body: Vec<u8>,
    real_body: Vec<u8>,
}

impl<'a> Leaf<'a> {
    pub(super) fn new(real: &'a CertificateDer<'a>, matches_common_name: bool) -> Self {
        // What cannot be read here goes to webpki as it is.
        let stand_in = StandIn::new(real, matches_common_name).ok().flatten();
        Self { real, stand_in }
    }

    /// A certificate with the same public key that webpki can read.
    pub(super) fn der(&self) -> &CertificateDer<'a> {
        self.stand_in.as_ref().map_or(self.real, |it| &it.der)
    }

    pub(super) fn verify_chain(
        &self,
        roots: &RootCertStore,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: &[&dyn SignatureVerificationAlgorithm],
    ) -> Result<(), Error> {
        let parsed = ParsedCertificate::try_from(self.der())?;
        let verify = |algorithms: &[&dyn SignatureVerificationAlgorithm]| {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )
        };
        let Some(stand_in) = &self.stand_in else {
            return verify(algorithms);
        };
        let algorithms = Vec::from_iter(algorithms.iter().map(|&it| OverRealBody(it, stand_in)));
        verify(&Vec::from_iter(algorithms.iter().map(|it| it as _)))
    }

    pub(super) fn verify_name(&self, name: &ServerName<'_>) -> Result<(), Error> {
        verify_server_name(&ParsedCertificate::try_from(self.der())?, name)
    }
}

impl StandIn {
    /// `None` if the certificate needs none.
    fn new(real: &[u8], matches_common_name: bool) -> der::Result<Option<Self>> {
        let signed = Signed::from_der(real)?;
        let certificate: Certificate<'_> = signed.body.decode_as()?;
        let common_name = (certificate.fallback_name()).filter(|_| matches_common_name);
        let is_version_1 = certificate.is_version_1();
        if !is_version_1 && !certificate.is_marked_as_ca() && common_name.is_none() {
            return Ok(None);
        }

        let (names_id, encoded_names) = (ID_CE_SUBJECT_ALT_NAME, {
            let mut names = certificate.alternative_names()?;
            if let Some(name) = &common_name {
                names.push(AnyRef::new(DNS_NAME, name.as_bytes())?);
            }
            names.to_der()?
        });
        let mut extensions = certificate.extensions.clone().unwrap_or_default();
        extensions.retain(|it| !it.is(ID_CE_BASIC_CONSTRAINTS));
        if common_name.is_some() {
            extensions.retain(|it| !it.is(names_id));
            extensions.push(Extension {
                id: (&names_id).into(),
                critical: None,
                value: OctetStringRef::new(&encoded_names)?,
            });
        }
        let body = Certificate {
            version: is_version_1.then_some(VERSION_3).or(certificate.version),
            extensions: Some(extensions).filter(|all| !all.is_empty()),
            ..certificate
        }
        .to_der()?;
        let stand_in = Signed {
            body: AnyRef::from_der(&body)?,
            ..signed
        };
        Ok(Some(Self {
            der: stand_in.to_der()?.into(),
            real_body: signed.body.to_der()?,
            body,
        }))
    }
}

/// One of the provider's algorithms, which is given the real body in place of the stand-in's.
#[derive(Debug)]
struct OverRealBody<'a>(&'a dyn SignatureVerificationAlgorithm, &'a StandIn);

impl SignatureVerificationAlgorithm for OverRealBody<'_> {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let Self(algorithm, stand_in) = self;
        let message = match message == stand_in.body {
            true => &stand_in.real_body,
            false => message,
        };
        algorithm.verify_signature(public_key, message, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.0.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0.signature_alg_id()
    }
}
