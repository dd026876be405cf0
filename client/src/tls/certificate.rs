//! Reads the fields of an X.509 certificate of any version (RFC 5280, section 4.1).
//!
//! Nothing here verifies anything. A field stays in its own encoding until it is asked for, so a
//! certificate is readable whatever its other fields hold, and names are written back unchanged.

use der::asn1::{AnyRef, BitStringRef, ObjectIdentifier, OctetStringRef};
use der::oid::db::{DB, rfc4519, rfc5280, rfc5912};
use der::{Decode, Encode, Sequence, Tag, TagNumber, Tagged};
use pkcs8::{AlgorithmIdentifierRef, SubjectPublicKeyInfoRef};
use rustls::pki_types::UnixTime;
use x509_cert::ext::pkix::name::DirectoryString;
use x509_cert::name::Name;
use x509_cert::time::Validity;

use crate::error::printable;

/// How version 3 is encoded.
pub(super) const VERSION_3: u8 = 2;

/// The tag of a `dNSName` among the subject alternative names.
pub(super) const DNS_NAME: Tag = Tag::ContextSpecific {
    constructed: false,
    number: TagNumber(2),
};

/// A certificate as its issuer's signature and the bytes that the signature covers.
#[derive(Sequence)]
pub(super) struct Signed<'a> {
    pub(super) body: AnyRef<'a>,
    pub(super) algorithm: AnyRef<'a>,
    pub(super) signature: AnyRef<'a>,
}

/// The body of a certificate, which RFC 5280 calls `TBSCertificate`.
#[derive(Clone, Sequence)]
pub(super) struct Certificate<'a> {
    /// Absent in version 1.
    #[asn1(context_specific = "0", optional = "true")]
    pub(super) version: Option<u8>,
    pub(super) serial_number: AnyRef<'a>,
    pub(super) algorithm: AnyRef<'a>,
    pub(super) issuer: AnyRef<'a>,
    pub(super) validity: AnyRef<'a>,
    pub(super) subject: AnyRef<'a>,
    pub(super) public_key: AnyRef<'a>,
    #[asn1(context_specific = "3", optional = "true")]
    pub(super) extensions: Option<Vec<Extension<'a>>>,
}

#[derive(Clone, Sequence)]
pub(super) struct Extension<'a> {
    pub(super) id: AnyRef<'a>,
    pub(super) critical: Option<bool>,
    pub(super) value: &'a OctetStringRef,
}

impl Extension<'_> {
    pub(super) fn is(&self, id: ObjectIdentifier) -> bool {
        self.id == AnyRef::from(&id)
    }
}

impl<'a> Certificate<'a> {
    pub(super) fn parse(der: &'a [u8]) -> Option<Self> {
        Signed::from_der(der).ok()?.body.decode_as().ok()
    }

    pub(super) fn is_version_1(&self) -> bool {
        self.version.unwrap_or(0) == 0 && self.extensions.is_none()
    }

    /// Whether its basic constraints say that it is a CA.
    pub(super) fn is_marked_as_ca(&self) -> bool {
        let fields = self.extension(rfc5280::ID_CE_BASIC_CONSTRAINTS);
        let fields = fields.and_then(|value| Vec::<AnyRef<'_>>::from_der(value).ok());
        fields.is_some_and(|fields| fields.first().is_some_and(|ca| ca.decode_as() == Ok(true)))
    }

    /// Whether it may sign for others, by OpenSSL's rule for a root.
    ///
    /// Version 1 cannot say so. Java lets any such certificate in a trust store sign, but Kafka's
    /// usual recipe gives one to every client, so here it must be its own issuer.
    pub(super) fn may_sign(&self) -> bool {
        const KEY_CERT_SIGN: usize = 5;
        let signs_certificates = self.extension(rfc5280::ID_CE_KEY_USAGE).map(|value| {
            BitStringRef::from_der(value).is_ok_and(|it| it.bits().nth(KEY_CERT_SIGN) == Some(true))
        });
        match self.extension(rfc5280::ID_CE_BASIC_CONSTRAINTS) {
            Some(_) => self.is_marked_as_ca() && signs_certificates.unwrap_or(true),
            None => {
                signs_certificates.unwrap_or(self.is_version_1() && self.issuer == self.subject)
            }
        }
    }

    /// Whether its extended key usage, if it has one, lets a TLS client use it.
    pub(super) fn is_for_clients(&self) -> bool {
        let allowed = [rfc5280::ID_KP_CLIENT_AUTH, rfc5280::ANY_EXTENDED_KEY_USAGE];
        (self.extension(rfc5280::ID_CE_EXT_KEY_USAGE)).is_none_or(|value| {
            let usages = Vec::<AnyRef<'_>>::from_der(value).unwrap_or_default();
            allowed.iter().any(|id| usages.contains(&id.into()))
        })
    }

    pub(super) fn is_valid_at(&self, now: UnixTime) -> bool {
        self.validity.decode_as().is_ok_and(|validity: Validity| {
            let [from, to] = [validity.not_before, validity.not_after];
            (from.to_unix_duration().as_secs()..=to.to_unix_duration().as_secs())
                .contains(&now.as_secs())
        })
    }

    /// Its subject alternative names, of every kind.
    pub(super) fn alternative_names(&self) -> der::Result<Vec<AnyRef<'a>>> {
        (self.extension(rfc5280::ID_CE_SUBJECT_ALT_NAME)).map_or(Ok(Vec::new()), Vec::from_der)
    }

