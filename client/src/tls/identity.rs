//! The client's keys with their certificates, and which of them a broker is shown.

use std::sync::Arc;

use der::Encode;
use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::sign::CertifiedKey;

use super::certificate::Certificate;
use super::ec_key;

/// Why a key and a chain make no identity.
#[derive(Clone, Copy)]
pub(super) enum Unusable {
    NoCertificate,
    KindOfKey,
    Mismatch,
}

pub(super) fn load(
    key: PrivateKeyDer<'static>,
    chain: Vec<CertificateDer<'static>>,
    provider: &CryptoProvider,
) -> Result<Arc<CertifiedKey>, Unusable> {
    let own = Certificate::parse(chain.first().ok_or(Unusable::NoCertificate)?);
    let completed = (own.as_ref()).and_then(|own| ec_key::with_public_key(&key, own));
    let key = provider
        .key_provider
        .load_private_key(completed.unwrap_or(key));
    let key = key.map_err(|_| Unusable::KindOfKey)?;
    if let (Some(own), Some(public_key)) = (own, key.public_key())
        && !own.has_public_key(&public_key)
    {
        return Err(Unusable::Mismatch);
    }
    Ok(Arc::new(CertifiedKey::new(chain, key)))
}

/// The identities of a key store, in its order.
#[derive(Debug)]
pub(super) struct Identities(pub(super) Vec<Arc<CertifiedKey>>);

impl Identities {
    /// Chooses as Java does. The chain must have one of the issuers, if the broker names any, and
    /// the broker's order of schemes decides among the rest. Like Java's PKIX key manager, this
    /// puts a certificate last that is only for servers or has expired.
    fn choose(
        &self,
        issuers: &[&[u8]],
        schemes: &[SignatureScheme],
        now: UnixTime,
    ) -> Option<&Arc<CertifiedKey>> {
        let is_asked_for = |certificate: Certificate<'_>| {
            (certificate.issuer.to_der()).is_ok_and(|issuer| issuers.contains(&&*issuer))
        };
        let ranked = self.0.iter().filter_map(|identity| {
            let mut chain = identity.cert.iter().filter_map(|it| Certificate::parse(it));
            let own = chain.clone().next()?;
            let signs = |scheme| identity.key.choose_scheme(&[scheme]).is_some();
            let scheme = schemes.iter().copied().position(signs)?;
            let rank = (!own.is_for_clients(), !own.is_valid_at(now), scheme);
            (issuers.is_empty() || chain.any(is_asked_for)).then_some((rank, identity))
        });
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, it)| it)
    }
}

impl ResolvesClientCert for Identities {
    fn resolve(&self, issuers: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        // A single key is always shown, as by librdkafka: a proxy may name other issuers than it takes.
        if let [only] = &self.0[..] {
            return Some(only.clone());
        }
        let chosen = self.choose(issuers, schemes, UnixTime::now());
        if chosen.is_none() {
            tracing::warn!(
                target: "steady_kafka::tls",
                event = "no_key_fits",
                "no client certificate is sent: none of the {} in the key store has an issuer and \
                 a kind of key that the broker asks for",
                self.0.len(),
            );
        }
        chosen.cloned()
    }

    fn has_certs(&self) -> bool {
        true
    }
}

#[cfg(test)]
#[cfg(feature = "tls")]
mod tests {
    use rcgen::{
        CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair, date_time_ymd,
    };
    use rustls::SignatureScheme::{ECDSA_NISTP256_SHA256 as P256, ED25519, RSA_PSS_SHA256};

    use super::*;
    use crate::tls::provider::provider;

    fn identity(
        issuer: &str,
        algorithm: &'static rcgen::SignatureAlgorithm,
        change: fn(&mut CertificateParams),
    ) -> Arc<CertifiedKey> {
        let (mut ca, mut params) = (CertificateParams::default(), CertificateParams::default());
        ca.distinguished_name.push(DnType::CommonName, issuer);
        change(&mut params);
        let key = KeyPair::generate_for(algorithm).unwrap();
        let chain = vec![
            params
                .signed_by(&key, &Issuer::new(ca, &key))
                .unwrap()
                .into(),
        ];
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        load(key, chain, &provider().unwrap()).ok().unwrap()
    }

    #[test]
    fn a_key_is_chosen_by_issuer_then_usage_and_dates_then_scheme() {
        let p256 = &rcgen::PKCS_ECDSA_P256_SHA256;
        let store = Identities(vec![
            identity("ours", p256, |it| {
                it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]
            }),
            identity("ours", p256, |it| it.not_after = date_time_ymd(2001, 1, 1)),
            identity("theirs", p256, |_| {}),
            identity("ours", p256, |_| {}),
            identity("ours", &rcgen::PKCS_ED25519, |_| {}),
        ]);
        let issuer = |n: usize| {
            Certificate::parse(&store.0[n].cert[0])
                .unwrap()
                .issuer
                .to_der()
                .unwrap()
        };
        let chosen = |issuers: &[&[u8]], schemes: &[_]| {
            let chosen = store.resolve(issuers, schemes)?;
            store.0.iter().position(|it| Arc::ptr_eq(it, &chosen))
        };
        let (ours, theirs) = (issuer(3), issuer(2));
        assert_eq!(chosen(&[&ours], &[P256, ED25519]), Some(3));
        assert_eq!(chosen(&[&ours], &[ED25519, P256]), Some(4));
        assert_eq!(chosen(&[&theirs], &[ED25519, P256]), Some(2));
        assert_eq!(chosen(&[], &[P256]), Some(2));
        assert_eq!(chosen(&[&ours], &[RSA_PSS_SHA256]), None);
        assert_eq!(chosen(&[b"another"], &[P256]), None);
        let single = Identities(store.0[..1].to_vec());
        assert!(single.resolve(&[b"another"], &[P256]).is_some());
    }
}
