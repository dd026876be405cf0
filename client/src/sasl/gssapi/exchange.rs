//! The tokens of one login: the ticket, the broker's proof that it could read the ticket, and the
//! choice of no security layer (RFC 4752, section 3.1). `krb5-gss` makes and checks each of them.

use std::panic::catch_unwind;

use krb5_gss::kerberos::asn1::{EncryptionKey, PrincipalName};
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

type Key = Zeroizing<Vec<u8>>;

pub(super) struct Exchange {
    ticket: Ticket,
    cipher: Etype,
    /// Makes the tokens that follow the ticket useless for any other connection.
    subkey: Key,
    state: State,
}

enum State {
    Start,
    AwaitingProof {
        time: String,
        microseconds: i32,
    },
    /// With the key that the broker signs its offer with.
    AwaitingOffer(Etype, Key),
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

    fn present_ticket(&self, time: &str, microseconds: i32) -> Result<Vec<u8>> {
        let client = &self.ticket.client;
        let request = gss::ApReqOptions {
            cname: &PrincipalName {
                name_type: client.name_type,
                name_string: client.components.clone(),
            },
            crealm: &client.realm,
            ticket_der: &self.ticket.encoded,
            session_etype: self.cipher,
            session_key: &self.ticket.session_key,
            ctime: time,
            cusec: microseconds,
            seq_number: Some(SEQUENCE_NUMBER),
            subkey: Some(EncryptionKey {
                keytype: self.cipher as i32,
                keyvalue: self.subkey.to_vec(),
            }),
        };
        gss::build_ap_req_token(&request).map_err(unmade)
    }

    /// The key of the broker's next token, if `proof` answers the ticket that was sent at `time`.
    fn check_proof(&self, proof: &[u8], time: &str, microseconds: i32) -> Option<(Etype, Key)> {
        let (cipher, key) = (self.cipher, &self.ticket.session_key[..]);
        // krb5-gss panics on a DER length that is close to `usize::MAX`.
        let verify = || gss::verify_ap_rep_token(proof, cipher, key, time, microseconds).ok();
        let Some(theirs) = catch_unwind(verify).ok()??.subkey else {
            return Some((cipher, self.subkey.clone()));
        };
        let cipher = cipher_of(theirs.keytype as u32, &theirs.keyvalue)?;
        Some((cipher, theirs.keyvalue.into()))
    }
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
            State::Start => {
                let (time, microseconds) = util::utc_now_with_micros();
                let token = self.present_ticket(&time, microseconds)?;
                (Some(token), State::AwaitingProof { time, microseconds })
            }
            State::AwaitingProof { time, microseconds } => {
                let proved = self.check_proof(from_broker, &time, microseconds);
                let (cipher, key) = proved.ok_or_else(unproved)?;
                (Some(Vec::new()), State::AwaitingOffer(cipher, key))
            }
            State::AwaitingOffer(cipher, key) => {
                let layers = offered_layers(from_broker, cipher, &key).ok_or_else(unproved)?;
                if layers & NO_SECURITY_LAYER == 0 {
                    return Err(failure(
                        "the broker demands a SASL security layer, which Kafka's protocol lacks",
                    ));
                }
                // krb5-gss cannot mark a token as signed with the broker's subkey, so the client's
                // serves. MIT's library goes by that mark, and Java has no subkey by default.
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
    fn a_proof_with_an_absurd_length_is_refused() {
        let mut exchange = exchange(18, &[7; 32]).unwrap();
        exchange.step(b"").unwrap();
        assert!(
            exchange
                .step(b"\x60\x88\xff\xff\xff\xff\xff\xff\xff\xff")
                .is_err()
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_peer_without_the_key_never_completes_a_login(
            body in prop::collection::vec(any::<u8>(), 0..80),
            is_framed: bool,
        ) {
            let mut exchange = exchange(18, &[7; 32]).unwrap();
            let first = exchange.step(b"").unwrap().unwrap();
            let proof = match is_framed {
                true => gss::wrap_gss_initial_token(&body),
                false => first,
            };
            prop_assert_eq!(exchange.step(&proof).unwrap_err().kind(), ErrorKind::Authentication);
            prop_assert!(exchange.step(&body).is_err() && !exchange.is_complete());
        }
    }
}
