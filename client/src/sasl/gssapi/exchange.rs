//! The tokens of one login: the ticket, the broker's offer of security layers, and the choice of
//! none (RFC 4752, section 3.1). `krb5-gss` encrypts, signs and checks each of them.
//!
//! The broker proves its identity by signing the offer with a key that is new for this login, and
//! that only a reader of the ticket can learn. So, like Java's client, this one asks for no AP-REP.
//! In that reply a broker may name a key of its own, with which `krb5-gss` cannot sign.

use krb5_gss::kerberos::asn1::{self, Authenticator, EncryptedData, EncryptionKey, PrincipalName};
use krb5_gss::kerberos::messages::KEY_USAGE_AP_REQ_AUTH;
use krb5_gss::kerberos::{crypto, util};
use krb5_gss::{Etype, KerberosError, gss};
use zeroize::Zeroizing;

use super::ticket::Ticket;
use crate::error::{Error, ErrorKind, Result};
use crate::sasl::{SaslExchange, failure};

/// The bit of the security layer that adds nothing, and the only one that Kafka has.
const NO_SECURITY_LAYER: u8 = 1;
/// The client signs one token, with a key that is new for each login.
const SEQUENCE_NUMBER: u32 = 1;
/// The type of the authenticator's checksum field that holds GSSAPI's flags.
const FLAGS_TYPE: i32 = 0x8003;
/// Replay detection, sequencing and integrity.
const FLAGS: u32 = 4 | 8 | 32;

pub(super) struct Exchange {
    ticket: Ticket,
    cipher: Etype,
    /// Makes the tokens that follow the ticket useless for any other connection.
    subkey: Zeroizing<Vec<u8>>,
    state: State,
}

enum State {
    Start,
    AwaitingOffer,
    Complete,
    Failed,
}

impl Exchange {
    pub(super) fn new(ticket: Ticket) -> Result<Self> {
        let number = ticket.encryption_type;
        let cipher = cipher_of(number.into(), &ticket.session_key).ok_or_else(|| {
            failure(format!(
                "the Kerberos ticket's session key has encryption type {number}, which is not AES. \
                 Allow AES for the brokers' principals in the KDC"
            ))
        })?;
        Ok(Self {
            ticket,
            cipher,
            subkey: crypto::random_key(cipher).map_err(unmade)?.into(),
            state: State::Start,
        })
    }

    fn present_ticket(&self) -> Result<Vec<u8>> {
        let (ticket, etype) = (&self.ticket, self.cipher as i32);
        let (ctime, cusec) = util::utc_now_with_micros();
        let authenticator = Zeroizing::new(asn1::encode_authenticator(&Authenticator {
            authenticator_vno: 5,
            crealm: ticket.client.realm.clone(),
            cname: PrincipalName {
                name_type: ticket.client.name_type,
                name_string: ticket.client.components.clone(),
            },
            cksum: Some(flags_field()),
            cusec,
            ctime,
            subkey: Some(EncryptionKey {
                keytype: etype,
                keyvalue: self.subkey.to_vec(),
            }),
            seq_number: Some(SEQUENCE_NUMBER),
        }));
        let (key, usage) = (&ticket.session_key, KEY_USAGE_AP_REQ_AUTH);
        let encrypted = EncryptedData {
            etype,
            kvno: None,
            cipher: crypto::encrypt(self.cipher, key, usage, &authenticator).map_err(unmade)?,
        };
        let request = asn1::encode_ap_req(&ticket.encoded, &encrypted);
        Ok(gss::wrap_gss_initial_token(&request))
    }
}

/// RFC 4121, section 4.1.1: 16 zeros for no channel binding, after their count, and then the flags.
fn flags_field() -> Vec<u8> {
    const OCTET_STRING: u8 = 4;
    let value = [16, 0, 0, 0, 0, FLAGS].map(u32::to_le_bytes);
    let value = asn1::tlv_ctx(1, &asn1::tlv(OCTET_STRING, value.as_flattened()));
    asn1::tlv_seq(&[asn1::ctx_int(0, FLAGS_TYPE), value].concat())
}

fn cipher_of(encryption_type: u32, key: &[u8]) -> Option<Etype> {
    Etype::from_u32(encryption_type).filter(|cipher| cipher.key_len() == key.len())
}

