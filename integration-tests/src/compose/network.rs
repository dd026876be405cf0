//! Stands in for Docker's network: each port of each container becomes a free one on loopback.

use std::collections::BTreeMap;

use super::file::Service;
use crate::ports::Ports;

pub(super) struct Network {
    /// Keyed by an address as the file writes it, inside the network or on the host.
    addresses: BTreeMap<String, String>,
    _ports: Ports,
}

impl Network {
    pub(super) fn new(services: &[Service]) -> Self {
        let (mut addresses, mut ports) = (BTreeMap::new(), Ports::reserve());
        for Service {
            name, environment, ..
        } in services
        {
            for listener in environment["KAFKA_LISTENERS"].split(',') {
                let (_, port) = listener
                    .split_once("://:")
                    .expect("a listener on every interface");
                addresses.insert(
                    format!("{name}:{port}"),
                    format!("127.0.0.1:{}", ports.take()),
                );
            }
        }
        for Service { name, ports, .. } in services {
            for (host, container) in ports {
                let inner = addresses.get(&format!("{name}:{container}")).cloned();
                let inner =
                    inner.unwrap_or_else(|| panic!("{name} does not listen on {container}"));
                let taken = addresses.insert(format!("127.0.0.1:{host}"), inner);
                assert!(taken.is_none(), "port {host} is published twice");
            }
        }
        Self {
            addresses,
            _ports: ports,
        }
    }

    /// Where `address` leads. One without a host is `service`'s own.
    pub(super) fn resolve(&self, service: &str, address: &str) -> &str {
        let own = if address.starts_with(':') {
            service
        } else {
            ""
        };
        let found = self.addresses.get(&format!("{own}{address}"));
        found.unwrap_or_else(|| panic!("nothing listens on {address}, or it is not published"))
    }

    /// [`resolve`](Self::resolve) for a list of addresses, listeners or voters.
    pub(super) fn resolve_all(&self, service: &str, list: &str) -> String {
        let each = list.split(',').map(|item| {
            let (label, address) = item.split_at(item.rfind(['/', '@']).map_or(0, |at| at + 1));
            format!("{label}{}", self.resolve(service, address))
        });
        each.collect::<Vec<_>>().join(",")
    }
}
