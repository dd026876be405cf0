//! Records leaving the inbox, and coming back settled. This is the consume hot path.

use std::task::Waker;

use steady_kafka_client::{Error, Result};
use steady_kafka_protocol::record::RawBatch;
use tokio::time::Instant;

use super::{Handed, Inbox, Notice, Piece, SlotId, Streak, Tenure, Ticket};
use crate::TopicPartition;

/// How much a receiver asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Amount {
    /// One record, and no notices.
    Record,
    /// The same, with a streak for the next ones if that can be had.
    Streak,
    /// As many as can be finished in time, and notices.
    Paced,
    /// Up to this many, and no notices.
    UpTo(usize),
}

/// A batch for the receiver to check and inflate, outside the lock. It stays queued meanwhile.
pub(crate) struct Sealed {
    pub(crate) ticket: Ticket,
    pub(crate) partition: TopicPartition,
    pub(crate) raw: RawBatch,
    pub(crate) from: i64,
}

pub(crate) enum Take {
    Records(Handed),
    Streak(Handed, Streak),
    Open(Box<Sealed>),
    Notice(Box<Notice>),
    Error(Error),
    End,
    /// Nothing yet. The waker has been kept.
    Nothing,
}

impl Inbox {
    #[inline]
    pub(crate) fn take(&mut self, amount: Amount, waker: &Waker) -> Take {
        if (!self.notices.is_empty() || self.stall.is_some() || amount == Amount::Paced)
            && let Some(news) = self.take_news(amount)
        {
            return news;
        }
        self.has_evicted = false;
        while let Some(&id) = self.line.front() {
            if let Some(take) = self.take_from(id, amount) {
                return take;
            }
            self.line.pop_front();
            if let Some(slot) = self.slots.get(id) {
                slot.in_line = false;
            }
        }
        self.take_nothing(waker)
    }

    fn take_news(&mut self, amount: Amount) -> Option<Take> {
        self.takes_events = amount == Amount::Paced;
        while let Some(notice) = self.notices.pop_front() {
            match notice {
                notice if self.takes_events => return Some(Take::Notice(Box::new(notice))),
                Notice::Revoked(_, announcement) => self.announcement_heard(announcement),
                _ => {}
            }
        }
        let stall = self.stall.take()?;
        let is_current = stall
            .settlements
            .is_none_or(|count| count == self.counters.settlements);
        is_current.then_some(Take::Error(stall.error))
    }

    #[inline]
    fn take_from(&mut self, id: SlotId, amount: Amount) -> Option<Take> {
        let count = match amount {
            Amount::Record | Amount::Streak => 1,
            Amount::Paced => self.pace.limit(),
            Amount::UpTo(count) => count,
        };
        let slot = self.slots.get(id)?;
        let handed = match slot.take_returned(count) {
            Some(handed) => handed,
            None if slot.is_held_up(self.run_ahead) || self.shutdown_by.is_some() => return None,
            None if slot.ledger.out() >= self.out_max => return None,
            None if amount == Amount::Streak && slot.suits_a_streak() => {
                return self.begin_streak(id);
            }
            None => match slot.take_new(count.min(self.run_ahead - slot.ledger.run_ahead())) {
                Some(handed) => handed,
                None => return self.take_sealed(id),
            },
        };
        self.counters.delivered += handed.piece.span.len() as u64;
        if slot.is_between_batches() {
            self.line.rotate_left(1);
        }
        Some(Take::Records(handed))
    }

    fn take_sealed(&mut self, id: SlotId) -> Option<Take> {
        if !self.budget.may_inflate() && !std::mem::replace(&mut self.has_evicted, true) {
            self.evict_held_up();
        }
        let slot = self.slots.get(id)?;
        let Some(first) = slot.queue.front() else {
            // It may have been left out of fetches while it was held up.
            let was_full = slot.cursor.take_was_full();
            // Why a partition has halted is told after the records that came before.
            let halt = slot.cursor.take_halt_error();
            self.note_appetite(was_full);
            return halt.map(Take::Error);
        };
        // A runner asks for more while a key is stuck, whose partition must not take all the memory.
        let is_greedy = self.is_scheduled && slot.is_charged() && self.budget.is_half_open();
        if is_greedy || (first.raw.is_compressed() && !self.budget.may_inflate()) {
            if !std::mem::replace(&mut slot.is_starved, true) {
                self.starved.push(id);
            }
            return None;
        }
        Some(Take::Open(Box::new(Sealed {
            ticket: slot.ticket(),
            partition: slot.partition.clone(),
            raw: first.raw.clone(),
            from: first.from.offset,
        })))
    }

    fn take_nothing(&mut self, waker: &Waker) -> Take {
        match &self.end {
            Some(Err(error)) if error.is_fatal() => return Take::Error(error.clone()),
            Some(_) => return Take::End,
            None => {}
        }
        // In a shutdown the caller must first be told, and be given what would leave a hole.
        let is_last_word = |slot: &super::Slot| match slot.tenure {
            Tenure::Owned => !self.takes_events,
            Tenure::Revoking => !slot.has_hole(),
            Tenure::Lost => true,
        };
        if self.shutdown_by.is_some() && self.slots.iter().all(is_last_word) {
            self.receiver_left();
            return Take::End;
        }
        if self.exhausted && !self.slots.iter().any(super::Slot::has_records) {
            return Take::End;
        }
        self.waiting = Some(waker.clone());
        self.note_appetite(false);
        Take::Nothing
    }

