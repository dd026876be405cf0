//! GSSAPI (RFC 4752), which is Kerberos.
//!
//! `tools` gets a ticket for each broker's host, `ticket` reads it, and `exchange` presents it. A
//! client keeps its tickets in memory, and shares nothing with another client of the process.

mod exchange;
mod ticket;
mod tools;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinSet;

use super::kerberos::{Kerberos, TicketSource};
use super::provider::Provider;
use super::token_cache::TokenCache;
use super::{BoxFuture, GSSAPI, LoginContext, SaslExchange, SaslMechanism};
use crate::error::Result;
use crate::task::{inherit_gate, lock};
use exchange::Exchange;
use ticket::Ticket;

pub(super) struct Gssapi {
    settings: Arc<Kerberos>,
    /// By the broker's host.
    tickets: Mutex<BTreeMap<String, Arc<TokenCache<Ticket>>>>,
    /// The task that renews a ticket cache. It ends when this is dropped.
    renewal: Mutex<JoinSet<()>>,
}

impl Gssapi {
    pub(super) fn new(settings: Kerberos) -> Self {
        Self {
            settings: Arc::new(settings),
            tickets: Mutex::default(),
            renewal: Mutex::default(),
        }
    }

    fn tickets_for(&self, host: &str) -> Arc<TokenCache<Ticket>> {
        let first = || {
            let (settings, host) = (self.settings.clone(), host.to_owned());
            let ask = move || {
                let (settings, host) = (settings.clone(), host.clone());
                async move { tools::service_ticket(&settings, &host).await }
            };
            Arc::new(TokenCache::new(Provider::new("Kerberos", ask)))
        };
        let mut tickets = lock(&self.tickets);
        tickets.entry(host.into()).or_insert_with(first).clone()
    }

    fn start_renewing(&self, ticket: &Ticket) {
        let mut renewal = lock(&self.renewal);
        // The task may have ended with the runtime of an earlier client.
        renewal.try_join_next();
        if renewal.is_empty() {
            let renewing = keep_renewed(self.settings.clone(), ticket.clone());
            renewal.spawn(inherit_gate(renewing));
        }
    }
}

impl SaslMechanism for Gssapi {
    fn name(&self) -> &str {
        GSSAPI
    }

    fn start<'a>(
        &'a self,
        login: LoginContext<'a>,
    ) -> BoxFuture<'a, Result<Box<dyn SaslExchange>>> {
        Box::pin(async move {
            let ticket = self.tickets_for(login.host()).get().await?;
            if let TicketSource::Cache(_) = self.settings.source {
                self.start_renewing(&ticket);
            }
            Ok(Box::new(Exchange::new(ticket)?) as _)
        })
    }

    /// The broker's key may have changed since the ticket was issued.
    fn refused(&self) {
        lock(&self.tickets).clear();
    }
}

/// A login with the first ticket in the bytes of a ticket cache.
#[cfg(feature = "fuzzing")]
pub fn kerberos_exchange(cache: &[u8]) -> Result<Box<dyn SaslExchange>> {
    Ok(Box::new(Exchange::new(Ticket::parse(cache)?)?))
}

/// Renews the cache's ticket-granting ticket once half of its life is over. That cannot wait for
/// the next login, because an expired ticket cannot be renewed.
async fn keep_renewed(settings: Arc<Kerberos>, mut latest: Ticket) {
    loop {
        let interval = latest.whole_life() / 8;
        let (least, most) = (Duration::from_secs(1), Duration::from_secs(60));
        tokio::time::sleep(interval.clamp(least, most)).await;
        // If the cache has no valid ticket, the next login says so, and a person may bring one.
        let Ok(ticket) = tools::granting_ticket(&settings, &latest.client.realm).await else {
            continue;
        };
        latest = ticket;
        if latest.is_renewable()
            && latest.remaining_life() <= latest.whole_life() / 2
            && let Err(error) = tools::renew(&settings).await
        {
            tracing::warn!(
                target: "steady_kafka::sasl",
                event = "token_failed",
                "the Kerberos ticket could not be renewed: {error}",
            );
        }
    }
}
