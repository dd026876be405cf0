//! Gives rustls what ring lacks, from RustCrypto's curves: P-521, and ECDSA with SHA-512.
//!
//! Each addition comes after ring's own algorithms, so it is used only where a peer needs it.

use std::sync::{Arc, LazyLock};

use p521::ecdh::EphemeralSecret;
use p521::ecdsa::signature::Signer as _;
use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::elliptic_curve::Generate;
use p521::elliptic_curve::sec1::ToSec1Point;
use p521::pkcs8::EncodePublicKey;
use rustls::SignatureScheme::{
    self, ECDSA_NISTP256_SHA256, ECDSA_NISTP384_SHA384, ECDSA_NISTP521_SHA512,
};
use rustls::crypto::{
    ActiveKeyExchange, CryptoProvider, KeyProvider, SharedSecret, SupportedKxGroup,
    WebPkiSupportedAlgorithms,
};
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm,
    SubjectPublicKeyInfoDer, alg_id,
};
use rustls::sign::{Signer, SigningKey};
use rustls::{Error, NamedGroup, PeerMisbehaved, SignatureAlgorithm};
use sha2::{Digest, Sha256, Sha384, Sha512};

use super::provider::ring;

/// rustls wants the lists of algorithms to be static, so they are made once.
pub(super) static RING_WITH_P521: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let mut provider = ring();
    let WebPkiSupportedAlgorithms { all, mapping } = provider.signature_verification_algorithms;
    let added = |scheme| SCHEMES.iter().filter(move |it| it.0 == scheme);
    let mapping = (mapping.iter().copied())
        .chain([(ECDSA_NISTP521_SHA512, &[][..])])
        .map(|(scheme, own)| {
            let algorithms = own.iter().copied().chain(added(scheme).map(|it| it.1));
            (scheme, &*Vec::from_iter(algorithms).leak())
        });
    provider.signature_verification_algorithms = WebPkiSupportedAlgorithms {
        all: Vec::from_iter(all.iter().copied().chain(SCHEMES.iter().map(|it| it.1))).leak(),
        mapping: Vec::from_iter(mapping).leak(),
    };
    provider.kx_groups.push(&Secp521r1);
    provider.key_provider = &Keys;
    Arc::new(provider)
});

macro_rules! ecdsa {
    ($curve:ident, $key_id:ident, $hash:ident, $signature_id:ident) => {
        &Ecdsa {
            key_id: alg_id::$key_id,
            signature_id: alg_id::$signature_id,
            verify: |key, message, signature| {
                let signature = $curve::ecdsa::Signature::from_der(signature)?;
                $curve::ecdsa::VerifyingKey::from_sec1_bytes(key)?
                    .verify_prehash(&$hash::digest(message), &signature)
            },
        }
    };
}

/// In TLS 1.2 a scheme names only the hash. TLS 1.3 uses the first algorithm of each scheme.
#[rustfmt::skip]
const SCHEMES: &[(SignatureScheme, &dyn SignatureVerificationAlgorithm)] = &[
    (ECDSA_NISTP521_SHA512, ecdsa!(p521, ECDSA_P521, Sha512, ECDSA_SHA512)),
    (ECDSA_NISTP521_SHA512, ecdsa!(p384, ECDSA_P384, Sha512, ECDSA_SHA512)),
    (ECDSA_NISTP521_SHA512, ecdsa!(p256, ECDSA_P256, Sha512, ECDSA_SHA512)),
    (ECDSA_NISTP384_SHA384, ecdsa!(p521, ECDSA_P521, Sha384, ECDSA_SHA384)),
    (ECDSA_NISTP256_SHA256, ecdsa!(p521, ECDSA_P521, Sha256, ECDSA_SHA256)),
];

/// Takes a public key, a message and its signature.
type Verify = fn(&[u8], &[u8], &[u8]) -> Result<(), p521::ecdsa::Error>;

#[derive(Debug)]
struct Ecdsa {
    key_id: AlgorithmIdentifier,
    signature_id: AlgorithmIdentifier,
    verify: Verify,
}

impl SignatureVerificationAlgorithm for Ecdsa {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        (self.verify)(public_key, message, signature).map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.key_id
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.signature_id
    }
}

/// Loads ring's kinds of key, and P-521.
#[derive(Debug)]
struct Keys;

impl KeyProvider for Keys {
    fn load_private_key(&self, key: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        let secret = p521::SecretKey::from_der(key.secret_der());
        (ring().key_provider.load_private_key(key))
            .or_else(|error| Ok(Arc::new(Key(secret.map_err(|_| error)?.into())) as _))
    }
}

/// Its `Debug` output shows no secret.
#[derive(Clone, Debug)]
struct Key(p521::ecdsa::SigningKey);

impl SigningKey for Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        (offered.contains(&self.scheme())).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        let der = self.0.verifying_key().to_public_key_der().ok()?;
        Some(der.into_vec().into())
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let signature: p521::ecdsa::DerSignature =
            (self.0.try_sign(message)).map_err(|error| Error::General(error.to_string()))?;
        Ok(signature.as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        ECDSA_NISTP521_SHA512
    }
}

/// In TLS 1.2 a broker uses its P-521 key only if the client offers this group (RFC 8422, 5.1).
#[derive(Debug)]
struct Secp521r1;

impl SupportedKxGroup for Secp521r1 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let secret = EphemeralSecret::try_generate().map_err(|_| Error::FailedToGetRandomBytes)?;
        let public_key = secret.public_key().to_sec1_point(false);
        Ok(Box::new(Exchange { secret, public_key }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

struct Exchange {
    secret: EphemeralSecret,
    public_key: p521::Sec1Point,
}

impl ActiveKeyExchange for Exchange {
    fn complete(self: Box<Self>, peer: &[u8]) -> Result<SharedSecret, Error> {
        // TLS allows only the uncompressed form (RFC 8446, 4.2.8.2).
        let peer = (p521::PublicKey::from_sec1_bytes(peer).ok())
            .filter(|_| peer.len() == self.public_key.len())
            .ok_or(PeerMisbehaved::InvalidKeyShare)?;
        Ok(self.secret.diffie_hellman(&peer).raw_secret_bytes()[..].into())
    }

    fn pub_key(&self) -> &[u8] {
        self.public_key.as_bytes()
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}
