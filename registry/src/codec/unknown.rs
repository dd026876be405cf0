//! Decides whether a record whose schema the registry lacks is at fault.
//!
//! If it never were, five bytes of garbage would stop a consumer for good. If it always were, a
//! wrong URL or context, or a replica that is behind, would empty a topic into the dead letter. So
//! it takes time and evidence, and even then the number of records is bounded.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use futures::FutureExt;
use steady_kafka_client::codec::Field;
use steady_kafka_client::{Error, ErrorKind};
use tokio::time::Instant;

use super::field_cache::Key;
use crate::cache::Cache;
use crate::registry::Registry;
use crate::schema::SchemaId;

/// What has become of the latest records of one field.
#[derive(Default)]
pub(super) struct Streak {
    has_decoded: AtomicBool,
    /// How many have been failed for an unknown id since one was decoded.
    failed: AtomicU32,
}

impl Streak {
    /// Notes that a record has been decoded. It writes only if that is news.
    #[inline]
    pub fn end(&self) {
        if !self.has_decoded.load(Relaxed) || self.failed.load(Relaxed) != 0 {
            self.has_decoded.store(true, Relaxed);
            self.failed.store(0, Relaxed);
        }
    }

    /// Counts one more failed record, unless that would be more than `max`.
    fn extend(&self, max: u32) -> bool {
        let next = |failed: u32| (failed < max).then(|| failed + 1);
        self.failed.try_update(Relaxed, Relaxed, next).is_ok()
    }
}

pub(super) struct UnknownIds {
    registry: Registry,
    /// Since when the registry has been saying that it lacks each id.
    missing_since: quick_cache::sync::Cache<SchemaId, Instant>,
    streaks: quick_cache::sync::Cache<Key<()>, Arc<Streak>>,
    /// The subjects that the registry has been seen to have.
    subjects: Cache<String, ()>,
}

impl UnknownIds {
    pub fn new(registry: &Registry) -> Self {
        // Not the user's capacity: an entry that is dropped too early starts its wait again.
        const CAPACITY: usize = 4096;
        Self {
            registry: registry.clone(),
            missing_since: quick_cache::sync::Cache::new(CAPACITY),
            streaks: quick_cache::sync::Cache::new(CAPACITY),
            subjects: Cache::new(CAPACITY),
        }
    }

    pub fn streak(&self, field: Field<'_>) -> Arc<Streak> {
        get_or_insert(
            &self.streaks,
            Key::new(field, ()).into_owned(),
            Arc::default,
        )
    }

    /// Starts the wait for `id` again, since the registry has failed in the middle of it.
    pub fn forget(&self, id: SchemaId) {
        self.missing_since.remove(&id);
    }

    /// The error for a record of `field`, now that every URL has said that it lacks `id`.
    pub async fn verdict(&self, field: Field<'_>, id: SchemaId, subject: String) -> Error {
        let (settings, addresses) = (self.registry.settings(), self.registry.addresses());
        let error = |kind, more: &str| {
            Error::new(
                kind,
                format!("the schema registry at {addresses} has no schema {id}{more}"),
            )
        };
        let since = get_or_insert(&self.missing_since, id, Instant::now);
        if since.elapsed() < settings.unknown_id_grace {
            return error(ErrorKind::Unavailable, ", but it may be behind");
        }
        let streak = self.streak(field);
        if !streak.has_decoded.load(Relaxed) {
            let (registry, name) = (self.registry.clone(), subject.clone());
            let ask = async move { Ok(registry.versions(&name).await?.first().map(drop)) };
            match self
                .subjects
                .get_or_load(subject.clone(), ask.boxed())
                .await
            {
                Ok(Some(())) => {}
                Ok(None) => {
                    let more = format!(", and no subject {subject:?}. Check its URL and context");
                    return error(ErrorKind::Config, &more);
                }
                Err(failure) => return failure,
            }
        }
        let max = settings.unknown_id_max_records;
        match streak.extend(max) {
            true => error(ErrorKind::Invalid, ""),
            false => error(
                ErrorKind::Config,
                &format!(
                    ", and at most {max} records in a row are failed for that. Check its URL and \
                     context. If the records are at fault, raise \
                     schema.registry.unknown.id.max.records"
                ),
            ),
        }
    }
}

fn get_or_insert<K: Clone + Eq + std::hash::Hash, V: Clone>(
    cache: &quick_cache::sync::Cache<K, V>,
    key: K,
    make: impl FnOnce() -> V,
) -> V {
    let Ok(value) = cache.get_or_insert_with(&key, || Ok::<_, std::convert::Infallible>(make()));
    value
}
