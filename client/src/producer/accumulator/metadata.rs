//! How the accumulator learns of partitions, and what becomes of the records that waited for them.

use super::*;

impl Accumulator {
    pub(in crate::producer) fn has_lookups(&self) -> bool {
        !self.lookups.is_empty()
    }

    /// Takes the partitions from `view`. A topic that it leaves out keeps those that it had.
    pub(in crate::producer) fn adopt(&mut self, view: &View, shared: &Shared) {
        for number in 0..self.topics.len() {
            let topic = &mut self.topics[number];
            let listed = view
                .topics
                .get(&topic.name)
                .filter(|t| !t.partitions.is_empty());
            let Some(metadata) = listed.filter(|_| topic.interest.is_some()) else {
                continue;
            };
            topic.partitions = metadata.partitions.len() as u32;
            topic
                .slots
                .resize_with(topic.slots.len().max(metadata.partitions.len()), || {
                    Slot::new(shared.backlog.clone())
                });
            if topic.metadata.replace(metadata.clone()).as_ref() != Some(metadata) {
                topic.sticky_bytes_left = 0;
            }
            self.place_parked(number, shared);
        }
    }

    /// Places a topic's parked records in order, up to the first that has to wait on.
    pub(super) fn place_parked(&mut self, number: usize, shared: &Shared) {
        let name = self.topics[number].name.clone();
        while self.topics[number].partitions > 0
            && let Some(parked) = self.topics[number].parked.pop_front()
        {
            let record = parked.record.to(&name);
            let offer = Offer {
                timestamp: Some(parked.timestamp),
                claim: Claim::Owed,
                ..shared.offer(&record, Manner::Try)
            };
            match self.place(number, &offer, shared) {
                Ok(placed) => shared.ledger.transfer(&parked.cell, Receipt::new(placed)),
                Err(Declined::NoMetadata) => return self.topics[number].parked.push_front(parked),
                Err(declined) => parked.fail(declined.into_error(), shared),
            }
        }
    }

    /// Stops following a topic's metadata until its next record, and returns true, unless a record
    /// is here or waits for it.
    pub(in crate::producer) fn retire(&mut self, number: usize) -> bool {
        let topic = &mut self.topics[number];
        let idle = !self.lookups.concern(number)
            && !matches!(topic.key_check, KeyCheck::Running)
            && topic.slots.iter().all(Slot::is_idle);
        if idle {
            (topic.interest, topic.metadata, topic.partitions) = (None, None, 0);
            if let KeyCheck::Failed(_) = topic.key_check {
                topic.key_check = KeyCheck::Due;
            }
        }
        idle
    }

    /// Judges the look-ups by `view`, and calls `each` with those that last.
    pub(in crate::producer) fn review_lookups(
        &mut self,
        view: &View,
        now: Instant,
        shared: &Shared,
        mut each: impl FnMut(Error, Instant),
    ) {
        if self.lookups.is_empty() {
            return;
        }
        self.adopt(view, shared);
        let (topics, mut refused) = (&self.topics, Vec::new());
        let cause = |key: Key| {
            let topic = &topics[key.topic];
            let missing = key.partition as u32 >= topic.partitions;
            missing
                .then(|| view.leader(&topic.name, key.partition).err())
                .flatten()
        };
        let note = |key: Key, lookup: &Lookup, cause| {
            refused.extend(lookup.refusal.clone().map(|error| (key.topic, error)));
            each(cause, lookup.since);
        };
        self.lookups.review(now, shared.patience(), cause, note);
        // Where only a partition is missing, the parked records wait for something else.
        refused.retain(|(number, _)| self.topics[*number].partitions == 0);
        for (number, error) in refused {
            for parked in std::mem::take(&mut self.topics[number].parked) {
                parked.fail(error.clone(), shared);
            }
        }
        for (number, topic) in self.topics.iter_mut().enumerate() {
            if topic.partitions == 0
                && !self.lookups.contains(Key {
                    topic: number,
                    partition: 0,
                })
            {
                topic.interest = None;
            }
        }
    }
}

impl Parked {
    fn fail(&self, error: Error, shared: &Shared) {
        let settlement = Settlement {
            cell: self.cell.clone(),
            records: 0..1,
            fate: Err(error),
        };
        shared.ledger.settle([settlement]);
    }
}

impl Declined {
    /// For a caller that cannot wait.
    pub(in crate::producer) fn into_error(self) -> Error {
        let message = "the producer's memory budget is used up. Try again when records have been stored, or use `enqueue`, which waits";
        match self {
            Self::Failed(error) => error,
            _ => Error::new(ErrorKind::Full, message),
        }
    }
}
