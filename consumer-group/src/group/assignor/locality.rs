//! Brings partitions to members in a rack that holds a replica (KIP-881).
//!
//! The only move is that two members swap one partition each, so no member's count changes.

use std::collections::BTreeMap;

use steady_kafka_client::internal::{Partition, View};

use super::metadata::Member;

/// The number of a rack that some member is in. Members without a rack share one with no replicas.
type Rack = usize;

#[derive(Debug)]
pub(super) struct Racks {
    of_member: Vec<Rack>,
    of_slot: Vec<Vec<Rack>>,
}

/// A partition, by the racks of its replicas, and the member that has it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Placement<'a> {
    pub member: usize,
    pub replicas: &'a [Rack],
}

/// The properties by which a partner for a swap is looked up.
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

    pub fn placement(&self, slot: usize, member: usize) -> Placement<'_> {
        let replicas = &self.of_slot[slot];
        Placement { member, replicas }
    }

    /// The racks that have a replica of every one of `slots`.
    pub fn common_to(&self, mut slots: impl Iterator<Item = usize>) -> Vec<Rack> {
        let first = slots.next().map(|slot| self.of_slot[slot].clone());
        let mut common = first.unwrap_or_default();
        slots.for_each(|slot| common.retain(|rack| self.of_slot[slot].contains(rack)));
        common
    }

    pub fn is_local(&self, placement: Placement<'_>) -> bool {
        placement
            .replicas
            .contains(&self.of_member[placement.member])
    }

    /// Swaps partitions until no swap would put more of them in their member's rack. Later
    /// placements are tried first.
    pub fn improve(&self, placements: &mut [Placement<'_>]) {
        while !placements.iter().all(|&placement| self.is_local(placement))
            && self.swap_once_each(placements)
        {}
    }

    fn swap_once_each(&self, placements: &mut [Placement<'_>]) -> bool {
        let mut partners = BTreeMap::<Partner, Vec<usize>>::new();
        for (at, &placement) in placements.iter().enumerate() {
            for replica_in in placement.replicas.iter().copied().map(Some).chain([None]) {
                let partner = Partner {
                    member_in: self.of_member[placement.member],
                    local: self.is_local(placement),
                    replica_in,
                };
                partners.entry(partner).or_default().push(at);
            }
        }

        let mut swapped = vec![false; placements.len()];
        for at in (0..placements.len()).rev() {
            let placement = placements[at];
            if swapped[at] || self.is_local(placement) {
                continue;
            }
            // The best partner gets a local partition too. Next comes one whose partition is not
            // local anyway, and last one whose partition is local both before and after.
            let here = Some(self.of_member[placement.member]);
            let kinds = [(false, here), (false, None), (true, here)];
            let mut wanted = kinds.into_iter().flat_map(|(local, replica_in)| {
                placement.replicas.iter().map(move |&member_in| Partner {
                    member_in,
                    local,
                    replica_in,
                })
            });
            let found = wanted.find_map(|partner| {
                let waiting = partners.get_mut(&partner)?;
                std::iter::from_fn(|| waiting.pop()).find(|&other| !swapped[other])
            });
            if let Some(other) = found {
                placements[at].member =
                    std::mem::replace(&mut placements[other].member, placement.member);
                (swapped[at], swapped[other]) = (true, true);
            }
        }
        swapped.contains(&true)
    }
}
