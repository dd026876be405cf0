//! Wraps streams in TLS, with the files as they are now.
//!
//! Once a configuration has worked, files that are missing or do not fit together never replace
//! it: a rotation writes them one at a time.

use std::sync::{Arc, Mutex};

use rustls::ClientConfig;

use super::config::TlsFiles;
use super::{HandshakeError, Tls, handshake};
use crate::environment::Stream;
use crate::error::{Error, ErrorKind, Result};
use crate::task::lock;

pub(crate) struct TlsConnector(Arc<Loader>);

struct Loader {
    settings: Tls,
    loaded: Mutex<Option<Loaded>>,
}

struct Loaded {
    files: TlsFiles,
    config: Arc<ClientConfig>,
    /// Why newer files could not be used, kept so that the same warning is not logged again.
    logged_error: Option<String>,
}

/// A configuration that is ready for use.
pub(crate) struct Prepared(Arc<ClientConfig>);

impl TlsConnector {
    pub(crate) fn new(settings: Tls) -> Self {
        Self(Arc::new(Loader {
            settings,
            loaded: Mutex::default(),
        }))
    }

    /// Reads the files. The dialer does this first, so that a bad file is named even if no broker is up.
    pub(crate) async fn prepare(&self) -> Result<Prepared> {
        let loader = self.0.clone();
        match tokio::task::spawn_blocking(move || loader.current()).await {
            Ok(config) => config.map(Prepared),
            Err(_) => Err(Error::new(
                ErrorKind::Config,
                "the TLS files could not be loaded",
            )),
        }
    }
}

impl std::fmt::Debug for TlsConnector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.settings.fmt(f)
    }
}

impl Loader {
    fn current(&self) -> Result<Arc<ClientConfig>> {
        let mut loaded = lock(&self.loaded);
        let outcome = TlsFiles::read(&self.settings).and_then(|files| {
            let config = match &*loaded {
                Some(old) if old.files == files => old.config.clone(),
                _ => files.configure(&self.settings)?,
            };
            Ok((files, config))
        });
        match (outcome, &mut *loaded) {
            (Ok((files, config)), old) => {
                if old.as_ref().is_some_and(|old| old.files != files) {
                    tracing::info!(target: "steady_kafka::tls", event = "reloaded", "the TLS files have changed");
                } else if old.is_none() && self.settings.skip_name_check {
                    tracing::warn!(target: "steady_kafka::tls", event = "names_unchecked", "the names in certificates are not checked");
                }
                let new = Loaded {
                    files,
                    config,
                    logged_error: None,
                };
                Ok(old.insert(new).config.clone())
            }
            (Err(error), Some(old)) => {
                if old.logged_error.replace(error.to_string()) != old.logged_error {
                    tracing::warn!(target: "steady_kafka::tls", event = "reload_failed", "the earlier TLS files stay in use: {error}");
                }
                Ok(old.config.clone())
            }
            (Err(error), None) => Err(error),
        }
    }
}

impl Prepared {
    pub(crate) async fn handshake(
        &self,
        stream: Box<dyn Stream>,
        host: &str,
    ) -> Result<Box<dyn Stream>, HandshakeError> {
        handshake::run(self.0.clone(), stream, host).await
    }

    /// The handshake, for a caller that needs only the error.
    pub(crate) async fn wrap(
        &self,
        stream: Box<dyn Stream>,
        host: &str,
    ) -> Result<Box<dyn Stream>> {
        self.handshake(stream, host).await.map_err(|it| it.error)
    }
}