    /// Takes the result of opening a batch, unless its partition has moved on meanwhile.
    pub(crate) fn opened(&mut self, sealed: &Sealed, result: Result<Piece>) {
        let Some(slot) = self.slots.delivering(sealed.ticket) else {
            return;
        };
        if slot
            .queue
            .front()
            .is_none_or(|first| first.from.offset != sealed.from)
        {
            return;
        }
        match result {
            Ok(piece) => {
                slot.open_first(piece, &mut self.budget);
                let queued = slot.queued_bytes();
                let is_low = self.hungry_below.take_if(|mark| queued < *mark).is_some();
                self.opened_since_survey += 1;
                self.note_appetite(is_low);
            }
            Err(error) => {
                slot.drop_undelivered(&mut self.budget);
                slot.cursor.handle_unreadable(error, Instant::now());
                self.exhausted = false;
                self.wake_driver();
            }
        }
    }

    #[inline]
    pub(crate) fn acknowledge(&mut self, ticket: Ticket, from: i64, count: usize) {
        self.settle(ticket, from, |slot| {
            slot.ledger.acknowledge(from);
            slot.failures.remove(&from);
            count
        });
        self.counters.acknowledged += count as u64;
    }

    pub(crate) fn acknowledge_part(&mut self, ticket: Ticket, from: i64, next: i64) {
        self.settle(ticket, from, |slot| {
            slot.ledger.acknowledge_part(from, next);
            0
        });
    }

    /// Returns how many of the records will come again.
    pub(crate) fn give_back(&mut self, ticket: Ticket, piece: Piece, now: Instant) -> usize {
        let (count, mut returned) = (piece.span.len(), 0);
        self.settle(ticket, piece.from, |slot| {
            returned = slot.give_back(piece, now);
            count - returned
        });
        self.counters.retried += returned as u64;
        self.counters.acknowledged += (count - returned) as u64;
        // It keeps the time of the back-off.
        self.signals.driver |= returned > 0;
        returned
    }

    /// `change` says how many records of the hold at `from` it has finished.
    #[inline]
    fn settle(
        &mut self,
        ticket: Ticket,
        from: i64,
        change: impl FnOnce(&mut super::Slot) -> usize,
    ) {
        self.counters.settlements += 1;
        let Some(slot) = self.slots.delivering(ticket) else {
            return;
        };
        let was_too_far_ahead = slot.is_too_far_ahead(self.run_ahead);
        let finished = change(slot);
        let is_leaving = slot.tenure != Tenure::Owned;
        self.signals.driver |= is_leaving && slot.ledger.out() == 0;
        if slot.charges.finish(from, finished, &mut self.budget) {
            self.memory_freed();
        }
        if was_too_far_ahead || is_leaving || self.is_scheduled {
            self.offer(ticket.slot);
        }
    }

    /// Makes room by dropping what was fetched for partitions that cannot deliver it now.
    pub(crate) fn evict_held_up(&mut self) {
        let before = self.budget.used();
        for slot in self.slots.iter_mut().filter(|slot| slot.has_records()) {
            if slot.paused {
                slot.drop_undelivered(&mut self.budget);
            } else if slot.is_held_up(self.run_ahead) {
                slot.evict(&mut self.budget);
            }
        }
        if self.budget.used() < before {
            self.exhausted = false;
            self.memory_freed();
        }
    }

    pub(super) fn memory_freed(&mut self) {
        let was_hungry = self.hungry_below.take().is_some();
        self.note_appetite(was_hungry);
        for id in std::mem::take(&mut self.starved) {
            if let Some(slot) = self.slots.get(id) {
                slot.is_starved = false;
            }
            self.offer(id);
        }
    }

    /// Puts a slot in line, because it may have something to deliver.
    pub(crate) fn offer(&mut self, id: SlotId) {
        if let Some(slot) = self.slots.get(id).filter(|slot| !slot.in_line) {
            slot.in_line = true;
            self.line.push_back(id);
        }
        self.wake_receiver();
    }

    /// Ends the back-offs that are due, and says when the next one is.
    pub(crate) fn handle_retry_timeouts(&mut self, now: Instant) -> Option<Instant> {
        let (mut due, mut next) = (Vec::new(), None::<Instant>);
        for slot in self.slots.iter_mut() {
            match slot.retry_at {
                Some(at) if at > now => next = Some(next.map_or(at, |next| next.min(at))),
                Some(_) => due.push(slot.id),
                None => {}
            }
            slot.retry_at.take_if(|at| *at <= now);
        }
        due.into_iter().for_each(|id| self.offer(id));
        next
    }

    /// Gives the next partition its turn, so that a slow handler is shared among them all.
    pub(crate) fn rotate(&mut self) {
        self.line.rotate_left(self.line.len().min(1));
    }

    /// Whether there is no room to fetch, or to inflate what was fetched.
    pub(crate) fn is_out_of_memory(&self) -> bool {
        !self.starved.is_empty() || self.budget.room(0) == 0
    }
}
