//! The way from a broker's address to a stream: the address is rewritten, and then reached directly
//! or through a SOCKS5 proxy.
//!
//! Nothing outside this module sees the rewritten address, so TLS and SASL use the advertised name.

mod rewrite;
#[cfg(feature = "socks5")]
pub(crate) mod socks5;

use std::fmt;

pub(crate) use rewrite::Rewrite;

use crate::address::{Address, Broker};
use crate::environment::{Network, Stream};
use crate::error::{Annotate, Error, ErrorKind, Result};
use crate::secret::Secret;

const SOCKS_PORT: u16 = 1080;
/// RFC 1929 gives the user name and the password a length of one byte each.
const MAX_LOGIN_BYTES: usize = 255;

/// How brokers are reached.
#[derive(Clone, Debug, Default)]
pub struct Route {
    /// The rules of the property, which its next value replaces.
    pub(crate) listed_rewrites: Vec<Rewrite>,
    /// The rules that a program has added.
    pub(crate) rewrites: Vec<Rewrite>,
    proxy: Option<Address>,
    pub(crate) proxy_username: Secret,
    pub(crate) proxy_password: Secret,
}

impl Route {
    /// Empty `text` means no proxy. The error does not repeat `text`.
    pub(crate) fn set_proxy(&mut self, text: &str) -> Result<(), &'static str> {
        if text.contains('@') {
            return Err("give the login as socks5.username and socks5.password");
        }
        let scheme = text.split_once("://").map(|(scheme, _)| scheme);
        if scheme.is_some_and(|scheme| !["socks5", "socks5h"].contains(&scheme)) {
            return Err("only SOCKS5 proxies are supported. Give host:port");
        }
        self.proxy = match text {
            "" => None,
            _ => Some(Address::parse(text, SOCKS_PORT)?),
        };
        Ok(())
    }

    /// Checks what depends on several settings.
    pub(crate) fn validate(&self) -> Result<()> {
        #[cfg(not(feature = "socks5"))]
        if self.proxy.is_some() {
            return Err(crate::error::left_out("socks5.proxy", "socks5"));
        }
        let login = [&self.proxy_username, &self.proxy_password].map(|it| it.expose().len());
        let fits = login.iter().all(|it| (1..=MAX_LOGIN_BYTES).contains(it));
        let mistake = match (&self.proxy, login) {
            (_, [0, 0]) => return Ok(()),
            (Some(_), _) if fits => return Ok(()),
            (None, _) => "socks5.username and socks5.password need socks5.proxy",
            _ => "socks5.username and socks5.password must each have 1 to 255 bytes",
        };
        Err(Error::new(ErrorKind::Config, mistake))
    }

    /// Where `address` really is.
    pub(crate) fn target(&self, address: &Address) -> Address {
        rewrite::apply(self.listed_rewrites.iter().chain(&self.rewrites), address)
    }

    /// What this process connects to, and so must resolve, on the way to `address`.
    pub(crate) fn first_hop(&self, address: &Address) -> Address {
        self.proxy.clone().unwrap_or_else(|| self.target(address))
    }

    /// Names `broker` and the way to it.
    pub(crate) fn describe(&self, broker: &Broker) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            write!(f, "{broker}")?;
            let target = self.target(&broker.address);
            if target != broker.address {
                write!(f, " (rewritten to {target})")?;
            }
            (self.proxy.iter())
                .try_for_each(|proxy| write!(f, " through the SOCKS5 proxy at {proxy}"))
        })
    }

    /// Opens one stream to `broker`. The error has the broker's id unless the proxy is at fault.
    pub(crate) async fn open(
        &self,
        network: &dyn Network,
        broker: &Broker,
    ) -> Result<Box<dyn Stream>> {
        let stream = network.connect(&self.first_hop(&broker.address)).await;
        let stream =
            stream.map_err(|why| Error::new(ErrorKind::Network, why.to_string()).with_source(why));
        #[cfg(feature = "socks5")]
        if self.proxy.is_some() {
            let stream = stream.map_err(|error| error.context("the proxy cannot be reached"))?;
            let login = (self.proxy_username.expose(), self.proxy_password.expose());
            return socks5::connect(stream, login, &self.target(&broker.address), broker.id).await;
        }
        stream.map_err(|error| error.with_broker(broker.id))
    }
}

#[cfg(test)]
mod tests {
    use crate::Client;

    #[test]
    fn a_proxy_that_cannot_be_used_is_refused_without_its_password() {
        let long = format!(
            "socks5.proxy=p\nsocks5.username=u\nsocks5.password={}",
            "hunter2".repeat(37)
        );
        for (text, cause) in [
            ("socks5.proxy=socks5://u:hunter2@p:1", "give the login as"),
            ("socks5.proxy=http://p:1", "only SOCKS5"),
            ("socks5.prxy=p:1", "it is not ignored"),
            ("socks5.password=hunter2", "need socks5.proxy"),
            ("socks5.proxy=p\nsocks5.password=hunter2", "socks5"),
            (&long, "socks5"),
        ] {
            let builder = Client::builder().properties(text);
            let error = builder.clone().and_then(|mut it| it.resolve()).unwrap_err();
            let said = format!("{error} {builder:?}");
            assert!(
                error.to_string().contains(cause) && !said.contains("hunter2"),
                "{said}"
            );
        }
    }
}
