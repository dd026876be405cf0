//! SOCKS5 (RFC 1928), with an optional login (RFC 1929). The proxy resolves names.

use steady_kafka_protocol::BrokerId;
use tokio_socks::Error as Socks;
use tokio_socks::tcp::Socks5Stream;

use crate::address::Address;
use crate::environment::Stream;
use crate::error::{Annotate, Error, ErrorKind, Result};

/// Has the proxy at the other end of `stream` connect to `target`. An empty login is none.
pub(crate) async fn connect(
    stream: Box<dyn Stream>,
    login: (&str, &str),
    target: &Address,
    broker: BrokerId,
) -> Result<Box<dyn Stream>> {
    let target = (&*target.host, target.port);
    let connected = match login {
        ("", _) => Socks5Stream::connect_with_socket(stream, target).await,
        (username, password) => {
            Socks5Stream::connect_with_password_and_socket(stream, target, username, password).await
        }
    };
    // The wrapper would not pass vectored writes on.
    (connected.map(Socks5Stream::into_inner)).map_err(|why| explain(why, broker))
}

fn explain(why: Socks, broker: BrokerId) -> Error {
    match why {
        Socks::PasswordAuthFailure(_) => Error::new(
            ErrorKind::Authentication,
            "the proxy refused the login. Check socks5.username and socks5.password",
        ),
        Socks::NoAcceptableAuthMethods
        | Socks::UnknownAuthMethod
        | Socks::AuthorizationRequired => Error::new(
            ErrorKind::Authentication,
            "the proxy wants a login that this client has not offered. \
             If it takes a password, set socks5.username and socks5.password",
        ),
        Socks::InvalidResponseVersion | Socks::InvalidReservedByte => Error::new(
            ErrorKind::Protocol,
            "the proxy's answer is not SOCKS5. Check socks5.proxy",
        ),
        Socks::Io(why) => {
            let message = format!("the connection to the proxy broke: {why}");
            Error::new(ErrorKind::Network, message).with_source(why)
        }
        why => {
            let message = format!("the proxy could not connect: {why}");
            Error::new(ErrorKind::Network, message).with_broker(broker)
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn a_proxy_that_wants_another_login_is_not_blamed_on_the_broker() {
        let target = Address::parse("broker", 1).unwrap();
        // GSSAPI, a password, and none of those offered.
        for method in [1, 2, 0xff] {
            let (near, mut far) = tokio::io::duplex(64);
            far.write_all(&[5, method]).await.unwrap();
            let outcome = connect(Box::new(near), ("", ""), &target, BrokerId(1)).await;
            let error = outcome.err().unwrap();
            assert_eq!(
                (error.kind(), error.broker()),
                (ErrorKind::Authentication, None)
            );
        }
    }
}
