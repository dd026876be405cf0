//! Brings partitions to members in a rack that holds a replica (KIP-881).
//!
//! It only ever lets two members trade one partition for another, so no member's share changes.

use std::collections::BTreeMap;

use steady_kafka_client::internal::{Partition, View};

use super::metadata::Member;

/// A rack that some member is in. Members that name none share one, which has no replicas.
type Rack = usize;

#[derive(Debug)]
pub(super) struct Racks {
    of_member: Vec<Rack>,
    of_slot: Vec<Vec<Rack>>,
}

/// A partition, by the racks of its replicas, and the member that has it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Seat<'a> {
    pub member: usize,
    pub replicas: &'a [Rack],
}

/// What a trading partner must be like.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Partner {
    member_in: Rack,
    local: bool,
    replica_in: Option<Rack>,
}

impl Racks {
    pub fn new(members: &[Member], partitions: &[&Partition], view: &View) -> Option<Self> {
        let mut numbers = BTreeMap::new();
        let of_member = members.iter().map(|member| {
            let next = numbers.len();
            *numbers.entry(member.rack.as_deref()).or_insert(next)
        });
        let of_member = of_member.collect();
        let of_broker: BTreeMap<_, Rack> = (view.brokers.iter())
            .filter_map(|(id, broker)| Some((id, *numbers.get(&Some(broker.rack.as_deref()?))?)))
            .collect();
        if of_broker.is_empty() {
            return None;
        }
        let of_slot = partitions.iter().map(|partition| {
            let racks = partition.replicas.iter().filter_map(|id| of_broker.get(id));
            racks.copied().collect()
        });
        Some(Self {
            of_member,
            of_slot: of_slot.collect(),
        })
    }

    pub fn seat(&self, slot: usize, member: usize) -> Seat<'_> {
        let replicas = &self.of_slot[slot];
        Seat { member, replicas }
    }

    /// The racks that have a replica of each of these.
    pub fn common_to(&self, mut slots: impl Iterator<Item = usize>) -> Vec<Rack> {
        let first = slots.next().map(|slot| self.of_slot[slot].clone());
        let mut common = first.unwrap_or_default();
        slots.for_each(|slot| common.retain(|rack| self.of_slot[slot].contains(rack)));
        common
    }

    pub fn is_local(&self, seat: Seat<'_>) -> bool {
        seat.replicas.contains(&self.of_member[seat.member])
    }

    /// Trades until no trade would make more seats local. Later seats are offered first.
    pub fn improve(&self, seats: &mut [Seat<'_>]) {
        while !seats.iter().all(|&seat| self.is_local(seat)) && self.trade_once_each(seats) {}
    }

    fn trade_once_each(&self, seats: &mut [Seat<'_>]) -> bool {
        let mut partners = BTreeMap::<Partner, Vec<usize>>::new();
        for (at, &seat) in seats.iter().enumerate() {
            for replica_in in seat.replicas.iter().copied().map(Some).chain([None]) {
                let partner = Partner {
                    member_in: self.of_member[seat.member],
                    local: self.is_local(seat),
                    replica_in,
                };
                partners.entry(partner).or_default().push(at);
            }
        }

        let mut traded = vec![false; seats.len()];
        for at in (0..seats.len()).rev() {
            let seat = seats[at];
            if traded[at] || self.is_local(seat) {
                continue;
            }
            // Best is a partner that gains too, then one with nothing to lose, then one that
            // stays local.
            let here = Some(self.of_member[seat.member]);
            let kinds = [(false, here), (false, None), (true, here)];
            let mut wanted = kinds.into_iter().flat_map(|(local, replica_in)| {
                seat.replicas.iter().map(move |&member_in| Partner {
                    member_in,
                    local,
                    replica_in,
                })
            });
            let found = wanted.find_map(|partner| {
                let waiting = partners.get_mut(&partner)?;
                std::iter::from_fn(|| waiting.pop()).find(|&other| !traded[other])
            });
            if let Some(other) = found {
                seats[at].member = std::mem::replace(&mut seats[other].member, seat.member);
                (traded[at], traded[other]) = (true, true);
            }
        }
        traded.contains(&true)
    }
}
