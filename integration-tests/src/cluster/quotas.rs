//! Client quotas.

use super::Cluster;
use crate::wire::{Call, key};

impl Cluster {
    /// Sets a quota such as `consumer_byte_rate` for one client id, or with `None` for each client id
    /// that has none of its own. The brokers apply it a moment later. Needs 2.6.
    pub async fn set_quota(&self, client_id: Option<&str>, name: &str, value: u32) {
        let alter = || async {
            let entry = Call::new(key::ALTER_CLIENT_QUOTAS, 0).i32(1);
            let entity = entry.i32(1).string("client-id").nullable_string(client_id);
            let change = entity.i32(1).string(name).f64(value.into()).i8(0);
            let mut r = change.i8(0).send(*self.live_ports().first()?).await?;
            let (_throttle, _entries, error) = (r.i32(), r.i32(), r.i16());
            (error == 0).then_some(())
        };
        self.until(&format!("{name} to be set"), alter).await;
    }
}
