//! franz-go's kfake: an implementation of the protocol that shares no code with Kafka or with us.

use tokio::sync::OnceCell;

use super::{Peer, programs};
use crate::soon;

/// Which APIs and versions kfake offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kfake {
    /// All that it has.
    Newest,
    /// Only those of Redpanda. The behaviour is still kfake's.
    AtRedpandasVersions,
}

impl Kfake {
    /// The addresses of the cluster that all tests share, which is started on first use.
    pub async fn bootstrap(self) -> String {
        static SHARED: [OnceCell<Peer>; 2] = [const { OnceCell::const_new() }; _];
        let start = async || {
            let mut line = vec![programs::kfake().await.into()];
            line.extend((self == Self::AtRedpandasVersions).then(|| "-redpanda-versions".into()));
            let host = Peer::spawn(&line);
            soon("kfake to listen", async || !host.values().is_empty()).await;
            host
        };
        SHARED[self as usize]
            .get_or_init(start)
            .await
            .values()
            .remove(0)
    }
}
