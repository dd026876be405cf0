//! The sticky assignors: an even division first, then racks, then as little movement as they allow.
//!
//! If two members claim a partition, the claim from the later generation wins. Two claims from the
//! same generation cancel each other.

use std::collections::BTreeMap;

use super::balance::{Balance, Pool};
use super::layout::{Layout, Owners};
use super::locality::Racks;
use super::metadata::Member;

#[derive(Clone, Copy)]
struct Claim {
    generation: i32,
    /// `None` if two members of that generation claim the partition.
    member: Option<usize>,
}

pub(super) fn assign(layout: &Layout<'_>, members: &[Member]) -> Owners {
    divide(layout, &settle_claims(layout, members))
}

/// Leaves a partition that changes owners unassigned. Its owner then revokes it and rejoins, and the
/// next generation finds it free (KIP-429).
pub(super) fn assign_cooperatively(layout: &Layout<'_>, members: &[Member]) -> Owners {
    let claims = settle_claims(layout, members);
    let mut owners = divide(layout, &claims);
    for (owner, claim) in owners.iter_mut().zip(claims) {
        if claim.is_some_and(|claim| claim.member != *owner) {
            *owner = None;
        }
    }
    owners
}

fn settle_claims(layout: &Layout<'_>, members: &[Member]) -> Vec<Option<Claim>> {
    let mut claims = vec![None::<Claim>; layout.slots];
    for (number, member) in members.iter().enumerate() {
        let generation = member.generation;
        for slot in member.claims.iter().flat_map(|c| layout.slots_of(c)) {
            let member = match claims[slot] {
                Some(rival) if rival.generation > generation => continue,
                Some(rival) if rival.generation == generation => {
                    rival.member.filter(|&rival| rival == number)
                }
                _ => Some(number),
            };
            claims[slot] = Some(Claim { generation, member });
        }
    }
    claims
}

fn divide(layout: &Layout<'_>, claims: &[Option<Claim>]) -> Owners {
    let mut by_audience = BTreeMap::<_, Vec<usize>>::new();
    for topic in &layout.topics {
        let audience = (topic.subscribers.len(), &topic.subscribers[..]);
        let slots = by_audience.entry(audience).or_default();
        slots.extend(topic.slots.clone());
    }
    let claimant = |slot: usize| claims[slot]?.member;
    let pools = (by_audience.iter())
        .map(|(&(_, subscribers), slots)| Pool::new(subscribers, slots, claimant))
        .collect();
    let mut owners = Balance::new(layout, pools).finish();

    if let Some(racks) = &layout.racks {
        // Unclaimed partitions may be those that the last generation withheld. To take yet more
        // away now could make one rebalance follow another for ever.
        let may_take_away = claims.iter().all(Option::is_some);
        for slots in by_audience.into_values() {
            let (mut kept, moved): (Vec<_>, Vec<_>) =
                (slots.into_iter()).partition(|&slot| owners[slot] == claimant(slot));
            swap(racks, &moved, &mut owners);
            if may_take_away {
                kept.extend(moved);
                swap(racks, &kept, &mut owners);
            }
        }
    }
    owners
}

fn swap(racks: &Racks, slots: &[usize], owners: &mut Owners) {
    let (slots, mut placements): (Vec<_>, Vec<_>) = (slots.iter())
        .filter_map(|&slot| Some((slot, racks.placement(slot, owners[slot]?))))
        .unzip();
    racks.improve(&mut placements);
    for (slot, placement) in slots.into_iter().zip(placements) {
        owners[slot] = Some(placement.member);
    }
}