/// The security layers in the broker's offer, if the broker has signed it.
fn offered_layers(offer: &[u8], cipher: Etype, key: &[u8]) -> Option<u8> {
    // RFC 4121, section 4.2.6.2: from the acceptor, not sealed, four bytes and a whole checksum.
    // krb5-gss would take the token's word for the length of the checksum.
    let [_, _, flags, _, 0, checksum, ..] = *offer else {
        return None;
    };
    let whole = cipher.mac_len();
    if flags & 0b11 != 0b01 || usize::from(checksum) != whole || offer.len() != 16 + 4 + whole {
        return None;
    }
    let (payload, _) = gss::gss_unwrap_wrap_token(cipher, key, offer).ok()?;
    payload.first().copied()
}

fn unmade(why: KerberosError) -> Error {
    let message = format!("cannot make a Kerberos token: {why}");
    Error::new(ErrorKind::Credentials, message)
}

impl SaslExchange for Exchange {
    fn step(&mut self, from_broker: &[u8]) -> Result<Option<Vec<u8>>> {
        let unproved = || {
            failure(
                "the broker could not prove that it has the service's key, so it may be an impostor",
            )
        };
        let (token, next) = match std::mem::replace(&mut self.state, State::Failed) {
            State::Start => (Some(self.present_ticket()?), State::AwaitingOffer),
            // A server may first accept the ticket with an empty token.
            State::AwaitingOffer if from_broker.is_empty() => {
                (Some(Vec::new()), State::AwaitingOffer)
            }
            State::AwaitingOffer => {
                let layers = offered_layers(from_broker, self.cipher, &self.subkey);
                let layers = layers.ok_or_else(unproved)?;
                if layers & NO_SECURITY_LAYER == 0 {
                    return Err(failure(
                        "the broker demands a SASL security layer, which Kafka's protocol lacks",
                    ));
                }
                let (key, sequence) = (&self.subkey, SEQUENCE_NUMBER.into());
                let choice = gss::gss_wrap_token(self.cipher, key, NO_SECURITY_LAYER, 0, sequence);
                (Some(choice.map_err(unmade)?), State::Complete)
            }
            State::Complete => (None, State::Complete),
            State::Failed => return Err(failure("the Kerberos exchange has failed")),
        };
        self.state = next;
        Ok(token)
    }

    fn is_complete(&self) -> bool {
        matches!(self.state, State::Complete)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::ticket::tests::cache;
    use super::*;

    const CIPHER: Etype = Etype::Aes256CtsHmacSha196;

    fn exchange(encryption_type: u16, key: &[u8]) -> Result<Exchange> {
        Exchange::new(Ticket::parse(&cache(encryption_type, key))?)
    }

    #[test]
    fn a_session_key_that_is_not_aes_is_named() {
        for (encryption_type, length) in [(23, 16), (16, 24), (18, 16)] {
            let error = exchange(encryption_type, &vec![7; length]).err().unwrap();
            assert!(error.to_string().contains("AES") && !error.is_retriable());
        }
    }

    #[test]
    fn an_offer_without_a_checksum_or_with_the_clients_own_is_refused() {
        let key = [7; 32];
        let reflected = gss::gss_wrap_token(CIPHER, &key, 1, 0, 1).unwrap();
        assert_eq!(offered_layers(&reflected, CIPHER, &key), None);
        for checksum in [0, 1, 12, 255] {
            let mut offer = vec![5, 4, 1, 0xff, 0, checksum];
            offer.resize(20 + usize::from(checksum), 1);
            assert_eq!(offered_layers(&offer, CIPHER, &key), None);
        }
    }

    #[test]
    fn an_empty_token_is_answered_and_proves_nothing() {
        let mut exchange = exchange(18, &[7; 32]).unwrap();
        exchange.step(b"").unwrap();
        assert_eq!(exchange.step(b"").unwrap(), Some(Vec::new()));
        assert!(!exchange.is_complete());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_peer_without_the_key_never_completes_a_login(
            body in prop::collection::vec(any::<u8>(), 24..80),
            is_framed: bool,
        ) {
            let mut exchange = exchange(18, &[7; 32]).unwrap();
            let first = exchange.step(b"").unwrap().unwrap();
            let proof = match is_framed {
                true => [&[5, 4, 1, 0xff, 0, 12, 0, 0], &body[..24]].concat(),
                false => first,
            };
            prop_assert_eq!(exchange.step(&proof).unwrap_err().kind(), ErrorKind::Authentication);
            prop_assert!(exchange.step(&body).is_err() && !exchange.is_complete());
        }
    }
}