    /// The common name, if no alternative name is a DNS name. Java and OpenSSL match it only then.
    pub(super) fn fallback_name(&self) -> Option<String> {
        let names = self.alternative_names().ok()?;
        common_name(self.subject).filter(|_| names.iter().all(|name| name.tag() != DNS_NAME))
    }

    /// Whether its subject reads as the issuer of `other` does, even if in another encoding.
    pub(super) fn is_named_as_issuer_of(&self, other: &Certificate<'_>) -> bool {
        let folded = |name| whole_name(name).map(|text| text.to_lowercase());
        self.subject == other.issuer
            || folded(self.subject).is_some_and(|own| Some(own) == folded(other.issuer))
    }

    pub(super) fn public_key(&self) -> Option<SubjectPublicKeyInfoRef<'a>> {
        self.public_key.decode_as().ok()
    }

    /// The length of its key's modulus in bits, if that is an RSA key.
    pub(super) fn rsa_bits(&self) -> Option<usize> {
        let key = (self.public_key()).filter(|key| key.algorithm.oid == rfc5912::RSA_ENCRYPTION)?;
        let numbers = Vec::<der::asn1::UintRef<'_>>::from_der(key.subject_public_key.raw_bytes());
        Some(8 * numbers.ok()?.first()?.as_bytes().len())
    }

    pub(super) fn has_public_key(&self, subject_public_key_info: &[u8]) -> bool {
        (self.public_key.to_der()).is_ok_and(|own| own == subject_public_key_info)
    }

    fn extension(&self, id: ObjectIdentifier) -> Option<&'a [u8]> {
        let mut all = self.extensions.iter().flatten();
        all.find(|it| it.is(id)).map(|it| it.value.as_bytes())
    }
}

/// The last common name in a distinguished name, which is the most specific one.
fn common_name(name: AnyRef<'_>) -> Option<String> {
    let name: Name = name.decode_as().ok()?;
    let attribute = name.iter().filter(|it| it.oid == rfc4519::CN).last()?;
    Some(DirectoryString::try_from(&attribute.value).ok()?.into())
}

fn whole_name(name: AnyRef<'_>) -> Option<String> {
    Some(name.decode_as::<Name>().ok()?.to_string())
}

/// A distinguished name for a message, in quotes.
pub(super) fn shown_name(name: AnyRef<'_>) -> String {
    let text = common_name(name).map(|name| format!("CN={name}"));
    let text = text.or_else(|| whole_name(name)).unwrap_or_default();
    format!("{:?}", printable(&text))
}

/// What the RFCs call the algorithm in the fields of an `AlgorithmIdentifier`, or its curve.
pub(super) fn shown_algorithm(fields: &[u8]) -> &'static str {
    let name = || {
        let sequence = AnyRef::new(Tag::Sequence, fields).ok()?;
        let algorithm: AlgorithmIdentifierRef<'_> = sequence.decode_as().ok()?;
        DB.by_oid(&algorithm.parameters_oid().unwrap_or(algorithm.oid))
    };
    name().map_or("an unknown algorithm", |name| {
        name.trim_start_matches("id-")
    })
}
