//! What stands in for TLS in a build without it. Asking for TLS is an error, never plaintext.

use std::io;

use super::{HandshakeError, Tls};
use crate::environment::Stream;
use crate::error::{Error, Result, left_out};

#[derive(Debug)]
pub(crate) struct TlsConnector;

pub(crate) enum Prepared {}

impl TlsConnector {
    pub(crate) fn new(_settings: Tls) -> Self {
        Self
    }

    pub(crate) async fn prepare(&self) -> Result<Prepared> {
        Err(left_out("TLS", "tls"))
    }
}

impl Prepared {
    pub(crate) async fn handshake(
        &self,
        _: Box<dyn Stream>,
        _host: &str,
    ) -> Result<Box<dyn Stream>, HandshakeError> {
        match *self {}
    }

    pub(crate) async fn wrap(&self, _: Box<dyn Stream>, _host: &str) -> Result<Box<dyn Stream>> {
        match *self {}
    }
}

pub(crate) fn rejection(_error: &io::Error) -> Option<Error> {
    None
}
