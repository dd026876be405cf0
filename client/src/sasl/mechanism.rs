//! The traits that every mechanism implements, ours and the user's.

use std::pin::Pin;

use crate::error::Result;

/// What [`SaslMechanism::start`] returns. `Box::pin(async { .. })` makes one.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// What a [`SaslMechanism`] is told about one login.
#[derive(Clone, Debug)]
pub struct LoginContext<'a> {
    host: &'a str,
}

impl<'a> LoginContext<'a> {
    /// For a login to the broker at `host`, as a test of a mechanism needs it.
    pub fn new(host: &'a str) -> Self {
        Self { host }
    }

    /// The broker's host, as it is advertised or was given for bootstrapping.
    pub fn host(&self) -> &'a str {
        self.host
    }
}

/// A way to log in, for [`Sasl::custom`](crate::Sasl::custom).
///
/// ```
/// # use steady_kafka_client::{BoxFuture, LoginContext, Result, Sasl, SaslExchange, SaslMechanism};
/// struct Ticket;
/// struct OneMessage(Option<Vec<u8>>);
///
/// impl SaslMechanism for Ticket {
///     fn name(&self) -> &str {
///         "TICKET"
///     }
///
///     fn start<'a>(&'a self, login: LoginContext<'a>) -> BoxFuture<'a, Result<Box<dyn SaslExchange>>> {
///         let ticket = format!("a ticket for {}", login.host());
///         Box::pin(async { Ok(Box::new(OneMessage(Some(ticket.into()))) as _) })
///     }
/// }
///
/// impl SaslExchange for OneMessage {
///     fn step(&mut self, _from_broker: &[u8]) -> Result<Option<Vec<u8>>> {
///         Ok(self.0.take())
///     }
/// }
///
/// let sasl = Sasl::custom(Ticket);
/// ```
pub trait SaslMechanism: Send + Sync + 'static {
    /// The name that the broker knows it by.
    fn name(&self) -> &str;

    /// Gathers what one login needs. It is called for each connection and each renewal, and
    /// dropped after 15 s.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Credentials`](crate::ErrorKind::Credentials) if a retry may succeed, and
    /// [`ErrorKind::Authentication`](crate::ErrorKind::Authentication) if not. The message is
    /// logged, so it must hold no secret.
    fn start<'a>(&'a self, login: LoginContext<'a>)
    -> BoxFuture<'a, Result<Box<dyn SaslExchange>>>;

    /// Tells the mechanism that a login failed, so that it can drop what it has cached.
    fn refused(&self) {}
}

/// The client's side of one login.
pub trait SaslExchange: Send {
    /// Takes the broker's last token, which is empty on the first call. Returns the next token to
    /// send, or `None` when the login is complete. It must not block.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Authentication`](crate::ErrorKind::Authentication) if the broker's token is
    /// not acceptable.
    fn step(&mut self, from_broker: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Whether the broker has nothing to say to the token that [`step`](Self::step) has just
    /// returned. A broker before 1.0 then sends no reply at all, so the client must not wait for one.
    fn is_complete(&self) -> bool {
        false
    }
}
